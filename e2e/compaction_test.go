package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestASummaryIsPaidForOnce(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		var turns atomic.Int32
		// What a model writes cannot be had again. A turn is 14,000 tokens of it, so the eleventh passes the budget.
		p := c.play(t, job{body: resumable(`fs.writeFileSync("page", "a page ".repeat(20));
			return agent("work", { tools: [trip], maxIterations: 14 });`),
			model: func(r fakemodel.Request) fakemodel.Reply {
				if strings.HasPrefix(r.System, "You summarize") {
					return fakemodel.Text("THE GIST")
				}
				switch turn := turns.Add(1); {
				case len(r.Tools) == 0:
					return fakemodel.Text("done")
				case turn == 12:
					return callTrip
				case turn > 12:
					return callBash(fmt.Sprint("echo ", turn))
				default:
					reply := callBash(fmt.Sprint("echo ", turn))
					if turn == 1 || turn == 11 {
						reply = fakemodel.Call("read", `{"path": "page"}`)
					}
					reply.Text = strings.Repeat("word ", 11_200)
					return reply
				}
			},
		}).returned(`"done"`).paidFor(16)
		equal(t, "metered calls", p.run.GetUsage().GetModelCalls(), 16)
		matches(t, kinds(p.events), "compaction_started model_call_ended compaction_ended")
		p.rebuildsItsRequests(c)
		matches(t, c.ok("runs", p.run.GetId(), "--transcript"), `(?s)echo 5.*## Summary \(request 12, .*THE GIST.*## Compaction`)
		equal(t, "compactions", p.count("compaction_ended"), 1)
		before, after := p.requests[12], p.requests[13]
		matches(t, fmt.Sprint(before.Messages), "you read this again later", "THE GIST")
		equal(t, "the conversation after the crash begins as before", fmt.Sprint(after.Messages[:len(before.Messages)]) == fmt.Sprint(before.Messages), true)
	})
}

func TestAHugeResultIsCutAndItsWholeCanBeRead(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		var saved atomic.Value
		m := newModel(t, fakemodel.Anthropic, func(r fakemodel.Request) fakemodel.Reply {
			switch r.Step() {
			case 0:
				return fakemodel.Call("dump", fmt.Sprintf(`{"size": %s}`, r.Messages[0].Text))
			case 1:
				saved.Store(regexp.MustCompile(`The whole is in (\S+),`).FindStringSubmatch(r.Last().ToolResults[0].Text)[1])
				if r.Messages[0].Text == "400000" {
					return callTrip // The file must outlast a crash.
				}
				return callBash("echo")
			case 2:
				// A line of the file is 2,000 bytes of the result.
				return fakemodel.Call("read", fmt.Sprintf(`{"path": %q, "offset": %d}`, saved.Load(), decode[int](t, r.Messages[0].Text)/2000+1))
			}
			return fakemodel.Text(r.Last().ToolResults[0].Text)
		})
		m.SetWindow(64_000)
		for _, size := range []string{"600000", "400000"} {
			before := len(m.Requests())
			p := c.play(t, job{body: resumable(`const dump = { name: "dump", description: "", inputSchema: { type: "object" }, execute: ({ size }) => "x".repeat(size) + "THE END" };
				return agent("` + size + `", { ...` + m.Options + `, tools: [dump, trip] });`)}).returned(`"THE END"`)
			p.requests = m.Requests()[before:]
			p.rebuildsItsRequests(c)
		}
	})
}

func TestAnAgentThatOnlyLooksIsStopped(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		c.play(t, job{body: `fs.writeFileSync("a", "text"); return agent("work");`, model: func(r fakemodel.Request) fakemodel.Reply {
			return fakemodel.Call("read", fmt.Sprintf(`{"path": "a", "limit": %d}`, r.Step()+1))
		}}).failed("PROGRAM_ERROR", "already seen").paidFor(9)
	})
}
