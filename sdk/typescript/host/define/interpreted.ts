// The program's side of a declarative workflow. The worker interprets the
// manifest, and calls in here for tools, hooks and functions.

import { isWorkflow } from "../../src/define/assembly.js";
import { isAgent } from "../../src/define/build.js";
import type { NodeBinding } from "../../src/define/flow-types.js";
import type { HookPoint } from "../../src/define/manifest.js";
import { validate, validates } from "../../src/define/schema.js";
import { isTool } from "../../src/define/tool.js";
import type { AgentBinding, ToolDefinition, ToolExecutionContext } from "../../src/define/types.js";
import { isObject } from "../../src/define/values.js";
import { keepDigitsOfInput } from "../../src/digits.js";
import { isFinal } from "../../src/errors.js";
import { copyOf, fromJson, toJson } from "../../src/json.js";
import type { TriggerInfo } from "../../src/types.js";
import { failureOf } from "../outcome.js";
import type { Dispatch } from "../platform.js";
import type { Call, Reply } from "../protocol.js";
import { contextOf, type Ask, type Invocation, type Pause } from "./context.js";
import { findDefinition, manifestsOf, type Definition } from "./find.js";
import { ToolError } from "@trestle/sdk/define";

/** Names a node by the way to it in the manifest, or an agent, or one of an agent's tools. */
interface Address {
  at?: (string | number)[];
  /** A function of that node. */
  fn?: string;
  agent?: string;
  subagent?: string;
  capability?: string;
  tool?: string;
}

interface Request extends Address {
  input?: unknown;
  call: Invocation;
  hook: HookPoint;
  capabilities: string[];
}

/** What the worker gets back. */
interface Answer {
  value?: unknown;
  state?: object;
  /** From decide: the next iteration's manifest. */
  agent?: unknown;
  denied?: string;
  pause?: Pause;
  error?: { code?: string; message?: string; stack?: string; fatal?: boolean };
}

function nodeAt(definition: Definition, at: Address["at"] = []): NodeBinding | undefined {
  if (!isWorkflow(definition)) return undefined;
  return definition.getBinding().nodes.get(at.reduce<object>((node, key) => Reflect.get(node, key) as object, definition.manifest.root));
}

function agentAt(definition: Definition, { agent = "", subagent }: Address): AgentBinding | undefined {
  const parent = (isWorkflow(definition) ? definition.getBinding().agents.get(agent) : definition)?.getBinding();
  if (!subagent || !parent) return parent;
  const child = Object.values(parent.capabilities).map((c) => c.tools?.[subagent]).find(isAgent);
  return child?.getBinding() ?? { capabilities: parent.capabilities }; // As after Agent.from().
}

function toolAt(definition: Definition, address: Address): ToolDefinition {
  const { at, capability = "", tool = "" } = address;
  const found = at ? nodeAt(definition, at)?.tool : agentAt(definition, address)?.capabilities[capability]?.tools?.[tool];
  if (isTool(found)) return found;
  throw new ToolError("tool.unknown", `the program has no implementation of the tool "${tool}"`);
}

function functionAt(definition: Definition, { at, fn = "" }: Address): (...args: unknown[]) => unknown {
  return nodeAt(definition, at)?.functions?.[fn] as (...args: unknown[]) => unknown;
}

async function checked(schema: unknown, value: unknown, code: string): Promise<unknown> {
  const outcome = await validate(schema, value);
  if (outcome.problem !== undefined) throw new ToolError(code, outcome.problem);
  return outcome.value;
}

async function runTool(tool: ToolDefinition, input: unknown, ctx: ToolExecutionContext): Promise<Answer> {
  let output = await tool.run(await checked(tool.input, input, "tool.invalid-arguments"), ctx);
  if (isObject(output)) {
    const { kind, reason, code, message } = output;
    if (kind === "denied" && typeof reason === "string") return { denied: reason || "denied" };
    if (kind === "failed" && typeof code === "string" && typeof message === "string") return { error: { code, message, fatal: output["fatal"] === true } };
    if (kind === "completed" && "output" in output) output = output["output"];
  }
  return { value: await checked(tool.output, output, "tool.invalid-output") };
}

