package e2e

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// twoTools makes three model calls, each of 100 input and 20 output tokens.
func twoTools() fakemodel.Handler {
	return fakemodel.Steps(fakemodel.Call("ls", "{}"), fakemodel.Call("glob", `{"pattern":"*"}`), fakemodel.Text("done"))
}

func TestBudgets(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		llm := newModel(t, fakemodel.OpenAI, twoTools())
		flow := newPkg(t, `"budget": {"max_tokens": 100}`, llm.withModel(program(`
			const said = await agent("go", { ...MODEL }).catch((e) => e.code);
			while (input === "stubborn") await new Promise((done) => setTimeout(done, 100));
			return [said, (await usage.get()).tokens];`)))
		id := c.start(flow.Dir)
		g := c.awaitGate(id, "budget")
		matches(t, g.Prompt+string(g.Input), "used 120 tokens, and its budget.max_tokens is 100", `"\+100k","\+1M","\+10M","cancel"`)
		c.awaitStatus(id, "awaiting_input")
		for _, unclear := range []string{"yes", "+10$", "50"} {
			matches(t, c.fails("respond", id, "budget", "--value", unclear), "stays open", `"cancel" to end the run`)
		}
		c.ok("respond", id, "budget", "--value", "+10")
		matches(t, c.awaitGate(id, "budget").Prompt, "is 110 tokens")
		equal(t, "model calls while over", len(llm.Requests()), 1)
		c.ok("respond", id, "budget", "--value", "+50 000")
		equal(t, "output", string(c.await(id).Output), `["done",{"spent":360,"cap":50110,"remaining":49750}]`)

		id = c.start(flow.Slug, "--input", `"stubborn"`)
		c.respond(id, "budget", "cancel")
		equal(t, "the end of a run that caught the refusal and went on", c.await(id).Error.Code, "BUDGET_EXCEEDED")
		matches(t, c.ok("usage", "--days", "2"), flow.Slug+` +2 +[\d.]+s +4 +400 +80 +no price`)
	})
}

func TestADollarCapCountsPricedCalls(t *testing.T) {
	t.Parallel()
	c := alone(t)
	for _, pair := range fakemodel.New(t, fakemodel.Steps(fakemodel.Call("ls", "{}"), fakemodel.Text("done"))).Env(fakemodel.Anthropic) {
		name, value, _ := strings.Cut(pair, "=")
		c = c.with(name, value)
	}
	waiting := c.spawn("", "run", newPkg(t, `"budget": {"max_usd": 0.00001}`, program(`return agent("go");`)).Dir)
	eventually(t, "the command says how to answer", func() bool { return strings.Contains(waiting.stderr.String(), "trestle respond") })
	matches(t, waiting.stderr.String(), `budget.max_usd is \$0.00001`, `1\) \+\$10`)
	g := decode[[]gate](t, c.ok("inputs", "--json"))[0]
	c.ok("respond", g.RunID, g.Key, "--value", "+10$")
	equal(t, "output", waiting.wait().Stdout, fmt.Sprintln(`"done"`))
}

func TestADollarCapAsksBeforeAModelWithNoPriceIsCalled(t *testing.T) {
	t.Parallel()
	c, llm := sharedDev(t), newModel(t, fakemodel.OpenAI, twoTools())
	flow := newPkg(t, `"budget": {"max_usd": 0.0001}`, llm.withModel(program(`
		await agent("go", { ...MODEL });
		if (context.attempt === 1) process.exit(1);
		await agent("again", { ...MODEL });
		const { spent, cap } = (await usage.get()).usd;
		return [spent.toFixed(4), cap];`)))
	id := c.start(flow.Dir)
	matches(t, c.awaitGate(id, "budget").Prompt, `openai/model-\d+ has no price`)
	equal(t, "model calls before a price", len(llm.Requests()), 0)
	matches(t, c.fails("respond", id, "budget", "--value", "+$10"), "stays open", "such as 3/15")
	c.ok("respond", id, "budget", "--value", "1/5")
	matches(t, c.awaitGate(id, "budget").Prompt, `has used \$0.0002,`)
	equal(t, "model calls up to the cap", len(llm.Requests()), 1)
	c.ok("respond", id, "budget", "--value", "$1")
	equal(t, "the spending, over a restart", string(c.await(id).Output), `["0.0012",1]`)

	id = c.start(flow.Slug)
	c.respond(id, "budget", "cancel")
	equal(t, "the end of a run that got no price", c.await(id).Error.Code, "BUDGET_EXCEEDED")
	equal(t, "model calls after that", len(llm.Requests()), 6)

	id = c.start(flow.Slug)
	c.respond(id, "budget", "no cap")
	equal(t, "the spending with the cap lifted", string(c.await(id).Output), `["0.0000",null]`)
}

