import assert from "node:assert/strict";
import { test } from "node:test";
import { z } from "zod";
import { Agent, AgentBuildError, capability, mcp, sandbox, withInstructions, withoutTools } from "../dist/define/index.js";
import { anAgent, assertDiagnostics, aTool, noop, OBJECT, thrown } from "./define-helpers.js";

const base = Agent({ id: "a" });
const ids = (agent) => agent.manifest.capabilities.map((c) => c.id);
const server = { name: "s", type: "stdio", command: "x" };
const catalog = { tide: { name: "tide", description: "Tides." } };

test("the manifest holds all but the functions", () => {
  const agent = Agent({ id: "a", name: "A", instructions: "Be brief.", metadata: { team: 1 }, outputSchema: OBJECT, tools: [aTool("t", { effects: "read", approval: true }), anAgent("sub")] })
    .use(capability({ id: "c", instructions: ["One.", "Two."], after: { turn: noop, step: noop }, before: { step: noop, turn: noop } }))
    .use(mcp({ s: server }))
    .use(sandbox({ idle: "1h" }));
  const sub = { manifestSchemaVersion: 4, id: "sub", description: "Helps.", capabilities: [] };
  const task = { type: "object", properties: { task: { type: "string", minLength: 1 } }, required: ["task"], additionalProperties: false };
  const hooks = [["before", "turn"], ["before", "step"], ["after", "step"], ["after", "turn"]].map(([at, scope]) => ({ at, scope }));
  assert.deepEqual(agent.manifest, {
    ...{ manifestSchemaVersion: 4, id: "a", name: "A", metadata: { team: 1 }, outputSchema: OBJECT },
    capabilities: [
      { id: "agent", type: "agent", instructions: ["Be brief."], tools: [{ name: "t", inputSchema: OBJECT }, { name: "sub", description: "Helps.", inputSchema: task, agent: sub }] },
      { id: "c", type: "agent", instructions: ["One.", "Two."], hooks },
      { id: "mcp", type: "agent", mcpServers: { s: server } },
      { id: "sandbox", type: "agent", sandbox: { idle: "1h" } },
    ],
  });
  for (const form of [agent, agent.build()]) assert.deepEqual([form.id, form.name, form.run, JSON.stringify(form)], ["a", "A", undefined, JSON.stringify(agent.manifest)]);
  assert.throws(() => agent.manifest.capabilities[0].instructions.push("More."), TypeError);
});

test("a builder is changed by neither its methods nor its arguments", () => {
  const tools = [aTool("t")];
  const first = Agent({ id: "a", tools });
  const [used, hooked] = [first.use({ id: "c" }), first.before("turn", noop)];
  hooked.after("turn", noop);
  tools.push(aTool("late"));
  assert.deepEqual(first.manifest.capabilities, [{ id: "agent", type: "agent", tools: [{ name: "t", inputSchema: OBJECT }] }]);
  assert.deepEqual([ids(used), ids(hooked), hooked.manifest.capabilities[0].hooks], [["agent", "c"], ["agent"], [{ at: "before", scope: "turn" }]]);
});

test('the capability "agent" is first, or with hooks only, where the first was added', () => {
  const grow = (agent) => agent.use({ id: "z" }).after("step", noop).use({ id: "b" }).before("turn", noop);
  assert.deepEqual(ids(grow(Agent({ id: "a", instructions: "Hi." }))), ["agent", "z", "b"]);
  assert.deepEqual(ids(grow(Agent({ id: "a", instructions: "", tools: [] }))), ["z", "agent", "b"]);
});

