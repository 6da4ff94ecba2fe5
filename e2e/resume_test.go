package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// resumable is a job's body with more in scope: crash(n) ends attempt n, and the
// tool trip ends the first. Once a model has called that, all before is recorded.
func resumable(body string) string {
	return `const { step, fresh, artifacts, humanInput, workflows } = await import("@trestle/sdk"); const crash = (n = 1) => { if (context.attempt === n) process.exit(9); }; ` +
		`const pause = (ms) => new Promise((done) => setTimeout(done, ms)); ` +
		`const tool = (name, execute, effects) => ({ name, description: name, inputSchema: {}, execute, effects }); ` +
		`const trip = tool("trip", () => crash(), "read"), cat = (file) => fs.existsSync(file) ? fs.readFileSync(file, "utf8") : null; ` + body
}

func TestStepsAreRecorded(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		for name, test := range map[string]struct{ body, want string }{
			"a step runs once, and gives a decoded copy both times": {`
				const got = await step("when", () => ({ attempt: context.attempt, at: new Date(0) }));
				if (typeof got.at !== "string") return "a live value";
				const nothing = await step("nothing", () => {});
				crash();
				return [got, nothing === undefined, context.attempt];`, `[{"attempt":1,"at":"1970-01-01T00:00:00.000Z"},true,2]`},
			"branches that arrive in another order keep their own results": {`
				const got = await parallel(["a", "b", "c"].map((name, i) => async () => {
					await pause(20 * (context.attempt === 1 ? i : 2 - i));
					return step("same name", () => name + context.attempt);
				}));
				crash();
				return got;`, `["a1","b1","c1"]`},
			"a finished step within one that was cut off": {`
				return step("outer", async () => {
					const inner = await step("outer", () => context.attempt);
					crash();
					return [inner, context.attempt];
				});`, `[1,2]`},
			"a race has the same winner": {`
				let finish; const finished = new Promise((done) => finish = done), slow = step("slow", () => finished);
				const chain = async () => { await step("one", () => 1); return step("two", () => "chain"); };
				const winner = await Promise.race([slow, chain()]);
				finish("slow"); await slow;
				crash();
				return winner;`, `"chain"`},
			"a caught error has one shape": {`
				class Custom extends TypeError { name = "Custom"; status = 503; }
				const shape = (e) => [e instanceof Custom, e instanceof TypeError, e.name, e.message, e.status, e.cause instanceof HostError, e.cause.code].join();
				const now = await step("fails", () => { throw new Custom("at " + context.attempt, { cause: new HostError("DEEP", "why") }); }).catch(shape);
				const first = await step("first", () => now);
				crash();
				return [now, now === first];`, `["false,true,Custom,at 1,503,true,DEEP",true]`},
			"crashes after progress do not count as three in a row": {`
				for (let n = 1; n < 6; n++) { await step("round " + n, () => n); crash(n); }
				return context.attempt;`, `6`},
		} {
			t.Run(name, func(t *testing.T) { c.play(t, job{body: resumable(test.body)}).returned(test.want) })
		}
		for name, test := range map[string]struct {
			body, code, says string
			attempts         uint32
		}{
			"a name used twice":     {`for (const n of [1, 2]) await step("send", () => n);`, "VALIDATION", `step("send") has already been called`, 1},
			"a result with no JSON": {`await step("big", () => Symbol());`, "VALIDATION", "cannot be written as JSON", 1},
			"a secret in a result":  {`await step("leak", async () => ({ url: "https://x/" + await secrets.get("KEY") }));`, "VALIDATION", "holds the secret KEY", 1},
			"three idle crashes":    {`await step("once", () => 1); process.exit(9);`, "CRASHED", "4 times", 4},
			"ten crashes in all":    {`await step("n" + context.attempt, () => 1); process.exit(9);`, "CRASHED", "10 times", 10},
		} {
			t.Run(name, func(t *testing.T) {
				p := c.play(t, job{body: resumable(test.body), descriptor: grantKey, secrets: map[string]string{"KEY": "hunter2-hunter2"}}).failed(test.code, test.says)
				equal(t, "attempts", p.run.GetAttempt(), test.attempts)
			})
		}
	})
}

const grantKey = `"permissions": {"secrets": [{"name": "KEY"}]},`

var callTrip = fakemodel.Call("trip", "{}")

func callBash(command string) fakemodel.Reply {
	return fakemodel.Call("bash", fmt.Sprintf(`{"command": %q}`, command))
}

// cast gives each agent the replies for the first word of its prompt. After
// those, it answers with the last result that it got.
type cast map[string][]fakemodel.Reply

func (c cast) answer(r fakemodel.Request) fakemodel.Reply {
	if replies := c[strings.Fields(r.Prompt())[0]]; r.Step() < len(replies) {
		return replies[r.Step()]
	}
	return fakemodel.Text("saw " + r.Last().ToolResults[0].Text)
}

// counting answers each request with its number.
func counting() fakemodel.Handler {
	var n atomic.Int32
	return func(fakemodel.Request) fakemodel.Reply { return fakemodel.Text(fmt.Sprint("answer ", n.Add(1))) }
}

