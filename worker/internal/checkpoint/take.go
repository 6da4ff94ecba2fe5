package checkpoint

import (
	"context"
	"errors"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// maxCaptures bounds how often files are read because a snapshot that theirs built on was not stored.
const maxCaptures = 3

// Watch follows the directories of one call, which uses it from one goroutine at a time.
type Watch struct {
	k *Keeper
	// dirs are as a checkpoint names them, and paths as its snapshot does.
	dirs, paths []string
	onlyChanges bool
	// Changed says that the directories have changed since the call began.
	Changed bool
	// before is the run's files at Begin. It is nil if they could not be listed, and problem says why.
	before  *snapshot.Node
	problem error
	// since is the last moment before a call's Begin.
	since *moment
	// expected is before, with the first so many of the Keeper's restores made to it.
	expected *snapshot.Node
	restores int
	// held is the last snapshot that was stored, and tree what it was made of.
	held string
	tree *snapshot.Node
}

// moment is the run's files as some checkpoint read them. Each leads to the
// next, so one lasts only while a call that began before it does.
type moment struct {
	tree *snapshot.Node
	next *moment
}

// Watch returns a Watch of some directories of the workspace, or of Temp. Its
// checkpoints hold the whole of them.
func (k *Keeper) Watch(dirs ...string) *Watch {
	w := &Watch{k: k}
	for _, dir := range dirs {
		w.dirs = append(w.dirs, k.resolve(dir))
	}
	w.paths = inTree(w.dirs)
	return w
}

// WatchCall returns the Watch of a step or a recorded command. Its checkpoint
// holds the paths of the workspace and of Temp that changed between Begin and Store.
func (k *Keeper) WatchCall() *Watch {
	dirs := []string{".", Temp}
	return &Watch{k: k, dirs: dirs, paths: inTree(dirs), onlyChanges: true}
}

// Begin comes before work that may change files.
func (w *Watch) Begin() {
	k := w.k
	k.mu.Lock()
	defer k.mu.Unlock()
	if w.before == nil || w.Changed && !w.onlyChanges {
		w.before, w.problem = k.now()
		w.expected, w.restores = w.before, len(k.restores)
		if w.onlyChanges {
			w.since = k.latest
		}
	}
}

// Guard keeps any checkpoint from being restored over the work, until Look.
func (w *Watch) Guard() {
	w.k.mu.Lock()
	defer w.k.mu.Unlock()
	w.k.writing[w] = true
}

// Look comes after the work, and describes a checkpoint that has no snapshot yet.
func (w *Watch) Look() *journalv1.Checkpoint {
	k := w.k
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.writing, w)
	now, err := k.now()
	w.Changed = w.Changed || err != nil || w.before == nil || w.changes(now) != nil
	k.number++
	c := &journalv1.Checkpoint{
		Directories: w.dirs, OnlyChanges: w.onlyChanges, Changed: w.Changed,
		Number: k.number, Epoch: k.Epoch, BuildsOn: k.restored,
	}
	k.addLayer(c)
	if err == nil {
		k.addPatch(c, w.ownChanges(now))
	}
	return c
}

// ChangedOnly reports whether all that has changed since Begin is among some files, which are named by their inodes.
func (w *Watch) ChangedOnly(inodes []uint64) bool {
	w.k.mu.Lock()
	defer w.k.mu.Unlock()
	now, err := w.k.now()
	return err == nil && w.before != nil && w.changes(now).HoldsOnly(inodes)
}

func (w *Watch) between(from, to *snapshot.Node) *snapshot.Node {
	if from == to {
		return nil
	}
	return snapshot.Changes(snapshot.Select(from, w.paths), snapshot.Select(to, w.paths))
}

