import assert from "node:assert/strict";
import { test } from "node:test";
import * as sdk from "../dist/index.js";

function install(t, stubs) {
  const host = sdk.installTestHost(stubs);
  t.after(() => host.uninstall());
  return host;
}

test("stubs get a call's arguments and give its result", async (t) => {
  const phases = [];
  install(t, {
    agent: (prompt, options) => `${options.name}: ${prompt}`,
    shell: (command) => ({ exitCode: 3, stdout: command, stderr: "" }),
    phase: (name) => phases.push(name),
    secrets: { KEY: "value" },
    workflows: { call: (slug, input) => [slug, input] },
  });
  sdk.phase("one");
  assert.deepEqual(phases, ["one"]);
  assert.equal(await sdk.agent("hi", { name: "greeter" }), "greeter: hi");
  assert.deepEqual(await sdk.shell("ls"), { exitCode: 3, stdout: "ls", stderr: "" });
  assert.equal(await sdk.secrets.get("KEY"), "value");
  await assert.rejects(sdk.secrets.get("toString"), { code: "SECRET_MISSING" });
  assert.deepEqual(await sdk.workflows.call("child", 1), ["child", 1]);
});

test("a call with no stub throws by name, but for sleep, step, phase and usage", async (t) => {
  install(t);
  await assert.rejects(sdk.agent("hi"), { name: "HostError", code: "UNSUPPORTED", message: /agent\(\)/ });
  await assert.rejects(sdk.artifacts.write("a", "text/plain", "b"), { message: /artifacts\.write\(\)/ });
  await sdk.sleep("2d");
  assert.equal(await sdk.step("now", () => new Date(0)), "1970-01-01T00:00:00.000Z");
  assert.deepEqual((await sdk.usage.get()).usd, { spent: 0, cap: null, remaining: null });
});

test("bad arguments are refused before a stub sees them", async (t) => {
  install(t, { agent: () => assert.fail("called"), shell: () => assert.fail("called") });
  const tool = { name: "a", description: "", inputSchema: {}, execute: () => "" };
  for (const [call, message] of [
    [() => sdk.agent(" "), /prompt/],
    [() => sdk.agent("hi", { skill: ["a"] }), /no option "skill"/],
    [() => sdk.agent("hi", { tools: ["read"] }), /tools\[0\]/],
    [() => sdk.agent("hi", { tools: [tool, tool] }), /two tools/],
    [() => sdk.agent("hi", { tools: [{ ...tool, approval: true }] }), /no option "approval"/],
    [() => sdk.agent("hi", { builtins: "some" }), /builtins/],
    [() => sdk.shell("ls", { timeoutMs: -1 }), /timeoutMs/],
    [() => sdk.workflows.schedule("a", null, { cron: "* * * * *", rate: "1 hour" }), /exactly one/],
  ]) {
    await assert.rejects(call, { code: "VALIDATION", message });
  }
  await assert.rejects(sdk.sleep("soon"), TypeError);
  await assert.rejects(sdk.sleep({ durationMs: 1, jitter: 1 }), { code: "VALIDATION", message: /no option "jitter"/ });
  assert.throws(() => sdk.installTestHost({ workflows: { invoke: () => "" } }), { message: /workflows.*no option "invoke"/ });
  assert.throws(() => sdk.installTestHost({ auth: { apiToken: "token" } }), { message: /"apiToken".*a function/ });
  assert.throws(() => sdk.installTestHost({ agnet: () => "" }), { message: /no option "agnet"/ });
});

test("cancel aborts the signal and rejects open and later calls", async (t) => {
  const host = install(t, { agent: () => new Promise(() => undefined) });
  const open = sdk.agent("wait");
  host.cancel("enough");
  assert.ok(host.context().signal.aborted);
  await assert.rejects(open, { code: "CANCELLED", message: "enough" });
  await assert.rejects(sdk.usage.get(), sdk.isRunFatal);
});

test("the context is frozen, and runtime agrees with it", (t) => {
  const context = install(t).context({ workspaceDir: "/somewhere", attempt: 2 });
  assert.equal(context.attempt, 2);
  assert.equal(sdk.runtime.workspaceDir, "/somewhere");
  assert.throws(() => (context.trigger.kind = "cron"), TypeError);
});

test("uninstall puts back what was there", async () => {
  const outer = sdk.installTestHost({ agent: () => "outer" });
  sdk.installTestHost({ agent: () => "inner" }).uninstall();
  assert.equal(await sdk.agent("who"), "outer");
  outer.uninstall();
  await assert.rejects(sdk.agent("who"), (error) => /installTestHost/.test(error.message + error.data.hint));
});
