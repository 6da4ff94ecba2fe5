// Schemas come as Zod or as JSON Schema. Zod is reached through the Standard
// Schema interfaces, so the SDK does not depend on it.

import { keepDigits } from "../digits.js";
import type { JsonSchema } from "./manifest.js";
import { isObject } from "./values.js";

interface Standard {
  validate(value: unknown): Outcome | Promise<Outcome>;
  jsonSchema?: Record<"input" | "output", (options: { target: string }) => JsonSchema>;
}

type Outcome = { value: unknown; issues?: undefined } | { issues: readonly { message: string; path?: readonly (PropertyKey | { key: PropertyKey })[] }[] };

function standardOf(schema: unknown): Standard | undefined {
  return (schema as { "~standard"?: Standard } | null | undefined)?.["~standard"];
}

/** Whether the program validates with it. The worker does with a plain JSON Schema. */
export function validates(schema: unknown): boolean {
  return standardOf(schema) !== undefined;
}

/** The JSON Schema of what goes into a schema, or of what comes out. It throws if there is none. */
export function toJsonSchema(schema: unknown, side: "input" | "output"): JsonSchema {
  const standard = standardOf(schema);
  if (standard?.jsonSchema) return { ...standard.jsonSchema[side]({ target: "draft-07" }) };
  if (standard) throw new Error("it cannot be written as JSON Schema; use Zod 4.2 or later, pass zod/mini through z.toJSONSchema() or Valibot through toStandardJsonSchema(), or give plain JSON Schema");
  if (!isObject(schema)) throw new Error("it is neither a Zod schema nor a JSON Schema");
  // As JSON, an older Zod schema or a bare shape would admit anything.
  const plain = (_key: string, part: unknown): unknown => {
    if (isObject(part) && typeof part["safeParse"] === "function") throw new Error("it must be all JSON Schema, or one schema of Zod 4.2 or later; wrap a shape in z.object()");
    return part;
  };
  return JSON.parse(JSON.stringify(schema, plain)) as JsonSchema;
}

/** One place where a value does not fit. */
export interface Issue {
  path: string[];
  message: string;
}

/** The validated value, or what is wrong with it. */
export async function validate(schema: unknown, value: unknown): Promise<{ value: unknown; problem?: string; issues?: Issue[] }> {
  const outcome = (await standardOf(schema)?.validate(value)) ?? { value };
  if (!outcome.issues) {
    keepDigits(value, outcome.value);
    return { value: outcome.value };
  }
  const issues = outcome.issues.map(({ path = [], message }) => ({ path: path.map((part) => String(typeof part === "object" ? part.key : part)), message }));
  const problems = issues.map(({ path, message }) => (path.length > 0 ? `${path.join(".")}: ${message}` : message));
  return { value, problem: problems.join("; "), issues };
}

/** Whether a JSON Schema has room for a verdict that passes, or for one that does not. */
export function admitsVerdict(schema: unknown, pass: boolean): boolean {
  if (!isObject(schema)) return false;
  const branches = schema["anyOf"] ?? schema["oneOf"];
  if (Array.isArray(branches)) return branches.some((branch) => admitsVerdict(branch, pass));
  const properties = isObject(schema["properties"]) ? schema["properties"] : {};
  const takes = (property: unknown, type: string): property is JsonSchema => isObject(property) && [property["type"] ?? type].flat().includes(type);
  const { pass: flag, feedback } = properties;
  if (!takes(flag, "boolean") || (flag["const"] ?? pass) !== pass || ![flag["enum"] ?? pass].flat().includes(pass)) return false;
  return pass || takes(feedback, "string");
}
