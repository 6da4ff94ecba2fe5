package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func onEachWire(t *testing.T, test func(*testing.T, *client, fakemodel.Wire)) {
	onDev(t, eachWire(test))
}

func eachWire(test func(*testing.T, *client, fakemodel.Wire)) func(*testing.T, *client) {
	return func(t *testing.T, c *client) {
		for _, wire := range fakemodel.Wires {
			t.Run(string(wire), func(t *testing.T) { test(t, c, wire) })
		}
	}
}

func resultsOf(r fakemodel.Request) (texts []string) {
	for _, result := range r.Last().ToolResults {
		texts = append(texts, fmt.Sprintf("%v %s", result.IsError, result.Text))
	}
	return texts
}

func TestAgentTools(t *testing.T) {
	onRaceDev(t, eachWire(func(t *testing.T, c *client, wire fakemodel.Wire) {
		// The two calls of meet end only if they run at once.
		p := c.play(t, job{wire: wire, body: `fs.writeFileSync("note.txt", "high tide");
			let first; const meet = ({ n }) => first ? (first(), { n }) : new Promise((r) => (first = () => r({ n })));
			const tool = (name, execute) => ({ name, description: name, inputSchema: { type: "object" }, execute });
			const answer = await agent("Work.", { name: "worker", tools: [tool("meet", meet), tool("sink", () => { throw new Error("sunk") })] });
			return [answer, fs.readFileSync("made.txt", "utf8"), (await usage.get()).tokens.spent]`,
			model: fakemodel.Steps(fakemodel.Reply{Text: "Starting.", ToolCalls: []fakemodel.ToolCall{
				{Name: "meet", Input: `{"n":1}`}, {Name: "meet", Input: `{"n":2}`}, {Name: "sink", Input: `{}`}, {Name: "nope", Input: `{}`},
				{Name: "read", Input: `{"path":"note.txt"}`}, {Name: "bash", Input: `{"command":"printf made | tee made.txt"}`},
			}}, fakemodel.Text("Done.")),
		}).returned(`["Done.","made",240]`)
		got := resultsOf(p.requests[1])
		for i, want := range [][2]string{{"false", `{"n":1}`}, {"false", `{"n":2}`}, {"true", "sunk"}, {"true", `"nope"`}, {"false", "high tide"}, {"false", "exit code 0"}} {
			if !strings.HasPrefix(got[i], want[0]) || !strings.Contains(got[i], want[1]) {
				t.Errorf("result %d is %q, want %q", i, got[i], want)
			}
		}
		for kind, want := range map[string]int{
			"turn_started": 1, "text_start": 2, "text_end": 2, "tool_call_start": 6, "tool_call_input_complete": 6, "tool_call_executing": 5,
			"tool_call_result": 4, "tool_call_error": 2, "model_call_ended": 2, "turn_ended": 1,
		} {
			if p.count(kind) != want {
				t.Errorf("%d %s events, want %d", p.count(kind), kind, want)
			}
		}
		var live string
		for _, e := range p.events {
			live += e.GetToolOutputDelta().GetText()
		}
		equal(t, "the live output of a quick command", live, "")
		for _, e := range p.events {
			if (e.GetChannel() == runnerv1.Channel_CHANNEL_AGENT) != (e.GetAgentId() == "agent-1" && e.GetAgentName() == "worker") {
				t.Errorf("wrong agent on %v", e)
			}
		}
		if usage := p.run.GetUsage(); usage.GetModelCalls() != 2 || usage.GetOutputTokens() != 40 || !strings.Contains(p.requests[0].System, "note.txt") {
			t.Errorf("usage %v, system prompt %q", usage, p.requests[0].System)
		}
	}))
}

func TestAgentSkillsAndConventions(t *testing.T) {
	onEachWire(t, func(t *testing.T, c *client, wire fakemodel.Wire) {
		p := c.play(t, job{wire: wire,
			files: map[string]string{"AGENTS.md": "Package rule.", "skills/tides/SKILL.md": "---\ndescription: Reads tide tables.\n---\nAdd six hours."},
			body:  `fs.writeFileSync("AGENTS.md", "Workspace rule."); return agent("When?", { skills: ["tides"], builtins: "read-only" })`,
			model: fakemodel.Steps(fakemodel.Call("skill", `{"name":"tides"}`), fakemodel.Text("Noon.")),
		}).returned(`"Noon."`)
		first := p.requests[0]
		rest := first.System
		for _, want := range []string{`source="workflow"`, "Package rule.", `source="workspace"`, "Workspace rule.", "Reads tide tables.", "<env>"} {
			var found bool
			if _, rest, found = strings.Cut(rest, want); !found {
				t.Fatalf("%q is missing or out of order in %q", want, first.System)
			}
		}
		if strings.Contains(string(first.Body), "six hours") || !strings.HasSuffix(strings.Join(resultsOf(p.requests[1]), "|"), "]\n\nAdd six hours.") {
			t.Errorf("the skill's body came early, or as %q", resultsOf(p.requests[1]))
		}
		if !slices.Equal(first.Tools, []string{"read", "ls", "grep", "glob", "clock", "todo", "webfetch", "skill"}) {
			t.Errorf("tools: %q", first.Tools)
		}
	})
}

