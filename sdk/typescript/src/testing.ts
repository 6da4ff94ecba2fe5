import { callable, checkArity, checkOptions, isObject, object, type Rule } from "./check.js";
import { HostError, tryEnded } from "./errors.js";
import { freezeContext, swapHost, untilAborted, type Calls, type Host, type StepOutcome } from "./host.js";
import type { Context, PhaseOptions, UsageDimension } from "./types.js";

/** What answers a program's calls in a test. */
export interface TestHostStubs {
  agent?: Calls["agent"];
  shell?: Calls["shell"];
  sleep?: Calls["sleep"];
  humanInput?: Calls["humanInput"];
  usage?: Calls["usage.get"];
  phase?: (name: string, options?: PhaseOptions) => void;
  secrets?: Record<string, string> | Calls["secrets.get"];
  artifacts?: { write?: Calls["artifacts.write"] };
  workflows?: { call?: Calls["workflows.call"]; run?: Calls["workflows.run"]; schedule?: Calls["workflows.schedule"] };
  auth?: { idToken?: Calls["auth.idToken"]; apiToken?: Calls["auth.apiToken"] };
  computer?: { openBrowser?: Calls["computer.openBrowser"]; openDesktop?: Calls["computer.openDesktop"] };
}

/** A test's hold on its host. */
export interface TestHost {
  /** The signal of every context that this host makes. */
  readonly signal: AbortSignal;
  /** The tags that the program has set. */
  readonly tags: Record<string, string>;
  /** Cancels the run: the signal aborts, and open and later calls reject with CANCELLED. */
  cancel(reason?: unknown): void;
  /** Puts back the host that was there before. */
  uninstall(): void;
  /** A context to call the workflow with. `runtime` agrees with the latest one. */
  context(overrides?: Partial<Context>): Context;
}

const RULES: Record<keyof TestHostStubs, Rule> = {
  agent: callable,
  shell: callable,
  sleep: callable,
  humanInput: callable,
  usage: callable,
  phase: callable,
  secrets: ["an object or a function", (v) => isObject(v) || typeof v === "function"],
  artifacts: object,
  workflows: object,
  auth: object,
  computer: object,
};

const GROUPS = {
  artifacts: { write: callable },
  workflows: { call: callable, run: callable, schedule: callable },
  auth: { idToken: callable, apiToken: callable },
  computer: { openBrowser: callable, openDesktop: callable },
} satisfies { [Group in keyof TestHostStubs]: Record<keyof NonNullable<TestHostStubs[Group]>, Rule> };

function checkStubs(stubs: TestHostStubs): void {
  checkOptions("installTestHost()", stubs, RULES);
  for (const [group, rules] of Object.entries(GROUPS)) {
    // A group may keep data for its stubs, which get it as `this`.
    const stubbed = Object.entries(stubs[group as keyof typeof GROUPS] ?? {}).filter(([name, value]) => name in rules || typeof value === "function");
    checkOptions(`installTestHost({ ${group} })`, Object.fromEntries(stubbed), rules);
  }
}

function fromMap(secrets: Record<string, string>): Calls["secrets.get"] {
  return (name) => {
    const value = Object.hasOwn(secrets, name) ? secrets[name] : undefined;
    if (value !== undefined) return value;
    throw new HostError("SECRET_MISSING", `the secret ${name} has no value`, { hint: "add it to installTestHost({ secrets })" });
  };
}

/** The longest time that setTimeout() can wait. */
const MAX_TIMER_MS = 2 ** 31 - 1;

