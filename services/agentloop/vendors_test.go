package agentloop_test

import (
	"fmt"
	"strings"
	"testing"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

func (a *agent) on(model string) *agent {
	a.spec.Model = model
	return a
}

// begunElsewhere adds a reply with calls of these IDs, and their results, as they come from another provider.
func (a *agent) begunElsewhere(ids ...string) *agent {
	reply, results := &pb.Message{Role: pb.Role_ROLE_ASSISTANT}, &pb.Message{Role: pb.Role_ROLE_USER}
	for i, id := range ids {
		call := &pb.ToolCall{Id: id, Name: "echo", InputJson: fmt.Sprintf(`{"n":%d}`, i)}
		reply.Blocks = append(reply.Blocks, &pb.Block{Kind: &pb.Block_ToolCall{ToolCall: call}})
		results.Blocks = append(results.Blocks, message.ResultBlock(&pb.ToolResult{CallId: id, Text: "ok"}))
	}
	a.transcript = append(a.transcript, reply, results, message.User("Go on."))
	return a
}

func TestEveryDialectTakesAnotherProvidersHistory(t *testing.T) {
	ids := []string{"toolu_01A", "functions.echo:0", strings.Repeat("x", 41), strings.Repeat("x", 150) + "1", strings.Repeat("x", 150) + "2"}
	goesOn := func(t *testing.T, wire fakemodel.Wire, model string) *replica {
		r := serve(t, wire, fakemodel.Steps(done, fakemodel.Call("echo", "{}"), done))
		a := attaching(&pb.Media{MimeType: media.PDF, Url: "https://example.test/a"}).on(model).begunElsewhere(ids...)
		a.answers(t, r, "done")
		contains(t, r.Requests()[0].Body, "https://example.test/a")
		return r
	}
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		equal(t, "refusals", len(goesOn(t, wire, "").Rejected()), 0)
	})
	equal(t, "refusals by Mistral", len(goesOn(t, fakemodel.OpenAI, "devstral-medium").Rejected()), 0)
	equal(t, "refusals by DeepSeek", len(goesOn(t, fakemodel.OpenAI, "deepseek-chat").Rejected()), 1)
}

func TestAServersOwnLongIDGoesBack(t *testing.T) {
	t.Parallel()
	id := "chatcmpl-tool-" + strings.Repeat("a", 32)
	r := serve(t, fakemodel.OpenAI, fakemodel.Steps(fakemodel.Reply{ToolCalls: []fakemodel.ToolCall{{ID: id, Name: "echo", Input: "{}"}}}, done))
	newAgent().on("local").answers(t, r, "done")
	equal(t, "ID", r.Requests()[1].Last().ToolResults[0].CallID, id)
}

func TestClaudeGoesOnWithATurnThatHasNoThinking(t *testing.T) {
	t.Parallel()
	refusal := fakemodel.Reply{Status: 400, Error: "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found `tool_use`."}
	r := serve(t, fakemodel.Bedrock, fakemodel.Sequence(refusal, done))
	reasoner("high", 0).begunElsewhere("call_1").answers(t, r, "done")
	equal(t, "asks to think", strings.Contains(string(r.Requests()[1].Body), "thinking"), false)
}

func TestAnthropicWorkspace(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.Anthropic, always(done))
	r.NeedWorkspace("wrkspc_1")
	newAgent().fails(t, r, fault.ProviderError, "ANTHROPIC_WORKSPACE_ID", "--workspace-id")

	operators := func(s *settings) { s.env["ANTHROPIC_WORKSPACE_ID"] = "wrkspc_1" }
	orgs := func(id string) func(*settings) {
		return owning(&authv1.Provider{Source: "anthropic", BaseUrl: r.URL, Model: "m", WorkspaceId: id}, fakemodel.Key)
	}
	newAgent().answers(t, serve(t, fakemodel.Anthropic, nil, operators, func(s *settings) { s.env["ANTHROPIC_BASE_URL"] = r.URL }), "done")
	newAgent().answers(t, serve(t, fakemodel.Anthropic, nil, orgs("wrkspc_1")), "done")
	newAgent().fails(t, serve(t, fakemodel.Anthropic, nil, operators, orgs("")), fault.ProviderError, "anthropic-workspace-id")
}

func TestArgumentsThatClaudeRefusesGetAliases(t *testing.T) {
	t.Parallel()
	for _, wire := range []fakemodel.Wire{fakemodel.Anthropic, fakemodel.Bedrock, fakemodel.OpenAI} {
		const shown = `{"_top":12345678901234567890,"ids__":{"_top":1},"_skip":2}`
		r, a := serve(t, wire, fakemodel.Steps(fakemodel.Call("echo", shown), done)), newAgent().on("anthropic/claude-haiku-4.5")
		a.spec.Tools[0].InputSchemaJson = `{"type":"object","required":["$top"],"properties":
			{"$top":{},"ids[]":{},"$skip":{},"_skip":{},"":{},"名前":{},"住所":{},"` + strings.Repeat("long", 20) + `":{}}}`
		equal(t, "calls", a.answers(t, r, "done").ran(), `echo{"$top":12345678901234567890,"ids[]":{"_top":1},"_skip":2};`)
		contains(t, r.Requests()[0].Body, `"required":["_top"]`, `"properties":{"_top":{},"ids__":{},"_skip_`)
		equal(t, "the call in the history", r.Requests()[1].Messages[1].ToolCalls[0].Input, shown)
	}
}

