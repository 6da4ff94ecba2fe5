package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// The steps share a site, on which a turn that waits soon parks.
func TestDeclarativeWorkflows(t *testing.T) {
	t.Parallel()
	type step struct {
		name string
		test func(*testing.T, *routed)
	}
	ofTheWorker := []step{
		{"tools", declaredTools}, {"hooks", declaredHooks}, {"bad hooks", badHooks}, {"subagents", declaredSubagents},
		{"loops", loopsOfAgents}, {"sandbox", declaredSandbox}, {"plugin", declaredPlugin}, {"retried hooks", retriedHooks},
		{"steered flow", steeredFlow},
	}
	// These store sessions, park runs, or kill workers.
	ofTheBackEnds := []step{
		{"mcp", declaredServers}, {"sessions", sessionsOfTurns}, {"pauses", parkedPauses}, {"workspaces", parkedWorkspaces},
		{"budgets", flowsAtTheirBudgets}, {"support-agent", supportAgent}, {"ship-feature", shipFeature}, {"steered turns", steeredTurns},
	}
	take := func(t *testing.T, start starter, steps []step) {
		r := ownRouted(t, start, map[string]string{"TRESTLE_PARK_AFTER": "700ms", "TRESTLE_LEASE": shortLease.String()})
		for _, step := range steps {
			t.Run(step.name, func(t *testing.T) {
				r.client = r.site.client(t)
				step.test(t, r)
			})
		}
	}
	t.Run("worker", func(t *testing.T) { take(t, startRaceDev, ofTheWorker) })
	t.Run("dev", func(t *testing.T) { take(t, startDev, ofTheBackEnds) })
	t.Run("mesh", func(t *testing.T) { take(t, startMesh, ofTheBackEnds) })
}

var say = fakemodel.Text

func declaredTools(t *testing.T, r *routed) {
	p := r.play(t, job{input: `{"a":"<b>"}`, descriptor: grantKey, secrets: map[string]string{"KEY": "hunter2-hunter2"}, define: `
		export default Agent({ id: "a", instructions: ["One.", "Two."], outputSchema: { type: "object", required: ["n"] }, tools: [
			fn("slow", async (_, ctx) => { await pause(30); ctx.state.set("k", "slow"); ctx.progress("half", { at: 1 }); return [ctx.agent, ctx.session.id === ctx.turnId]; }),
			fn("fast", (_, ctx) => { ctx.state.set("k", "fast"); return secrets.get("KEY"); }),
			fn("typed", () => 1, { input: { type: "object", required: ["x"] } }), fn("own", () => { throw new ToolError("own.code", "why"); }),
			fn("peek", (_, ctx) => ctx.state.get("k")), fn("cut", () => crash()), fn("again", (_, ctx) => (crash(2), ctx.redelivery), { effects: "read" }),
		] });`},
		callAll("slow", "{}", "fast", "{}", "typed", "{}", "own", "{}", "nope", "{}"), fakemodel.Call("cut", "{}"), fakemodel.Call("again", "{}"),
		fakemodel.Call("peek", "{}"), say("```json\n{\"n\": 1}\n```")).returned(`{"n":1}`).paidFor(5).rebuildsItsRequests(r.client)
	equal(t, "instructions", p.requests[0].System, "One.\n\nTwo.")
	matches(t, p.requests[0].Prompt(), `^\{"a":"<b>"\}\n\nGive your final answer`)
	matches(t, p.results(1), `^\[\{"id":"a","path":"a"\},true\] \| \[redacted:KEY\] \| .*"tool.invalid-arguments".* \| \{"kind":"failed","code":"own.code","message":"why"\} \| .*"tool.unknown"`)
	matches(t, p.results(2), "tool.outcome-unknown")
	equal(t, "a read that was cut off", p.results(3), "true")
	equal(t, "the last write in call order", p.results(4), "fast")
	equal(t, "progress events", p.count("tool_progress"), 1)

	r.play(t, job{define: `export default Agent({ id: "a", outputSchema: { type: "object" } });`}, say("prose")).failed("output.invalid", "not valid JSON").paidFor(1)
	r.answer(counting())
	r.client.play(t, job{define: `export default Agent({ id: "a" }).after("turn", () => ({ retry: "again" }));`}).failed("agent.too-many-steps", "100")
}