// changes returns what has changed since Begin. A file that came and went
// meanwhile, such as git's lock, counts as removed if another checkpoint may
// have caught it, or else a restore would leave it there.
func (w *Watch) changes(now *snapshot.Node) *snapshot.Node {
	changes, earlier := w.between(w.before, now), w.before
	for m := w.since; m != nil && m.next != nil; m = m.next {
		changes = snapshot.WithVanished(changes, w.between(earlier, m.next.tree), now)
		earlier = m.next.tree
	}
	return changes
}

// ownChanges returns what has changed since Begin, other than by a restore.
func (w *Watch) ownChanges(now *snapshot.Node) *snapshot.Node {
	if w.before == nil || w.k.Epoch == 0 { // Only a restore asks for them.
		return nil
	}
	for _, changes := range w.k.restores[w.restores:] {
		w.expected = snapshot.Overlay(w.expected, changes)
	}
	w.restores = len(w.k.restores)
	return w.between(w.expected, now)
}

// Store gives c its snapshot, or else the reason why it has none.
func (w *Watch) Store(ctx context.Context, c *journalv1.Checkpoint) {
	err := snapshot.ErrBaseLost
	for i := 0; i < maxCaptures && errors.Is(err, snapshot.ErrBaseLost); i++ {
		err = w.store(ctx, c)
	}
	if err != nil {
		c.Problem = w.k.Redactor.String(fault.From(err).Message)
	}
}

// capture is the files of a checkpoint, once they have been read.
type capture struct {
	tree    *snapshot.Node
	secrets []string
	// batch is nil if the Watch's last snapshot has the same files.
	batch *snapshot.Batch
}

func (w *Watch) store(ctx context.Context, c *journalv1.Checkpoint) error {
	k := w.k
	var files capture
	err := context.Canceled // Unless Still calls read.
	read := func() { files, err = w.capture(ctx, c) }
	if k.Still == nil {
		read()
	} else {
		c.Position = k.Still(ctx, read)
	}
	if err != nil {
		return err
	}
	if k.Taint != nil {
		k.Taint.Describe(c)
	}
	if files.batch != nil {
		defer files.batch.Close()
		store, done, err := k.Storage.Open()
		if err != nil {
			return err
		}
		defer done()
		digest, err := files.batch.Store(ctx, store, k.Storage.Hold)
		if err != nil {
			return err
		}
		w.held, w.tree = digest, files.tree
	}
	c.Snapshot, c.DiskId, c.Secrets = w.held, k.Storage.DiskID(), map[string]string{}
	for _, name := range files.secrets {
		c.Secrets[name] = k.fingerprint(w.held, name)
	}
	return nil
}

func (w *Watch) capture(ctx context.Context, c *journalv1.Checkpoint) (files capture, err error) {
	k := w.k
	k.mu.Lock()
	defer k.mu.Unlock()
	if w.onlyChanges && w.problem != nil {
		return capture{}, w.problem
	}
	now, err := k.now()
	if err != nil {
		return capture{}, err
	}
	if files.tree = snapshot.Select(now, w.paths); w.onlyChanges {
		// With what was restored meanwhile: a call that is answered from the journal restores none of those within it.
		files.tree = w.changes(now)
		if c.FileTimes == nil { // A second capture would find none.
			earlier, _ := snapshot.Without(snapshot.Changes(k.dated, now), files.tree, now)
			if c.FileTimes, err = k.index.FileTimes(earlier, k.began); err != nil {
				return capture{}, err
			}
			k.dated = now
		}
	}
	if w.onlyChanges || w.tree == nil || snapshot.Changes(w.tree, files.tree) != nil {
		if files.batch, err = k.index.Capture(ctx, files.tree); err != nil {
			return capture{}, err
		}
	}
	files.secrets = k.index.Labels(files.tree)
	k.latest.next = &moment{tree: now}
	k.latest = k.latest.next
	// Numbered again, so that the higher of two is the one whose files were read later.
	k.number++
	c.Number = k.number
	k.addLayer(c)
	k.addPatch(c, w.ownChanges(now))
	return files, nil
}
