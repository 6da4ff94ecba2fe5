package agent

import (
	"context"
	"errors"
	"io"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

// maxOutage is how long an agent goes on reopening its stream without getting further.
const maxOutage = 5 * time.Minute

// errReopen ends a stream in good order, and has the next one go on from the transcript.
var errReopen = errors.New("the stream has ended")

// ErrBudgetDue is why a Step stops when the budget needs an answer. Call it again after that.
var ErrBudgetDue = errors.New("the budget has a question")

type stream = agentloopv1.AgentService_RunAgentClient

// converse opens streams until one of them ends the agent.
func (a *Agent) converse(ctx context.Context, span mask.Span) (answer *agentloopv1.Answer, err error) {
	var stuckAt *agentloopv1.Message
	var stuckSince time.Time
	err = rpc.Retry(ctx, func() error {
		for err = errReopen; errors.Is(err, errReopen); {
			answer, err = a.follow(ctx, span)
		}
		if ctx.Err() != nil || !broken(err) {
			return err
		}
		if len(a.draft.blocks) > 0 {
			a.reset("the connection to agentloop broke")
		}
		if last := a.transcript[len(a.transcript)-1]; last != stuckAt {
			stuckAt, stuckSince = last, time.Now()
		} else if time.Since(stuckSince) > maxOutage {
			return fault.New(fault.Internal, "agentloop has been out of reach for %s: %s", maxOutage, fault.From(err).Message).
				WithHint("check that the service is running")
		}
		return fault.New(fault.Unavailable, "%s", fault.From(err).Message)
	})
	return answer, err
}

// broken reports whether a stream that the worker did not cancel was cut off.
func broken(err error) bool {
	return errors.Is(err, io.EOF) || fault.Is(err, fault.Unavailable) || fault.Is(err, fault.Cancelled)
}

// follow serves one stream. A stepwise agent that calls tools has no answer.
func (a *Agent) follow(ctx context.Context, span mask.Span) (*agentloopv1.Answer, error) {
	streamCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	s, err := a.team.Loop.RunAgent(streamCtx)
	if err != nil {
		return nil, err
	}
	start := &agentloopv1.Start{Spec: a.spec, Transcript: a.transcript}
	if err := a.send(s, &agentloopv1.RunAgentRequest{Kind: &agentloopv1.RunAgentRequest_Start{Start: start}}); err != nil {
		return nil, err
	}
	for {
		response, err := s.Recv()
		if err != nil {
			return nil, err
		}
		switch kind := response.GetKind().(type) {
		case *agentloopv1.RunAgentResponse_Delta:
			a.grow(kind.Delta)
		case *agentloopv1.RunAgentResponse_Retry:
			a.reset(kind.Retry.GetReason())
		case *agentloopv1.RunAgentResponse_Reply:
			a.spend(kind.Reply)
			a.settle(kind.Reply)
			a.hear(ctx, kind.Reply.GetMessage())
			span.Set(attribute.String("gen_ai.provider.name", kind.Reply.GetProvider()), attribute.String("gen_ai.request.model", kind.Reply.GetModel()))
		case *agentloopv1.RunAgentResponse_Feedback:
			a.hear(ctx, kind.Feedback)
			if a.spec.GetMetering() != nil {
				_, _ = s.Recv() // As below.
				return nil, errReopen
			}
		case *agentloopv1.RunAgentResponse_UnpricedModel:
			a.team.Budget.NeedPrice(kind.UnpricedModel)
			_, _ = s.Recv() // As below.
			return nil, errReopen
		case *agentloopv1.RunAgentResponse_Compacting:
			a.compacting(kind.Compacting)
		case *agentloopv1.RunAgentResponse_Compacted:
			return nil, a.compact(ctx, s, kind.Compacted)
		case *agentloopv1.RunAgentResponse_ToolRequest:
			if a.spec.GetStepwise() {
				_, _ = s.Recv() // As below.
				return nil, nil
			}
			if err := a.answerTools(ctx, s, kind.ToolRequest); err != nil {
				return nil, err
			}
		case *agentloopv1.RunAgentResponse_Answer:
			// Reading to the end keeps the call from being traced as cancelled.
			_ = s.CloseSend()
			_, _ = s.Recv()
			return kind.Answer, nil
		default:
			return nil, fault.New(fault.Unsupported, "agentloop asked for something that this worker does not know").WithHint("upgrade the worker")
		}
	}
}

func (a *Agent) answerTools(ctx context.Context, s stream, request *agentloopv1.ToolRequest) error {
	results := a.runTools(ctx, request.GetCalls())
	if err := ctx.Err(); err != nil {
		return err
	}
	a.remind(results)
	// Recorded before they are sent, so that the next stream starts after them.
	a.transcript = append(a.transcript, a.resultsMessage(results))
	if a.advertise() {
		return io.EOF // A spec is fixed for a stream, so the next one takes over.
	}
	return a.send(s, &agentloopv1.RunAgentRequest{Kind: &agentloopv1.RunAgentRequest_ToolResults{
		ToolResults: &agentloopv1.ToolResults{Results: results},
	}})
}

// resultsMessage masks the results in place.
func (a *Agent) resultsMessage(results []*agentloopv1.ToolResult) *agentloopv1.Message {
	message := &agentloopv1.Message{Role: agentloopv1.Role_ROLE_USER}
	for _, result := range results {
		message.Blocks = append(message.Blocks, &agentloopv1.Block{Kind: &agentloopv1.Block_ToolResult{ToolResult: result}})
	}
	a.team.Mask.Pass(message)
	return message
}

// send is the only way to agentloop.
func (a *Agent) send(s stream, request *agentloopv1.RunAgentRequest) error {
	if !a.spec.GetStepwise() {
		if err := a.team.Budget.Check(s.Context()); err != nil {
			return err
		}
	} else if !a.team.Budget.Allows() {
		return ErrBudgetDue // The caller waits, in a way that lets its turn be parked.
	}
	if request.GetStart() != nil {
		a.spec.Metering = a.team.Budget.Metering()
	}
	if request.GetStart() != nil || media.InResults(a.transcript[len(a.transcript)-1:]) {
		media.Shed(a.transcript) // The request shares its results.
	}
	request = proto.CloneOf(request)
	a.team.Mask.Pass(request)
	// After io.EOF, Recv tells why the stream ended.
	if err := s.Send(request); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