func declaredHooks(t *testing.T, r *routed) {
	p := r.play(t, job{input: `"hi"`, define: `const a = fn("a", () => "ran a"), b = fn("b", () => "ran b"), c = fn("c", () => "ran c");
		export default Agent({ id: "x", tools: [a] })
			.use(capability({ id: "one", tools: [b], before: { turn: () => ({ active: false, instructions: ["One."] }) },
				after: { step: ({ toolCalls, step }) => step === 1 ? { deny: [{ id: toolCalls[0].id, reason: "not a" }] } : {} } }))
			.use(capability({ id: "two", tools: [c], before: { step: ({ step, state }) => ({ instructions: ["Step " + step + state.seen] }) } }))
			.before("turn", ({ input, messages }) => { console.log("turn hook"); return { state: { seen: input + messages.length } }; })
			.before("step", ({ step }) => ({ capabilities: step ? { one: true } : {}, tools: { c: step > 0 } }))
			.after("step", ({ toolCalls, step, attempt, text }) =>
				step === 0 ? { retry: "think first" } : step === 1 ? { approve: toolCalls.map(({ id, name }) => ({ id, prompt: "Run " + name + "?" })) } :
				step === 2 ? { text: "replaced " + attempt } : {})
			.after("turn", ({ text, attempt }) => attempt === 0 ? { retry: "saw " + text } : { text: text.toUpperCase() });`,
		meanwhile: func(id string) {
			equal(t, "prompt", r.awaitGate(id, "b").Prompt, "Run b?")
			r.awaitParked(id, "awaiting_input")
			r.respond(id, "b", "approve")
			r.respond(id, "c", "deny")
		}},
		fakemodel.Call("a", "{}"), callAll("a", "{}", "b", "{}", "c", "{}"), fakemodel.Call("a", `{"x":1}`), say("done")).returned(`"DONE"`).paidFor(4)
	equal(t, "the first step", fmt.Sprint(p.requests[0].Tools, p.requests[0].System), "[a]One.\n\nStep 0hi1")
	equal(t, "the second step", fmt.Sprint(p.requests[1].Tools, p.requests[1].System), "[a b c]One.\n\nStep 1hi1")
	equal(t, "a retry", p.results(1), `{"kind":"denied","reason":"think first"}`)
	equal(t, "rulings", p.results(2), `{"kind":"denied","reason":"not a"} | ran b | {"kind":"denied","reason":"a person did not approve it"}`)
	last := p.requests[3]
	equal(t, "a replaced reply", fmt.Sprint(last.Messages[len(last.Messages)-2].Text, last.Messages[len(last.Messages)-2].ToolCalls, last.Last().Text), "replaced 1[]saw replaced 1")
	equal(t, "log", p.log(), "turn hook\n")
	p.rebuildsItsRequests(r.client)
	transcript := r.ok("runs", p.run.GetId(), "--transcript", "x")
	matches(t, transcript, `(?s)Step 2hi1.*request 3.*## Taken back.*last 1 message\..*replaced 1`)
	equal(t, "replies taken back, by the two hooks and not by parking", strings.Count(transcript, "## Taken back"), 2)
	equal(t, "failures", strings.Count(transcript, "## Failed"), 0)
}

