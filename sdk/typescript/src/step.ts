import { callable, check, checkArity, checkOptions, effects, text } from "./check.js";
import { HostError, isFinal } from "./errors.js";
import { call, runFresh, type StepOutcome } from "./host.js";
import { fromJson, toJson, write, type Written } from "./json.js";
import { describeThrown, rebuildThrown, type Thrown } from "./thrown.js";
import { policyOf, TRY_RULES } from "./tries.js";
import type { StepFunction, StepOptions, StepTry } from "./types.js";

const MAX_BYTES = 25 << 20;

function resultOf(name: string, value: unknown): Written | undefined {
  if (value === undefined) return undefined;
  const written = write(`the result of step("${name}")`, value);
  if (written.json.length <= MAX_BYTES) return written;
  throw new HostError("LIMIT_EXCEEDED", `the result of step("${name}") is over the limit of 25 MiB of JSON`, {
    hint: "write it to a file in the workspace, and return the path",
    final: true,
  });
}

/**
 * Runs `fn` and records its result, so that it does not run again after a crash.
 * The result, or what `fn` threw, comes back as a copy made through JSON. A name
 * may be used once in each step, tool call or branch of `parallel()`. With
 * `retries`, a try that throws or passes its `timeout` is followed by another.
 */
export const step: StepFunction = async function <T>(name: string, fn: (current: StepTry) => T | Promise<T>, options?: StepOptions): Promise<T> {
  checkArity("step()", arguments, 3);
  check("the name of step()", name, text);
  check("the second argument of step()", fn, callable);
  checkOptions("step()", options, { effects, ...TRY_RULES });
  const settings = { ...policyOf("step()", options ?? {}), writes: options?.effects === "write" };
  let written: Written | undefined;
  const { json, threw } = await call("step", name, async (current): Promise<StepOutcome> => {
    let returned = false;
    try {
      const value = await fn(current);
      returned = true;
      const result = resultOf(name, value);
      if (!current.signal.aborted) written = result;
      return { json: result?.json ?? "", threw: false };
    } catch (thrown) {
      // Work that has succeeded is not done again because its result cannot be kept.
      return { json: toJson("what a step threw", describeThrown(thrown)), threw: true, fatal: returned || isFinal(thrown) };
    }
  }, settings);
  if (threw) throw rebuildThrown(JSON.parse(json) as Thrown);
  return (json === "" ? undefined : fromJson(json, written)) as T;
};

/**
 * Runs `fn` in every attempt, and records nothing that it does. It is for what
 * must not be replayed, such as a token that expires.
 */
export async function fresh<T>(fn: () => T | Promise<T>): Promise<T> {
  checkArity("fresh()", arguments, 1);
  check("the argument of fresh()", fn, callable);
  return runFresh(async () => fn());
}
