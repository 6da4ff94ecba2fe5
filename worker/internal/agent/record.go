package agent

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

var errCutOff = fault.New("CALL_CUT_OFF", "This call was interrupted by a restart, and its outcome is unknown. "+
	"Your files are as they were last recorded, but it may have had effects elsewhere. Check, and repeat it if it is still needed.")

// recording is an agent's part of the journal.
type recording struct {
	entry *journal.Entry
	// within is the tool call that started a subagent.
	within string
	*family
	number uint32
	watch  *checkpoint.Watch
	// committing runs while the results of the last turn wait for their checkpoint.
	committing sync.WaitGroup
	// stored waits for the record of the last message.
	stored journal.Stored
	warned bool
	// searches holds the calls of find_tools, which outlast a compaction.
	searches []*agentloopv1.ToolCall

	// What earlier attempts did: how it began, the conversation after the prompt,
	// and the replies in that.
	begin   *journalv1.Begin
	history []*journalv1.Record
	replies uint32
	// interrupted is set while the last reply is an earlier attempt's. It holds
	// the results that were recorded of its calls.
	interrupted map[string]*agentloopv1.ToolResult
}

// family is what an agent and its subagents know of the files that they share.
type family struct {
	// changed says that one of them has changed files, and hasFiles that checkpoints are taken.
	changed, hasFiles atomic.Bool
}

func (a *Agent) add(record *journalv1.Record) journal.Stored {
	record.Within = a.within
	return a.entry.Add(record)
}

// hear adds a message of agentloop's to the transcript and to the journal.
func (a *Agent) hear(ctx context.Context, message *agentloopv1.Message) {
	a.extend(message)
	a.note(ctx, &journalv1.Record{Kind: &journalv1.Record_Message{Message: message}})
}

func (a *Agent) note(ctx context.Context, record *journalv1.Record) {
	a.interrupted = nil
	// Once ctx has ended, the results before the record may have gone unrecorded.
	if a.committing.Wait(); ctx.Err() == nil {
		a.stored = a.add(record)
	}
}

// runTools runs a reply's calls, once the reply is stored, and records their results.
func (a *Agent) runTools(ctx context.Context, calls []*agentloopv1.ToolCall) []*agentloopv1.ToolResult {
	results := make([]*agentloopv1.ToolResult, len(calls))
	if ctx.Err() != nil || a.stored != nil && a.stored(ctx) != nil {
		return results
	}
	due, writers := a.sort(calls, results)
	var writing sync.WaitGroup
	writing.Add(len(writers))
	written := a.beginWriting(ctx, calls, writers, &writing)
	var group errgroup.Group
	group.SetLimit(maxTools)
	var ahead chan struct{} // Is closed when the last call that goes in order has ended.
	for _, i := range due {
		var before, ended chan struct{}
		tool, _ := a.tool(calls[i].GetName())
		if tool.InOrder {
			ended = make(chan struct{})
			before, ahead = ahead, ended
		}
		// The program's tools start in the model's order, which is how they are called again.
		started := make(chan struct{})
		begin := sync.OnceFunc(func() { close(started) })
		group.Go(func() error {
			defer begin()
			if ended != nil {
				defer close(ended)
			}
			if before != nil {
				<-before
			}
			if results[i] = a.runTool(ctx, calls[i], begin); slices.Contains(writers, i) {
				written[i] = proto.CloneOf(results[i])
				writing.Done()
			} else if ctx.Err() == nil && tool.ReadOnly {
				a.entry.AddSoon(a.resultsRecord(nil, results[i]))
			} else if ctx.Err() == nil {
				a.record(nil, results[i])
			}
			return nil
		})
		if _, inline := a.replayed[calls[i].GetName()]; inline {
			<-started
		}
	}
	_ = group.Wait() // A tool's failure is its result.
	return results
}

