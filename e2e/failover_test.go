package e2e

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
	"github.com/trestle-run/trestle/internal/testkit/mesh"
)

const shortLease = 5 * time.Second

var quickFailover = map[string]string{"TRESTLE_LEASE": shortLease.String(), "TRESTLE_DRAIN_DELAY": "0s", "TRESTLE_DRAIN_TIMEOUT": "2s"}

// busyWorker is the mesh's worker that holds the only active run.
func (c *client) busyWorker() *mesh.Process {
	c.t.Helper()
	for _, w := range c.workers() {
		for _, p := range c.Mesh.Processes("worker") {
			if w.ActiveRuns > 0 && w.Info.Name == p.Name {
				return p
			}
		}
	}
	c.t.Fatal("no worker is busy")
	return nil
}

// The steps share one mesh, and each leaves it whole.
func TestTheMeshOutlivesItsParts(t *testing.T) {
	t.Parallel()
	shared := own(t, startMesh, quickFailover)
	m := shared.Mesh
	// step gives its test a run that is at a checkpoint, with a command waiting for it.
	step := func(name string, wantAttempt int, test func(t *testing.T, c *client, stop checkpoint)) {
		t.Run(name, func(t *testing.T) {
			c, stop := shared.client(t), newCheckpoint(t)
			waiting := c.spawn("", "run", newPkg(t, "", stop.waiter()).Dir, "--json")
			receive(t, "the first attempt", stop.Reached)
			test(t, c, stop)
			stop.Open()
			out := waiting.wait()
			r := decode[run](t, out.Stdout)
			if string(r.Output) != fmt.Sprint(wantAttempt) || r.Attempt != wantAttempt {
				t.Fatalf("want attempt %d to complete:\n%s%s", wantAttempt, out.Stdout, out.Stderr)
			}
			// A later attempt says that it resumes only if the start of the request had been stored.
			matches(t, kinds(c.events(r.ID)), fmt.Sprintf("^queued pending running (queued pending (notice )?running ){%d}request output completed$", wantAttempt-1))
		})
	}

	t.Run("an agent runs no tool twice when agentloop dies", func(t *testing.T) { agentloopDies(t, shared.client(t)) })
	step("a dead worker's run moves", 2, func(t *testing.T, c *client, stop checkpoint) {
		dead := c.busyWorker()
		eventually(t, "the run is running", func() bool { return c.ok("runs", "--status", "running", "--json") != "[]" })
		dead.Kill()
		receive(t, "the program to die with its worker", stop.Left)
		receive(t, "the second attempt", stop.Reached)
		must(t, dead.Start())
	})
	step("a frozen worker is fenced and kills its program", 2, func(t *testing.T, c *client, stop checkpoint) {
		frozen := c.busyWorker()
		eventually(t, "the run is running", func() bool { return c.ok("runs", "--status", "running", "--json") != "[]" })
		must(t, frozen.Signal(syscall.SIGSTOP))
		receive(t, "the second attempt", stop.Reached)
		must(t, frozen.Signal(syscall.SIGCONT))
		receive(t, "the first program's end", stop.Left)
	})
	step("a stopping worker gives its run back", 2, func(t *testing.T, c *client, stop checkpoint) {
		stopping := c.busyWorker()
		must(t, stopping.Stop())
		receive(t, "the second attempt", stop.Reached)
		must(t, stopping.Start())
	})
	step("Redis is flushed, then gone", 1, func(t *testing.T, c *client, _ checkpoint) {
		must(t, m.Redis.Flush())
		m.Redis.Kill()
		equal(t, "a run without Redis", c.output(newPkg(t, "", echo).Dir, "--input", "7"), "7")
		must(t, m.Redis.Start())
	})
	step("every runner is away for longer than a lease", 1, func(t *testing.T, _ *client, _ checkpoint) {
		for _, p := range m.Processes("runner") {
			p.Kill()
		}
		time.Sleep(shortLease + time.Second) // The length of the outage is the point.
		for _, p := range m.Processes("runner") {
			must(t, p.Start())
		}
		time.Sleep(shortLease / 5) // Two rounds of a reaper that did not hold off.
	})
	step("PostgreSQL restarts", 1, func(t *testing.T, _ *client, _ checkpoint) {
		must(t, errors.Join(m.Postgres.Stop(), m.Postgres.Start()))
	})
	step("every service restarts in turn", 1, func(t *testing.T, _ *client, _ checkpoint) {
		for _, p := range m.All() {
			if p.Addr != "" {
				must(t, errors.Join(p.Stop(), p.Start()))
			}
		}
	})

	t.Run("a waiting StartRun and an agent outlive their replicas", func(t *testing.T) {
		c, stop := shared.client(t), newCheckpoint(t)
		llm := newModel(t, fakemodel.OpenAI, fakemodel.Steps(fakemodel.Call("pause", "{}"), fakemodel.Text("done")))
		flow := newPkg(t, "", llm.withModel(`import { agent } from "@trestle/sdk";
			const pause = { name: "pause", description: "Waits.", inputSchema: { type: "object" }, execute: async () => { await fetch("`+stop.URL+`"); } };
			export default () => agent("go", { ...MODEL, tools: [pause] });`))
		eventually(t, "the gateway answers again", func() bool { return c.try("deploy", flow.Dir).Code == 0 })
		ctx, conn := c.api()
		answered := make(chan string, 1)
		go func() {
			resp, err := runnerv1.NewRunServiceClient(conn).StartRun(ctx, &runnerv1.StartRunRequest{Workflow: flow.Slug, Wait: true})
			answered <- fmt.Sprint(resp.GetRun().GetOutputJson(), " ", resp.GetRun().GetAttempt(), " ", err)
		}()
		receive(t, "the tool", stop.Reached)
		for _, p := range append(m.Processes("agentloop"), m.Processes("runner")...) {
			p.Kill()
			must(t, p.Start())
		}
		stop.Open()
		equal(t, "output, attempt and error", receive(t, "the answer", answered), `"done" 1 <nil>`)
		equal(t, "model calls", len(llm.Requests()), 2)
		equal(t, "more calls of the tool", len(stop.Reached), 0)
		equal(t, "runs", len(decode[[]run](t, c.ok("runs", "--workflow", flow.Slug, "--json"))), 1)
	})
}

func TestARunOutlivesTrestleDev(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]os.Signal{"killed": os.Kill, "stopped": syscall.SIGTERM} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, stop := own(t, startDev, quickFailover), newCheckpoint(t)
			waiting := c.spawn("", "run", newPkg(t, "", stop.waiter()).Dir)
			receive(t, "the first attempt", stop.Reached)
			must(t, c.Dev.Signal(signal))
			receive(t, "the server's end", c.Dev.Exited())
			receive(t, "the program's end", stop.Left)
			stop.Open()
			must(t, c.Dev.Start())
			out := waiting.wait()
			equal(t, "the attempt that completed", out.Stdout, "2\n")
			matches(t, out.Stderr, "Attempt 1 ended")
		})
	}
}