func badHooks(t *testing.T, r *routed) {
	r.answer(counting())
	s := r.newSession(declared(t, `let given; const hook = (key) => ({ input }) => { given = input ? JSON.parse(input) : given; if (given.throws === key) throw new Error("thrown"); return given[key]; };
		export default Agent({ id: "SLUG", tools: [fn("a", () => 1)] }).use(capability({ id: "c", before: { turn: hook("c") } }))
			.before("turn", hook("own")).after("step", hook("step")).after("turn", hook("turn"));`), "")
	for given, want := range map[string][2]string{
		`{"own": {"block": "no"}, "c": {"typo": 1}}`: {"dynamics.blocked", "no"},
		`{"throws": "c"}`:                                  {"dynamics.blocked", "thrown"},
		`{"own": {"active": false}}`:                       {"configuration.invalid", "only for a capability"},
		`{"own": {"tools": {"b": false}}}`:                 {"configuration.invalid", `the tool "b"`},
		`{"own": {"instructions": "text"}}`:                {"configuration.invalid", "before a turn"},
		`{"c": {"tools": {"a": false}}}`:                   {"configuration.invalid", "another capability"},
		`{"c": {"capabilities": {"agent": false}}}`:        {"configuration.invalid", "only the agent's own"},
		`{"step": {"deny": [{"id": "x", "reason": "r"}]}}`: {"configuration.invalid", `the call "x"`},
		`{"turn": {"output": 1}}`:                          {"configuration.invalid", "outputSchema"},
	} {
		s.say(given).failed(want[0], want[1])
	}
}

func declaredSubagents(t *testing.T, r *routed) {
	requests := r.answer(cast{
		"go":   {callAll("kid", `{"task":"who"}`, "kid", `{"task":"ask"}`, "kid", `{"task":"fail"}`, "kid", `{"task":""}`, "kid", `{"task":"mute"}`, "kid", `{"task":"hush"}`), say("end")},
		"who":  {fakemodel.Call("who", "{}")},
		"ask":  {fakemodel.Call("ask", "{}")},
		"fail": {say("my last words")},
		"mute": {say(" "), say(" "), say(" ")},
		"hush": {say("erase me")},
	}.answer)
	r.client.play(t, job{input: `"go"`, define: `const kid = Agent({ id: "kid", description: "Helps.", tools: [
			fn("who", (_, ctx) => [ctx.agent.path, typeof ctx.agent.delegationId, ctx.state.entries().length]), fn("ask", (_, ctx) => ctx.ask("?")) ] })
			.after("turn", ({ text }) => text.startsWith("my") ? { block: "stop" } : text === "erase me" ? { text: "" } : {});
		export default Agent({ id: "boss", tools: [kid] }).before("turn", () => ({ state: { own: 1 } }));`}).returned(`"end"`)
	all := requests()
	matches(t, (&played{t: t, requests: all}).results(len(all)-1),
		`^saw \["boss/kid","string",0\] \| .*delegation.interaction-unsupported.* \| .*delegation.failed.*stop.*my last words.* \| .*tool.invalid-arguments.*`+
			` \| .*delegation.failed.*was empty 3 times.* \| .*delegation.empty-output`)
}

func loopsOfAgents(t *testing.T, r *routed) {
	loop := `const writer = Agent({ id: "writer", instructions: "Write.", tools: [fn("a", () => 1), fn("b", () => 1)] });
		const judge = Agent({ id: "judge", outputSchema: { type: "object", properties: { pass: { type: "boolean" }, feedback: { type: "string" } } } });
		export default Loop({ id: "l", run: writer, verify: judge,
			decide: ({ output, verdict, agent }) => verdict.pass ? { output } : { input: verdict.feedback, agent: %s } });`
	p := r.play(t, job{input: `"a poem"`, define: fmt.Sprintf(loop, `withoutTools(withInstructions(agent, "Rhyme."), ["a"])`)},
		say("first"), say(`{"pass":false,"feedback":"dull"}`), say("second"), say(`{"pass":true}`)).returned(`"second"`)
	matches(t, p.requests[3].Prompt(), `^\{"task":"a poem","response":"second","iteration":2\}`)
	equal(t, "the verifier's history", len(p.requests[3].Messages), 1)
	second := p.requests[2]
	equal(t, "the writer's history", fmt.Sprint(second.Messages[1].Text, second.Last().Text, second.Tools), "firstdull[b]")
	matches(t, second.System, "Rhyme.")
	equal(t, "loop events", fmt.Sprint(p.count("loop_verified"), p.count("loop_decided")), "2 2")
	r.play(t, job{define: fmt.Sprintf(loop, `{ ...agent, id: "other" }`)}, say("first"), say(`{"pass":false,"feedback":"dull"}`)).failed("loop.invalid-agent", "keep its id")

	p = r.play(t, job{define: fmt.Sprintf(loop, "agent")}, say("first"), say(`{"pass":false}`), say(`{"pass":true}`)).failed("loop.verify-failed", "feedback")
	equal(t, "a retry, which asks the verifier again", r.ok("runs", "retry", p.run.GetId()), `"first"`)
}

