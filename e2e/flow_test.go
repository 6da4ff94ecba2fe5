package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestFlowsGiveTheirOutputs(t *testing.T) {
	onRaceDev(t, func(t *testing.T, c *client) {
		for name, test := range map[string]struct{ define, input, want string }{
			"all builders and slots": {`const add = node("add", (n) => n + 1), echo = node("echo", (x) => x);
				export default Chain({ id: "all", steps: [
					add,
					Parallel({ id: "both", branches: { z: add, a: Switch({ id: "pick", on: (n) => "n" + n, cases: { n1: echo }, default: node("other", (n) => "<" + n) }) } }),
					Map({ id: "none", over: () => [], each: echo }),
					Map({ id: "items", over: () => [30, 0], each: { run: node("slow", (x) => pause(x.value).then(() => x)), input: ({ value, index, input }) => ({ value, index, input }) } }),
					{ id: "last", run: echo, input: ({ input, results }) => ({ input, results }) },
				] });`, "1",
				`{"input":1,"results":{"add":2,"both":{"z":3,"a":"<2"},"items":[{"value":30,"index":0,"input":[]},{"value":0,"index":1,"input":[]}],"none":[]}}`},
			"a loop": {`export default Loop({ id: "grow", run: node("double", (n) => n * 2),
				verify: ({ input, output, iteration }, ctx) => output > 10 ? { pass: true, data: [input, iteration, typeof ctx.step] } : { pass: false, feedback: "small" },
				decide: ({ output, verdict, history }) => verdict.pass ? { output: [verdict.data, history] } : { input: output } });`, "3",
				`[[3,2,"function"],[{"iteration":1,"output":6,"verdict":{"pass":false,"feedback":"small"}}]]`},
			"eight at once, nested too": {`let now = 0, most = 0, full; const filled = new Promise((done) => full = done), five = () => [1, 2, 3, 4, 5];
				const work = node("work", async () => { most = Math.max(most, ++now); if (now === 8) full(); await filled; await pause(10); now--; });
				export default Chain({ id: "wide", steps: [Map({ id: "outer", over: five, each: Map({ id: "inner", over: five, each: work }) }), node("most", () => most)] });`, "", "8"},
			"a step's writes outlast a pause": {`export default Chain({ id: "c", steps: [node("t", async (_, ctx) => {
				await ctx.step("outer", () => ctx.step("inner", () => ctx.state.set("k", 1)));
				const again = await (await import("@trestle/sdk")).step("same", () => 2);
				await ctx.sleep(1);
				return [ctx.state.entries(), again]; })] });`, "", `[[["k",1]],2]`},
			"state, files and finished nodes outlast a crash": {`export default Chain({ id: "again", steps: [
				node("first", (_, ctx) => { ctx.state.set("at", attempt()); fs.appendFileSync("log", "first;"); }),
				node("cut", async (_, ctx) => { const key = await ctx.step("key", () => ctx.idempotencyKey); crash();
					return [ctx.state.get("at"), fs.readFileSync("log", "utf8"), ctx.redelivery, key === ctx.idempotencyKey]; }, { effects: "idempotent" }),
			] });`, "", `[1,"first;",true,true]`},
		} {
			t.Run(name, func(t *testing.T) { c.play(t, job{define: test.define, input: test.input}).returned(test.want) })
		}
	})
}

