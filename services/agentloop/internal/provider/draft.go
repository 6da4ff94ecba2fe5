package provider

import (
	"fmt"
	"strings"
	"unicode"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

// The limits of one reply. It must fit a gRPC message with room to spare.
const (
	MaxReplyBytes = 2 << 20
	MaxBlocks     = 1024
	// MaxIDBytes is the longest call ID, which must fit the key of a gate.
	MaxIDBytes = 200
)

// Draft assembles one reply and passes each piece on as it comes. The first
// failure sticks: later writes do nothing, and Err reports it.
type Draft struct {
	// Tools is whether the model may call tools. If not, its calls are dropped.
	Tools bool
	// Step counts the replies before this one.
	Step int
	// UsedIDs holds the call IDs of earlier replies.
	UsedIDs map[string]bool
	// Send is given each delta.
	Send func(*agentloopv1.Delta) error

	// realNames undoes the aliases that the model was shown for tools' arguments.
	realNames renaming

	parts []*Part
	ids   map[string]bool
	size  int
	err   error
}

// Part is one block of a Draft.
type Part struct {
	draft     *Draft
	dropped   bool
	index     uint32
	reasoning bool
	call      *agentloopv1.ToolCall
	text      strings.Builder
	keep      string
}

// Text begins a block of prose.
func (d *Draft) Text() *Part { return d.begin(&Part{}) }

// Reasoning begins a block of reasoning.
func (d *Draft) Reasoning() *Part { return d.begin(&Part{reasoning: true}) }

// Call begins a tool call. An ID that is empty, taken, too long or not one line is replaced.
func (d *Draft) Call(id, name string) *Part {
	if !d.Tools {
		d.Count(len(id) + len(name))
		return &Part{draft: d, dropped: true}
	}
	if len(id) > MaxIDBytes || strings.ContainsFunc(id, unicode.IsControl) {
		id = ""
	}
	for n := len(d.parts); id == "" || d.UsedIDs[id] || d.ids[id]; n++ {
		id = fmt.Sprintf("call_%d_%d", d.Step+1, n+1)
	}
	if d.ids == nil {
		d.ids = map[string]bool{}
	}
	d.ids[id] = true
	p := d.begin(&Part{call: &agentloopv1.ToolCall{Id: id, Name: name}})
	if d.Count(len(id) + len(name)) {
		d.err = d.Send(&agentloopv1.Delta{Block: p.index, Kind: &agentloopv1.Delta_ToolCall{ToolCall: p.call}})
	}
	return p
}

func (d *Draft) begin(p *Part) *Part {
	if d.err == nil && len(d.parts) == MaxBlocks {
		d.err = TooLarge("the reply has more than %d blocks", MaxBlocks)
	}
	p.draft, p.index = d, uint32(len(d.parts))
	d.parts = append(d.parts, p)
	return p
}

// Count adds n bytes to the reply's size, and reports whether it may go on.
// A reader counts what it holds outside the blocks.
func (d *Draft) Count(n int) bool {
	if d.size += n; d.err == nil && d.size > MaxReplyBytes {
		d.err = TooLarge("the reply is larger than %d MiB", MaxReplyBytes>>20)
	}
	return d.err == nil
}

// Err returns the first failure.
func (d *Draft) Err() error { return d.err }

// Write adds to the block's prose, reasoning or arguments.
func (p *Part) Write(text string) {
	text = strings.ToValidUTF8(text, "\uFFFD")
	p.text.WriteString(text)
	if text == "" || !p.draft.Count(len(text)) || p.dropped {
		return
	}
	delta := &agentloopv1.Delta{Block: p.index, Kind: &agentloopv1.Delta_Text{Text: text}}
	if p.call != nil {
		delta.Kind = &agentloopv1.Delta_ToolInput{ToolInput: text}
	} else if p.reasoning {
		delta.Kind = &agentloopv1.Delta_Reasoning{Reasoning: text}
	}
	p.draft.err = p.draft.Send(delta)
}

// String returns what was written.
func (p *Part) String() string { return p.text.String() }

// ID returns the ID of a call, as the transcript will have it.
func (p *Part) ID() string { return p.call.GetId() }

// Keep stores, as JSON, what the provider must get back with this block.
func (p *Part) Keep(v any) {
	p.keep = strings.ToValidUTF8(string(Marshal(v)), "\uFFFD")
	p.draft.Count(len(p.keep))
}

// Message returns the reply.
func (d *Draft) Message() *agentloopv1.Message {
	m := &agentloopv1.Message{Role: agentloopv1.Role_ROLE_ASSISTANT}
	for _, p := range d.parts {
		text := p.String()
		block := message.TextBlock(text)
		if p.call != nil {
			if message.Blank(text) {
				text = "{}"
			}
			text = renameKeys(text, d.realNames[p.call.Name])
			block.Kind = &agentloopv1.Block_ToolCall{ToolCall: &agentloopv1.ToolCall{Id: p.call.Id, Name: p.call.Name, InputJson: text}}
		} else if p.reasoning {
			block.Kind = &agentloopv1.Block_Reasoning{Reasoning: text}
		}
		block.ProviderJson = p.keep
		m.Blocks = append(m.Blocks, block)
	}
	return m
}
