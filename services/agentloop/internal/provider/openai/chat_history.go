package openai

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// unsigned is what Gemini accepts on a call that another model made.
const unsigned = `{"google":{"thought_signature":"skip_thought_signature_validator"}}`

// maxChatID is the longest ID of a call that OpenAI takes.
const maxChatID = 40

var mistralID = regexp.MustCompile(`^[A-Za-z0-9]{9}$`)

type chatMessage struct {
	Role string `json:"role"`
	// Content is a string, or a list of parts.
	Content          any             `json:"content"`
	Reasoning        string          `json:"reasoning,omitempty"`
	ReasoningContent *string         `json:"reasoning_content,omitempty"`
	ReasoningDetails json.RawMessage `json:"reasoning_details,omitempty"`
	ToolCalls        []tool          `json:"tool_calls,omitempty"`
	ToolCallID       string          `json:"tool_call_id,omitempty"`
	ExtraContent     json.RawMessage `json:"extra_content,omitempty"`
}

// kept is a transcript block's provider_json.
type kept struct {
	OpenAI keptFields `json:"openai"`
}

type keptFields struct {
	// Reasoning goes back where it came: in reasoning_content, in reasoning, as
	// Ollama has it, or in a part of the content, as Mistral has it.
	ReasoningContent bool   `json:"reasoningContent,omitempty"`
	Reasoning        bool   `json:"reasoning,omitempty"`
	ThinkingPart     bool   `json:"thinkingPart,omitempty"`
	Signature        string `json:"signature,omitempty"`

	ReasoningDetails json.RawMessage `json:"reasoningDetails,omitempty"`
	// ID is the server's own for a call, if it is long. LiteLLM puts a signature there.
	ID string `json:"id,omitempty"`
	// ExtraContent is the call's or, on any other block, the message's.
	ExtraContent json.RawMessage `json:"extraContent,omitempty"`
}

func (c *conversation) add(m chatMessage) {
	if c.mistral && m.Role == "user" && c.lastRole == "tool" { // Mistral refuses that order.
		c.add(chatMessage{Role: "assistant", Content: provider.NoContent})
	}
	c.prefix, c.lastRole = appendElement(c.prefix, m), m.Role
}

// encode adds a message to the request.
func (c *conversation) encode(m *agentloopv1.Message) {
	if message.FromModel(m) {
		c.refusal = nil
		c.add(c.encodeReply(m))
		return
	}
	var texts []string
	var files []object
	results := 0
	for _, b := range m.GetBlocks() {
		if result := b.GetToolResult(); result != nil {
			id := c.callID(result.GetCallId())
			c.add(chatMessage{Role: "tool", ToolCallID: id, Content: resultText(result)})
			results++
			for _, file := range result.GetMedia() {
				files = append(files, textPart("From the tool call "+result.GetCallId()+":"), c.chatPart(file))
			}
		} else if file := b.GetMedia(); file != nil {
			files = append(files, c.chatPart(file))
		} else if !message.Blank(b.GetText()) {
			texts = append(texts, b.GetText())
		}
	}
	if files != nil {
		if texts != nil {
			files = append(files, textPart(strings.Join(texts, "\n\n")))
		}
		c.add(chatMessage{Role: "user", Content: files})
	} else if len(texts) > 0 {
		c.add(chatMessage{Role: "user", Content: strings.Join(texts, "\n\n")})
	} else if results == 0 {
		c.add(chatMessage{Role: "user", Content: provider.NoContent})
	}
}

func textPart(text string) object { return object{"type": "text", "text": text} }

// callID returns a call's ID as this server takes it, whoever made the call.
func (c *conversation) callID(id string) string {
	if theirs := c.theirIDs[id]; theirs != "" {
		return theirs
	}
	if len(id) > maxChatID || (c.mistral && !mistralID.MatchString(id)) {
		return provider.ShortID(id)
	}
	return id
}

func (c *conversation) encodeReply(m *agentloopv1.Message) chatMessage {
	out := chatMessage{Role: "assistant"}
	reasoning := ""
	var parts []object
	c.thinks = c.thinks || message.CutOf(m).Reasoned
	for _, b := range m.GetBlocks() {
		var k kept
		_ = json.Unmarshal([]byte(b.GetProviderJson()), &k) // most blocks have none
		switch {
		case k.OpenAI.ReasoningContent:
			c.thinks, reasoning = true, reasoning+b.GetReasoning()
		case k.OpenAI.Reasoning:
			out.Reasoning += b.GetReasoning()
		case k.OpenAI.ThinkingPart:
			part := object{"type": "thinking", "thinking": []object{textPart(b.GetReasoning())}}
			if k.OpenAI.Signature != "" {
				part["signature"] = k.OpenAI.Signature
			}
			parts = append(parts, part)
		}
		if k.OpenAI.ReasoningDetails != nil {
			out.ReasoningDetails = k.OpenAI.ReasoningDetails
		}
		if call := b.GetToolCall(); call != nil {
			out.ToolCalls = append(out.ToolCalls, c.encodeCall(call, k.OpenAI))
		} else if k.OpenAI.ExtraContent != nil {
			out.ExtraContent = k.OpenAI.ExtraContent
		}
	}
	if c.google && len(out.ToolCalls) > 0 && out.ToolCalls[0].ExtraContent == nil {
		out.ToolCalls[0].ExtraContent = json.RawMessage(unsigned)
	}
	if c.wantsReasoning {
		reasoning = cmp.Or(reasoning, " ") // Some take an empty one for none.
	}
	if c.thinks || c.wantsReasoning {
		out.ReasoningContent = &reasoning
	}
	text := message.Text(m)
	if len(out.ToolCalls) == 0 && message.Blank(text) {
		text = provider.NoContent
	}
	switch {
	case parts == nil:
		out.Content = text
	case text == "":
		out.Content = parts
	default:
		out.Content = append(parts, textPart(text))
	}
	return out
}

func (c *conversation) encodeCall(call *agentloopv1.ToolCall, k keptFields) tool {
	c.theirIDs[call.GetId()] = k.ID
	name := provider.Name(call)
	if k.ExtraContent != nil { // it is signed as it was
		name = call.GetName()
	}
	return tool{
		ID: c.callID(call.GetId()), Type: "function", ExtraContent: k.ExtraContent,
		Function: function{Name: name, Arguments: string(provider.Arguments(call))},
	}
}
