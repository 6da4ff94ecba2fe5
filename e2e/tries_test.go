package e2e

import (
	"os"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// noticesOf returns the texts of a run's notices that have a code, a line each.
func (c *client) noticesOf(id, code string) string {
	var texts []string
	for _, e := range c.events(id, runnerv1.Channel_CHANNEL_LIFECYCLE) {
		if e.GetNotice().GetCode() == code {
			texts = append(texts, e.GetNotice().GetText())
		}
	}
	return strings.Join(texts, "\n")
}

func TestAStepsTriesOutlastACrashAndStartAfreshInARetry(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		id := c.start(newPkg(t, "", program(`
			const said = (e) => e.code ?? e.message, quick = { retries: 2, backoff: "1ms" };
			const flaky = await step("flaky", async ({ attempt }) => {
				if (attempt === 2 && context.attempt === 1) process.exit(9);
				await step("inner", () => 0);
				if (attempt < 3) throw new Error("busy " + attempt);
				return [attempt, context.attempt];
			}, quick);
			const fatal = await step("fatal", ({ attempt }) => { throw Object.assign(new Error("no " + attempt), { fatal: true }); }, quick).catch(said);
			await step("down", ({ attempt }) => { throw new Error(JSON.stringify([flaky, fatal, attempt])); }, quick);`)).Dir)
		const want = `[[3,2],"no 1",3]`
		equal(t, "the error", c.await(id).Error.Message, want)
		matches(t, c.noticesOf(id, "TRY_FAILED"),
			`^Try 1 of 3 of step\("flaky"\) failed, and the next is in 1ms: busy 1\nTry 2 of 3 .* 2ms: busy 2\nTry 1 of 3 of step\("down"\).*\nTry 2 .*$`)

		retry := strings.TrimSpace(c.ok("runs", "retry", id, "--no-wait"))
		equal(t, "the retry's error", c.await(retry).Error.Message, want)
		matches(t, c.noticesOf(retry, "TRY_FAILED"), `^Try 1 of 3 of step\("down"\).*\nTry 2 .*$`)
	})
}

func TestATryThatTimesOutIsOver(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		r := c.run(newPkg(t, "", program(`
			const said = (e) => e.code, seen = [], limits = { retries: 1, backoff: "0s", timeout: "300ms" };
			const stops = () => step("stops", async ({ signal, attempt }) => {
				if (attempt === 2) return seen;
				seen.push(await shell("sleep 600").catch(said), signal.aborted, await step("late", () => 1).catch(said));
				return "dropped";
			}, { ...limits, timeout: "700ms" });
			let writes = 0;
			const deaf = () => step("deaf", () => new Promise(() => writes++), { ...limits, effects: "write" }).catch(said);
			const asks = () => step("asks", () => humanInput({ prompt: "?", input: { kind: "text" } }), { timeout: "100ms" }).catch(said);
			return [await parallel([stops, deaf, asks], { concurrency: 2 }), writes];`)).Dir)
		equal(t, "output", string(r.Output), `[[["TRY_ENDED",true,"TRY_ENDED"],"STEP_TIMEOUT","STEP_TIMEOUT"],1]`)
		matches(t, c.noticesOf(r.ID, "TRY_STILL_RUNNING"), `Try 1 of step\("deaf"\) is over, but`)
	})
}

func TestATrysSignalAbortsBeforeItsCallsReject(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		equal(t, "the signals, as each call rejected", c.output(newPkg(t, "", program(`
			const seen = [];
			await Promise.allSettled(Array.from({ length: 40 }, (_, i) => step("outer " + i, (outer) => step("inner", async (inner) => {
				await sleep("20s").catch((e) => seen.push([e.code, outer.signal.aborted, inner.signal.aborted].join()));
			}), { timeout: "1s" })));
			return [...new Set(seen)];`)).Dir), `["TRY_ENDED,true,true"]`)
	})
}

