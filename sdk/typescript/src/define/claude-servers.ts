// The MCP servers of a plugin in Claude Code's layout.

import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Diagnostic } from "./errors.js";
import { packagePath, thePackage } from "./files.js";
import type { McpServer } from "./manifest.js";
import { serverProblem } from "./mcp.js";
import { isObject, unknownKeys } from "./values.js";

/** Tells the author of a part of a plugin that is not used, or not as it is written. */
export type Report = (code: string, message: string) => void;

const REFERENCE = /\$\{([A-Za-z_][\w.]*)(?::-([^}]*))?\}/g;
const TYPES = new Map([["stdio", "stdio"], ["http", "streamable-http"], ["streamable-http", "streamable-http"], ["sse", "sse"]]);

/** Where a plugin lies and may write. The build leaves that open, so that a manifest is the same on every machine. */
export function placesOf(root: string): Record<string, string> {
  const { building, workspace, root: home } = thePackage();
  const places = { CLAUDE_PLUGIN_ROOT: root, CLAUDE_PLUGIN_DATA: join(workspace ?? home, ".plugin-data", packagePath(root)), CLAUDE_PROJECT_DIR: workspace ?? home };
  return building ? Object.fromEntries(Object.keys(places).map((name) => [name, `\${${name}}`])) : places;
}

/** Makes the directory that a plugin may write to, if this is a run. */
export function makeDataDirectory(root: string): void {
  const { workspace } = thePackage();
  if (!workspace) return;
  mkdirSync(join(workspace, ".plugin-data", packagePath(root)), { recursive: true });
  // It may hold tokens, which an agent's `git add -A` must not commit.
  const ignore = join(workspace, ".plugin-data", ".gitignore");
  if (!existsSync(ignore)) writeFileSync(ignore, "*\n");
}

/** Applies `change` to each string in a value. */
function mapStrings(value: unknown, change: (text: string) => string): unknown {
  if (typeof value === "string") return change(value);
  if (Array.isArray(value)) return value.map((part) => mapStrings(part, change));
  return isObject(value) ? Object.fromEntries(Object.entries(value).map(([key, part]) => [key, mapStrings(part, change)])) : value;
}

/** Fills in places, the run's variables and the plugin's options. `unset` gets the variables that it lacked. */
function expand(text: string, root: string, userConfig: unknown, unset: Set<string>): string {
  const places = new Map(Object.entries(placesOf(root)));
  return text.replace(REFERENCE, (written, name: string, fallback: string | undefined) => {
    const [, key] = /^user_config\.(.*)/.exec(name) ?? [];
    const variable = key === undefined ? name : `CLAUDE_PLUGIN_OPTION_${key.toUpperCase()}`;
    const option = key !== undefined && isObject(userConfig) ? userConfig[key] : undefined;
    const preset = isObject(option) ? (option["default"] ?? (option["required"] ? undefined : "")) : undefined;
    // The build must not take a value from its author's machine.
    const given = thePackage().building ? undefined : process.env[variable];
    const value = places.get(name) ?? given ?? fallback ?? (preset as string | number | undefined)?.toString();
    if (value === undefined) unset.add(variable);
    return value ?? written;
  });
}

/** Returns a server as mcp() would take it, or else why it cannot be used. */
export function readServer(root: string, name: string, entry: unknown, userConfig: unknown, report: Report): McpServer | Diagnostic {
  const skip = (problem: string): Diagnostic => ({ code: "plugin.invalid-server", message: `its MCP server "${name}" is skipped, as ${problem}` });
  if (!isObject(entry)) return skip("it is no object");
  const type = TYPES.get((entry["type"] ?? (entry["url"] ? "http" : "stdio")) as string);
  if (!type) return skip(`its type ${JSON.stringify(entry["type"])} is not supported`);
  if (entry["oauth"] ?? entry["headersHelper"]) return skip("OAuth and headersHelper are not supported; name it in mcp(), with its credential in headers");
  const keys = type === "stdio" ? ["command", "args", "env", "cwd"] : ["url", "headers"];
  for (const key of unknownKeys(entry, `type title description ${keys.join(" ")}`)) {
    report("plugin.unsupported", `the field "${key}" of its MCP server "${name}" has no effect`);
  }
  const unset = new Set<string>();
  const fields = keys.filter((key) => entry[key] !== undefined).map((key) => [key, mapStrings(entry[key], (text) => expand(text, root, userConfig, unset))]);
  const server = { name, type, ...Object.fromEntries(fields) } as McpServer;
  if (unset.size > 0) {
    const message = `its MCP server "${name}" starts only if the descriptor's env sets ${[...unset].join(" and ")}`;
    // The build cannot know that a run will lack them.
    if (!thePackage().building) console.warn(`The plugin in ${packagePath(root)}: ${message}.`);
    return { code: "plugin.needs-variable", message };
  }
  const problem = serverProblem(server);
  return problem ? skip(problem) : located(server, root);
}

/** As in Claude Code, a server runs in the project's directory and has the plugin's places among its variables. */
function located(server: McpServer, root: string): McpServer {
  const { building, workspace } = thePackage();
  if (server.type !== "stdio" || building) return server;
  makeDataDirectory(root);
  return {
    ...server,
    command: server.command.startsWith("./") ? join(root, server.command) : server.command,
    env: { ...server.env, ...placesOf(root) },
    cwd: resolve(root, server.cwd ?? workspace ?? "."),
  };
}
