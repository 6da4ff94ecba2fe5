// Package workspace restores and saves what outlives a run.
//
// A save stores its packs, then its manifest, and only then asks the runner to
// move the head, so it lands whole or not at all. An attempt that could not
// restore gets no Workspace, and so can never save over good state.
//
// Every attempt of a program starts from the same snapshot, since the program
// makes its own writes again. A save applies only what differs from the run's own
// files at its last save, in whichever attempt that was. The runner keeps both
// snapshots, as the run's pin.
package workspace

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/taint"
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
	guards  Guards
	// resets is how often the scope had been reset or rolled back when the attempt began.
	resets int64
	// discarded says that the run saves nothing.
	discarded bool

	mu     sync.Mutex
	memory []string // sorted

	saving sync.Mutex
	// tree is what the directory held at the last restore or save.
	tree *snapshot.Tree
	// saved is the run's own files at its last save, or what it started from, and
	// savedDigest their snapshot. It is tree's manifest unless an earlier attempt made that save.
	saved       *snapshot.Manifest
	savedDigest string
	// head is the latest that is known, and stored its manifest, or nil if that
	// has yet to be read. It is tree's own unless another run has saved.
	head   *runnerv1.Head
	stored *snapshot.Manifest
}

// Guards keep a run's secrets out of what it saves, and an agent's work apart from the program's. Any may be nil.
type Guards struct {
	Sealer *snapshot.Sealer
	// HasSecrets spares a run that has none the search for them.
	HasSecrets func() bool
	Taint      *taint.State
	// MaxBytes is the run's disk limit, or 0. A larger save would fail every later run.
	MaxBytes int64
	// Charge is told how much memory the list of the files takes. Past its limit, the run ends.
	Charge func(bytes int) error
}

func (g Guards) charge(m *snapshot.Manifest) {
	if g.Charge == nil {
		return
	}
	const entryBytes, pathCopies = 512, 3
	bytes := entryBytes * len(m.Entries)
	for i := range m.Entries {
		bytes += pathCopies * len(m.Entries[i].Path)
	}
	_ = g.Charge(bytes) // The memory is taken already, so a save may as well finish.
}

// Open fills an attempt's empty directory with the files that its run started
// from. For a run that keeps nothing it does no work at all.
func (k *Keeper) Open(ctx context.Context, as *runnerv1.Assignment, persist descriptor.Persist, dir string, emit func(*runnerv1.Event), guards Guards) (*Workspace, error) {
	w := &Workspace{keeper: k, dir: dir, org: as.GetOrgId(), scope: as.GetHead().GetScopeId(), persist: persist, emit: emit, guards: guards, head: as.GetHead()}
	w.discarded = as.GetVariant().GetDiscardWorkspace()
	start, saved := as.GetPin().GetStart(), as.GetPin().GetSaved()
	switch {
	case as.GetPin() == nil:
		start, saved = w.head.GetSnapshot(), w.head.GetSnapshot()
	case as.GetDeclarative(): // It makes no write again.
		start = saved
	}
	err := w.restore(ctx, start, saved)
	// Since a reset, the files may have been cleaned up, or another disk may keep the scope.
	if fault.Is(err, fault.NotFound) && w.refresh(ctx) == nil {
		err = w.restore(ctx, w.head.GetSnapshot(), w.head.GetSnapshot())
		if err == nil && as.GetJournalLength() > 0 {
			emit(report.Notice("STARTS_FROM_LAST_SAVE", "The files that the run started from are gone, so it starts from the workspace's last save."))
		}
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

// restore puts the snapshot start in the directory, and reads saved.
func (w *Workspace) restore(ctx context.Context, start, saved string) error {
	dirty := w.tree != nil // A restore has failed, and may have left files.
	w.memory, w.resets = slices.Clone(w.head.GetMemory()), w.head.GetResets()
	w.tree, w.stored = snapshot.Empty(), nil
	w.saved, w.savedDigest = w.tree.Manifest, ""
	switch {
	case w.head.GetSnapshot() != "" && w.head.GetDiskId() != w.keeper.Disk.ID() && w.Persists():
		return fault.New(fault.Conflict, "it was saved before the workflow moved between the platform's workers and self-hosted ones").
			WithHint("move runs_on back, or start afresh with `trestle workspace reset`")
	case !dirty && (start == "" && saved == "" || !w.Persists()):
		return nil
	}
	store, done, err := w.Store()
	if err != nil {
		return err
	}
	defer done()
	tree, err := w.fill(ctx, store, start)
	if err != nil {
		return err
	}
	w.guards.charge(tree.Manifest)
	w.tree, w.saved, w.savedDigest = tree, tree.Manifest, saved
	if start == w.head.GetSnapshot() {
		w.stored = tree.Manifest
	}
	if saved != start {
		w.saved, err = snapshot.Load(ctx, store, saved)
	}
	return err
}

// fill makes the directory hold a snapshot, from the cache if it can.
func (w *Workspace) fill(ctx context.Context, store snapshot.Store, digest string) (*snapshot.Tree, error) {
	root, err := os.OpenRoot(w.dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	tree := w.keeper.Cache.take(ctx, w.scope, digest, root)
	if tree == nil {
		m, err := snapshot.Load(ctx, store, digest)
		if err != nil {
			return nil, err
		}
		if tree, err = snapshot.Restore(ctx, store, m, root, snapshot.Everything); err != nil {
			return nil, err
		}
	}
	if tree.AgentWrote && w.guards.Taint != nil {
		w.guards.Taint.Mark()
		w.guards.Taint.Recall(tree.Planted)
	}
	if w.guards.Sealer != nil {
		err = w.guards.Sealer.Unseal(tree, root)
	}
	return tree, err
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

// Bytes is the size of the files that were restored.
func (w *Workspace) Bytes() int64 {
	bytes, _ := w.tree.Size()
	return bytes
}

// Persists reports whether there is anything to save.
func (w *Workspace) Persists() bool {
	return w.persist.All || len(w.persist.Paths) > 0 || len(w.memories()) > 0
}

// Discarded reports whether the run saves nothing, whatever its workflow keeps.
func (w *Workspace) Discarded() bool { return w.discarded }

// Selection is what is saved. A listed file brings along the companions that it
// would have as a SQLite database: while that is open, they hold its latest rows.
func (w *Workspace) Selection() snapshot.Selection {
	if w.persist.All {
		return snapshot.Everything
	}
	selection := append(w.memories(), w.persist.Paths...)
	for _, name := range w.persist.Paths {
		if info, err := os.Lstat(filepath.Join(w.dir, name)); err == nil && info.Mode().IsRegular() {
			selection = append(selection, name+"-wal", name+"-journal")
		}
	}
	return selection
}
