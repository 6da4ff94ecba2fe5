package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// replay plays a run's recording to its own code.
func (c *client) replay(id string) *runnerv1.ReplayResult {
	c.t.Helper()
	ctx, conn := c.api()
	defer conn.Close()
	resp, err := runnerv1.NewRunServiceClient(conn).ReplayRun(ctx, &runnerv1.ReplayRunRequest{Id: id, Wait: true})
	must(c.t, err)
	result := new(runnerv1.ReplayResult)
	if err := protojson.Unmarshal([]byte(resp.GetRun().GetOutputJson()), result); err != nil {
		c.t.Fatalf("the replay of %s gave no result: %v", id, resp.GetRun())
	}
	return result
}

// edited returns a copy of a package in whose source one text stands for another.
func edited(t *testing.T, p pkg, from, to string) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(p.Dir)))
	file := filepath.Join(dir, "src", "index.ts")
	source, err := os.ReadFile(file)
	must(t, err)
	if !strings.Contains(string(source), from) {
		t.Fatalf("the source has no %q", from)
	}
	must(t, os.WriteFile(file, []byte(strings.Replace(string(source), from, to, 1)), 0o644))
	return dir
}

const replayedSource = `import fs from "node:fs"; import { agent, humanInput, shell, step, fresh } from "@trestle/sdk";
export default async function run(input, context) {
  const order = await (await fetch("LEDGER/order")).text();
  const price = { name: "price", description: "Prices.", inputSchema: {}, execute: () => "costs " + order };
  const advice = await agent("Advise on " + order + " at " + Date.now(), { ...MODEL, builtins: "none", tools: [price] });
  await humanInput({ key: "go", prompt: advice, input: { kind: "text" } });
  await fetch("LEDGER/charge", { method: "POST", body: context.runId + process.env.VARIABLE });
  await shell("printf ran >> runs");
  const total = await step("sum", () => 7);
  return { items: [{ order, total }], runs: fs.readFileSync("runs", "utf8"), id: crypto.randomUUID(), at: performance.now() };
}`

func TestAReplayShowsTheFirstDifference(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		l, variable := newLedger(t), strings.ToUpper(strings.ReplaceAll(unique("shop"), "-", "_"))
		m := newModel(t, fakemodel.Anthropic, fakemodel.Steps(fakemodel.Call("price", "{}"), fakemodel.Text("Buy?")))
		source := strings.NewReplacer("LEDGER", l.URL, "VARIABLE", variable).Replace(m.withModel(replayedSource))
		flow := newPkg(t, `"workspace": {"persist": true}, "concurrency": {"mode": "serial"}`, source)
		c.ok("variables", "set", variable, "then")
		c.ok("deploy", flow.Dir)
		var id string
		for range 2 {
			id = c.start(flow.Slug)
			c.ok("respond", id, c.awaitGate(id, "go").Key, "--value", "yes")
			equal(t, "status", c.await(id).Status, "completed")
		}
		// A later run holds the lane, and has moved the workspace on.
		holder := c.start(flow.Slug)
		c.awaitGate(holder, "go")
		matches(t, c.fails("runs", "replay", holder), "has a recording only once it has ended")
		c.ok("variables", "set", variable, "now")
		requests, modelCalls, workspace := l.lines(), len(m.Requests()), c.ok("workspace", "show", flow.Slug)

		matches(t, c.ok("runs", "replay", id), "The same: 6 calls", "within a step does not run in a replay: 1 result")
		harmless := c.try("runs", "replay", id, edited(t, flow, "const price", `console.log("order", order); await new Promise((go) => setTimeout(go, 5)); const price`))
		equal(t, "exit code of a harmless change", harmless.Code, 0)
		matches(t, harmless.Stderr, "order 3")

		ask := `await humanInput({ key: "go", prompt: advice, input: { kind: "text" } });`
		for _, test := range []struct{ from, to, says string }{
			{"Advise on", "Think about", `src/index.ts:5:\n.*not in the recording: The agent with the prompt "Think about 3.*next: The agent with the prompt "Advise on 3.*\n  > const advice`},
			{`"costs "`, `"is "`, `src/index.ts:5:\n.*The tool price gives the model another result. Recorded: costs 3. Now: is 3`},
			{"context.runId +", "", `src/index.ts:7:\n.*recorded with other contents.*POST .*/charge`},
			{ask, "", `src/index.ts:7:\n.*comes too soon: POST .*/charge.*first finished this one: humanInput\(\)`},
			{"const total =", `await fetch("` + l.URL + `/new", { method: "DELETE" }); const total =`, `src/index.ts:9:\n.*not in the recording: DELETE`},
			{`await step("sum", () => 7)`, "7", `does not make this recorded call: step\("sum"\)`},
			{"{ order, total }", "{ total: total + 1, order }", `the output differs at output.items\[0\].total. Recorded: 7. Now: 8`},
			{"await shell(", `await fresh(() => fetch("` + l.URL + `/token").catch(() => 0)); await shell(`, `no recording can check(.|\n)*no network for it: a connection to`},
		} {
			out := c.try("runs", "replay", id, edited(t, flow, test.from, test.to))
			equal(t, "exit code without "+test.from, out.Code, 1)
			matches(t, out.Stdout, test.says)
		}
		equal(t, "requests", l.lines(), requests)
		equal(t, "model calls", len(m.Requests()), modelCalls)
		equal(t, "workspace", c.ok("workspace", "show", flow.Slug), workspace)
		matches(t, c.fails("runs", "replay", id, newPkg(t, "", "export default () => 1;").Dir), "is one of \""+flow.Slug)

		c.ok("cancel", holder)
		c.await(holder)
		matches(t, c.ok("runs", "replay", holder), "as far as the recorded run got before it was stopped: 3 calls")
	})
}

func TestReplayingOtherCodeNeedsTheRightToRelease(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		l, environment := newLedger(t), unique("production")
		c.ok("environments", "create", environment)
		c.ok("environments", "protect", environment)
		flow := newPkg(t, "", `export default async () => { await fetch("`+l.URL+`/status/500", { method: "POST" }); throw Object.assign(new Error("refused"), { code: "TIMEOUT" }); };`)
		c.ok("deploy", flow.Dir, "--environment", environment)
		failed := c.run(flow.Slug, "--environment", environment)
		member := c.with("TRESTLE_TOKEN", decode[madeKey](t, c.ok("keys", "create", unique("member"), "--role", "member", "--json")).Token)

		matches(t, member.ok("runs", "replay", failed.ID), "The same: 1 call")
		fixed := edited(t, flow, "throw", "return")
		matches(t, member.fails("runs", "replay", failed.ID, fixed), "is protected, and replaying one of its runs with other code")
		matches(t, c.try("runs", "replay", failed.ID, fixed).Stdout, "completes, and the recorded run failed with TIMEOUT: refused")
		equal(t, "audit entries", strings.Count(c.ok("audit", "--limit", "1000"), failed.ID+" as "), 2)
		equal(t, "requests", l.lines(), "POST /status/500")
	})
}
