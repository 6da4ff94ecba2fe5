// What a step throws is recorded, so the program only ever sees a copy of it.

import { HostError } from "./errors.js";
import { lenientCopyOf } from "./json.js";

const MAX_CAUSES = 5;
const CLASSES = { HostError, AggregateError, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError, Error };

/** A thrown value as JSON. */
export interface Thrown {
  /** For an error: the nearest of its classes that can be rebuilt. */
  type?: keyof typeof CLASSES;
  name?: string;
  message?: string;
  stack?: string | undefined;
  cause?: Thrown;
  errors?: Thrown[];
  /** An error's own fields, or all of any other value. */
  value?: unknown;
}

function copy(value: unknown): unknown {
  try {
    return lenientCopyOf(value);
  } catch {
    return undefined;
  }
}

/** Describes any thrown value. What has no JSON form is left out. */
export function describeThrown(thrown: unknown, depth = 0): Thrown {
  if (!(thrown instanceof Error)) return { value: copy(thrown) };
  const type = (Object.keys(CLASSES) as (keyof typeof CLASSES)[]).find((name) => thrown instanceof CLASSES[name]) ?? "Error";
  const fields = Object.entries(thrown).filter(([name]) => name !== "cause");
  const { name, message, stack } = thrown;
  const described: Thrown = { type, name, message, stack, value: Object.fromEntries(fields.map(([k, v]) => [k, copy(v)])) };
  if (depth >= MAX_CAUSES) return described;
  if (thrown.cause !== undefined) described.cause = describeThrown(thrown.cause, depth + 1);
  if (thrown instanceof AggregateError) described.errors = (thrown.errors as unknown[]).map((e) => describeThrown(e, depth + 1));
  return described;
}

/** Builds the value that `describeThrown` described. */
export function rebuildThrown({ type, name, message = "", stack, cause, errors, value }: Thrown): unknown {
  if (!type) return value;
  const error =
    type === "HostError" ? new HostError("", message)
    : type === "AggregateError" ? new AggregateError((errors ?? []).map(rebuildThrown), message)
    : new CLASSES[type](message);
  const hidden = { stack, ...(name === error.name ? {} : { name }), ...(cause ? { cause: rebuildThrown(cause) } : {}) };
  for (const [key, field] of Object.entries(hidden)) Object.defineProperty(error, key, { value: field, writable: true, configurable: true });
  return Object.assign(error, value);
}