func TestAnOpenPriceQuestionOutranksALaterPriceFile(t *testing.T) {
	t.Parallel()
	llm := newModel(t, fakemodel.Anthropic, twoTools())
	name := "anthropic/" + regexp.MustCompile(`model-\d+`).FindString(llm.Options)
	c := own(t, startDev, map[string]string{"TRESTLE_MODEL": name, "TRESTLE_PARK_AFTER": "100ms"})
	flow := newPkg(t, `"budget": {"max_usd": 0.0001}`, defineImports+`export default Agent({ id: "a" });`)
	c.ok("deploy", flow.Dir)
	priced, cancelled := c.start(flow.Slug), c.start(flow.Slug)
	c.awaitParked(priced, "awaiting_input")
	c.awaitParked(cancelled, "awaiting_input")

	c.Dev.Kill()
	dir := writeFiles(t, "prices.json", `{"version": 1, "models": {"`+name+`": {"input": 0, "output": 0}}}`)
	c.Dev.Args = append(c.Dev.Args, "--prices", filepath.Join(dir, "prices.json"))
	must(t, c.Dev.Start())
	c.respond(cancelled, "budget", "cancel")
	equal(t, "the end of the run that was told to cancel", c.await(cancelled).Status, "failed")
	equal(t, "its model calls", len(llm.Requests()), 0)
	c.respond(priced, "budget", "1/5")
	matches(t, c.awaitGate(priced, "budget").Prompt, `has used \$0.0002,`)
}

func TestABudgetCountsCorrectionsAndCallsWithNoUsage(t *testing.T) {
	t.Parallel()
	c := sharedDev(t)
	llm := newModel(t, fakemodel.OpenAI, func(fakemodel.Request) fakemodel.Reply {
		return fakemodel.Reply{Text: "not JSON", Usage: &fakemodel.Usage{}}
	})
	id := c.start(newPkg(t, `"budget": {"max_tokens": 5}`, llm.withModel(program(`return agent("go", { ...MODEL, schema: { type: "object" } });`))).Dir)
	c.respond(id, "budget", "cancel")
	equal(t, "the end", c.await(id).Error.Code, "BUDGET_EXCEEDED")
	equal(t, "model calls", len(llm.Requests()), 1)
}

func TestTheComputeCapPausesWhateverARunDoes(t *testing.T) {
	t.Parallel()
	c, beats := sharedDev(t), newCheckpoint(t)
	beats.Open()
	llm := newModel(t, fakemodel.OpenAI, func(fakemodel.Request) fakemodel.Reply {
		time.Sleep(200 * time.Millisecond) // A slow model, which costs the run no processor time.
		return fakemodel.Text("ok")
	})
	flow := newPkg(t, `"budget": {"max_compute_seconds": 1}`, llm.withModel(program(`
		if (input?.endsWith("beside a question")) humanInput({ key: "q", prompt: "Well?", input: { kind: "text" } });
		while (input === "shells beside a question") await shell("sleep 0.2");
		for (let i = 0; input === "steps beside a question"; i++) await step("step " + i, () => new Promise((done) => setTimeout(done, 200)));
		while (input === "agents beside a question") await agent("go", { ...MODEL });
		if (input === "shell") await shell("sleep 1000");
		if (input === "timer") await new Promise((done) => setTimeout(done, 1e6));
		for (let i = 0; input === "steps"; i++) await step("step " + i, () => i);
		if (input === "spin beside a sleep") for (sleep("1h"); ; ) await null;
		if (context.attempt > 1) return (await usage.get()).compute_seconds.cap;
		const beat = "setInterval(() => fetch('`+beats.URL+`').then((r) => r.text()), 20); setTimeout(process.exit, 1200)";
		const { exitCode } = await shell('node -e "$BEAT"', { env: { BEAT: beat }, timeoutMs: 60000 });
		if (exitCode === 0) process.exit(1);`)))
	c.ok("deploy", flow.Dir)
	var ids []string
	for _, input := range []string{
		"shell", "timer", "steps", "spin beside a sleep", "shells beside a question", "steps beside a question", "agents beside a question",
	} {
		ids = append(ids, c.start(flow.Slug, "--input", fmt.Sprintf("%q", input)))
	}
	for _, id := range ids {
		matches(t, c.awaitGate(id, "budget").Prompt, "max_compute_seconds is 1s")
		c.awaitStatus(id, "awaiting_input")
		c.ok("respond", id, "budget", "--value", "cancel")
		equal(t, "the end", c.await(id).Error.Code, "BUDGET_EXCEEDED")
	}

	id := c.start(flow.Slug)
	c.awaitGate(id, "budget")
	c.awaitStatus(id, "awaiting_input")
	before := len(beats.Reached)
	time.Sleep(300 * time.Millisecond) // That nothing happens has no signal.
	equal(t, "requests of a paused command", len(beats.Reached), before)
	c.ok("respond", id, "budget", "--value", "+15min")
	equal(t, "the cap after a restart", string(c.await(id).Output), "901")
	matches(t, kinds(c.events(id, runnerv1.Channel_CHANNEL_LIFECYCLE)), "awaiting_input human_input_resolved resumed running")
}

