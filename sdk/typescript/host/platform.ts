// The host behind the SDK in a real run: it passes calls to the worker.

import { HostError } from "../src/errors.js";
import type { Host, StepOutcome } from "../src/host.js";
import { fromJson, toJson } from "../src/json.js";
import type {
  AgentAttachment, AgentOptions, Context, McpServerRef, ShellOptions, ShellResult, ToolDef, UsageDimension, UsageSnapshot,
} from "../src/types.js";
import { artifactWriter } from "./artifacts.js";
import { keepAlive, send } from "./channel.js";
import { computer } from "./computer.js";
import { identityOf } from "./identity.js";
import { messageOf } from "./outcome.js";
import type { AgentCall, Attachment, Call, InlineTool, McpServer, Reply, ShellCall, ToolCall } from "./protocol.js";
import { branches, currentScope, inScope } from "./scope.js";
import { inTurn, stir } from "./turns.js";
import { waits } from "./waits.js";

const MAX_OPEN_CALLS = 10_000;

type Step = () => Promise<StepOutcome>;

/** Every field that a member of a union has. Picking them from a message checks that the wire has each. */
type FieldOf<Union> = Union extends unknown ? keyof Union : never;

/** Answers any ToolCall of its Call, with JSON text. */
export type Dispatch = (name: string, inputJson: string, signal: AbortSignal) => Promise<string>;

/** What of the program's the worker may run during a call. */
interface Offered {
  tools?: readonly ToolDef[];
  step?: Step;
  dispatch?: Dispatch;
}

const open = new Map<number, Offered & { settle: (reply: Reply) => void }>();
const dispatched = new Map<number, AbortController>();
let lastId = 0;

/** Makes a call, and throws its error. */
export async function ask(call: Call, offered?: Offered): Promise<Reply> {
  if (open.size >= MAX_OPEN_CALLS) {
    throw new HostError("LIMIT_EXCEEDED", `a program may have ${MAX_OPEN_CALLS} SDK calls open at once`, {
      hint: "work in batches, and wait for each",
    });
  }
  const caller = new Error();
  const id = ++lastId;
  send({ call: { id, scope: currentScope(), ...call } });
  stir();
  keepAlive(true);
  const reply = await new Promise<Reply>((settle) => open.set(id, { ...offered, settle }));
  if (!reply.error) return reply;
  const { code = "", message = "", hint } = reply.error;
  const error = new HostError(code, message, hint ? { hint } : undefined);
  // The line that made the call is of use; the one that read the reply is not.
  error.stack = `HostError: ${message}${caller.stack?.replace(/^.*/, "") ?? ""}`;
  throw error;
}

/** Ends the call that a reply is for. */
export function settle(reply: Reply): void {
  const { id = 0 } = reply;
  const deliver = (): void => {
    open.get(id)?.settle(reply);
    open.delete(id);
    keepAlive(open.size > 0);
  };
  if (reply.turn) inTurn(reply.turn, deliver);
  else deliver();
}

/** Runs an inline tool or a step, and sends the worker what came of it. */
export async function runTool({ id = 0, callId = 0, name = "", inputJson = "", scope = "" }: ToolCall): Promise<void> {
  try {
    const { step, dispatch, tools } = open.get(callId) ?? {};
    if (dispatch) {
      const controller = new AbortController();
      dispatched.set(id, controller);
      const text = await inScope(scope, () => dispatch(name, inputJson, controller.signal)).finally(() => dispatched.delete(id));
      send({ toolResult: { id, text } });
      return;
    }
    if (step) {
      const { json, threw } = await inScope(scope, step);
      send({ toolResult: { id, text: json, isError: threw } });
      return;
    }
    const tool = tools?.find((candidate) => candidate.name === name);
    if (!tool) throw new Error(`the program has no tool named ${name}`);
    const result = (await inScope(scope, () => tool.execute(fromJson(inputJson)))) ?? "";
    send({ toolResult: { id, text: typeof result === "string" ? result : toJson("the tool's result", result) } });
  } catch (error) {
    const text = messageOf(error);
    try {
      send({ toolResult: { id, text, isError: true } });
    } catch (tooLarge) {
      send({ toolResult: { id, text: messageOf(tooLarge), isError: true } });
    }
  }
}

