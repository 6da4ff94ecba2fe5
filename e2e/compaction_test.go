package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestASummaryIsPaidForOnce(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		var turns atomic.Int32
		// A page is 13,600 tokens, so the twelfth passes the budget, and goes with a second read of the first.
		p := c.play(t, job{body: resumable(`for (let n = 1; n <= 12; n++) fs.writeFileSync("page" + n, ("page " + n + " ").padEnd(39000, "."));
			return agent("work", { tools: [trip], maxIterations: 14 });`),
			model: func(r fakemodel.Request) fakemodel.Reply {
				if strings.HasPrefix(r.System, "You summarize") {
					return fakemodel.Text("THE GIST")
				}
				switch turn := turns.Add(1); {
				case len(r.Tools) == 0:
					return fakemodel.Text("done")
				case turn == 11:
					return callAll("read", `{"path": "page11"}`, "read", `{"path": "page12"}`, "read", `{"path": "page1"}`)
				case turn == 12:
					return callTrip
				case turn > 12:
					return callBash(fmt.Sprint("echo ", turn))
				default:
					return fakemodel.Call("read", fmt.Sprintf(`{"path": "page%d"}`, turn))
				}
			},
		}).returned(`"done"`).paidFor(16)
		equal(t, "metered calls", p.run.GetUsage().GetModelCalls(), 16)
		matches(t, kinds(p.events), "compaction_started model_call_ended compaction_ended")
		equal(t, "compactions", p.count("compaction_ended"), 1)
		before, after := p.requests[12], p.requests[13]
		matches(t, fmt.Sprint(before.Messages), "you read this again later", "THE GIST")
		equal(t, "the conversation after the crash begins as before", fmt.Sprint(after.Messages[:len(before.Messages)]) == fmt.Sprint(before.Messages), true)
	})
}

func TestAnAgentThatOnlyLooksIsStopped(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		c.play(t, job{body: `fs.writeFileSync("a", "text"); return agent("work");`, model: func(r fakemodel.Request) fakemodel.Reply {
			return fakemodel.Call("read", fmt.Sprintf(`{"path": "a", "limit": %d}`, r.Step()+1))
		}}).failed("PROGRAM_ERROR", "already seen").paidFor(9)
	})
}
