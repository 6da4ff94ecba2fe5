package definition_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/definition"
)

const (
	box    = `{"network":{"preset":"none","allow":["*.example.com"]},"idle":"2d"}`
	helper = `{"manifestSchemaVersion":4,"id":"helper","description":"Helps.","capabilities":[{"id":"mcp","type":"agent",
		"mcpServers":{"web":{"name":"web","type":"sse","url":"https://example.com","headers":{"key":"hush"}}}}]}`
	edit  = `{"name":"patch","inputSchema":{"type":"object"},"outputSchema":{"type":"string"}},`
	coder = `{"manifestSchemaVersion":4,"id":"coder","metadata":{},"runtime":{},"capabilities":[
		{"id":"agent","type":"agent","instructions":["Code."],"tools":[` + edit + `{"name":"helper","inputSchema":{"type":"object"},"agent":` + helper + `}]},
		{"id":"kit","type":"agent-plugin","hooks":[{"at":"before","scope":"turn"},{"at":"after","scope":"step"}],"sandbox":` + box + `,
		"skills":{"tide":{"name":"tide","description":"Tides."}},"mcpServers":{"db":{"name":"db","type":"stdio","command":"db","env":{"KEY":"hush"}}}}]}`
	judge = `{"manifestSchemaVersion":4,"id":"judge","outputSchema":{"required":["pass"]},"capabilities":[]}`
	leaf  = `{"tool":{"name":"t","inputSchema":{}}}`
	// ship has every kind of node.
	ship = `{"agents":{"coder":` + coder + `,"judge":` + judge + `},"workflow":{"kind":"workflow","workflowSchemaVersion":1,"id":"ship","sandbox":` + box + `,
		"root":{"chain":{"id":"ship","steps":[
		{"map":{"id":"items","over":{"fn":true},"each":{"loop":{"id":"fix","run":{"agent":"coder"},"verify":{"slot":{"run":{"agent":"judge"}}},"decide":{"fn":true}}}}},
		{"parallel":{"id":"checks","branches":{"z":` + leaf + `,"a":{"slot":{"id":"named","input":{"fn":true},"run":` + leaf + `}}}}},
		{"switch":{"id":"route","on":{"fn":true},"cases":{"yes":` + leaf + `},
			"default":{"loop":{"id":"retry","run":` + leaf + `,"verify":{"fn":true},"decide":{"fn":true}}}}}]}}}}`
)

func flowOf(root string) string {
	return `{"workflow":{"kind":"workflow","workflowSchemaVersion":1,"id":"w","root":` + root + `}}`
}

// change replaces the first of each old text with the new one that follows it.
func change(t *testing.T, text string, pairs ...string) string {
	t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		if !strings.Contains(text, pair[0]) {
			t.Fatalf("the manifest has no %s", pair[0])
		}
		text = strings.Replace(text, pair[0], pair[1], 1)
	}
	return text
}

