package agentloop_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

func TestStreamsAndRunsToolsTogether(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		r := serve(t, wire, fakemodel.Steps(fakemodel.Reply{
			Reasoning: "two things to try", Text: "Let me look, señor 👀",
			ToolCalls: []fakemodel.ToolCall{{ID: "a", Name: "echo", Input: `{"z":1.50,"a":"<b>"}`}, {ID: "b", Name: "fail", Input: `{}`}},
		}, done))
		a := newAgent().answers(t, r, "done")
		equal(t, "one batch", a.ran(), `echo{"z":1.50,"a":"<b>"}fail{};`)
		blocks := make([]string, 4)
		for _, d := range a.deltas[:len(a.deltas)-1] {
			blocks[d.GetBlock()] += d.GetReasoning() + d.GetText() + d.GetToolCall().GetId() + d.GetToolInput()
		}
		equal(t, "deltas", strings.Join(blocks, "|"), `two things to try|Let me look, señor 👀|a{"z":1.50,"a":"<b>"}|b{}`)
		equal(t, "route", a.replies[0].GetProvider()+"/"+a.replies[0].GetModel(), wire.Provider()+"/"+wire.Model())
		second := r.Requests()[1]
		equal(t, "system", second.System, "Be brief.\n\nUse <tools>.")
		equal(t, "results", fmt.Sprint(second.Last().ToolResults), `[{a echo got {"z":1.50,"a":"<b>"} false} {b fail got {} true}]`)
	})
}

func TestUsageAndCost(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		r := serve(t, wire, always(fakemodel.Reply{Text: "done", Usage: &fakemodel.Usage{Input: 1000, Output: 100, CacheRead: 600, CacheWrite: 300}}))
		u := newAgent().answers(t, r, "done").replies[0].GetUsage()
		equal(t, "tokens", [4]int64{u.GetInputTokens(), u.GetOutputTokens(), u.GetCacheReadTokens(), u.GetModelCalls()}, [4]int64{1000, 100, 600, 1})
		want := 400*2 + 600*0.5 + 100*8
		if wire.Claude() {
			want = 100*3 + 600*0.3 + 300*3.75 + 100*15
		}
		equal(t, "microdollars", math.Round(u.GetCostUsd()*1e6), want)
		equal(t, "unpriced", u.GetUnpricedCalls(), 0)

		a := newAgent()
		a.spec.Model = "home-made"
		u = a.answers(t, r, "done").replies[0].GetUsage()
		equal(t, "cost and unpriced calls", fmt.Sprint(u.GetCostUsd(), u.GetUnpricedCalls()), "0 1")
	})
}

// busy calls a tool, with new arguments, for as long as it may.
func busy(r fakemodel.Request) fakemodel.Reply {
	if len(r.Tools) == 0 {
		return done
	}
	return fakemodel.Call("echo", fmt.Sprintf(`{"n":%d}`, r.Step()))
}

func TestCeilingEndsWithOneCallWithoutTools(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		r, a := serve(t, wire, busy), newAgent()
		a.spec.MaxIterations = 25
		a.answers(t, r, "done")
		requests := r.Requests()
		equal(t, "tool turns and calls", [2]int{len(a.batches), len(requests)}, [2]int{25, 26})
		contains(t, requests[20].Last().Text, "for 20 turns")
		contains(t, requests[22].Last().Text, "3 turns with tools left")
		contains(t, requests[25].Last().Text, "final answer now")

		steered := message.User("One more thing.")
		steered.SteeringId, a.transcript = "1", append(a.transcript, steered)
		a.answers(t, r, "done")
		equal(t, "tool turns once a message has followed the answer", len(a.batches), 25)

		// A server may ignore the ban.
		r, a = serve(t, wire, always(fakemodel.Reply{Text: "so far", ToolCalls: []fakemodel.ToolCall{{Name: "echo", Input: "{}"}}})), newAgent()
		a.spec.MaxIterations = 1
		equal(t, "calls", a.answers(t, r, "so far").ran(), "echo{};")
	})
}

func TestEarlierMessagesKeepTheirBytes(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		r, a := serve(t, wire, busy), newAgent()
		a.spec.MaxIterations = 5
		a.answers(t, r, "done")
		before := ""
		for i, request := range r.Requests() {
			body := strings.ReplaceAll(string(request.Body), cacheMark, "")
			if !strings.HasPrefix(body, before) {
				t.Errorf("request %d:\n%s\ndoes not begin with:\n%s", i, body, before)
			}
			before = strings.TrimSuffix(body, "]}")
		}
	})
}

const schema = `{"type":"object","properties":{"n":{"type":"integer"},"a":{}},"required":["n"],"additionalProperties":false}`

func withSchema() *agent {
	a := newAgent()
	a.spec.OutputSchemaJson = schema
	return a
}

