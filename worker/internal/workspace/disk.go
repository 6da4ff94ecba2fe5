package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/oklog/ulid/v2"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// Disk is where a self-hosted worker keeps snapshots: as v1/ORG/SCOPE/DIGEST.
// Workers may share one. A scope's directory is locked, shared for a restore or
// a save and alone for a clean-up.
type Disk struct {
	dir, id string
	// MakeRoom, if set, is called before so many bytes are stored.
	MakeRoom func(ctx context.Context, bytes int64)
	// Unhurried has Clean pass over most of the scopes that have long gone unwritten.
	Unhurried bool
	// cleaned holds when Clean last came to each scope. Only its one caller at a time uses it.
	cleaned map[string]time.Time
	// cleaning has this worker's clean-ups take turns, so that none takes another's lock for a scope in use.
	cleaning sync.Mutex
}

// OpenDisk opens or makes a Disk.
func OpenDisk(dir string) (*Disk, error) {
	d := &Disk{dir: filepath.Join(dir, "v1")}
	if err := d.identify(); err != nil {
		return nil, fault.New(fault.Validation, "cannot keep workspaces in %s: %v", dir, err).WithHint("give --state-dir a directory of your own that lasts")
	}
	return d, nil
}

func (d *Disk) identify() error {
	if err := os.MkdirAll(d.dir, 0o700); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(d.dir, "lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	id, err := os.ReadFile(filepath.Join(d.dir, "id"))
	if errors.Is(err, fs.ErrNotExist) {
		id = []byte(rpc.NewID())
		err = writeWhole(d.dir, "id", id)
	}
	if d.id = strings.TrimSpace(string(id)); err == nil {
		_, err = ulid.ParseStrict(d.id)
	}
	return err
}

// ID stays the same for as long as the directory does. It is empty for a nil Disk.
func (d *Disk) ID() string {
	if d == nil {
		return ""
	}
	return d.id
}

// lock is one of a fixed few, as a lock's file can never safely be deleted.
func (d *Disk) lock(scope string) *flock.Flock {
	return flock.New(filepath.Join(d.dir, "lock-"+scope[:min(2, len(scope))]))
}

// Shelf opens one scope's store. Clean leaves it alone until done is called.
func (d *Disk) Shelf(org, scope string) (_ snapshot.Store, done func(), _ error) {
	if org == "" || scope == "" || strings.ContainsAny(org+scope, "./") {
		return nil, nil, fault.New(fault.Unsupported, "the runner named no scope for the workspace").WithHint("upgrade the runners before the workers")
	}
	lock := d.lock(scope)
	if err := lock.RLock(); err != nil {
		return nil, nil, err
	}
	return roomyShelf{shelf(filepath.Join(d.dir, org, scope)), d}, func() { _ = lock.Close() }, nil
}

// Clean deletes all but the snapshots that kept lists for each scope. A scope
// that is in use, or that kept is forbidden to know, is left alone.
func (d *Disk) Clean(ctx context.Context, kept func(org, scope string) ([]string, error)) error {
	scopes, err := fs.Glob(os.DirFS(d.dir), "*/*")
	if err != nil {
		return err
	}
	if d.Unhurried {
		scopes = d.due(scopes)
	}
	return d.cleanEach(ctx, scopes, func() bool { return false }, kept)
}

func (d *Disk) cleanEach(ctx context.Context, scopes []string, enough func() bool, kept func(org, scope string) ([]string, error)) (err error) {
	for _, name := range scopes {
		if ctx.Err() != nil || enough() {
			break
		}
		failure := d.clean(ctx, filepath.Dir(name), filepath.Base(name), kept)
		if fault.Is(failure, fault.Unavailable) {
			return failure
		} else if failure != nil && !fault.Is(failure, fault.Forbidden) {
			err = failure
		}
	}
	return err
}

func (d *Disk) clean(ctx context.Context, org, scope string, kept func(org, scope string) ([]string, error)) error {
	d.cleaning.Lock()
	defer d.cleaning.Unlock()
	// Locked before the runner is asked, so that no save lands after its answer.
	lock, s := d.lock(scope), shelf(filepath.Join(d.dir, org, scope))
	if locked, err := lock.TryLock(); !locked {
		return err
	}
	defer lock.Close()
	snapshots, err := kept(org, scope)
	if err != nil {
		return err
	}
	needed, err := s.needed(ctx, snapshots)
	if err != nil {
		return err
	}
	if len(needed) == 0 {
		return os.RemoveAll(string(s))
	}
	files, err := os.ReadDir(string(s))
	for _, file := range files {
		if !needed[file.Name()] {
			err = errors.Join(err, os.Remove(filepath.Join(string(s), file.Name())))
		}
	}
	return err
}