// sort fills in the results of the calls that must not run. It returns the
// others, and which of those may change files.
func (a *Agent) sort(calls []*agentloopv1.ToolCall, results []*agentloopv1.ToolResult) (due, writers []int) {
	for i, call := range calls {
		tool, known := a.tool(call.GetName())
		switch results[i] = a.interrupted[call.GetId()]; {
		case results[i] != nil:
		case a.interrupted != nil && known && !tool.ReadOnly && !tool.Idempotent:
			a.team.Emit(journal.Notice(errCutOff.Code, "A call of %s by %s was cut off. It is not run again: the model is told that its outcome is unknown.", tool.Name, a.id))
			a.emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallError{ToolCallError: &runnerv1.ToolCallError{ToolCallId: call.GetId(), Error: errCutOff.Proto()}}})
			results[i] = &agentloopv1.ToolResult{CallId: call.GetId(), Text: errCutOff.Message, IsError: true}
			a.record(nil, results[i])
		case known && changesFiles(tool):
			due, writers = append(due, i), append(writers, i)
		default:
			due = append(due, i)
		}
	}
	return due, writers
}

func changesFiles(tool tools.Tool) bool { return !tool.ReadOnly && !tool.NoFiles }

// beginWriting has the writers' results commit with a checkpoint, which is
// taken alongside the next model call. They go in the list that it returns.
func (a *Agent) beginWriting(ctx context.Context, calls []*agentloopv1.ToolCall, writers []int, writing *sync.WaitGroup) []*agentloopv1.ToolResult {
	written := make([]*agentloopv1.ToolResult, len(calls))
	if len(writers) == 0 || !a.entry.Kept() && !a.team.Journal.Resuming() {
		return written
	}
	builtin := slices.ContainsFunc(writers, func(i int) bool {
		_, inline := a.replayed[calls[i].GetName()]
		return !inline
	})
	a.watch.Changed = a.changed.Load()
	if a.watch.Begin(); builtin { // An inline tool may be waiting for a restore of its own.
		a.watch.Guard()
	}
	a.committing.Go(func() {
		writing.Wait()
		files := a.watch.Look()
		if files.GetChanged() {
			a.changed.Store(true)
		}
		if ctx.Err() != nil || !a.entry.Kept() {
			return
		}
		if a.hasFiles.Load() || builtin || files.GetChanged() {
			a.hasFiles.Store(true)
			a.watch.Store(ctx, files)
		}
		if files.GetSnapshot() == "" && !files.GetChanged() {
			files = nil
		} else if files.GetSnapshot() == "" && !a.warned && ctx.Err() == nil {
			a.warned = true
			a.team.Emit(journal.Notice("FILES_NOT_KEPT", "The files of %s cannot be kept, so after a crash it would start afresh: %s.", a.id, files.GetProblem()))
		}
		if ctx.Err() == nil {
			a.record(files, slices.DeleteFunc(written, func(r *agentloopv1.ToolResult) bool { return r == nil })...)
		}
	})
	return written
}

// record needs no wait: the next reply's record is stored after it.
func (a *Agent) record(files *journalv1.Checkpoint, results ...*agentloopv1.ToolResult) {
	a.entry.Add(a.resultsRecord(files, results...))
}

func (a *Agent) resultsRecord(files *journalv1.Checkpoint, results ...*agentloopv1.ToolResult) *journalv1.Record {
	masked := proto.CloneOf(&journalv1.Results{Results: results})
	a.team.Mask.Pass(masked)
	return &journalv1.Record{Within: a.within, Checkpoint: files, Kind: &journalv1.Record_Results{Results: masked}}
}

// remind adds the memory's news to a turn's results, and records it beside them.
func (a *Agent) remind(results []*agentloopv1.ToolResult) {
	last := results[len(results)-1]
	before := len(last.GetText())
	if a.memory.remind(results); len(last.GetText()) > before {
		a.add(&journalv1.Record{Kind: &journalv1.Record_Value{Value: a.team.Mask.Text(last.GetText()[before:])}})
	}
}
