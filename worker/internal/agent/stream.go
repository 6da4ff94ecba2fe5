package agent

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/footprint"
	"github.com/trestle-run/trestle/internal/llm/inference"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/internal/llm/usage"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/report"
)

const (
	// maxOutage is how long an agent goes on reopening its stream without getting further.
	maxOutage = 5 * time.Minute
	// noticeableWait is how long an agent waits its turn before the run's log says so.
	noticeableWait = 2 * time.Second
	// revision is as in Start.
	revision = 1
)

// errReopen says that a stream has ended in good order, and that the next goes on from the transcript.
var errReopen = errors.New("the stream has ended")

// Recorder puts a message or a compaction in the journal.
type Recorder func(context.Context, *journalv1.Record) journal.Stored

// Ask has agentloop go on from the transcript, until it sends a ToolRequest or the Answer, which Ask returns.
// An answer stands only if the agent has read every message that it was sent.
func (c *Conversation) Ask(ctx context.Context, record Recorder) (*agentloopv1.RunAgentResponse, error) {
	for {
		c.listen()
		response, err := c.askOnce(ctx, record)
		if response.GetAnswer() == nil || err != nil {
			return response, err
		}
		steered, err := c.readLastMessages(ctx, record)
		if err != nil {
			return nil, err
		}
		if !steered {
			return response, nil
		}
	}
}

// askOnce goes on through broken streams.
func (c *Conversation) askOnce(ctx context.Context, record Recorder) (response *agentloopv1.RunAgentResponse, err error) {
	defer c.endWait()
	var stuckAt *agentloopv1.Message
	var stuckSince time.Time
	err = rpc.Retry(ctx, func() error {
		for err = errReopen; errors.Is(err, errReopen); {
			response, err = c.exchange(ctx, record)
		}
		if c.crowdedOut = rpc.IsNoRoom(err); c.crowdedOut {
			stuckAt = nil // agentloop is in reach.
			return err
		}
		broken := errors.Is(err, io.EOF) || fault.Is(err, fault.Unavailable) || fault.Is(err, fault.Cancelled)
		if !broken || ctx.Err() != nil {
			return err
		}
		if len(c.draft.blocks) > 0 {
			c.voidDraft("the connection to agentloop broke")
		}
		if c.last() != stuckAt || c.heard {
			stuckAt, stuckSince, c.heard = c.last(), time.Now(), false
		} else if time.Since(stuckSince) > maxOutage {
			return fault.New(fault.Internal, "agentloop has been out of reach for %s: %s", maxOutage, fault.From(err).Message).
				WithHint("check that the service is running")
		}
		return fault.New(fault.Unavailable, "%s", fault.From(err).Message)
	})
	return response, err
}

