package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// fork runs one to its end, whichever that is.
func (c *client) fork(id, from string, flags ...string) run {
	c.t.Helper()
	return c.await(c.ok(append([]string{"runs", "fork", id, "--from", from, "--yes", "--no-wait"}, flags...)...))
}

// since returns what the ledger has seen from now on.
func (l *ledger) since() func() string {
	before := l.lines()
	return func() string { return strings.TrimPrefix(strings.TrimPrefix(l.lines(), before), "; ") }
}

func TestAForkFromStep15Of20MakesExactlyTheCallsFrom15On(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		l := newLedger(t)
		source := c.run(job{descriptor: `"workspace": {"persist": true},`, body: l.body(`const drawn = [];
			fs.appendFileSync("log", "|");
			for (let i = 1; i <= 20; i++) {
				await step("s" + i, async () => { await post("/step", String(i)); if (i % 7 === 0) fs.appendFileSync("log", i + " "); });
				await post("/after", String(i));
				drawn.push(crypto.randomUUID());
				if (i === 17 && Number(await get("/count")) > 45) crash();
			}
			return { log: cat("log"), drawn };`)}.write(t, model{Options: "{}"}))
		c.ok("run", source.Workflow) // It saves over the files that the first one left.
		matches(t, c.ok("runs", source.ID, "--steps"), `(?m)^s1 +step +completed`, `(?m)^s20 +step`)

		sent := l.since()
		matches(t, c.fails("runs", "fork", source.ID, "--from", "s15"), "keeps 14 of", `step\("s15"\)\n.*POST \S+/after, 6 times`, "add --yes")
		matches(t, c.fails("runs", "fork", source.ID, "--from", "s21", "--yes"), `no step, agent or question named "s21"`)
		equal(t, "what the refused forks sent", sent(), "")

		forked := c.fork(source.ID, "s15")
		var want []string
		for i := 15; i <= 20; i++ {
			if want = append(want, fmt.Sprint("POST /step ", i), fmt.Sprint("POST /after ", i)); i == 17 {
				want = append(want, "GET /count")
			}
		}
		equal(t, "what the fork sent, across its restart", fmt.Sprint(forked.Attempt, " ", sent()), "2 "+strings.Join(want, "; "))
		type output struct {
			Log   string
			Drawn []string
		}
		before, after := decode[output](t, string(source.Output)), decode[output](t, string(forked.Output))
		equal(t, "its files", after.Log, "|7 14 ")
		for i := range 20 {
			equal(t, fmt.Sprint("the same random value after step ", i+1), before.Drawn[i] == after.Drawn[i], i < 14)
		}
		equal(t, "saves", len(decode[[]struct{}](t, c.ok("workspace", "history", source.Workflow, "--json"))), 2)
		matches(t, c.ok("runs", forked.ID), "Fork of: +"+source.ID+", from s15")

		sent = l.since()
		c.fork(forked.ID, "s20", "--save-workspace")
		equal(t, "what a fork of the fork sent", sent(), "POST /step 20; POST /after 20")
		c.ok("workspace", "rollback", source.Workflow, "1")
		matches(t, c.fails("runs", "fork", source.ID, "--from", "s20", "--save-workspace", "--dry-run"), "rolled back")
	})
}

