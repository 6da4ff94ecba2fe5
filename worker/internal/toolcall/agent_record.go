package toolcall

import (
	"context"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// AgentLog keeps the replies and the calls of a program's agent, in the agent's own entry.
//
// A reply's record stands for the start of all its calls. The results of those
// that may change files are recorded together, with one checkpoint, which is
// taken while the model thinks. Until then they count as cut off.
type AgentLog struct {
	Journal *journal.Journal
	Entry   *journal.Entry
	// Within is the call that started a subagent, which shares its parent's Entry and Files.
	Within string
	Files  *AgentFiles
	Watch  *checkpoint.Watch
	Mask   mask.Mask
	// FilesNotKept is told why a checkpoint could not be stored.
	FilesNotKept func(problem string)
	// Unrecorded counts the results that wait for a checkpoint, of calls that a later attempt could not make again.
	Unrecorded *atomic.Int32
	// Interrupted is set while the last reply is an earlier attempt's. It holds the recorded results of its calls.
	Interrupted map[string]*agentloopv1.ToolResult
	// Held has the IDs of those of its calls that had not started.
	Held map[string]bool

	replyStored journal.Stored
	writes      *writes
	committing  sync.WaitGroup
}

// AgentFiles is what an agent and its subagents know of the files that they share.
type AgentFiles struct {
	// Changed says that one of them has changed files, and Kept that checkpoints are being taken.
	Changed, Kept atomic.Bool
}

// Add records something of the agent's.
func (l *AgentLog) Add(record *journalv1.Record) journal.Stored {
	record.Within = l.Within
	return l.Entry.Add(record)
}

// AddStep records a message or a compaction, after the results that came before it.
func (l *AgentLog) AddStep(ctx context.Context, record *journalv1.Record) journal.Stored {
	l.Interrupted, l.Held = nil, nil
	l.Flush()
	if ctx.Err() != nil { // Those results may have gone unrecorded.
		return func(context.Context) error { return ctx.Err() }
	}
	l.replyStored = l.Add(record)
	return l.replyStored
}

// Flush waits for the checkpoint of the last reply's calls. None of them may still be running.
func (l *AgentLog) Flush() {
	if l.writes != nil {
		l.writes.commit()
	}
	l.committing.Wait()
}

// Open gives each call of the last reply its Record. Once ctx has ended, no result is recorded.
func (l *AgentLog) Open(ctx context.Context, calls []*Call) {
	w := &writes{log: l, ctx: ctx}
	l.writes = w
	for _, c := range calls {
		r := &agentRecord{log: l, writes: w, call: c, result: l.Interrupted[c.ID], held: l.Held[c.ID]}
		r.interrupted = l.Interrupted != nil && !r.held
		r.mayWrite = r.result == nil && c.Tool.Effects != tools.Read && !c.Tool.NoFiles
		if r.mayWrite {
			w.open++
		}
		c.Record = r
	}
}

// OpenNested gives its Record to a call that the code of the run_code call outerID makes.
// It is a part of that call, so nothing is recorded but what a later attempt must make again.
func (l *AgentLog) OpenNested(outerID string, c *Call) {
	c.Record = &agentRecord{log: l, call: c, outerID: outerID}
}

func (l *AgentLog) resultsRecord(files *journalv1.Checkpoint, results ...*agentloopv1.ToolResult) *journalv1.Record {
	masked := proto.CloneOf(&journalv1.Results{Results: results})
	l.Mask.Pass(masked)
	return &journalv1.Record{Within: l.Within, Checkpoint: files, Kind: &journalv1.Record_Results{Results: masked}}
}

// agentRecord is one call's part of an AgentLog.
type agentRecord struct {
	log     *AgentLog
	writes  *writes
	call    *Call
	outerID string
	result  *agentloopv1.ToolResult
	// mayWrite makes the call one of writes, and needsCheckpoint says that its tool has run.
	interrupted, held, mayWrite, needsCheckpoint bool
}

func (r *agentRecord) ID() string { return r.Scope() }

func (r *agentRecord) Scope(parts ...string) string {
	return r.log.Entry.Scope(append([]string{r.log.Within, r.call.ID}, parts...)...)
}

func (r *agentRecord) Past() ([]facts.Fact, *facts.Outcome) {
	switch {
	case r.result != nil:
		return nil, new(facts.Outcome)
	case r.interrupted && r.call.Tool.Inline && r.log.Journal.OnlyWaited(r.Scope()):
		return nil, nil // It runs from the top, meets what it had done in the journal, and waits on.
	case r.interrupted:
		return []facts.Fact{{Started: true}}, nil
	}
	return nil, nil
}

func (r *agentRecord) Hold() journal.Stored {
	if r.held || r.interrupted || r.outerID != "" {
		return context.Context.Err
	}
	r.held = true
	return r.log.Add(&journalv1.Record{Kind: &journalv1.Record_Held{Held: r.call.ID}})
}

// HeldCalls returns the IDs of a reply's calls that never started, from the records that follow it.
func HeldCalls(within string, following []journal.Recorded) map[string]bool {
	held := map[string]bool{}
	for _, record := range following {
		switch {
		case record.GetWithin() != within:
		case record.GetMessage() != nil:
			return held
		case record.GetHeld() != "":
			held[record.GetHeld()] = true
		default:
			delete(held, record.GetReleased())
		}
	}
	return held
}

// Note is only ever told of a start, as these calls cannot pause.
func (r *agentRecord) Note(facts.Fact) journal.Stored {
	c := r.call
	return func(ctx context.Context) error {
		if r.outerID != "" && c.Tool.Replayed() {
			made := &agentloopv1.ToolCall{Id: c.ID, Name: c.Tool.Name, InputJson: string(c.Input)}
			r.log.Add(&journalv1.Record{Kind: &journalv1.Record_CodeCall{CodeCall: &journalv1.CodeCall{ToolCallId: r.outerID, Call: made}}})
		}
		if !c.Tool.Effects.Repeatable() && !c.Tool.StaysInRun {
			r.log.Entry.NoteWrite("a call of " + c.Tool.Name)
		}
		if r.mayWrite {
			r.writes.begin(c.Tool)
		}
		if r.held {
			return r.log.Add(&journalv1.Record{Kind: &journalv1.Record_Released{Released: c.ID}})(ctx)
		}
		if r.log.replyStored == nil { // An earlier attempt stored it.
			return ctx.Err()
		}
		return r.log.replyStored(ctx)
	}
}

func (r *agentRecord) Checkpoint() error {
	r.needsCheckpoint = r.mayWrite
	return nil
}

// End needs no wait, since the next reply is stored after the result.
func (r *agentRecord) End(c *Call, o *facts.Outcome) {
	r.result = &agentloopv1.ToolResult{CallId: c.ID, Text: c.Shown.Text, Media: c.Shown.Media}
	if o.Error != nil {
		r.result.Text, r.result.IsError = o.Error.Unwrap().Error(), true
	} else if o.Denied != "" {
		r.result.Text, r.result.IsError = "The call was denied, and did not run: "+o.Denied+". Do not try to get the same effect another way.", true
	}
	switch {
	case r.outerID != "" || r.writes.ctx.Err() != nil:
	case r.needsCheckpoint:
		if !c.Tool.Effects.Repeatable() && r.log.Entry.Kept() {
			r.writes.unrecorded.Add(1)
			r.log.Unrecorded.Add(1)
		}
		r.writes.end(proto.CloneOf(r.result))
	case c.Tool.Effects == tools.Read:
		r.log.Entry.AddSoon(r.log.resultsRecord(nil, r.result))
	default:
		r.log.Entry.Add(r.log.resultsRecord(nil, r.result))
		if r.mayWrite {
			r.writes.end()
		}
	}
}

func (r *agentRecord) Result(string) *agentloopv1.ToolResult { return r.result }
