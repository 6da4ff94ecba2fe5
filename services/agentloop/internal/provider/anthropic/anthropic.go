// Package anthropic speaks the Anthropic Messages API, to Anthropic and to Bedrock.
//
// Requests are built for the prompt cache: each repeats the one before it byte
// for byte, but for the cache marks, of which there are at most four.
package anthropic

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/openai/openai-go/v3/packages/ssestream"

	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// apiVersion is that of the Messages API whose requests and events this package knows.
const apiVersion = "2026-10-21"

// The API requires a limit. The first fits a large file, and Claude 4 and later
// all allow it. The second leaves room to think at the two highest efforts.
const (
	defaultMaxOutput = 32_000
	deepMaxOutput    = 64_000
)

// Provider is a Messages endpoint.
type Provider struct {
	post func(ctx context.Context, model string, body []byte, beta string) (ssestream.Decoder, error)
	// version is set for Bedrock, which takes it in the body and the model in the path, and fetches no file.
	version string
}

// New returns a Provider that takes nothing from the environment.
func New(e provider.Endpoint) provider.Provider {
	client := provider.NewClient(e, "https://api.anthropic.com/")
	client.Header.Set("Anthropic-Version", apiVersion)
	client.Header.Set("X-Api-Key", e.Key) // Many gateways read only this, and no bearer token.
	if e.Workspace != "" {
		client.Header.Set("Anthropic-Workspace-Id", e.Workspace)
	}
	return &Provider{post: func(ctx context.Context, _ string, body []byte, beta string) (ssestream.Decoder, error) {
		call := *client
		if beta != "" {
			call.Header = client.Header.Clone()
			call.Header.Set("Anthropic-Beta", beta)
		}
		events, err := call.Post(ctx, "v1/messages", body)
		if f, ok := errors.AsType[*provider.Failure](err); ok && strings.Contains(f.Message, "anthropic-workspace-id") {
			f.Message += " (name the workspace in ANTHROPIC_WORKSPACE_ID, or with `trestle inference add --workspace-id`)"
		}
		return events, err
	}}
}

type cacheControl struct {
	Type string `json:"type"`
}

type tool struct {
	Name         string          `json:"name"`
	Description  string          `json:"description,omitempty"`
	InputSchema  json.RawMessage `json:"input_schema"`
	CacheControl *cacheControl   `json:"cache_control,omitempty"`
}

// Open implements provider.Provider.
func (p *Provider) Open(agent provider.Agent) provider.Conversation {
	return provider.OpenWithAliases(agent, p.open)
}

func (p *Provider) open(agent provider.Agent) provider.Conversation {
	thought, effort, maxTokens := think(agent)
	head := struct {
		Model     string  `json:"model,omitempty"`
		Version   string  `json:"anthropic_version,omitempty"`
		MaxTokens int     `json:"max_tokens"`
		Stream    bool    `json:"stream,omitempty"`
		Tools     []tool  `json:"tools,omitempty"`
		System    []block `json:"system,omitempty"`
	}{Model: agent.Model, MaxTokens: maxTokens, Stream: true}
	if p.version != "" {
		head.Version, head.Model, head.Stream = p.version, "", false
	}
	for _, t := range agent.Tools {
		head.Tools = append(head.Tools, tool{Name: t.GetName(), Description: t.GetDescription(), InputSchema: json.RawMessage(t.GetInputSchemaJson())})
	}
	for _, text := range agent.Instructions {
		if !message.Blank(text) {
			head.System = append(head.System, block{Type: "text", Text: text})
		}
	}
	if n := len(head.Tools); n > 0 {
		head.Tools[n-1].CacheControl = &cacheControl{"ephemeral"}
	}
	if n := len(head.System); n > 0 {
		head.System[n-1].CacheControl = &cacheControl{"ephemeral"}
	}
	c := &conversation{Provider: p, model: agent.Model, thinking: thought, effort: effort, hasTools: len(head.Tools) > 0}
	c.prefix = append(provider.OpenObject(head), `,"messages":[`...)
	// The API takes only closed objects; it says what else it dislikes.
	if _, closed := provider.SchemaRoot(agent.Schema); closed {
		c.schema = agent.NativeSchema()
	}
	return c
}

type conversation struct {
	*Provider
	model    string
	hasTools bool
	thinking *thinking
	effort   string
	schema   string // for native structured output, until it is turned down
	refusal  error  // why the conversation cannot be sent

	// prefix is the request up to the end of the last message.
	prefix []byte
	// The offsets in prefix for the cache marks of the last call and the next.
	// The API looks back only some blocks from a mark, so the old one stays.
	oldMark, newMark int
}

func (c *conversation) Call(ctx context.Context, draft *provider.Draft) (provider.Result, error) {
	if c.refusal != nil {
		return provider.Result{}, c.refusal
	}
	events, err := c.post(ctx, c.model, c.body(draft.Tools), c.thinking.beta())
	if c.rethink(err) {
		return c.Call(ctx, draft)
	}
	if c.schema != "" && provider.MayRejectSchema(err) {
		c.schema = ""
		return c.Call(ctx, draft)
	}
	if err != nil {
		return provider.Result{}, err
	}
	defer events.Close()
	return read(events, draft)
}

func (c *conversation) body(tools bool) []byte {
	body, from := make([]byte, 0, len(c.prefix)+len(c.schema)+256), 0
	for _, mark := range []int{c.oldMark, c.newMark} {
		if mark > from {
			body = append(append(body, c.prefix[from:mark]...), `,"cache_control":{"type":"ephemeral"}`...)
			from = mark
		}
	}
	body = append(append(body, c.prefix[from:]...), ']')
	if c.hasTools && !tools {
		body = append(body, `,"tool_choice":{"type":"none"}`...)
	}
	if c.thinking != nil {
		body = append(append(body, `,"thinking":`...), provider.Marshal(c.thinking)...)
	}
	var config []string
	if c.effort != "" {
		config = append(config, `"effort":"`+c.effort+`"`)
	}
	if c.schema != "" {
		config = append(config, `"format":{"type":"json_schema","schema":`+c.schema+`}`)
	}
	if config != nil {
		body = append(body, `,"output_config":{`+strings.Join(config, ",")+`}`...)
	}
	return append(body, '}')
}
