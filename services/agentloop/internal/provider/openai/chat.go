package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// chat is a Chat Completions endpoint.
type chat struct {
	client *client
	// imitation is a server other than OpenAI's.
	imitation bool
	google    bool
}

// unsigned is what Gemini accepts on a call that another model made, before the route changed.
const unsigned = `{"google":{"thought_signature":"skip_thought_signature_validator"}}`

type function struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Arguments   string          `json:"arguments,omitempty"`
}

// tool is a tool's definition, or a call of it.
type tool struct {
	ID           string          `json:"id,omitempty"`
	Type         string          `json:"type"`
	Function     function        `json:"function"`
	ExtraContent json.RawMessage `json:"extra_content,omitempty"`
}

type chatMessage struct {
	Role             string          `json:"role"`
	Content          string          `json:"content"`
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
	// ReasoningContent marks reasoning that must go back in that field.
	ReasoningContent bool            `json:"reasoningContent,omitempty"`
	ReasoningDetails json.RawMessage `json:"reasoningDetails,omitempty"`
	// ID is the server's own for a call, if it was too long for ours. LiteLLM puts a signature there.
	ID string `json:"id,omitempty"`
	// ExtraContent is the call's or, on any other block, the message's.
	ExtraContent json.RawMessage `json:"extraContent,omitempty"`
}

// Open implements provider.Provider.
func (p *chat) Open(agent provider.Agent) provider.Conversation {
	head := struct {
		Model               string          `json:"model"`
		Stream              bool            `json:"stream"`
		StreamOptions       map[string]bool `json:"stream_options"`
		MaxTokens           int             `json:"max_tokens,omitempty"`
		MaxCompletionTokens int             `json:"max_completion_tokens,omitempty"`
		Effort              string          `json:"reasoning_effort,omitempty"`
		Tools               []tool          `json:"tools,omitempty"`
	}{Model: agent.Model, Stream: true, Effort: agent.Reasoning.GetEffort(), StreamOptions: map[string]bool{"include_usage": true}}
	if p.imitation {
		head.MaxTokens = agent.MaxOutput
	} else {
		head.MaxCompletionTokens = agent.MaxOutput
	}
	for _, t := range agent.Tools {
		head.Tools = append(head.Tools, tool{Type: "function", Function: function{
			Name: t.GetName(), Description: t.GetDescription(), Parameters: json.RawMessage(t.GetInputSchemaJson()),
		}})
	}
	c := &conversation{chat: p, hasTools: len(head.Tools) > 0, theirIDs: map[string]string{}}
	c.prefix = append(provider.OpenObject(head), `,"messages":[`...)
	// Many chat templates allow only one system message.
	if system := strings.Join(agent.Instructions, "\n\n"); !message.Blank(system) {
		c.add(chatMessage{Role: "system", Content: system})
	}
	if object, closed := provider.SchemaRoot(agent.Schema); object {
		c.format = fmt.Sprintf(`,"response_format":{"type":"json_schema","json_schema":{"name":"answer","strict":%t,"schema":%s}}`, closed, agent.Schema)
	}
	return c
}

type conversation struct {
	*chat
	hasTools bool
	format   string // asks for native structured output, until it is turned down
	// thinks is set by the first reasoning_content, which such a server then
	// wants on every reply.
	thinks bool
	// theirIDs gives the server's ID of a call, where it is not ours.
	theirIDs map[string]string
	// refusal is why the conversation cannot be sent.
	refusal error
	// prefix is the request up to the end of the last message.
	prefix []byte
}

func (c *conversation) add(m any) {
	c.prefix = appendElement(c.prefix, m)
}

func (c *conversation) Append(m *agentloopv1.Message) {
	if message.FromModel(m) {
		c.add(c.encodeReply(m))
		return
	}
	var texts []string
	var files []object
	results := 0
	for _, b := range m.GetBlocks() {
		if result := b.GetToolResult(); result != nil {
			c.add(chatMessage{Role: "tool", ToolCallID: cmp.Or(c.theirIDs[result.GetCallId()], result.GetCallId()), Content: resultText(result)})
			results++
			for _, file := range result.GetMedia() {
				files = append(files, object{"type": "text", "text": "From the tool call " + result.GetCallId() + ":"}, c.chatPart(file))
			}
		} else if file := b.GetMedia(); file != nil {
			files = append(files, c.chatPart(file))
		} else if !message.Blank(b.GetText()) {
			texts = append(texts, b.GetText())
		}
	}
	if files != nil {
		if texts != nil {
			files = append(files, object{"type": "text", "text": strings.Join(texts, "\n\n")})
		}
		c.add(object{"role": "user", "content": files})
	} else if len(texts) > 0 {
		c.add(chatMessage{Role: "user", Content: strings.Join(texts, "\n\n")})
	} else if results == 0 {
		c.add(chatMessage{Role: "user", Content: provider.NoContent})
	}
}

func (c *conversation) encodeReply(m *agentloopv1.Message) chatMessage {
	out := chatMessage{Role: "assistant", Content: message.Text(m)}
	reasoning := ""
	c.thinks = c.thinks || message.CutOf(m).Reasoned
	for _, b := range m.GetBlocks() {
		var k kept
		_ = json.Unmarshal([]byte(b.GetProviderJson()), &k) // most blocks have none
		if k.OpenAI.ReasoningContent {
			c.thinks, reasoning = true, reasoning+b.GetReasoning()
		}
		if k.OpenAI.ReasoningDetails != nil {
			out.ReasoningDetails = k.OpenAI.ReasoningDetails
		}
		if call := b.GetToolCall(); call != nil {
			c.theirIDs[call.GetId()] = k.OpenAI.ID
			name := provider.Name(call)
			if k.OpenAI.ExtraContent != nil { // it is signed as it was
				name = call.GetName()
			}
			out.ToolCalls = append(out.ToolCalls, tool{
				ID: cmp.Or(k.OpenAI.ID, call.GetId()), Type: "function", ExtraContent: k.OpenAI.ExtraContent,
				Function: function{Name: name, Arguments: string(provider.Arguments(call))},
			})
		} else if k.OpenAI.ExtraContent != nil {
			out.ExtraContent = k.OpenAI.ExtraContent
		}
	}
	if c.google && len(out.ToolCalls) > 0 && out.ToolCalls[0].ExtraContent == nil {
		out.ToolCalls[0].ExtraContent = json.RawMessage(unsigned)
	}
	if c.thinks {
		out.ReasoningContent = &reasoning
	}
	if len(out.ToolCalls) == 0 && message.Blank(out.Content) {
		out.Content = provider.NoContent
	}
	return out
}

func (c *conversation) Call(ctx context.Context, draft *provider.Draft) (provider.Result, error) {
	if c.refusal != nil {
		return provider.Result{}, c.refusal
	}
	body := append(append(make([]byte, 0, len(c.prefix)+len(c.format)+32), c.prefix...), ']')
	if c.hasTools && !draft.Tools {
		body = append(body, `,"tool_choice":"none"`...)
	}
	// Other servers hold all output to the schema, which rules out tool calls.
	native := c.format != "" && (!c.imitation || !c.hasTools || !draft.Tools)
	if native {
		body = append(body, c.format...)
	}
	events, err := c.client.post(ctx, "chat/completions", append(body, '}'))
	if native && provider.MayRejectSchema(err) {
		c.format = ""
		return c.Call(ctx, draft)
	}
	if err != nil {
		return provider.Result{}, err
	}
	defer events.Close()
	return read(events, draft)
}
