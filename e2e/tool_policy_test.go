package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// decide answers the next question about a tool, and returns its prompt.
func (c *client) decide(id, tool, answer string) string {
	c.t.Helper()
	asked := c.awaitGate(id, tool)
	c.ok("respond", id, tool, "--value", answer)
	return asked.Prompt
}

func TestApprovalCoversAnyToolAndOutlastsACrash(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		stop := newCheckpoint(t)
		p := c.play(t, job{body: resumable(fmt.Sprintf(`
			const paid = [], pay = tool("pay", ({ usd }) => { paid.push(usd); return "paid"; });
			fresh(() => fetch(%q)).then(() => crash());
			await agent("work", { tools: [pay], approval: { bash: true, run_code: false, pay: ({ usd }) => usd > 10 && "Pay " + usd + "?" } });
			return [paid, cat("log"), await agent("work", { approval: { Bash: true } }).catch((e) => e.code)];`, stop.URL)),
			model: cast{
				"work": {
					fakemodel.Call("pay", `{"usd":5}`), fakemodel.Call("pay", `{"usd":500}`),
					{ToolCalls: []fakemodel.ToolCall{{Name: "bash", Input: `{"command":"echo first >>log"}`}, {Name: "pay", Input: `{"usd":6}`}}},
					fakemodel.Call("run_code", `{"code":"await tools.bash({ command: 'echo code >>log' })"}`),
					fakemodel.Call("subagent", `{"prompt":"helper"}`), fakemodel.Text("done"),
				},
				"helper": {callBash("echo helper >>log"), fakemodel.Text("done")},
			}.answer,
			meanwhile: func(id string) {
				equal(t, "the function's question", c.decide(id, "pay", "deny"), "Pay 500?\n\npay {\"usd\":500}")
				c.awaitGate(id, "bash")
				stop.Open()
				c.awaitRun(id, "asks again", func(r *runnerv1.Run) bool { return r.GetAttempt() == 2 && statusOf(r) == "awaiting_input" })
				matches(t, c.decide(id, "bash", "approve"), "echo first")
				matches(t, c.decide(id, "bash", "approve"), "echo code")
				matches(t, c.decide(id, "bash", "deny"), "echo helper")
			},
		}).returned(`[[5,6],"first\ncode\n","VALIDATION"]`)
		matches(t, resultsOf(p.requests[2])[0], "^true .*denied.*a person did not approve it")
		matches(t, c.ok("audit", "--limit", "1000"), "key:\\w+ +tool.deny +"+p.run.GetId()+" pay", "key:\\w+ +tool.approve +"+p.run.GetId()+" bash")
	})
}

func TestAnOrgsPolicyHoldsForEveryKindOfWorkflow(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		script := filepath.Join(writeFiles(t, "script.json", `{"version": 1, "agents": [{"replies": [
			{"toolCalls": [{"name": "write", "input": {"path": "a", "content": "b"}}]},
			{"toolCalls": [{"name": "bash", "input": {"command": "touch ran"}}]}, {"text": "done"}]}]}`), "script.json")
		for _, source := range []string{
			`import { agent } from "@trestle/sdk"; export default () => agent("work", { approval: { bash: false, write: false } });`,
			defineImports + `export default Agent({ id: "a", instructions: "work" }).use(sandbox()).build();`,
		} {
			flow := newPkg(t, "", source)
			c.ok("policy", "deny", "*", "--workflow", flow.Slug)
			c.ok("policy", "ask", "write", "--workflow", flow.Slug, "--environment", "base")
			matches(t, c.try("policy", "allow", "bsh", "--workflow", flow.Slug).Stderr, "no built-in tool is named bsh.*did you mean bash")
			id := c.start(flow.Dir, "--script", script)
			matches(t, c.decide(id, "write", "approve"), `org's policy[^{]*write \{"path": ?"a"`)
			equal(t, "the run", c.await(id).Status, "completed")
			matches(t, kinds(c.events(id)), "tool_call_result .*tool_call_error")
			matches(t, c.ok("audit", "--limit", "1000"), "run:"+id+" +tool.deny +"+flow.Slug+" bash", "policy.ask +tool=write workflow="+flow.Slug)
			matches(t, c.ok("policy"), "ask +write +"+flow.Slug+" +@base")
			c.ok("policy", "delete", "*", "--workflow", flow.Slug)
			matches(t, c.fails("policy", "delete", "*", "--workflow", flow.Slug), "there is no rule")
		}
	})
}
