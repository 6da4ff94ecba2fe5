package e2e

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// program is a module whose run() has the body, with the SDK in scope.
func program(body string) string {
	return `import fs from "node:fs"; import { agent, humanInput, parallel, secrets, shell, sleep, step, usage, workflows } from "@trestle/sdk";
		export default async (input, context) => {` + body + `}`
}

type gate struct {
	ID, RunID, Key, Prompt string
	Input                  json.RawMessage
}

func (c *client) lifecycle(id string) string {
	return kinds(c.events(id, runnerv1.Channel_CHANNEL_LIFECYCLE))
}

func TestSleep(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		r := c.run(newPkg(t, `"budget": {"max_compute_seconds": 20}`, program(`
			const before = (await usage.get()).compute_seconds.spent, began = Date.now();
			await sleep("1.5s");
			const [slept, spent] = [Date.now() - began, (await usage.get()).compute_seconds.spent - before];
			await sleep({ until: "2001-01-01T00:00:00Z" });
			const refusal = (x) => sleep(x).catch((e) => e.code ?? e.name);
			return [slept >= 1500, slept / 1000 - spent > 1, await refusal("soon"), await refusal("366d")];`)).Dir)
		equal(t, "output", string(r.Output), `[true,true,"TypeError","VALIDATION"]`)
		equal(t, "a short sleep's events", c.lifecycle(r.ID), "queued pending running completed")

		flow := newPkg(t, `"workspace": {"persist": true}`, program(`
			if (!input) return fs.readFileSync("note", "utf8");
			fs.writeFileSync("note", "saved");
			await sleep("1h");`))
		id := c.start(flow.Dir, "--input", "true")
		c.awaitStatus(id, "sleeping")
		equal(t, "the status that a command shows", c.show(id).Status, "sleeping")
		equal(t, "what another run finds meanwhile", c.output(flow.Slug), `"saved"`)
		c.ok("cancel", id)
		c.await(id)
		equal(t, "a long sleep's events", c.lifecycle(id), "queued pending running suspended sleeping cancelling cancelled")
	})
}

func TestASleepKeepsItsDeadlineOverRestarts(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, map[string]string{"TRESTLE_LONG_SLEEP": "1s", "TRESTLE_DRAIN_TIMEOUT": "0s"})
	id := c.start(newPkg(t, "", program(`await sleep("8s"); return context.attempt;`)).Dir)
	c.awaitStatus(id, "sleeping")
	must(t, c.Dev.Signal(os.Interrupt))
	receive(t, "the server's end", c.Dev.Exited())
	must(t, c.Dev.Start())
	equal(t, "the attempt", string(c.await(id).Output), "2")
	var deadlines []time.Time
	for _, e := range c.events(id) {
		if e.GetSuspended() != nil {
			deadlines = append(deadlines, e.GetSuspended().GetWakeAt().AsTime())
		}
	}
	if len(deadlines) != 2 || !deadlines[0].Equal(deadlines[1]) {
		t.Errorf("deadlines = %v", deadlines)
	}

	// This server's long sleep is short, so it also shows that short ones add up.
	id = c.start(newPkg(t, `"budget": {"max_compute_seconds": 1}`, program(`for (;;) await sleep(900);`)).Dir)
	c.respond(id, "budget", "cancel")
	equal(t, "the end of an endless loop of short sleeps", c.await(id).Error.Code, "BUDGET_EXCEEDED")
}

