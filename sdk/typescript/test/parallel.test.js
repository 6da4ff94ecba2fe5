import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { HostError, parallel } from "../dist/index.js";

test("starts every task before any ends, and keeps their order", async () => {
  let release;
  const released = new Promise((resolve) => (release = resolve));
  assert.deepEqual(await parallel([() => released, () => (release("first"), "second")]), ["first", "second"]);
  assert.deepEqual(await parallel([]), []);
});

test("a failure is logged and gives null", async (t) => {
  const warn = t.mock.method(console, "warn", () => undefined);
  const throws = () => {
    throw new Error("at once");
  };
  assert.deepEqual(await parallel([throws, () => Promise.reject("later"), () => 3]), [null, null, 3]);
  assert.deepEqual(warn.mock.calls.map((call) => call.arguments.at(-1)), ["at once", "later"]);
});

test("a fatal error is thrown once the others have ended", async () => {
  for (const fatal of [new HostError("CANCELLED", "stop"), Object.assign(new Error("mine"), { fatal: true })]) {
    let ended = false;
    await assert.rejects(parallel([() => Promise.reject(fatal), () => setImmediate().then(() => (ended = true))]), fatal);
    assert.ok(ended);
  }
});

test("promises in place of functions are refused", async () => {
  await assert.rejects(parallel([Promise.resolve(1)]), { code: "VALIDATION", message: /list of functions/ });
});

test("concurrency bounds what is under way, and a fatal error starts no more", async () => {
  let [now, most] = [0, 0];
  const task = (i) => async () => {
    most = Math.max(most, ++now);
    await setImmediate();
    now--;
    return i;
  };
  assert.deepEqual(await parallel([0, 1, 2, 3, 4].map(task), { concurrency: 2 }), [0, 1, 2, 3, 4]);
  assert.equal(most, 2);
  let started = false;
  await assert.rejects(parallel([() => Promise.reject({ fatal: true }), () => (started = true)], { concurrency: 1 }));
  assert.ok(!started);
  assert.deepEqual(await Promise.all([[() => 1], [() => 2]].map(parallel)), [[1], [2]]);
});
