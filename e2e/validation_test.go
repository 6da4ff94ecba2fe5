package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestValidation(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		t.Run("by Zod, across a crash", func(t *testing.T) {
			m := newModel(t, fakemodel.Anthropic, cast{
				"tools": {
					callAll("book", `{"seats": 3}`, "book", `{"seats": 2}`, "pay", `{"sum": -1}`), callTrip,
					say(`{"at": "never"}`), say(`{"at": "1970-01-02"}`),
				},
				"stubborn": {say(`{"at": "never"}`), say(`{"at": "not ever"}`)},
				"mixed":    {say("prose"), say(`{"at": "never"}`)},
			}.answer)
			dir := job{body: resumable(`const { z } = await import("zod"), booked = [];
				const schema = z.object({ at: z.string().refine(async (at) => !isNaN(Date.parse(at)), "is no date").transform((at) => new Date(at)), n: z.number().default(1) });
				const book = { name: "book", description: "", execute: (input) => booked.push(input),
					inputSchema: z.object({ seats: z.number().refine((n) => n % 2 === 0, "must be even"), row: z.string().default("A") }) };
				const pay = { name: "pay", description: "", execute: () => booked.push("paid"), inputSchema: z.object({ sum: z.number().positive() }) };
				const { at, n } = await agent("tools", { schema, tools: [book, pay, trip], approval: { pay: true } });
				crash(2);
				const refused = [];
				for (const prompt of ["stubborn", "mixed"]) refused.push(await agent(prompt, { schema }).catch((e) => e.code + ": " + e.message));
				return [at.getTime(), n, booked, refused];`)}.write(t, m)
			must(t, os.Symlink(sdkModules(t), filepath.Join(dir, "node_modules")))
			const refused = `"VALIDATION: the agent's answer was rejected even after a correction: it does not fit the schema: at: is no date"`
			equal(t, "output", c.client(t).output(dir), `[86400000,1,[{"seats":2,"row":"A"}],[`+refused+`,`+refused+`]]`)
			requests := m.Requests()
			equal(t, "model calls", len(requests), 8)
			results := requests[1].Last().ToolResults
			matches(t, results[0].Text+results[2].Text, "did not run.*seats: must be even.*did not run.*sum: ")
			matches(t, string(requests[0].Body), `"default":"A"`)
			matches(t, requests[3].Last().Text, "^Your answer was rejected: .*at: is no date")
			equal(t, "tools for the correction", len(requests[3].Tools), 0)
		})

		t.Run("by a JSON Schema, across a crash", func(t *testing.T) {
			p := c.play(t, job{body: resumable(`const ran = [], typed = (name, inputSchema) => ({ ...tool(name, (input) => ran.push(input)), inputSchema });
				await agent("go", { tools: [trip, typed("add", { properties: { n: { type: "number" } }, required: ["n"] }), typed("odd", { required: true })] });
				return ran;`),
				model: fakemodel.Steps(callAll("add", `{"n": "one"}`, "add", `{"n": 1}`, "odd", "{}", "odd", "{}"), callTrip, say("done")),
			}).returned(`[{"n":1},{},{}]`)
			refusal := p.requests[1].Last().ToolResults[0]
			equal(t, "whether the refusal is an error", refusal.IsError, true)
			matches(t, refusal.Text, `(?s)did not run.*/n.*want number`)
			equal(t, "notices", strings.Count(c.ok("runs", p.run.GetId(), "--logs"), "tool odd are not validated"), 1)
		})
	})
}

func TestFailedBranchesAreShownOnce(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		p := c.play(t, job{descriptor: grantKey, secrets: map[string]string{"KEY": "not-a-real-key-0123"}, body: resumable(`const key = await secrets.get("KEY");
			await parallel([() => 1, () => { throw new Error("no luck with " + key + " in attempt " + context.attempt); }, () => parallel([() => Promise.reject("inner")])]);
			await step("stored", () => 1);
			crash();
			return (await parallel(Array.from({ length: 2000 }, (_, i) => () => Promise.reject("item " + i)))).length;`),
		}).returned("2000")
		equal(t, "events", p.count("branch_failed"), 2002)
		const first = `Branch 1 of parallel\(\) failed: PROGRAM_ERROR: no luck with \[redacted:KEY\] in attempt 1`
		shown, logs := c.ok("runs", p.run.GetId()), c.ok("runs", p.run.GetId(), "--logs")
		matches(t, shown, first, "1997 more failed", `Branch 2\.0 of parallel.*inner`)
		matches(t, logs, first, "More branches of parallel")
		equal(t, "lines of the log", strings.Count(logs, "of parallel() failed"), 11)
		matches(t, c.ok("runs", "--workflow", p.run.GetWorkflow()), `completed \(2002 branches failed\)`)
	})
}
