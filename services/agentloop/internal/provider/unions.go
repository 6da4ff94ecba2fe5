package provider

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
)

// FlatTools returns tools whose schemas have no oneOf, anyOf or allOf at the top, for which vendors
// refuse every request. The branches' properties move up, and the rule itself into the description.
func FlatTools(tools []*agentloopv1.ToolSpec) []*agentloopv1.ToolSpec {
	tools = slices.Clone(tools)
	for i, tool := range tools {
		if schema, rules := flatten(tool.GetInputSchemaJson()); rules != "" {
			tools[i] = &agentloopv1.ToolSpec{Name: tool.GetName(), Description: tool.GetDescription() + rules, InputSchemaJson: schema}
		}
	}
	return tools
}

type members = map[string]json.RawMessage

func flatten(schema string) (flat, rules string) {
	var root members
	if !strings.Contains(schema, `Of"`) || json.Unmarshal([]byte(schema), &root) != nil {
		return schema, ""
	}
	forms := map[string][]json.RawMessage{}
	collect := func(schema members) {
		var properties members
		_ = json.Unmarshal(schema["properties"], &properties) // A branch may have none.
		for name, form := range properties {
			if !slices.ContainsFunc(forms[name], func(known json.RawMessage) bool { return slices.Equal(known, form) }) {
				forms[name] = append(forms[name], form)
			}
		}
	}
	collect(root)
	for _, keyword := range []string{"oneOf", "anyOf", "allOf"} {
		var branches []members
		if root[keyword] == nil {
			continue
		}
		_ = json.Unmarshal(root[keyword], &branches) // One that is only true or false stays empty.
		for _, branch := range branches {
			collect(referredTo(root, branch))
		}
		rules += fmt.Sprintf("\n\nThe input must also fit {%q:%s}", keyword, root[keyword])
		delete(root, keyword)
	}
	properties := map[string]any{}
	for name, all := range forms {
		if properties[name] = all[0]; len(all) > 1 {
			properties[name] = map[string]any{"anyOf": all}
		}
	}
	root["properties"] = Marshal(properties)
	return string(Marshal(root)), rules
}

// referredTo returns the definition that a branch names, or else the branch.
func referredTo(root, branch members) members {
	var ref string
	var definitions map[string]members
	_ = json.Unmarshal(branch["$ref"], &ref) // Most have none.
	section, name, _ := strings.Cut(strings.TrimPrefix(ref, "#/"), "/")
	if json.Unmarshal(root[section], &definitions) == nil && definitions[name] != nil {
		return definitions[name]
	}
	return branch
}
