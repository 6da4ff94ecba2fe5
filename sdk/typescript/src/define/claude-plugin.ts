// Reads a plugin in Claude Code's layout. What Trestle cannot honour is reported, and the rest still loads.

import { existsSync, statSync } from "node:fs";
import { basename, dirname, join, relative, resolve, sep } from "node:path";
import { allowedTools, type PluginAgent } from "./claude-agents.js";
import { makeDataDirectory, placesOf, readServer, type Report } from "./claude-servers.js";
import { PluginError, type Diagnostic } from "./errors.js";
import { entries, packagePath, readJson, thePackage, within } from "./files.js";
import { field, readDocument, shortened, skillFile, type Document } from "./frontmatter.js";
import type { McpServer } from "./manifest.js";
import type { Capability } from "./types.js";
import { isObject, isText, unknownKeys } from "./values.js";

/** Where the manifest lies. It is optional. */
export const CLAUDE_MANIFEST = ".claude-plugin/plugin.json";

const READ_FIELDS = "name description skills commands agents mcpServers userConfig";
/** These describe a plugin to people, and ask for nothing. */
const LISTING_FIELDS =
  "$schema displayName version author homepage repository license keywords category tags metadata icon documentationUrl supportUrl privacyPolicyUrl termsOfServiceUrl defaultEnabled";
const UNUSED_PARTS = {
  "hooks/hooks.json": "its hooks (hooks/hooks.json) do not run; write what you rely on as before() and after() hooks",
  ".lsp.json": "its language servers (.lsp.json) are not started",
  "monitors/monitors.json": "its monitors (monitors/monitors.json) are not started",
  "output-styles": "its output-styles/ are not applied",
  workflows: "its workflows/ are not run",
  themes: "its themes/ are not applied",
  "settings.json": "its settings.json is not applied",
  bin: "its bin/ is not on the PATH of commands",
};
const UNUSED_FRONT_MATTER = "allowed-tools disallowed-tools model effort context agent hooks paths shell permissionMode maxTurns mcpServers memory isolation background".split(" ");
// These settings are the only dot paths that ship.
const SHIPS = /^(\.mcp\.json|\.claude-plugin\/[^./][^/]*\.json|(?!(.*\/)?(\.|node_modules(\/|$))).*)$/;

/** What a plugin of either layout holds. */
export interface PluginParts {
  name: string;
  description?: string | undefined;
  skills: NonNullable<Capability["skills"]>;
  /** How the worker finds each skill. */
  references: Record<string, string>;
  mcpServers: Record<string, McpServer>;
  agents: PluginAgent[];
}

/** Tells the worker where a plugin's skill lies. `path` ends with a slash if it is a folder's. */
export const skillReference = (name: string, root: string, path: string): string => `${name}=${packagePath(root)}//${path}`;

const slug = (text: string): string => text.toLowerCase().replace(/[^a-z\d]+/g, "-").slice(0, 64).replace(/^-|-$/g, "");
const isDirectory = (path: string): boolean => statSync(path).isDirectory();

/** Whether a directory with no manifest holds anything that a plugin would. */
export function hasClaudeParts(root: string): boolean {
  return ["skills", "commands", "agents", ".mcp.json", "SKILL.md", ...Object.keys(UNUSED_PARTS)].some((part) => existsSync(join(root, part)));
}

class Reader {
  readonly parts: PluginParts;
  readonly #root: string;
  readonly #manifest: Record<string, unknown>;
  readonly #report: Report;
  /** The plugin's name, as it goes before the names of its parts. */
  readonly #prefix: string;
  readonly #seen = new Set<string>();
  /** The files that set each field of UNUSED_FRONT_MATTER. */
  readonly #unused = new Map<string, string[]>();

  constructor(root: string, diagnostics: Diagnostic[]) {
    this.#root = root;
    const hasManifest = existsSync(join(root, CLAUDE_MANIFEST));
    this.#manifest = hasManifest ? readJson(root, CLAUDE_MANIFEST) : {};
    // The package's own directory has another name in a run.
    const { name = packagePath(root) === "." ? "plugin" : basename(root), description } = this.#manifest;
    if (typeof name !== "string" || !slug(name) || typeof (description ?? "") !== "string") {
      throw new PluginError("plugin.invalid-name", `the plugin in ${packagePath(root)} needs a name with letters or digits, and text as its description`);
    }
    if (hasManifest) thePackage().building?.files.push(packagePath(join(root, CLAUDE_MANIFEST)));
    this.#prefix = slug(name);
    this.#report = (code, message) => void diagnostics.push({ code, message: `the plugin ${name}: ${message}` });
    this.parts = { name, description: (description ?? undefined) as string | undefined, skills: {}, references: {}, mcpServers: {}, agents: [] };
  }