test("build() lists all that is wrong", () => {
  const parentOf = (child) => Agent({ id: "a", tools: [child] });
  const rows = [
    ["agent.invalid-id", () => Agent({})],
    ["agent.invalid-id", () => Agent({ id: "x".repeat(201) })],
    ["agent.invalid-name", () => Agent({ id: "a", name: " " })],
    ["agent.invalid-option", () => Agent({ id: "a", model: "m" })],
    ["capability.invalid-option", () => base.use({ id: "c", model: "m" })],
    ["agent.invalid-option", () => Agent({ id: "a", metadata: [] })],
    ["agent.invalid-schema", () => Agent({ id: "a", outputSchema: z.date() })],
    ["capability.invalid-option", () => Agent({ id: "a", instructions: { text: "Hi." } })],
    ["capability.invalid-option", () => Agent({ id: "a", tools: { t: aTool("t") } })],
    ["capability.invalid-option", () => base.before("run", noop)],
    ["capability.invalid-option", () => base.after("turn")],
    ["capability.invalid-option", () => base.use(capability({ id: "c", tool: [] }))],
    ["middleware.unsupported", () => base.use(noop)],
    ["middleware.unsupported", () => base.use(capability({ id: "c", middleware: noop }))],
    ["middleware.invalid-id", () => base.use(capability({ id: "" }))],
    ["middleware.duplicate-id", () => base.use({ id: "agent" }).before("turn", noop)],
    ["tool.invalid", () => parentOf(noop)],
    ["tool.invalid-schema", () => parentOf(aTool("t", { input: z.string() }))],
    ["tool.duplicate-name", () => parentOf(aTool("t")).use({ id: "c", tools: [anAgent("t")] })],
    ["tool.duplicate-name", () => parentOf(aTool("bash")).use(sandbox())],
    ["tool.duplicate-name", () => parentOf(aTool("load_skill")).use({ id: "c", skills: catalog })],
    ["skill.duplicate-name", () => base.use({ id: "c", skills: catalog }).use({ id: "d", skills: catalog })],
    ["mcp.duplicate-name", () => base.use(mcp({ s: server })).use(mcp({ s: server }, { id: "more" }))],
    ["hook.duplicate", () => base.after("step", noop).after("step", noop)],
    ["delegation.invalid-name", () => parentOf(anAgent("my helper"))],
    ["delegation.description-required", () => parentOf(Agent({ id: "sub" }).build())],
    ["delegation.nested", () => parentOf(anAgent("sub", { tools: [anAgent("deeper")] }))],
    ["delegation.approval-unsupported", () => parentOf(anAgent("sub", { tools: [aTool("t", { approval: "Sure?" })] }))],
    ["sandbox.duplicate", () => base.use(sandbox()).use(sandbox({}, { id: "second" }))],
    ["sandbox.mismatch", () => parentOf(anAgent("sub").use(sandbox({ idle: "1m" }))).use(sandbox())],
    ["agent.invalid-id agent.invalid-name hook.duplicate tool.duplicate-name", () =>
      Agent({ id: "", tools: [aTool("t"), aTool("t"), anAgent("sub", { name: "" })] }).before("turn", noop).before("turn", noop)],
  ];
  assertDiagnostics(AgentBuildError, rows.map(([codes, make]) => [codes, () => make().build()]));
  assert.equal(thrown(() => Agent({}).manifest, AgentBuildError).code, "agent.build-failed");
});

const { manifest } = Agent({ id: "a", tools: [aTool("t"), anAgent("sub")] }).before("turn", noop).use({ id: "c", skills: catalog });
const own = { tools: { t: aTool("t") }, before: { turn: noop } };

test("Agent.from() joins a manifest to its functions, and needs none for subagents and skills", () => {
  const listing = structuredClone(manifest);
  listing.capabilities[1].tools = [{ name: "load_skill", inputSchema: OBJECT }];
  assert.deepEqual(Agent.from(listing, { agent: own }).manifest.capabilities[1].tools, []);
  const agent = Agent.from(structuredClone(manifest), { agent: own });
  assert.deepEqual(agent.manifest, manifest);
  assert.equal(agent.getBinding().capabilities.agent.tools.t, own.tools.t);
});

test("Agent.from() refuses what does not match", () => {
  const from = (change, more) => () => Agent.from({ ...manifest, ...change }, { agent: own, ...more });
  const adding = (c) => from({ capabilities: [...manifest.capabilities, c && { id: "x", type: "agent", ...c }] });
  assertDiagnostics(AgentBuildError, [
    ["manifest.unsupported-version", from({ manifestSchemaVersion: 3 })],
    ["manifest.unsupported-version", () => Agent.from(null)],
    ["manifest.unsupported-version", adding(null)],
    ["manifest.unknown-field", from({ model: "m" })],
    ["manifest.unknown-field", adding({ model: "m" })],
    ["manifest.unknown-field", adding({ hooks: [{ at: "around", scope: "turn" }] })],
    ["manifest.empty-field manifest.empty-field manifest.empty-field", adding({ hooks: [], skills: {}, mcpServers: {} })],
    ["agent.invalid-id", from({ id: "" })],
    ["middleware.duplicate-id", adding({ id: "c" })],
    ["tool.missing hook.missing", from({}, { agent: {} })],
    ["hook.undeclared", from({}, { c: { after: { step: noop } } })],
    ["hook.undeclared", from({}, { misspelt: { after: { step: noop } } })],
  ]);
});

test("withInstructions() and withoutTools() give new manifests", () => {
  assert.deepEqual(withInstructions(withInstructions(manifest, "One."), ["Two."]).capabilities[0].instructions, ["One.", "Two."]);
  assert.deepEqual(withInstructions(base.use({ id: "c" }).manifest, "Hi.").capabilities, [{ id: "agent", type: "agent", instructions: ["Hi."] }, { id: "c", type: "agent" }]);
  assert.deepEqual(withoutTools(manifest, ["t"]).capabilities[0].tools.map((t) => t.name), ["sub"]);
  assert.throws(() => withoutTools(manifest, ["t", "nope"]), /lists no tool named nope$/);
});