func TestGates(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		viewer, member := c.with("TRESTLE_TOKEN", c.ok("keys", "create", "v", "--role", "viewer")), c.with("TRESTLE_TOKEN", c.ok("keys", "create", "m"))
		id := c.start(newPkg(t, "", program(`
			console.log("before");
			const ship = await humanInput({ key: "ship", prompt: "Ship it?", input: { kind: "choice", options: ["yes", "no"], allowOther: false } });
			console.log("after");
			const note = await step("nested", () => humanInput({ prompt: "Why?", input: { kind: "text", required: true }, assignees: ["role:admin"] }));
			const many = await humanInput({ key: "many", prompt: "Which?", input: { kind: "multiselect", options: ["a", "b", "c"], min: 2 } });
			const late = { prompt: "Anyone?", input: { kind: "text" }, timeout: "50ms" };
			return [ship, note, many, await humanInput({ ...late, onTimeout: { value: { value: "nobody" } } }), await humanInput(late).catch((e) => e.code),
				await humanInput({ prompt: "?", input: { kind: "choice", options: [] } }).catch((e) => e.code)];`)).Dir)
		c.awaitGate(id, "ship")
		g := decode[[]gate](t, c.ok("inputs", id, "--json"))[0]
		equal(t, "the gate", g.RunID+g.Prompt+string(g.Input), id+`Ship it?{"kind":"choice","options":["yes","no"],"allowOther":false}`)
		c.awaitStatus(id, "awaiting_input")
		equal(t, "the status that a command shows", c.show(id).Status, "awaiting_input")
		follower := c.spawn("", "runs", id, "--follow", "--stream", "log")
		matches(t, c.fails("respond", id, "ship", "--value", "maybe"), "stays open", `"yes" "no"`)
		matches(t, viewer.fails("respond", id, "ship", "--value", "yes"), "may not answer")
		member.ok("respond", id, "ship", "--value", "Yes")
		matches(t, c.fails("respond", id, "ship", "--value", "no"), "answered already")

		g = c.awaitGate(id, "input-2")
		c.awaitStatus(id, "awaiting_input")
		matches(t, member.fails("respond", id, g.Key, "--value", "x"), "it is for role:admin")
		matches(t, c.fails("respond", id, g.Key, "--value", " "), "blank")
		c.ok("respond", id, g.ID, "--value", "because")
		c.awaitGate(id, "many")
		matches(t, c.fails("respond", id, "many", "--values", "a"), "from 2 to 4")
		c.ok("respond", id, "many", "--values", "c,a", "--other", "z")

		equal(t, "output", string(c.await(id).Output),
			`[{"value":"yes","isOther":false},{"value":"because"},{"values":["c","a"],"other":"z"},{"value":"nobody"},"HUMAN_INPUT_TIMEOUT","VALIDATION"]`)
		matches(t, c.lifecycle(id), "human_input_requested.* awaiting_input.* human_input_resolved resumed running")
		equal(t, "the log", kinds(c.events(id, runnerv1.Channel_CHANNEL_LOG)), "program_output program_output")
		followed := follower.wait()
		equal(t, "the exit code of --follow", followed.Code, 0)
		matches(t, followed.Stdout, "(?s)before.*after")
		equal(t, "open gates", c.ok("inputs", id, "--json"), "[]")
	})
}

func TestQuestionsAreAnsweredInBulk(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		key := unique("key")
		source := program(`const ask = (key) => humanInput({ key, prompt: "Again?", input: { kind: "choice", options: ["retry", "fail"], allowOther: false } });
			return [(await ask(input)).value, (await ask(input)).value];`)
		ours, theirs := newPkg(t, "", source), newPkg(t, "", source)
		start := func(flow pkg, key string) string {
			id := c.start(flow.Dir, "--input", `"`+key+`"`)
			c.awaitGate(id, key)
			return id
		}
		first, second, otherWorkflow, otherKey := start(ours, key), start(ours, key), start(theirs, key), start(ours, key+"-other")

		listed := c.try("respond-all", key, "--value", "retry")
		matches(t, listed.Stdout, "(?s)^"+first+".*Again.*"+second+".*"+otherWorkflow)
		matches(t, listed.Stderr, "3 in all", "--yes")
		matches(t, c.fails("respond-all", key, "--value", "maybe", "--yes"), "Answered 0 of 3", "refused for 3")
		matches(t, c.try("respond-all", key, "--workflow", ours.Slug, "--value", "retry", "--yes").Stderr, "Answered 2 of 2")
		c.awaitGate(first, key)
		c.awaitGate(second, key)
		matches(t, c.try("respond-all", key, "--value", "fail", "--yes").Stderr, "Answered 3 of 3")
		equal(t, "the answers", string(c.await(first).Output)+string(c.await(second).Output), `["retry","fail"]["retry","fail"]`)
		c.awaitGate(otherKey, key+"-other")
		c.ok("cancel", otherKey)
		c.ok("cancel", otherWorkflow)
	})
}

func TestAnAgentAsksAPersonOnceOverARestart(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		llm := newModel(t, fakemodel.Anthropic, fakemodel.Steps(fakemodel.Reply{ToolCalls: []fakemodel.ToolCall{
			{ID: "ask_1", Name: "human_input", Input: `{"prompt":"Which?","input":{"kind":"choice","options":["a","b"],"allowOther":false}}`},
		}}, fakemodel.Text("done")))
		crash := newCheckpoint(t)
		id := c.start(newPkg(t, "", llm.withModel(program(`
			if (context.attempt === 1) fetch("`+crash.URL+`").then(() => process.exit(1));
			return agent("go", { ...MODEL, humanInput: true });`))).Dir)
		first := c.awaitGate(id, "ask_1")
		c.awaitStatus(id, "awaiting_input")
		crash.Open()
		c.awaitRun(id, "the second attempt waits", func(r *runnerv1.Run) bool {
			return r.GetAttempt() == 2 && statusOf(r) == "awaiting_input"
		})
		equal(t, "the gate after the restart", c.awaitGate(id, "ask_1").ID, first.ID)
		matches(t, c.fails("respond", id, "ask_1", "--value", "c"), "not an option")
		c.ok("respond", id, "ask_1", "--value", "b")
		equal(t, "output", string(c.await(id).Output), `"done"`)
		equal(t, "model calls", len(llm.Requests()), 2)
		equal(t, "what the model was told", llm.Requests()[1].Last().ToolResults[0].Text, `{"value":"b","isOther":false}`)
	})
}
