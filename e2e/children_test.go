package e2e

import (
	"fmt"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

func TestAParentCallsChildrenOnceOverARestart(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		stop, crash := newCheckpoint(t), newCheckpoint(t)
		child := newPkg(t, `"callable_by": "workflows_only"`, program(`await fetch("`+stop.URL+`"); return [input, context.actor.parent_run_id];`))
		c.ok("deploy", child.Dir)
		matches(t, c.fails("run", child.Slug), "only other workflows")
		id := c.start(newPkg(t, "", program(strings.ReplaceAll(`
			if (context.attempt === 1) fetch("`+crash.URL+`").then(() => process.exit(1));
			const reordered = context.attempt === 1 ? { a: 1, b: 2 } : { b: 2, a: 1 };
			return Promise.all([workflows.call("CHILD", reordered), workflows.call("CHILD", reordered)]);`, "CHILD", child.Slug))).Dir)
		c.awaitStatus(id, "waiting_for_child")
		equal(t, "the status that a command shows", c.show(id).Status, "waiting_for_child")
		crash.Open()
		c.awaitRun(id, "the second attempt", func(r *runnerv1.Run) bool { return r.GetAttempt() == 2 })
		stop.Open()
		one := fmt.Sprintf(`[{"a":1,"b":2},%q]`, id)
		equal(t, "output", string(c.await(id).Output), "["+one+","+one+"]")
		equal(t, "children", len(c.runsOf(child.Slug)), 2)
	})
}

func TestACallThatCannotSucceedSaysWhy(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		failing := newPkg(t, "", `export default () => { throw Object.assign(new Error("no"), { code: "BUDGET_EXCEEDED" }); }`)
		barred, secret := newPkg(t, `"callable_by": {"workflows": ["another"]}`, echo), unique("SECRET")
		c.ok("deploy", failing.Dir)
		c.ok("deploy", barred.Dir)
		c.ok("secrets", "set", secret, "--value", "not-for-children")
		parent := newPkg(t, `"concurrency": {"mode": "serial"}, "permissions": {"secrets": [{"name": "`+secret+`"}]}`, program(fmt.Sprintf(`
			const code = (...args) => workflows.call(...args).catch((e) => e.code);
			return [await code("nope"), await code(%q), await code(%q), await code(context.workflowId), await code(%[2]q, await secrets.get(%q))];`,
			barred.Slug, failing.Slug, secret)))
		equal(t, "codes", c.output(parent.Dir), `["NOT_FOUND","FORBIDDEN","CHILD_FAILED","CONFLICT","VALIDATION"]`)
	})
}

func TestACancelReachesAwaitedChildrenOnly(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		stop := newCheckpoint(t)
		child := newPkg(t, "", stop.waiter())
		c.ok("deploy", child.Dir)
		id := c.start(newPkg(t, "", program(fmt.Sprintf(`await workflows.run(%q); await workflows.call(%[1]q);`, child.Slug))).Dir)
		receive(t, "a child", stop.Reached)
		receive(t, "the other child", stop.Reached)
		c.ok("cancel", id)
		children := c.runsOf(child.Slug)
		equal(t, "the awaited child", c.await(children[1].ID).Status, "cancelled")
		stop.Open()
		equal(t, "the other", c.await(children[0].ID).Status, "completed")
		matches(t, c.ok("runs", children[0].ID), "Parent run: +"+id)
	})
}

// With one slot, room for two waiting runs and no server, which is the hardest case.
func TestParentsCannotExhaustTheSlotsAndAChainHasAnEnd(t *testing.T) {
	t.Parallel()
	c := alone(t).with("TRESTLE_SLOTS", "1", "TRESTLE_MAX_WAITING", "2")
	chain := newPkg(t, "", program(`return workflows.call(context.workflowId, input + 1).catch((e) => [input, e.code]);`))
	equal(t, "the last link", c.output(chain.Dir, "--input", "0"), `[16,"LIMIT_EXCEEDED"]`)

	child := newPkg(t, "", program(`await sleep(300); return "outlived";`))
	c.ok("deploy", child.Dir)
	id := decode[string](t, c.output(newPkg(t, "", program(`return workflows.run("`+child.Slug+`");`)).Dir))
	equal(t, "a child that its parent did not await", string(c.show(id).Output), `"outlived"`)
}

func TestCallsThatWaitForEachOthersLaneDoNotHang(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		stop, serial := newCheckpoint(t), `"concurrency": {"mode": "serial"}`
		source := program(`if (!input) return "done"; await fetch("` + stop.URL + `"); return workflows.call(input).catch((e) => e.code);`)
		a, b := newPkg(t, serial, source), newPkg(t, serial, source)
		first, second := c.start(a.Dir, "--input", `"`+b.Slug+`"`), c.start(b.Dir, "--input", `"`+a.Slug+`"`)
		receive(t, "one run", stop.Reached)
		receive(t, "the other", stop.Reached)
		stop.Open()
		matches(t, string(c.await(first).Output)+string(c.await(second).Output), `^("CONFLICT"|"done"){2}$`, "CONFLICT")

		equal(t, "a call for a child that was first only started", c.output(newPkg(t, serial, program(`
			if (input) return;
			await workflows.run(context.workflowId, 1, { idempotencyKey: "k" });
			return workflows.call(context.workflowId, 1, { idempotencyKey: "k" }).catch((e) => e.code);`)).Dir), `"CONFLICT"`)
	})
}

func TestAParentThatFillsTheQueueGivesUpItsSlot(t *testing.T) {
	t.Parallel()
	c := alone(t).with("TRESTLE_SLOTS", "1", "TRESTLE_MAX_QUEUED_RUNS", "1", "TRESTLE_POLL_INTERVAL", "20ms")
	equal(t, "output", c.output(newPkg(t, "", program(`
		if (input) return input;
		for (const n of [1, 2]) { await workflows.run(context.workflowId, n); await sleep(300); }
		return "started";`)).Dir), `"started"`)
}
