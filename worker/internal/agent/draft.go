package agent

import (
	"fmt"
	"slices"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/redact"
)

type blockKind int

const (
	prose blockKind = iota
	reasoning
	toolInput
)

// draft is the reply that the model is writing.
type draft struct {
	blocks []*block
	named  int // how many blocks the agent has named, in all its replies
}

type block struct {
	index  uint32
	kind   blockKind
	id     string
	masked *redact.Stream
}

// grow turns a delta into events, holding back what may begin a secret.
func (a *Agent) grow(delta *agentloopv1.Delta) {
	var b *block
	var text string
	switch kind := delta.GetKind().(type) {
	case *agentloopv1.Delta_Text:
		b, text = a.textBlock(delta.GetBlock(), prose), kind.Text
	case *agentloopv1.Delta_Reasoning:
		b, text = a.textBlock(delta.GetBlock(), reasoning), kind.Reasoning
	case *agentloopv1.Delta_ToolCall:
		a.open(delta.GetBlock(), toolInput, kind.ToolCall.GetId())
		a.emitCallStart(kind.ToolCall)
	case *agentloopv1.Delta_ToolInput:
		b, text = a.draft.find(delta.GetBlock(), toolInput), kind.ToolInput
	}
	if b != nil {
		a.emitDelta(b, b.masked.Write(text))
	}
}

func (d *draft) find(index uint32, kind blockKind) *block {
	if i := slices.IndexFunc(d.blocks, func(b *block) bool { return b.index == index && b.kind == kind }); i >= 0 {
		return d.blocks[i]
	}
	return nil
}

func (a *Agent) open(index uint32, kind blockKind, id string) *block {
	b := &block{index: index, kind: kind, id: id, masked: a.team.Mask.Stream()}
	a.draft.blocks = append(a.draft.blocks, b)
	return b
}

func (a *Agent) textBlock(index uint32, kind blockKind) *block {
	if b := a.draft.find(index, kind); b != nil {
		return b
	}
	a.draft.named++
	b := a.open(index, kind, fmt.Sprintf("block-%d", a.draft.named))
	if kind == prose {
		a.emit(&runnerv1.Event{Kind: &runnerv1.Event_TextStart{TextStart: &runnerv1.TextBlock{BlockId: b.id}}})
	}
	return b
}

func (a *Agent) emitDelta(b *block, text string) {
	switch {
	case text == "":
	case b.kind == prose:
		a.emit(&runnerv1.Event{Kind: &runnerv1.Event_TextDelta{TextDelta: &runnerv1.TextBlock{BlockId: b.id, Text: text}}})
	case b.kind == reasoning:
		a.emit(&runnerv1.Event{Kind: &runnerv1.Event_ReasoningDelta{ReasoningDelta: &runnerv1.TextBlock{BlockId: b.id, Text: text}}})
	default:
		a.emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallInputDelta{
			ToolCallInputDelta: &runnerv1.ToolCallInputDelta{ToolCallId: b.id, PartialJson: text},
		}})
	}
}

func (a *Agent) emitCallStart(call *agentloopv1.ToolCall) {
	a.emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallStart{
		ToolCallStart: &runnerv1.ToolCallStart{ToolCallId: call.GetId(), ToolName: call.GetName()},
	}})
}

// reset voids the draft. What was held back is dropped, as it may be half a secret.
func (a *Agent) reset(reason string) {
	a.draft.blocks = nil
	a.emit(&runnerv1.Event{Kind: &runnerv1.Event_TurnReset{TurnReset: &runnerv1.TurnReset{Reason: reason}}})
}

// settle ends the draft with the finished reply.
func (a *Agent) settle(reply *agentloopv1.Reply) {
	for _, b := range a.draft.blocks {
		if a.emitDelta(b, b.masked.Flush()); b.kind == prose {
			a.emit(&runnerv1.Event{Kind: &runnerv1.Event_TextEnd{TextEnd: &runnerv1.TextBlock{BlockId: b.id}}})
		}
	}
	for _, part := range reply.GetMessage().GetBlocks() {
		call := part.GetToolCall()
		if call == nil {
			continue
		}
		if !slices.ContainsFunc(a.draft.blocks, func(b *block) bool { return b.kind == toolInput && b.id == call.GetId() }) {
			a.emitCallStart(call)
		}
		a.emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallInputComplete{
			ToolCallInputComplete: &runnerv1.ToolCallInputComplete{ToolCallId: call.GetId(), InputJson: call.GetInputJson()},
		}})
	}
	a.draft.blocks = nil
	a.emit(&runnerv1.Event{Kind: &runnerv1.Event_ModelCallEnded{
		ModelCallEnded: &runnerv1.ModelCallEnded{Provider: reply.GetProvider(), Model: reply.GetModel(), Usage: reply.GetUsage()},
	}})
}
