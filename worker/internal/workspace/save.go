package workspace

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
	"github.com/trestle-run/trestle/worker/internal/report"
)

// maxRaces bounds how often a save builds anew on a head that has moved. Each
// race that one save loses, another has won.
const maxRaces = 16

// ErrPutOff means that a save was left out, since it would keep an agent's settings as the program's. The agent may still need them.
var ErrPutOff = errors.New("the save is put off until the agent has ended")

// Save applies what the run has changed since its last save to the scope. It may be
// called while the program runs, but not before a resumed one has made its earlier
// writes again, as their absence would count as a change. If it fails, the scope
// stays as it was, and the run's log says why; that is no failure of the run.
func (w *Workspace) Save(ctx context.Context) error { return w.save(ctx, false) }

// Finish is the last Save, once every process of the run has ended. It may move
// the files away, for the scope's next run.
func (w *Workspace) Finish(ctx context.Context) error { return w.save(ctx, true) }

func (w *Workspace) save(ctx context.Context, last bool) (err error) {
	w.saving.Lock()
	defer w.saving.Unlock()
	selection := w.Selection()
	if len(selection) == 0 || w.discarded {
		return nil
	}
	if taint := w.guards.Taint; taint != nil && last {
		taint.Settle()
	} else if taint != nil && taint.Unsettled() {
		return ErrPutOff
	}
	defer func() {
		if err != nil {
			w.emit(skipped(fault.From(err)))
		}
	}()
	root, err := os.OpenRoot(w.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	store, done, err := w.Store()
	if err != nil {
		return err
	}
	defer done()
	err = w.try(ctx, store, root, selection, w.tree)
	// Since a reset, the bytes that it built on may have been cleaned up.
	for range 2 {
		if fault.Is(err, fault.NotFound) && w.refresh(ctx) == nil {
			err = w.try(ctx, store, root, selection, snapshot.Empty())
		}
	}
	if err == nil && last && w.stored == w.tree.Manifest {
		w.keeper.Cache.put(w.scope, w.head.GetSnapshot(), w.tree, root, selection)
	}
	return err
}

// try saves, reading only what has changed since known.
func (w *Workspace) try(ctx context.Context, store snapshot.Store, root *os.Root, selection snapshot.Selection, known *snapshot.Tree) error {
	take := snapshot.Take
	if w.guards.Sealer != nil && w.guards.HasSecrets() {
		take = w.guards.Sealer.Take
	}
	capture, err := take(ctx, root, selection, known, w.keeper.SpoolDir)
	if err != nil {
		return err
	}
	if capture.Manifest != known.Manifest && w.guards.Taint != nil {
		capture.AgentWrote, capture.Planted = w.guards.Taint.Marked(), w.guards.Taint.Planted()
	}
	defer capture.Close()
	w.guards.charge(capture.Manifest)
	if bytes, _ := capture.Size(); w.guards.MaxBytes > 0 && bytes > w.guards.MaxBytes {
		return fault.New(fault.LimitExceeded, "the files take %s, and a run may have %s", humanize.IBytes(uint64(bytes)), humanize.IBytes(uint64(w.guards.MaxBytes))).
			WithHint("keep fewer, or raise resources.disk in the descriptor")
	}
	if err := capture.Upload(ctx, store); err != nil {
		return err
	}
	turn := &w.keeper.landing[byte(crc32.ChecksumIEEE([]byte(w.scope)))]
	turn.Lock()
	defer turn.Unlock()
	for range maxRaces {
		if landed, err := w.land(ctx, store, capture.Manifest); err != nil {
			return err
		} else if landed {
			w.tree = capture.Tree
			w.note("A workspace keeps only files, directories and links, and follows no link. Not saved: ", capture.Skipped)
			return nil
		}
	}
	return fault.New(fault.Conflict, "other runs saved the workspace first, %d times in a row", maxRaces).
		WithHint(`set "concurrency" to serial, or give these runs a workspace.key each`)
}

// land builds on the latest head that is known, and reports whether that was still the head.
func (w *Workspace) land(ctx context.Context, store snapshot.Store, mine *snapshot.Manifest) (landed bool, err error) {
	if w.stored == nil {
		if w.stored, err = snapshot.Load(ctx, store, w.head.GetSnapshot()); err != nil {
			return false, err
		}
	}
	next, overwritten := w.merge(mine)
	memory := slices.Compact(slices.Sorted(slices.Values(slices.Concat(w.memories(), w.head.GetMemory()))))
	request := &runnerv1.MoveHeadRequest{Parent: w.head.GetNumber(), Resets: w.resets, Snapshot: w.head.GetSnapshot(), Memory: memory}
	request.Bytes, request.Files = next.Size()
	if request.DiskId = w.keeper.Disk.ID(); request.DiskId != "" {
		request.Worker = w.keeper.Name
	}
	switch unchanged := snapshot.Equal(next, w.stored); {
	case unchanged && request.Snapshot != "": // Only the runner knows if there has been a reset.
		next = w.stored
	case unchanged && len(memory) == 0:
		w.saved, w.savedDigest = mine, ""
		return true, nil
	default:
		if request.Snapshot, err = snapshot.Put(ctx, store, next); err != nil {
			return false, err
		}
	}
	switch {
	case snapshot.Equal(mine, next):
		request.OwnSnapshot = request.Snapshot
	case snapshot.Equal(mine, w.saved) && w.savedDigest != "":
		request.OwnSnapshot = w.savedDigest
	default:
		if request.OwnSnapshot, err = snapshot.Put(ctx, store, mine); err != nil {
			return false, err
		}
	}
	var response *runnerv1.MoveHeadResponse
	if err := w.ask(ctx, func() error {
		response, err = w.keeper.Heads.MoveHead(ctx, request)
		return err
	}); err != nil {
		return false, err
	}
	if w.learn(response.GetHead()); response.GetMoved() {
		w.stored, w.saved, w.savedDigest = next, mine, request.OwnSnapshot
		w.note("Another run saved the workspace meanwhile. This one has overwritten or deleted its ", overwritten)
	}
	return response.GetMoved(), nil
}

// merge lays what the run has changed since its last save over the latest state.
func (w *Workspace) merge(mine *snapshot.Manifest) (_ *snapshot.Manifest, overwritten []string) {
	base := w.saved
	if base == w.stored || snapshot.Equal(base, w.stored) {
		return mine, nil
	}
	if base != w.tree.Manifest { // An earlier attempt made the last save.
		base = snapshot.ReplayBase(w.tree.Manifest, base, mine, w.stored)
	}
	return snapshot.Merge(base, mine, w.stored)
}

func (w *Workspace) note(text string, paths []string) {
	const most = 10
	if len(paths) == 0 {
		return
	}
	if text += strings.Join(paths[:min(most, len(paths))], ", "); len(paths) > most {
		text += fmt.Sprintf(" and %d more", len(paths)-most)
	}
	w.emit(report.Notice("", "%s", text))
}

func skipped(why *fault.Error) *runnerv1.Event {
	reason := "error"
	switch why.Code {
	case fault.LimitExceeded:
		reason = "too_large"
	case fault.StorageLimit:
		reason = "storage_limit"
	}
	return &runnerv1.Event{Kind: &runnerv1.Event_WorkspacePersistSkipped{
		WorkspacePersistSkipped: &runnerv1.WorkspacePersistSkipped{Reason: reason, Error: why.Proto()},
	}}
}
