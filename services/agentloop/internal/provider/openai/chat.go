package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// chat is a Chat Completions endpoint.
type chat struct {
	client *provider.Client
	// responses is where the server's Responses API is, if not at the same base.
	responses *provider.Client
	// imitation is a server other than OpenAI's.
	imitation bool
	google    bool
}

var (
	// mistralModel matches Mistral's families, from Codestral to Voxtral, wherever they are served.
	mistralModel = regexp.MustCompile(`(?i)[sx]tral\b`)
	claudeModel  = regexp.MustCompile(`(?i)claude`)
	// routedClaude is how OpenRouter names Claude, which caches a prompt only if asked to.
	routedClaude = regexp.MustCompile(`^~?anthropic/`)
)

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

// Open implements provider.Provider.
func (p *chat) Open(agent provider.Agent) provider.Conversation {
	if claudeModel.MatchString(agent.Model) {
		return provider.OpenWithAliases(agent, p.open)
	}
	return p.open(agent)
}

func (p *chat) open(agent provider.Agent) provider.Conversation {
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
	c := &conversation{
		chat: p, agent: agent, theirIDs: map[string]string{},
		mistral: mistralModel.MatchString(agent.Model), caches: routedClaude.MatchString(agent.Model),
	}
	c.prefix = append(provider.OpenObject(head), `,"messages":[`...)
	// Many chat templates allow only one system message.
	if system := strings.Join(agent.Instructions, "\n\n"); !message.Blank(system) {
		c.add(chatMessage{Role: "system", Content: system})
	}
	c.headSize = len(c.prefix)
	if object, closed := provider.SchemaRoot(agent.Schema); object {
		c.format = fmt.Sprintf(`,"response_format":{"type":"json_schema","json_schema":{"name":"answer","strict":%t,"schema":%s}}`, closed, agent.NativeSchema())
	}
	return c
}

type conversation struct {
	*chat
	agent   provider.Agent
	mistral bool
	// caches asks for Claude's prompt cache, and format for native structured
	// output, each until it is turned down.
	caches bool
	format string
	// thinks is set by the first reasoning_content, which such a server then
	// wants on every reply.
	thinks bool
	// wantsReasoning is set once the server has asked for that on another model's replies too.
	wantsReasoning bool
	// theirIDs gives the server's ID of a call, where it is not ours.
	theirIDs map[string]string
	// refusal is why the conversation cannot be sent.
	refusal error
	// prefix is the request up to the end of the last message, and headSize the part before the transcript.
	prefix   []byte
	headSize int
	lastRole string
	// history is kept for a server that wants the messages in another form.
	history []*agentloopv1.Message
	// moved is the conversation in the Responses API, once the server has sent it there.
	moved *itemList
}

func (c *conversation) Append(m *agentloopv1.Message) {
	if c.moved == nil && cameAfterMove(m) {
		c.moved = c.inResponses()
	}
	if c.moved != nil {
		c.moved.Append(m)
		return
	}
	c.history = append(c.history, m)
	c.encode(m)
}

// inResponses returns the conversation so far in the same server's Responses API.
func (c *conversation) inResponses() *itemList {
	list := responses{cmp.Or(c.responses, c.client)}.open(c.agent)
	list.afterMove = true
	for _, m := range c.history {
		list.Append(m)
	}
	return list
}

// move calls the Responses API, since GPT-5.4 and later use tools only there while they reason.
func (c *conversation) move(ctx context.Context, draft *provider.Draft, refusal error) (provider.Result, error) {
	c.moved = c.inResponses()
	result, err := c.moved.Call(ctx, draft)
	if f, ok := errors.AsType[*provider.Failure](err); ok && (f.Status == http.StatusNotFound || f.Status == http.StatusMethodNotAllowed) {
		c.moved = nil
		return result, refusal // A gateway lacks that API, and the refusal says what else to do.
	}
	return result, err
}

func (c *conversation) Call(ctx context.Context, draft *provider.Draft) (provider.Result, error) {
	if c.moved != nil {
		return c.moved.Call(ctx, draft)
	}
	if c.refusal != nil {
		return provider.Result{}, c.refusal
	}
	hasTools := len(c.agent.Tools) > 0
	body := append(append(make([]byte, 0, len(c.prefix)+len(c.format)+96), c.prefix...), ']')
	if hasTools && !draft.Tools {
		body = append(body, `,"tool_choice":"none"`...)
	}
	if c.caches {
		body = append(body, `,"cache_control":{"type":"ephemeral"}`...)
	}
	// Other servers hold all output to the schema, which rules out tool calls.
	native := c.format != "" && (!c.imitation || !hasTools || !draft.Tools)
	if native {
		body = append(body, c.format...)
	}
	events, err := c.client.Post(ctx, "chat/completions", append(body, '}'))
	switch {
	case err == nil:
		defer events.Close()
		return read(events, draft)
	case provider.Refuses(err, "reasoning_effort", "/v1/responses"):
		return c.move(ctx, draft, err)
	case c.caches && provider.Refuses(err, "cache_control"):
		c.caches = false
	case !c.wantsReasoning && (provider.Refuses(err, "reasoning_content", "passed back") || provider.Refuses(err, "reasoning_content", "missing")):
		c.wantsReasoning, c.prefix, c.lastRole = true, c.prefix[:c.headSize], ""
		for _, m := range c.history {
			c.encode(m)
		}
	case native && provider.MayRejectSchema(err):
		c.format = ""
	default:
		return provider.Result{}, err
	}
	return c.Call(ctx, draft)
}
