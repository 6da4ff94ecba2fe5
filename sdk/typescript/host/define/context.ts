// A tool's ctx. A pause ends the call: the worker waits, and then calls again
// with the answers so far.

import { AsyncLocalStorage } from "node:async_hooks";
import { isDeepStrictEqual } from "node:util";
import { extraArgument } from "../../src/check.js";
import { SANDBOX_TOOLS } from "../../src/define/build.js";
import type { JsonValue } from "../../src/define/manifest.js";
import type { SandboxTools, ToolExecutionContext } from "../../src/define/types.js";
import { isObject, isText, unknownKeys } from "../../src/define/values.js";
import { milliseconds } from "../../src/duration.js";
import { copyOf, fromJson, toJson } from "../../src/json.js";
import type { TriggerInfo } from "../../src/types.js";
import type { Call, Reply } from "../protocol.js";
import { ToolError } from "@trestle/sdk/define";

export type Ask = (call: Call) => Promise<Reply>;

type Resume = NonNullable<ToolExecutionContext["resume"]>;

/** Why a call stops. */
export interface Pause {
  kind: Resume["kind"];
  /** The question, or the event's name. */
  text?: string;
  options?: readonly string[];
  assignees?: readonly string[] | undefined;
  excludeStarter?: boolean;
  match?: object;
  ms?: number;
  /** How many of the answers so far still stand. */
  keepAnswers?: number;
}

/** What the worker says of a call. */
export interface Invocation {
  identity: Pick<ToolExecutionContext, "executionId" | "turnId" | "stepId" | "callId" | "invocationId" | "session" | "info" | "agent" | "idempotencyKey" | "redelivery">;
  hasSandbox: boolean;
  state: Record<string, JsonValue>;
  /** The tool's own approval, if it had one. */
  approval?: Resume;
  answers?: (Resume & { timedOut?: boolean })[];
  /** For each answer that another version of the workflow got, what it had asked. */
  inheritedPauses?: (Pause | null)[];
  steps?: Record<string, { value?: unknown; state?: Record<string, JsonValue> }>;
}

/** Within a ctx.step(): its writes to the state, and those of the steps around it. */
const stepWrites = new AsyncLocalStorage<Map<string, JsonValue>[]>();

const isTexts = (given: unknown): boolean => given === undefined || (Array.isArray(given) && given.length > 0 && given.every(isText));

function need(ok: boolean, message: string): void {
  if (!ok) throw new ToolError("tool.invalid-context-call", message);
}

function needArity(owner: string, given: ArrayLike<unknown>, count: number): void {
  const problem = extraArgument(owner, given, count);
  need(problem === undefined, problem ?? "");
}

function needOptions(owner: string, options: unknown, known: string): void {
  need(isObject(options), `the options of ${owner} must be an object`);
  for (const name of unknownKeys(options as object, known)) need(false, `${owner} has no option "${name}"; it takes ${known.replaceAll(" ", ", ").replace(/, (\w+)$/, " and $1")}`);
}

function duration(what: string, given: unknown): number {
  const ms = typeof given === "string" ? milliseconds(given) : given;
  need(typeof ms === "number" && ms >= 0 && ms <= 365 * 86_400_000, `${what} must be milliseconds, or a duration such as "2h", of at most 365 days`);
  return Math.ceil(ms as number);
}

/** What an answer is an answer to: what was asked, in which form, and of whom. */
function questionOf({ kind, text = "", options = [], assignees = [], excludeStarter = false, match = {} }: Pause): unknown {
  return fromJson(toJson("the match of ctx.waitFor()", [kind, text, options, [...assignees].sort(), excludeStarter, match]));
}

