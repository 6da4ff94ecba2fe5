import { HostError } from "./errors.js";
import type { TryPolicy } from "./tries.js";
import type * as t from "./types.js";

type Answer<T> = T | Promise<T>;

/** What a step's function returned or threw, as JSON text; empty for nothing. */
export interface StepOutcome {
  json: string;
  threw: boolean;
  /** Another try would not help. */
  fatal?: boolean;
}

/** The options of a step, once they are checked. */
export interface StepSettings extends TryPolicy {
  writes: boolean;
}

/** What a host does for each SDK call, once the SDK has checked its arguments. */
export interface Calls {
  agent: (prompt: string, options?: t.AgentOptions) => unknown;
  shell: (command: string, options?: t.ShellOptions) => Answer<t.ShellResult>;
  sleep: (duration: t.SleepArg) => Answer<void>;
  step: (name: string, fn: (current: t.StepTry) => Promise<StepOutcome>, settings: StepSettings) => Answer<StepOutcome>;
  humanInput: (options: t.HumanInputOptions) => Answer<t.HumanInputResult>;
  "secrets.get": (name: string) => Answer<string>;
  "usage.get": () => Answer<t.UsageSnapshot>;
  "artifacts.write": (
    name: string,
    contentType: string,
    body: string | Uint8Array,
    metadata?: Record<string, unknown>,
  ) => Answer<t.ArtifactRef>;
  "workflows.call": (slug: string, input?: unknown, options?: t.CallOptions) => unknown;
  "workflows.run": (slug: string, input?: unknown, options?: t.CallOptions) => Answer<string>;
  "workflows.schedule": (slug: string, input: unknown, options: t.ScheduleOptions) => Answer<string>;
  "auth.idToken": (audience: string) => Answer<string>;
  "auth.apiToken": () => Answer<string>;
  "computer.openBrowser": (options?: t.BrowserSessionOptions) => Answer<t.BrowserSession>;
  "computer.openDesktop": (options?: t.DesktopSessionOptions) => Answer<t.DesktopSession>;
}

/** What stands behind the SDK: the platform, or a test's stubs. */
export interface Host {
  readonly context: t.Context;
  readonly apiUrl: string;
  readonly calls: { [Name in keyof Calls]?: Calls[Name] | undefined };
  /** Begins a parallel(), and returns what runs each branch in a scope of its own. */
  branches?(): <T>(index: number, task: () => T) => T;
  /** Shows on the run that a branch threw. It is called in the branch's scope. */
  branchFailed?(index: number, error: unknown): void;
  /** Runs a function with nothing recorded. */
  fresh?<T>(fn: () => Promise<T>): Promise<T>;
  phase(name: string, options?: t.PhaseOptions): void;
  /** The run's tags so far, which tag() keeps up to date. */
  readonly tags: Map<string, string>;
  /** Gives the run a tag. */
  tag(name: string, value: string): void;
  /** The error for a call that is not in `calls`. */
  missing(name: keyof Calls): Error;
}

// A global, so that every copy of the SDK in a process finds the same host.
const KEY = Symbol.for("trestle.host.v1");
const globals = globalThis as { [KEY]?: Host | undefined };

/** Puts `host` behind the SDK, and returns the one that was there. */
export function swapHost(host: Host | undefined): Host | undefined {
  const previous = globals[KEY];
  globals[KEY] = host;
  return previous;
}

/** The host in place. `user` names what needs it. */
export function currentHost(user: string): Host {
  const host = globals[KEY];
  if (host) return host;
  throw new HostError("UNSUPPORTED", `${user} works only inside a run`, {
    hint: "start the workflow with `trestle run`, or in a test call installTestHost() first",
  });
}

/** What runs the branches of one parallel(), which needs no host. */
export function branchRunner(): <T>(index: number, task: () => T) => T {
  return globals[KEY]?.branches?.() ?? ((_index, task) => task());
}

/** Tells of a branch that gives null. Outside a run, that goes to the console. */
export function reportBranch(index: number, error: unknown): void {
  const host = globals[KEY];
  if (host?.branchFailed) host.branchFailed(index, error);
  else console.warn("parallel: task %d failed: %s", index, error instanceof Error ? error.message : error);
}

/** Runs the function of fresh(), which needs no host. */
export function runFresh<T>(fn: () => Promise<T>): Promise<T> {
  return globals[KEY]?.fresh?.(fn) ?? fn();
}

/** Hands a call to the host. It rejects as soon as the run is cancelled. */
export async function call<Name extends keyof Calls>(
  name: Name,
  ...args: Parameters<Calls[Name]>
): Promise<Awaited<ReturnType<Calls[Name]>>> {
  const host = currentHost(`${name}()`);
  const { signal } = host.context;
  signal.throwIfAborted();
  const handler = host.calls[name] as ((...args: unknown[]) => unknown) | undefined;
  if (!handler) throw host.missing(name);
  return (await untilAborted(signal, () => handler(...args))) as Awaited<ReturnType<Calls[Name]>>;
}

// One listener serves all open calls, as Node warns about a signal that has many.
const open = new WeakMap<AbortSignal, { rejects: Set<(reason: unknown) => void>; listener: () => void }>();

/** Does `work`, but rejects as soon as the run is cancelled. */
export async function untilAborted<T>(signal: AbortSignal, work: () => T | Promise<T>): Promise<T> {
  signal.throwIfAborted();
  const rejects = open.get(signal)?.rejects ?? new Set();
  const listener = open.get(signal)?.listener ?? (() => rejects.forEach((reject) => reject(signal.reason)));
  open.set(signal, { rejects, listener });
  signal.addEventListener("abort", listener);
  let abort: (reason: unknown) => void = () => undefined;
  try {
    return await new Promise<T>((resolve, reject) => {
      rejects.add((abort = reject));
      Promise.resolve(work()).then(resolve, reject);
    });
  } finally {
    rejects.delete(abort);
    if (rejects.size === 0) signal.removeEventListener("abort", listener);
  }
}

/** Freezes a context with all that it holds but its signal. */
export function freezeContext(context: t.Context): t.Context {
  const freeze = (value: unknown): void => {
    if (typeof value !== "object" || value === null || value === context.signal) return;
    Object.values(Object.freeze(value)).forEach(freeze);
  };
  freeze(context);
  return context;
}
