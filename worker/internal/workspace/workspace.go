// Package workspace restores and saves what outlives a run.
//
// A save stores its packs, then its manifest, and only then asks the runner to
// move the head, so it lands whole or not at all. An attempt that could not
// restore gets no Workspace, and so can never save over good state.
package workspace

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

const maxMemories = 1000

// Keeper is what the workspaces of one worker share.
type Keeper struct {
	Heads runnerv1.HeadServiceClient
	// Remote stores the snapshots, unless Disk is set.
	Remote snapshot.Store
	Disk   *Disk
	Cache  *Cache
	// Name is the worker's.
	Name string
	// SpoolDir holds a save's new bytes until they are stored.
	SpoolDir string
	// Patience is how long a call outlasts an outage of the runner.
	Patience time.Duration

	// landing keeps this worker's saves of one scope from racing each other.
	landing [256]sync.Mutex
}

// Workspace is the directory of one attempt. It is safe for concurrent use.
type Workspace struct {
	keeper  *Keeper
	dir     string
	org     string
	scope   string
	persist descriptor.Persist
	emit    func(*runnerv1.Event)
	// resets is how often the scope had been reset or rolled back when the attempt began.
	resets int64

	mu     sync.Mutex
	memory []string // sorted

	saving sync.Mutex
	// tree is what the directory held at the last restore or save.
	tree *snapshot.Tree
	// head is the latest that is known, and stored its manifest, or nil if that
	// has yet to be read. It is tree's own unless another run has saved.
	head   *runnerv1.Head
	stored *snapshot.Manifest
}

// Open fills an attempt's empty directory from its scope's head. For a run that
// keeps nothing it does no work at all.
func (k *Keeper) Open(ctx context.Context, as *runnerv1.Assignment, persist descriptor.Persist, dir string, emit func(*runnerv1.Event)) (*Workspace, error) {
	w := &Workspace{keeper: k, dir: dir, org: as.GetOrgId(), scope: as.GetHead().GetScopeId(), persist: persist, emit: emit, head: as.GetHead()}
	err := w.restore(ctx)
	// A reset may have cleaned up the head since the claim.
	if fault.Is(err, fault.NotFound) && w.refresh(ctx) == nil {
		err = w.restore(ctx)
	}
	if err == nil {
		return w, nil
	}
	why := fault.From(err)
	if ctx.Err() != nil || why.Code == fault.AttemptEnded || why.Code == fault.Unauthorized {
		return nil, err
	}
	if errors.Is(err, syscall.ENOSPC) { // Another worker may have room.
		return nil, fault.New(fault.Crashed, "the worker's disk has no room for the workspace: %s", why.Message).
			WithHint("free some space in its --work-dir, or raise --min-free-disk to the workspace's size")
	}
	return nil, fault.New(fault.RestoreFailed, "the workspace could not be restored, so the program was not started: %s", why.Message).WithHint("%s", why.Hint)
}

func (w *Workspace) restore(ctx context.Context) (err error) {
	retry := w.tree != nil
	w.memory, w.resets = slices.Clone(w.head.GetMemory()), w.head.GetResets()
	w.tree, w.stored = snapshot.Empty(), nil
	digest := w.head.GetSnapshot()
	switch {
	case digest == "" && !retry, len(w.Selection()) == 0 && !retry:
		return nil
	case digest != "" && w.head.GetDiskId() != w.keeper.Disk.ID():
		return fault.New(fault.Conflict, "it was saved before the workflow moved between the platform's workers and self-hosted ones").
			WithHint("move runs_on back, or start afresh with `trestle workspace reset`")
	}
	root, err := os.OpenRoot(w.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if tree := w.keeper.Cache.take(ctx, w.scope, digest, root); tree != nil {
		w.tree, w.stored = tree, tree.Manifest
		return nil
	}
	store, done, err := w.Store()
	if err != nil {
		return err
	}
	defer done()
	if w.stored, err = snapshot.Load(ctx, store, digest); err != nil {
		return err
	}
	tree, err := snapshot.Restore(ctx, store, w.stored, root, snapshot.Everything)
	if err == nil {
		w.tree = tree
	}
	return err
}

// Store returns where this run's snapshots go. Call done once the runner knows
// of what was put there.
func (w *Workspace) Store() (_ snapshot.Store, done func(), _ error) {
	if w.keeper.Disk != nil {
		return w.keeper.Disk.Shelf(w.org, w.scope)
	}
	return w.keeper.Remote, func() {}, nil
}

// ask calls the runner, and outlasts a short outage.
func (w *Workspace) ask(ctx context.Context, call func() error) error {
	ctx, stop := context.WithTimeout(ctx, w.keeper.Patience)
	defer stop()
	return rpc.Retry(ctx, call)
}

func (w *Workspace) refresh(ctx context.Context) error {
	return w.ask(ctx, func() error {
		response, err := w.keeper.Heads.GetHead(ctx, &runnerv1.GetHeadRequest{})
		if err == nil {
			w.learn(response.GetHead())
		}
		return err
	})
}

func (w *Workspace) learn(head *runnerv1.Head) {
	if head.GetSnapshot() != w.head.GetSnapshot() {
		w.stored = nil
	}
	w.head = head
}

// Remember adds an agent's memory directory to what is saved, until a reset.
func (w *Workspace) Remember(dir string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	i, known := slices.BinarySearch(w.memory, dir)
	if !known && len(w.memory) >= maxMemories {
		return fault.New(fault.LimitExceeded, "a workspace may have %d memory directories", maxMemories).
			WithHint("give each subject a workspace of its own with workspace.key")
	}
	if !known {
		w.memory = slices.Insert(w.memory, i, dir)
	}
	return nil
}

func (w *Workspace) memories() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.memory)
}

// Persists reports whether there is anything to save.
func (w *Workspace) Persists() bool { return len(w.Selection()) > 0 }

// Selection is what is saved.
func (w *Workspace) Selection() snapshot.Selection {
	if w.persist.All {
		return snapshot.Everything
	}
	return append(w.memories(), w.persist.Paths...)
}
