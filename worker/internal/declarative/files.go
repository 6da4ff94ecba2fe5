package declarative

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/agent"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/workspace"
)

// files keeps the workspace in step with the journal: whatever a recorded tool
// wrote is in the last checkpoint.
type files struct {
	team      *agent.Team
	workspace *workspace.Workspace
	// stranded says that no other worker could restore them.
	stranded atomic.Bool

	mu     sync.Mutex
	entry  *journal.Entry
	watch  *checkpoint.Watch
	last   *journalv1.Checkpoint
	warned bool
}

func (f *files) restore(ctx context.Context) error {
	f.entry = f.team.Journal.Named(facts.KindFiles)
	defer f.rewatch()
	var spared []string
	for _, record := range f.entry.Past() {
		if spared = nil; record.GetCheckpoint() != nil {
			f.last = record.GetCheckpoint()
		} else {
			spared = f.workspace.Selection()
		}
	}
	if f.last == nil || slices.Contains(spared, ".") {
		return nil
	}
	if err := f.team.Files.Check(ctx, f.last); err != nil {
		return fault.New(fault.RestoreFailed, "the turn cannot go on where it stopped: %v", err).WithHint("start it anew")
	}
	f.stranded.Store(f.last.GetDiskId() != "")
	defer f.team.Taint.Settle()
	return f.team.Files.Restore(ctx, f.last, spared...)
}

// handOver saves what persists, and records that with no checkpoint. The next attempt
// then takes those paths from the newest save, which other runs may have added to.
func (f *files) handOver(ctx context.Context) {
	if f.last != nil && f.workspace.Persists() && !f.workspace.Discarded() && f.workspace.Save(ctx) == nil {
		f.entry.Note("{}", runnerv1.Omit_OMIT_UNSPECIFIED)
	}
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
		f.team.Emit(report.Notice("FILES_NOT_KEPT", "The workspace cannot be kept, so the turn holds its process while it waits, and would not survive a crash: %s.", c.GetProblem()))
	}
	f.stranded.Store(c.GetSnapshot() == "" || c.GetDiskId() != "")
	f.last = c
	f.entry.Add(&journalv1.Record{Checkpoint: c, Kind: &journalv1.Record_FactJson{FactJson: "{}"}})
	return nil
}
