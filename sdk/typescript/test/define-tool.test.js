import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { z } from "zod";
import { z as z3 } from "zod/v3";
import { AgentBuildError, tool } from "../dist/define/index.js";
import { assertDiagnostics, aTool, noop, OBJECT, thrown } from "./define-helpers.js";

test("Zod becomes draft-07: what goes in for the input, what comes out for the output", () => {
  const schema = z.object({ pair: z.tuple([z.string()]), n: z.number().default(1) });
  const { inputSchema, outputSchema } = aTool("t", { input: schema, output: schema });
  assert.equal(inputSchema.$schema, "http://json-schema.org/draft-07/schema#");
  assert.deepEqual(inputSchema.properties.pair.items, [{ type: "string" }]);
  assert.deepEqual([inputSchema.required, outputSchema.required], [["pair"], ["pair", "n"]]);
});

test("inputSchema, outputSchema and execute are other names", () => {
  const t = tool({ name: "t", inputSchema: OBJECT, outputSchema: { type: "number" }, execute: (n) => n + 1 });
  assert.deepEqual([t.inputSchema, t.outputSchema, t.run(1)], [OBJECT, { type: "number" }, 2]);
});

test("a bare approval acts as a constant function", () => {
  const asked = [true, "Sure?", (n) => n > 1, false, undefined].map((approval) => aTool("t", { approval }).approval?.(1));
  assert.deepEqual(asked, [true, "Sure?", false, undefined, undefined]);
});

test("tool() throws at once", () => {
  const unusable = [undefined, "object", z.object({ at: z.date() }), z3.object({}), { city: z.string() }];
  assertDiagnostics(AgentBuildError, [
    ...unusable.map((input) => ["tool.invalid-schema", () => aTool("t", { input })]),
    ["tool.invalid-schema", () => aTool("t", { output: { city: z.string() } })],
    ["tool.invalid-name", () => aTool("a.b")],
    ["tool.invalid-option", () => tool({ ...aTool("t"), execute: () => 1 })],
    ["tool.invalid-option tool.invalid-option tool.invalid-option", () => aTool("t", { run: undefined, effects: "pure", handler: noop })],
  ]);
  assert.equal(thrown(() => aTool("t", { input: [] }), AgentBuildError).code, "tool.invalid-schema");
});

test("tsc rejects the marked lines of the fixture, and only those", () => {
  const path = (name) => fileURLToPath(new URL(name, import.meta.url));
  const fixture = path("fixtures/typed.mts");
  const flags = "--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --target es2022".split(" ");
  const { stdout } = spawnSync(process.execPath, [path("../node_modules/typescript/bin/tsc"), ...flags, fixture], { encoding: "utf8" });
  const marked = readFileSync(fixture, "utf8").split("\n").flatMap((line, i) => /\/\/ (TS\d+)$/.exec(line)?.slice(1).map((code) => `${i + 1} ${code}`) ?? []);
  assert.deepEqual([...stdout.matchAll(/(?:\((\d+),\d+\): )?error (TS\d+)/g)].map(([, line, code]) => `${line} ${code}`), marked, stdout);
});
