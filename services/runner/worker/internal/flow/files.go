package flow

import (
	"context"
	"sync"
	"sync/atomic"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/fault"
	"github.com/trestle-run/trestle/services/runner/worker/internal/agent"
	"github.com/trestle-run/trestle/services/runner/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/services/runner/worker/internal/journal"
)

// files keeps the workspace in step with the journal: whatever a recorded tool
// wrote is in the last checkpoint.
type files struct {
	team *agent.Team
	// stranded says that no other worker could restore them.
	stranded atomic.Bool

	mu     sync.Mutex
	entry  *journal.Entry
	watch  *checkpoint.Watch
	warned bool
}

func (f *files) restore(ctx context.Context) error {
	f.entry = f.team.Journal.Named(kindFiles)
	if past := f.entry.Past(); len(past) > 0 {
		last := past[len(past)-1].GetCheckpoint()
		if err := f.team.Files.Check(ctx, last); err != nil {
			return fault.New(fault.RestoreFailed, "the turn cannot go on where it stopped: %v", err).WithHint("start it anew")
		}
		if err := f.team.Files.Restore(ctx, last); err != nil {
			return err
		}
		f.stranded.Store(last.GetDiskId() != "")
	}
	f.rewatch()
	return nil
}

func (f *files) rewatch() {
	f.watch = f.team.Files.Watch(".")
	f.watch.Begin()
}

// keep takes a checkpoint if any file has changed. Call it before recording what may have done that.
func (f *files) keep(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	watch := f.watch
	c := watch.Look()
	if !c.GetChanged() {
		return nil
	}
	f.rewatch() // Before the files are read, so that no write falls between two checkpoints.
	if watch.Store(ctx, c); ctx.Err() != nil {
		f.watch.Changed = true
		return context.Cause(ctx)
	}
	if c.GetSnapshot() == "" && !f.warned {
		f.warned = true
		f.team.Emit(journal.Notice("FILES_NOT_KEPT", "The workspace cannot be kept, so the turn holds its process while it waits, and would not survive a crash: %s.", c.GetProblem()))
	}
	f.stranded.Store(c.GetSnapshot() == "" || c.GetDiskId() != "")
	f.entry.Add(&journalv1.Record{Checkpoint: c, Kind: &journalv1.Record_FactJson{FactJson: "{}"}})
	return nil
}