func TestHalfASurrogatePairIsNeverSent(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		const schema = `{"type":"object","additionalProperties":false,"description":"\ud83d, \uDE00, \ud83d\ude00, \\ud83d"}`
		r, a := serve(t, wire, fakemodel.Steps(fakemodel.Call("echo", `{"a":"\ud83d"}`), fakemodel.Text("{}"))), newAgent()
		a.spec.Tools[0].InputSchemaJson, a.spec.OutputSchemaJson = schema, schema
		a.answers(t, r, "{}")
		equal(t, "refusals", len(r.Rejected()), 0)
		contains(t, r.Requests()[0].Body, `"\ufffd, \ufffd, \ud83d\ude00, \\ud83d"`)
	})
}

func TestClaudeThinksAsLittleAsItCan(t *testing.T) {
	t.Parallel()
	const least = `"thinking":{"type":"adaptive"},"output_config":{"effort":"low"}`
	r := serve(t, fakemodel.Anthropic, always(done))
	for i, c := range [][2]string{
		{"claude-sonnet-5-5", `"thinking":{"type":"between_tools"}`}, {"claude-opus-5-5", least}, {"claude-fable-5-1", least},
		{"claude-opus-5", `"thinking":{"type":"disabled"}`},
		// These three names do not say what the model takes, so it refuses once.
		{"our-sonnet-5-5", `"thinking":{"type":"between_tools"}`}, {"our-opus-5-5", least}, {"claude-sonnet-5-9", least},
	} {
		reasoner("none", 0).on(c[0]).answers(t, r, "done")
		contains(t, r.Requests()[i].Body, c[1])
	}
	equal(t, "refusals", len(r.Rejected()), 3)
}

func TestClaudesHighestEfforts(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.Anthropic, always(done))
	for i, c := range [][3]string{
		{"claude-opus-5-5", "high", "32000"}, {"claude-opus-5-5", "xhigh", "64000"}, {"claude-opus-5-5", "max", "64000"}, {"claude-opus-4-6", "max", "64000"},
	} {
		reasoner(c[1], 0).on(c[0]).answers(t, r, "done")
		contains(t, r.Requests()[i].Body, `"effort":"`+c[1]+`"`, `"max_tokens":`+c[2])
	}
}

func TestNewGPTsUseToolsThroughTheResponsesAPI(t *testing.T) {
	t.Parallel()
	for _, wire := range []fakemodel.Wire{fakemodel.OpenAI, fakemodel.Azure} {
		r := serve(t, wire, fakemodel.Steps(fakemodel.Call("echo", "{}"), done))
		a := reasoner("high", 0).on("gpt-5.4").answers(t, r, "done")
		a.transcript = a.transcript[:len(a.transcript)-1]
		a.answers(t, r, "done")
		equal(t, "refusals, with a resume", len(r.Rejected()), 1)
		equal(t, "API", r.Requests()[2].Wire, fakemodel.Responses)
		contains(t, r.Requests()[2].Body, `"effort":"high"`)

		reasoner("none", 0).on("gpt-5.6").answers(t, r, "done")
		equal(t, "API without reasoning", r.Requests()[3].Wire, wire)
	}
	r := serve(t, fakemodel.OpenAI, always(fakemodel.Reply{Status: 404}))
	newAgent().on("gpt-5.6").fails(t, r, fault.ProviderError, "set reasoning_effort to 'none'")
}

func TestClaudeThroughOpenRouterIsAskedToCache(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.OpenAI, fakemodel.Sequence(done, fakemodel.Reply{Status: 400, Error: "unknown field cache_control"}, done))
	newAgent().on("openai/gpt-4.1").answers(t, r, "done")
	newAgent().on("anthropic/claude-sonnet-5.5").answers(t, r, "done")
	for i, want := range []bool{false, true, false} {
		equal(t, "asks for the cache", strings.HasSuffix(string(r.Requests()[i].Body), `,"cache_control":{"type":"ephemeral"}}`), want)
	}
}

func TestAUnionAtTheTopOfAToolsSchemaIsFlattened(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		r, a := serve(t, wire, always(done)), newAgent()
		a.spec.Tools[0].InputSchemaJson = `{"type":"object","oneOf":[{"properties":{"kind":{"const":"a"},"x":{}}},{"$ref":"#/$defs/b"}],` +
			`"$defs":{"b":{"properties":{"kind":{"const":"b"},"y":{}}}}}`
		a.answers(t, r, "done")
		contains(t, r.Requests()[0].Body, `"properties":{"kind":{"anyOf":[{"const":"a"},{"const":"b"}]},"x":{},"y":{}}`, `must also fit {\"oneOf\"`)
	})
}

func TestWhoJudgesAnAnswer(t *testing.T) {
	t.Parallel()
	r, a := serve(t, fakemodel.OpenAI, fakemodel.Steps(fakemodel.Text("prose"), fakemodel.Text(`{"n":null}`))), newAgent()
	a.spec.OutputSchemaJson, a.spec.WorkerValidates = `{"type":"object","properties":{"n":{"type":"string"}}}`, true
	a.answers(t, r, `{"n":null}`)

	a = newAgent()
	a.spec.OutputSchemaJson = `{"type":"object","properties":{"n":{"type":"string","enum":["x"],"nullable":true}}}`
	a.answers(t, r, `{"n":null}`)
}
