package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestAHogFailsOnceAndItsNeighboursComplete(t *testing.T) {
	t.Parallel()
	// Memory is judged at the default GOGC.
	c := own(t, startDev, map[string]string{"GOGC": "", "TRESTLE_MEMORY": "1536MiB", "TRESTLE_MAX_PROCESSES": "200"})
	stop, before := newCheckpoint(t), peakMiB(t, c.Dev.PID())
	ordinary := newPkg(t, "", stop.waiter())
	c.ok("deploy", ordinary.Dir)
	var neighbours []string
	for range 8 {
		neighbours = append(neighbours, c.start(ordinary.Slug))
		receive(t, "a neighbour at work", stop.Reached)
	}
	const small, hang = `"resources": {"memory": "200MiB", "disk": "32MiB"},`, `; sleep 60")`
	for _, hog := range []struct {
		job
		code, says string
	}{
		{job{body: `for (const kept = []; kept.length < 100; await sleep(1)) kept.push(Buffer.alloc(16 << 20, 1)); await sleep(20000)`}, "OUT_OF_MEMORY", "limit is 768 MiB"},
		{job{descriptor: small, body: `await shell("head -c 300M /dev/zero >/dev/shm/a` + hang}, "OUT_OF_MEMORY", "limit is 200 MiB"},
		{job{descriptor: `"env": {"NODE_OPTIONS": "--max-old-space-size=32"},`, body: `for (const kept = []; ; ) kept.push({ a: [kept.length] })`}, "OUT_OF_MEMORY", "heap"},
		{job{descriptor: small, body: `await shell("exec 3>$TMPDIR/a; rm $TMPDIR/a; head -c 200M /dev/zero >&3` + hang}, "OUT_OF_DISK", "limit is 32 MiB"},
		{job{descriptor: `"resources": {"memory": "1GiB"},`}, "LIMIT_EXCEEDED", "--max-run-memory"},
		{job{
			define: `export default Agent({ id: "a", instructions: "work" }).use(sandbox({ resources: { memory: "64MiB" } })).build();`,
			script: `{"version": 1, "agents": [{"replies": [{"toolCalls": [{"name": "bash", "input": {"command": "head -c 200M /dev/zero >/dev/shm/a; sleep 60"}}]}]}]}`,
		}, "OUT_OF_MEMORY", "the sandbox used"},
	} {
		equal(t, "attempts", c.play(t, hog.job).failed(hog.code, hog.says).run.GetAttempt(), 1)
	}

	// It stops at 2,000 processes by itself, so that a fault here cannot take the machine down.
	bomb := c.play(t, job{body: `return (await shell("b() { [ $1 = 0 ] || { b $(($1-1)) & b $(($1-1)) & }; sleep 5; }; b 9", { timeoutMs: 3000 })).stderr.includes("fork")`})
	if os.Geteuid() == 0 { // The kernel lets root have any number.
		bomb.failed("LIMIT_EXCEEDED", "--max-processes")
	} else {
		bomb.returned("true")
	}

	const flood = `let bytes = 0;
		await Promise.all(Array.from({ length: %d }, async (_, i) => { const { stdout } = await shell("yes " + i + " | head -c 15M"); bytes += stdout.length; }));
		return bytes >> 20;`
	c.play(t, job{body: fmt.Sprintf(flood, 20)}).returned("300")
	equal(t, "attempts", c.play(t, job{body: fmt.Sprintf(flood, 40)}).failed("LIMIT_EXCEEDED", "journal").run.GetAttempt(), 1)
	if grown := peakMiB(t, c.Dev.PID()) - before; grown > 600 {
		t.Errorf("the server's memory grew by %d MiB", grown)
	}
	stop.Open()
	for _, id := range neighbours {
		equal(t, "a neighbour's attempt", string(c.await(id).Output), "1")
	}
}

func TestRunsAreAdmittedByWhatTheyUse(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, map[string]string{"TRESTLE_SLOTS": "2", "TRESTLE_MAX_WAITING": "1"})
	quick := newPkg(t, "", echo)
	c.ok("deploy", quick.Dir)

	// Agents that wait for their model hold no slot.
	thinking, answer := make(chan struct{}, 4), make(chan struct{})
	m := newModel(t, fakemodel.Anthropic, func(fakemodel.Request) fakemodel.Reply {
		thinking <- struct{}{}
		select {
		case <-answer:
		case <-t.Context().Done():
		}
		return fakemodel.Text("done")
	})
	slow := newPkg(t, "", m.withModel(jobImports)+`export default () => agent("think")`)
	c.ok("deploy", slow.Dir)
	for range cap(thinking) {
		c.start(slow.Slug)
		receive(t, "one more agent at its model", thinking)
	}
	equal(t, "a run beside them", c.output(quick.Slug, "--input", "1"), "1")
	close(answer)

	// At --max-waiting, only the workflow that waits is held back.
	asks := newPkg(t, "", `import { humanInput } from "@trestle/sdk"; export default () => humanInput({ prompt: "?", key: "k", input: { kind: "text" } })`)
	c.ok("deploy", asks.Dir)
	c.awaitStatus(c.start(asks.Slug), "awaiting_input")
	c.awaitWorkers("the worker is full of waiting runs", func(w []*runnerv1.Worker) bool {
		return strings.Contains(w[0].GetInfo().GetBusyReason(), "--max-waiting")
	})
	equal(t, "a run beside that", c.output(quick.Slug, "--input", "2"), "2") // It also uses up the claim that was open.
	held := c.start(asks.Slug)
	c.awaitRun(held, "says why it waits", func(r *runnerv1.Run) bool { return strings.Contains(r.GetQueuedReason(), "--max-waiting of 1") })
}

func TestARunWithNoBudgetStops(t *testing.T) {
	t.Parallel()
	r := alone(t).with("TRESTLE_MAX_COMPUTE", "300ms").run(newPkg(t, "", `export default () => { for (;;); }`).Dir)
	matches(t, r.Error.Code+" "+r.Error.Hint, "^BUDGET_EXCEEDED .*max_compute_seconds")
}

func TestAnAgentReachesAPrivateHostOnlyOnceItIsListed(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		url := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "internal") }))
		entry := strings.Replace(url, "http://127.0.0.1", "localhost", 1)
		line := fmt.Sprintf(`"egress": {"level": "full", "allow": [%q]}`, entry)
		script := fmt.Sprintf(`{"version": 1, "agents": [{"replies": [{"toolCalls": [{"name": "bash", "input": {"command": "curl -s %s"}}]}, {"text": "done"}]}]}`, url)
		for _, j := range []job{
			{body: fmt.Sprintf(`if ((await shell("curl -s %s")).stdout === "internal") return agent("work")`, url)},
			{define: `export default Agent({ id: "a", instructions: "work" }).use(sandbox({ network: { preset: "open" } })).build();`},
		} {
			for descriptor, want := range map[string]string{"": "add " + line + " to the descriptor", line + ",": "stdout:\ninternal"} {
				j.descriptor, j.script = descriptor, script
				var result string
				for _, e := range c.play(t, j).returned(`"done"`).events {
					result += e.GetToolCallResult().GetText()
				}
				matches(t, result, regexp.QuoteMeta(want))
			}
		}
	})
}