func TestProcessorTimeDuringAWaitOutlivesItsAttempt(t *testing.T) {
	t.Parallel()
	c := sharedDev(t)
	id := c.start(newPkg(t, `"budget": {"max_compute_seconds": 2}`, program(`
		if (context.attempt > 1) return (await usage.get()).compute_seconds.spent;
		humanInput({ key: "crash", prompt: "Now?", input: { kind: "text" } }).then(() => process.exit(1));
		for (;;) await new Promise(setImmediate);`)).Dir)
	c.respond(id, "budget", "+1h")
	c.respond(id, "crash", "yes")
	if spent := decode[float64](t, string(c.await(id).Output)); spent < 2 {
		t.Errorf("the second attempt has spent %v s, though the first reached a cap of 2", spent)
	}
}

// flowsAtTheirBudgets needs a server that parks soon, and has no other run.
func flowsAtTheirBudgets(t *testing.T, r *routed) {
	requests := r.answer(func(fakemodel.Request) fakemodel.Reply { return fakemodel.Text("ok") })
	// There are more branches than seats, so that some wait for one.
	id := r.start(newPkg(t, `"budget": {"max_usd": 0.0001}`, defineImports+`const twelve = () => Array(12).fill("go");
		export default Chain({ id: "c", steps: [
			Map({ id: "m", over: twelve, each: Agent({ id: "a" }) }),
			node("count", (all) => [all.length, attempt()]),
		] });`).Dir)
	matches(t, r.awaitGate(id, "budget").Prompt, "has no price")
	r.awaitParked(id, "awaiting_input")
	equal(t, "model calls before a price", len(requests()), 0)
	r.respond(id, "budget", "1/5")
	matches(t, r.awaitGate(id, "budget").Prompt, "Raise the cap")
	r.awaitParked(id, "awaiting_input")
	r.respond(id, "budget", "+$1")
	equal(t, "the items and the attempt", string(r.await(id).Output), "[12,3]")
	equal(t, "model calls", len(requests()), 12)

	// A command in a sandbox() is paused too, and so does not end though its time is long past.
	requests = r.answer(fakemodel.Steps(fakemodel.Call("bash", `{"command": "for i in $(seq 20); do sleep 0.1; done; echo whole"}`), fakemodel.Text("done")))
	id = r.start(newPkg(t, `"budget": {"max_compute_seconds": 2}`, defineImports+`export default Agent({ id: "a" }).use(sandbox());`).Dir)
	r.awaitGate(id, "budget")
	time.Sleep(1500 * time.Millisecond) // That nothing happens has no signal.
	equal(t, "results of tools during the pause", (&played{events: r.events(id)}).count("tool_call_result"), 0)
	r.respond(id, "budget", "+1min")
	done := r.await(id)
	equal(t, "the output and the attempt", fmt.Sprint(string(done.Output), done.Attempt), `"done"1`)
	matches(t, requests()[1].Last().ToolResults[0].Text, "whole")
}
