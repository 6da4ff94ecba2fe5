import { anyString, callable, check, checkArity, checkOptions, flag, invalid, isInstance, isObject, list, text, texts, type Rule } from "./check.js";
import { call } from "./host.js";
import { checkServers } from "./mcp.js";
import type { AgentOptions, JsonSchema, ToolDef, Validator } from "./types.js";
import { isValidator, jsonSchemaOf, parse } from "./validator.js";

const schema: Rule = [
  "a JSON Schema as a plain object, or a Standard Schema such as one of Zod 4.2 or later",
  (v) => isValidator(v) || (isObject(v) && ![v, ...Object.values(v)].some((part) => isObject(part) && typeof part["safeParse"] === "function")),
];

const LEVELS: readonly unknown[] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
const level: Rule = [`one of ${LEVELS.join(", ")}`, (v) => LEVELS.includes(v)];

const REASONING: Record<string, Rule> = {
  effort: level,
  maxTokens: ["a whole number from 1 to 1,000,000", (v) => typeof v === "number" && Number.isInteger(v) && v >= 1 && v <= 1e6],
  exclude: flag,
};

const shortName: Rule = [
  "1 to 64 letters, digits, hyphens and underscores",
  (v) => typeof v === "string" && /^[\w-]{1,64}$/.test(v),
];

const RULES: Record<keyof AgentOptions, Rule> = {
  name: anyString,
  model: anyString,
  provider: anyString,
  route: shortName,
  schema,
  tools: list,
  builtins: [
    '"all", "read-only", "none" or a list of names',
    (v) => v === "all" || v === "read-only" || v === "none" || texts[1](v),
  ],
  cwd: anyString,
  skills: texts,
  maxIterations: ["a whole number from 1", (v) => typeof v === "number" && v >= 1 && Math.floor(v) === v],
  reasoning: [`${level[0]}, or an object`, (v) => level[1](v) || isObject(v)],
  memory: text,
  mcp: ["a list of MCP servers", Array.isArray],
  session: ["what computer.openBrowser() or openDesktop() gave, once awaited", (v) => isObject(v) && text[1](v["id"])],
  humanInput: flag,
  attachments: list,
  secrets: texts,
  approval: ["an object, as in { bash: true }", (v) => isObject(v) && !isInstance(v)],
};

const effects: Rule = ['"read", "idempotent" or "write"', (v) => v === "read" || v === "idempotent" || v === "write"];

const TOOL_FIELDS = ["name", "description", "inputSchema", "execute", "effects"];

/** The fields of a tool that nothing would read. Those of a class's instance are its state. */
function unreadFields(tool: Record<string, unknown>): string[] {
  if (isInstance(tool)) return ["approval", "needsApproval"]; // Its author would count on a person being asked.
  // tool() of the declarative SDK gives its function and its schema under two names.
  const known = tool["run"] === tool["execute"] ? [...TOOL_FIELDS, "run", "input"] : TOOL_FIELDS;
  return Object.keys(tool).filter((name) => !known.includes(name));
}

function checkTools(tools: readonly unknown[]): void {
  const names = new Set<unknown>();
  for (const [i, tool] of tools.entries()) {
    if (!isObject(tool)) {
      throw invalid(
        `tools[${i}] must be an object with name, description, inputSchema and execute`,
        'built-in tools are chosen by name with the option "builtins"',
      );
    }
    check(`tools[${i}].name`, tool["name"], shortName);
    check(`tools[${i}].description`, tool["description"], anyString);
    check(`tools[${i}].inputSchema`, tool["inputSchema"], schema);
    jsonSchemaOf(`tools[${i}].inputSchema`, tool["inputSchema"]);
    check(`tools[${i}].execute`, tool["execute"], callable);
    check(`tools[${i}].effects`, tool["effects"] ?? "idempotent", effects);
    for (const name of unreadFields(tool)) {
      if (tool[name] === undefined) continue;
      throw invalid(
        `tools[${i}] has no option "${name}"`,
        "its options are name, description, inputSchema, execute and effects; keep state in a variable, or make the tool an instance of a class; to ask first, name the tool in the agent's option approval",
      );
    }
    if (names.has(tool["name"])) throw invalid(`two tools are named "${tool["name"] as string}"`, "rename one of them");
    names.add(tool["name"]);
  }
}

function checkAttachments(attachments: readonly unknown[]): void {
  for (const [i, attachment] of attachments.entries()) {
    const owner = `attachments[${i}]`;
    if (!isObject(attachment)) throw invalid(`${owner} must be an object with mimeType, and data or url`);
    checkOptions(owner, attachment, { mimeType: text, data: text, url: text, filename: anyString });
    check(`${owner}.mimeType`, attachment["mimeType"], text);
    if (!attachment["data"] === !attachment["url"]) throw invalid(`${owner} must have exactly one of data and url`);
  }
}

/** Options in which each tool's `execute` gets the type of its own schema. */
type Typed<Schemas extends readonly unknown[]> = Omit<AgentOptions, "tools" | "schema"> & {
  tools?: { readonly [I in keyof Schemas]: ToolDef<Schemas[I]> };
};
// eslint-disable-next-line @typescript-eslint/no-redundant-type-constituents -- The [] has a list inferred as a tuple.
type AnySchemas = readonly (JsonSchema | Validator)[] | [];

/** Runs a model with tools until it answers with a value that fits `schema`, and resolves to what the validator makes of it. */
export function agent<T, Schemas extends AnySchemas = AnySchemas>(prompt: string, options: Typed<Schemas> & { schema: Validator<T> }): Promise<T>;
/** Runs a model with tools until it answers with a value that fits `schema`. */
// eslint-disable-next-line @typescript-eslint/unified-signatures -- Here the caller names T.
export function agent<T = unknown, Schemas extends AnySchemas = AnySchemas>(prompt: string, options: Typed<Schemas> & { schema: JsonSchema }): Promise<T>;
/** Runs a model with tools until it answers, and resolves to that text. */
export function agent<Schemas extends AnySchemas = AnySchemas>(prompt: string, options?: Typed<Schemas> & Pick<AgentOptions, "schema">): Promise<string>;
/** Runs a model with tools until it answers, and resolves to that text. */
export function agent(prompt: string, options?: AgentOptions): Promise<string>;
export async function agent(prompt: string, options?: AgentOptions): Promise<unknown> {
  checkArity("agent()", arguments, 2);
  check("the prompt of agent()", prompt, text);
  checkOptions("agent()", options, RULES);
  for (const other of ["provider", "model"] as const) {
    if (options?.route && options[other]) throw invalid(`agent() takes "route" or "${other}", not both`, "a route names its own models, so leave out one of them");
  }
  if (isObject(options?.reasoning)) {
    checkOptions("reasoning", options.reasoning, REASONING);
    if (options.reasoning.effort && options.reasoning.maxTokens) throw invalid('reasoning takes "effort" or "maxTokens", not both', "leave out one of them");
  }
  checkAttachments(options?.attachments ?? []);
  checkTools(options?.tools ?? []);
  for (const [name, when] of Object.entries(options?.approval ?? {})) {
    check(`approval.${name}`, when, ["true, false or a function", (v) => ["undefined", "boolean", "function"].includes(typeof v)]);
  }
  checkServers(options?.mcp ?? []);
  const validator = options?.schema;
  if (!isValidator(validator)) return call("agent", prompt, options);
  jsonSchemaOf('the option "schema" of agent()', validator);
  // The host gives JSON, which is what a later attempt has too.
  return parse(validator, await call("agent", prompt, options), "the agent's answer does not fit the schema");
}
