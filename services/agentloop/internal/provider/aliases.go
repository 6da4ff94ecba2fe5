package provider

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

const maxPropertyBytes = 64

var illegalInProperty = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

// renaming maps a tool's name, and then the name of one of its arguments, to another.
type renaming map[string]map[string]string

// OpenWithAliases opens a conversation with Claude, which refuses every request
// if one tool has an argument with a name such as "$top". The model is shown an
// alias for it. The transcript, and so the tool, has the real name.
func OpenWithAliases(agent Agent, open func(Agent) Conversation) Conversation {
	c := &aliased{toAlias: renaming{}, toReal: renaming{}}
	agent.Tools = slices.Clone(agent.Tools)
	for i, tool := range agent.Tools {
		schema, aliases := aliasProperties(tool.GetInputSchemaJson())
		if len(aliases) == 0 {
			continue
		}
		name := tool.GetName()
		agent.Tools[i] = &agentloopv1.ToolSpec{Name: name, Description: tool.GetDescription(), InputSchemaJson: schema}
		c.toAlias[name], c.toReal[name] = aliases, map[string]string{}
		for property, alias := range aliases {
			c.toReal[name][alias] = property
		}
	}
	c.Conversation = open(agent)
	if len(c.toAlias) == 0 {
		return c.Conversation
	}
	return c
}

// aliasProperties renames the schema's own properties. Nested ones may have any name.
func aliasProperties(schema string) (renamed string, aliases map[string]string) {
	var root, properties map[string]json.RawMessage
	if json.Unmarshal([]byte(schema), &root) != nil || json.Unmarshal(root["properties"], &properties) != nil {
		return schema, nil
	}
	aliases = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		if name != "" && len(name) <= maxPropertyBytes && !illegalInProperty.MatchString(name) {
			continue
		}
		alias := illegalInProperty.ReplaceAllString(name, "_")
		if alias == "" || len(alias) > maxPropertyBytes || properties[alias] != nil {
			alias = fmt.Sprintf("%.54s_%s", alias, ShortID(name))
		}
		aliases[name], properties[alias] = alias, properties[name]
	}
	if len(aliases) == 0 {
		return schema, nil
	}
	root["properties"] = json.RawMessage(renameKeys(string(root["properties"]), aliases))
	var required []string
	if json.Unmarshal(root["required"], &required) == nil {
		for i, name := range required {
			if alias, ok := aliases[name]; ok {
				required[i] = alias
			}
		}
		root["required"] = Marshal(required)
	}
	return string(Marshal(root)), aliases
}

// renameKeys keeps the order of the object's members, and the bytes of their
// values. Text that is no JSON object comes back as it is.
func renameKeys(object string, names map[string]string) string {
	if len(names) == 0 || !isObject(object) {
		return object
	}
	decoder := json.NewDecoder(strings.NewReader(object))
	_, _ = decoder.Token() // The object is valid, so none of these can fail.
	var members []string
	for decoder.More() {
		key, _ := decoder.Token()
		if name, ok := names[key.(string)]; ok {
			key = name
		}
		var value json.RawMessage
		_ = decoder.Decode(&value)
		members = append(members, fmt.Sprintf("%s:%s", Marshal(key), value))
	}
	return "{" + strings.Join(members, ",") + "}"
}

type aliased struct {
	Conversation
	toAlias, toReal renaming
}

func (c *aliased) Append(m *agentloopv1.Message) {
	if message.FromModel(m) {
		m = &agentloopv1.Message{Role: m.GetRole(), Blocks: slices.Clone(m.GetBlocks())}
		for i, b := range m.GetBlocks() {
			if call := b.GetToolCall(); call != nil {
				call = &agentloopv1.ToolCall{Id: call.GetId(), Name: call.GetName(), InputJson: renameKeys(call.GetInputJson(), c.toAlias[call.GetName()])}
				m.Blocks[i] = &agentloopv1.Block{Kind: &agentloopv1.Block_ToolCall{ToolCall: call}, ProviderJson: b.GetProviderJson()}
			}
		}
	}
	c.Conversation.Append(m)
}

func (c *aliased) Call(ctx context.Context, draft *Draft) (Result, error) {
	draft.realNames = c.toReal
	return c.Conversation.Call(ctx, draft)
}