func declaredSandbox(t *testing.T, r *routed) {
	var reached atomic.Bool
	host := serveHTTP(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
	s := r.newSession(declared(t, `export default Agent({ id: "SLUG", tools: [fn("peek", (_, ctx) => ctx.sandbox.read({ path: "kept" }))] })
		.use(sandbox({ network: { preset: "open" } })).use(skills("know"));`,
		"know/tea/SKILL.md", "\ufeff---\r\nname: tea\r\ndescription: Brewing.\r\n---\r\nBoil.\r\n", "know/tea/more/times.txt", "3 minutes", "know/tea/cup.bin", "\x00\x01"), "")
	requests := r.answer(fakemodel.Sequence(
		callBash(`echo one > kept; node -e 'fetch("`+host+`").catch(() => console.log("unreachable"))'`), say("1"),
		callAll("peek", "{}", "load_skill", `{"name":"tea"}`, "read_skill_resource", `{"name":"tea","path":"more/times.txt"}`, "read_skill_resource", `{"name":"tea","path":"../../index.ts"}`), say("2")))
	s.say("write").returned(`"1"`)
	p := s.say("read").returned(`"2"`)
	p.requests = requests()
	equal(t, "tools", fmt.Sprint(p.requests[0].Tools), "[peek read write edit grep glob bash load_skill read_skill_resource]")
	matches(t, p.requests[0].System, "- tea: Brewing.")
	matches(t, p.results(1), "unreachable")
	equal(t, "the host was reached", reached.Load(), false)
	matches(t, p.results(3), `(?s)one.* \| \{"content":"Boil.\\n","directory":"/\S+/know/tea","name":"tea","notes":.*,"resources":\["more/times.txt"\]\} \| .*"3 minutes".* \| .*skill.unknown_resource`)
}

func declaredServers(t *testing.T, r *routed) {
	var handler atomic.Pointer[mcp.StreamableHTTPHandler]
	handler.Store(mcp.NewStreamableHTTPHandler(toolServer("!", &mcp.Tool{Name: "old"}, &mcp.Tool{Name: "fail"}, &mcp.Tool{Name: "clash"}), nil))
	url := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/moved" {
			http.Redirect(w, req, "/", http.StatusTemporaryRedirect)
			return
		}
		handler.Load().ServeHTTP(w, req)
	}))
	const schemas = `{"$schema": "https://agent-plugins.org/schemas/1.0.0/`
	s := r.newSession(declared(t, fmt.Sprintf(`export default Agent({ id: "SLUG", tools: [fn("s__clash", () => 1)] }).use(plugin("kit"))
		.use(mcp({ s: { name: "s", type: "streamable-http", url: %q }, moved: { name: "moved", type: "streamable-http", url: "%[1]s/moved" } }));`, url),
		"kit/plugin.json", schemas+`plugin.schema.json", "name": "kit"}`,
		"kit/mcp.json", schemas+`mcp.schema.json", "mcpServers": {"local": {"type": "stdio", "command": "node", "args": ["${PLUGIN_ROOT}/server.cjs"]}}}`,
		"kit/server.cjs", `require("readline").createInterface({ input: process.stdin }).on("line", (line) => { const { id, method, params } = JSON.parse(line);
			const result = { initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "s", version: "1" } },
				"tools/list": { tools: [{ name: "where", inputSchema: { type: "object" } }] },
				"tools/call": { content: [{ type: "text", text: "prose" }], structuredContent: { dir: require("path").basename(process.cwd()) } } }[method];
			if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result })); });`), "")
	equal(t, "the snapshot before a turn", s.get().GetSession().GetMcpSnapshotJson(), "")
	requests := r.answer(fakemodel.Sequence(callAll("s__old", "{}", "s__fail", "{}", "local__where", "{}"), say("1"), say("2")))
	p := s.say("one").returned(`"1"`)
	handler.Store(mcp.NewStreamableHTTPHandler(toolServer("!", &mcp.Tool{Name: "new"}), nil))
	s.say("two").returned(`"2"`)
	p.requests = requests()
	equal(t, "results", p.results(1), `old! | {"kind":"failed","code":"mcp.tool","message":"fail!"} | {"dir":"kit"}`)
	equal(t, "the tools of a later turn", fmt.Sprint(p.requests[2].Tools), "[s__clash local__where s__fail s__old]")
	session := s.get().GetSession()
	matches(t, session.GetMcpSnapshotJson(), `^\{"snapshotSchemaVersion":1,"manifestHash":"\w+","mcpTools":\[\{"capabilityId":"kit","serverName":"local","serverToolName":"where","name":"local__where"`)
	matches(t, session.GetMcpDiagnosticsJson(), `"serverName":"moved".*redirect`, "s__clash is left out")
}

