package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// asking is a ledger's body with one more thing in scope: wait(key) asks a question, and gives its answer.
func (l *ledger) asking(body string) string {
	return l.body(`const wait = async (key = "go") => (await humanInput({ key, prompt: "Go on?", input: { kind: "text" } })).value; ` + body)
}

// noticeTexts joins the texts of a run's.
func (p *played) noticeTexts() (texts string) {
	for _, e := range p.events {
		if n := e.GetNotice(); n != nil {
			texts += n.GetText() + "\n"
		}
	}
	return texts
}

// answerParked answers each question once the run is parked at it.
func (c *client) answerParked(keys ...string) func(id string) {
	return func(id string) {
		for _, key := range keys {
			c.awaitGate(id, key)
			c.awaitParked(id, "awaiting_input")
			c.ok("respond", id, key, "--value", "yes")
		}
	}
}

func TestAWaitingProgramIsParked(t *testing.T) {
	t.Parallel()
	site := own(t, startDev, map[string]string{"TRESTLE_PARK_AFTER": "0s", "TRESTLE_LONG_SLEEP": "1s", "TRESTLE_POLL_INTERVAL": "100ms"})
	for name, test := range map[string]func(*testing.T, *client, *ledger){
		"at questions": parkedAtQuestions, "until its time": parkedUntilItsTime, "for a child": parkedForAChild,
		"at a policy's questions": parkedAtAPolicysQuestions, "unless a turn has a job": notParkedWithAJob,
		"within an agent": parkedWithinAnAgent, "and cleans up when it is stopped": parkedAndStopped, "unless": notParked,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, site.client(t), newLedger(t))
		})
	}
}

func parkedAtQuestions(t *testing.T, c *client, l *ledger) {
	variable := strings.ToUpper(strings.ReplaceAll(unique("region"), "-", "_"))
	c.ok("variables", "set", variable, "eu")
	p := c.play(t, job{descriptor: `"workspace": {"persist": true},`, body: l.asking(`
		phase("before");
		const id = crypto.randomUUID();
		const sent = await post("/offer", process.env.` + variable + `);
		fs.appendFileSync("notes", "a");
		await shell("printf b >> notes");
		console.log("offered");
		const first = await wait("first");
		phase("between");
		const accepted = await post("/accept", id);
		await wait("second");
		return [sent, first, accepted, cat("notes"), context.attempt, (await post("/done", id)) && id.length];`),
		meanwhile: func(id string) {
			c.awaitParked(id, "awaiting_input")
			matches(t, c.ok("runs", id), "Process: +None: the run is parked")
			c.ok("variables", "set", variable, "us")
			c.answerParked("first", "second")(id)
		},
	}).returned(`["1","yes","2","ab",1,36]`)
	equal(t, "attempts", p.run.GetAttempt(), 3)
	id := strings.Fields(l.lines())[5]
	equal(t, "requests", l.lines(), fmt.Sprintf("POST /offer eu; POST /accept %s POST /done %s", id, strings.TrimSuffix(id, ";")))
	equal(t, "log", p.log()+p.noticeTexts(), "offered\n")
	equal(t, "phases, requests and commands that are logged", fmt.Sprint(p.count("phase"), p.count("request"), p.count("command")), "2 3 1")
}

func parkedUntilItsTime(t *testing.T, c *client, l *ledger) {
	due := map[string]string{"sleep": `sleep(input)`, "timer": `pause(input)`, "timer beside a question": `Promise.race([wait(), pause(input)])`}
	runs := 0
	// On a machine that is too busy, a wait ends before parking would pay.
	for length := 8 * time.Second; len(due) > 0; length *= 2 {
		if length > time.Minute {
			t.Fatalf("these were never parked: %v", due)
		}
		ids := map[string]string{}
		for name, waiting := range due {
			body := l.asking(`const began = Date.now(); await post("/once"); await ` + waiting + `; return Date.now() - began;`)
			ids[name] = c.start(job{body: body}.write(t, model{Options: "{}"}), "--input", fmt.Sprint(length.Milliseconds()))
			runs++
		}
		for name, id := range ids {
			ended := c.await(id)
			if ended.Attempt == 1 {
				continue
			}
			delete(due, name)
			// Had it started over, it would have taken nearly twice as long.
			if took := decode[time.Duration](t, string(ended.Output)) * time.Millisecond; ended.Attempt != 2 || took < length-10*time.Millisecond || took > length*7/4 {
				t.Errorf("the %s of %s ended after %s, in attempt %d", name, length, took, ended.Attempt)
			}
		}
	}
	equal(t, "requests", strings.Count(l.lines(), "POST"), runs)
}

