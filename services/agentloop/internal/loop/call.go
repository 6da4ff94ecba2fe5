package loop

import (
	"context"
	"errors"
	"slices"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/footprint"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/model"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
	"github.com/trestle-run/trestle/services/agentloop/internal/window"
)

// callModel is step for the model's turn.
func (a *agent) callModel(ctx context.Context) (*agentloopv1.Message, error) {
	if a.window.Rewritten() {
		a.model.Rewritten()
	}
	estimate, shownWindow := a.nextEstimate(), a.shownWindow
	for switched := false; ; {
		if !switched {
			if err := a.model.Choose(ctx); err != nil {
				return nil, err
			}
		}
		m, err := a.tryModel(ctx, estimate)
		refusal, refused := errors.AsType[*model.Refusal](err)
		if switched = errors.Is(err, model.ErrSwitched); !switched && (!refused || !a.model.GiveUp(refusal)) {
			return m, err
		}
		a.shownWindow = shownWindow
	}
}

// tryModel gets a reply from the current model, or has the transcript changed to suit it.
func (a *agent) tryModel(ctx context.Context, estimate float64) (*agentloopv1.Message, error) {
	if name := a.model.Unpriced(); name != "" && a.spec.GetMetering().GetRequirePrice() {
		return nil, a.worker.Send(&agentloopv1.RunAgentResponse{Kind: &agentloopv1.RunAgentResponse_UnpricedModel{UnpricedModel: name}})
	}
	if a.overBudget(estimate) {
		return nil, a.compact(ctx, estimate, nil)
	}
	reply, err := a.model.Call(ctx, a.state.toolsAllowed(), estimate*a.scale)
	if refusal, ok := errors.AsType[*model.Refusal](err); ok && a.current {
		return nil, a.mend(ctx, estimate, refusal)
	}
	if err != nil {
		return nil, err
	}
	return a.deliver(reply, estimate)
}

// mend has the worker change the transcript so that a refused request may pass, or fails with the refusal.
// Each change takes something away, so an agent cannot go round in circles.
func (a *agent) mend(ctx context.Context, estimate float64, refusal *model.Refusal) error {
	b := a.bounds()
	i, files := window.NewestFiles(a.transcript)
	var blameFiles bool
	switch refusal.Cause {
	case provider.File:
		blameFiles = i >= 0
	case provider.Request: // All that is new is a tool's result, and that has a file.
		blameFiles = i > 0 && i >= window.Seen(a.transcript) && media.InResults(a.transcript[i:i+1])
	case provider.Overflow: // We cannot tell how many tokens a document has.
		blameFiles = estimate <= b.budget && i >= window.Seen(a.transcript) &&
			slices.ContainsFunc(files, func(f *agentloopv1.Media) bool { return f.GetMimeType() == media.PDF })
		if blameFiles {
			break
		}
		if b.window == 0 || estimate <= b.budget {
			a.narrow(max(1, int(0.9*estimate*a.scale)))
		}
		return a.compact(ctx, estimate, refusal)
	}
	if !blameFiles {
		return refusal
	}
	if err := a.announce(estimate, b); err != nil {
		return err
	}
	edit := &agentloopv1.Compaction{RefusedFiles: &agentloopv1.RefusedFiles{Message: uint32(i), Reason: refusal.Reason}}
	return a.conclude(estimate, &agentloopv1.Compacted{Edit: edit, Method: filesReplaced})
}

// deliver completes a reply with what it shows of the model's window, and sends it.
func (a *agent) deliver(reply *agentloopv1.Reply, estimate float64) (*agentloopv1.Message, error) {
	counted := reply.GetUsage().GetInputTokens()
	if message.CutOf(reply.GetMessage()).Stop == message.StopContext {
		reply.Message.Window = uint32(max(estimate*a.scale, float64(counted+reply.GetUsage().GetOutputTokens())))
	} else if a.model.MayTruncate() {
		reply.Message.CountedTokens, reply.Message.LeastTokens = uint32(counted), uint32(window.LeastTokens(a.spec, a.transcript))
		if err := a.checkWhole(reply); err != nil {
			return nil, err
		}
	}
	reply.Message.TokenScale = window.Scale(counted, estimate)
	reply.ToolsForbidden = !a.state.toolsAllowed()
	a.meter(reply, estimate)
	a.footprint += footprint.Of(reply)
	return reply.GetMessage(), a.worker.Send(&agentloopv1.RunAgentResponse{Kind: &agentloopv1.RunAgentResponse_Reply{Reply: reply}})
}

// checkWhole voids a reply to a request of which the server dropped a part.
func (a *agent) checkWhole(reply *agentloopv1.Reply) error {
	m := reply.GetMessage()
	var earlier *agentloopv1.Message
	if seen := window.Seen(a.transcript); seen > 0 && a.transcript[seen-1].GetModel() == m.GetModel() {
		// The count may rightly fall after a compaction, and after a user's words, at which templates drop old reasoning.
		alike := !slices.ContainsFunc(a.transcript[seen:], func(m *agentloopv1.Message) bool { return m.GetCompacted() || message.Text(m) != "" })
		if alike {
			earlier = a.transcript[seen-1]
		}
	}
	tokens := window.Truncated(earlier, m)
	if tokens == 0 {
		return nil
	}
	reply.Message = message.Void(message.Cut{Stop: message.StopContext})
	reply.Message.Model, reply.Message.Window = m.GetModel(), uint32(tokens)
	retry := &agentloopv1.Retry{Reason: "the server dropped a part of the request, which was too long for it"}
	return a.worker.Send(&agentloopv1.RunAgentResponse{Kind: &agentloopv1.RunAgentResponse_Retry{Retry: retry}})
}

// meter makes sure that a budget can count a reply. input is the estimate of its request.
func (a *agent) meter(reply *agentloopv1.Reply, input float64) {
	if a.spec.GetMetering() != nil {
		a.model.Estimate(reply, input*a.scale, window.Tokens([]*agentloopv1.Message{reply.GetMessage()}))
	}
}