func parse(t *testing.T, text string) *definition.Definition {
	t.Helper()
	d, err := definition.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func refused(t *testing.T, text, want string) {
	t.Helper()
	d, err := definition.Parse([]byte(text))
	if f, _ := errors.AsType[*fault.Error](err); d != nil || f == nil || !strings.Contains(f.Code+" "+f.Message, want) {
		t.Errorf("got %.600v\nwant %s", err, want)
	}
}

func TestRefusesBadAgents(t *testing.T) {
	for _, c := range [][3]string{
		{`Version":4`, `Version":3`, "VALIDATION the manifest is not valid:\n- the agent \"coder\" has manifestSchemaVersion 3"},
		{`4,"id":"helper"`, `3,"id":"helper"`, `"helper" has manifestSchemaVersion 3`},
		{`"runtime":{}`, `"model":"m"`, `unknown field "model"`},
		{`"id":"coder"`, `"id":" "`, "1 to 200 characters"},
		{`"metadata":{}`, `"metadata":[]`, "metadata of the agent"},
		{`"runtime":{}`, `"outputSchema":{"type":"thing"}`, "not a usable JSON Schema"},
		{`"id":"kit"`, `"id":""`, "a capability with no id"},
		{`"id":"kit"`, `"id":"agent"`, `two capabilities named "agent"`},
		{`"agent-plugin"`, `"other"`, `has the type "other"`},
		{`"instructions":["Code."]`, `"hooks":[]`, "has empty hooks"},
		{`"instructions":["Code."]`, `"skills":{}`, "has empty hooks"},
		{`"instructions":["Code."]`, `"mcpServers":{}`, "has empty hooks"},
		{`"instructions":["Code."]`, `"sandbox":{}`, "more than one sandbox"},
		{`"instructions":["Code."]`, `"skills":{"tide":{"name":"tide","description":"x"}}`, `two skills named "tide"`},
		{`"instructions":["Code."]`, `"mcpServers":{"db":{"name":"db","type":"stdio","command":"x"}}`, `two MCP servers named "db"`},
		{`"before"`, `"around"`, "a hook that is unknown"},
		{`"before"`, `"after"`, "out of order"},
		{`"after","scope":"step"`, `"before","scope":"turn"`, "repeated"},
		{`"patch"`, `"a b"`, `"a b" cannot name a tool`},
		{`"patch"`, `"helper"`, `two tools named "helper"`},
		{`"patch"`, `"bash"`, `two tools named "bash"`},
		{`"patch"`, `"load_skill"`, `two tools named "load_skill"`},
		{edit, strings.Repeat(edit, 400), "over 400 tools"},
		{`"inputSchema":{"type":"object"},`, ``, "has no inputSchema"},
		{`{"type":"object"}`, `{"type":"string"}`, `tool "patch" is no object`},
		{`{"type":"string"}`, `{"$ref":"other.json"}`, "the output of patch: the schema is not"},
		{`"description":"Helps.",`, ``, "needs a description"},
		{`"name":"helper"`, `"name":"aide"`, "its id as its name"},
		{`"id":"mcp"`, `"id":"mcp","tools":[{"name":"judge","inputSchema":{"type":"object"},"agent":` + judge + `}]`, "cannot have its own"},
		{`"id":"mcp"`, `"id":"mcp","sandbox":{}`, `the sandbox of "helper" is not`},
		{`"name":"tide"`, `"name":"ebb"`, `bad skill "tide"`},
		{`"tide":{"name":"tide"`, `"../a":{"name":"../a"`, `bad skill "../a"`},
		{`Tides.`, strings.Repeat("x", 1025), "bad skill"},
		{`"name":"db"`, `"name":"other"`, `bad MCP server "db"`},
		{`"command":"db"`, `"url":"https://example.com"`, `bad MCP server "db"`},
		{`https://example.com`, `ftp://example.com`, `bad MCP server "web"`},
		{`https://example.com`, `https:`, `bad MCP server "web"`},
		{`"2d"`, `"0s"`, "must be like 15m"},
		{`"none"`, `"all"`, "none, dev or open"},
		{`"idle":"2d"`, `"resources":{"cpus":0}`, "from 1 to 64"},
		{`"idle":"2d"`, `"resources":{"memory":"1GB"}`, "like 2GiB"},
		{`*.example.com`, `192.0.2.1`, "not a host's name"},
		{`*.example.com`, `example.com:443`, "not a host's name"},
	} {
		refused(t, `{"agent":`+change(t, coder, c[0], c[1])+`}`, c[2])
	}
	if _, err := definition.ParseAgent([]byte(judge + `,"agents":null`)); err == nil {
		t.Error("ParseAgent read more than an agent")
	}
}

func TestRefusesBadFlows(t *testing.T) {
	for _, c := range [][3]string{
		{ship, ``, "EOF"},
		{ship, `null`, "either an agent, or a workflow"},
		{ship, ship + `{}`, "text after its end"},
		{ship, flowOf("null"), "w is not exactly one"},
		{`{"agents"`, `{"agent":` + judge + `,"agents"`, "either an agent, or a workflow"},
		{`"workflowSchemaVersion":1`, `"workflowSchemaVersion":2`, "workflowSchemaVersion 1"},
		{`"id":"ship"`, `"id":"a/b"`, "cannot name a workflow"},
		{`"ship","sandbox":` + box, `"ship"`, `the sandbox of "coder" is not`},
		{judge, `null`, "an agent is null"},
		{`,"capabilities":[]`, ``, "no list of capabilities"},
		{`"id":"judge"`, `"id":"other"`, `under "judge" has another id`},
		{`{"agent":"coder"}`, `{"agent":"ghost"}`, `ship/items/fix/ghost names the agent "ghost"`},
		{`{"agent":"coder"}`, `{"agent":"coder","fn":true}`, "not exactly one"},
		{`{"agent":"coder"}`, `{"fn":true}`, "not exactly one"},
		{`{"agent":"coder"}`, `{"agent":"judge"}`, `two children named "judge"`},
		{`{"agent":"judge"}`, `null`, "not exactly one"},
		{`{"agent":"judge"}`, leaf, "neither a function nor an agent"},
		{`"steps":[`, `"steps":[null,`, "not exactly one"},
		{`"steps":[`, `"steps":[{"chain":{"id":"c","steps":[]}},`, "ship/c is empty"},
		{`"over":{"fn":true},`, ``, "ship/items needs over"},
		{`,"decide":{"fn":true}`, ``, "ship/items/fix needs decide"},
		{`"on":{"fn":true},`, ``, "ship/route needs on"},
		{`{"yes":` + leaf + `}`, `{}`, "and a case"},
		{`{"yes":` + leaf + `}`, `[]`, "must be objects"},
		{`"yes"`, `"default"`, "a case named default"},
		{`"z":{`, `"z":{"retries":1,`, `unknown field "retries"`},
		{`"name":"t"`, `"name":"t","agent":` + judge, "both a tool and an agent"},
		{`"z":`, `"a":`, `two keys named "a"`},
		{`"z":`, `"named":`, `two children named "named"`},
		{`"z":`, `"":`, `the id or key ""`},
		{`"a":`, `"a[0]":`, `the id or key "a[0]"`},
		{`"named"`, `"a/b"`, `the id or key "a/b"`},
		{`"retry"`, `"\u001b"`, `the id or key "\x1b"`},
	} {
		refused(t, change(t, ship, c[0], c[1]), c[2])
	}
	refused(t, change(t, ship, `"over":{"fn":true},`, ``, `"on":{"fn":true},`, ``), "needs over\n- ship/route needs on")
}

func TestLimits(t *testing.T) {
	deep := func(n int) string {
		return flowOf(strings.Repeat(`{"parallel":{"id":"p","branches":{"b":`, n-1) + leaf + strings.Repeat(`}}}`, n-1))
	}
	wide := func(n int) string {
		steps := make([]string, n-1)
		for i := range steps {
			steps[i] = strings.Replace(leaf, `"t"`, fmt.Sprintf(`"t%d"`, i), 1)
		}
		return flowOf(`{"chain":{"id":"c","steps":[` + strings.Join(steps, ",") + `]}}`)
	}
	parse(t, deep(definition.MaxDepth))
	parse(t, wide(10_000))
	parse(t, change(t, ship, "Code.", `\"`+strings.Repeat("{", 1000))) // Text is not nesting.
	refused(t, deep(definition.MaxDepth+1), "the workflow is nested over 32 deep")
	refused(t, deep(3000), "its JSON is nested over 200 deep")
	refused(t, wide(10_001), "over 10000 nodes")
	refused(t, ship+strings.Repeat(" ", definition.MaxBytes), "LIMIT_EXCEEDED")
}

// places returns a way to replace each value within decoded JSON.
func places(value any) (all []func(any)) {
	switch v := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			all = append(append(all, func(with any) { v[key] = with }), places(v[key])...)
		}
	case []any:
		for i := range v {
			all = append(append(all, func(with any) { v[i] = with }), places(v[i])...)
		}
	}
	return all
}