func parkedForAChild(t *testing.T, c *client, l *ledger) {
	child := newPkg(t, "", `import { humanInput } from "@trestle/sdk";
		export default async () => (await humanInput({ key: "go", prompt: "Go on?", input: { kind: "text" } })).value;`)
	c.ok("deploy", child.Dir)
	c.play(t, job{
		body: l.asking(`await post("/once"); return workflows.call("` + child.Slug + `", {});`),
		meanwhile: func(id string) {
			c.awaitParked(id, "waiting_for_child")
			c.answerParked("go")(c.awaitGate(id, "go").RunID)
		},
	}).returned(`"yes"`)
	equal(t, "requests", l.lines(), "POST /once")
}

func parkedWithinAnAgent(t *testing.T, c *client, l *ledger) {
	p := c.play(t, job{
		body: l.asking(`let seen = 0;
			const count = tool("count", () => String(++seen));
			const refund = tool("refund", async () => [await post("/hold"), await wait(), await post("/refund")].join(), "write");
			return [await agent("go", { tools: [count, refund], builtins: ["bash"] }), seen, cat("made")];`),
		model: fakemodel.Steps(fakemodel.Call("count", "{}"), fakemodel.Call("bash", `{"command": "printf x >> made"}`),
			fakemodel.Call("refund", "{}"), fakemodel.Text("done")),
		meanwhile: c.answerParked("go"),
	}).returned(`["done",1,"x"]`)
	equal(t, "requests", l.lines(), "POST /hold; POST /refund")
	equal(t, "model calls", len(p.requests), 4)
	equal(t, "ends of the agent", p.count("turn_ended"), 1)
}

func parkedAndStopped(t *testing.T, c *client, l *ledger) {
	body := l.asking(`const lock = await post("/lock"); try { await wait(); } finally { await post("/unlock", lock + " " + context.signal.aborted); }`)
	p := c.play(t, job{body: body, meanwhile: func(id string) {
		c.awaitParked(id, "awaiting_input")
		matches(t, c.try("cancel", id).Stderr, "is cancelling")
	}})
	equal(t, "lifecycle", p.lifecycle(), "queued pending running awaiting_input cancelling cancelled")
	equal(t, "requests", l.lines(), "POST /lock; POST /unlock 1 true")
}

