package checkpoint

import (
	"cmp"
	"context"
	"path"
	"slices"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

const maxCreated = 1000

// Watch follows the directories of one call, which uses it from one goroutine at a time.
type Watch struct {
	k      *Keeper
	dirs   []string
	before *listing
	// Changed says that the directories have changed since the call began.
	Changed bool
	// held is the last snapshot that was stored, and what it was made of.
	held     string
	manifest *snapshot.Manifest
}

// Watch returns a Watch of some directories of the workspace.
func (k *Keeper) Watch(dirs ...string) *Watch {
	w := &Watch{k: k}
	for _, dir := range dirs {
		if dir != Temp {
			w.dirs = append(w.dirs, k.resolve(dir))
		}
	}
	return w
}

// WatchCall returns the Watch of a step or a recorded command.
func (k *Keeper) WatchCall() *Watch { return k.Watch(".", Temp) }

// Begin comes before work that may change files.
func (w *Watch) Begin() {
	if w.before == nil && !w.Changed {
		w.before = w.k.lister.list(w.k.Root, w.dirs)
		w.before.settle()
	}
}

// Guard keeps any checkpoint from being restored in the directories, until Look.
func (w *Watch) Guard() {
	w.k.mu.Lock()
	defer w.k.mu.Unlock()
	w.k.writing[w] = true
}

// Look comes after the work, and describes a checkpoint that has no snapshot yet.
func (w *Watch) Look() *journalv1.Checkpoint {
	k, c := w.k, &journalv1.Checkpoint{Directories: w.dirs, Epoch: w.k.Epoch}
	if !w.Changed {
		now := k.lister.list(k.Root, w.dirs)
		if w.Changed = now.sum != w.before.sum; w.Changed {
			c.Created, w.before = k.created(w.before, now), nil
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.writing, w)
	k.number++
	c.Number, c.BuildsOn, c.Changed = k.number, k.restored, w.Changed
	k.lay(c)
	return c
}

func (k *Keeper) created(before, now *listing) (paths [][]byte) {
	for name := range now.paths {
		_, existed := before.paths[name]
		if _, inOld := before.paths[path.Dir(name)]; existed || !inOld && path.Dir(name) != "." || len(paths) == maxCreated {
			continue
		}
		if _, secret := k.Redactor.Find(name); !secret {
			paths = append(paths, []byte(name))
		}
	}
	return paths
}

// Store gives c its snapshot, or else the reason why it has none.
func (w *Watch) Store(ctx context.Context, c *journalv1.Checkpoint) {
	if err := w.store(ctx, c); err != nil {
		c.Problem = w.k.Redactor.String(fault.From(err).Message)
	}
}

func (w *Watch) store(ctx context.Context, c *journalv1.Checkpoint) error {
	k, key := w.k, keyOf(w.dirs)
	var capture *snapshot.Capture
	var secrets []string
	err := context.Canceled // Unless Still calls read.
	read := func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		capture, err = snapshot.Take(ctx, k.Root, slices.Clone(w.dirs), cmp.Or(k.bases[key], k.bases[""]), k.SpoolDir)
		if err == nil {
			// Numbered again, so that the higher of two is the one whose files were read later.
			k.number++
			c.Number, secrets = k.number, k.secretsIn(capture.Manifest)
		}
	}
	if k.Still == nil {
		read()
	} else {
		c.Position = k.Still(ctx, read)
	}
	if err != nil {
		return err
	}
	defer capture.Close()
	if capture.Manifest != w.manifest {
		store, done, err := k.Storage.Open()
		if err != nil {
			return err
		}
		defer done()
		if err := capture.Upload(ctx, store); err != nil {
			return err
		}
		digest, err := snapshot.Put(ctx, store, capture.Manifest)
		if err != nil {
			return err
		}
		if err := k.Storage.Hold(ctx, digest); err != nil {
			return err
		}
		w.held, w.manifest = digest, capture.Manifest
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.bases[key], k.bases[""] = capture.Tree, capture.Tree
	c.Snapshot, c.DiskId, c.Secrets = w.held, k.Storage.DiskID(), map[string]string{}
	for _, name := range secrets {
		c.Secrets[name] = k.fingerprint(w.held, name)
	}
	k.lay(c)
	return nil
}
