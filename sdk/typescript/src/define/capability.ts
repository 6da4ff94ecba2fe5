import { checkArity } from "../check.js";
import { AgentBuildError, type Diagnostic } from "./errors.js";
import type { Capability } from "./types.js";
import { isObject, isText, unknownKeys } from "./values.js";

const KEYS = "id type name description metadata instructions tools skills mcpServers sandbox before after directory diagnostics";

/** What is wrong with the shape of a capability. */
export function checkCapability(given: unknown): Diagnostic[] {
  if (!isObject(given) || "middleware" in given) {
    return [{ code: "middleware.unsupported", message: "middleware closures are not supported; use capability() with before and after hooks" }];
  }
  const owner = `the capability "${String(given["id"])}"`;
  const problems = unknownKeys(given, KEYS).map((key) => (key === "model" ? "cannot have a model: the org picks that" : `has the unknown option "${key}"`));
  if (![given["instructions"] ?? []].flat().every((part) => typeof part === "string")) problems.push("has instructions that are not strings");
  if (!Array.isArray(given["tools"] ?? [])) problems.push("has tools that are not a list");
  for (const at of ["before", "after"]) {
    const hooks = given[at] ?? {};
    if (!isObject(hooks) || unknownKeys(hooks, "turn step").length > 0 || Object.values(hooks).some((hook) => hook && typeof hook !== "function")) {
      problems.push(`must give ${at} as { turn, step }, each a function`);
    }
  }
  return [
    ...(isText(given["id"]) ? [] : [{ code: "middleware.invalid-id", message: "a capability's id must be a string that is not blank" }]),
    ...problems.map((problem) => ({ code: "capability.invalid-option", message: `${owner} ${problem}` })),
  ];
}

/** Bundles instructions, tools and hooks, for an agent to `use`. */
export function capability(options: Capability): Capability {
  checkArity("capability()", arguments, 1);
  // A bad id is left for build(), which lists it with all else.
  const diagnostics = checkCapability(options).filter((d) => d.code !== "middleware.invalid-id");
  if (diagnostics.length > 0) throw new AgentBuildError(diagnostics, "the capability");
  return Object.freeze({ ...options });
}
