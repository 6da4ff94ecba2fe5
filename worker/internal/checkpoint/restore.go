package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// ErrOverwritten means that restoring a checkpoint would undo newer work, and
// leaving it out would lose its own.
var ErrOverwritten = errors.New("another call has changed the same files since, without its changes")

// Check says why c's snapshot cannot be had, if it cannot.
func (k *Keeper) Check(ctx context.Context, c *journalv1.Checkpoint) error {
	if c.GetSnapshot() == "" {
		return fmt.Errorf("its files could not be kept (%s)", c.GetProblem())
	}
	if c.GetDiskId() != k.Storage.DiskID() {
		return errors.New("its files are on another worker's disk")
	}
	for _, name := range slices.Sorted(maps.Keys(c.GetSecrets())) {
		if then := c.GetSecrets()[name]; then == "" || then != k.fingerprint(c.GetSnapshot(), name) {
			return fmt.Errorf("its files hold a former value of the secret %s, which could no longer be masked", name)
		}
	}
	store, done, err := k.Storage.Open()
	if err == nil {
		defer done()
		_, _, err = snapshot.LoadNeeds(ctx, store, c.GetSnapshot())
	}
	if err != nil {
		return fmt.Errorf("its files are gone (%s)", fault.From(err).Message)
	}
	return nil
}

// Overwritten reports whether restoring c would now give ErrOverwritten. For a
// call's checkpoint it reports false, since only its paths can tell.
func (k *Keeper) Overwritten(c *journalv1.Checkpoint) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return !c.GetOnlyChanges() && k.above(c).lost
}

// Restore puts c's files back, but for the paths that hold newer work, and
// those that are spared. It has done that even with ErrOverwritten.
//
// A call's checkpoint brings back the paths that the call changed or removed.
// Any other makes its directories exactly its snapshot.
func (k *Keeper) Restore(ctx context.Context, c *journalv1.Checkpoint, spared ...string) error {
	store, done, err := k.Storage.Open()
	if err != nil {
		return err
	}
	defer done()
	if k.Taint != nil {
		defer k.Taint.Restoring(c)()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	disk, err := k.now()
	if err != nil {
		return err
	}
	r := &restore{Keeper: k, source: k.index.Reader(store), disk: disk, spared: inTree(spared)}
	want, err := k.index.Load(ctx, r.source, c.GetSnapshot(), workspaceName)
	if err != nil {
		return err
	}
	if c.GetOnlyChanges() {
		err = r.call(ctx, c, want)
	} else {
		err = r.directories(ctx, c, want)
	}
	if err == nil {
		k.restored = max(k.restored, c.GetNumber())
	}
	return err
}

// restore is one call of Restore, which holds the Keeper's lock.
type restore struct {
	*Keeper
	source snapshot.Source
	disk   *snapshot.Node
	spared []string
}

func (r *restore) apply(ctx context.Context, changes *snapshot.Node) error {
	changes, _ = snapshot.Without(changes, snapshot.Removals(r.spared), r.disk)
	if changes == nil {
		return nil
	}
	after, err := r.index.Apply(ctx, r.source, changes)
	if err != nil {
		return err
	}
	r.changedTo(after)
	return nil
}

func (r *restore) changedTo(disk *snapshot.Node) {
	r.restores, r.disk = append(r.restores, snapshot.Changes(r.disk, disk)), disk
}

// backdate gives the files that the program has written again the times that they had.
// Or they would be newer than what a call made of them, and make would run that again.
func (r *restore) backdate(c *journalv1.Checkpoint) error {
	if len(c.GetFileTimes()) == 0 {
		return nil
	}
	if err := r.index.SetFileTimes(snapshot.Changes(r.dated, r.disk), r.began, c.GetFileTimes()); err != nil {
		return err
	}
	after, err := r.index.Now()
	if err == nil {
		r.changedTo(after)
	}
	return err
}

func (r *restore) call(ctx context.Context, c *journalv1.Checkpoint, changes *snapshot.Node) error {
	if err := r.backdate(c); err != nil {
		return err
	}
	including, lacking := r.newerPaths(c, r.disk)
	rest, lost := changes, false
	for _, newer := range including {
		rest, _ = snapshot.Without(rest, newer, r.disk)
	}
	for _, newer := range lacking {
		var dropped bool
		rest, dropped = snapshot.Without(rest, newer, r.disk)
		lost = lost || dropped
	}
	if err := r.apply(ctx, rest); err != nil {
		return err
	}
	r.dated = r.disk
	r.addPatch(c, changes)
	if lost {
		return ErrOverwritten
	}
	return nil
}

func (r *restore) directories(ctx context.Context, c *journalv1.Checkpoint, want *snapshot.Node) error {
	dirs, newer := inTree(c.GetDirectories()), r.above(c)
	changes := snapshot.Changes(snapshot.Select(r.disk, dirs), snapshot.Select(want, dirs))
	for _, paths := range newer.paths {
		changes, _ = snapshot.Without(changes, paths, r.disk)
	}
	if err := r.apply(ctx, changes); err != nil {
		return err
	}
	if newer.lost {
		if err := r.putBackCreated(ctx, c, want); err != nil {
			return err
		}
		return ErrOverwritten
	}
	if !newer.lacking {
		for _, dir := range dirs {
			if c.GetNumber() > r.restoredIn[dir].GetNumber() {
				r.restoredIn[dir] = c
			}
		}
	}
	r.addLayer(c)
	return nil
}

// putBackCreated restores what a step of format 1 created, where nothing has taken its place.
func (r *restore) putBackCreated(ctx context.Context, c *journalv1.Checkpoint, want *snapshot.Node) error {
	var missing []string
	for _, name := range c.GetCreated() {
		name := path.Join(workspaceName, string(name))
		if want.Has(name) && !r.disk.Has(name) && r.disk.HasDirectory(path.Dir(name)) {
			missing = append(missing, name)
		}
	}
	return r.apply(ctx, snapshot.Select(want, missing))
}
