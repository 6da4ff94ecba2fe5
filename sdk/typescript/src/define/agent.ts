import { checkArity } from "../check.js";
import { buildAgent, built, checkNames, familyOf, HOOKS, isSupplied } from "./build.js";
import { AgentBuildError, type Diagnostic } from "./errors.js";
import type { AgentManifest, CapabilityManifest } from "./manifest.js";
import { isTool, toolProblems } from "./tool.js";
import type { AgentBuilder, AgentOptions, BuiltAgent, Capability, Implementation } from "./types.js";
import { frozen, isObject, same, unknownKeys } from "./values.js";

/** The capability that holds an agent's own instructions, tools and hooks. */
const OWN = "agent";

interface Parts {
  capabilities: readonly Capability[];
  own?: Capability;
  diagnostics: readonly Diagnostic[];
}

function withHook({ capabilities, own, diagnostics }: Parts, at: "before" | "after", scope: "turn" | "step", hook: unknown): Parts {
  if (own?.[at]?.[scope]) {
    return { capabilities, own, diagnostics: [...diagnostics, { code: "hook.duplicate", message: `its ${at}("${scope}") hook is set twice` }] };
  }
  const next = { id: OWN, ...own, [at]: { ...own?.[at], [scope]: hook ?? "missing" } };
  return { capabilities: own ? capabilities.map((c) => (c === own ? next : c)) : [...capabilities, next], own: next, diagnostics };
}

function builder(options: AgentOptions, parts: Parts): AgentBuilder {
  let agent: BuiltAgent | undefined;
  const build = (): BuiltAgent => (agent ??= buildAgent(options, parts.capabilities, parts.diagnostics));
  return Object.freeze<AgentBuilder>({
    id: options.id,
    name: options.name ?? options.id,
    get manifest() {
      return build().manifest;
    },
    use(capability) {
      checkArity("use()", arguments, 1, "call it once for each capability");
      return builder(options, { ...parts, capabilities: [...parts.capabilities, capability] });
    },
    before(scope, hook) {
      checkArity("before()", arguments, 2);
      return builder(options, withHook(parts, "before", scope, hook));
    },
    after(scope, hook) {
      checkArity("after()", arguments, 2);
      return builder(options, withHook(parts, "after", scope, hook));
    },
    build() {
      checkArity("build()", arguments, 0);
      return build();
    },
    getBinding: () => build().getBinding(),
    toJSON: () => build().manifest,
  });
}

/** Describes an agent. Nothing is checked until it is built. */
export function Agent(options: AgentOptions): AgentBuilder {
  checkArity("Agent()", arguments, 1);
  const copy = <T>(given: T): T => (Array.isArray(given) ? ([...given] as T) : given);
  const [instructions, tools] = [copy(options.instructions), copy(options.tools)];
  // What has the wrong type is kept, for build() to report.
  const own = [instructions, tools].some((given) => (given ?? []).length !== 0) ? { id: OWN, instructions, tools } : undefined;
  return builder({ ...options }, { capabilities: own ? [own] : [], own, diagnostics: [] });
}

const MANIFEST_KEYS = "manifestSchemaVersion id name description metadata outputSchema capabilities runtime";
const CAPABILITY_KEYS = "id type name description metadata instructions tools skills mcpServers sandbox hooks";

