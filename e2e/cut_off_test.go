package e2e

import (
	"archive/zip"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// cutOffData is the data directory that recordCutOff left with the first release's binary,
// killed in the middle of each kind of tool call. Never change it: its journals hold the
// keys and the records that every later worker must find and read.
const cutOffData = "testdata/cut-off/1.zip"

// mark() tells the test that a piece of code runs. hang() does too, and in a first attempt never returns.
const marking = `const mark = async (name) => (await fetch(process.env.MARKS + "/" + name), name);
const hang = async (name) => { await mark(name); if (globalThis[Symbol.for("trestle.host.v1")].context.attempt === 1) await new Promise((r) => setTimeout(r, 1e9)); return name; };
`

// "paying" marks within a step, since a tool that was cut off in a recorded request would go on.
const cutOffProgram = `import { agent, step } from "@trestle/sdk";` + marking + `
const tool = (name, effects, run = mark) => ({ name, description: name, inputSchema: { type: "object" }, effects, execute: () => run("program-" + name) });
export default () => agent("program", { builtins: ["write", "run_code", "subagent"], tools: [
	tool("fill"), tool("coded"), tool("paid", "write"), tool("paying", "write", (name) => step("pay", () => hang(name))), tool("reading", "read", hang),
] });`

const cutOffFlow = `import { Agent, Chain, Loop, Map, Parallel, Switch, tool } from "@trestle/sdk/define";` + marking + `
const node = (name, run, more) => tool({ name, input: {}, run, ...more });
const fn = (name, run, more) => tool({ name, input: { type: "object" }, run, ...more });
const helper = Agent({ id: "helper", description: "Helps.", tools: [fn("helping", () => mark("flow-helping"))] });
const clerk = Agent({ id: "clerk", tools: [helper, fn("paid", () => mark("flow-paid"), { approval: true }), fn("paying", () => hang("flow-paying")),
	fn("reading", () => hang("flow-reading"), { effects: "read" })] })
	.before("turn", async () => ({ instructions: [await mark("flow-before")] }))
	.after("step", async ({ toolCalls, step }) => (await mark("flow-after-" + step), { approve: toolCalls.filter((c) => c.name === "helper").map(({ id }) => ({ id })) }));
export default Chain({ id: "flow", steps: [
	Map({ id: "map", over: () => [1, 2], each: node("item", (n) => mark("flow-item-" + n)) }),
	Switch({ id: "switch", on: () => "a", cases: { a: { run: node("case", (v) => mark(v)), input: () => "flow-case" } } }),
	Loop({ id: "loop", run: node("round", () => mark("flow-round")), verify: async () => (await mark("flow-verify"), { pass: true }), decide: () => ({ output: "flow" }) }),
	Parallel({ id: "all", branches: {
		clerk,
		shipping: node("shipping", () => hang("flow-shipping")),
		asking: node("asking", async (_, ctx) => [await ctx.step("once", () => mark("flow-step")), await ctx.ask("First?"), await ctx.ask("Second?")]),
	} }),
] });`

// cutOffModel ends each conversation by repeating every result that it was given.
func cutOffModel(req fakemodel.Request) fakemodel.Reply {
	script := map[string][][]string{
		"program": {{"fill", "{}", "paid", "{}", "write", `{"path": "f", "content": "x"}`}, {"run_code", `{"code": "return tools.coded({})"}`, "subagent", `{"prompt": "sub"}`}, {"paying", "{}", "reading", "{}"}},
		"sub":     {{"fill", "{}"}},
		"flow":    {{"helper", `{"task": "help"}`}, {"paid", "{}"}, {"paying", "{}", "reading", "{}"}},
		"help":    {{"helping", "{}"}},
	}[req.Prompt()]
	var reply fakemodel.Reply
	if req.Step() < len(script) {
		for call := range slices.Chunk(script[req.Step()], 2) {
			reply.ToolCalls = append(reply.ToolCalls, fakemodel.Call(call[0], call[1]).ToolCalls...)
		}
		return reply
	}
	for _, m := range req.Messages {
		for _, result := range m.ToolResults {
			reply.Text += regexp.MustCompile(`(program|flow)-\w+|outcome.(is )?unknown`).FindString(result.Text) + ";"
		}
	}
	return reply
}

// marks lists the code that has run.
type marks struct {
	mu    sync.Mutex
	names []string
}

func (m *marks) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.names = append(m.names, r.URL.Path[1:])
}

func (m *marks) String() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return strings.Join(slices.Sorted(slices.Values(m.names)), " ")
}

func cutOffSite(t *testing.T, start starter) (*client, *fakemodel.Server, *marks) {
	model, ran := fakemodel.New(t, cutOffModel), new(marks)
	server := httptest.NewServer(ran)
	t.Cleanup(server.Close)
	c := own(t, start, map[string]string{"ANTHROPIC_BASE_URL": model.URL, "TRESTLE_MODEL": "anthropic/stored", "TRESTLE_LEASE": "2s"})
	c.ok("variables", "set", "MARKS", server.URL)
	return c, model, ran
}

func recordCutOff(t *testing.T) string {
	c, _, ran := cutOffSite(t, startDev)
	c.start(writeFiles(t, "workflow.jsonc", `{"slug": "program", "triggers": [{"kind": "manual"}]}`, "src/index.ts", cutOffProgram))
	flow := c.start(writeFiles(t, "index.ts", cutOffFlow))
	c.respond(flow, "flow/all/asking", "one")
	c.respond(flow, "helper", "approve")
	c.respond(flow, "paid", "approve")
	c.awaitGate(flow, "flow/all/asking")
	eventually(t, "five calls hang", func() bool {
		return len(regexp.MustCompile(`(pay|read|shipp)ing`).FindAllString(ran.String(), -1)) == 5
	})
	c.Dev.Kill()
	must(t, os.Remove(filepath.Join(c.Dev.DataDir, "server.json"))) // The copy is served on another port.
	return c.Dev.DataDir
}

func TestCallsThatWereLeftHalfDoneGoOn(t *testing.T) {
	t.Parallel()
	t.Run("by the first release", func(t *testing.T) {
		t.Parallel()
		files, err := zip.OpenReader(cutOffData)
		must(t, err)
		defer files.Close()
		finishCutOff(t, files)
	})
	t.Run("by this build", func(t *testing.T) {
		t.Parallel()
		finishCutOff(t, os.DirFS(recordCutOff(t)))
	})
}

// finishCutOff expects what the first release itself did with that data.
func finishCutOff(t *testing.T, data fs.FS) {
	c, model, ran := cutOffSite(t, func(dir string, extra map[string]string) (*site, error) {
		must(t, os.CopyFS(filepath.Join(dir, "data"), data))
		return startDev(dir, extra)
	})
	newest := func(workflow string) string {
		return decode[[]run](t, c.ok("runs", "--workflow", workflow, "--json"))[0].ID
	}
	program, flow := newest("program"), newest("flow")
	c.respond(flow, "flow/all/shipping", "retry")
	c.respond(flow, "flow/all/asking", "two")
	equal(t, "the program's output", string(c.await(program).Output),
		`"program-fill;program-paid;;program-coded;program-fill;outcome is unknown;program-reading;"`)
	equal(t, "the flow's output", string(c.await(flow).Output),
		`{"clerk":"flow-helping;flow-paid;outcome-unknown;flow-reading;","shipping":"flow-shipping","asking":["flow-step","one","two"]}`)
	equal(t, "what ran again", ran.String(), "flow-after-3 flow-reading flow-shipping program-coded program-fill program-fill program-reading")
	equal(t, "model calls", len(model.Requests()), 2)
}
