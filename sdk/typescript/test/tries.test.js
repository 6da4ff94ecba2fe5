import assert from "node:assert/strict";
import { test } from "node:test";
import { Chain, tool } from "../dist/define/index.js";
import { installTestHost, parallel, step, tag } from "../dist/index.js";

const fail = ({ attempt }) => Promise.reject(new Error(`try ${attempt}`));

test("the waits between tries grow as the backoff says", async (t) => {
  const waits = [];
  t.after(installTestHost({ sleep: (ms) => void waits.push(ms) }).uninstall);
  for (const [backoff, want] of [
    [undefined, [1000, 2000, 4000]],
    ["40m", [2_400_000, 3_600_000, 3_600_000]],
    ["1h30m", [5_400_000, 5_400_000, 5_400_000]],
    ["2h", [7_200_000, 7_200_000, 7_200_000]],
    [{ initial: "10ms", factor: 3, max: "50ms" }, [10, 30, 50]],
    [{ max: "100ms" }, [100, 100, 100]],
  ]) {
    await assert.rejects(step("s", fail, { retries: 3, backoff }), { message: "try 4" });
    assert.deepEqual(waits.splice(0), want);
  }
});

test("a success, a fatal error and a result that cannot be kept each end the tries", async (t) => {
  t.after(installTestHost().uninstall);
  assert.equal(await step("s", (current) => (current.attempt < 3 ? fail(current) : current.attempt), { retries: 5 }), 3);
  let calls = 0;
  await assert.rejects(step("s", () => Promise.reject(Object.assign(new Error(`no ${++calls}`), { fatal: true })), { retries: 5 }), { message: "no 1", fatal: true });
  await assert.rejects(step("s", () => (calls++, /pattern/), { retries: 5 }), { code: "VALIDATION" });
  assert.equal(calls, 2);
});

test("a timeout aborts the try's signal", async (t) => {
  t.after(installTestHost().uninstall);
  const signals = [];
  const hang = ({ signal }) => new Promise(() => signals.push(signal));
  await assert.rejects(step("s", hang, { retries: 1, timeout: "5ms" }), { code: "STEP_TIMEOUT" });
  assert.deepEqual(signals.map((signal) => signal.reason.code), ["TRY_ENDED", "TRY_ENDED"]);
});

test("a step and a slot refuse the same values by name", async (t) => {
  t.after(installTestHost().uninstall);
  const run = tool({ name: "n", input: {}, run: fail });
  for (const [options, message] of [
    [{ retries: 1.5 }, /"retries" of .* must be a whole number/],
    [{ retries: "3" }, /"retries" of/],
    [{ timeout: 30 }, /"timeout" of .* must be a duration/],
    [{ timeout: "0s" }, /"timeout" of/],
    [{ backoff: "1s" }, /"backoff" of .* needs "retries"/],
    [{ retries: 1, backoff: "1M" }, /"backoff" of/],
    [{ retries: 1, backoff: { factor: 0.5 } }, /"factor" of the backoff/],
    [{ retries: 1, backoff: { jitter: true } }, /has no option "jitter"/],
    [{ retries: 1, backoff: { initial: "2s", max: "1s" } }, /"max" that is below/],
  ]) {
    await assert.rejects(step("s", fail, options), { code: "VALIDATION", message });
    assert.throws(() => Chain({ id: "c", steps: [{ run, ...options }] }), { name: "WorkflowBuildError", message });
  }
});

test("tag() fills the test host's tags, and keeps to the limits", (t) => {
  const host = installTestHost();
  t.after(host.uninstall);
  tag("order", 4711);
  tag({ order: "4712\n", kunde: "Müller", rush: true });
  assert.deepEqual(host.tags, { order: "4712", kunde: "Müller", rush: "true" });
  for (const args of [["a b", "x"], ["a"], ["a", ""], ["a", "x\ny"], ["a", "x".repeat(257)], ["a", 2 ** 60], ["a", {}], [new Map([["a", "b"]])]]) {
    assert.throws(() => tag(...args), { code: "VALIDATION" });
  }
  assert.throws(() => tag(Object.fromEntries(Array.from({ length: 30 }, (_, i) => [`t${i}`, i]))), { code: "LIMIT_EXCEEDED" });
  assert.equal(Object.keys(host.tags).length, 3);
});

test("a bad option ends the tries around it, and leaves other branches to go on", async (t) => {
  t.after(installTestHost().uninstall);
  for (const timeout of ["soon", "1h30", "1h,30m", "1h30M", ""]) {
    let calls = 0;
    const bad = () => (calls++, step("inner", () => 1, { timeout }));
    await assert.rejects(step("outer", bad, { retries: 5 }), { code: "VALIDATION", data: { final: true } });
    assert.equal(calls, 1);
    assert.deepEqual(await parallel([bad, () => 2], { concurrency: 1 }), [null, 2]);
  }
});
