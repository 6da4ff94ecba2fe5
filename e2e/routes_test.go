package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func (m model) name() string { return regexp.MustCompile(`model-\d+`).FindString(m.Options) }

func TestRoutesFallBack(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		first := newModel(t, fakemodel.OpenAI, func(r fakemodel.Request) fakemodel.Reply {
			if r.Step() == 0 {
				return fakemodel.Call("clock", "{}")
			}
			return fakemodel.Reply{Status: http.StatusServiceUnavailable}
		})
		second := newModel(t, fakemodel.Anthropic, func(r fakemodel.Request) fakemodel.Reply { return fakemodel.Text(fmt.Sprint("second at ", r.Step())) })
		writer := newModel(t, fakemodel.Anthropic, func(r fakemodel.Request) fakemodel.Reply { return fakemodel.Text("wrote " + r.Prompt()) })
		fast, strong := unique("fast"), unique("strong")
		matches(t, c.fails("inference", "route", "set", fast, "gpt-4o"), "not PROVIDER/MODEL")
		matches(t, c.fails("inference", "route", "set", fast, "opnai/gpt-4o"), `no provider named "opnai"`)
		c.ok("inference", "route", "set", strings.ToUpper(fast), "OpenAI/"+first.name(), "anthropic/"+second.name())
		c.ok("inference", "route", "set", strong, "anthropic/"+writer.name())
		matches(t, c.ok("inference", "route"), fast+" +openai/"+first.name()+" anthropic/"+second.name()+" +no")

		p := c.play(t, job{body: `return agent("Go.", { route: "` + fast + `" });`}).returned(`"second at 1"`)
		var answered []string
		for _, e := range p.events {
			if call := e.GetModelCallEnded(); call != nil {
				answered = append(answered, call.GetRoute()+":"+call.GetProvider()+"/"+call.GetModel())
			}
		}
		equal(t, "who answered", fmt.Sprint(answered), fmt.Sprintf("[%s:openai/%s %[1]s:anthropic/%[3]s]", fast, first.name(), second.name()))

		const flow = `export default Chain({ id: "flow", steps: [Agent({ id: "sorter" }), Agent({ id: "writer" })] });`
		c.ok("inference", "route", "set", fast, "anthropic/"+second.name())
		c.play(t, job{define: flow, input: `"it"`, descriptor: fmt.Sprintf(`"routes": {"sorter": %q, "writer": %q},`, fast, strong)}).
			returned(`"wrote second at 0"`)
		matches(t, c.fails("check", job{define: flow, descriptor: `"routes": {"sortr": "fast"},`}.write(t, first)), `"sortr"`, "sorter, writer")
		matches(t, c.fails("check", job{body: "", descriptor: `"routes": {"a": "fast"},`}.write(t, first)), "a program cannot")

		c.ok("inference", "route", "delete", fast, "--yes")
		c.play(t, job{body: `return agent("Go.", { route: "` + fast + `" });`}).failed("MODEL_UNRESOLVED", "no route named")
	})
}

func TestAWaitForAModelIsShownAndCostsNoCompute(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		later := fakemodel.Reply{Status: http.StatusTooManyRequests, Error: "slow down", Header: http.Header{"Retry-After": {"4"}}}
		p := c.play(t, job{
			body: `const spent = async () => (await usage.get()).compute_seconds.spent, before = await spent();
				await parallel([() => agent("One."), () => agent("Two.")]);
				return await spent() - before < 3;`,
			model: fakemodel.Sequence(later, fakemodel.Text("ok"), fakemodel.Text("ok")),
		}).returned("true")
		matches(t, kinds(p.events), "model_wait_started.* model_wait_ended.* model_call_ended")
		matches(t, fmt.Sprint(p.events), "HTTP 429: slow down")
	})
}

// testDefaultRouteAndLimits needs an org of its own.
func testDefaultRouteAndLimits(t *testing.T, c *client, ask func(*client, string) string) {
	var open atomic.Int32
	var overlapped atomic.Bool
	theirs := fakemodel.New(t, func(r fakemodel.Request) fakemodel.Reply {
		defer open.Add(-1)
		if open.Add(1) > 1 {
			overlapped.Store(true)
		}
		time.Sleep(20 * time.Millisecond) // Long enough for calls to overlap, if they may.
		return fakemodel.Text(r.Model)
	})
	c.ok("inference", "add", "small", "--source", "anthropic", "--base-url", theirs.URL, "--api-key", fakemodel.Key, "--model", "own", "--default")
	c.ok("inference", "route", "set", "usual", "small/routed")
	c.ok("inference", "default", "usual")
	c.ok("inference", "limit", "set", "small", "--concurrent-calls", "1")
	matches(t, c.ok("inference", "limit")+c.ok("inference")+c.ok("inference", "route"), `small +- +- +1`, `small +anthropic .* yes +no`, `usual +small/routed +yes`)
	equal(t, "answers", ask(c, `{}, {}, {}, {"model":"named"}, {"provider":"small"}`), `"routed; routed; routed; named; own"`)
	equal(t, "calls overlapped", overlapped.Load(), false)
	matches(t, c.fails("inference", "delete", "small", "--yes"), "the route usual uses")
	matches(t, c.ok("audit"), `route\.set +usual`, `provider\.limit +small`)
}

func TestAQueuedCallKeepsToTheBudget(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		theirs := fakemodel.New(t, func(fakemodel.Request) fakemodel.Reply {
			time.Sleep(300 * time.Millisecond) // Long enough for the others to be waiting.
			return fakemodel.Text("ok")
		})
		name := unique("slow")
		c.ok("inference", "add", name, "--source", "anthropic", "--base-url", theirs.URL, "--api-key", fakemodel.Key, "--model", "m")
		c.ok("inference", "limit", "set", name, "--concurrent-calls", "1")
		c.play(t, job{
			descriptor: `"budget": {"max_tokens": 100},`,
			body:       `await Promise.all(Array.from({ length: 20 }, (_, i) => agent("Item " + i, { provider: "` + name + `" })));`,
			meanwhile: func(id string) {
				c.awaitStatus(id, "awaiting_input")
				c.respond(id, "budget", "cancel")
			},
		}).failed("BUDGET_EXCEEDED", "")
		if calls := len(theirs.Requests()); calls > 5 {
			t.Errorf("%d calls were made, though the first spent the budget", calls)
		}
	})
}