/** A context, what it has written, and a promise of its first new pause. */
export function contextOf(
  call: Invocation,
  trigger: TriggerInfo,
  signal: AbortSignal,
  ask: Ask,
): { ctx: ToolExecutionContext; writes: Map<string, JsonValue>; paused: Promise<Pause> } {
  const writes = new Map<string, JsonValue>();
  const state = new Map(Object.entries(call.state));
  const { answers = [], identity } = call;
  const steps = new Map(Object.entries(call.steps ?? {}));
  const [named, running] = [new Set<string>(), new Set<Promise<unknown>>()];
  let [asked, pausing] = [0, false];
  let stop: (pause: Pause) => void = () => undefined;
  const paused = new Promise<Pause>((resolve) => (stop = resolve));
  const never = new Promise<never>(() => undefined);
  const send = (method: string, text: string, valueJson?: string): Promise<Reply> =>
    ask({ context: { invocationId: identity.invocationId, method, text, valueJson } });

  // It never settles, so that no catch block can swallow a pause.
  async function pause(wanted: Pause): Promise<JsonValue> {
    need(!stepWrites.getStore(), "a tool cannot pause within ctx.step(); pause before or after it");
    const position = asked++;
    const answer = answers[position];
    const inherited = call.inheritedPauses?.[position];
    // A yes to one question must not pass for a yes to the one that a retry's version asks in its place.
    const isStale = inherited && !isDeepStrictEqual(questionOf(inherited), questionOf(wanted));
    if (!answer || isStale || pausing) {
      if (!pausing) void Promise.allSettled(running).then(() => stop(isStale ? { ...wanted, keepAnswers: position } : wanted));
      pausing = true;
      return never;
    }
    need(answer.kind === wanted.kind, "the tool paused in another order than when it last ran; put what may change in ctx.step()");
    if (answer.timedOut) throw new ToolError("tool.wait-timeout", `the event "${wanted.text ?? ""}" did not come in time`);
    return answer.value ?? null;
  }

  const sandbox = SANDBOX_TOOLS.map((name) => {
    const use = async (...given: unknown[]): Promise<string> => {
      needArity(`ctx.sandbox.${name}()`, given, 1);
      return (await send(name, "", toJson("the arguments", given[0]))).text ?? "";
    };
    return [name, use] as const;
  });
  const ctx: ToolExecutionContext = {
    ...identity,
    trigger,
    signal,
    resume: answers.at(-1) ?? call.approval,
    sandbox: call.hasSandbox ? (Object.fromEntries(sandbox) as unknown as SandboxTools) : undefined,
    state: {
      get(key) {
        needArity("ctx.state.get()", arguments, 1);
        return copyOf(state.get(key));
      },
      set(key, value) {
        needArity("ctx.state.set()", arguments, 2);
        const copy = fromJson(toJson(`the state "${key}"`, value)) as JsonValue;
        state.set(key, copy);
        for (const log of [writes, ...(stepWrites.getStore() ?? [])]) log.set(key, copy);
      },
      entries() {
        needArity("ctx.state.entries()", arguments, 0);
        return copyOf([...state]);
      },
    },
    progress(message, data) {
      needArity("ctx.progress()", arguments, 2);
      need(typeof message === "string", "the message of ctx.progress() must be a string");
      const json = data === undefined ? "" : toJson("the data of ctx.progress()", data);
      need(json.length <= 1 << 16, "the data of ctx.progress() is over 64 KiB");
      send("progress", message, json).catch(() => undefined); // It fails only once the call has ended.
    },
    async ask(prompt, options = {}) {
      needArity("ctx.ask()", arguments, 2);
      needOptions("ctx.ask()", options, "options assignees excludeStarter");
      need(isText(prompt), "ctx.ask() takes a prompt");
      need(isTexts(options.options) && isTexts(options.assignees), "the options and the assignees of ctx.ask() must be lists of strings");
      need(typeof (options.excludeStarter ?? false) === "boolean", "the option excludeStarter of ctx.ask() must be true or false");
      return pause({ kind: "question", text: prompt, ...options });
    },
    async approve(prompt, options = {}) {
      needArity("ctx.approve()", arguments, 2);
      needOptions("ctx.approve()", options, "assignees");
      need(isText(prompt), "ctx.approve() takes a prompt");
      need(isTexts(options.assignees), "the assignees of ctx.approve() must be a list of strings");
      await pause({ kind: "approval", text: prompt, ...options });
      return true as const;
    },
    async sleep(length) {
      needArity("ctx.sleep()", arguments, 1);
      await pause({ kind: "sleep", ms: duration("the argument of ctx.sleep()", length) });
    },
    async waitFor(event, options = {}) {
      needArity("ctx.waitFor()", arguments, 2);
      needOptions("ctx.waitFor()", options, "match timeout");
      const { match = {}, timeout } = options;
      need(isText(event) && isObject(match), "ctx.waitFor() takes an event's name, and an object as match");
      return pause({ kind: "event", text: event, match, ms: timeout === undefined ? 0 : Math.max(1, duration("the timeout of ctx.waitFor()", timeout)) });
    },
    async step<T>(name: string, fn: () => T | Promise<T>): Promise<T> {
      needArity("ctx.step()", arguments, 2);
      need(isText(name) && !named.has(name), `each ctx.step() of a call needs a name of its own, and "${name}" is none`);
      named.add(name);
      const known = steps.get(name);
      for (const [key, value] of Object.entries(known?.state ?? {})) ctx.state.set(key, value);
      if (known) return known.value as T;
      const [outer = [], own] = [stepWrites.getStore(), new Map<string, JsonValue>()];
      if (pausing && outer.length === 0) return never; // Its result could not be recorded.
      const work = (async (): Promise<T> => {
        const value = await stepWrites.run([...outer, own], fn);
        const json = toJson(`the result of ctx.step("${name}")`, { value, state: Object.fromEntries(own) });
        await send("step", name, json);
        return (fromJson(json) as { value: T }).value;
      })();
      running.add(work);
      return work;
    },
  };
  return { ctx: Object.freeze(ctx), writes, paused };
}