function checkImplementation(c: CapabilityManifest, given: Implementation | undefined, report: (code: string, message: string) => void): void {
  const owner = `the capability "${c.id}"`;
  for (const key of unknownKeys(c, CAPABILITY_KEYS)) report("manifest.unknown-field", `${owner} has the field "${key}"`);
  for (const key of unknownKeys(given ?? {}, "tools before after directory")) report("capability.invalid-option", `the implementation of ${owner} has the field "${key}"`);
  for (const problem of Object.values(given?.tools ?? {}).filter(isTool).flatMap(toolProblems)) report("tool.invalid-option", problem);
  for (const key of ["hooks", "skills", "mcpServers"] as const) {
    if (c[key] && Object.keys(c[key]).length === 0) report("manifest.empty-field", `${owner} has empty ${key}`);
  }
  for (const { name, agent } of c.tools ?? []) {
    if (!agent && !isTool(given?.tools?.[name])) report("tool.missing", `${owner} has no implementation of the tool "${name}"`);
  }
  if (c.hooks?.some((hook) => !HOOKS.some((known) => same(known, hook)))) report("manifest.unknown-field", `${owner} has a hook at an unknown point`);
  for (const { at, scope } of HOOKS) {
    const declared = c.hooks?.some((hook) => hook.at === at && hook.scope === scope) ?? false;
    if (declared === (typeof given?.[at]?.[scope] === "function")) continue;
    if (declared) report("hook.missing", `${owner} has no implementation of its ${at}("${scope}") hook`);
    else report("hook.undeclared", `${owner} is given a ${at}("${scope}") hook that its manifest does not list`);
  }
}

const isListOfObjects = (value: unknown): boolean => Array.isArray(value) && value.every((part) => isObject(part) && isListOfObjects(part["tools"] ?? []));

/** Joins a manifest to its functions, which are keyed by capability. A subagent finds its own among them too. */
Agent.from = function (manifest: AgentManifest, implementations: Record<string, Implementation> = {}): BuiltAgent {
  checkArity("Agent.from()", arguments, 2);
  const diagnostics: Diagnostic[] = [];
  const report = (code: string, message: string): void => void diagnostics.push({ code, message });
  const given: unknown = manifest;
  if (!isObject(given) || given["manifestSchemaVersion"] !== 4 || !isListOfObjects(given["capabilities"])) {
    report("manifest.unsupported-version", "only a manifest of version 4, with its capabilities, can be read");
    throw new AgentBuildError(diagnostics);
  }
  for (const key of unknownKeys(manifest, MANIFEST_KEYS)) report("manifest.unknown-field", `its manifest has the field "${key}"`);
  const capabilities = manifest.capabilities.map((c) => ({ ...c, tools: c.tools?.filter((t) => !isSupplied(c, t.name)) }));
  for (const c of capabilities) checkImplementation(c, implementations[c.id], report);
  const ids = familyOf(manifest).flatMap((member) => member.capabilities.map((c) => c.id));
  for (const id of Object.keys(implementations).filter((key) => !ids.includes(key))) checkImplementation({ id, type: "agent" }, implementations[id], report);
  checkNames({ ...manifest, capabilities }, report);
  if (diagnostics.length > 0) throw new AgentBuildError(diagnostics, `the agent "${manifest.id}"`);
  return built(frozen({ ...manifest, capabilities }), { capabilities: implementations });
};

/** The manifest with more instructions, for the next iteration of a Loop. */
export function withInstructions(manifest: AgentManifest, text: string | readonly string[]): AgentManifest {
  checkArity("withInstructions()", arguments, 2);
  const all = manifest.capabilities;
  const capabilities = all.some((c) => c.id === OWN) ? all : [{ id: OWN, type: "agent" } satisfies CapabilityManifest, ...all];
  const extend = (c: CapabilityManifest): CapabilityManifest => (c.id === OWN ? { ...c, instructions: [c.instructions ?? [], text].flat() } : c);
  return frozen({ ...manifest, capabilities: capabilities.map(extend) });
}

/** The manifest without some of its tools, for the next iteration of a Loop. */
export function withoutTools(manifest: AgentManifest, names: readonly string[]): AgentManifest {
  checkArity("withoutTools()", arguments, 2);
  const unknown = names.filter((name) => !manifest.capabilities.some((c) => c.tools?.some((t) => t.name === name)));
  if (unknown.length > 0) throw new Error(`the manifest of "${manifest.id}" lists no tool named ${unknown.join(" or ")}`);
  return frozen({ ...manifest, capabilities: manifest.capabilities.map((c) => ({ ...c, tools: c.tools?.filter((t) => !names.includes(t.name)) })) });
}
