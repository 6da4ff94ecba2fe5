// Checks callers' arguments, and puts them as the API wants them.

import type { GenEnum } from "@bufbuild/protobuf/codegenv2";
import { anyString, checkOptions, flag, list, object, text, type Rule } from "../check.js";
import { milliseconds } from "../duration.js";
import { HostError } from "../errors.js";
import { toJson } from "../json.js";
import { invalid } from "./errors.js";
import type { Duration } from "./options.js";

const whole: Rule = ["a whole number", Number.isSafeInteger];
const count: Rule = ["a whole number of at least 0", (v) => Number.isSafeInteger(v) && (v as number) >= 0];
const date: Rule = ["a valid Date", (v) => v instanceof Date && !Number.isNaN(v.getTime())];
const duration: Rule = ['milliseconds, or text such as "90s"', (v) => (typeof v === "number" || typeof v === "string") && millisecondsOf(v) >= 0];
const anything: Rule = ["anything", () => true];

/** An option means the same in each method that has it. An empty ID is refused, as the API would take it for no filter. */
const RULES = {
  after: count,
  agent: anyString,
  channels: list,
  conversationId: text,
  environment: anyString,
  errorCode: anyString,
  expiresIn: duration,
  fetch: ["a function", (v) => typeof v === "function"],
  follow: flag,
  info: anything,
  modelScript: anyString,
  name: anyString,
  open: flag,
  pageSize: count,
  parentRunId: text,
  priority: whole,
  requestId: text,
  retryable: flag,
  retryFor: duration,
  runId: text,
  showTools: flag,
  signal: ["an AbortSignal", (v) => typeof (v as AbortSignal).throwIfAborted === "function"],
  since: date,
  status: anyString,
  tags: object,
  token: anything,
  until: date,
  url: anyString,
  version: count,
  workflow: anyString,
} satisfies Record<string, Rule>;

/** The checks that programs use throw another class. */
function asClient<T>(check: () => T): T {
  try {
    return check();
  } catch (error) {
    throw error instanceof HostError ? invalid(error.message, error.data?.hint ?? "") : error;
  }
}

/** Throws unless `options` has only the named ones, each of the right type. */
export function allow<O extends object>(owner: string, options: O, ...names: (keyof O & keyof typeof RULES)[]): void {
  asClient(() => checkOptions(owner, options, Object.fromEntries(names.map((name): [string, Rule] => [name, RULES[name]]))));
}

/** Writes a value as a program would. Undefined is the API's "none". */
export function jsonOf(what: string, value: unknown): string {
  return value === undefined ? "" : asClient(() => toJson(what, value));
}

export function millisecondsOf(duration: Duration): number {
  return typeof duration === "number" ? duration : (milliseconds(duration) ?? NaN);
}

/** The number of an enum's value, from the name that plain() gives it. */
export function numberOf<E extends number>(what: string, schema: GenEnum<E>, name: string): E {
  const names = schema.values.map((value) => value.localName.toLowerCase());
  const found = schema.values[names.indexOf(name)];
  if (!found?.number) throw invalid(`there is no ${what} "${name}"`, `use one of ${names.slice(1).join(", ")}`);
  return found.number as E;
}

/** The server's address, without a slash at its end. */
export function addressOf(url: string | undefined): string {
  if (url !== undefined && /^https?:\/\/[^\s/?#@]+(\/[^\s?#]*)?$/i.test(url.trim())) return url.trim().replace(/\/+$/, "");
  throw invalid("the server's URL is missing, or is not a plain http or https one", "give one such as http://127.0.0.1:7420 as `url`, or set TRESTLE_URL");
}

/** Not randomUUID, which a page lacks unless it came over HTTPS. */
export function newRequestId(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