func TestFlowsFailWithACodeAndAPath(t *testing.T) {
	t.Parallel()
	c := sharedDev(t)
	// One package, as each build starts Node.
	cases := []struct{ node, code, says, path string }{
		{`node("t", () => { throw new ToolError("card.declined", "no funds"); })`, "card.declined", "no funds", ""},
		{`node("t", () => { throw new Error("plain"); })`, "tool.execution-failed", "src/index.ts", ""},
		{`node("t", () => ({ kind: "denied", reason: "closed" }))`, "tool.denied", "closed", ""},
		{`node("t", () => 1, { input: { type: "number" } })`, "tool.invalid-arguments", "want number", ""},
		{`node("t", () => 1, { output: { type: "string" } })`, "tool.invalid-output", "want string", ""},
		{`node("t", () => secrets.get("KEY"))`, "tool.invalid-output", "holds the secret KEY", ""},
		{`node("t", async (_, ctx) => ctx.state.set("k", await secrets.get("KEY")))`, "tool.invalid-output", "the state holds the secret KEY", ""},
		{`node("t", (_, ctx) => ctx.waitFor("never", { timeout: 20 }))`, "tool.wait-timeout", "never", ""},
		{`node("t", (_, ctx) => ctx.step("s", async () => { await pause(1); await ctx.approve("?"); }))`, "tool.invalid-context-call", "within ctx.step()", ""},
		{`node("t", (_, ctx) => ctx.ask("?", { options: [1, 2] }))`, "tool.invalid-context-call", "lists of strings", ""},
		{`Agent({ id: "b" }).before("turn", async () => ({ state: { k: await secrets.get("KEY") } }))`, "agent.failed", "holds the secret KEY", ""},
		{`Switch({ id: "s", on: () => "x", cases: { y: one } })`, "switch.no-match", `"x"`, ""},
		{`Switch({ id: "s", on: () => 1, cases: { y: one } })`, "fn.failed", "must return a string", ""},
		{`Chain({ id: "c", steps: [one], inputSchema: { type: "number" } })`, "workflow.invalid-input", "must be a number", ""},
		{`Chain({ id: "c", steps: [one], inputSchema: { type: "string" }, outputSchema: { "~standard": { validate: (n) => ({ issues: [{ message: n + " is odd" }] }) } } })`, "workflow.invalid-output", "1 is odd", ""},
		{`Chain({ id: "c", steps: [one], inputSchema: { "~standard": { validate: () => ({ issues: [{ message: "expected date" }] }) } } })`, "workflow.invalid-input", "checks the value as JSON", ""},
		{`Map({ id: "m", over: () => "x", each: one })`, "map.not-a-list", "must return an array", ""},
		{`Map({ id: "m", over: () => Array(1001).fill(0), each: one })`, "map.too-many-items", "1001", ""},
		{`Map({ id: "m", over: () => [0], each: { run: one, input: () => { throw new Error("bad slot"); } } })`, "fn.failed", "bad slot", "[0]/one"},
		{`Map({ id: "m", over: () => [0, 1, 2], each: node("t", async (n) => { if (n === 1) await pause(5); if (n) throw new Error("item " + n); }) })`, "tool.execution-failed", "item 1", "[1]/t"},
		{`Parallel({ id: "p", branches: { slow: node("slow", () => new Promise(() => {})), bad: node("bad", () => { throw new Error("first"); }) } })`, "tool.execution-failed", "first", "/bad"},
		{`Loop({ id: "l", run: one, verify: () => ({ pass: false }), decide: () => ({ output: 1 }) })`, "loop.verify-failed", "feedback", "/verify"},
		{`Loop({ id: "l", run: one, verify: pass, decide: () => { throw new Error("enough"); } })`, "loop.stopped", "enough", ""},
		{`Loop({ id: "l", run: one, verify: pass, decide: () => ({}) })`, "loop.stopped", "{ output }", ""},
		{`Loop({ id: "l", run: one, verify: pass, decide: () => ({ input: 1, agent: {} }) })`, "loop.invalid-agent", "is none", ""},
		{`Loop({ id: "l", run: one, verify: pass, decide: () => ({ input: 1 }) })`, "loop.too-many-iterations", "100", ""},
		{`Agent({ id: "a" })`, "agent.failed", "MODEL_UNRESOLVED", ""},
	}
	source := `const one = node("one", () => 1), pass = () => ({ pass: true }); export default Switch({ id: "all", on: (key) => key, cases: {`
	for i, test := range cases {
		source += fmt.Sprintf("\nc%d: %s,", i, test.node)
	}
	environment, flow := unique("environment"), newPkg(t, grantKey, defineImports+source+"} });")
	c.ok("environments", "create", environment)
	c.ok("secrets", "set", "KEY", "--value", "hunter2-hunter2", "--environment", environment)
	c.ok("deploy", flow.Dir)
	for i, test := range cases {
		out := c.try("run", flow.Slug, "--input", fmt.Sprintf(`"c%d"`, i), "--environment", environment, "--json")
		e := decode[struct {
			Error struct{ Code, Message, Hint, Stack, Path string }
		}](t, out.Stdout).Error
		if path := fmt.Sprint("all/c", i, test.path); e.Code != test.code || e.Path != path || !strings.Contains(e.Message+e.Hint+e.Stack, test.says) || !strings.Contains(out.Stderr, "node: "+path) {
			t.Errorf("%s: want %s with %q at %s, got %+v", test.node, test.code, test.says, path, e)
		}
	}
}

