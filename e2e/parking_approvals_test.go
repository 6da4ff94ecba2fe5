package e2e

import (
	"path/filepath"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

func scriptOf(t *testing.T, replies string) string {
	return filepath.Join(writeFiles(t, "script.json", `{"version": 1, "agents": [{"replies": [`+replies+`, {"text": "done"}]}]}`), "script.json")
}

func parkedAtAPolicysQuestions(t *testing.T, c *client, _ *ledger) {
	script := scriptOf(t, `{"toolCalls": [{"name": "bash", "input": {"command": "echo one"}}]}`)
	const agent = `Agent({ id: "a" }).use(sandbox())`
	for source, keys := range map[string][]string{
		agent: {"bash"},
		agent + `.after("step", ({ toolCalls }) => ({ approve: toolCalls.map(({ id }) => ({ id, prompt: "ok?" })) }))`: {"bash", "bash"},
		`Chain({ id: "c", steps: [node("pay", () => 1)] })`:                                                            {"pay"},
	} {
		flow := newPkg(t, "", defineImports+"export default "+source)
		c.ok("policy", "ask", "*", "--workflow", flow.Slug)
		id := c.start(flow.Dir, "--script", script)
		for _, key := range keys {
			c.awaitGate(id, key)
			c.awaitRun(id, "it is parked", (*runnerv1.Run).GetParked)
			c.decide(id, key, "approve")
		}
		equal(t, source, c.await(id).Status, "completed")
	}
}

func notParkedWithAJob(t *testing.T, c *client, _ *ledger) {
	const job = `{"toolCalls": [{"name": "bash", "input": {"command": "echo up; sleep 300", "background": `
	flow := newPkg(t, "", defineImports+`export default Agent({ id: "a" }).use(sandbox({ idle: "1s" }))`)
	c.ok("policy", "ask", "bash", "--workflow", flow.Slug)
	id := c.start(flow.Dir, "--script", scriptOf(t, job+`"start"}}]},`+job+`"read", "timeoutMs": 1}}]},`+job+`"stop"}}]},`+job+`"read"}}]}`))
	c.decide(id, "bash", "approve")
	c.awaitRun(id, "it says why it is not parked", func(r *runnerv1.Run) bool { return r.GetTroubles().GetNotParked() != "" })
	time.Sleep(1200 * time.Millisecond) // The sandbox's idle time passes, of which there is no sign.
	c.decide(id, "bash", "approve")
	c.decide(id, "bash", "approve")
	c.awaitRun(id, "it is parked once the job is stopped", (*runnerv1.Run).GetParked)
	c.decide(id, "bash", "deny")
	equal(t, "the run", c.await(id).Status, "completed")
	var results string
	for _, e := range c.events(id) {
		results += e.GetToolCallResult().GetText()
	}
	matches(t, results, `(?s)is running\].*is running\].*is stopped\]`)
}
