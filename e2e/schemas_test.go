package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// installing gives a package one of the SDK's own development dependencies.
func (p pkg) installing(t *testing.T, name string) pkg {
	must(t, os.Mkdir(filepath.Join(p.Dir, "node_modules"), 0o755))
	must(t, os.Symlink(filepath.Join(sdkModules(t), name), filepath.Join(p.Dir, "node_modules", name)))
	return p
}

func TestAZodSchemaHoldsAtTheDoorAndInTheRun(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		p := newPkg(t, `"retry": {"max_attempts": 3}`, `import { z } from "zod";
			export const inputSchema = z.object({
				sum: z.coerce.number().refine(async (n) => n !== 13, "is unlucky").default(1),
				to: z.email().optional(),
				days: z.set(z.date()).default(new Set()),
			});
			export const outputSchema = z.object({ sum: z.number().max(99), years: z.array(z.number()) });
			export default ({ sum, days }) => ({ sum, years: [...days].map((day) => day.getUTCFullYear()), private: true });`).installing(t, "zod")
		c.ok("deploy", p.Dir)
		matches(t, c.fails("run", p.Slug, "--input", `{"to": "nobody", "days": 1}`), `/days: must be an array; /to: must be in the format "email"`, "hint: .*workflows show")
		equal(t, "the runs", strings.TrimSpace(c.ok("runs", "list", "--workflow", p.Slug, "--json")), "[]")
		equal(t, "no input", c.output(p.Slug), `{"sum":1,"years":[]}`)
		equal(t, "the output", c.output(p.Slug, "--input", `{"sum": "5", "days": ["2024-02-29"]}`), `{"sum":5,"years":[2024]}`)
		refined := c.run(p.Slug, "--input", `{"sum": 13}`)
		equal(t, "a refinement", refined.Error.Code+" "+refined.Error.Message, "VALIDATION the input does not fit its schema: /sum: is unlucky")
		equal(t, "its attempts", refined.Attempt, 1)
		matches(t, c.ok("runs", c.run(p.Slug, "--input", `{"sum": 100}`).ID, "--json"), "the program's output does not fit", `"path": ?"/sum"`)

		caller := newPkg(t, "", `import { workflows } from "@trestle/sdk";
			export default (slug) => workflows.call(slug, { to: 1 }).catch((e) => [e.code, e.data.violations]);`)
		equal(t, "a caller", c.output(caller.Dir, "--input", `"`+p.Slug+`"`), `["VALIDATION",[{"path":"/to","message":"must be a string"}]]`)
		matches(t, c.ok("workflows", "show", p.Slug), `Input \(declared, and enforced\)`, `"format": "email"`, `Output \(declared`)
		matches(t, c.ok("types"), `"`+p.Slug+`": \{ input: Flow\d+Input; output`, `days\?: string\[\];`)
		file := filepath.Join(t.TempDir(), "workflows.py")
		c.ok("types", "--out", file)
		text, err := os.ReadFile(file)
		must(t, err)
		matches(t, string(text), `= Workflow\("`+p.Slug+`"\)`, `years: list\[float\]`)
	})
}

func TestAPlainSchemaHoldsAnOutputAndAConversation(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		p := newPkg(t, "", `export const outputSchema = { type: "array", items: { type: "string" } }; export default (input) => input;`)
		c.ok("deploy", p.Dir)
		equal(t, "a good output", c.output(p.Slug, "--input", `["a"]`), `["a"]`)
		equal(t, "a bad one", c.run(p.Slug, "--input", `["a", 2]`).Error.Message, "the program's output does not fit its schema: /1: must be a string")

		agent := newPkg(t, "", `import { z } from "zod"; import { Agent } from "@trestle/sdk/define";
			export const inputSchema = z.object({ topic: z.string().refine((topic) => topic !== "tax", "is off limits") });
			export default Agent({ id: "a" });`).installing(t, "zod")
		c.ok("deploy", agent.Dir)
		matches(t, c.run(agent.Slug, "--input", `{"topic": "tax"}`).Error.Message, "/topic: is off limits")
		ctx, conn := c.api()
		sessions := runnerv1.NewSessionServiceClient(conn)
		made, err := sessions.CreateSession(ctx, &runnerv1.CreateSessionRequest{Workflow: agent.Slug})
		must(t, err)
		_, err = sessions.SendMessage(ctx, &runnerv1.SendMessageRequest{SessionId: made.GetSession().GetId(), Body: &runnerv1.SendMessageRequest_ValueJson{ValueJson: `{}`}})
		if err == nil || len(fault.From(err).Violations) != 1 || fault.From(err).Violations[0].GetPath() != "/topic" {
			t.Errorf("a wrong message gave %v", err)
		}
	})
}

func TestADerivedSchemaRevivesAndRefusesNothing(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		p := newPkg(t, "", `type Event = { kind: "timed"; at: Date } | { kind: "noted"; at: string };
			interface Input { at: Date; either: Date | string; ids: Set<bigint>; events: Event[]; next?: Input }
			const kinds = (v: any): unknown => Array.isArray(v) ? v.map(kinds) : v?.constructor === Object ? Object.values(v).map(kinds) : v?.constructor.name;
			export default (input: Input) => ({ input, kinds: kinds(input) });`).installing(t, "typescript")
		c.ok("deploy", p.Dir)
		const good = `{"at":"2024-02-29T10:00:00.000Z","either":"2024-02-29","ids":["1",9007199254740993],` +
			`"events":[{"kind":"timed","at":"2024-02-29T10:00:00.000Z"},{"kind":"noted","at":"2024-02-29"}],"next":{"at":"2024-02-29T10:00:00.000Z"}}`
		equal(t, "what fits", c.output(p.Slug, "--input", good),
			`{"input":`+strings.Replace(good, "9007199254740993", `"9007199254740993"`, 1)+`,"kinds":["Date","String","Set",[["String","Date"],["String","String"]],["Date"]]}`)
		const odd = `{"at":"2024-02-30","ids":"none","events":[7],"extra":7391054826631904257}`
		equal(t, "what does not", c.output(p.Slug, "--input", odd), `{"input":`+odd+`,"kinds":["String","String",["Number"],"Number"]}`)
		matches(t, c.ok("workflows", "show", p.Slug), `Input \(derived from the types of run`)

		v := visit(t, c.URL)
		v.signIn(c.Token)
		v.open("workflows/"+p.Slug, "The input's schema, derived from its types")
		equal(t, "the run form", v.eval(`JSON.parse(document.querySelector("textarea").value)`), `{"at":"","either":"","ids":[],"events":[]}`)
	})
}