func TestAChangedManifestIsRefusedOrUsable(t *testing.T) {
	values := []string{`null`, `{}`, `[]`, `[null]`, `""`, `0`, `true`, `{"slot":{}}`, `{"slot":null}`, `{"fn":true}`, `{"a":null}`, `{"loop":{}}`, leaf, judge}
	try := func(t rapid.TB, mutate func([]func(any))) {
		var manifest any
		_ = json.Unmarshal([]byte(ship), &manifest)
		mutate(places(manifest))
		text, _ := json.Marshal(manifest)
		d, err := definition.Parse(text)
		if err != nil {
			if fault.From(err).Code != fault.Validation {
				t.Fatalf("%s: %v", text, err)
			}
			return
		}
		if !strings.HasPrefix(d.Tree(), d.ID()) || !strings.Contains(d.Mermaid(), d.ID()) || d.Sandbox().IdleAfter() <= 0 {
			t.Fatalf("accepted %s", text)
		}
	}
	for i, more := 0, true; more; i++ {
		try(t, func(all []func(any)) { all[i](nil); more = i+1 < len(all) })
	}
	rapid.Check(t, func(t *rapid.T) {
		try(t, func(all []func(any)) {
			for _, value := range rapid.SliceOfN(rapid.SampledFrom(values), 1, 3).Draw(t, "values") {
				all[rapid.IntRange(0, len(all)-1).Draw(t, "place")](json.RawMessage(value))
			}
		})
	})
}