func notParked(t *testing.T, c *client, l *ledger) {
	bashAndWait := fakemodel.Reply{ToolCalls: []fakemodel.ToolCall{{Name: "bash", Input: `{"command": "echo"}`}, {Name: "confirm", Input: "{}"}}}
	for name, test := range map[string]struct {
		job
		why string
	}{
		"it says so":              {job{descriptor: `"park": false,`, body: `await wait();`}, `"park": false`},
		"a step ran":              {job{body: `await step("load", () => 1); await wait();`}, `skip the function of step\("load"\).*"park": true`},
		"it waits within a step":  {job{descriptor: `"park": true,`, body: `await step("ask", () => wait());`}, `within or beside a step`},
		"it has made a key":       {job{body: `await crypto.subtle.generateKey({ name: "HMAC", hash: "SHA-256" }, true, ["sign"]); await wait();`}, "the generation of a key"},
		"it has an interval":      {job{body: `const beat = setInterval(() => {}, 60000).unref(); await wait();`}, "would be lost: an interval"},
		"it listens":              {job{body: `(await import("node:net")).createServer().listen(0, "127.0.0.1").unref(); await wait();`}, "a server that listens"},
		"it has left a process":   {job{body: `await shell("sleep 600 >/dev/null 2>&1 &"); await wait();`}, "a process in the background"},
		"fresh() needs a network": {job{descriptor: `"park": true,`, body: `await fresh(() => get("/token")); await wait();`}, "not recorded, as code in fresh\\(\\) may: a connection to"},
		"it would go another way": {
			job{descriptor: `"park": true,`, body: `await post("/attempt", String(await fresh(() => Math.random()))); await wait();`},
			`did not come to the same wait. This call was recorded with other contents.*POST .*/attempt. See src/index.ts:3`,
		},
		"an agent's file would be lost": {job{
			body:  `await agent("go", { builtins: ["bash"] }); await wait();`,
			model: fakemodel.Steps(fakemodel.Call("bash", `{"command": "echo a > kept; echo b > $TMPDIR/lost"}`), fakemodel.Text("done")),
		}, `did not get the file "lost" in \$TMPDIR back`},
		"a result is not recorded": {job{
			body:  `await agent("go", { tools: [tool("confirm", () => wait())], builtins: ["bash"] });`,
			model: fakemodel.Steps(bashAndWait, fakemodel.Text("done")),
		}, "a tool's result that can be recorded only"},
	} {
		t.Run(name, func(t *testing.T) {
			c := c.client(t)
			test.body = l.asking(test.body)
			test.meanwhile = func(id string) {
				c.awaitRun(id, "the run says why it is not parked", func(r *runnerv1.Run) bool { return r.GetTroubles().GetNotParked() != "" || r.GetParked() })
				matches(t, c.ok("runs", id), "Process: +The program keeps its process while it waits.*"+test.why)
				c.ok("respond", id, "go", "--value", "yes")
			}
			equal(t, "attempts", c.play(t, test.job).returned("null").run.GetAttempt(), 1)
		})
	}
	equal(t, "requests", strings.Count(l.lines(), "GET /token")+strings.Count(l.lines(), "POST /attempt"), 2)
	c.play(t, job{
		descriptor: `"park": true,`, meanwhile: c.answerParked("go"),
		body: l.asking(`let set = false; const got = await step("load", () => set = true); await wait(); return [got, set];`),
	}).returned("[true,false]")
}

func TestALateWakeKeepsTheOrderOfWhatEndedMeanwhile(t *testing.T) {
	t.Parallel()
	c, l := own(t, startDev, map[string]string{"TRESTLE_PARK_AFTER": "0s", "TRESTLE_LONG_SLEEP": "1s"}), newLedger(t)
	dir := job{body: l.asking(`const heard = [], hear = (name, waiting) => waiting.then(() => heard.push(name));
		await Promise.all([hear("timer", pause(input + 400)), hear("sleep", sleep(input + 200)), hear("first timer", pause(input)), hear("answer", wait())]);
		return heard;`)}.write(t, model{Options: "{}"})
	// On a machine that is too busy, a wait ends before parking would pay.
	for length := 8 * time.Second; length < time.Minute; length *= 2 {
		id := c.start(dir, "--input", fmt.Sprint(length.Milliseconds()))
		asked := c.awaitGate(id, "go")
		due, parked := time.Now().Add(length), false
		c.awaitRun(id, "the run is parked, or its time is near", func(r *runnerv1.Run) bool {
			parked = r.GetParked()
			return parked || time.Until(due) < length/2
		})
		if !parked {
			c.ok("cancel", id)
			continue
		}
		// With no server, a command opens the data itself, and no worker takes the run.
		must(t, c.Dev.Stop())
		c.with("TRESTLE_URL", "", "TRESTLE_TOKEN", "", "TRESTLE_DATA_DIR", c.Dev.DataDir).ok("respond", id, asked.Key, "--value", "yes")
		inTime := time.Until(due) > time.Second
		time.Sleep(time.Until(due) + time.Second) // The passing of that time is what is tested.
		must(t, c.Dev.Start())
		if heard := string(c.await(id).Output); inTime {
			equal(t, "order", heard, `["answer","first timer","sleep","timer"]`)
			return
		}
	}
	t.Fatal("the run was never parked and answered in time")
}
