package transcript

import (
	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/internal/llm/shown"
)

// Bodies holds the content of parts, by digest.
type Bodies map[string][]byte

// merge decodes parts into one message.
func (b Bodies) merge(into proto.Message, digests ...[]byte) error {
	for _, digest := range digests {
		if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(b[string(digest)], into); err != nil {
			return err
		}
	}
	return nil
}

// Fill returns the whole entry.
func (e Entry) Fill(bodies Bodies) (_ *runnerv1.TranscriptEntry, err error) {
	switch kind := e.GetKind().(type) {
	case *runnerv1.TranscriptEntry_Setup:
		spec := new(agentloopv1.AgentSpec)
		err = bodies.merge(spec, e.Parts...)
		kind.Setup = setupOf(spec)
	case *runnerv1.TranscriptEntry_Message:
		message := new(agentloopv1.Message)
		err = bodies.merge(message, e.Parts...)
		kind.Message = messageOf(message)
	case *runnerv1.TranscriptEntry_Summary:
		aside := new(agentloopv1.Aside)
		err = bodies.merge(aside, e.Parts...)
		kind.Summary = aside.GetAnswer()
	}
	return e.TranscriptEntry, err
}

// Fill returns the request as agentloop sent it.
func (r Request) Fill(bodies Bodies) (*runnerv1.GetModelRequestResponse, error) {
	sent := &runnerv1.GetModelRequestResponse{Model: r.call.GetModel(), ToolsForbidden: r.call.GetToolsForbidden()}
	if r.call.GetAside() != nil {
		aside := new(agentloopv1.Aside)
		err := bodies.merge(aside, r.call.GetAside())
		prompt := &runnerv1.ModelBlock{Kind: &runnerv1.ModelBlock_Text{Text: aside.GetPrompt()}}
		sent.Summary, sent.Setup = true, &runnerv1.ModelSetup{Instructions: []string{aside.GetInstructions()}}
		sent.Messages = []*runnerv1.ModelMessage{{Role: "user", Blocks: []*runnerv1.ModelBlock{prompt}}}
		return sent, err
	}
	spec := new(agentloopv1.AgentSpec)
	if err := bodies.merge(spec, r.setup...); err != nil {
		return nil, err
	}
	sent.Setup = setupOf(spec)
	model, messages := r.call.GetModel(), make([]*agentloopv1.Message, len(r.messages))
	for i, digest := range r.messages {
		messages[i] = new(agentloopv1.Message)
		if err := bodies.merge(messages[i], digest); err != nil {
			return nil, err
		}
		if r.call == nil && messages[i].GetModel() != "" { // The last to answer is the likeliest to have been asked.
			model = messages[i].GetModel()
		}
	}
	for _, message := range shown.Messages(messages, spec.GetOutputSchemaJson(), model) {
		sent.Messages = append(sent.Messages, messageOf(message))
	}
	return sent, nil
}

func setupOf(spec *agentloopv1.AgentSpec) *runnerv1.ModelSetup {
	setup := &runnerv1.ModelSetup{
		Instructions: spec.GetInstructions(), OutputSchemaJson: spec.GetOutputSchemaJson(),
		ReasoningEffort: spec.GetReasoning().GetEffort(), ReasoningMaxTokens: spec.GetReasoning().GetMaxTokens(),
	}
	for _, tool := range spec.GetTools() {
		setup.Tools = append(setup.Tools, &runnerv1.ModelTool{Name: tool.GetName(), Description: tool.GetDescription(), InputSchemaJson: tool.GetInputSchemaJson()})
	}
	return setup
}

func messageOf(m *agentloopv1.Message) *runnerv1.ModelMessage {
	message := &runnerv1.ModelMessage{Role: "user"}
	if m.GetRole() == agentloopv1.Role_ROLE_ASSISTANT {
		message.Role = "assistant"
	}
	for _, block := range m.GetBlocks() {
		message.Blocks = append(message.Blocks, blockOf(block))
	}
	return message
}

func blockOf(b *agentloopv1.Block) *runnerv1.ModelBlock {
	switch kind := b.GetKind().(type) {
	case *agentloopv1.Block_Reasoning:
		return &runnerv1.ModelBlock{Kind: &runnerv1.ModelBlock_Reasoning{Reasoning: kind.Reasoning}}
	case *agentloopv1.Block_ToolCall:
		call := &runnerv1.ModelToolCall{Id: kind.ToolCall.GetId(), Name: kind.ToolCall.GetName(), InputJson: kind.ToolCall.GetInputJson()}
		return &runnerv1.ModelBlock{Kind: &runnerv1.ModelBlock_ToolCall{ToolCall: call}}
	case *agentloopv1.Block_ToolResult:
		result := &runnerv1.ModelToolResult{CallId: kind.ToolResult.GetCallId(), Text: kind.ToolResult.GetText(), IsError: kind.ToolResult.GetIsError()}
		for _, file := range kind.ToolResult.GetMedia() {
			result.Files = append(result.Files, fileOf(file))
		}
		return &runnerv1.ModelBlock{Kind: &runnerv1.ModelBlock_ToolResult{ToolResult: result}}
	case *agentloopv1.Block_Media:
		return &runnerv1.ModelBlock{Kind: &runnerv1.ModelBlock_File{File: fileOf(kind.Media)}}
	}
	return &runnerv1.ModelBlock{Kind: &runnerv1.ModelBlock_Text{Text: b.GetText()}}
}

func fileOf(m *agentloopv1.Media) *runnerv1.ModelFile {
	sum, size := media.ReadFingerprint(m.GetData())
	return &runnerv1.ModelFile{MimeType: m.GetMimeType(), Filename: m.GetFilename(), Url: m.GetUrl(), Size: size, Sha256: sum}
}