func TestAForkWithinAnAgent(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		m := newModel(t, fakemodel.Anthropic, cast{
			"plan": {say("planned")}, "work": {callBash("echo 1 >> log"), callBash("echo 2 >> log"), callBash("echo 3 >> log"), say("first")},
		}.answer)
		other := newModel(t, fakemodel.OpenAI, cast{"work": {{}, {}, callBash("echo other >> log"), say("other")}}.answer)
		source := c.run(job{body: `await agent("plan");
			const by = await agent("work", { name: "writer" });
			return [by, fs.readFileSync("log", "utf8")];`}.write(t, m))
		matches(t, c.ok("runs", source.ID, "--steps"), `agent-1 +agent +completed +1`, `writer +agent +completed +4`)
		matches(t, c.fails("runs", "fork", source.ID, "--from", "writer:3"), `a call of bash by writer\n`)
		equal(t, "from its last call, which needs no --yes", c.try("runs", "fork", source.ID, "--from", "writer:4").Code, 0)

		paid := len(m.Requests())
		forked := c.fork(source.ID, "writer:3", "--model", string(fakemodel.OpenAI)+"/"+strings.Split(other.Options, `"`)[3])
		equal(t, "the output", string(forked.Output), `["other","1\n2\nother\n"]`)
		equal(t, "model calls", fmt.Sprint(len(m.Requests())-paid, len(other.Requests())), "0 2")
		matches(t, c.ok("runs", "replay", forked.ID), "The same")
		transcript := c.ok("runs", forked.ID, "--transcript")
		matches(t, transcript, `(?s)plan.*echo 1.*echo 2.*echo other`)
		equal(t, "the transcript has the call that was not kept", strings.Contains(transcript, "echo 3"), false)
	})
}

func TestAForkFromAQuestionWithinATool(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		l := newLedger(t)
		m := newModel(t, fakemodel.Anthropic, cast{"go": {fakemodel.Call("pay", "{}")}}.answer)
		id := c.start(job{body: l.body(`const first = (await fetch(URL + "/status/500")).status;
			const pay = tool("pay", async () => {
				await post("/reserve");
				const { value } = await humanInput({ key: "how", prompt: "How?", input: { kind: "text" } });
				await post("/status/503", value).then(() => fetch(URL + "/pay", { method: "POST", body: value }));
				return value;
			}, "write");
			const said = await agent("go", { tools: [pay] });
			if (said === "saw cash" && !(await fetch(URL + "/status/502")).ok) throw new Error("not yet");
			fs.writeFileSync("file", said);
			return [first, said];`), descriptor: `"workspace": {"persist": true},`}.write(t, m))
		c.awaitGate(id, "how")
		matches(t, c.fails("runs", "fork", id, "--from", "how"), "only once it has ended")
		c.ok("respond", id, "how", "--value", "card")
		source := c.await(id)
		matches(t, c.ok("runs", id, "--steps"), `how +question +completed +- +agent-1`)

		sent := l.since()
		forked := c.ok("runs", "fork", id, "--from", "how", "--yes", "--no-wait")
		c.awaitGate(forked, "how")
		c.ok("respond", forked, "how", "--value", "cash")
		equal(t, "the fork's error", c.await(forked).Error.Message, "not yet")
		equal(t, "what it sent: the failure before the point stays", sent(), "POST /status/503 cash; POST /pay cash; GET /status/502")

		sent = l.since()
		retried := c.await(c.ok("runs", "retry", forked, "--no-wait"))
		equal(t, "its retry, which makes the failures again", string(retried.Output)+" "+sent(), `[200,"saw cash"] GET /status/500; GET /status/502`)
		equal(t, "saves", len(decode[[]struct{}](t, c.ok("workspace", "history", source.Workflow, "--json"))), 1)
	})
}

func TestAForkAsksBeforeAnAgentThatDiffersWritesAgain(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		l := newLedger(t)
		m := newModel(t, fakemodel.Anthropic, cast{"go": {fakemodel.Call("send", "{}")}, "sum": {say("summed")}}.answer)
		source := c.run(job{descriptor: `"concurrency": {"mode": "serial"},`, body: l.body(`
			await agent("go", { name: "notifier " + context.runId, tools: [tool("send", () => post("/mail"), "write")] });
			return agent("sum", { name: "sum" });`)}.write(t, m))
		sent := l.since()
		forked := c.ok("runs", "fork", source.ID, "--from", "sum", "--no-wait")
		c.awaitGate(forked, "starts-afresh")
		equal(t, "what it sent before the answer", sent(), "")
		c.ok("respond", forked, "starts-afresh", "--value", "retry")
		equal(t, "the fork", string(c.await(forked).Output)+" "+strings.TrimSpace(sent()), `"summed" POST /mail`)
		matches(t, (&played{events: c.events(forked)}).notices(), "FORKED .*hold up the workflow's other runs")
	})
}

