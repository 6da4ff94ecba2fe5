import { anyString, callable, check, checkArity, checkOptions, effects, invalid, isInstance, isObject, positive, text, type Rule } from "./check.js";
import { isRunFatal } from "./errors.js";
import { branchRunner, call, currentHost, reportBranch } from "./host.js";
import type * as t from "./types.js";

const SHELL_RULES: Record<keyof t.ShellOptions, Rule> = {
  cwd: anyString,
  env: ["an object of strings", (v) => isObject(v) && Object.values(v).every((e) => e === undefined || typeof e === "string")],
  timeoutMs: ["a number from 0 to 4294967295", (v) => typeof v === "number" && v >= 0 && v <= 2 ** 32 - 1],
  maxBuffer: ["a number from 1 to 67108864 (64 MiB)", (v) => typeof v === "number" && v >= 1 && v <= 2 ** 26],
  quiet: ["true or false", (v) => typeof v === "boolean"],
  effects,
};

/** Runs a command with bash in the workspace. An exit code other than 0 is a result, not an error. */
export async function shell(command: string, options?: t.ShellOptions): Promise<t.ShellResult> {
  checkArity("shell()", arguments, 2);
  check("the command of shell()", command, anyString);
  checkOptions("shell()", options, SHELL_RULES);
  return call("shell", command, options);
}

/** Marks the start of a phase on the run's timeline. */
export function phase(name: string, options?: t.PhaseOptions): void {
  checkArity("phase()", arguments, 2);
  check("the name of phase()", name, text);
  checkOptions("phase()", options, { id: text });
  currentHost("phase()").phase(name, options);
}

/**
 * Starts every function, in order and `concurrency` at a time, and waits for all of them. One that fails is shown
 * on the run and gives null; if its error is fatal to the run, no more are started, and that is thrown at the end.
 */
export async function parallel<Tasks extends readonly (() => unknown)[] | []>(
  tasks: Tasks,
  options?: t.ParallelOptions,
): Promise<{ -readonly [I in keyof Tasks]: Awaited<ReturnType<Tasks[I]>> | null }> {
  // In batches.map(parallel), the second argument is an index.
  const given: t.ParallelOptions | undefined = isObject(options) && !isInstance(options) ? options : undefined;
  checkArity("parallel()", arguments, given ? 2 : 1, "only options may follow the list, such as { concurrency: 5 }");
  checkOptions("parallel()", given, { concurrency: positive });
  const all: readonly (() => unknown)[] = tasks;
  check("the argument of parallel()", all, [
    "a list of functions, such as [() => agent(a), () => agent(b)]",
    (v) => Array.isArray(v) && v.every(callable[1]),
  ]);
  const fatal: unknown[] = [];
  const inBranch = branchRunner();
  const results: unknown[] = all.map(() => null);
  const waiting = [...all.entries()].reverse();
  const work = async (): Promise<void> => {
    for (let next = waiting.pop(); next; next = fatal.length > 0 ? undefined : waiting.pop()) {
      const [i, task] = next;
      try {
        results[i] = await inBranch(i, task);
      } catch (error) {
        if (isRunFatal(error)) fatal.push(error);
        else inBranch(i, () => reportBranch(i, error));
      }
    }
  };
  await Promise.all(Array.from({ length: Math.min(given?.concurrency ?? Infinity, all.length) }, work));
  if (fatal.length > 0) throw fatal[0];
  return results as never;
}

/** The secrets that the descriptor grants. */
export const secrets = Object.freeze({
  /** The value in the run's environment, or else in the org's base. */
  async get(name: string): Promise<string> {
    checkArity("secrets.get()", arguments, 1);
    check("the name of a secret", name, text);
    return call("secrets.get", name);
  },
});

/** What the run has spent. */
export const usage = Object.freeze({
  /** The totals so far, over all attempts. */
  async get(): Promise<t.UsageSnapshot> {
    checkArity("usage.get()", arguments, 0);
    return call("usage.get");
  },
});

/** Tokens that stand for the run. They are masked like secrets. */
export const auth = Object.freeze({
  /** An OIDC token for `audience`. */
  async idToken(audience: string): Promise<string> {
    checkArity("auth.idToken()", arguments, 1);
    check("the audience of auth.idToken()", audience, text);
    return call("auth.idToken", audience);
  },
  /** A bearer token for Trestle's own API. */
  async apiToken(): Promise<string> {
    checkArity("auth.apiToken()", arguments, 0);
    return call("auth.apiToken");
  },
});

function movedToAuth(name: string): () => Promise<never> {
  return () => Promise.reject(invalid(`runtime.${name}() is now auth.${name}()`, "import auth from the SDK, and call that"));
}

/** Facts about the run, for code that is not handed the context. */
export const runtime = Object.freeze({
  ...({ idToken: movedToAuth("idToken"), apiToken: movedToAuth("apiToken") } as object),
  /** The absolute path of the workspace. */
  get workspaceDir(): string {
    return currentHost("runtime").context.workspaceDir;
  },
  get runId(): string {
    return currentHost("runtime").context.runId;
  },
  get workflowId(): string {
    return currentHost("runtime").context.workflowId;
  },
  get orgId(): string {
    return currentHost("runtime").context.orgId;
  },
  /** The gateway's public address; empty if the operator has set none. */
  get apiUrl(): string {
    return currentHost("runtime").apiUrl;
  },
});
