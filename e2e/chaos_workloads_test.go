package e2e

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// underWayLine is what a program prints as it begins its real work.
const underWayLine = "under way"

// workload is one kind of run in the mix. Its input is {n, lane, child}.
type workload struct {
	name string
	// weight is its share of the runs.
	weight int
	job    job
	// output is what run n must return, with N for n. If empty, a check of its own looks at it.
	output string
}

const chaosSecret = "chaos-secret-5d1f"

// filler is the content of files: it differs from run to run, and does not repeat.
const filler = `const filler = (n, size) => Array.from({ length: size }, (_, i) => n + ":" + i).join(" ");`

func fillerOf(n, size int) string {
	words := make([]string, size)
	for i := range words {
		words[i] = fmt.Sprint(n, ":", i)
	}
	return strings.Join(words, " ")
}

const (
	ledgerWords   = 2_000
	artifactWords = 40_000
	chaosLanes    = 3
	chaosAtOnce   = 2
	chaosRate     = 3
)

var workloads = []workload{
	{"noop", 16, job{body: `return input.n;`}, "N"},
	{"hook", 6, job{descriptor: onHook("chaos") + ",", body: `return input.n;`}, "N"},
	{"agent", 14, job{descriptor: `"permissions": {"secrets": [{"name": "CHAOS"}]},`, body: `begin();
		return [await agent("count " + input.n), fs.readFileSync("count", "utf8"), (await secrets.get("CHAOS")).length];`},
		fmt.Sprintf(`["counted N","N one two",%d]`, len(chaosSecret))},
	{"steps", 10, job{body: `begin(); const drawn = [];
		for (const name of ["a", "b", "c"]) {
			drawn.push(await step(name, async () => { await new Promise((done) => setTimeout(done, 100)); const v = Math.random(); fs.writeFileSync(name, "" + v); return v; }));
			console.log("drew " + drawn.at(-1));
		}
		if (["a", "b", "c"].some((name, i) => fs.readFileSync(name, "utf8") !== "" + drawn[i])) throw new Error("a step's file is not its result");
		return drawn;`}, ""},
	{"sleep", 7, job{body: `const began = await step("began", Date.now); await sleep(1000); return [input.n, Date.now() - began >= 990];`}, "[N,true]"},
	{"gate", 8, job{body: `begin(); return (await humanInput({ key: "go", prompt: "?", input: { kind: "text" } })).value;`}, `"answer N"`},
	{"parent", 7, job{body: `begin(); return Promise.all([1, 2].map((i) => workflows.call(input.child, { n: input.n })));`}, "[N,N]"},
	{"ledger", 6, job{
		descriptor: `"concurrency": {"mode": "serial", "key": "${input.lane}"}, "workspace": {"persist": true, "key": "${input.lane}"},`,
		body: fmt.Sprintf(`begin(); const from = Date.now(), saw = fs.readdirSync(".").map(Number);
			for (const n of saw) if (fs.readFileSync("" + n, "utf8") !== filler(n, %[1]d)) throw new Error("the file of run " + n + " is damaged");
			fs.writeFileSync("" + input.n, filler(input.n, %[1]d));
			await new Promise((done) => setTimeout(done, 100));
			return { from, to: Date.now(), saw };`, ledgerWords),
	}, ""},
	{"limited", 5, job{
		descriptor: fmt.Sprintf(`"concurrency": {"mode": "limited", "limit": %d}, "rate": {"limit": %d, "per": "1s"},
			"retry": {"max_attempts": 2, "backoff": "100ms"},`, chaosAtOnce, chaosRate),
		body: `begin(); await new Promise((done) => setTimeout(done, 100)); return input.n;`,
	}, "N"},
	{"artifact", 9, job{body: fmt.Sprintf(`begin();
		for (const name of ["first", "second"]) await artifacts.write(name, "text/plain", filler(input.n, %d));
		return input.n;`, artifactWords)}, "N"},
	{"flow", 7, job{define: `export default Chain({ id: "flow", steps: [
		node("begin", ({ n }) => { console.log("` + underWayLine + `"); return n; }),
		Map({ id: "items", over: (n) => [n, n], each: node("nap", async (n, ctx) => { await ctx.sleep(700); return n; }) }),
		node("ask", async (items, ctx) => [items, await ctx.ask("?")]),
	] });`}, `[[N,N],"answer N"]`},
	{"cancel", 3, job{body: `await shell("sleep 3600 >/dev/null 2>&1 &"); begin(); await sleep("1h");`}, ""},
	{"browser", 1, job{body: `const browser = await computer.openBrowser(); begin();
		await new Promise((done) => setTimeout(done, 500));
		return Number(await browser.eval(input.n + " + 0"));`}, "N"},
}

func workloadNamed(name string) workload {
	return workloads[slices.IndexFunc(workloads, func(w workload) bool { return w.name == name })]
}

// deploy returns the workload's slug.
func (w workload) deploy(c *client, m model) string {
	w.job.body = filler + fmt.Sprintf(`const { artifacts, computer, humanInput, step, workflows } = await import("@trestle/sdk");
		const begin = () => console.log(%q);`, underWayLine) + w.job.body
	return decode[struct{ Workflow struct{ Slug string } }](c.t, c.ok("deploy", w.job.write(c.t, m), "--json")).Workflow.Slug
}

// countingModel has an agent append to a file twice. It repeats a call whose outcome is unknown.
func countingModel(r fakemodel.Request) fakemodel.Reply {
	time.Sleep(50 * time.Millisecond) // So that faults find calls under way.
	n, done := strings.Fields(r.Prompt())[1], 0
	for _, message := range r.Messages {
		if len(message.ToolResults) > 0 && !strings.Contains(message.ToolResults[0].Text, "outcome is unknown") {
			done++
		}
	}
	return []fakemodel.Reply{
		fakemodel.Call("write", fmt.Sprintf(`{"path": "count", "content": %q}`, n)),
		callBash("printf ' one' >> count"), callBash("printf ' two' >> count"), fakemodel.Text("counted " + n),
	}[done]
}
