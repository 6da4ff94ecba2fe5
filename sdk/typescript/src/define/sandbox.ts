import { checkArity, type Rule } from "../check.js";
import { SANDBOX_TOOLS } from "./build.js";
import { SandboxError, ToolError } from "./errors.js";
import type { SandboxOptions } from "./manifest.js";
import { tool } from "./tool.js";
import type { Capability } from "./types.js";
import { frozen, isObject, namingProblem } from "./values.js";

const like = (pattern: RegExp) => (value: unknown) => typeof value === "string" && pattern.test(value);
const isHost = like(/^(\*\.)?([a-z\d]([a-z\d-]*[a-z\d])?\.)+[a-z]([a-z\d-]*[a-z\d])?$/i);

const RULES = new Map<string, Rule>([
  ["image", ["an OCI reference, such as node:22", like(/^[a-z\d][\w.:/@-]{0,511}$/)]],
  ["network", ["an object", isObject]],
  ["network.preset", ['"none", "dev" or "open"', like(/^(none|dev|open)$/)]],
  ["network.allow", ["a list of hosts such as a.b or *.a.b, with no scheme, port or address", (v) => Array.isArray(v) && v.every(isHost)]],
  ["resources", ["an object", isObject]],
  ["resources.cpus", ["a whole number from 1 to 64", (v) => typeof v === "number" && Number.isInteger(v) && v >= 1 && v <= 64]],
  ["resources.memory", ["a size such as 2GiB", like(/^[1-9]\d*(B|[KMGT]iB)$/)]],
  ["resources.disk", ["a size such as 10GiB", like(/^[1-9]\d*(B|[KMGT]iB)$/)]],
  ["idle", ["a duration such as 15m", like(/^[1-9]\d{0,8}(ms|[smhd])$/)]],
]);

function check(options: unknown, prefix: string): void {
  if (!isObject(options)) throw new SandboxError("sandbox.invalid-options", "the options of sandbox() must be an object");
  for (const [key, value] of Object.entries(options)) {
    const [expected, holds] = (key.includes(".") ? undefined : RULES.get(prefix + key)) ?? [];
    if (!holds) throw new SandboxError("sandbox.invalid-options", `sandbox() has no option "${prefix}${key}"`);
    if (value !== undefined && !holds(value)) throw new SandboxError("sandbox.invalid-options", `the ${prefix}${key} of sandbox() must be ${expected ?? ""}`);
    if (isObject(value)) check(value, `${key}.`);
  }
}

/** A capability with the tools bash, read, write, edit, grep and glob. */
export function sandbox(options: SandboxOptions = {}, naming?: { id?: string }): Capability {
  checkArity("sandbox()", arguments, 2);
  check(options, "");
  const misnamed = namingProblem("sandbox()", naming);
  if (misnamed) throw new SandboxError("sandbox.invalid-options", misnamed);
  const tools = SANDBOX_TOOLS.map((name) =>
    tool({
      name,
      input: { type: "object" },
      run() {
        throw new ToolError("sandbox.runtime-only", `${name} runs only in the worker; from a tool, call ctx.sandbox.${name}()`);
      },
    }),
  );
  return Object.freeze({ id: naming?.id ?? "sandbox", sandbox: frozen(options), tools });
}
