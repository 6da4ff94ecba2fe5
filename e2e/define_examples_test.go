package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// workerProcesses returns every process that has a worker.
func (s *site) workerProcesses() (all []*servers.Process) {
	if s.Mesh == nil {
		return []*servers.Process{&s.Dev.Process}
	}
	for _, w := range s.Mesh.Processes("worker") {
		all = append(all, &w.Process)
	}
	return all
}

// killWorkers kills those, and starts them again.
func (c *client) killWorkers() {
	for _, p := range c.workerProcesses() {
		p.Kill()
	}
	for _, p := range c.workerProcesses() {
		must(c.t, p.Start())
	}
}

func supportAgent(t *testing.T, r *routed) {
	dir := example(t, "support-agent")
	chat := r.spawn("Where is order A-1001?\nIt arrived broken.\nThank you.\n", "chat", dir, "--script", filepath.Join(dir, "model.script.jsonc"))
	r.poll("the refund waits", func(ctx context.Context, conn *grpc.ClientConn) (bool, error) {
		open, err := runnerv1.NewGateServiceClient(conn).ListGates(ctx, new(runnerv1.ListGatesRequest))
		return len(open.GetGates()) > 0, err
	})
	asked := decode[[]gate](t, r.ok("inputs", "--json"))
	id := asked[0].RunID
	equal(t, "the question", asked[0].Key+": "+asked[0].Prompt, "refund: Refund $42 for A-1001?")
	r.killWorkers()
	r.respond(id, "refund", "approve")
	out := chat.wait()
	equal(t, "replies", out.Stdout, `"Your teapot was delivered, after a fall at the depot."`+"\n"+`"I have refunded $42."`+"\n"+`"You are welcome."`+"\n")
	matches(t, out.Stderr, "courier: track", "support: load_skill")
	p := &played{events: r.events(id)}
	equal(t, "log", p.log(), "Refunded A-1001.\n")
	equal(t, "model calls of the turn", p.count("model_call_ended"), 3)
}

func shipFeature(t *testing.T, r *routed) {
	reached := make(chan struct{})
	var once sync.Once
	write := func(name, content string) fakemodel.Reply {
		return fakemodel.Call("write", fmt.Sprintf(`{"path": %q, "content": %q}`, name, content))
	}
	requests := r.answer(func(req fakemodel.Request) fakemodel.Reply {
		switch prompt, step := req.Prompt(), req.Step(); {
		case strings.HasPrefix(req.System, "Split"):
			return say(`{"tasks": [{"file": "a.mjs", "goal": "a"}, {"file": "b.mjs", "goal": "b"}]}`)
		case strings.HasPrefix(req.System, "Read"):
			return say(`{"risky": false}`)
		case step == 0 && strings.Contains(prompt, "a.mjs"):
			return write("a.mjs", "1;\n")
		case step == 0:
			return write("b.mjs", "(;\n")
		case step == 2:
			once.Do(func() {
				close(reached)
				<-req.Context.Done()
			})
			return write("b.mjs", "2;\n3;\n")
		}
		return say("Written.")
	})
	id := r.start(example(t, "ship-feature"), "--input", `"two modules"`)
	receive(t, "the second iteration", reached)
	eventually(t, "the first item is done", func() bool { return slices.Contains((&played{events: r.events(id)}).ended(), "ship/build[0]/attempt") })
	r.killWorkers()
	equal(t, "the question", r.awaitGate(id, "ship/decide/safe").Prompt, "Release 3 new lines?")
	r.killWorkers()
	r.respond(id, "ship/decide/safe", "approve")
	equal(t, "output", string(r.await(id).Output), `{"released":["a.mjs","b.mjs"]}`)

	p := &played{events: r.events(id)}
	equal(t, "log", p.log(), "Released a.mjs, b.mjs.\n")
	equal(t, "writes", p.count("tool_call_executing"), 3)
	equal(t, "model calls, with the one that was cut off", len(requests()), 9)
	equal(t, "nodes", strings.Join(slices.Sorted(slices.Values(p.ended())), " "), "ship ship/build "+
		"ship/build[0]/attempt ship/build[0]/attempt/coder ship/build[0]/attempt/verify "+
		"ship/build[1]/attempt ship/build[1]/attempt/coder ship/build[1]/attempt/coder ship/build[1]/attempt/verify ship/build[1]/attempt/verify "+
		"ship/checks ship/checks/review ship/checks/size ship/decide ship/decide/safe ship/planner")
}

func TestShipFeatureRunsFromItsScript(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		dir := example(t, "ship-feature")
		script, err := os.ReadFile(filepath.Join(dir, "model.script.jsonc"))
		must(t, err)
		s := c.newSession(dir, "")
		turn, err := s.send("Slugs and titles", &runnerv1.SendMessageRequest{ModelScript: string(script)})
		must(t, err)
		c.respond(turn.GetId(), "ship/decide/safe", "approve")
		equal(t, "output", string(c.await(turn.GetId()).Output), `{"released":["slug.mjs","title.mjs"]}`)
	})
}
