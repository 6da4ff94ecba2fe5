package openai

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// responses is an endpoint of the Responses API. Nothing is stored there: each
// request holds the whole conversation, with its reasoning encrypted.
type responses struct{ client *provider.Client }

type object = map[string]any

// keptItem is the provider_json of a block that came from an output item.
type keptItem struct {
	Item itemFields `json:"openaiResponses"`
	// AfterMove is set if Chat Completions was asked first, and sent the conversation here.
	AfterMove bool `json:"afterMove,omitempty"`
}

// cameAfterMove lets a resumed conversation go straight to the API that took it.
func cameAfterMove(m *agentloopv1.Message) bool {
	return slices.ContainsFunc(m.GetBlocks(), func(b *agentloopv1.Block) bool {
		var k keptItem
		return b.GetProviderJson() != "" && json.Unmarshal([]byte(b.GetProviderJson()), &k) == nil && k.AfterMove
	})
}

// itemCallID respells an ID that another provider made too long.
func itemCallID(id string) string {
	if len(id) > 64 {
		return provider.ShortID(id)
	}
	return id
}

type itemFields struct {
	ID        string          `json:"id,omitempty"`
	Phase     string          `json:"phase,omitempty"`
	Summary   json.RawMessage `json:"summary,omitempty"`
	Encrypted string          `json:"encrypted_content,omitempty"`
}

func (p responses) Open(agent provider.Agent) provider.Conversation { return p.open(agent) }

func (p responses) open(agent provider.Agent) *itemList {
	head := object{"model": agent.Model, "stream": true, "store": false}
	if agent.MaxOutput > 0 {
		head["max_output_tokens"] = agent.MaxOutput
	}
	if system := strings.Join(agent.Instructions, "\n\n"); !message.Blank(system) {
		head["instructions"] = system
	}
	effort := agent.Reasoning.GetEffort()
	thinks := effort != "" && effort != "none"
	if thinks { // a model that cannot reason may refuse this
		head["include"] = []string{"reasoning.encrypted_content"}
	}
	var tools []object
	for _, t := range agent.Tools {
		// Strict mode, the default here, would make every argument required.
		tools = append(tools, object{
			"type": "function", "name": t.GetName(), "description": t.GetDescription(),
			"parameters": json.RawMessage(t.GetInputSchemaJson()), "strict": false,
		})
	}
	if tools != nil {
		head["tools"] = tools
	}
	c := &itemList{client: p.client, hasTools: tools != nil, prefix: append(provider.OpenObject(head), `,"input":[`...)}
	c.effort, c.summary = effort, thinks && !agent.Reasoning.GetExclude()
	if isObject, closed := provider.SchemaRoot(agent.Schema); isObject {
		c.format = fmt.Sprintf(`,"text":{"format":{"type":"json_schema","name":"answer","strict":%t,"schema":%s}}`, closed, agent.NativeSchema())
	}
	return c
}

// itemList is a conversation as input items.
type itemList struct {
	client   *provider.Client
	hasTools bool
	format   string // asks for native structured output, until it is turned down
	effort   string
	summary  bool // asks for readable reasoning, until it is turned down
	// afterMove is as in keptItem.
	afterMove bool
	// prefix is the request up to the end of the last item.
	prefix []byte
}

func (c *itemList) add(items ...object) {
	for _, item := range items {
		c.prefix = appendElement(c.prefix, item)
	}
}

func (c *itemList) Append(m *agentloopv1.Message) {
	before, role := len(c.prefix), "user"
	if message.FromModel(m) {
		role = "assistant"
		c.addReply(m)
	} else {
		c.addPrompt(m)
	}
	if len(c.prefix) == before {
		c.add(object{"role": role, "content": provider.NoContent})
	}
}

func (c *itemList) addPrompt(m *agentloopv1.Message) {
	var content []object
	for _, b := range m.GetBlocks() {
		if result := b.GetToolResult(); result != nil {
			c.add(object{"type": "function_call_output", "call_id": itemCallID(result.GetCallId()), "output": output(result)})
		} else if file := b.GetMedia(); file != nil {
			content = append(content, inputPart(file))
		} else if !message.Blank(b.GetText()) {
			content = append(content, object{"type": "input_text", "text": b.GetText()})
		}
	}
	if content != nil {
		c.add(object{"role": "user", "content": content})
	}
}

func (c *itemList) addReply(m *agentloopv1.Message) {
	// The API refuses reasoning without the item that it led to, and that item's
	// ID without the reasoning.
	var thoughts []object
	reasoned := false
	for _, b := range m.GetBlocks() {
		var k keptItem
		_ = json.Unmarshal([]byte(b.GetProviderJson()), &k) // another provider's block has none
		var item object
		switch call := b.GetToolCall(); {
		case k.Item.Encrypted != "":
			thoughts = append(thoughts, object{"type": "reasoning", "id": k.Item.ID, "summary": k.Item.Summary, "encrypted_content": k.Item.Encrypted})
			reasoned = true
			continue
		case call != nil:
			item = object{"type": "function_call", "call_id": itemCallID(call.GetId()), "name": provider.Name(call), "arguments": string(provider.Arguments(call))}
		case message.Blank(b.GetText()):
			continue
		case reasoned && k.Item.ID != "":
			item = object{"type": "message", "role": "assistant", "status": "completed", "content": []object{
				{"type": "output_text", "text": b.GetText(), "annotations": []any{}},
			}}
		default:
			item = object{"role": "assistant", "content": b.GetText()}
		}
		if reasoned && k.Item.ID != "" {
			item["id"] = k.Item.ID
		}
		if k.Item.Phase != "" {
			item["phase"] = k.Item.Phase
		}
		c.add(append(thoughts, item)...)
		thoughts = nil
	}
}

func (c *itemList) Call(ctx context.Context, draft *provider.Draft) (provider.Result, error) {
	body := append(append(make([]byte, 0, len(c.prefix)+len(c.format)+96), c.prefix...), ']')
	if c.hasTools && !draft.Tools {
		body = append(body, `,"tool_choice":"none"`...)
	}
	if c.summary {
		body = fmt.Appendf(body, `,"reasoning":{"effort":%q,"summary":"auto"}`, c.effort)
	} else if c.effort != "" {
		body = fmt.Appendf(body, `,"reasoning":{"effort":%q}`, c.effort)
	}
	events, err := c.client.Post(ctx, "responses", append(append(body, c.format...), '}'))
	// Only verified organizations get summaries.
	if c.summary && provider.Refuses(err, "summar") {
		c.summary = false
		return c.Call(ctx, draft)
	}
	if c.format != "" && provider.MayRejectSchema(err) {
		c.format = ""
		return c.Call(ctx, draft)
	}
	if err != nil {
		return provider.Result{}, err
	}
	defer events.Close()
	return readItems(events, draft, c.afterMove)
}
