package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func callAll(calls ...string) (reply fakemodel.Reply) {
	for i := 0; i < len(calls); i += 2 {
		reply.ToolCalls = append(reply.ToolCalls, fakemodel.ToolCall{Name: calls[i], Input: calls[i+1]})
	}
	return reply
}

func TestAgentsResume(t *testing.T) {
	onRaceDev(t, func(t *testing.T, c *client) {
		play := func(t *testing.T, body string, replies cast) *played {
			return c.play(t, job{body: resumable(body), model: replies.answer})
		}
		done := fakemodel.Text("done")

		t.Run("at the last step, with the same conversation", func(t *testing.T) {
			thought := callBash("echo one >> log")
			thought.Reasoning = "signed"
			p := play(t, `return [await agent("work", { tools: [trip] }), cat("log")];`,
				cast{"work": {thought, fakemodel.Call("read", `{"path": "log"}`), callTrip, callBash("echo two >> log"), done}})
			p.returned(`["done","one\ntwo\n"]`).paidFor(5)
			before, after := p.requests[2], p.requests[3]
			equal(t, "the system prompt", after.System, before.System)
			equal(t, "the conversation", fmt.Sprint(after.Messages[:len(before.Messages)]), fmt.Sprint(before.Messages))
			for _, e := range p.events {
				if started := e.GetTurnStarted(); started != nil {
					equal(t, "the agent", fmt.Sprint(e.GetAgentId(), started.GetRecordedReplies()), fmt.Sprint("agent-1", 3*(e.GetAttempt()-1)))
				}
			}
		})
		t.Run("a call that was cut off", func(t *testing.T) {
			p := play(t, `let sent = 0;
				const watch = tool("watch", async () => { while (context.attempt === 1 && !cat("half")) await pause(5); crash(); return "watched"; }, "read");
				await agent("work", { tools: [watch, tool("send", () => { sent++; }, "write")] });
				return [cat("log"), cat("half"), cat("note"), sent];`, cast{"work": {callBash("echo one > log"), callAll(
				"bash", `{"command": "echo half | tee half >> log; sleep 60"}`, "send", "{}", "write", `{"path": "note", "content": "again"}`, "watch", "{}"), done}})
			results := p.returned(`["one\n",null,"again",0]`).paidFor(3).requests[2].Last().ToolResults
			for i, result := range results {
				equal(t, result.Name+" is of unknown outcome", strings.Contains(result.Text, "outcome is unknown"), i < 2)
			}
			matches(t, p.notices(), "CALL_CUT_OFF A call of bash")
		})
		t.Run("commands that die with their program have no result", func(t *testing.T) {
			// The large process is slow to die, which gives the others' ends time to be taken for results.
			p := play(t, `const names = ["a", "b", "c", "d"], large = "globalThis.held = Buffer.alloc(5e8, 1); fs.writeFileSync('large', ''); setTimeout(() => {}, 6e4)";
				for (const name of names) fs.mkdirSync(name);
				void fresh(async () => {
					if (context.attempt > 1) return;
					void shell('node -e "' + large + '"');
					while (["large", ...names.map((name) => name + "/began")].some((file) => cat(file) === null)) await pause(5);
					crash();
				});
				return parallel(names.map((cwd) => async () => (await agent("work", { cwd })).includes("outcome is unknown")));`,
				cast{"work": {callBash("touch began; sleep 60")}})
			p.returned(`[true,true,true,true]`)
		})
		t.Run("an inline tool fills an array", func(t *testing.T) {
			add := func(n int) string { return fmt.Sprintf(`{"n": %d}`, n) }
			p := play(t, `const found = [], sent = [];
				const add = tool("add", async ({ n }) => { found.push(n + ":" + cat("file")); await step("tell", () => sent.push(n)); return "attempt " + context.attempt; });
				await agent("work", { tools: [add, trip, tool("send", () => { sent.push("mail"); }, "write")] });
				crash(2);
				return [found, sent];`, cast{"work": {
				callBash("printf a > file"), callAll("add", add(1), "add", add(2), "add", add(3), "send", "{}"), callBash("printf b > file"),
				callTrip, fakemodel.Call("add", add(4)), done,
			}})
			last := p.returned(`[["1:a","2:a","3:a","4:b"],[]]`).paidFor(6).requests[5]
			equal(t, "what the model keeps", last.Messages[4].ToolResults[0].Text, "attempt 1")
		})
		t.Run("a program clones a repository that has moved on", func(t *testing.T) {
			play(t, `await fresh(() => shell("mkdir repo; cd repo; echo $N > head; echo $N > only-$N; echo $N > ../outside", { env: { N: String(context.attempt) } }));
				process.chdir("repo");
				await agent("fix", { cwd: "repo", tools: [trip] });
				return [fs.readdirSync(".").sort(), cat("head"), cat("../outside"), fs.statSync("tool").mode & 0o777, fs.readlinkSync("link")];`,
				cast{"fix": {callBash("echo fixed >> head; touch tool; chmod 750 tool; ln -s head link"), callTrip, done}}).
				returned(`[["head","link","only-1","tool"],"1\nfixed\n","2\n",488,"head"]`).paidFor(3)
		})
		t.Run("where directories overlap, the later checkpoint wins", func(t *testing.T) {
			play(t, `fs.mkdirSync("sub");
				const outer = () => agent("outer"), inner = () => agent("inner", { cwd: "sub" });
				for (const next of context.attempt === 1 ? [outer, inner] : [inner, outer]) await next();
				crash();
				return [cat("top"), cat("sub/file")];`,
				cast{"outer": {callBash("printf outer | tee top > sub/file"), done}, "inner": {callBash("printf inner > file"), done}}).
				returned(`["outer","inner"]`).paidFor(4)
		})
		t.Run("the memory directory comes back", func(t *testing.T) {
			play(t, `fs.mkdirSync("sub"); await agent("learn", { cwd: "sub", memory: "notes" }); crash(); return cat("notes/fact");`,
				cast{"learn": {fakemodel.Call("memory_write", `{"path": "fact", "content": "known"}`), done}}).returned(`"known"`).paidFor(2)
		})
		t.Run("a step's files come back, and newer work is not undone", func(t *testing.T) {
			play(t, `await agent("v" + Math.min(context.attempt, 2));
				await step("fetch", () => { fs.writeFileSync("data", "got in " + context.attempt); });
				crash(1);
				await step("more", () => { fs.appendFileSync("data", ", and " + context.attempt); });
				crash(2);
				return [cat("draft"), cat("data")];`,
				cast{"v1": {callBash("printf v1 > draft"), done}, "v2": {callBash("printf v2 > draft"), done}}).returned(`["v2","got in 1, and 2"]`).paidFor(4)
		})
		t.Run("an agent whose changes a new step lacks starts afresh", func(t *testing.T) {
			p := play(t, `if (context.attempt > 1) await step("new", () => fs.writeFileSync("extra", "new"));
				await agent("work"); crash();
				return [cat("extra"), cat("log")];`, cast{"work": {callBash("printf x >> log"), done}})
			matches(t, p.returned(`["new","x"]`).paidFor(4).notices(), "RUNS_ANEW .*changed the same files")
		})
		t.Run("files over the cap on what persists", func(t *testing.T) {
			play(t, `await agent("work"); crash(); return [cat("log"), fs.statSync("big").size >> 20];`,
				cast{"work": {callBash("truncate -s 513M big; printf x >> log"), done}}).returned(`["x",513]`).paidFor(2)
		})
		t.Run("files that cannot be kept", func(t *testing.T) {
			const tooDeep = "printf x >> log; d=$(printf %0250d 0); for i in $(seq 17); do mkdir $d; cd $d; done"
			p := c.play(t, job{
				body: resumable(`await agent("work"); crash(); return cat("log");`), model: cast{"work": {callBash(tooDeep), done}}.answer,
				meanwhile: func(id string) { c.client(t).respond(id, "files-lost", "retry") },
			})
			matches(t, p.returned(`"x"`).paidFor(4).notices(), "FILES_NOT_KEPT .*start it afresh", "RUNS_ANEW .*could not be kept")
		})

		const secret = "hunter2-hunter2"
		t.Run("a secret left in a restored file", func(t *testing.T) {
			p := c.play(t, job{descriptor: grantKey, secrets: map[string]string{"KEY": secret}, model: cast{"look": {callBash("cat .env")}}.answer, body: resumable(`
				await step("configure", async () => fs.writeFileSync(".env", await secrets.get("KEY")));
				crash();
				return (await agent("look")).includes("[redacted:KEY]");`)}).returned("true")
			equal(t, "the model saw it", strings.Contains(string(p.requests[1].Body), secret), false)
		})
		t.Run("a reply that holds a secret is not recorded", func(t *testing.T) {
			p := c.play(t, job{descriptor: grantKey, secrets: map[string]string{"KEY": secret}, model: cast{"guess": {fakemodel.Text(secret)}}.answer, body: resumable(`
				const failure = await step("fails", async () => { throw new Error(await secrets.get("KEY")); }).catch((e) => e.message.startsWith("[redacted"));
				await agent("guess"); crash(); return failure;`)})
			matches(t, p.returned("true").paidFor(2).notices(), "held the secret KEY")
		})
	})
}