/** Aborts the signal of one dispatched ToolCall, or of all. */
export function abort(reason: unknown, id?: number): void {
  for (const [running, controller] of dispatched) if (id === undefined || id === running) controller.abort(reason);
}

function describeTool({ name, description, effects, inputSchema }: ToolDef): InlineTool {
  const schema = { type: "object", ...inputSchema };
  const inputSchemaJson = toJson(`the inputSchema of ${name}`, schema);
  return { name, description, effects, inputSchemaJson, identityJson: identityOf(schema, inputSchemaJson) };
}

async function agent(prompt: string, given?: AgentOptions): Promise<unknown> {
  const options = given ?? {};
  const tools = [...(options.tools ?? [])];
  const builtins = options.builtins ?? "all";
  const { name, provider, model, schema, cwd, skills, memory } = options;
  const reasoning = typeof options.reasoning === "string" ? { effort: options.reasoning } : options.reasoning;
  const schemaJson = schema ? toJson("the schema", schema) : "";
  const call: AgentCall = {
    prompt,
    name,
    provider,
    model,
    cwd,
    skills: skills?.slice(),
    humanInput: options.humanInput,
    memory,
    mcp: options.mcp as Pick<McpServer, FieldOf<McpServerRef>>[] | undefined,
    sessionId: options.session?.id,
    attachments: options.attachments as Pick<Attachment, keyof AgentAttachment>[] | undefined,
    reasoning: reasoning && { effort: reasoning.effort, maxTokens: reasoning.maxTokens, exclude: reasoning.exclude },
    schemaJson,
    identityJson: schema ? identityOf(schema, schemaJson) : undefined,
    tools: tools.map(describeTool),
    builtinSet: typeof builtins === "string" ? builtins : undefined,
    builtinNames: typeof builtins === "string" ? undefined : [...builtins],
    maxIterations: Math.min(options.maxIterations ?? 0, 2 ** 31 - 1),
  };
  const reply = await ask({ agent: call }, { tools });
  return reply.valueJson === undefined ? (reply.text ?? "") : fromJson(reply.valueJson);
}

async function shell(command: string, options?: ShellOptions): Promise<ShellResult> {
  const env = Object.entries(options?.env ?? {}).filter((pair): pair is [string, string] => pair[1] !== undefined);
  const call: ShellCall = {
    command,
    cwd: options?.cwd,
    env: Object.fromEntries(env.map(([name, value]) => [name.toWellFormed(), value])),
    timeoutMs: Math.ceil(options?.timeoutMs ?? 0),
    maxBuffer: Math.floor(options?.maxBuffer ?? 0),
  };
  const { exitCode = 0, stdout = "", stderr = "" } = (await ask({ shell: call })).shell ?? {};
  const decode = (base64: string): string => Buffer.from(base64, "base64").toString();
  return { exitCode, stdout: decode(stdout), stderr: decode(stderr) };
}

async function step(name: string, fn: Step): Promise<StepOutcome> {
  const { valueJson = "", thrownJson } = await ask({ step: { name } }, { step: fn });
  return { json: thrownJson ?? valueJson, threw: thrownJson !== undefined };
}

async function usage(): Promise<UsageSnapshot> {
  const spent = (await ask({ usage: {} })).usage ?? {};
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
export function platformHost(context: Context, signal: AbortSignal, apiUrl: string): Host {
  return {
    context,
    apiUrl,
    calls: {
      agent,
      shell,
      step,
      ...waits(ask),
      ...computer(ask, signal),
      "secrets.get": async (name) => (await ask({ secret: { name } })).text ?? "",
      "usage.get": usage,
      "auth.idToken": async (audience) => (await ask({ token: { audience } })).text ?? "",
      "auth.apiToken": async () => (await ask({ token: {} })).text ?? "",
      "artifacts.write": artifactWriter(ask, signal),
    },
    branches,
    phase: (name, options) => send({ phase: { name, id: options?.id } }),
    missing: (name) => new HostError("UNSUPPORTED", `${name}() is not supported by this version of Trestle`, { hint: "upgrade the worker" }),
  };
}
