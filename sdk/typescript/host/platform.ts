// The host behind the SDK in a real run: it passes calls to the worker.

import { HostError, tryEnded } from "../src/errors.js";
import type { Host, StepOutcome, StepSettings } from "../src/host.js";
import { fromJson, toJson } from "../src/json.js";
import type {
  AgentAttachment, AgentOptions, ApprovalFunction, Context, McpServerRef, ShellOptions, ShellResult, StepTry, ToolDef, UsageDimension,
  UsageSnapshot,
} from "../src/types.js";
import { isValidator, jsonSchemaOf, parse, validatorOf } from "../src/validator.js";
import { artifactWriter } from "./artifacts.js";
import { ask, begin } from "./calls.js";
import { send } from "./channel.js";
import { computer } from "./computer.js";
import { identityOf } from "./identity.js";
import { failureOf } from "./outcome.js";
import type { AgentCall, Attachment, Call, InlineTool, McpServer, Reply, ShellCall } from "./protocol.js";
import { noteUnrecordedValue } from "./record/unrecorded-values.js";
import { branches, currentScope, inScope, recording, unrecorded } from "./scope.js";
import { briefly } from "./turns.js";
import { waits } from "./waits.js";
import { handedOver, learnSecret } from "./withhold.js";

/** Every field that a member of a union has. Picking them from a message checks that the wire has each. */
type FieldOf<Union> = Union extends unknown ? keyof Union : never;

/** Answers any ToolCall of its Call, with JSON text. */
export type Dispatch = (name: string, inputJson: string, signal: AbortSignal) => Promise<string>;

const dispatched = new Map<number, AbortController>();

/** Runs the function of a ToolCall with a signal that `abort` reaches. */
async function abortable<T>(id: number, fn: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const controller = new AbortController();
  dispatched.set(id, controller);
  try {
    return await fn(controller.signal);
  } finally {
    dispatched.delete(id);
  }
}

/** Makes a call of a declarative workflow's. */
export function askDeclarative(call: Call, offered?: { dispatch: Dispatch }): Promise<Reply> {
  if (!offered) return ask(call);
  return ask(call, async ({ id = 0, name = "", inputJson = "", scope = "" }) => ({
    text: await abortable(id, (signal) => inScope(scope, false, () => offered.dispatch(name, inputJson, signal))),
  }));
}

/** Aborts the signal of one dispatched ToolCall, or of all. */
export function abort(reason: unknown, id?: number): void {
  // Listeners run in the scope of whoever aborts, and are part of a step or a tool, in which nothing is recorded.
  unrecorded(() => {
    for (const [running, controller] of dispatched) if (id === undefined || id === running) controller.abort(reason);
  });
}

function describeTool(tool: ToolDef): InlineTool {
  const { name, description, effects } = tool;
  const schema = { type: "object", ...jsonSchemaOf(`the inputSchema of ${name}`, tool.inputSchema) };
  const inputSchemaJson = toJson(`the inputSchema of ${name}`, schema);
  return { name, description, effects, inputSchemaJson, identityJson: identityOf(schema, inputSchemaJson), hasValidator: validatorOf(tool) !== undefined };
}

/** Calls `use` with a call's arguments, as the tool's validator gives them if it has one. Without one, it does so at once. */
function withInput<T>(tool: ToolDef | undefined, inputJson: string, use: (input: unknown) => T): T | Promise<T> {
  const validator = tool && validatorOf(tool);
  if (!validator) return use(fromJson(inputJson));
  return parse(validator, fromJson(inputJson), "the tool did not run, and its input is refused, as it does not fit the schema").then(use);
}

function describeApproval(approval: AgentOptions["approval"] = {}): AgentCall["approval"] {
  const given = Object.entries(approval).filter(([, when]) => when !== undefined);
  return Object.fromEntries(given.map(([name, when]) => [name, when === true ? "APPROVAL_ALWAYS" : when ? "APPROVAL_BY_FUNCTION" : "APPROVAL_UNSPECIFIED"]));
}

/** Gives true, false or the question, as JSON. */
async function decideApproval(decide: unknown, input: unknown): Promise<string> {
  const answer: unknown = await (decide as ApprovalFunction)(input);
  // A function that forgot to return must not let the call through.
  if (typeof answer !== "boolean" && typeof answer !== "string") throw new Error(`it must return true, false or a question, and returned ${typeof answer}`);
  return JSON.stringify(answer);
}