func TestCheckGivesTheLineOfABadDurationOrLimit(t *testing.T) {
	t.Parallel()
	c := alone(t)
	pkg := func(source string) string {
		return writeFiles(t, "workflow.jsonc", `{"slug": "p", "triggers": [{"kind": "manual"}]}`, "src/index.ts", source)
	}
	matches(t, c.fails("check", pkg(`import { step as once } from "@trestle/sdk";
		import * as sdk from "@trestle/sdk";
		export default async (n: number) => {
			await once("é", () => 1, {
				retries: -1,
				"timeout": "soon",
			});
			await once("b", () => 1, { retries: n, backoff: { initial: "1h", max: "1s" } });
			await sdk.parallel([], { concurrency: 0 });
		};`)),
		`src/index.ts:5: the option "retries" of step\(\) must`, `src/index.ts:6: the option "timeout" of step\(\) must`,
		`src/index.ts:8: the backoff of step\(\) has a "max"`, `src/index.ts:9: the option "concurrency" of parallel\(\) must`)

	matches(t, c.fails("check", pkg(`import { Chain } from "@trestle/sdk/define";
		const run = () => 1;
		export default Chain({ id: "p", steps: [
			{ run, retries: 1 },
			{ run, timeout: "soon" },
		] });`)), `src/index.ts:5: the option "timeout" of a slot must be a duration`)

	matches(t, c.ok("check", pkg(`import { step, parallel } from "@trestle/sdk";
		const own = (step) => step("a", 1, { timeout: 5 });
		export default async (timeout: string) => {
			await step("a", () => own(() => 1), { retries: 1e3, backoff: { factor: 1.5 }, timeout: "1.5 H", effects: "write" });
			await step("b", () => 1, { timeout, retries: undefined, ...{}, ["back" + "off"]: timeout });
			await parallel([], { concurrency: 2 });
		};`)), "p is valid")
}

func TestASlotIsTriedAgain(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		c.play(t, job{define: `const quick = { retries: 3, backoff: "1ms" };
			let now = 0, most = 0, hung = 0;
			const key = (ctx) => { fs.appendFileSync("keys", ctx.idempotencyKey + " "); return fs.readFileSync("keys", "utf8").trim().split(" "); };
			export default Chain({ id: "c", steps: [
				{ ...quick, run: Chain({ id: "pay", steps: [
					node("count", (_, ctx) => ctx.state.set("n", (ctx.state.get("n") ?? 0) + 1)),
					node("charge", (_, ctx) => {
						if (fs.existsSync("keys")) crash();
						const all = key(ctx);
						if (all.length < 3) throw new Error("busy");
						return new Set(all).size;
					}, { effects: "idempotent" }),
				] }) },
				{ ...quick, timeout: "500ms", run: node("slow", (_, ctx) => hung++ ? "in time" : new Promise((done) => ctx.signal.onabort = done)) },
				{ concurrency: 2, run: Map({ id: "few", over: () => [1, 2, 3, 4, 5], each: node("work", async (n, ctx) => {
					if (!ctx.resume) most = Math.max(most, ++now);
					await ctx.sleep(5);
					now--;
					return n;
				}) }) },
				{ ...quick, input: ({ results }) => results, run: node("end", (results, ctx) => {
					throw Object.assign(new Error(JSON.stringify([results, ctx.state.get("n"), most, hung++])), { fatal: true });
				}) },
			] });`}).failed("tool.execution-failed", `[{"few":[1,2,3,4,5],"pay":1,"slow":"in time"},1,2,2]`)

		matches(t, c.fails("check", declared(t, `export default Chain({ id: "SLUG", steps: [{ run: node("n", () => 1), timeout: "soon" }] });`)),
			`the option "timeout" of the slot "n" must be a duration`)
	})
}

func TestLongWaitsBetweenTriesHoldNothing(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, map[string]string{"TRESTLE_LONG_SLEEP": "1s", "TRESTLE_PARK_AFTER": "10ms", "TRESTLE_POLL_INTERVAL": "20ms"})
	id := c.start(newPkg(t, "", program(`await step("s", () => { throw new Error("busy"); }, { retries: 1, backoff: "2h", effects: "write" });`)).Dir)
	flow := c.start(declared(t, `export default Chain({ id: "SLUG", steps: [
		{ retries: 1, backoff: "100ms", timeout: "600ms", run: node("wait", (_, ctx) => ctx.sleep("1h")) }] });`))
	c.awaitStatus(id, "sleeping")
	equal(t, "the flow's error", c.await(flow).Error.Code, "slot.timeout")
	matches(t, c.noticesOf(flow, "TRY_FAILED"), `^Try 1 of 2 of .*/wait failed.* timeout of 600ms$`)
	retry := strings.TrimSpace(c.ok("runs", "retry", flow, "--no-wait"))
	c.await(retry)
	matches(t, c.noticesOf(retry, "TRY_FAILED"), `^Try 1 of 2 .*$`)

	must(t, c.Dev.Signal(os.Interrupt))
	receive(t, "the server's end", c.Dev.Exited())
	must(t, c.Dev.Start())
	c.awaitRun(id, "a second attempt's sleep", func(r *runnerv1.Run) bool { return r.GetAttempt() == 2 && statusOf(r) == "sleeping" })
	matches(t, c.noticesOf(id, "TRY_FAILED"), `^Try 1 of 2 .* in 2h0m0s: busy$`)
	var due []string
	for _, e := range c.events(id) {
		if e.GetSuspended() != nil {
			due = append(due, e.GetSuspended().GetWakeAt().AsTime().String())
		}
	}
	equal(t, "the second attempt's wait", strings.Join(due[1:], ""), due[0])
}
