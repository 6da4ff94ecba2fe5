// Turns what a program returns or throws into what the worker is told.

import { inspect, types } from "node:util";
import { HostError } from "../src/errors.js";
import { toJson } from "../src/json.js";
import type { Failure } from "./protocol.js";
import { Misfit } from "./signature/apply.js";

const MAX_OUTPUT_BYTES = 25 << 20;
const MAX_CAUSES = 5;

/** A program's return value as JSON text; empty for nothing. */
export function outputOf(value: unknown): string {
  const json = value === undefined ? "" : toJson("the program's output", value);
  const size = Buffer.byteLength(json);
  if (size <= MAX_OUTPUT_BYTES) return json;
  throw new HostError("LIMIT_EXCEEDED", `the program's output is ${size} bytes of JSON, and the limit is 25 MiB`, {
    hint: "return less, such as a summary",
  });
}

function field(value: unknown, name: string): unknown {
  try {
    return (value as Record<string, unknown> | null | undefined)?.[name];
  } catch {
    return undefined; // A getter threw.
  }
}

function textField(value: unknown, name: string): string {
  const found = field(value, name);
  return typeof found === "string" ? found : "";
}

/** What a thrown value says. Strings in it are never cut, which could halve a secret. */
export function messageOf(thrown: unknown): string {
  if (typeof thrown === "string") return thrown;
  return (
    textField(thrown, "message") ||
    (types.isNativeError(thrown) && textField(thrown, "name")) ||
    inspect(thrown, { maxStringLength: null, breakLength: Infinity, customInspect: false })
  );
}

/** An AggregateError, such as a refused connection to localhost, says nothing but its errors. */
function causeOf(thrown: unknown): unknown {
  return field(thrown, "cause") ?? field(field(thrown, "errors"), "0");
}

/** Describes any thrown value. */
export function failureOf(thrown: unknown): Failure {
  if (thrown instanceof Misfit) return thrown.failure;
  const code = textField(thrown, "code");
  let stack = textField(thrown, "stack");
  let cause = causeOf(thrown);
  for (let n = 0; cause !== undefined && n < MAX_CAUSES; n++, cause = causeOf(cause)) {
    stack += `\nCaused by: ${textField(cause, "stack") || messageOf(cause)}`;
  }
  return {
    code: /^[A-Z][A-Z0-9_]{0,127}$/.test(code) ? code : "PROGRAM_ERROR",
    message: messageOf(thrown) || "the program threw an empty string",
    hint: textField(field(thrown, "data"), "hint") || textField(thrown, "hint"),
    stack,
    fatal: field(thrown, "fatal") === true || (field(field(thrown, "data"), "final") === true && thrown instanceof HostError),
  };
}
