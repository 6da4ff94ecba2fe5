// Package toolschema turns a workflow's schemas into those of an MCP tool, which must describe objects.
//
// Clients are strict: one schema that they cannot read costs them the whole list of tools,
// and a result that does not fit costs them its run's ID. The order of keys is kept, as
// models follow it.
package toolschema

import (
	"encoding/json"
	"slices"

	"github.com/tailscale/hujson"
)

// The properties under which a tool has a workflow's input, if it is wrapped, and its output.
const (
	InputKey  = "input"
	OutputKey = "output"
)

const (
	anyInput   = `{"type":"object","properties":{"input":{"description":"The workflow's input, if it takes one: any JSON value."}},"additionalProperties":false}`
	inputFrame = `{"type":"object","properties":{"input":{}},"required":["input"],"additionalProperties":false}`
	// resultFrame requires no output, since a run may outlast its call.
	resultFrame = `{"type":"object","properties":{` +
		`"runId":{"type":"string"},` +
		`"status":{"type":"string","description":"completed, failed or cancelled. With any other, the run goes on."},` +
		`"output":{},` +
		`"error":{"type":"object","properties":{"code":{"type":"string"},"message":{"type":"string"},"hint":{"type":"string"}}},` +
		`"questions":{"type":"array","items":{"type":"string"},"description":"What the run is waiting for people to answer."},` +
		`"next":{"type":"string","description":"How to get the result of a run that goes on."}` +
		`},"required":["runId","status"]}`
)

// Input returns the schema of a tool's arguments, given that of its workflow's input, which may be empty.
// If wrapped, the input is the argument InputKey. Otherwise the arguments are the input.
func Input(text string) (schema json.RawMessage, wrapped bool) {
	root := parse(text)
	if root == nil {
		return json.RawMessage(anyInput), true
	}
	// Models' APIs take no choice at the top of a tool's schema.
	hasChoice := slices.ContainsFunc([]string{"anyOf", "oneOf", "allOf", "$ref", "not", "enum"}, func(keyword string) bool { return member(root, keyword) != nil })
	if textOf(member(root, "type")) != "object" || hasChoice {
		return embed(inputFrame, root, "/properties/"+InputKey), true
	}
	if properties := objectOf(member(root, "properties")); properties != nil {
		for i := range properties.Members {
			spellOutBoolean(&properties.Members[i].Value)
		}
	}
	return pack(root), false
}

// spellOutBoolean replaces the schemas true and false, which clients refuse for an argument.
func spellOutBoolean(schema *hujson.Value) {
	switch schema.Value.Kind() {
	case 't':
		schema.Value = parse(`{}`)
	case 'f':
		schema.Value = parse(`{"not":{}}`)
	}
}

// Result returns the schema of a tool's result, given that of its workflow's output, which may be empty.
// It holds the output to that only if the schema is enforced, and every validator reads it as ours does.
// Otherwise the schema is the first of two choices, of which the second admits anything.
func Result(text string, enforced bool) json.RawMessage {
	root := parse(text)
	if root == nil {
		return json.RawMessage(resultFrame)
	}
	const at = "/properties/" + OutputKey
	if portable := dropUnreadable(root); enforced && portable {
		return embed(resultFrame, root, at)
	}
	frame := hujson.Value{Value: parse(resultFrame)}
	frame.Find(at).Value = parse(`{"anyOf":[{},{}]}`)
	return embed(string(frame.Pack()), root, at+"/anyOf/0")
}

// portableKeywords mean the same in every draft that clients use, and to validators such as Zod.
var portableKeywords = []string{
	"$anchor", "$comment", "$defs", "$id", "$ref", "$schema", "additionalProperties", "allOf", "anyOf", "const", "default",
	"definitions", "deprecated", "description", "enum", "examples", "exclusiveMaximum", "exclusiveMinimum", "items", "maxItems",
	"maxLength", "maxProperties", "maximum", "minItems", "minProperties", "minimum", "not", "oneOf", "properties",
	"propertyNames", "readOnly", "required", "title", "type", "uniqueItems", "writeOnly",
}

// dropUnreadable removes what a client's validator may fail to compile, and reports whether the schema was portable.
func dropUnreadable(root *hujson.Object) (portable bool) {
	portable = true
	walk(root, place{}, func(schema *hujson.Object, at place) place {
		schema.Members = slices.DeleteFunc(schema.Members, func(m hujson.ObjectMember) bool {
			keyword := textOf(&m.Name)
			drop := unreadable(keyword, m.Value)
			portable = portable && !drop && slices.Contains(portableKeywords, keyword) && !namesInherited(keyword, m.Value)
			return drop
		})
		return at
	})
	return portable
}

func unreadable(keyword string, value hujson.Value) bool {
	switch kind := value.Value.Kind(); keyword {
	case "pattern", "id": // Each engine has its own syntax for patterns, and id is draft 4's.
		return kind == '"'
	case "patternProperties":
		return true
	case "nullable", "exclusiveMinimum", "exclusiveMaximum":
		return kind == 't' || kind == 'f'
	case "enum":
		values, isList := value.Value.(*hujson.Array)
		return isList && len(values.Elements) == 0
	}
	return false
}

// inheritedNames are properties that every JavaScript object seems to have, so a client's validator checks them even where they are left out.
var inheritedNames = []string{"constructor", "toString", "toLocaleString", "valueOf", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "__proto__"}

func namesInherited(keyword string, value hujson.Value) bool {
	properties, isObject := value.Value.(*hujson.Object)
	return keyword == "properties" && isObject &&
		slices.ContainsFunc(properties.Members, func(m hujson.ObjectMember) bool { return slices.Contains(inheritedNames, textOf(&m.Name)) })
}
