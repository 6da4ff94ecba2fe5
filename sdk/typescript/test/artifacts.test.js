import assert from "node:assert/strict";
import { test } from "node:test";
import { artifacts, installTestHost } from "../dist/index.js";

test("a test host refuses the artifacts that a run would, and hands the others to its stub", async (t) => {
  const written = [];
  const write = (...args) => ({ id: String(written.push(args)), name: args[0], url: "u" });
  t.after(installTestHost({ artifacts: { write } }).uninstall);
  const good = ["out/é.csv", "text/csv; charset=utf-8", Buffer.from("a"), { rows: 1 }];
  assert.deepEqual(await artifacts.write(...good), { id: "1", name: "out/é.csv", url: "u" });
  for (const [at, value, code] of [
    [0, " ", "VALIDATION"],
    [0, "a\nb", "VALIDATION"],
    [0, "a".repeat(256), "VALIDATION"],
    [1, "csv", "VALIDATION"],
    [2, { not: "bytes" }, "VALIDATION"],
    [2, new Uint8Array(100 * 2 ** 20 + 1), "LIMIT_EXCEEDED"],
    [2, "€".repeat(34 * 2 ** 20), "LIMIT_EXCEEDED"],
    [3, [], "VALIDATION"],
    [3, { n: new Map([[{}, 1]]) }, "VALIDATION"],
    [3, { a: "a".repeat(16384) }, "LIMIT_EXCEEDED"],
  ]) {
    await assert.rejects(artifacts.write(...good.with(at, value)), { code });
  }
  assert.deepEqual(written, [good]);
});