func sessionsOfTurns(t *testing.T, r *routed) {
	requests := r.answer(counting())
	source := `export default Agent({ id: "` + unique("talk") + `" })
		.before("turn", ({ state, info }) => ({ state: { n: (state.n ?? 0) + 1 }, instructions: [info.user + " VERSION " + (state.n ?? 0)] }))
		.after("step", ({ text }) => text === "answer 2" ? { block: "not that" } : {});`
	s := r.newSession(declared(t, source), `{"user":"u1"}`)
	first, err := s.send("one", &runnerv1.SendMessageRequest{RequestId: "r1", Wait: true})
	must(t, err)
	repeated, err := s.send("one", &runnerv1.SendMessageRequest{RequestId: "r1", Wait: true})
	must(t, err)
	equal(t, "a repeat", repeated.GetId()+repeated.GetOutputJson(), first.GetId()+`"answer 1"`)
	_, err = s.send("other", &runnerv1.SendMessageRequest{RequestId: "r1"})
	equal(t, "another body is a conflict", fault.Is(err, fault.Conflict), true)

	r.ok("deploy", declared(t, strings.ReplaceAll(source, "VERSION", "NEWER")))
	s.say("two").failed("dynamics.blocked", "not that")
	out := r.spawn("\ufeffthree\r\n\r\n", "chat", "--session", s.id).wait()
	equal(t, "chat's output", out.Stdout, "\"answer 3\"\n")
	last := requests()[2]
	equal(t, "what a failed turn leaves", fmt.Sprint(last.System, len(last.Messages), last.Last().Text), "u1 VERSION 13three")
	fourth := s.say("four")
	fourth.requests = requests()[3:]
	fourth.rebuildsItsRequests(r.client)
	matches(t, r.ok("runs", fourth.run.GetId(), "--transcript"), "## Assistant \\(from an earlier turn\\)\n\n```text\nanswer 3", "## User\n\n```text\nfour")

	_, err = s.DeleteSession(s.ctx, &runnerv1.DeleteSessionRequest{Id: s.id})
	must(t, err)
	matches(t, r.fails("chat", "--session", s.id), "there is no session")
	matches(t, r.fails("chat", example(t, "hello")), "program")
}