// exchange sends one request and follows the responses. The stream stays open only if agentloop waits for results.
func (c *Conversation) exchange(ctx context.Context, record Recorder) (response *agentloopv1.RunAgentResponse, err error) {
	if c.waiting.end != nil && !c.team.Budget.Allows() {
		c.endWait() // It waits for a person now.
	}
	release, err := c.Reserve(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	c.announce()
	if c.last().GetRole() == agentloopv1.Role_ROLE_USER { // A recalled reply is first acted on.
		if _, err := c.readMessages(ctx, record); err != nil {
			return nil, err
		}
	}
	err = c.send(ctx)
	if err == nil {
		response, err = c.receive(ctx, record)
	}
	if response.GetToolRequest() != nil && !c.Spec.GetStepwise() {
		return response, nil
	}
	if err == nil || errors.Is(err, errReopen) {
		// Reading to the end keeps the call from being traced as cancelled.
		_ = c.stream.CloseSend()
		_, _ = c.stream.Recv()
	}
	c.closeStream()
	return response, err
}

// send is the only way to agentloop. An open stream gets the last results, and a new one the whole transcript.
func (c *Conversation) send(ctx context.Context) (err error) {
	c.transcribeRequest()
	if c.stream == nil || media.InResults([]*agentloopv1.Message{c.last()}) {
		c.shed()
	}
	request := new(agentloopv1.RunAgentRequest)
	if c.stream != nil {
		results := new(agentloopv1.ToolResults)
		for _, block := range c.last().GetBlocks() {
			results.Results = append(results.Results, block.GetToolResult())
		}
		request.Kind = &agentloopv1.RunAgentRequest_ToolResults{ToolResults: results}
	} else {
		c.Spec.Metering = c.team.Budget.Metering()
		request.Kind = &agentloopv1.RunAgentRequest_Start{Start: &agentloopv1.Start{
			Spec: c.Spec, Transcript: c.transcript, Revision: revision, TroubledFor: c.waiting.troubledFor(), SavesResults: c.savesResults(),
		}}
		ctx, c.endStream = context.WithCancel(ctx)
		if c.stream, err = c.team.Loop.RunAgent(ctx); err != nil {
			return err
		}
	}
	request = proto.CloneOf(request)
	c.team.Mask.Pass(request)
	if c.crowdedOut || proto.Size(request) > rpc.LargeBytes {
		if err := c.awaitRoom(ctx, request); err != nil {
			return err
		}
	}
	return c.write(request)
}

// awaitRoom keeps a request here, where it counts as the run's memory, until agentloop has room for it.
func (c *Conversation) awaitRoom(ctx context.Context, request *agentloopv1.RunAgentRequest) error {
	reserve := &agentloopv1.Reserve{Footprint: footprint.Of(request)}
	if err := c.write(&agentloopv1.RunAgentRequest{Kind: &agentloopv1.RunAgentRequest_Reserve{Reserve: reserve}}); err != nil {
		return err
	}
	defer time.AfterFunc(noticeableWait, c.team.noteWaitForRoom).Stop()
	defer c.team.Waits.BeginModelWait(ctx)()
	// What let this call start may change during the wait. The next stream then asks Reserve again.
	if begun := c.team.Drain.Begun; begun.Err() == nil {
		defer context.AfterFunc(begun, c.endStream)()
	}
	if _, err := c.stream.Recv(); err != nil {
		return err
	} else if !c.team.Budget.Allows() {
		return errReopen
	}
	return nil
}

func (c *Conversation) write(request *agentloopv1.RunAgentRequest) error {
	if err := c.stream.Send(request); !errors.Is(err, io.EOF) {
		return err
	}
	return nil // Recv tells why the stream ended.
}

func (c *Conversation) receive(ctx context.Context, record Recorder) (*agentloopv1.RunAgentResponse, error) {
	keep := func(message *agentloopv1.Message) {
		c.transcript = append(c.transcript, message)
		record(ctx, &journalv1.Record{Kind: &journalv1.Record_Message{Message: message}})
	}
	for {
		response, err := c.stream.Recv()
		if err != nil {
			return nil, err
		}
		if response.GetWaiting() == nil && response.GetRetry() == nil {
			c.endWait()
		}
		switch kind := response.GetKind().(type) {
		case *agentloopv1.RunAgentResponse_Waiting:
			c.heard = true
			c.beginWait(ctx, kind.Waiting)
			c.team.holdQueued()
		case *agentloopv1.RunAgentResponse_Calling:
		case *agentloopv1.RunAgentResponse_Delta:
			c.growDraft(kind.Delta)
		case *agentloopv1.RunAgentResponse_Retry:
			c.voidDraft(kind.Retry.GetReason())
		case *agentloopv1.RunAgentResponse_Reply:
			c.finishDraft(kind.Reply.GetMessage())
			c.charge(kind.Reply, false)
			c.writer().Replied(c.transcript, kind.Reply)
			if len(callsOf(kind.Reply.GetMessage())) == 0 {
				c.stopListening() // It may be the answer. This way the reply's own report brings the last messages.
			}
			keep(kind.Reply.GetMessage())
			c.span.Set(attribute.String("gen_ai.provider.name", inference.TelemetryName(kind.Reply.GetSource(), kind.Reply.GetProvider())),
				attribute.String("gen_ai.request.model", kind.Reply.GetModel()))
		case *agentloopv1.RunAgentResponse_Feedback:
			c.listen()
			keep(kind.Feedback)
			c.transcribeRequest()
			return nil, errReopen
		case *agentloopv1.RunAgentResponse_UnpricedModel:
			c.team.Budget.NeedPrice(kind.UnpricedModel)
			return nil, errReopen
		case *agentloopv1.RunAgentResponse_Compacting:
			why := kind.Compacting
			c.emit(&runnerv1.Event{Kind: &runnerv1.Event_CompactionStarted{CompactionStarted: &runnerv1.CompactionStarted{
				Tokens: why.GetTokens(), Budget: why.GetBudget(), ContextTokens: why.GetContextTokens(),
			}}})
		case *agentloopv1.RunAgentResponse_Compacted:
			return nil, cmp.Or(c.compact(ctx, kind.Compacted, record), errReopen)
		case *agentloopv1.RunAgentResponse_ToolRequest, *agentloopv1.RunAgentResponse_Answer:
			return response, nil
		default:
			return nil, fault.New(fault.Unsupported, "agentloop asked for something that this worker does not know").WithHint("upgrade the worker")
		}
	}
}

// compact edits the transcript and records the edit, so that its summary is paid for once.
func (c *Conversation) compact(ctx context.Context, done *agentloopv1.Compacted, record Recorder) error {
	c.saveCut(done.GetEdit(), false)
	c.applyCompaction(done.GetEdit())
	if refused := done.GetEdit().GetRefusedFiles(); refused != nil {
		c.team.Emit(report.Notice("FILE_REFUSED", "The provider of %s refused a file, so the model is shown a note in its place: %s", c.id, refused.GetReason()))
	}
	c.writer().Compacted(c.transcript, done.GetCall())
	if done.GetCall() != nil {
		c.charge(done.GetCall(), true)
	}
	c.emit(&runnerv1.Event{Kind: &runnerv1.Event_CompactionEnded{CompactionEnded: &runnerv1.CompactionEnded{
		Tokens: done.GetTokens(), Reclaimed: done.GetReclaimed(), Method: done.GetMethod(),
	}}})
	return record(ctx, &journalv1.Record{Kind: &journalv1.Record_Compaction{Compaction: done.GetEdit()}})(ctx)
}

// charge counts a model call, and tells the log of it.
func (c *Conversation) charge(call *agentloopv1.Reply, summary bool) {
	c.waiting.troubled = time.Time{}
	c.team.mu.Lock()
	usage.Add(c.usage, call.GetUsage())
	usage.Add(&c.team.usage, call.GetUsage())
	c.team.mu.Unlock()
	c.team.holdQueued()
	c.emit(&runnerv1.Event{Kind: &runnerv1.Event_ModelCallEnded{ModelCallEnded: &runnerv1.ModelCallEnded{
		Provider: call.GetProvider(), Model: call.GetModel(), Usage: call.GetUsage(), Summary: summary, Route: call.GetRoute(),
	}}})
}

func (c *Conversation) closeStream() {
	if c.endStream != nil {
		c.endStream()
	}
	c.stream, c.endStream = nil, nil
}
