// The options with which a step or a slot is tried again.

import { checkOptions, invalid, isObject, type Rule } from "./check.js";
import { milliseconds, YEAR_MS } from "./duration.js";
import type { BackoffOptions, TryOptions } from "./types.js";

/** A wait that grows after each try. */
export interface Backoff {
  initialMs: number;
  factor: number;
  maxMs: number;
}

/** `TryOptions` in numbers, with their defaults. What does not apply is left out. */
export interface TryPolicy {
  retries?: number;
  backoff?: Backoff;
  timeoutMs?: number;
}

const isDuration = (v: unknown): v is string => typeof v === "string" && (milliseconds(v) ?? Infinity) <= YEAR_MS;
const duration: Rule = ['a duration such as "5s", of up to 365 days', isDuration];
const wholeMs = (given: string | undefined): number | undefined => (given ? Math.ceil(milliseconds(given) ?? 0) : undefined);

export const TRY_RULES: Record<keyof TryOptions, Rule> = {
  retries: ["a whole number from 0 to 1000", (v) => typeof v === "number" && Number.isInteger(v) && v >= 0 && v <= 1000],
  backoff: [`${duration[0]}, or { initial, factor, max }`, (v) => isDuration(v) || isObject(v)],
  timeout: ['a duration such as "30s", above 0 and of up to 365 days', (v) => isDuration(v) && milliseconds(v) !== 0],
};

const BACKOFF_RULES: Record<keyof BackoffOptions, Rule> = {
  initial: duration,
  factor: ["a number from 1 to 100", (v) => typeof v === "number" && v >= 1 && v <= 100],
  max: duration,
};

function backoffOf(owner: string, given: TryOptions["backoff"]): Backoff {
  const options = typeof given === "string" ? { initial: given } : (given ?? {});
  checkOptions(`the backoff of ${owner}`, options, BACKOFF_RULES);
  // A default gives way to what is stated.
  const initialMs = wholeMs(options.initial) ?? Math.min(1000, wholeMs(options.max) ?? Infinity);
  const maxMs = wholeMs(options.max) ?? Math.max(3_600_000, initialMs);
  if (maxMs < initialMs) throw invalid(`the backoff of ${owner} has a "max" that is below its "initial"`, "raise max, or leave it out");
  return { initialMs, factor: options.factor ?? 2, maxMs };
}

/** Reads options that keep `TRY_RULES`, and throws if they do not go together. */
export function policyOf(owner: string, { retries, backoff, timeout }: TryOptions): TryPolicy {
  if (backoff && typeof retries !== "number") throw invalid(`the option "backoff" of ${owner} needs "retries"`, "add it, such as retries: 3");
  const waits = backoffOf(owner, backoff);
  const timeoutMs = wholeMs(timeout);
  return { ...(retries ? { retries, backoff: waits } : {}), ...(timeoutMs ? { timeoutMs } : {}) };
}