  #inner(path: string): string {
    return relative(this.#root, path).split(sep).join("/");
  }

  /** The files and directories that a field of the manifest names, of those that a run will find too. */
  #paths(key: string, given: unknown): string[] {
    return [given ?? []].flat().flatMap((written: unknown) => {
      const path = isText(written) ? resolve(this.#root, written.replace(/^\$\{CLAUDE_PLUGIN_ROOT\}/, ".")) : undefined;
      if (path && within(this.#root, path) && SHIPS.test(this.#inner(path))) return [path];
      this.#report("plugin.invalid-path", `${JSON.stringify(written)} in its "${key}" is skipped, as it is no path in the plugin that can ship`);
      return [];
    });
  }

  #usual(name: string): string[] {
    return within(this.#root, join(this.#root, name)) ? [join(this.#root, name)] : [];
  }

  #children(dir: string): string[] {
    return entries(dir).map((name) => join(dir, name)).filter((path) => within(this.#root, path) && !within(path, dir));
  }

  /** The Markdown files at or under a path, each with a name that has its folders in it. */
  #markdown(path: string, folders?: string[]): [name: string, file: string][] {
    if (!isDirectory(path)) return /\.md$/i.test(path) && !/^readme\.md$/i.test(basename(path)) ? [[[...(folders ?? []), basename(path).slice(0, -3)].join("-"), path]] : [];
    const trail = folders ? [...folders, basename(path)] : [];
    return trail.length > 8 ? [] : this.#children(path).flatMap((child) => this.#markdown(child, trail));
  }

  /** Reads a file once, with its description, which is otherwise its first line. */
  #read(file: string): (Document & { description: string }) | undefined {
    if (this.#seen.has(file)) return undefined;
    this.#seen.add(file);
    const doc = readDocument(file);
    if (typeof doc === "string" || !isText(doc.body)) {
      this.#report("skill.invalid", `${this.#inner(file)} is skipped, as it ${typeof doc === "string" ? doc : "has no instructions"}`);
      return undefined;
    }
    // Case counts, since a description's examples often have a line that begins with "Context:".
    for (const key of UNUSED_FRONT_MATTER.filter((name) => new RegExp(`^${name}:(?![ \\t]*inherit\\b)`, "m").test(doc.front ?? ""))) {
      this.#unused.set(key, [...(this.#unused.get(key) ?? []), this.#inner(file)]);
    }
    if (doc.body.includes("${CLAUDE_PLUGIN_DATA}")) makeDataDirectory(this.#root);
    if (doc.body.includes("${user_config.")) this.#report("plugin.unsupported", `\${user_config.…} is not filled in within ${this.#inner(file)}`);
    const firstLine = /[^\s#].*/.exec(doc.body)?.[0].trim() ?? basename(file);
    return { ...doc, description: shortened(`${field(doc.front, "description") || firstLine} ${field(doc.front, "when_to_use")}`.trim()) };
  }

  /** Adds a skill or a command. `path` is as in skillReference. */
  #addSkill(ownName: (doc: Document) => string, file: string, path: string): void {
    const doc = this.#read(file);
    if (!doc) return;
    const name = `${this.#prefix}:${slug(ownName(doc))}`;
    if (/^true$/i.test(field(doc.front, "disable-model-invocation"))) {
      this.#report("plugin.unsupported", `${this.#inner(file)} is skipped, as disable-model-invocation keeps it for a person to invoke`);
    } else if (name.endsWith(":") || name in this.parts.skills) {
      this.#report("skill.invalid", `${this.#inner(file)} is skipped, as its name is taken or has no letter or digit`);
    } else {
      this.parts.skills[name] = { name, description: doc.description };
      this.parts.references[name] = skillReference(name, this.#root, path);
    }
  }

  readSkills(): void {
    const dirs = [...this.#usual("skills"), ...this.#paths("skills", this.#manifest["skills"])];
    if (dirs.length === 0 && skillFile(this.#root)) dirs.push(this.#root);
    for (const dir of dirs.map((path) => (isDirectory(path) ? path : dirname(path)))) {
      for (const folder of skillFile(dir) ? [dir] : this.#children(dir)) {
        const file = isDirectory(folder) ? skillFile(folder) : undefined;
        const ownName = (doc: Document): string => (folder === this.#root ? field(doc.front, "name") || this.#prefix : basename(folder));
        if (file) this.#addSkill(ownName, file, `${this.#inner(folder) || "."}/`);
        else if (!/^readme\.md$/i.test(basename(folder)) && dir !== this.#root) this.#report("skill.invalid", `${this.#inner(folder)} is no skill, as it is not a folder with a SKILL.md`);
      }
    }
  }

  readCommands(): void {
    const given = this.#manifest["commands"];
    const found = isObject(given)
      ? Object.entries(given).flatMap(([name, command]) => {
          const source = isObject(command) ? command["source"] : undefined;
          if (source === undefined) this.#report("plugin.unsupported", `its command ${name} is skipped, as it has no file as its source`);
          return this.#paths("commands", source).flatMap((path) => this.#markdown(path).map(([, file]) => [name, file] as const));
        })
      : (given === undefined ? this.#usual("commands") : this.#paths("commands", given)).flatMap((path) => this.#markdown(path));
    for (const [name, file] of found) this.#addSkill(() => name, file, this.#inner(file));
  }

  readAgents(): void {
    const given = this.#manifest["agents"];
    const places = new Map(Object.entries(placesOf(this.#root)));
    for (const [name, file] of (given === undefined ? this.#usual("agents") : this.#paths("agents", given)).flatMap((path) => this.#markdown(path))) {
      const doc = this.#read(file);
      if (!doc) continue;
      const own = slug(field(doc.front, "name")) || slug(name);
      // A tool's name has at most 64 characters, and begins with a letter.
      const id = `${this.#prefix.slice(0, Math.max(8, 61 - own.length))}--${own}`.replace(/^\d/, "_$&").slice(0, 64);
      if (this.parts.agents.some((agent) => agent.id === id)) {
        this.#report("skill.invalid", `${this.#inner(file)} is skipped, as its name is taken`);
        continue;
      }
      const instructions = doc.body.trim().replace(/\$\{(\w+)\}/g, (written, variable: string) => places.get(variable) ?? written);
      this.parts.agents.push({ id, description: doc.description, instructions, tools: allowedTools(own, doc.front, this.#report) });
    }
  }

  /** The servers in a file, which may lie at its top or under "mcpServers". */
  #serversIn(file: string): [string, unknown][] {
    thePackage().building?.files.push(packagePath(file));
    try {
      if (!file.endsWith(".json")) throw new Error(`${this.#inner(file)} is no JSON file, and MCP bundles are not supported`);
      const content = readJson(this.#root, this.#inner(file));
      return Object.entries(isObject(content["mcpServers"]) ? content["mcpServers"] : content).filter(([name]) => name !== "$schema");
    } catch (error) {
      this.#report("plugin.invalid-mcp", (error as Error).message);
      return [];
    }
  }

  readServers(): void {
    const given: unknown[] = [this.#manifest["mcpServers"] ?? []].flat();
    const listed = new Map([
      ...this.#usual(".mcp.json").flatMap((file) => this.#serversIn(file)),
      ...given.flatMap((source) => (isObject(source) ? Object.entries(source) : this.#paths("mcpServers", source).flatMap((file) => this.#serversIn(file)))),
    ]);
    for (const [written, entry] of listed) {
      // Plugins often name the same server, and agent() takes names of 40 characters.
      const own = slug(written).slice(0, 30);
      const name = own === this.#prefix ? own : `${this.#prefix.slice(0, 39 - own.length)}-${own}`;
      const server = readServer(this.#root, name, entry, this.#manifest["userConfig"], this.#report);
      if (name in this.parts.mcpServers) this.#report("plugin.invalid-server", `its MCP server "${written}" is skipped, as its name is taken`);
      else if ("code" in server) this.#report(server.code, server.message);
      else this.parts.mcpServers[name] = server;
    }
  }

  reportUnused(): void {
    for (const [path, message] of Object.entries(UNUSED_PARTS)) {
      if (existsSync(join(this.#root, path))) this.#report("plugin.unsupported", message);
    }
    for (const key of unknownKeys(this.#manifest, `${READ_FIELDS} ${LISTING_FIELDS}`)) {
      this.#report("plugin.unsupported", `the field "${key}" of its plugin.json has no effect`);
    }
    for (const [key, files] of this.#unused) this.#report("plugin.unsupported", `"${key}" has no effect in the front matter of ${files.join(", ")}`);
  }
}

/** Reads the skills, commands, agents and MCP servers of the plugin at `root`. */
export function readClaudePlugin(root: string, diagnostics: Diagnostic[]): PluginParts {
  const reader = new Reader(root, diagnostics);
  reader.readSkills();
  reader.readCommands();
  reader.readAgents();
  reader.readServers();
  reader.reportUnused();
  return reader.parts;
}
