import assert from "node:assert/strict";
import { test } from "node:test";
import { z } from "zod";
import { Chain, Loop, Map, Parallel, sandbox, Switch, WorkflowBuildError } from "../dist/define/index.js";
import { anAgent, assertDiagnostics, aTool, noop, OBJECT, thrown } from "./define-helpers.js";

const [a, t] = [anAgent("a"), aTool("t")];
const chain = (...steps) => Chain({ id: "c", steps });
const loop = (verify) => Loop({ id: "l", run: a, verify, decide: noop });
const judge = (outputSchema) => anAgent("judge", { outputSchema });
const [passed, failed] = [z.object({ pass: z.literal(true) }), z.object({ pass: z.literal(false), feedback: z.string() })];

test("the five builders nest into one manifest, whose nodes lead to their functions", () => {
  const [over, input, fn] = [() => [], () => 1, { fn: true }];
  const each = Parallel({ id: "p", branches: { l: loop(noop), text: aTool("text", { input: { type: "string" } }) } });
  const route = Switch({ id: "s", on: noop, cases: { x: t }, default: { run: t, id: "other", input } });
  const flow = Chain({ id: "c", inputSchema: z.string(), steps: [Map({ id: "m", over, each }), route, anAgent("boxed").use(sandbox({ idle: "1m" }))] });
  const tool = { name: "t", inputSchema: OBJECT };
  const branches = { l: { loop: { id: "l", run: { agent: "a" }, verify: fn, decide: fn } }, text: { tool: { name: "text", inputSchema: { type: "string" } } } };
  const steps = [
    { map: { id: "m", over: fn, each: { parallel: { id: "p", branches } } } },
    { switch: { id: "s", on: fn, cases: { x: { tool } }, default: { slot: { id: "other", input: fn, run: { tool } } } } },
    { agent: "boxed" },
  ];
  assert.deepEqual(flow.manifest, { kind: "workflow", workflowSchemaVersion: 1, id: "c", root: { chain: { id: "c", steps } }, sandbox: { idle: "1m" } });
  const { nodes, agents } = flow.getBinding();
  const [map, { switch: routed }] = flow.toJSON().root.chain.steps;
  assert.deepEqual([nodes.get(map).functions.over, nodes.get(routed.default).functions.input, nodes.get(routed.cases.x).tool], [over, input, t]);
  assert.deepEqual([...agents.keys()], ["a", "boxed"]);
  assert.throws(() => flow.manifest.root.chain.steps.pop(), TypeError);
});

test("a builder and what it built are one agent, which a slot lets run twice", () => {
  assert.deepEqual(chain(a, { run: a.build(), id: "again" }).manifest.root.chain.steps, [{ agent: "a" }, { slot: { id: "again", run: { agent: "a" } } }]);
});

test("a verifier may state its verdicts as one object or as a union", () => {
  for (const schema of [z.object({ pass: z.boolean(), feedback: z.string().optional() }), z.union([passed, failed]), z.discriminatedUnion("pass", [passed, failed])]) {
    assert.deepEqual(loop({ run: judge(schema) }).manifest.root.loop.verify, { slot: { run: { agent: "judge" } } });
  }
});

test("a builder lists all that is wrong", () => {
  assertDiagnostics(WorkflowBuildError, [
    ["chain.missing-id chain.missing-steps", () => Chain()],
    ["switch.missing-id switch.missing-on switch.missing-cases", () => Switch()],
    ["parallel.missing-id parallel.missing-branches", () => Parallel({ id: null })],
    ["map.missing-id map.missing-over map.missing-each", () => Map()],
    ["loop.missing-id loop.missing-run loop.missing-verify loop.missing-decide", () => Loop()],
    ["map.missing-over", () => Map({ id: "m", over: [1], each: t })],
    ["chain.empty-steps", () => chain()],
    ["chain.empty-steps", () => Chain({ id: "c", steps: false })],
    ["switch.empty-cases", () => Switch({ id: "s", on: noop, cases: {}, default: t })],
    ["switch.reserved-default", () => Switch({ id: "s", on: noop, cases: { default: t } })],
    ["parallel.empty-branches", () => Parallel({ id: "p", branches: [t] })],
    ...[t, { run: t }, chain(t), "yes", false].map((verify) => ["loop.invalid-verify", () => loop(verify)]),
    ...[undefined, passed, failed, z.object({ pass: z.boolean() }), z.object({ pass: z.string(), feedback: z.string() })].map((schema) => ["loop.verify-schema", () => loop(judge(schema))]),
    ...[undefined, noop, { run: noop }, { run: t, input: 1 }, { run: t, name: "x" }].map((step) => ["workflow.invalid-runnable", () => chain(step)]),
    ["workflow.invalid-option", () => Chain({ id: "c", steps: [t], retries: 1 })],
    ["workflow.duplicate-sibling", () => chain(t, { run: t, input: noop })],
    ["workflow.duplicate-sibling", () => Parallel({ id: "p", branches: { x: t, y: { run: t, id: "x" } } })],
    ["workflow.duplicate-sibling", () => Switch({ id: "s", on: noop, cases: { x: { run: t, id: "default" } }, default: t })],
    ["workflow.duplicate-agent", () => chain(a, loop(noop), { run: anAgent("a"), id: "other" })],
    ["workflow.sandbox-mismatch", () => chain(anAgent("x").use(sandbox()), chain(anAgent("y").use(sandbox({ idle: "1m" }))))],
    ...["", "a/b", "a[", "]"].flatMap((id) => [
      ["workflow.invalid-path-part", () => Chain({ id, steps: [t] })],
      ["workflow.invalid-path-part", () => chain({ run: t, id })],
      ["workflow.invalid-path-part", () => Parallel({ id: "p", branches: { [id]: t } })],
    ]),
    ["workflow.invalid-path-part workflow.invalid-runnable workflow.duplicate-sibling", () => chain(anAgent("x/y"), 1, t, t)],
  ]);
  assert.equal(thrown(chain, WorkflowBuildError).code, "workflow.build-failed");
});
