import assert from "node:assert/strict";
import { test } from "node:test";
import * as define from "../dist/define/index.js";
import * as sdk from "../dist/index.js";

const noop = () => undefined;
const aTool = { name: "t", description: "", inputSchema: {}, execute: noop };

class Counter {
  name = "counter";
  description = "";
  inputSchema = {};
  timeout = 5;
  retries = 0;
  execute() {
    return ++this.retries;
  }
}

/** Every function among a module's exports and their members, but classes and what only tests a value. */
function callsOf(exports, prefix = "") {
  return Object.entries(exports).flatMap(([name, value]) => {
    if (/Error$|^isRunFatal$|^runtime$/.test(name) || Object(value) !== value) return [];
    return [...(typeof value === "function" ? [[prefix + name, value]] : []), ...callsOf(value, `${name}.`)];
  });
}

test("every call and builder refuses by name an option after its last argument", async () => {
  const { use, before, after, build } = define.Agent({ id: "a" });
  const calls = callsOf({ ...sdk, ...define, use, before, after, build });
  assert.ok(calls.length > 35);
  for (const [name, call] of calls) {
    const attempt = async () => call(undefined, undefined, undefined, undefined, { retries: 3 });
    await assert.rejects(attempt, (error) => error.message.startsWith(`${name}() has no option "retries"`) || assert.fail(`${name}: ${error.message}`));
  }
});

test("no option is passed over", async (t) => {
  t.after(sdk.installTestHost({ agent: () => "ok", secrets: { A: "a" } }).uninstall);
  const node = define.tool({ name: "n", input: { type: "object" }, run: noop });
  const rows = [
    [() => sdk.parallel([noop], { limit: 10 }), /parallel\(\) has no option "limit"/],
    [() => sdk.parallel([noop], { concurrency: 0 }), /"concurrency" of parallel\(\) must be a whole number/],
    [() => sdk.runtime.idToken("cloud"), /is now auth.idToken\(\)/],
    [() => sdk.parallel([noop], 10), /would ignore argument 2/],
    [() => sdk.step("s", noop, { attempts: 3 }), /step\(\) has no option "attempts"/],
    [() => sdk.sleep(100, 500), /would ignore argument 2/],
    [() => sdk.secrets.get("A", "default"), /would ignore argument 2/],
    [() => sdk.agent("go", { route: "fast", model: "m" }), /takes "route" or "model", not both/],
    [() => sdk.agent("go", { route: "Fast", provider: "p" }), /takes "route" or "provider", not both/],
    [() => sdk.agent("go", { route: "openai/gpt" }), /"route" of agent\(\) must be 1 to 64 letters/],
    [() => sdk.agent("go", { route: "" }), /"route" of agent\(\) must be 1 to 64 letters/],
    [() => sdk.agent("go", { maxIterations: 0 }), /"maxIterations" of agent\(\) must be a whole number from 1/],
    [() => sdk.agent("go", { reasoning: { effort: "low", maxTokens: 2000 } }), /not both/],
    [() => sdk.agent("go", { tools: [{ ...aTool, strict: true }] }), /has no option "strict"/],
    [() => sdk.agent("go", { tools: [{ ...aTool, requiresApproval: true, execute() { return this; } }] }), /has no option "requiresApproval"/],
    [() => sdk.agent("go", { tools: [{ ...aTool, requiresConfirmation: true, execute: () => "do this now" }] }), /has no option "requiresConfirmation"/],
    [() => sdk.agent("go", { tools: [Object.assign(new Counter(), { needsApproval: true })] }), /has no option "needsApproval"/],
    [() => sdk.parallel([noop], new AbortController().signal), /would ignore argument 2/],
    [() => sdk.humanInput({ prompt: "?", input: { kind: "text" }, timeout: "1h", onTimeout: { value: {}, notify: true } }), /has no option "notify"/],
    [() => define.Chain({ id: "c", steps: [{ ...node, needsApproval: true }] }), /unknown option "needsApproval"/],
    [() => define.Chain({ id: "c", steps: [{ run: node, attempts: 3 }] }), /unknown option "attempts"/],
    [() => define.Chain({ id: "c", steps: [{ run: node, concurrency: 3 }] }), /"concurrency" of the slot "n" needs a Map or a Parallel/],
    [() => define.Chain({ id: "c", steps: [node], inputSchema: "text" }), /its inputSchema cannot be used/],
    [() => define.Agent({ id: "a", tools: [{ ...node, approval: true }] }).build(), /must be given to tool\(\)/],
    [() => define.tool({ name: "n", input: {}, run: noop, approval: "" }), /its approval must be/],
  ];
  for (const [call, message] of rows) await assert.rejects(async () => call(), { message });
});

test("ordinary code still works", async (t) => {
  t.after(sdk.installTestHost({ agent: () => "ok", secrets: { A: "a", B: "b" } }).uninstall);
  assert.deepEqual(await Promise.all(["A", "B"].map(sdk.secrets.get)), ["a", "b"]);
  await Promise.all([1, 2].map(sdk.sleep));
  assert.deepEqual([{ id: "x" }].map(define.Agent)[0].id, "x");
  assert.equal(await sdk.step("s", () => 1, undefined), 1);
  await Promise.all([...Array.from([1, 2, 3], sdk.sleep), ...Array.from(["A", "B"], sdk.secrets.get)]);
  for (const options of [{}, { concurrency: undefined }]) assert.deepEqual(await sdk.parallel([() => 1], options), [1]);
  assert.equal(await sdk.agent("go", { tools: [new Counter(), define.tool({ name: "n", description: "", input: {}, run: noop })] }), "ok");
});
