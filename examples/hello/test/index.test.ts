import assert from "node:assert/strict";
import { test } from "node:test";
import { installTestHost } from "@trestle/sdk";
import run from "../src/index.js";

test("greets without a model", async (t) => {
  const host = installTestHost();
  t.after(() => host.uninstall());

  assert.deepEqual(await run({ name: "Ada" }), { greeting: "Hello, Ada!" });
});

test("asks an agent for a poem", async (t) => {
  const host = installTestHost({ agent: (prompt) => `A poem for: ${prompt}` });
  t.after(() => host.uninstall());

  const { greeting } = await run({ name: "Ada", poem: true });
  assert.match(greeting, /^A poem for: Greet Ada/);
});