// retryWithoutFiles retries a run, and agrees that the work whose files are lost runs again.
func (c *client) retryWithoutFiles(failed, asks string, flags ...string) run {
	c.t.Helper()
	id := c.ok(append([]string{"runs", "retry", failed, "--no-wait"}, flags...)...)
	matches(c.t, c.awaitGate(id, "files-lost").Prompt, asks)
	c.respond(id, "files-lost", "retry")
	return c.await(id)
}

func TestRetry(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		retry := func(c *client, args ...string) run {
			return decode[run](c.t, c.try(append([]string{"runs", "retry", "--json"}, args...)...).Stdout)
		}
		t.Run("a bug in the last line costs no agent again", func(t *testing.T) {
			c, m := c.client(t), newModel(t, fakemodel.OpenAI, cast{"work": {callBash("printf made > file"), fakemodel.Text("done")}}.answer)
			source := func(last string) string {
				return m.withModel(jobImports) + `export default async (input, context) => {` + resumable(`
					const said = await agent("work " + context.trigger.firedAt); await artifacts.write("said", "text/plain", said);`) + last + `}`
			}
			flow := newPkg(t, "", source(`return input.missing.field;`))
			failed := c.run(flow.Dir, "--input", `{"n": 7}`)
			equal(t, "a retry of the same version", retry(c, failed.ID).Error.Code, "PROGRAM_ERROR")

			c.ok("deploy", writeFiles(t, "workflow.jsonc", fmt.Sprintf(`{"slug": %q, "triggers": [{"kind": "manual"}]}`, flow.Slug),
				"src/index.ts", source(`return [said, cat("file"), input.n];`)))
			once := unique("request")
			fixed := retry(c, failed.ID, "--latest", "--request-id", once)
			equal(t, "the output", string(fixed.Output), `["done","made",7]`)
			equal(t, "model calls", len(m.Requests()), 2)
			equal(t, "a repeated request", retry(c, failed.ID, "--latest", "--request-id", once).ID, fixed.ID)
			equal(t, "the retry's artifact", c.ok("artifacts", "get", fixed.ID, "said", "--out", "-"), "done")
			matches(t, c.ok("runs", fixed.ID), "Retry of: +"+failed.ID)
			matches(t, c.fails("runs", "retry", fixed.ID), "only a failed run")
		})
		t.Run("another workspace key gets none of the old one's files", func(t *testing.T) {
			c := c.client(t)
			source := program(`
				const born = await step("born", () => context.runId);
				await step("note", () => fs.writeFileSync("note", context.runId));
				if (born === context.runId) throw new Error("no");
				return fs.readFileSync("note", "utf8") === context.runId;`)
			flow := newPkg(t, `"workspace": {"persist": true, "key": "old"}`, source)
			failed := c.run(flow.Dir)
			c.ok("deploy", writeFiles(t, "src/index.ts", source, "workflow.jsonc",
				fmt.Sprintf(`{"slug": %q, "triggers": [{"kind": "manual"}], "workspace": {"persist": true, "key": "new"}}`, flow.Slug)))
			again := c.retryWithoutFiles(failed.ID, `step\("note"\) has already run, but its files are gone`, "--latest")
			equal(t, "only the step with files ran again", string(again.Output), "true")
			matches(t, (&played{events: c.events(again.ID)}).notices(), `step\("note"\) runs anew: its files are gone`)
		})
		t.Run("failures are left out", func(t *testing.T) {
			var mended atomic.Bool
			m := newModel(t, fakemodel.Anthropic, func(r fakemodel.Request) fakemodel.Reply {
				switch {
				case r.Prompt() == "refuse" && !mended.Load():
					return fakemodel.Reply{Text: "no", Stop: fakemodel.StopRefusal}
				case r.Prompt() == "work" && r.Step() == 0:
					return callBash("printf x >> log")
				case mended.Load():
					return fakemodel.Text("done")
				}
				return fakemodel.Reply{Status: 400, Error: "out of credit"}
			})
			c := c.client(t)
			failed := c.run(job{body: resumable(`
				const born = await step("born", () => context.runId);
				const got = await parallel([() => agent("refuse"), () => step("check", () => { if (born === context.runId) throw new Error("no"); return "fine"; })]);
				return [...got, await agent("work"), cat("log")];`)}.write(t, m))
			equal(t, "the failure", failed.Error.Code, "PROVIDER_ERROR")
			mended.Store(true)
			equal(t, "the output", string(retry(c, failed.ID).Output), `["done","fine","done","x"]`)
			equal(t, "model calls", len(m.Requests()), 5)
		})
		t.Run("a reviewer sees what a failed agent goes on to do", func(t *testing.T) {
			var mended atomic.Bool
			m := newModel(t, fakemodel.Anthropic, func(r fakemodel.Request) fakemodel.Reply {
				if r.Prompt() == "write" && r.Step() == 1 && !mended.Load() {
					return fakemodel.Reply{Status: 400, Error: "out of credit"}
				}
				return cast{"write": {callBash("printf half > draft"), callBash("printf whole > draft")}, "review": {fakemodel.Call("read", `{"path": "draft"}`)}}.answer(r)
			})
			c := c.client(t)
			failed := c.run(job{body: `await parallel([() => agent("write")]);
				if (!(await agent("review")).includes("whole")) throw new Error("unfinished");`}.write(t, m))
			mended.Store(true)
			equal(t, "the run and its retry", failed.Status+" "+retry(c, failed.ID).Status, "failed completed")
		})
		t.Run("a secret in a checkpoint has changed", func(t *testing.T) {
			c, m, environment := c.client(t), newModel(t, fakemodel.Anthropic, cast{"look": {callBash("cat .env")}}.answer), unique("environment")
			c.ok("environments", "create", environment)
			c.ok("secrets", "set", "KEY", "--value", "the-old-value", "--environment", environment)
			failed := c.run(job{descriptor: grantKey, body: resumable(`
				await step("configure", async () => fs.writeFileSync(".env", await secrets.get("KEY")));
				if ((await secrets.get("KEY")).includes("old")) throw new Error("the key is refused");
				return (await agent("look")).includes("[redacted:KEY]");`)}.write(t, m), "--environment", environment)
			c.ok("secrets", "set", "KEY", "--value", "the-new-value", "--environment", environment)
			again := c.retryWithoutFiles(failed.ID, "former value of the secret KEY")
			equal(t, "it is masked", string(again.Output), "true")
			matches(t, (&played{events: c.events(again.ID)}).notices(), `step\("configure"\) runs anew: .*former value of the secret KEY`)
		})
	})
}
