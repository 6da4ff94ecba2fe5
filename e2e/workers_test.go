package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

type listedWorker struct {
	Info       struct{ ID, Name, Pool string }
	Online     bool
	ActiveRuns int
}

func (c *client) workers() []listedWorker {
	return decode[[]listedWorker](c.t, c.ok("workers", "--json"))
}

// selfHosted starts a worker that has only the gateway's address and a token,
// and returns its ID once it is online.
func (c *client) selfHosted(flags ...string) (*process, string) {
	c.t.Helper()
	name := unique("machine")
	p := c.with("TRESTLE_TOKEN", c.ok("workers", "token", name)).spawn("",
		append([]string{"worker", "--self-hosted", "--worker-name", name, "--work-dir", c.t.TempDir(), "--warm-processes", "0"}, flags...)...)
	var id string
	c.awaitWorkers("the worker is online", func(workers []*runnerv1.Worker) bool {
		for _, w := range workers {
			if w.GetInfo().GetName() == name {
				id = w.GetInfo().GetId()
			}
		}
		return id != ""
	})
	return p, id
}

func inPool(pool string) string {
	return fmt.Sprintf(`"runs_on": {"kind": "self-hosted", "pool": %q}`, pool)
}

func TestARunWaitsForAWorkerThatFitsAndSaysSo(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		pool := unique("pool")
		m := newModel(t, fakemodel.Anthropic, fakemodel.Steps(fakemodel.Text("through the gateway")))
		flow := newPkg(t, fmt.Sprintf(`"runs_on": {"kind": "self-hosted", "pool": %q, "labels": ["gpu", "eu"]}, "container": {"image": "tools:1"}`, pool),
			m.withModel(`import { agent } from "@trestle/sdk"; export default () => agent("hi", { ...MODEL })`))
		c.selfHosted("--pool", pool, "--labels", "gpu", "--image", "tools:1")
		c.selfHosted("--pool", pool, "--labels", "gpu,eu")
		first, second := c.start(flow.Dir), c.start(flow.Slug)
		matches(t, c.show(first).QueuedReason, `trestle worker --pool "`+pool+`" --labels "eu,gpu" --image "tools:1"`)

		once, _ := c.selfHosted("--pool", pool, "--labels", "eu,gpu,more", "--image", "tools:1", "--once")
		equal(t, "the exit code of --once", once.wait().Code, 0)
		equal(t, "the first run", string(c.show(first).Output), `"through the gateway"`)
		matches(t, c.show(second).QueuedReason, "no worker online")
		c.ok("cancel", second)
		equal(t, "a queued run's cancel", kinds(c.events(second)), "queued cancelled")
	})
}

func TestASpareWorkerForOneRunExits(t *testing.T) {
	t.Parallel()
	spare, _ := sharedDev(t).selfHosted("--pool", unique("pool"), "--once", "--idle-timeout", "1s")
	out := spare.wait()
	equal(t, "its exit code", out.Code, 0)
	matches(t, out.Stderr, "no run came")
}

func TestWithNoServerARunForAnotherWorkerSaysSo(t *testing.T) {
	t.Parallel()
	matches(t, alone(t).fails("run", newPkg(t, inPool("gpu"), echo).Dir), `stays queued: .*--pool "gpu"`, "trestle dev")
}

func TestSlotsBoundAWorkerAndRemovingItMovesItsRuns(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		pool, stop := unique("pool"), newCheckpoint(t)
		flow := newPkg(t, inPool(pool), stop.waiter())
		ids := []string{c.start(flow.Dir), c.start(flow.Slug), c.start(flow.Slug)}
		removed, id := c.selfHosted("--pool", pool, "--slots", "2", "--max-runs", "2")
		receive(t, "the first program", stop.Reached)
		receive(t, "the second program", stop.Reached)
		if third := c.show(ids[2]); third.Status != "queued" || third.QueuedReason == "" {
			t.Errorf("the third run = %+v", third)
		}

		listed := func() bool {
			return slices.ContainsFunc(c.workers(), func(w listedWorker) bool { return w.Info.ID == id })
		}
		equal(t, "the worker is listed", listed(), true)
		c.ok("workers", "remove", id, "--yes")
		if out := removed.wait(); out.Code == 0 || !strings.Contains(out.Stderr, "revoked") {
			t.Errorf("the removed worker exited with %d:\n%s", out.Code, out.Stderr)
		}
		if listed() {
			t.Error("the removed worker is listed")
		}
		stop.Open()
		c.selfHosted("--pool", pool)
		for i, attempt := range []string{"2", "2", "1"} {
			equal(t, "the attempt that completed", string(c.await(ids[i]).Output), attempt)
		}
	})
}

func TestAWorkerWithAWrongTokenSaysSo(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		matches(t, c.fails("worker", "--self-hosted", "--work-dir", t.TempDir()), "needs a worker token")
		matches(t, c.fails("worker", "--self-hosted", "--work-dir", t.TempDir(), "--token", "trestle_worker_WRONG"), "unknown or has been revoked")
	})
}

func TestASelfHostedParentGivesAChildALargeInput(t *testing.T) {
	t.Parallel()
	c, pool := sharedDev(t), unique("pool")
	child := newPkg(t, "", program(`return input.length;`))
	c.ok("deploy", child.Dir)
	c.selfHosted("--pool", pool)
	parent := newPkg(t, inPool(pool), program(`return workflows.call("`+child.Slug+`", "x".repeat(5 << 20));`))
	equal(t, "what the child got", c.output(parent.Dir), "5242880")
}
