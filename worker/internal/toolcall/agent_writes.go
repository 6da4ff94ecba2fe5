package toolcall

import (
	"context"
	"sync"
	"sync/atomic"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/panics"
)

// writes gathers the results of the calls of one reply that may change files, for their checkpoint.
type writes struct {
	log *AgentLog
	ctx context.Context
	// unrecorded is its share of the log's Unrecorded.
	unrecorded atomic.Int32

	mu sync.Mutex
	// open counts the calls that have yet to end.
	open    int
	results []*agentloopv1.ToolResult
	// watching is set from the first start until the commit, and byWorker if a tool that is not inline has started.
	watching, byWorker bool
}

func (w *writes) begin(tool *Tool) {
	l := w.log
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.watching {
		if !l.Entry.Kept() && !l.Journal.Resuming() {
			return
		}
		w.watching, l.Watch.Changed = true, l.Files.Changed.Load()
		l.Watch.Begin()
	}
	if !tool.Inline { // An inline tool may be waiting for a restore of its own.
		w.byWorker = true
		l.Watch.Guard()
	}
}

// end notes that a call has ended, with its result if its tool ran.
func (w *writes) end(result ...*agentloopv1.ToolResult) {
	w.mu.Lock()
	w.results = append(w.results, result...)
	w.open--
	last := w.open == 0
	w.mu.Unlock()
	if last {
		w.commit()
	}
}

// commit starts on the checkpoint, unless it has done so or no tool has started.
func (w *writes) commit() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watching {
		w.watching = false
		w.log.committing.Go(panics.Guard(w.ctx, w.checkpoint))
	}
}

func (w *writes) checkpoint() {
	l := w.log
	defer func() { l.Unrecorded.Add(-w.unrecorded.Swap(0)) }()
	files := l.Watch.Look()
	if files.GetChanged() {
		l.Files.Changed.Store(true)
	}
	if w.ctx.Err() != nil || !l.Entry.Kept() {
		return
	}
	if l.Files.Kept.Load() || w.byWorker || files.GetChanged() {
		l.Files.Kept.Store(true)
		l.Watch.Store(w.ctx, files)
	}
	if w.ctx.Err() != nil {
		return
	}
	switch {
	case files.GetSnapshot() != "":
	case files.GetChanged():
		l.FilesNotKept(files.GetProblem())
	default:
		files = nil
	}
	l.Entry.Add(l.resultsRecord(files, w.results...))
}
