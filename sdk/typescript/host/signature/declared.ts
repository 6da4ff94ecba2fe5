// Finds the schemas that an entry declares, and writes them as JSON Schema.

import { isWorkflow } from "../../src/define/assembly.js";
import { toJsonSchema, validates } from "../../src/define/schema.js";
import { HostError } from "../../src/errors.js";
import { isValidator } from "../../src/validator.js";
import type { Definition } from "../define/find.js";
import { hasRevivals, type SchemaNode } from "./node.js";
import { doorSchema, isZod, shownSchema, takesUndefined } from "./zod.js";

/** One side of a signature, as the build reads it. */
export interface Side {
  schema: SchemaNode;
  /** Set if a validator judges the value in the run. Only an input's is checked with. */
  door?: SchemaNode;
  absent?: "undefined";
  revives?: boolean;
}

export interface Signature {
  input?: Side | undefined;
  output?: Side | undefined;
}

function inputSide(schema: unknown, isProgram: boolean): Side {
  if (!isValidator(schema)) return { schema: toJsonSchema(schema, "input") };
  // Of another library's validator it is not known what it accepts beyond its JSON Schema.
  if (!isZod(schema)) return { schema: toJsonSchema(schema, "input"), door: {} };
  const shown = shownSchema(schema, "input", isProgram);
  const absent = isProgram && takesUndefined(schema) ? "undefined" : undefined;
  return { schema: shown, door: doorSchema(schema), absent, revives: hasRevivals(shown) };
}

/** `side` is that of the validator which a caller's output comes from. */
function outputSide(schema: unknown, side: "input" | "output"): Side {
  if (!isValidator(schema)) return { schema: toJsonSchema(schema, side) };
  return { schema: isZod(schema) ? shownSchema(schema, side, false) : toJsonSchema(schema, side), door: {} };
}

function describing(name: string, schema: unknown, describe: () => Side): Side | undefined {
  try {
    return schema === undefined || schema === null ? undefined : describe();
  } catch (error) {
    const hint = `correct it, or rename the export if it is not meant as the workflow's ${name}`;
    throw new HostError("VALIDATION", `the ${name} cannot be used: ${(error as Error).message}`, { hint });
  }
}

/** A builder takes any validator, and checks with it in the run. One that has no JSON Schema of its own says nothing here. */
function ofBuilder(schema: unknown, describe: () => Side): Side | undefined {
  if (schema === undefined || schema === null) return undefined;
  try {
    const side = describe();
    return validates(schema) ? { door: {}, ...side } : side;
  } catch {
    return undefined;
  }
}

function ofDefinition(entry: Record<string, unknown>, definition: Definition): Signature {
  const own: Record<string, unknown> = isWorkflow(definition)
    ? { ...definition.getBinding().nodes.get(definition.manifest.root)?.functions }
    : { outputSchema: definition.getBinding().outputSchema };
  for (const name of isWorkflow(definition) ? ["inputSchema", "outputSchema"] : ["outputSchema"]) {
    if (entry[name] === undefined || entry[name] === own[name]) continue;
    const hint = `pass it as the option ${name} of "${definition.id}", or rename the export`;
    throw new HostError("VALIDATION", `the entry exports an ${name} that is not that of its definition`, { hint });
  }
  const { inputSchema, outputSchema } = own;
  // A flow hands its output on as it is, and an agent's answer goes through the validator.
  if (isWorkflow(definition)) {
    return { input: ofBuilder(inputSchema, () => inputSide(inputSchema, false)), output: ofBuilder(outputSchema, () => outputSide(outputSchema, "input")) };
  }
  return {
    input: describing("inputSchema", entry["inputSchema"], () => inputSide(entry["inputSchema"], false)),
    output: ofBuilder(outputSchema, () => outputSide(outputSchema, "output")),
  };
}

/** What an entry declares. It throws for a schema that cannot be honoured. */
export function declaredSignature(entry: Record<string, unknown>, definition: Definition | undefined): Signature {
  if (definition) return ofDefinition(entry, definition);
  const { inputSchema, outputSchema } = entry;
  return {
    input: describing("inputSchema", inputSchema, () => inputSide(inputSchema, true)),
    output: describing("outputSchema", outputSchema, () => outputSide(outputSchema, "output")),
  };
}