func TestAFlowNodeThatWasCutOffAsksAPerson(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		play := func(answer string) *played {
			return c.play(t, job{
				define:    `export default Chain({ id: "pay", steps: [node("charge", (_, ctx) => { crash(); return ctx.redelivery; })] });`,
				meanwhile: func(id string) { c.respond(id, "pay/charge", answer) },
			})
		}
		play("retry").returned("true")
		play("fail").failed("tool.outcome-unknown", "interrupted")
	})
}

func TestARetryOfAFlowGoesOnAtTheNodeThatFailed(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		p := c.play(t, job{define: `export default Chain({ id: "c", steps: [node("first", (_, ctx) => ctx.executionId),
			node("second", async (first, ctx) => {
				const key = await ctx.step("charge", () => [ctx.idempotencyKey, ctx.executionId]);
				if (first === ctx.executionId) throw new Error("not yet");
				return key[0] === ctx.idempotencyKey && key[1] === first && ctx.redelivery && first;
			})] });`}).failed("tool.execution-failed", "not yet")
		again := decode[run](t, c.ok("runs", "retry", p.run.GetId(), "--json"))
		equal(t, "the first run's node", string(c.await(again.ID).Output), `"`+p.run.GetId()+`"`)
	})
}

func TestNoToolBeginsOnceABranchHasFailed(t *testing.T) {
	t.Parallel()
	p := sharedDev(t).play(t, job{define: `let fails; const failed = new Promise((done) => fails = done);
		export default Parallel({ id: "p", branches: {
			a: Chain({ id: "a", steps: [node("wait", () => failed.then(() => pause(25))), node("pay", () => console.log("paid"))] }),
			b: node("b", () => { fails(); throw new Error("fraud"); }) } });`}).failed("tool.execution-failed", "fraud")
	equal(t, "log", p.log(), "")
}

func TestCheckDrawsAFlow(t *testing.T) {
	t.Parallel()
	c, dir := alone(t), example(t, "ship-feature")
	matches(t, c.ok("check", dir), `(?s)ship-feature is valid.*\nship \(chain\)\n├─ planner \(agent\)\n├─ build \(map\)\n│  └─ attempt \(loop\)\n.*└─ risky \(tool hold\)$`)
	matches(t, c.ok("check", dir, "--mermaid"), `^flowchart TD\n  subgraph n1\["ship \(chain\)"\]`)
	matches(t, c.fails("check", example(t, "hello"), "--mermaid"), "is a program")
	matches(t, c.fails("check", declared(t, `export default Chain({ id: "a/b", steps: [] });`)), "workflow.invalid-path-part", "chain.empty-steps")
	matches(t, c.fails("check", declared(t, `export default Agent({ id: "a" }).use(sandbox({ resources: { cpus: 2 } }));`)), "resources.cpus")
}
