// Holds a run to the schemas of its version, which the build has added to the bundle.

import { validate } from "../../src/define/schema.js";
import { isValidator } from "../../src/validator.js";
import type { Failure } from "../protocol.js";
import type { SchemaNode } from "./node.js";
import { revive } from "./revive.js";

const MAX_VIOLATIONS = 20;
const MAX_PART = 200;

/** What the build adds to a bundle. One that was built without it is run as it always was, whatever it exports. */
export interface Plan {
  /** What stands for a missing input. */
  absent?: "object" | "undefined";
  revive?: SchemaNode;
  /** Set if the outputSchema is plain JSON Schema, which the worker checks. */
  outputSchemaJson?: string;
}

/** What a bundle exports. */
export interface Entry extends Record<string, unknown> {
  __trestle_signature?: Plan;
}

/** Thrown for a value that its validator refuses. */
export class Misfit extends Error {
  readonly failure: Failure;

  constructor(failure: Failure) {
    super(failure.message);
    this.failure = failure;
  }
}

async function parse(schema: unknown, value: unknown, what: string, hint: string): Promise<unknown> {
  if (!isValidator(schema)) return value;
  const { value: parsed, issues } = await validate(schema, value);
  if (!issues) return parsed;
  // What is too long is left out whole, since a cut could halve a secret.
  const short = (text: string): string => (text.length > MAX_PART ? "…" : text.toWellFormed());
  const found = issues.slice(0, MAX_VIOLATIONS).map(({ path, message }) => ({
    path: path.map((key) => `/${key.replaceAll("~", "~0").replaceAll("/", "~1")}`).join(""),
    message,
  }));
  const places = found.map(({ path, message }) => (path ? `${path}: ${message}` : message));
  if (issues.length > found.length) places.push(`and ${issues.length - found.length} more`);
  const violations = found.map(({ path, message }) => ({ path: short(path), message: short(message) }));
  throw new Misfit({ code: "VALIDATION", message: `${what} does not fit its schema: ${places.join("; ")}`, hint, violations, fatal: true });
}

/** What `run` gets for an input, whose text is `json`. */
export function admit(entry: Entry, plan: Plan, input: unknown, json: string): Promise<unknown> {
  let value = plan.revive ? revive(plan.revive, input, json) : input;
  if (input === null && plan.absent) value = plan.absent === "object" ? {} : undefined;
  return parse(entry["inputSchema"], value, "the input", "start a new run with an input that the inputSchema accepts");
}

/** What the run gives for the value that `run` returned. */
export function release(entry: Entry, output: unknown): Promise<unknown> {
  return parse(entry["outputSchema"], output, "the program's output", "correct what run returns, or the outputSchema");
}
