import { existsSync } from "node:fs";
import { join } from "node:path";
import { checkArity } from "../check.js";
import type { McpServerRef } from "../types.js";
import { subagent } from "./claude-agents.js";
import { CLAUDE_MANIFEST, hasClaudeParts, readClaudePlugin, type PluginParts } from "./claude-plugin.js";
import { PluginError, type Diagnostic } from "./errors.js";
import { directory, inform, ship, thePackage, warn } from "./files.js";
import type { McpServer } from "./manifest.js";
import { hasOpenManifest, readOpenPlugin } from "./open-plugin.js";
import type { Capability } from "./types.js";
import { isObject, unknownKeys } from "./values.js";

/** What a plugin's directory holds. */
export interface LoadedPlugin {
  root: string;
  name: string;
  description?: string | undefined;
  skills: NonNullable<Capability["skills"]>;
  mcpServers: Record<string, McpServer>;
  /** Its skills, commands and servers, to spread into the options of a program's `agent()`. */
  agentOptions: { skills: string[]; mcp: McpServerRef[] };
  diagnostics: Diagnostic[];
}

/** What becomes of a plugin's agents. */
export interface PluginOptions {
  /** The `sandbox()` that they work in. Their calls do not pass the hooks of the agent that uses the plugin. */
  sandbox?: Capability;
  /** `false` leaves them out, as a subagent must. */
  agents?: boolean;
}

function read(dir: string): PluginParts & { root: string; diagnostics: Diagnostic[] } {
  const root = directory(dir);
  if (!root) {
    throw new PluginError("plugin.missing", `the package has no directory ${dir} that can ship; give a path from its root, with no hidden folder, at the top level of a module`);
  }
  const has = (name: string): boolean => existsSync(join(root, name));
  const isClaudes = has(CLAUDE_MANIFEST) ? !hasOpenManifest(root) : !has("plugin.json") && hasClaudeParts(root);
  if (!isClaudes && !has("plugin.json")) {
    throw new PluginError("plugin.missing-manifest", `${dir} has neither ${CLAUDE_MANIFEST} nor plugin.json, nor a plugin's folders; if it is a marketplace, name one of its plugins`);
  }
  const [skipped, noted, links]: [Diagnostic[], Diagnostic[], Diagnostic[]] = [[], [], []];
  const parts = isClaudes ? readClaudePlugin(root, noted) : readOpenPlugin(root, skipped);
  if (!isClaudes && has(CLAUDE_MANIFEST)) {
    noted.push({ code: "plugin.unsupported", message: `the plugin ${parts.name}: only its skills/ and mcp.json are read; remove its plugin.json to have ${CLAUDE_MANIFEST} read instead` });
  }
  ship(root, links);
  skipped.push(...links.filter((link) => !skipped.some((known) => known.message === link.message)));
  warn(skipped);
  inform(noted);
  return { root, ...parts, diagnostics: [...skipped, ...noted] };
}

/** A server as `agent()` takes it, which is with a shorter name and no cwd. */
function forProgram(server: McpServer): McpServerRef {
  const name = server.name.replaceAll(".", "-").slice(0, 40);
  if (server.type !== "stdio") return { name, transport: server.type === "sse" ? "sse" : "http", url: server.url, headers: server.headers ?? {} };
  const { command, args = [], env = {}, cwd } = server;
  if (cwd === undefined || cwd === thePackage().workspace) return { name, transport: "stdio", command, args, env };
  return { name, transport: "stdio", command: "sh", args: ["-c", 'cd "$0" && exec "$@"', cwd, command, ...args], env };
}

/** Reads a plugin in the package, in Claude Code's layout or that of agent-plugins.org, and has it ship. */
export function loadPlugin(dir: string): LoadedPlugin {
  checkArity("loadPlugin()", arguments, 1);
  const { references, agents, ...rest } = read(dir);
  if (agents.length > 0) {
    const unused = { code: "plugin.unsupported", message: `the plugin ${rest.name}: only plugin() offers its agents, ${agents.map((a) => a.id).join(", ")}` };
    rest.diagnostics.push(unused);
    inform([unused]);
  }
  return { ...rest, agentOptions: { skills: Object.values(references), mcp: Object.values(rest.mcpServers).map(forProgram) } };
}

/** A capability with a plugin's skills, commands, agents and MCP servers. */
export function plugin(dir: string, options: PluginOptions = {}): Capability & { diagnostics: readonly Diagnostic[] } {
  checkArity("plugin()", arguments, 2);
  const given: unknown = options;
  const [unknown] = isObject(given) ? unknownKeys(given, "sandbox agents") : [];
  if (!isObject(given) || unknown || typeof (options.agents ?? true) !== "boolean" || (options.sandbox !== undefined && !options.sandbox.sandbox)) {
    const problem = unknown ? `has no option "${unknown}"` : "has a bad option";
    throw new PluginError("plugin.invalid-options", `plugin() ${problem}; it takes sandbox, which is what sandbox() returns, and agents, which is true or false`);
  }
  const { name, description, skills, references, mcpServers, agents, diagnostics } = read(dir);
  const offered = options.agents === false ? [] : agents;
  if (offered.length > 0 && !options.sandbox) {
    const bare = { code: "plugin.no-sandbox", message: `the plugin ${name}: its agents can read no file and run no command; pass { sandbox } to plugin(), or { agents: false }` };
    diagnostics.push(bare);
    inform([bare]);
  }
  const knowledge = { id: name, type: "agent-plugin", name, description, skills, directory: references } as const;
  const tools = offered.map((agent) => subagent(agent, knowledge, options.sandbox));
  return Object.freeze({ ...knowledge, mcpServers, tools, diagnostics });
}
