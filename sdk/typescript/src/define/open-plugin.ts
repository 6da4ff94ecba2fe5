// Reads a plugin in the layout of agent-plugins.org: a plugin.json, with any skills/ and mcp.json beside it.

import { existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { skillReference, type PluginParts } from "./claude-plugin.js";
import { PluginError, type Diagnostic } from "./errors.js";
import { directory, packagePath, readJson, thePackage, within } from "./files.js";
import type { McpServer } from "./manifest.js";
import { serverProblem } from "./mcp.js";
import { readSkills } from "./skills.js";
import { isObject, unknownKeys } from "./values.js";

const SCHEMAS = "https://agent-plugins.org/schemas/1.0.0/";

function readChecked(root: string, name: string): Record<string, unknown> {
  const value = readJson(root, name);
  const schema = SCHEMAS + name.replace(".", ".schema.");
  if (value["$schema"] !== schema) throw new PluginError("plugin.invalid-schema", `${packagePath(join(root, name))} needs "$schema": "${schema}"`);
  return value;
}

/** Whether a directory has a plugin.json of this layout. Other tools use the same name for theirs. */
export function hasOpenManifest(root: string): boolean {
  try {
    return Boolean(readChecked(root, "plugin.json"));
  } catch {
    return false;
  }
}

function pluginProblem(server: McpServer): string | undefined {
  if (server.type === "stdio") {
    const sound = /^(\.\/|[^/\\]+$)/.test(server.command) && !server.command.split("/").includes("..");
    return sound ? undefined : "its command must be a bare name, or begin with ./ and stay in the plugin";
  }
  const { protocol, hostname } = new URL(server.url);
  return protocol === "https:" || /^(localhost|127(\.\d+){3}|\[::1\])$/.test(hostname) ? undefined : "its url must be https, or http on loopback";
}

/** Fills in where the plugin lies. The build leaves that open, so that a manifest is the same on every machine. */
function located(server: McpServer, root: string, name: string): McpServer {
  const { building, workspace } = thePackage();
  if (server.type !== "stdio" || building) return server;
  const data = join(workspace ?? root, ".plugin-data", name);
  if (workspace) mkdirSync(data, { recursive: true });
  const expand = (text: string): string => text.replace(/\$\{PLUGIN_(ROOT|DATA)\}/g, (_all, which) => (which === "ROOT" ? root : data));
  const env = Object.entries(server.env ?? {}).map(([key, value]) => [key, expand(value)] as const);
  const cwd = expand(server.cwd ?? ".");
  return {
    ...server,
    command: server.command.startsWith("./") ? join(root, server.command) : server.command,
    args: server.args?.map(expand),
    env: { ...Object.fromEntries(env), PLUGIN_ROOT: root, PLUGIN_DATA: data },
    cwd: cwd.startsWith("/") ? cwd : join(root, cwd),
  };
}

function readServers(root: string, plugin: string, diagnostics: Diagnostic[]): Record<string, McpServer> {
  const servers: [string, McpServer][] = [];
  try {
    const listed = existsSync(join(root, "mcp.json")) ? readChecked(root, "mcp.json")["mcpServers"] : {};
    if (!isObject(listed)) throw new Error(`${packagePath(join(root, "mcp.json"))} needs an object as mcpServers`);
    for (const [name, entry] of Object.entries(listed)) {
      const server = { ...(isObject(entry) ? entry : {}), name } as McpServer;
      const problem = serverProblem(server) ?? pluginProblem(server);
      if (problem) diagnostics.push({ code: "plugin.invalid-server", message: `the MCP server "${name}" of the plugin ${plugin} cannot be used: ${problem}` });
      else servers.push([name, located(server, root, plugin)]);
    }
  } catch (error) {
    diagnostics.push({ code: "plugin.invalid-mcp", message: (error as Error).message });
  }
  return Object.fromEntries(servers);
}

/** Reads the skills and MCP servers of the plugin at `root`. */
export function readOpenPlugin(root: string, diagnostics: Diagnostic[]): PluginParts {
  const manifest = readChecked(root, "plugin.json");
  const { name, description } = manifest;
  if (typeof name !== "string" || !/^[a-z\d.-]{1,64}$/.test(name) || /^\.+$/.test(name) || typeof (description ?? "") !== "string") {
    throw new PluginError("plugin.invalid-name", `the plugin in ${packagePath(root)} needs a name of at most 64 lower-case letters, digits, hyphens and dots, and text as its description`);
  }
  for (const key of unknownKeys(manifest, "$schema name version description author homepage repository license keywords")) {
    diagnostics.push({ code: "plugin.unknown-field", message: `the field "${key}" of the plugin ${name} is not known` });
  }
  const skillsDir = within(root, join(root, "skills")) ? directory(join(root, "skills")) : undefined;
  const skills = skillsDir ? readSkills(skillsDir, diagnostics) : {};
  const references = Object.fromEntries(Object.keys(skills).map((skill) => [skill, skillReference(skill, root, `skills/${skill}/`)]));
  return { name, description: (description ?? undefined) as string | undefined, skills, references, mcpServers: readServers(root, name, diagnostics), agents: [] };
}