func TestStructuredOutput(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		const value = `{"n":12345678901234567890,"a":"}"}`
		for _, text := range []string{value, "```json\r\n" + value + "\r\n```", "Here {it} is: " + value + " Enjoy."} {
			r := serve(t, wire, fakemodel.Steps(fakemodel.Text(text)))
			withSchema().answers(t, r, value)
			contains(t, r.Requests()[0].Prompt(), schema)
		}

		wrong := fakemodel.Text(`{"n":"one"}`)
		r := serve(t, wire, fakemodel.Steps(wrong, fakemodel.Text(`{ "n": 1 }`)))
		equal(t, "metered calls", len(withSchema().answers(t, r, `{"n":1}`).replies), 2)
		correction := r.Requests()[1]
		contains(t, correction.Last().Text, "/n", "want integer")
		equal(t, "tools", len(correction.Tools), 0)
		equal(t, "native schema", correction.Schema, schema)

		r = serve(t, wire, always(wrong))
		withSchema().fails(t, r, fault.Validation, "even after a correction", "/n")
		equal(t, "calls", len(r.Requests()), 2)
	})
}

func TestNativeSchemaIsDroppedOnlyWhenRefused(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		for _, c := range []struct {
			status      int
			error, then string
		}{{400, "unsupported", ""}, {500, "failed to parse grammar", ""}, {500, "outage", schema}} {
			r, a := serve(t, wire, fakemodel.Sequence(fakemodel.Reply{Status: c.status, Error: c.error}, fakemodel.Text(`{"n":1}`))), withSchema()
			a.spec.Tools = nil
			a.answers(t, r, `{"n":1}`)
			equal(t, "first schema", r.Requests()[0].Schema, schema)
			equal(t, "schema after "+c.error, r.Requests()[1].Schema, c.then)
		}
	})
}

func TestRepliesThatAreNotWhole(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		cut := fakemodel.Reply{Text: "half", ToolCalls: []fakemodel.ToolCall{{Name: "echo", Input: `{"a":`}}, Stop: fakemodel.StopLength}
		r := serve(t, wire, fakemodel.Steps(cut, done))
		a := newAgent().answers(t, r, "done")
		equal(t, "calls run", a.ran(), "")
		equal(t, "tokens of the cut reply", a.replies[0].GetUsage().GetOutputTokens(), 20)
		contains(t, r.Requests()[1].Last().Text, "output limit")

		newAgent().fails(t, serve(t, wire, always(cut)), fault.ProviderError, "3 times", "--model-max-output")
		newAgent().fails(t, serve(t, wire, always(fakemodel.Reply{Stop: fakemodel.StopRefusal})), fault.ProviderError, "refused")
		newAgent().fails(t, serve(t, wire, always(fakemodel.Text(strings.Repeat("x", 2<<20+1)))), fault.ProviderError, "2 MiB")
	})
}

func TestOddCallsLeaveAValidHistory(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		same := func(input string) fakemodel.Reply {
			return fakemodel.Reply{ToolCalls: []fakemodel.ToolCall{{ID: "same", Name: "echo", Input: input}}}
		}
		r := serve(t, wire, fakemodel.Steps(same(`{"broken`), same(`[1]`), same(""), done))
		equal(t, "calls", newAgent().answers(t, r, "done").ran(), `echo{"broken;echo[1];echo{};`)
	})
}

func TestGuardsNudgeThenEnd(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		r := serve(t, wire, always(fakemodel.Call("echo", `{}`)))
		newAgent().fails(t, r, fault.ProgramError, "same arguments")
		equal(t, "calls", len(r.Requests()), 5)
		contains(t, r.Requests()[3].Last().Text, "same tool calls 3 times")

		r = serve(t, wire, func(r fakemodel.Request) fakemodel.Reply {
			return fakemodel.Call("fail", fmt.Sprintf(`{"n":%d}`, r.Step()))
		})
		newAgent().fails(t, r, fault.ProgramError, "failed for 5 turns")
		contains(t, r.Requests()[3].Last().Text, "last 3 turns failed")
	})
}

func TestBadStartCallsNoModel(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.Anthropic, always(done))
	for want, spoil := range map[string]func(*agent){
		"two tools are named":         func(a *agent) { a.spec.Tools[1].Name = "echo" },
		"spec.tools[0].name":          func(a *agent) { a.spec.Tools[0].Name = "a.b" },
		"does not describe an object": func(a *agent) { a.spec.Tools[0].InputSchemaJson = "{" },
		"not a usable JSON Schema":    func(a *agent) { a.spec.OutputSchemaJson = `{"type":"int"}` },
		"other documents":             func(a *agent) { a.spec.OutputSchemaJson = fmt.Sprintf(`{"$ref":%q}`, r.URL+"/schema") },
		"prompt is empty":             func(a *agent) { a.transcript[0] = message.User(" \n") },
		"must follow a user message":  func(a *agent) { a.transcript[0].Role = pb.Role_ROLE_ASSISTANT },
	} {
		a := newAgent()
		spoil(a)
		a.fails(t, r, fault.Validation, want)
	}
	equal(t, "calls", len(r.Requests()), 0)
}
