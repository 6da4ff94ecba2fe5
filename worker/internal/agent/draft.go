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

// growDraft turns a delta into events, holding back what may begin a secret.
func (c *Conversation) growDraft(delta *agentloopv1.Delta) {
	var b *block
	var text string
	switch kind := delta.GetKind().(type) {
	case *agentloopv1.Delta_Text:
		b, text = c.textBlock(delta.GetBlock(), prose), kind.Text
	case *agentloopv1.Delta_Reasoning:
		b, text = c.textBlock(delta.GetBlock(), reasoning), kind.Reasoning
	case *agentloopv1.Delta_ToolCall:
		c.openBlock(delta.GetBlock(), toolInput, kind.ToolCall.GetId())
		c.emitCallStart(kind.ToolCall, "")
	case *agentloopv1.Delta_ToolInput:
		b, text = c.draft.find(delta.GetBlock(), toolInput), kind.ToolInput
	}
	if b != nil {
		c.emitDelta(b, b.masked.Write(text))
	}
}

func (d *draft) find(index uint32, kind blockKind) *block {
	if i := slices.IndexFunc(d.blocks, func(b *block) bool { return b.index == index && b.kind == kind }); i >= 0 {
		return d.blocks[i]
	}
	return nil
}

func (c *Conversation) openBlock(index uint32, kind blockKind, id string) *block {
	b := &block{index: index, kind: kind, id: id, masked: c.team.Mask.Stream()}
	c.draft.blocks = append(c.draft.blocks, b)
	return b
}

func (c *Conversation) textBlock(index uint32, kind blockKind) *block {
	if b := c.draft.find(index, kind); b != nil {
		return b
	}
	c.draft.named++
	b := c.openBlock(index, kind, fmt.Sprintf("block-%d", c.draft.named))
	if kind == prose {
		c.emit(&runnerv1.Event{Kind: &runnerv1.Event_TextStart{TextStart: &runnerv1.TextBlock{BlockId: b.id}}})
	}
	return b
}

func (c *Conversation) emitDelta(b *block, text string) {
	switch {
	case text == "":
	case b.kind == prose:
		c.emit(&runnerv1.Event{Kind: &runnerv1.Event_TextDelta{TextDelta: &runnerv1.TextBlock{BlockId: b.id, Text: text}}})
	case b.kind == reasoning:
		c.emit(&runnerv1.Event{Kind: &runnerv1.Event_ReasoningDelta{ReasoningDelta: &runnerv1.TextBlock{BlockId: b.id, Text: text}}})
	default:
		c.emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallInputDelta{
			ToolCallInputDelta: &runnerv1.ToolCallInputDelta{ToolCallId: b.id, PartialJson: text},
		}})
	}
}

func (c *Conversation) emitCallStart(call *agentloopv1.ToolCall, parentID string) {
	c.emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallStart{
		ToolCallStart: &runnerv1.ToolCallStart{ToolCallId: call.GetId(), ToolName: call.GetName(), ParentToolCallId: parentID},
	}})
}

func (c *Conversation) emitCallInput(call *agentloopv1.ToolCall) {
	c.emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallInputComplete{
		ToolCallInputComplete: &runnerv1.ToolCallInputComplete{ToolCallId: call.GetId(), InputJson: call.GetInputJson()},
	}})
}

// voidDraft tells the log to forget the draft. What was held back is dropped, as it may be half a secret.
func (c *Conversation) voidDraft(reason string) {
	c.draft.blocks = nil
	c.emit(&runnerv1.Event{Kind: &runnerv1.Event_TurnReset{TurnReset: &runnerv1.TurnReset{Reason: reason}}})
}

// finishDraft ends the draft with the finished reply.
func (c *Conversation) finishDraft(reply *agentloopv1.Message) {
	for _, b := range c.draft.blocks {
		c.emitDelta(b, b.masked.Flush())
		if b.kind == prose {
			c.emit(&runnerv1.Event{Kind: &runnerv1.Event_TextEnd{TextEnd: &runnerv1.TextBlock{BlockId: b.id}}})
		}
	}
	for _, call := range callsOf(reply) {
		if !slices.ContainsFunc(c.draft.blocks, func(b *block) bool { return b.kind == toolInput && b.id == call.GetId() }) {
			c.emitCallStart(call, "")
		}
		c.emitCallInput(call)
	}
	c.draft.blocks = nil
}