// notices is what the run's notices say, each after its code.
func (p *played) notices() (text string) {
	for _, e := range p.events {
		if n := e.GetNotice(); n != nil {
			text += n.GetCode() + " " + n.GetText() + "\n"
		}
	}
	return text
}

func (p *played) paidFor(calls int) *played {
	p.t.Helper()
	equal(p.t, "model calls", len(p.requests), calls)
	equal(p.t, "model calls in the run's usage", int(p.run.GetUsage().GetModelCalls()), calls)
	return p
}

func TestCallsAreMatched(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		play := func(t *testing.T, body string, m fakemodel.Handler) *played {
			return c.play(t, job{body: resumable(body), model: m})
		}
		t.Run("equal calls are numbered", func(t *testing.T) {
			p := play(t, `const got = [await agent("same"), await agent("same")]; crash(); return [...got, await agent("same")];`, counting())
			equal(t, "notices", strings.Count(p.returned(`["answer 1","answer 2","answer 3"]`).paidFor(3).notices(), "RUNS_ANEW"), 0)
		})
		t.Run("a prompt that holds the time is the same prompt", func(t *testing.T) {
			play(t, `const got = await agent("at " + new Date().toISOString() + crypto.randomUUID()); crash(); return got;`, counting()).
				returned(`"answer 1"`).paidFor(1)
		})
		t.Run("a prompt that differs runs anew, and says so", func(t *testing.T) {
			p := play(t, `const got = [await agent("in " + context.attempt, { name: "timely" }), await agent("steady")]; crash(); return got;`, counting())
			matches(t, p.returned(`["answer 3","answer 2"]`).paidFor(3).notices(), `RUNS_ANEW The agent "timely" runs anew: .*step\(\)`)
		})
		t.Run("a race with a timeout", func(t *testing.T) {
			play(t, `const timeout = sleep(3000).then(() => "timed out"), winner = await Promise.race([timeout, agent("quick")]);
				const first = await step("winner", () => winner);
				await timeout; crash();
				return winner === first;`, counting()).returned("true").paidFor(1)
		})
		t.Run("a timeout that won goes on winning", func(t *testing.T) {
			play(t, `let finish; const finished = new Promise((done) => finish = done), slow = step("slow", () => finished);
				const winner = await Promise.race([slow, sleep(10).then(() => "timed out")]);
				finish("finished"); await slow; crash();
				return winner;`, nil).returned(`"timed out"`)
		})
		t.Run("equal agents with tools that overlapped", func(t *testing.T) {
			p := play(t, `const lists = [[], []];
				const both = context.attempt === 1 ? lists : lists.toReversed();
				const got = await Promise.all(both.map((list) => agent("twin", { tools: [tool("add", () => list.push(1))] })));
				crash();
				return got.sort();`, counting())
			matches(t, p.returned(`["answer 3","answer 4"]`).notices(), "cannot be told apart")
		})
		t.Run("a reviewer sees the new work, in every later attempt", func(t *testing.T) {
			m := func(r fakemodel.Request) fakemodel.Reply {
				draft := fakemodel.Call("write", fmt.Sprintf(`{"path": "draft", "content": %q}`, r.Prompt()))
				return cast{"write": {draft}, "review": {callBash("cat draft")}}.answer(r)
			}
			p := play(t, `await agent("write v" + Math.min(context.attempt, 2));
				crash(2);
				const review = await agent("review");
				crash(1);
				return [review.includes("write v2"), cat("draft")];`, m)
			matches(t, p.returned(`[true,"write v2"]`).paidFor(8).notices(), "must see the new work")
		})
		t.Run("an artifact is written once", func(t *testing.T) {
			p := play(t, `const ref = await artifacts.write("a.txt", "text/plain", "same"), first = await step("ref", () => ref);
				await artifacts.write("b.txt", "text/plain", "from " + context.attempt);
				crash();
				return JSON.stringify(ref) === JSON.stringify(first);`, nil).returned("true")
			equal(t, "artifacts written", p.count("artifact_written"), 3)
		})
		t.Run("resume false", func(t *testing.T) {
			c.play(t, job{descriptor: `"resume": false,`, model: counting(), body: resumable(`
				const got = [await agent("hi"), await step("once", () => context.attempt)]; crash(); return got;`)}).returned(`["answer 2",1]`)
		})
	})
}

func TestAnAnswerServesOnlyItsOwnQuestion(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		const ask = `const ask = async (prompt) => (await humanInput({ key: "ok", prompt, input: { kind: "text" } })).value;`
		for name, body := range map[string]string{
			"an approval in a loop": `const got = [await ask("Ship?")]; crash(); got.push(await ask("Ship?")); crash(2); return got;`,
			"a changed draft":       `const got = await ask("Ship draft " + context.attempt + "?"), first = await step("first", () => got); crash(); return [first, got];`,
		} {
			t.Run(name, func(t *testing.T) {
				c := c.client(t)
				id := c.start(job{body: resumable(ask + body)}.write(t, model{Options: "{}"}))
				for _, answer := range []string{"yes", "no"} {
					c.awaitGate(id, "ok")
					c.ok("respond", id, "ok", "--value", answer)
				}
				equal(t, "the answers", string(c.await(id).Output), `["yes","no"]`)
			})
		}
	})
}
