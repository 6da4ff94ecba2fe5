import { checkArity } from "../check.js";
import { McpError } from "./errors.js";
import type { McpServer } from "./manifest.js";
import type { Capability } from "./types.js";
import { frozen, isObject, isText, namingProblem, unknownKeys } from "./values.js";

const strings = (value: unknown): boolean => Object.values(value ?? {}).every((part) => typeof part === "string");

/** What is wrong with a server, if anything. */
export function serverProblem(server: unknown): string | undefined {
  if (!isObject(server)) return "it is no object";
  const { name, type, command, args, env, cwd, url, headers } = server;
  if (typeof name !== "string" || !/^[A-Za-z0-9][\w.-]{0,63}$/.test(name)) return "its name must be 1 to 64 letters, digits, dots, hyphens and underscores";
  if (type !== "stdio" && type !== "streamable-http" && type !== "sse") return 'its type must be "stdio", "streamable-http" or "sse"';
  const [unknown] = unknownKeys(server, type === "stdio" ? "name type command args env cwd" : "name type url headers");
  if (unknown) return `it has the unknown field "${unknown}"`;
  if (type !== "stdio") {
    if (typeof url !== "string" || !URL.canParse(url) || !/^https?:/i.test(url)) return "it needs an http or https url";
    return isObject(headers ?? {}) && strings(headers) ? undefined : "its headers must be an object of strings";
  }
  if (!isText(command) || !isText(cwd ?? ".")) return "its command, and any cwd, must be a string that is not blank";
  return Array.isArray(args ?? []) && strings(args) && isObject(env ?? {}) && strings(env) ? undefined : "its args must be a list of strings, and its env an object of them";
}

/** A capability with the tools of MCP servers, each named `<server>__<tool>`. */
export function mcp(servers: Record<string, McpServer>, options?: { id?: string }): Capability {
  checkArity("mcp()", arguments, 2);
  const misnamed = namingProblem("mcp()", options);
  if (misnamed) throw new McpError("mcp.invalid-options", misnamed);
  const entries = Object.entries(isObject(servers) ? servers : {});
  if (entries.length === 0) throw new McpError("mcp.empty", "mcp() needs an object with at least one server");
  for (const [key, server] of entries) {
    const problem = serverProblem(server);
    if (problem) throw new McpError("mcp.invalid-server", `the MCP server "${key}" cannot be used: ${problem}`);
    if (server.name !== key) throw new McpError("mcp.name-mismatch", `the MCP server under "${key}" is named "${server.name}"; make the two the same`);
  }
  return Object.freeze({ id: options?.id ?? "mcp", mcpServers: frozen(servers) });
}
