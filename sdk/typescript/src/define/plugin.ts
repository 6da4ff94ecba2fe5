import { existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { checkArity } from "../check.js";
import { PluginError, type Diagnostic } from "./errors.js";
import { directory, packagePath, readText, ship, thePackage, warn, within } from "./files.js";
import type { McpServer } from "./manifest.js";
import { serverProblem } from "./mcp.js";
import { readSkills } from "./skills.js";
import type { Capability } from "./types.js";
import { isObject, unknownKeys } from "./values.js";

const SCHEMAS = "https://agent-plugins.org/schemas/1.0.0/";

/** What a plugin's directory holds. */
export interface LoadedPlugin {
  root: string;
  name: string;
  description?: string | undefined;
  skills: NonNullable<Capability["skills"]>;
  mcpServers: Record<string, McpServer>;
  diagnostics: Diagnostic[];
}

function readJson(root: string, name: string): Record<string, unknown> {
  const file = join(root, name);
  let value: unknown;
  try {
    value = within(root, file) ? JSON.parse(readText(file)) : undefined;
  } catch (error) {
    throw new PluginError("plugin.invalid-json", `${packagePath(file)} is not JSON: ${(error as Error).message}`);
  }
  if (!isObject(value)) throw new PluginError("plugin.missing-manifest", `${packagePath(file)} is missing, or holds no object`);
  const schema = SCHEMAS + name.replace(".", ".schema.");
  if (value["$schema"] !== schema) throw new PluginError("plugin.invalid-schema", `${packagePath(file)} needs "$schema": "${schema}"`);
  return value;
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
    const listed = existsSync(join(root, "mcp.json")) ? readJson(root, "mcp.json")["mcpServers"] : {};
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

/** Reads a plugin in the package: its plugin.json, and any skills/ and mcp.json beside that. */
export function loadPlugin(dir: string): LoadedPlugin {
  checkArity("loadPlugin()", arguments, 1);
  const root = directory(dir);
  if (!root) throw new PluginError("plugin.missing", `the package has no directory ${dir} that can ship; give a path from its root, with no hidden folder`);
  const manifest = readJson(root, "plugin.json");
  const { name, description } = manifest;
  if (typeof name !== "string" || !/^[a-z\d.-]{1,64}$/.test(name) || /^\.+$/.test(name) || typeof (description ?? "") !== "string") {
    throw new PluginError("plugin.invalid-name", `the plugin in ${dir} needs a name of at most 64 lower-case letters, digits, hyphens and dots, and text as its description`);
  }
  const diagnostics = unknownKeys(manifest, "$schema name version description author homepage repository license keywords").map((key) => ({
    code: "plugin.unknown-field",
    message: `the field "${key}" of the plugin ${name} is not known`,
  }));
  const skillsDir = within(root, join(root, "skills")) ? directory(join(root, "skills")) : undefined;
  const skills = skillsDir ? readSkills(skillsDir, diagnostics) : {};
  const mcpServers = readServers(root, name, diagnostics);
  const links: Diagnostic[] = [];
  ship(root, links);
  diagnostics.push(...links.filter((link) => !diagnostics.some((known) => known.message === link.message)));
  warn(diagnostics);
  return { root, name, description: (description ?? undefined) as string | undefined, skills, mcpServers, diagnostics };
}

/** A capability with a plugin's skills and MCP servers. */
export function plugin(dir: string): Capability & { diagnostics: readonly Diagnostic[] } {
  checkArity("plugin()", arguments, 1);
  const { root, name, ...rest } = loadPlugin(dir);
  return Object.freeze({ id: name, type: "agent-plugin", name, ...rest, directory: packagePath(join(root, "skills")) });
}
