import assert from "node:assert/strict";
import { test } from "node:test";
import { z } from "zod";
import { z as z3 } from "zod/v3";
import { agent, installTestHost } from "../dist/index.js";

const dated = z.object({ at: z.string().transform((text) => new Date(text)), n: z.number().default(1).refine((n) => n % 2 === 1, "must be odd") });

test("a stub's answer goes through the validator", async (t) => {
  t.after(installTestHost({ agent: (prompt) => JSON.parse(prompt) }).uninstall);
  assert.deepEqual(await agent('{"at": "1970-01-01"}', { schema: dated }), { at: new Date(0), n: 1 });
  await assert.rejects(agent('{"at": "", "n": 2}', { schema: dated }), { code: "VALIDATION", message: /n: must be odd/ });
});

test("any Standard Schema with a JSON Schema serves, even a function", async (t) => {
  t.after(installTestHost({ agent: () => 2 }).uninstall);
  const standard = { validate: async (value) => ({ value: value * 2 }), jsonSchema: { input: () => ({ type: "number" }) } };
  assert.equal(await agent("go", { schema: { "~standard": standard } }), 4);
  assert.equal(await agent("go", { schema: Object.assign(() => undefined, { "~standard": standard }) }), 4);
});

test("what z.toJSONSchema() gives stays a JSON Schema", async (t) => {
  t.after(installTestHost({ agent: () => ({ at: "then" }) }).uninstall);
  assert.deepEqual(await agent("go", { schema: z.toJSONSchema(dated, { io: "input" }) }), { at: "then" });
});

test("a schema that a model cannot be shown is refused", async (t) => {
  t.after(installTestHost({ agent: () => assert.fail("the agent ran") }).uninstall);
  for (const [schema, message] of [[z.object({ at: z.date() }), /cannot be shown.*Date/], [z3.object({}), /Zod 4.2/], [{ at: z.string() }, /must be a JSON Schema/]]) {
    await assert.rejects(agent("go", { schema }), { code: "VALIDATION", message });
    await assert.rejects(agent("go", { tools: [{ name: "t", description: "", inputSchema: schema, execute: () => 1 }] }), { code: "VALIDATION", message });
  }
});
