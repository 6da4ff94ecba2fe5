// Package shown turns a transcript into the messages that a model is shown.
// agentloop sends what it gives, and the runner uses it to show a request
// again, so whatever changes a message on its way to a model belongs here.
package shown

import (
	"slices"

	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/structured"
)

// Messages returns what a model is shown of a whole transcript. model is as for ForModel.
func Messages(transcript []*agentloopv1.Message, schemaJSON, model string) []*agentloopv1.Message {
	var w Window
	var last *agentloopv1.Message
	for _, m := range transcript {
		last = Complete(last, m, schemaJSON)
		w.Add(ForModel(last, model))
	}
	return w.messages
}

// Complete returns m as it follows last, which is nil before the prompt. A reply
// stays as it is, and a user message is copied.
func Complete(last, m *agentloopv1.Message, schemaJSON string) *agentloopv1.Message {
	if m.GetRole() != agentloopv1.Role_ROLE_USER {
		return m
	}
	m = pair(last, m)
	if last == nil && schemaJSON != "" {
		// Asked for even with native structured output, which a server may ignore.
		m.Blocks = append(m.Blocks, &agentloopv1.Block{Kind: &agentloopv1.Block_Text{Text: structured.Instruction(schemaJSON)}})
	}
	return m
}

// pair returns a copy of a user message that opens with exactly one result for
// each call of last. Providers refuse anything else, and an interruption leaves gaps.
func pair(last, m *agentloopv1.Message) *agentloopv1.Message {
	results := map[string]*agentloopv1.ToolResult{}
	for _, b := range m.GetBlocks() {
		if result := b.GetToolResult(); result != nil {
			results[result.GetCallId()] = result
		}
	}
	paired := &agentloopv1.Message{Role: m.GetRole(), Omitted: m.GetOmitted(), SteeringId: m.GetSteeringId()}
	for _, b := range last.GetBlocks() {
		call := b.GetToolCall()
		if call == nil {
			continue
		}
		result := results[call.GetId()]
		if result == nil {
			result = &agentloopv1.ToolResult{CallId: call.GetId(), IsError: true, Text: "This call was interrupted, and its outcome is unknown."}
		}
		paired.Blocks = append(paired.Blocks, &agentloopv1.Block{Kind: &agentloopv1.Block_ToolResult{ToolResult: result}})
	}
	for _, b := range m.GetBlocks() {
		if b.GetText() != "" || b.GetMedia() != nil {
			paired.Blocks = append(paired.Blocks, b)
		}
	}
	return paired
}

// ForModel returns m as "provider/model" may be shown it. If another model wrote
// it, that is a copy without the reasoning and the signatures, which only their author takes back.
func ForModel(m *agentloopv1.Message, model string) *agentloopv1.Message {
	if m.GetModel() == "" || m.GetModel() == model {
		return m
	}
	m = proto.CloneOf(m)
	m.Blocks = slices.DeleteFunc(m.Blocks, func(b *agentloopv1.Block) bool {
		_, isReasoning := b.GetKind().(*agentloopv1.Block_Reasoning)
		return isReasoning
	})
	for _, b := range m.Blocks {
		b.ProviderJson = ""
	}
	return m
}
