package e2e

import (
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

func TestRunsAreFoundRetriedAndCancelledByTag(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		flow := newPkg(t, `"permissions": {"secrets": [{"name": "TAGGED"}]},`, `import { tag } from "@trestle/sdk";`+program(`
			if (input.child) throw Object.assign(new Error("no funds"), { code: "CARD_DECLINED" });
			if (input.wait) await sleep("1h");
			tag("stage", "first");
			await step("s", async () => tag({ stage: "second", key: "is " + await secrets.get("TAGGED") }));
			if (context.attempt === 1 && input.crash) process.exit(9);
			tag("last", 1);
			await workflows.call(input.slug, { child: true });`))
		environment, batch := unique("search"), "batch="+unique("b")
		c.ok("environments", "create", environment)
		c.ok("secrets", "set", "TAGGED", "--value", "not-a-real-key", "--environment", environment)
		c.ok("deploy", flow.Dir)
		id := c.start(flow.Slug, "--tag", batch, "-e", environment, "--input", `{"crash":true,"slug":"`+flow.Slug+`"}`)
		waiting := c.start(flow.Slug, "--tag", batch, "--input", `{"wait":true}`)
		equal(t, "the error", c.await(id).Error.Code, "CHILD_FAILED")
		matches(t, c.ok("runs", id), `Tags: +`+batch+`, key=is \[redacted:TAGGED\], last=1, stage=second\n`)

		count := func(filters ...string) string {
			return strings.TrimSpace(c.ok(append([]string{"runs", "--count", "--tag", batch}, filters...)...))
		}
		equal(t, "the parent and its child", count("--tag", "last=1", "--since", "1h", "--environment", environment), "2")
		equal(t, "by a tag's old value", count("--tag", "stage=first"), "0")
		equal(t, "by the error", count("--error", "CARD_DECLINED"), "1")
		matches(t, c.ok("runs", "--tag", batch, "--environment", "base"), `TAGS\n`+waiting+` .*`+batch+`\n?$`)

		matches(t, c.fails("runs", "retry", "--tag", batch), `this would retry 1 run\n`, `--yes`)
		c.ok("workflows", "disable", flow.Slug)
		matches(t, c.fails("runs", "retry", "--tag", batch, "--yes"), `Run `+id+`: .*disabled`, `Retried 0 of 1 run`)
		c.ok("workflows", "enable", flow.Slug)
		ctx, conn := c.api()
		first, err := runnerv1.NewRunServiceClient(conn).GetRun(ctx, &runnerv1.GetRunRequest{Id: waiting})
		must(t, err)
		until := "--until=" + first.GetRun().GetCreateTime().AsTime().Format("2006-01-02T15:04:05.999999Z")
		retry := strings.TrimSpace(c.ok("runs", "retry", "--tag", batch, until, "--yes"))
		matches(t, c.ok("runs", retry), `Retry of: +`+id)
		matches(t, c.ok("runs", "retry", "--tag", batch, until, "--yes", "--json"), `"matched":0`)
		c.await(retry)

		matches(t, c.fails("cancel", "--workflow", ""), `--workflow is empty`)
		matches(t, c.try("cancel", "--tag", batch, "--json").Stdout, `^\{"matched":1,"done":0,"error":.*this would cancel 1 run.*\}\n$`)
		matches(t, c.ok("cancel", "--tag", batch, "--yes", "--json"), `"matched":1,"done":1`)
		equal(t, "the waiting run", c.await(waiting).Status, "cancelled")
	})
}
