package agentloop_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func routed(models ...string) func(*settings) {
	return func(s *settings) { s.route = &authv1.Route{Name: "fast", Models: models} }
}

var gptThenClaude = routed("openai/gpt-4.1", "anthropic/claude-haiku-4-5")

func (a *agent) answeredBy() string {
	var names []string
	for _, reply := range a.replies {
		names = append(names, reply.GetProvider())
	}
	return strings.Join(names, " ")
}

func TestTheNextModelTakesOverMidConversation(t *testing.T) {
	t.Parallel()
	for what, trouble := range map[string]fakemodel.Reply{
		"an outage":       {Status: 503},
		"a lasting limit": {Status: 429},
		"a wait of a day": {Status: 429, Header: http.Header{"Retry-After": {"86400"}}},
		"a broken stream": {Text: "half", Break: fakemodel.BreakClose},
	} {
		for first, route := range map[fakemodel.Wire]func(*settings){
			fakemodel.OpenAI: gptThenClaude, fakemodel.Anthropic: routed("anthropic/claude-haiku-4-5", "openai/gpt-4.1"),
		} {
			r := serve(t, fakemodel.OpenAI, func(r fakemodel.Request) fakemodel.Reply {
				switch {
				case r.Step() == 0:
					reply := echoTurn(1)
					reply.Reasoning = "private thoughts"
					return reply
				case r.Wire == first:
					return trouble
				}
				return done
			}, route, func(s *settings) { s.RetryDelay = 20 * time.Millisecond })
			a := newAgent()
			a.spec.Route = "Fast"
			a.answers(t, r, "done")
			last, reply := r.Requests()[len(r.Requests())-1], a.replies[1]
			equal(t, what+": the tool's result came along", last.Last().ToolResults[0].Text, `got {"n":1}`)
			equal(t, what+": the other's reasoning did", strings.Contains(string(last.Body), "private thoughts"), false)
			equal(t, what+": who answered", reply.GetRoute()+" "+reply.GetProvider()+" "+reply.GetModel(), "fast "+string(last.Wire)+" "+last.Model)
			equal(t, what+": the prices differ", reply.GetUsage().GetCostUsd() != a.replies[0].GetUsage().GetCostUsd(), true)
		}
	}
}

func TestOthersSkipAModelThatIsDownUntilItIsBack(t *testing.T) {
	t.Parallel()
	var back atomic.Bool
	r := serve(t, fakemodel.OpenAI, func(r fakemodel.Request) fakemodel.Reply {
		if r.Wire == fakemodel.OpenAI && !back.Load() {
			return fakemodel.Reply{Status: 500}
		}
		return done
	}, gptThenClaude, func(s *settings) { s.RetryDelay = 20 * time.Millisecond })
	equal(t, "the first agent's", newAgent().answers(t, r, "done").answeredBy(), "anthropic")
	equal(t, "the second's retries", len(newAgent().answers(t, r, "done").retries), 0)
	back.Store(true)
	for deadline := time.Now().Add(30 * time.Second); newAgent().answers(t, r, "done").answeredBy() != "openai"; {
		if time.Now().After(deadline) {
			t.Fatal("no agent went back to the first model")
		}
		time.Sleep(50 * time.Millisecond)
	}
	equal(t, "the next agent's", newAgent().answers(t, r, "done").answeredBy(), "openai")
}

func TestWhatDoesNotFallBack(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.OpenAI, always(done), gptThenClaude, func(s *settings) { s.env["OPENAI_API_KEY"] = "sk-wrong" })
	newAgent().fails(t, r, fault.ProviderError, "check OPENAI_API_KEY")
	equal(t, "calls after a wrong key", len(r.Requests()), 0)

	for _, spec := range []*pb.AgentSpec{{Model: "gpt-4.1"}, {Provider: "openai"}} {
		r, a := serve(t, fakemodel.OpenAI, always(fakemodel.Reply{Status: 503}), gptThenClaude, impatient), newAgent()
		a.spec = spec
		a.fails(t, r, fault.ProviderError, "HTTP 503")
		for _, request := range r.Requests() {
			equal(t, "the model of an agent that names one", request.Model, "gpt-4.1")
		}
	}
	a := newAgent()
	a.spec.Route = "slow"
	a.fails(t, r, fault.ModelUnresolved, `no route named "slow"`, "inference route set slow")
}

func TestABrokenFallbackDoesNotEndTheWait(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"", "sk-wrong"} {
		down := fakemodel.Reply{Status: 503}
		r := serve(t, fakemodel.OpenAI, fakemodel.Sequence(down, down, down, down, done), gptThenClaude, func(s *settings) { s.env["ANTHROPIC_API_KEY"] = key })
		equal(t, "who answered", newAgent().answers(t, r, "done").answeredBy(), "openai")
		r = serve(t, fakemodel.OpenAI, always(down), gptThenClaude, impatient, func(s *settings) { s.env["ANTHROPIC_API_KEY"], s.RetryFor = key, time.Second })
		newAgent().fails(t, r, fault.ProviderError, "HTTP 503", "anthropic/claude-haiku-4-5 cannot take over")
	}
}

func TestAFallbacksRefusalDoesNotEndTheWait(t *testing.T) {
	t.Parallel()
	down := fakemodel.Reply{Status: 503}
	for _, refusal := range []string{"API key not valid", "unknown parameter: effort", "prompt is too long: 9000 tokens > 300 maximum"} {
		first := fakemodel.Sequence(down, down, down, done)
		r := serve(t, fakemodel.OpenAI, func(r fakemodel.Request) fakemodel.Reply {
			if r.Wire == fakemodel.Anthropic {
				return fakemodel.Reply{Status: 400, Error: refusal}
			}
			return first(r)
		}, gptThenClaude, func(s *settings) { s.RetryDelay = 20 * time.Millisecond })
		equal(t, "who answered", newAgent().answers(t, r, "done").answeredBy(), "openai")
		equal(t, "requests", len(r.Requests()), 5)
	}
}

func TestAWaitOfADayFailsOnceNoFallbackIsLeft(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"", "sk-wrong"} {
		tomorrow := fakemodel.Reply{Status: 429, Header: http.Header{"Retry-After": {"86400"}}}
		r := serve(t, fakemodel.OpenAI, always(tomorrow), gptThenClaude, func(s *settings) { s.env["ANTHROPIC_API_KEY"] = key })
		newAgent().fails(t, r, fault.ProviderError, "a wait of 24h", "cannot take over")
	}
}