function operations(definition: Definition, trigger: TriggerInfo, ask: Ask): Record<string, (request: Request, signal: AbortSignal) => Promise<Answer>> {
  return {
    // What stays out of the manifest.
    async toolTraits(request) {
      const { effects, approval, input, output } = toolAt(definition, request);
      return { value: { effects, asks: approval !== undefined, checksInput: validates(input), checksOutput: validates(output) } };
    },
    async agentTraits(request) {
      const { capabilities = {}, outputSchema } = agentAt(definition, request) ?? {};
      const directories = Object.entries(capabilities).map(([id, c]) => [id, c.directory] as const);
      return { value: { checksOutput: validates(outputSchema), directories: Object.fromEntries(directories) } };
    },
    async builderTraits(request) {
      const { inputSchema: input, outputSchema: output } = nodeAt(definition, request.at)?.functions ?? {};
      const plain = (schema: unknown): unknown => (validates(schema) ? undefined : (schema ?? undefined));
      return { value: { checksInput: validates(input), checksOutput: validates(output), inputSchema: plain(input), outputSchema: plain(output) } };
    },
    async checkBuilder({ at, fn = "", input }) {
      return { value: (await validate(nodeAt(definition, at)?.functions?.[fn], input)).problem };
    },
    async checkAnswer(request) {
      return { value: await checked(agentAt(definition, request)?.outputSchema, request.input, "output.invalid") };
    },
    async approval(request) {
      const tool = toolAt(definition, request);
      const asks = await tool.approval?.(await checked(tool.input, request.input, "tool.invalid-arguments"));
      return asks ? { pause: { kind: "approval", text: typeof asks === "string" ? asks : `Approve ${tool.name}?`, assignees: tool.assignees } } : {};
    },
    async run(request, signal) {
      const { ctx, writes, paused } = contextOf(request.call, trigger, signal, ask);
      const work = async (): Promise<Answer> =>
        request.fn ? { value: await functionAt(definition, request)(request.input, ctx) } : runTool(toolAt(definition, request), request.input, ctx);
      const answer = await Promise.race([work(), paused.then((pause): Answer => ({ pause }))]);
      return "value" in answer && writes.size > 0 ? { ...answer, state: Object.fromEntries(writes) } : answer;
    },
    async call(request) {
      const value = await functionAt(definition, request)(request.input);
      if (request.fn !== "decide" || !isObject(value)) return { value };
      const { agent, ...decision } = value;
      // JSON would lose a key that is undefined, and with it what was decided.
      return { value: Object.fromEntries(Object.entries(decision).map(([key, part]) => [key, part ?? null])), agent };
    },
    async hooks(request) {
      const { capabilities = {} } = agentAt(definition, request) ?? {};
      const results = await Promise.allSettled(
        request.capabilities.map(async (id) => {
          const hook = capabilities[id]?.[request.hook.at]?.[request.hook.scope] as ((args: unknown) => unknown) | undefined;
          if (!hook) throw new Error(`the program has no implementation of a hook of "${id}"`);
          return (await hook(copyOf(request.input))) ?? {};
        }),
      );
      return { value: results.map((result) => (result.status === "fulfilled" ? result.value : { block: failureOf(result.reason).message })) };
    },
  };
}

/** Has the worker run the entry's definition, and resolves when that has ended. */
export function offer(entry: Record<string, unknown>, trigger: TriggerInfo, ask: (call: Call, offered?: { dispatch: Dispatch }) => Promise<Reply>): Promise<unknown> {
  const definition = findDefinition(entry);
  if (!definition) throw new Error("the entry exported a definition when it was built, and exports none now");
  const table = operations(definition, trigger, ask);
  const dispatch: Dispatch = async (name, inputJson, signal) => {
    try {
      const request = fromJson(inputJson) as Request;
      const answer = await table[name]?.(request, signal);
      if (answer) keepDigitsOfInput(request, answer);
      return toJson("the result", answer);
    } catch (thrown) {
      const { message, stack } = failureOf(thrown);
      const code = thrown instanceof ToolError ? thrown.code : undefined;
      return JSON.stringify({ error: { code, message, stack, fatal: isFinal(thrown) || code === "tool.invalid-context-call" } } satisfies Answer);
    }
  };
  return ask({ definitionJson: JSON.stringify(manifestsOf(definition)) }, { dispatch });
}
