import assert from "node:assert/strict";
import { Agent, tool } from "../dist/define/index.js";

export const noop = () => undefined;
export const OBJECT = { type: "object" };
export const aTool = (name, more) => tool({ name, input: OBJECT, run: noop, ...more });
export const anAgent = (id, more) => Agent({ id, description: "Helps.", ...more });

/** What `make` throws, which must be of that class. */
export function thrown(make, kind) {
  try {
    make();
  } catch (error) {
    assert.ok(error instanceof kind, error);
    assert.equal(error.name, kind.name);
    return error;
  }
  assert.fail(`nothing was thrown by ${make}`);
}

/** Checks rows of [codes, make]: those diagnostics, in any order, and no others. */
export function assertDiagnostics(kind, rows) {
  for (const [codes, make] of rows) {
    const { diagnostics, message } = thrown(make, kind);
    assert.deepEqual(diagnostics.map((d) => d.code).sort(), codes.split(" ").sort(), `${make}\n${message}`);
    for (const d of diagnostics) assert.ok(message.includes(`\n- ${d.code}: ${d.message}`), message);
  }
}
