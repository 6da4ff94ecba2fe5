import assert from "node:assert/strict";
import { test } from "node:test";
import { fresh, HostError, installTestHost, step } from "../dist/index.js";

test("under a test host, a step gives the same copies as in a run", async (t) => {
  t.after(installTestHost().uninstall);
  assert.deepEqual(await step("date", () => [new Date(0)]), ["1970-01-01T00:00:00.000Z"]);
  const circular = Object.assign(new HostError("BUSY", "later", { hint: "wait" }), { socket: {} });
  circular.socket.owner = circular.cause = circular;
  const thrown = await step("fails", () => Promise.reject(new AggregateError([circular, "text"], "both"))).catch((error) => error);
  const [copy, text] = thrown.errors;
  assert.ok(thrown instanceof AggregateError && copy instanceof HostError && copy !== circular);
  assert.deepEqual([copy.code, copy.data, copy.socket, copy.cause.message, text], ["BUSY", { hint: "wait" }, undefined, "later", "text"]);
});

test("fresh() gives the value itself, and needs no host", async () => {
  const date = new Date(0);
  assert.equal(await fresh(() => date), date);
  await assert.rejects(fresh("text"), /the argument of fresh\(\) must be a function/);
  await assert.rejects(step("s", () => 1, { effects: "read" }), /the option "effects" of step\(\) must be "write"/);
});
