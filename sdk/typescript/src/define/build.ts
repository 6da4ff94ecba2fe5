// Turns an agent's options and capabilities into a manifest and its binding.

import { checkCapability } from "./capability.js";
import { AgentBuildError, type Diagnostic } from "./errors.js";
import type { AgentManifest, CapabilityManifest, HookPoint, JsonSchema, SandboxOptions, ToolManifest } from "./manifest.js";
import { toJsonSchema } from "./schema.js";
import { isTool, TOOL_NAME, toolManifest, toolProblems } from "./tool.js";
import type { AgentBinding, AgentOptions, AgentTool, BuiltAgent, Capability, Implementation } from "./types.js";
import { frozen, isObject, isText, repeated, same, unknownKeys } from "./values.js";

/** The points, in the order that a manifest lists them. */
export const HOOKS: readonly HookPoint[] = [
  { at: "before", scope: "turn" },
  { at: "before", scope: "step" },
  { at: "after", scope: "step" },
  { at: "after", scope: "turn" },
];

export const SANDBOX_TOOLS = ["bash", "read", "write", "edit", "grep", "glob"] as const;

const SKILL_TOOLS = ["load_skill", "read_skill_resource"];

/** Whether the worker supplies this tool of a capability, which keeps it out of the manifest. */
export function isSupplied({ sandbox, skills }: Pick<CapabilityManifest, "sandbox" | "skills">, name: string): boolean {
  return [...(sandbox ? SANDBOX_TOOLS : []), ...(skills ? SKILL_TOOLS : [])].includes(name);
}

const TASK = { type: "object", properties: { task: { type: "string", minLength: 1 } }, required: ["task"], additionalProperties: false };

/** Whether `value` is an agent, built or not. It builds nothing. */
export function isAgent(value: unknown): value is AgentTool {
  return isObject(value) && typeof value["getBinding"] === "function" && "name" in value;
}

/** The agent's manifest, and those of its subagents. */
export function familyOf(manifest: AgentManifest): AgentManifest[] {
  return [manifest, ...manifest.capabilities.flatMap((c) => c.tools ?? []).flatMap((t) => t.agent ?? [])];
}

/** The sandboxes of an agent and its subagents. */
export function sandboxesOf(manifest: AgentManifest): SandboxOptions[] {
  return familyOf(manifest).flatMap((member) => member.capabilities.flatMap((c) => c.sandbox ?? []));
}

/** A checked agent. */
export function built(manifest: AgentManifest, binding: AgentBinding): BuiltAgent {
  return Object.freeze({ id: manifest.id, name: manifest.name ?? manifest.id, manifest, getBinding: () => binding, toJSON: () => manifest });
}

type Report = (code: string, message: string) => void;

function delegation(child: AgentTool, report: Report): ToolManifest[] {
  let manifest: AgentManifest;
  try {
    manifest = child.manifest;
  } catch (error) {
    if (!(error instanceof AgentBuildError)) throw error;
    for (const { code, message } of error.diagnostics) report(code, `in the subagent "${child.id}": ${message}`);
    return [];
  }
  const { id, description } = manifest;
  const tools = Object.values(child.getBinding().capabilities).flatMap((c) => Object.values(c.tools ?? {}));
  if (!TOOL_NAME.test(id)) report("delegation.invalid-name", `the subagent's id "${id}" must be 1 to 64 letters, digits, hyphens and underscores`);
  if (!isText(description)) report("delegation.description-required", `the subagent "${id}" needs a description, which tells the model when to call it`);
  if (familyOf(manifest).length > 1) report("delegation.nested", `the subagent "${id}" has subagents of its own`);
  if (tools.some((t) => isTool(t) && t.approval)) report("delegation.approval-unsupported", `the subagent "${id}" has a tool that needs approval, and cannot pause`);
  return [{ name: id, description, inputSchema: TASK, agent: manifest }];
}