func TestAgentOptions(t *testing.T) {
	onEachWire(t, func(t *testing.T, c *client, wire fakemodel.Wire) {
		p := c.play(t, job{wire: wire, body: `fs.mkdirSync("sub"); fs.writeFileSync("sub/inner.txt", "");
			return agent("Count.", { cwd: "sub", builtins: ["ls"], maxIterations: 1,
				schema: { type: "object", properties: { n: { type: "number" } }, required: ["n"] } })`,
			model: fakemodel.Steps(fakemodel.Call("ls", `{}`), fakemodel.Text(`{"n":"one"}`), fakemodel.Text(`{"n":1}`)),
		}).returned(`{"n":1}`)
		first, second := p.requests[0], p.requests[1]
		if !slices.Equal(first.Tools, []string{"ls"}) || len(second.Tools) > 0 || !strings.Contains(resultsOf(second)[0], "inner.txt") {
			t.Errorf("tools %q, then %q; results %q", first.Tools, second.Tools, resultsOf(second))
		}
		if strings.Contains(string(first.Body), "AGENTS.md") {
			t.Error("the request mentions AGENTS.md, and there is none")
		}
	})
}

func TestAgentRefusesBadOptionsBeforeAnyModelCall(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		p := c.play(t, job{model: fakemodel.Sequence(), body: `const tool = { name: "read", description: "", inputSchema: {}, execute() {} };
		const cases = [
			[{ builtins: ["teleport"] }, "UNSUPPORTED", "teleport"], [{ skills: ["absent"] }, "VALIDATION", "absent"],
			[{ cwd: "nowhere" }, "VALIDATION", "nowhere"], [{ cwd: ".." }, "VALIDATION", "outside"], [{ colour: 1 }, "VALIDATION", "colour"],
			[{ tools: [tool] }, "VALIDATION", "read"], [{ tools: [{ ...tool, name: "list", inputSchema: { type: "array" } }] }, "VALIDATION", "list"],
			[{ schema: { type: "nonsense" } }, "VALIDATION", "schema"], [{ name: "x".repeat(201) }, "VALIDATION", "name"],
			[{ memory: "../out" }, "VALIDATION", "memory"], [{ mcp: [{}] }, "VALIDATION", "MCP"], [{ provider: "nobody" }, "MODEL_UNRESOLVED", "nobody"],
		];
		const wrong = [];
		for (const [options, code, word] of cases) {
			const error = await agent("Go.", options).catch((e) => e);
			if (!(error instanceof HostError) || error.code !== code || !error.message.includes(word)) wrong.push([word, error.code, error.message]);
		}
		return wrong`}).returned(`[]`)
		if len(p.requests) > 0 {
			t.Errorf("%d model calls", len(p.requests))
		}
	})
}

func TestAgentDropsAReplyThatBroke(t *testing.T) {
	onEachWire(t, func(t *testing.T, c *client, wire fakemodel.Wire) {
		p := c.play(t, job{wire: wire, body: `return agent("Go.")`,
			model: fakemodel.Sequence(fakemodel.Reply{Text: "Half of", Break: fakemodel.BreakClose}, fakemodel.Text("Whole.")),
		}).returned(`"Whole."`)
		if p.count("turn_reset") != 1 || p.count("model_call_ended") != 1 {
			t.Errorf("events: %v", p.events)
		}
	})
}

func TestAgentEndsWithItsCancelledRun(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		p := c.play(t, job{cancelAt: "ready", model: fakemodel.Steps(fakemodel.Call("wait", `{}`)), body: `
		await agent("Go.", { tools: [{ name: "wait", description: "", inputSchema: {}, execute: () => new Promise(() => console.log("ready")) }] })`})
		cancelled := slices.ContainsFunc(p.events, func(e *runnerv1.Event) bool { return e.GetTurnEnded().GetReason() == "cancelled" })
		if !cancelled || !strings.HasSuffix(p.lifecycle(), "cancelled") || len(p.requests) != 1 {
			t.Errorf("%d model calls; events: %v", len(p.requests), p.events)
		}
	})
}

func TestAgentsFollowAScriptInOrder(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		p := c.play(t, job{
			body:   `return parallel([() => agent("Go."), () => agent("Go."), () => agent("Go.").catch((e) => e.code)])`,
			script: `{"version": 1, "agents": [{"replies": [{"toolCalls": [{"name": "ls"}]}, {"text": "one"}]}, {"replies": [{"text": "two"}]}]}`,
		}).returned(`["one","two","MODEL_UNRESOLVED"]`)
		if !slices.ContainsFunc(p.events, func(e *runnerv1.Event) bool { return strings.Contains(e.GetNotice().GetText(), "scripted") }) {
			t.Error("no notice says that the replies are scripted")
		}
	})
}

// agentloopDies is a step of TestTheMeshOutlivesItsParts.
func agentloopDies(t *testing.T, c *client) {
	stop := newCheckpoint(t)
	m := newModel(t, fakemodel.Anthropic, fakemodel.Steps(fakemodel.Call("wait", `{}`), fakemodel.Text("Done.")))
	id := c.start(newPkg(t, "", m.withModel(`import { agent } from "@trestle/sdk";
		let calls = 0;
		const wait = { name: "wait", description: "", inputSchema: {}, execute: () => fetch("`+stop.URL+`").then(() => ++calls) };
		export default async (_, { attempt }) => [await agent("Go.", { ...MODEL, tools: [wait] }), calls, attempt];`)).Dir)
	receive(t, "the tool", stop.Reached)
	for _, p := range c.Mesh.Processes("agentloop") {
		p.Kill()
	}
	stop.Open()
	must(t, c.Mesh.Process("agentloop", 0).Start())
	equal(t, "the output", strings.Join(strings.Fields(string(c.await(id).Output)), ""), `["Done.",1,1]`)
	equal(t, "model calls", len(m.Requests()), 2)
	must(t, c.Mesh.Process("agentloop", 1).Start())
}
