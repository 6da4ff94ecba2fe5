package e2e

import (
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestAnEnvironmentIsNotDeletedUnderItsRuns(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		staging := unique("staging")
		c.ok("environments", "create", staging)
		c.ok("variables", "set", "REGION", "north", "-e", staging)
		flow := newPkg(t, "", program(`await workflows.schedule(context.workflowId, 1, { rate: "1 day" });
			await humanInput({ key: "go", prompt: "Go on?", input: { kind: "text" } });
			if (context.attempt === 1) process.exit(1);
			return process.env.REGION;`))
		id := c.start(flow.Dir, "-e", staging)
		c.awaitGate(id, "go")

		matches(t, c.fails("environments", "delete", staging, "--yes"), `environment "`+staging+`" has a run that has not ended`, "trestle cancel "+id)
		matches(t, c.ok("schedules", "--workflow", flow.Slug), "every 1 day")
		c.respond(id, "go", "yes")
		equal(t, "the output after a restart", string(c.await(id).Output), `"north"`)

		c.ok("environments", "delete", staging, "--yes")
		equal(t, "its schedules", c.ok("schedules", "--workflow", flow.Slug, "--json"), "[]")
		c.ok("environments", "create", staging)
		equal(t, "a run in a new one of that name", c.output(newPkg(t, "", echo).Dir, "-e", staging, "--input", "1"), "1")
	})
}

func TestWhatADeletedWorkflowSpentStaysInUsage(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		m := newModel(t, fakemodel.Anthropic, func(fakemodel.Request) fakemodel.Reply { return fakemodel.Text("done") })
		flow := newPkg(t, "", m.withModel(program(`return agent("hi", MODEL);`)))
		usage := func() string {
			for line := range strings.Lines(c.ok("usage", "--days", "2")) {
				if fields := strings.Fields(line); len(fields) > 0 && fields[0] == flow.Slug {
					return strings.Join(fields[1:], " ")
				}
			}
			return "no row"
		}
		c.output(flow.Dir)
		c.output(flow.Slug)
		before := usage()
		matches(t, before, `^2 \S+ 2 [1-9]`)
		c.ok("workflows", "delete", flow.Slug, "--yes")
		equal(t, "its usage", usage(), before)
		c.output(flow.Dir)
		matches(t, usage(), `^3 \S+ 3 `)
	})
}