function describe(given: Capability, report: Report): CapabilityManifest {
  const { id, type = "agent", name, description, metadata, sandbox } = given;
  const some = <T extends object>(collection: T | undefined): T | undefined => (Object.keys(collection ?? {}).length > 0 ? collection : undefined);
  const own = (given.tools ?? []).filter((t) => !(isTool(t) && isSupplied(given, t.name)));
  const tools = own.flatMap((t) => {
    if (isAgent(t)) return delegation(t, report);
    if (!isTool(t)) report("tool.invalid", `the capability "${id}" has a tool that came from neither tool() nor Agent()`);
    else if (t.inputSchema["type"] !== "object") report("tool.invalid-schema", `the input of the tool "${t.name}" must be an object for an agent to call it`);
    if (isTool(t)) for (const problem of toolProblems(t)) report("tool.invalid-option", problem);
    return isTool(t) ? [toolManifest(t)] : [];
  });
  return {
    ...{ id, type, name, description, metadata },
    instructions: some([given.instructions ?? []].flat()),
    tools: some(tools),
    skills: some(given.skills),
    mcpServers: some(given.mcpServers),
    sandbox,
    hooks: some(HOOKS.filter(({ at, scope }) => given[at]?.[scope])),
  };
}

/** What is wrong with an agent's names, and across its capabilities. */
export function checkNames(manifest: AgentManifest, report: Report): void {
  const { id, name, capabilities: all } = manifest;
  if (!isText(id) || id.length > 200) report("agent.invalid-id", "its id must be a string of 1 to 200 characters");
  if (name !== undefined && !isText(name)) report("agent.invalid-name", "its name must be a string that is not blank");
  const skills = all.flatMap((c) => Object.keys(c.skills ?? {}));
  const sandboxes = all.filter((c) => c.sandbox);
  const tools = [
    ...all.flatMap((c) => c.tools ?? []).map((t) => t.name),
    ...(sandboxes.length > 0 ? SANDBOX_TOOLS : []),
    ...(skills.length > 0 ? SKILL_TOOLS : []),
  ];
  for (const id of repeated(all.map((c) => c.id))) report("middleware.duplicate-id", `two capabilities have the id "${id}"`);
  for (const name of repeated(tools)) report("tool.duplicate-name", `two tools are named "${name}"`);
  for (const name of repeated(skills)) report("skill.duplicate-name", `two skills are named "${name}"`);
  for (const name of repeated(all.flatMap((c) => Object.keys(c.mcpServers ?? {})))) report("mcp.duplicate-name", `two MCP servers are named "${name}"`);
  const [first, ...others] = sandboxesOf(manifest);
  if (sandboxes.length > 1) report("sandbox.duplicate", "an agent may have only one sandbox");
  else if (others.some((other) => !same(other, first))) report("sandbox.mismatch", "an agent and its subagents share one sandbox, so their options must be the same");
}

/** Builds an agent, or throws with all that is wrong with it. */
export function buildAgent(options: AgentOptions, capabilities: readonly Capability[], found: readonly Diagnostic[]): BuiltAgent {
  const { id, name, description, metadata } = options;
  const diagnostics = [...found];
  const report: Report = (code, message) => diagnostics.push({ code, message });
  if (typeof (description ?? "") !== "string" || !isObject(metadata ?? {})) report("agent.invalid-option", "its description must be a string, and its metadata an object");
  for (const key of unknownKeys(options, "id name description instructions tools outputSchema metadata")) {
    report("agent.invalid-option", key === "model" ? "it cannot have a model: the org picks that" : `it has the unknown option "${key}"`);
  }
  let outputSchema: JsonSchema | undefined;
  try {
    outputSchema = options.outputSchema && toJsonSchema(options.outputSchema, "input");
  } catch (error) {
    report("agent.invalid-schema", `its outputSchema cannot be used: ${(error as Error).message}`);
  }
  const sound = capabilities.filter((c) => {
    const problems = checkCapability(c);
    diagnostics.push(...problems);
    return problems.every((d) => d.code === "middleware.invalid-id");
  });
  const manifest: AgentManifest = { manifestSchemaVersion: 4, id, name, description, metadata, outputSchema, capabilities: sound.map((c) => describe(c, report)) };
  checkNames(manifest, report);
  if (diagnostics.length > 0) throw new AgentBuildError(diagnostics, `the agent "${id}"`);
  const implement = ({ tools = [], before, after, directory }: Capability): Implementation => ({
    tools: Object.fromEntries(tools.map((t) => [isAgent(t) ? t.id : t.name, t])),
    ...{ before, after, directory },
  });
  return built(frozen(manifest), { capabilities: Object.fromEntries(sound.map((c) => [c.id, implement(c)])), outputSchema: options.outputSchema });
}
