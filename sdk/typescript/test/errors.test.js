import assert from "node:assert/strict";
import { test } from "node:test";
import { HostError } from "../dist/index.js";

test("a HostError passes for one in every copy of the SDK, and a subclass keeps its own instances", async () => {
  const { HostError: Copy } = await import("../dist/errors.js?copy");
  class Mine extends HostError {}
  const values = [new HostError("A", ""), new Copy("A", ""), new Mine("A", ""), new Error(""), { name: "HostError" }, null, "text"];
  assert.notEqual(Copy, HostError);
  assert.deepEqual(values.map((value) => value instanceof HostError), [true, true, true, false, false, false, false]);
  assert.deepEqual(values.map((value) => value instanceof Mine), [false, false, true, false, false, false, false]);
});
