import { checkArity } from "../check.js";
import { AgentBuildError, type Diagnostic } from "./errors.js";
import type { JsonSchema, ToolManifest } from "./manifest.js";
import { toJsonSchema } from "./schema.js";
import type { ToolDefinition, ToolOptions, Untyped } from "./types.js";
import { isObject, isText, unknownKeys } from "./values.js";

/** What a model can call a tool, and so a subagent. */
export const TOOL_NAME = /^[\w-]{1,64}$/;

const TOOL_KEYS = "name description input inputSchema output outputSchema run execute approval assignees effects";

/** Defines a tool, for an agent or as a node of a workflow. */
export function tool<Input = Untyped, Output = unknown>(options: ToolOptions<Input, Output>): ToolDefinition<Input, Output> {
  checkArity("tool()", arguments, 1);
  const { name, description, approval, assignees, effects } = options;
  const [input, output, run] = [options.input ?? options.inputSchema, options.output ?? options.outputSchema, options.run ?? options.execute];
  const diagnostics: Diagnostic[] = [];
  const need = (ok: boolean, code: string, message: string): void => {
    if (!ok) diagnostics.push({ code, message });
  };
  const convert = (schema: unknown, side: "input" | "output"): JsonSchema => {
    try {
      return toJsonSchema(schema, side);
    } catch (error) {
      need(false, "tool.invalid-schema", `its ${side} schema cannot be used: ${(error as Error).message}`);
      return {};
    }
  };
  const [inputSchema, outputSchema] = [convert(input, "input"), output === undefined ? undefined : convert(output, "output")];
  need(typeof name === "string" && TOOL_NAME.test(name), "tool.invalid-name", "its name must be 1 to 64 letters, digits, hyphens and underscores");
  need(typeof run === "function", "tool.invalid-option", "it needs a function as run");
  need((options.execute ?? run) === run, "tool.invalid-option", "it has both run and execute; keep run");
  need([undefined, "read", "idempotent", "write"].includes(effects), "tool.invalid-option", 'its effects must be "read", "idempotent" or "write"');
  need(["undefined", "boolean", "function"].includes(typeof approval) || isText(approval), "tool.invalid-option", "its approval must be true, false, a prompt or a function");
  if (assignees !== undefined) {
    need(Array.isArray(assignees) && assignees.length > 0 && assignees.every(isText), "tool.invalid-option", "its assignees must be a list of strings");
    need(approval !== undefined, "tool.invalid-option", "it has assignees, but no approval for them to give");
  }
  for (const key of unknownKeys(options, TOOL_KEYS)) need(false, "tool.invalid-option", `it has the unknown option "${key}"`);
  if (diagnostics[0]) throw Object.assign(new AgentBuildError(diagnostics, `the tool "${name}"`), { code: diagnostics[0].code });
  const asks = typeof approval === "function" || approval === undefined ? approval : (): boolean | string => approval;
  const defined = { name, description, input, output, inputSchema, outputSchema, effects, approval: approval ? asks : undefined, assignees, run, execute: run };
  // Left out of a spread, so that a copy can be given another run.
  return Object.freeze(Object.defineProperty(defined, "execute", { enumerable: false }));
}

/** Whether `value` came from `tool()`. A slot also has a `run`, but no name. */
export function isTool(value: unknown): value is ToolDefinition {
  return isObject(value) && typeof value["run"] === "function" && typeof value["name"] === "string" && isObject(value["inputSchema"]);
}

/** What is wrong with a tool that was copied and given more, as in `{ ...refund, retries: 3 }`. */
export function toolProblems(given: ToolDefinition): string[] {
  const problems = unknownKeys(given, TOOL_KEYS).map((key) => `the tool "${given.name}" has the unknown option "${key}"`);
  if (!["undefined", "function"].includes(typeof given.approval)) problems.push(`the approval of the tool "${given.name}" must be given to tool()`);
  return problems;
}

/** The tool's part of a manifest. */
export function toolManifest({ name, description, inputSchema, outputSchema }: ToolDefinition): ToolManifest {
  return { name, description, inputSchema, outputSchema };
}