func parkedPauses(t *testing.T, r *routed) {
	s := r.newSession(declared(t, `const waits = node("waits", async (_, ctx) => {
			const first = await ctx.step("once", () => { fs.appendFileSync("log", "once;"); return attempt(); });
			await ctx.sleep("1.5s");
			const [answer, paid] = [await ctx.ask("How many?"), await ctx.waitFor("paid", { match: { order: 7 } })];
			await ctx.approve("Go on?");
			return [first, attempt() >= 4, answer, paid, ctx.resume.approved, fs.readFileSync("log", "utf8")];
		});
		export default Chain({ id: "SLUG", steps: [waits, Map({ id: "all", over: (got) => Array(10).fill(got), each: node("ok", (x) => x, { approval: true }) }), node("first", (all) => all[0])] });`), "")
	turn, err := s.send("go", new(runnerv1.SendMessageRequest))
	must(t, err)
	id := turn.GetId()
	equal(t, "question", r.awaitGate(id, "").Prompt, "How many?")
	r.awaitParked(id, "awaiting_input")
	_, err = s.send("more", new(runnerv1.SendMessageRequest))
	equal(t, "a message during a turn is a conflict", fault.Is(err, fault.Conflict), true)
	r.respond(id, "", `{"n": 2}`)
	r.awaitGate(id, "event:paid")
	r.awaitParked(id, "awaiting_input")
	for i, payload := range []string{`{"order":8}`, `{"order":7,"sum":5}`} {
		resp, err := s.SendEvent(s.ctx, &runnerv1.SendEventRequest{Id: s.id, Event: "paid", PayloadJson: payload})
		must(t, err)
		equal(t, "woken by "+payload, int(resp.GetWoken()), i)
	}
	r.respond(id, "", "Approve")
	// More than may work at once, as a node that has paused makes room.
	eventually(t, "all ten ask", func() bool { return len(s.get().GetPending()) == 10 })
	for _, g := range s.get().GetPending() {
		r.ok("respond", id, g.GetKey(), "--value", "approve")
	}
	equal(t, "output", string(r.await(id).Output), `[1,true,{"n":2},{"order":7,"sum":5},true,"once;"]`)
	ended := (&played{events: r.events(id)}).ended()
	equal(t, "nodes that ended, each once", fmt.Sprint(len(ended), len(slices.Compact(slices.Sorted(slices.Values(ended))))), "14 14")

	turn, err = s.send("again", new(runnerv1.SendMessageRequest))
	must(t, err)
	r.awaitGate(turn.GetId(), "")
	r.awaitParked(turn.GetId(), "awaiting_input")
	r.ok("cancel", turn.GetId())
	r.awaitStatus(turn.GetId(), "cancelled")
	equal(t, "open questions", len(s.get().GetPending()), 0)
}

func parkedWorkspaces(t *testing.T, r *routed) {
	flow := newPkg(t, `"workspace": {"persist": ["keep"]}`, defineImports+`export default Chain({ id: "c", steps: [
		node("write", (name) => { fs.mkdirSync("keep", { recursive: true }); fs.writeFileSync("keep/" + name, ""); fs.writeFileSync("own", name); return name; }),
		node("list", () => [fs.readFileSync("own", "utf8"), ...fs.readdirSync("keep")].join(), { approval: (name) => name === "one" })] });`)
	id := r.start(flow.Dir, "--input", `"one"`)
	r.awaitParked(id, "awaiting_input")
	equal(t, "a run meanwhile", r.output(flow.Slug, "--input", `"two"`), `"two,one,two"`)
	r.respond(id, "", "approve")
	equal(t, "the run that woke", string(r.await(id).Output), `"one,one,two"`)
	equal(t, "a later run", r.output(flow.Slug, "--input", `"zero"`), `"zero,one,two,zero"`)
	forked := r.ok("runs", "fork", id, "--from", "c/write", "--yes", "--no-wait")
	r.awaitParked(forked, "awaiting_input")
	r.respond(forked, "", "approve")
	equal(t, "a fork, which has the files that the run first had", string(r.await(forked).Output), `"one,one"`)
}
