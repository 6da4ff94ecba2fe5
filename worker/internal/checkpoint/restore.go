package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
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
		_, err = snapshot.Load(ctx, store, c.GetSnapshot())
	}
	if err != nil {
		return fmt.Errorf("its files are gone (%s)", fault.From(err).Message)
	}
	return nil
}

// Overwritten reports whether restoring c would now give ErrOverwritten.
func (k *Keeper) Overwritten(c *journalv1.Checkpoint) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	_, lost := k.above(c)
	return lost
}

// above lists the directories that overlap with c's and hold newer work. lost
// says that some of that work was done without c's changes in place.
func (k *Keeper) above(c *journalv1.Checkpoint) (dirs []string, lost bool) {
	note := func(dir string, included bool) {
		if anyHolds(c.GetDirectories(), dir) || holdsAny(dir, c.GetDirectories()) {
			dirs, lost = append(dirs, dir), lost || c.GetChanged() && !included
		}
	}
	for dir, layer := range k.layers {
		switch {
		case layer.GetNumber() <= c.GetNumber():
		case layer.GetEpoch() == c.GetEpoch():
			note(dir, true)
		case layer.GetEpoch() == k.Epoch:
			note(dir, k.inPlace(c, dir))
		default:
			note(dir, layer.GetBuildsOn() >= c.GetNumber())
		}
	}
	for w := range k.writing {
		for _, dir := range w.dirs {
			note(dir, k.inPlace(c, dir))
		}
	}
	return dirs, lost
}

// inPlace reports whether this attempt has restored c's changes within dir. A
// higher checkpoint includes them, but only in its own directories.
func (k *Keeper) inPlace(c *journalv1.Checkpoint, dir string) bool {
	covered := func(name string) bool {
		for in, number := range k.restoredIn {
			if number >= c.GetNumber() && holds(in, name) {
				return true
			}
		}
		return false
	}
	return covered(dir) || !slices.ContainsFunc(c.GetDirectories(), func(own string) bool {
		return holds(own, dir) || holds(dir, own) && !covered(own)
	})
}

// Restore makes c's directories exactly its snapshot, but for those that hold
// newer work. Even with ErrOverwritten it has done that, and has put back the
// paths that c created where nothing has taken their place. It leaves spared paths alone.
func (k *Keeper) Restore(ctx context.Context, c *journalv1.Checkpoint, spared ...string) error {
	store, done, err := k.Storage.Open()
	if err != nil {
		return err
	}
	defer done()
	m, err := snapshot.Load(ctx, store, c.GetSnapshot())
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	newer, lost := k.above(c)
	p := plan{dirs: c.GetDirectories(), spared: append(newer, spared...), want: m, disk: list(k.Root, c.GetDirectories()), placed: k.placed}
	if lost {
		p.created = c.GetCreated()
	}
	if part, selection := p.make(); len(selection) > 0 {
		if _, err := snapshot.Restore(ctx, store, part, k.Root, selection); err != nil {
			return err
		}
		now := list(k.Root, c.GetDirectories())
		for _, e := range part.Entries {
			k.placed[e.Path] = placed{e, now.paths[e.Path]}
		}
		now.settle()
	}
	k.bases[keyOf(c.GetDirectories())] = snapshot.Like(m)
	if lost {
		return ErrOverwritten
	}
	k.restored = max(k.restored, c.GetNumber())
	if c.GetChanged() || len(newer) == 0 { // Or else newer work was spared that may lack what c holds.
		for _, dir := range c.GetDirectories() {
			k.restoredIn[dir] = max(k.restoredIn[dir], c.GetNumber())
		}
	}
	k.lay(c)
	return nil
}
