// A Standard Schema, such as Zod's, in the place of a JSON Schema of agent().

import { invalid, isInstance } from "./check.js";
import { HostError } from "./errors.js";
import { toJsonSchema, validate, validates } from "./define/schema.js";
import type { JsonSchema, ToolDef } from "./types.js";

/**
 * Whether the program validates with a schema. What z.toJSONSchema() gives has
 * a hidden "~standard" too, but its author asked for the JSON Schema.
 */
export function isValidator(schema: unknown): boolean {
  if (!validates(schema)) return false;
  return isInstance(schema as object) || Object.prototype.propertyIsEnumerable.call(schema, "~standard");
}

/** The validator of a tool's input, if it has one. tool() of the declarative SDK keeps it as `input`. */
export function validatorOf(tool: ToolDef): unknown {
  const { input, run, execute } = tool as { input?: unknown; run?: unknown; execute: unknown };
  return [tool.inputSchema, run === execute ? input : undefined].find(isValidator);
}

/** What the model is shown of a schema: for a validator, what goes into it. */
export function jsonSchemaOf(what: string, schema: unknown): JsonSchema {
  if (!isValidator(schema)) return schema as JsonSchema;
  try {
    return toJsonSchema(schema, "input");
  } catch (error) {
    throw invalid(`${what} cannot be shown to a model: ${(error as Error).message}`, "use types that JSON has, and turn them into others with a transform");
  }
}

/** The value with the validator's defaults and transforms. If it does not fit, the error opens with `refusal`. */
export async function parse(validator: unknown, value: unknown, refusal: string): Promise<unknown> {
  const outcome = await validate(validator, value);
  if (outcome.problem !== undefined) throw new HostError("VALIDATION", `${refusal}: ${outcome.problem}`);
  return outcome.value;
}
