package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func (p *played) asked(prompt string) []fakemodel.Request {
	return slices.DeleteFunc(slices.Clone(p.requests), func(r fakemodel.Request) bool { return r.Prompt() != prompt })
}

func TestSubagents(t *testing.T) {
	onRaceDev(t, func(t *testing.T, c *client) {
		done := fakemodel.Text("done")
		t.Run("equipment", func(t *testing.T) {
			// The two calls of meet end only if both subagents work at once.
			p := c.play(t, job{files: map[string]string{"skills/tides/SKILL.md": "Tides."}, body: resumable(`fs.mkdirSync("sub");
				let first; const meet = tool("meet", () => first ? first() : new Promise((r) => (first = r)), "read");
				await agent("lead", { cwd: "sub", memory: "mine", skills: ["tides"], humanInput: true, builtins: ["ls", "bash", "subagent"], tools: [meet] });
				return [cat("sub/made"), (await usage.get()).tokens.spent];`), model: cast{
				"lead": {callAll("subagent", `{"prompt": "wide", "name": "scout"}`, "subagent", `{"prompt": "narrow", "tools": ["meet"], "memory": "theirs"}`,
					"subagent", `{"prompt": "greedy", "tools": ["write"]}`, "subagent", `{"prompt": "nosy", "memory": "mine/inner"}`,
					"subagent", `{"prompt": "lost", "provider": "nobody"}`), done},
				"wide":   {callAll("meet", "{}", "bash", `{"command": "printf x > made"}`), fakemodel.Text("from wide")},
				"narrow": {fakemodel.Call("meet", "{}"), fakemodel.Text("from narrow")},
			}.answer}).returned(`["x",720]`)
			matches(t, strings.Join(resultsOf(p.asked("lead")[1]), "\n"),
				`^false from wide\nfalse from narrow\ntrue .*"write"; choose from \[ls, bash, meet\]\ntrue .*cannot share your memory.*\ntrue .*nobody`)
			equal(t, "the first one's tools", strings.Join(p.asked("wide")[0].Tools, " "), "ls bash meet")
			equal(t, "the second one's tools", strings.Join(p.asked("narrow")[0].Tools, " "), "memory_list memory_read memory_write meet")
			ids := map[string]bool{}
			for _, e := range p.events {
				if started := e.GetTurnStarted(); started != nil && started.GetPrompt() != "lead" {
					ids[e.GetAgentId()] = true
					equal(t, "the parent", started.GetParentAgentId(), "agent-1")
					equal(t, "it is named", e.GetAgentName() == "scout", started.GetPrompt() == "wide")
				}
			}
			equal(t, "their IDs", fmt.Sprint(ids), "map[agent-2:true agent-3:true agent-4:true]")
		})
		t.Run("one resumes at its last step, and a finished one fills the program's array again", func(t *testing.T) {
			p := c.play(t, job{body: resumable(`fs.mkdirSync("sub"); const found = [];
				await agent("lead", { cwd: "sub", tools: [trip, tool("add", ({ n }) => { found.push(n + cat("sub/log")); })] });
				crash(2);
				return [found, cat("sub/log"), cat("notes/fact")];`), model: cast{
				"lead": {fakemodel.Call("subagent", `{"prompt": "first", "memory": "notes"}`), fakemodel.Call("subagent", `{"prompt": "second"}`), done},
				"first": {callBash("printf a >> log"), fakemodel.Call("add", `{"n": 1}`),
					fakemodel.Call("memory_write", `{"path": "fact", "content": "known"}`), done},
				"second": {callBash("printf b >> log"), callTrip, fakemodel.Call("add", `{"n": 2}`), callBash("printf c >> log"), done},
			}.answer}).returned(`[["1a","2ab"],"abc","known"]`).paidFor(12)
			second := p.asked("second")
			equal(t, "the system prompt", second[2].System, second[1].System)
			for _, e := range p.events {
				if e.GetTurnStarted().GetPrompt() == "second" {
					equal(t, "its ID", e.GetAgentId(), "agent-3")
				}
			}
		})
	})
}

func runCode(code string, timeoutMs int) fakemodel.ToolCall {
	input, _ := json.Marshal(map[string]any{"code": code, "timeoutMs": timeoutMs})
	return fakemodel.ToolCall{Name: "run_code", Input: string(input)}
}

func TestRunCode(t *testing.T) {
	onRaceDev(t, func(t *testing.T, c *client) {
		const secret = "hunter2-hunter2"
		cases := []struct {
			code, want string
			timeoutMs  int
		}{
			{code: `await tools.write({ path: "a", content: "tide" }); console.error("so far"); return { got: /tide/.test(await tools.call("read", { path: "a" })) };`,
				want: `^false so far\n\{"got":true\}$`},
			{code: `await Promise.all([1, 2, 3].map((n) => tools.add({ n })));`, want: `^false \[The code printed and returned nothing`},
			{code: `return [...await tools.key()].reverse().join("") + Object.values(process.env).some((v) => v.includes("hunter"));`, want: `^false \]YEK:detcader\[false$`},
			{code: `await tools.read({ path: "absent" });`, want: `(?s)^false Error: read: .*absent.*The code failed`},
			{code: `await tools.call("subagent", { prompt: "x" });`, want: `no such tool; it can call read, write`},
			{code: `return (;`, want: `^false SyntaxError`},
			{code: `await new Promise(() => {});`, want: `can never happen`},
			{code: `for (;;);`, timeoutMs: 300, want: `timed out after 300ms`},
			{code: `tools.bash({ command: "sleep 600" }); setInterval(() => {}, 9); console.log("x".repeat(1e6)); return "the end";`, want: `(?s)^false x+\n\[\d+ bytes cut.*x\nthe end$`},
			{code: `(await import("node:fs")).writeSync(4, "noise\n"); await tools.ls();`, want: `^true .*descriptor 4`},
		}
		var reply fakemodel.Reply
		for _, test := range cases {
			if test.timeoutMs == 0 {
				test.timeoutMs = int(patience.Milliseconds())
			}
			reply.ToolCalls = append(reply.ToolCalls, runCode(test.code, test.timeoutMs))
		}
		p := c.play(t, job{
			descriptor: grantKey + `"env": {"KEY": "${{ secrets.KEY }}"},`, secrets: map[string]string{"KEY": secret},
			model: cast{"work": {reply, fakemodel.Text("done")}}.answer, body: resumable(`const found = [];
				await agent("work", { tools: [tool("add", ({ n }) => { found.push(n); }), tool("key", () => process.env.KEY)] });
				crash();
				return [found, cat("a")];`),
		}).returned(`[[1,2,3],"tide"]`).paidFor(2)
		for i, got := range resultsOf(p.requests[1]) {
			matches(t, got, cases[i].want)
			equal(t, "it is cut", len(got) < 60_500, true)
		}
	})
}
