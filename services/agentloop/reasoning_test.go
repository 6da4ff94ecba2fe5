package agentloop_test

import (
	"strings"
	"testing"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func reasoner(effort string, maxTokens uint32) *agent {
	a := newAgent()
	a.spec.Reasoning = &pb.Reasoning{Effort: effort, MaxTokens: maxTokens}
	return a
}

func TestReasoning(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		first := fakemodel.Call("echo", "{}")
		first.Reasoning = "hmm"
		r, a := serve(t, wire, fakemodel.Steps(first, done)), reasoner("high", 2000)
		a.spec.Reasoning.Exclude = true
		for _, d := range a.answers(t, r, "done").deltas {
			equal(t, "streamed reasoning", d.GetReasoning(), "")
		}
		contains(t, r.Requests()[1].Body, "hmm", map[fakemodel.Wire]string{
			fakemodel.Anthropic: `"budget_tokens":6553`, fakemodel.Responses: `"reasoning":{"effort":"high"}`,
			fakemodel.OpenAI: `"reasoning_effort":"high"`, fakemodel.Google: `"reasoning_effort":"high"`,
			fakemodel.Bedrock: `"budget_tokens":6553`, fakemodel.Azure: `"reasoning_effort":"high"`,
		}[wire])

		newAgent().answers(t, r, "done")
		body := string(r.Requests()[2].Body)
		equal(t, "asks by default", strings.Contains(body, "effort") || strings.Contains(body, "thinking"), false)

		r = serve(t, wire, always(fakemodel.Reply{Status: 400, Error: "xhigh is not supported"}))
		reasoner("xhigh", 0).fails(t, r, fault.ProviderError, "xhigh is not supported")
		reasoner("utmost", 0).fails(t, r, fault.Validation, "reasoning.effort")
		if wire != fakemodel.Anthropic && wire != fakemodel.Bedrock {
			reasoner("", 2000).fails(t, r, fault.Validation, "no use for reasoning.maxTokens")
		}
		equal(t, "calls", len(r.Requests()), 1)
	})
}

func TestClaudeGetsABudgetOrAnEffort(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.Anthropic, always(done))
	for i, c := range []struct {
		model, effort string
		maxTokens     uint32
		want          string
	}{
		{"claude-sonnet-4-20250514", "minimal", 0, `{"type":"enabled","budget_tokens":1024}`},
		{"claude-3-7-sonnet-20250219", "medium", 0, `"budget_tokens":4096`},
		{"claude-haiku-4-5", "", 40000, `"max_tokens":41024`},
		{"claude-haiku-4-5", "none", 40000, `"thinking":{"type":"disabled"}`},
		{"claude-opus-4-7", "low", 0, `"type":"adaptive"`},
		{"claude-sonnet-5-5", "xhigh", 0, `"output_config":{"effort":"xhigh"}`},
	} {
		a := reasoner(c.effort, c.maxTokens)
		a.spec.Model = c.model
		a.answers(t, r, "done")
		contains(t, r.Requests()[i].Body, c.want)
	}
}

func TestRefusedSummariesKeepTheEffort(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.Responses, fakemodel.Sequence(fakemodel.Reply{Status: 400, Error: "verify to get reasoning summaries"}, done))
	reasoner("low", 0).answers(t, r, "done")
	contains(t, r.Requests()[0].Body, `"summary":"auto"`, "reasoning.encrypted_content")
	contains(t, r.Requests()[1].Body, `"reasoning":{"effort":"low"}`)
}

func TestClaudeIsToldToDropThinkingAfterAnEdit(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.Anthropic, always(fakemodel.Reply{Status: 400, Error: "The block is bound to a different conversation."}))
	newAgent().fails(t, r, fault.ProviderError, "bound to")
	equal(t, "calls", len(r.Requests()), 2)
	contains(t, r.Requests()[1].Body, `"prefix_mismatch_behavior":"drop_block"`)
	contains(t, r.Requests()[1].Header.Get("Anthropic-Beta"), "thinking-binding-controls")
}