/** Tries a step as the worker does, but leaves the waits between tries to `sleep`. */
function stepOf(sleep: Calls["sleep"], cancelled: AbortSignal): Calls["step"] {
  return async (name, fn, { retries = 0, backoff, timeoutMs }) => {
    for (let attempt = 1, waitMs = backoff?.initialMs ?? 0; ; attempt++) {
      cancelled.throwIfAborted();
      const controller = new AbortController();
      const timer = timeoutMs && setTimeout(() => controller.abort(tryEnded()), Math.min(timeoutMs, MAX_TIMER_MS));
      let outcome: StepOutcome | undefined;
      try {
        outcome = await untilAborted(cancelled, () => untilAborted(controller.signal, () => fn({ signal: controller.signal, attempt })));
      } catch (error) {
        controller.abort(error);
        cancelled.throwIfAborted();
        if (attempt > retries) throw new HostError("STEP_TIMEOUT", `step("${name}") took longer than its timeout`);
      } finally {
        clearTimeout(timer);
      }
      if (outcome?.threw && (retries || timeoutMs)) controller.abort(tryEnded());
      if (outcome && (!outcome.threw || outcome.fatal || attempt > retries)) return outcome;
      await sleep(waitMs);
      if (backoff) waitMs = Math.min(waitMs * backoff.factor, backoff.maxMs);
    }
  };
}

function callsOf(stubs: TestHostStubs, cancelled: AbortSignal): Host["calls"] {
  const zero = (): UsageDimension => ({ spent: 0, cap: null, remaining: null });
  const { secrets, artifacts, workflows, auth, computer, sleep = () => undefined } = stubs;
  return {
    agent: stubs.agent,
    shell: stubs.shell,
    sleep,
    step: stepOf(sleep, cancelled),
    humanInput: stubs.humanInput,
    "secrets.get": typeof secrets === "object" ? fromMap(secrets) : secrets,
    "usage.get": stubs.usage ?? (() => ({ usd: zero(), tokens: zero(), compute_seconds: zero() })),
    "artifacts.write": artifacts?.write?.bind(artifacts),
    "workflows.call": workflows?.call?.bind(workflows),
    "workflows.run": workflows?.run?.bind(workflows),
    "workflows.schedule": workflows?.schedule?.bind(workflows),
    "auth.idToken": auth?.idToken?.bind(auth),
    "auth.apiToken": auth?.apiToken?.bind(auth),
    "computer.openBrowser": computer?.openBrowser?.bind(computer),
    "computer.openDesktop": computer?.openDesktop?.bind(computer),
  };
}

/**
 * Puts stubs behind the SDK, so that a unit test can call a workflow as a plain
 * function. A call with no stub throws, except that `sleep` returns at once,
 * `step` tries its function, `tag` fills `tags`, `phase` does nothing and `usage.get` gives zeros.
 */
export function installTestHost(stubs: TestHostStubs = {}): TestHost {
  checkArity("installTestHost()", arguments, 1);
  checkStubs(stubs);
  const controller = new AbortController();
  const makeContext = (overrides?: Partial<Context>): Context =>
    freezeContext({
      runId: "00000000000000000000000001",
      workflowId: "00000000000000000000000002",
      orgId: "00000000000000000000000003",
      workflowVersion: 1,
      environment: null,
      attempt: 1,
      workspaceDir: (globalThis as { process?: { cwd(): string } }).process?.cwd() ?? "/",
      signal: controller.signal,
      trigger: { kind: "manual", firedAt: Date.now() },
      actor: { type: "user", user_id: "test" },
      ...overrides,
    });
  const host = {
    context: makeContext(),
    apiUrl: "",
    calls: callsOf(stubs, controller.signal),
    tags: new Map<string, string>(),
    tag: () => undefined,
    phase: stubs.phase ?? (() => undefined),
    missing: (name: string) =>
      new HostError("UNSUPPORTED", `${name}() has no stub in this test`, { hint: "give installTestHost() one" }),
  };
  const previous = swapHost(host);
  return {
    signal: controller.signal,
    get tags() {
      return Object.fromEntries(host.tags);
    },
    cancel(reason) {
      const message = reason instanceof Error ? reason.message : reason;
      controller.abort(new HostError("CANCELLED", typeof message === "string" ? message : "the run was cancelled"));
    },
    uninstall() {
      const current = swapHost(previous);
      if (current !== host) swapHost(current);
    },
    context: (overrides) => (host.context = makeContext(overrides)),
  };
}
