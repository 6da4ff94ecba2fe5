package workspace

import "github.com/trestle-run/trestle/internal/workflow/snapshot"

// Shelf opens one scope's store for snapshots that are no workspace's. Clean
// leaves it alone until done is called.
func (d *Disk) Shelf(org, scope string) (store snapshot.Store, done func(), err error) {
	return d.open(org, scope)
}