func TestAForkMakesAgainWhatWasUnderWayBesideItsPoint(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		l := newLedger(t)
		m := newModel(t, fakemodel.Anthropic, cast{"go": {fakemodel.Call("slow", "{}")}}.answer)
		// The tool is under way from before the step begins until after it has ended.
		source := c.run(job{body: l.body(`let begin, finish;
			const begun = new Promise((done) => begin = done), finished = new Promise((done) => finish = done);
			const slow = tool("slow", async () => { begin(); await finished; return post("/slow"); }, "write");
			return parallel([() => agent("go", { tools: [slow] }), async () => { await begun; await step("point", () => {}); finish(); }]);`)}.write(t, m))
		matches(t, c.fails("runs", "fork", source.ID, "--from", "point"), `a call of slow by agent-1 \(began before the point\)`)
		equal(t, "the fork", string(c.fork(source.ID, "point").Output), `["saw 2",null]`)
		equal(t, "model calls", len(m.Requests()), 3)
	})
}

func TestAForkIntoAnotherEnvironmentTakesNoResponse(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		l, m, other := newLedger(t), newModel(t, fakemodel.Anthropic, counting()), unique("environment")
		c.ok("environments", "create", other)
		source := c.run(job{body: l.body(`const idea = await agent("think"), found = cat("file");
			const token = await post("/token"), viaStep = await step("fetch", async () => { fs.writeFileSync("file", token); return get("/data"); });
			return [idea, found, token, viaStep, await agent("last", { name: "last" })];`)}.write(t, m))
		equal(t, "the recorded run", string(source.Output), `["answer 1",null,"1","2","answer 2"]`)
		matches(t, c.fails("runs", "fork", source.ID, "--from", "last", "--environment", other), `POST \S+/token \(began before the point\)`, `step\("fetch"\)`)
		equal(t, "the fork", string(c.fork(source.ID, "last", "--environment", other).Output), `["answer 3",null,"3","4","answer 4"]`)
	})
}

func TestAForkOfAFlow(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		post, posted := serveShop(t)
		source := c.run(job{descriptor: `"workspace": {"persist": true},`, define: post + `
			const write = (name) => async () => { fs.appendFileSync("log", name); await post(name); return "go"; };
			export default Chain({ id: "c", steps: [
				node("one", write("1")),
				Agent({ id: "a", tools: [fn("two", write("2")), fn("three", write("3"))] }),
				node("read", () => fs.readFileSync("log", "utf8"), { effects: "read" }),
			] });`}.write(t, model{}), "--script", writeFiles(t, "s.json", `{"version": 1, "agents": [{"replies": [
				{"toolCalls": [{"name": "two", "input": {}}]}, {"toolCalls": [{"name": "three", "input": {}}]}, {"text": "done"}]}]}`)+"/s.json")
		equal(t, "the recorded run", string(source.Output)+" "+source.Error.Message, `"123" `)
		matches(t, c.ok("runs", source.ID, "--steps"), `c/one +tool +completed.*\nc/a +agent +completed +3 .*\nc/read +tool`)
		matches(t, c.fails("runs", "fork", source.ID, "--from", "c/a:2"), `outside:\n +a call of three by c/a\n[^ ]`)
		equal(t, "from the agent's second call", string(c.fork(source.ID, "c/a:2").Output), `"123"`)
		equal(t, "from the first node", string(c.fork(source.ID, "c/one").Output), `"123"`)
		equal(t, "the requests", posted(), "1 2 3 3 1 2 3")
	})
}