async function agent(prompt: string, given?: AgentOptions): Promise<unknown> {
  const options = given ?? {};
  const tools = [...(options.tools ?? [])];
  const approval = { ...options.approval };
  const builtins = options.builtins ?? "all";
  const { name, provider, model, route, cwd, skills, memory } = options;
  const schema = options.schema && jsonSchemaOf("the schema", options.schema);
  const reasoning = typeof options.reasoning === "string" ? { effort: options.reasoning } : options.reasoning;
  const schemaJson = schema ? toJson("the schema", schema) : "";
  const call: AgentCall = {
    prompt,
    name,
    provider,
    model,
    route,
    cwd,
    skills: skills?.slice(),
    humanInput: options.humanInput,
    secrets: options.secrets?.slice(),
    approval: describeApproval(approval),
    memory,
    mcp: options.mcp as Pick<McpServer, FieldOf<McpServerRef>>[] | undefined,
    sessionId: options.session?.id,
    attachments: options.attachments as Pick<Attachment, keyof AgentAttachment>[] | undefined,
    reasoning: reasoning && { effort: reasoning.effort, maxTokens: reasoning.maxTokens, exclude: reasoning.exclude },
    schemaJson,
    identityJson: schema ? identityOf(schema, schemaJson) : undefined,
    hasValidator: isValidator(options.schema),
    tools: tools.map(describeTool),
    builtinSet: typeof builtins === "string" ? builtins : undefined,
    builtinNames: typeof builtins === "string" ? undefined : [...builtins],
    maxIterations: Math.min(options.maxIterations ?? 0, 2 ** 31 - 1),
  };
  const reply = await ask({ agent: call }, async ({ name, approval: asked, validate, inputJson = "", scope = "" }) => {
    const tool = tools.find((candidate) => candidate.name === (asked ?? name));
    if (asked) return { text: await inScope(scope, false, () => withInput(tool, inputJson, (input) => decideApproval(approval[asked], input))) };
    if (validate) {
      await inScope(scope, false, () => (tool ? withInput(tool, inputJson, () => undefined) : parse(options.schema, fromJson(inputJson), "it does not fit the schema")));
      return {};
    }
    if (!tool) throw new Error(`the program has no tool named ${name ?? ""}`);
    const result = (await inScope(scope, true, () => withInput(tool, inputJson, (input) => tool.execute(input)))) ?? "";
    return { text: typeof result === "string" ? result : toJson("the tool's result", result) };
  });
  return reply.valueJson === undefined ? (reply.text ?? "") : fromJson(reply.valueJson);
}

async function shell(command: string, options?: ShellOptions): Promise<ShellResult> {
  const env = Object.entries(handedOver(options?.env ?? {})).filter((pair): pair is [string, string] => pair[1] !== undefined);
  const call: ShellCall = {
    command,
    cwd: options?.cwd,
    env: Object.fromEntries(env.map(([name, value]) => [name.toWellFormed(), value])),
    timeoutMs: Math.ceil(options?.timeoutMs ?? 0),
    maxBuffer: Math.floor(options?.maxBuffer ?? 0),
    quiet: options?.quiet,
  };
  const reply = await ask({ shell: call, unrecorded: !recording(), writes: options?.effects === "write" });
  const { exitCode = 0, stdout = "", stderr = "" } = reply.shell ?? {};
  const decode = (base64: string): string => Buffer.from(base64, "base64").toString();
  return { exitCode, stdout: decode(stdout), stderr: decode(stderr) };
}

async function step(name: string, fn: (current: StepTry) => Promise<StepOutcome>, { writes, retries, backoff, timeoutMs }: StepSettings): Promise<StepOutcome> {
  const call: Call["step"] = {
    name,
    retries,
    backoff: backoff && { initialMs: String(backoff.initialMs), factor: backoff.factor, maxMs: String(backoff.maxMs) },
    timeoutMs: timeoutMs?.toString(),
  };
  const { valueJson = "", thrownJson } = await ask({ step: call, writes }, async ({ id = 0, scope = "", tryNumber = 1 }) => {
    const { json, threw, fatal } = await abortable(id, async (signal) => {
      const outcome = await inScope(scope, false, () => fn({ signal, attempt: tryNumber }));
      if (outcome.threw && (retries || timeoutMs)) abort(tryEnded(), id); // What it has left running must not overlap with the next try.
      return outcome;
    });
    return { text: json, isError: threw, fatal };
  });
  return { json: thrownJson ?? valueJson, threw: thrownJson !== undefined };
}

async function fresh<T>(fn: () => Promise<T>): Promise<T> {
  if (!recording()) return fn();
  noteUnrecordedValue("fresh()");
  let running: Promise<T> | undefined;
  await new Promise((settle) => {
    begin({ fresh: {} }, {
      async run({ scope = "" }) {
        running = inScope(scope, false, fn);
        await Promise.allSettled([running]);
        return {};
      },
      settle,
      cancel: settle,
    });
  });
  return running ?? unrecorded(fn);
}

async function secret(name: string): Promise<string> {
  const { text = "" } = await briefly(ask({ secret: { name } }));
  return text.startsWith("trestle-brokered-") ? text : learnSecret(text);
}

async function usage(): Promise<UsageSnapshot> {
  const spent = (await ask({ usage: {}, unrecorded: !recording() })).usage ?? {};
  const of = (spent: unknown = 0, cap?: unknown): UsageDimension => ({
    spent: Number(spent),
    cap: cap ? Number(cap) : null,
    remaining: cap ? Math.max(Number(cap) - Number(spent), 0) : null,
  });
  return {
    usd: of(spent.usd, spent.usdCap),
    tokens: of(spent.tokens, spent.tokensCap),
    compute_seconds: of(spent.computeSeconds, spent.computeSecondsCap),
  };
}

/** The host of one attempt. */
export function platformHost(context: Context, signal: AbortSignal, apiUrl: string, tags: Map<string, string>): Host {
  return {
    context,
    apiUrl,
    calls: {
      agent,
      shell,
      step,
      ...waits(ask),
      ...computer(ask, signal),
      "secrets.get": secret,
      "usage.get": usage,
      "auth.idToken": async (audience) => learnSecret((await briefly(ask({ token: { audience } }))).text),
      "auth.apiToken": async () => learnSecret((await briefly(ask({ token: {} }))).text),
      "artifacts.write": artifactWriter(ask, signal),
    },
    branches,
    branchFailed: (index, error) => send({ branchFailed: { scope: currentScope().name, index, failure: failureOf(error) } }),
    fresh,
    phase: (name, options) => send({ phase: { name, id: options?.id } }),
    tags,
    tag: (name, value) => send({ tag: { scope: currentScope().name, name, value } }),
    missing: (name) => new HostError("UNSUPPORTED", `${name}() is not supported by this version of Trestle`, { hint: "upgrade the worker" }),
  };
}
