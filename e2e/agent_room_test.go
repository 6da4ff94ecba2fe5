package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestAgentsTakeTurnsInAgentloopsRoom(t *testing.T) {
	t.Parallel()
	// A run's quarter holds two prompts of 400 kB, and not three.
	c := own(t, startDev, map[string]string{"TRESTLE_TRANSCRIPT_ROOM": "4MiB"})
	c.selfHosted("--pool", "outside")
	const words = `const words = (kB) => " word".repeat(kB * 200);`

	for worker, descriptor := range map[string]string{"on the platform's worker": "", "through the gateway": inPool("outside")} {
		t.Run("a crowd holds up only its own run, "+worker, func(t *testing.T) {
			var asked atomic.Int32
			open := make(chan struct{})
			p := c.play(t, job{
				descriptor: descriptor,
				body:       words + `return parallel([0, 1, 2, 3, 4].map((i) => () => agent("work " + i + words(400), { builtins: "none" })));`,
				model: func(r fakemodel.Request) fakemodel.Reply {
					asked.Add(1)
					<-open
					return fakemodel.Text(r.Prompt()[5:6])
				},
				meanwhile: func(id string) {
					defer close(open)
					eventually(t, "the run says that it waits", func() bool {
						return asked.Load() >= 2 && strings.Contains((&played{events: c.events(id)}).notices(), "WAITS_FOR_ROOM")
					})
					c.play(t, job{body: words + `return agent("beside" + words(400));`, model: counting()}).returned(`"answer 1"`)
					equal(t, "calls at once", asked.Load(), 2)
				},
			})
			p.returned(`["0","1","2","3","4"]`).paidFor(5)
			equal(t, "notices", strings.Count(p.notices(), "WAITS_FOR_ROOM"), 1)
		})
	}
	// Each of these prompts needs all of its run's room.
	const oneByOne = words + `return parallel([0, 1, 2, 3, 4].map((i) => () => agent("work " + i + words(600), { builtins: "none" })));`
	t.Run("an agent that has waited does not pass a budget that is spent", func(t *testing.T) {
		p := c.play(t, job{descriptor: `"budget": {"max_tokens": 1},`, body: oneByOne, model: counting(), meanwhile: func(id string) {
			c.awaitGate(id, "budget")
			c.ok("cancel", id)
		}})
		equal(t, "fewer calls than agents", len(p.requests) < 5, true)
	})
	t.Run("nor does it start its call on a worker that is stopping", func(t *testing.T) {
		worker, workerID := c.selfHosted("--pool", "leaving")
		var asked atomic.Int32
		open := make(chan struct{})
		c.play(t, job{
			descriptor: inPool("leaving"), body: oneByOne,
			model: func(fakemodel.Request) fakemodel.Reply {
				asked.Add(1)
				select {
				case <-open:
				case <-t.Context().Done():
				}
				return fakemodel.Text("done")
			},
			meanwhile: func(id string) {
				eventually(t, "agents wait", func() bool {
					return asked.Load() == 1 && strings.Contains((&played{events: c.events(id)}).notices(), "WAITS_FOR_ROOM")
				})
				must(t, worker.Process.Signal(syscall.SIGTERM))
				c.awaitWorkers("the worker is leaving", func(workers []*runnerv1.Worker) bool {
					return !slices.ContainsFunc(workers, func(w *runnerv1.Worker) bool { return w.GetInfo().GetId() == workerID && w.GetOnline() })
				})
				close(open)
				worker.wait()
				equal(t, "calls before it stopped", asked.Load(), 1)
				c.selfHosted("--pool", "leaving")
			},
		}).returned(`["done","done","done","done","done"]`).paidFor(5)
	})
	// The parents fill the room, and then wait for their children. Small ones find that out by being turned away.
	for name, size := range map[string]struct{ agents, kB int }{"large": {3, 400}, "small": {6, 200}} {
		t.Run(name+" agents that wait for each other all finish, and repeat nothing", func(t *testing.T) {
			c.play(t, job{
				body: words + fmt.Sprintf(`const agents = %d, kB = %d; let ran = 0;
					const execute = async () => { ran++; return await agent("child" + words(kB), { builtins: "none" }) + words(300); };
					const tools = [{ name: "hand_on", description: "Hands on.", inputSchema: {}, execute }];
					const answers = await Promise.all(Array.from({ length: agents }, () => agent("parent" + words(kB), { builtins: "none", tools })));
					return [...new Set(answers), ran === agents];`, size.agents, size.kB),
				model: func(r fakemodel.Request) fakemodel.Reply {
					if strings.HasPrefix(r.Prompt(), "child") {
						return fakemodel.Text("done")
					} else if r.Step() == 0 {
						return fakemodel.Call("hand_on", "{}")
					}
					return fakemodel.Text(r.Last().ToolResults[0].Text[:4])
				},
			}).returned(`["done",true]`).paidFor(3 * size.agents)
		})
	}
}
