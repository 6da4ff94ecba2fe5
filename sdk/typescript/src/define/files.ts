// The package's own files, which capabilities read and which must then ship.

import { existsSync, readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { isAbsolute, join, relative, resolve, sep } from "node:path";
import { PluginError, type Diagnostic } from "./errors.js";
import { isObject } from "./values.js";

/** What the build or the run has said of the package. In a unit test, neither has. */
export interface Package {
  root: string;
  /** Set in a run. */
  workspace?: string;
  /** Set by the build, which is told here of what must ship, of where skills were read and of what was skipped. */
  building?: { files: string[]; skillDirs: string[]; warnings: string[] };
}

/** The package that is being loaded. */
export function thePackage(): Package {
  return (Reflect.get(globalThis, Symbol.for("trestle.package.v1")) as Package | undefined) ?? { root: process.cwd() };
}

/** A path as the package names it. */
export function packagePath(path: string): string {
  return relative(thePackage().root, path).split(sep).join("/") || ".";
}

/** Whether a path exists and, with its links followed, lies in a directory. */
export function within(dir: string, path: string): boolean {
  try {
    const rest = relative(realpathSync(dir), realpathSync(path));
    return rest.split(sep)[0] !== ".." && !isAbsolute(rest);
  } catch {
    return false;
  }
}

/** The absolute path of a directory, or undefined if there is none that could ship. */
export function directory(dir: string): string | undefined {
  const { root, building } = thePackage();
  const path = resolve(root, dir);
  const ships = within(root, path) && !packagePath(path).split("/").some((part) => part !== "." && hidden(part));
  return existsSync(path) && statSync(path).isDirectory() && (ships || !building) ? path : undefined;
}

const hidden = (name: string): boolean => name.startsWith(".") || name === "node_modules";

/** The names in a directory that could ship, sorted. */
export function entries(dir: string): string[] {
  return readdirSync(dir).filter((name) => !hidden(name)).sort();
}

/** Says why a link is not followed. */
export function badLink(path: string): Diagnostic {
  return { code: "skill.escaping-link", message: `${packagePath(path)} is a link that leads outside, nowhere or in a circle` };
}

/** Has the files under a directory ship. A link that leads out of it is skipped. */
export function ship(top: string, diagnostics: Diagnostic[], dir = top, above: readonly string[] = []): void {
  const trail = [...above, dir];
  for (const path of entries(dir).map((name) => join(dir, name))) {
    if (!within(top, path) || trail.some((visited) => within(path, visited))) diagnostics.push(badLink(path));
    else if (statSync(path).isDirectory()) ship(top, diagnostics, path, trail);
    else thePackage().building?.files.push(packagePath(path));
  }
}

/** Tells the build of what was skipped. */
export function warn(diagnostics: readonly Diagnostic[]): void {
  thePackage().building?.warnings.push(...diagnostics.map((d) => `${d.message}, so it is skipped (${d.code})`));
}

/** A file's text, as an editor may have saved it. Throws if it is neither UTF-8, nor UTF-16 with a mark. */
export function readText(path: string): string {
  const bytes = readFileSync(path);
  const encoding = { ff: "utf-16le", fe: "utf-16be" }[bytes.toString("hex", 0, 1)];
  return new TextDecoder(encoding, { fatal: true }).decode(bytes).replace(/\r\n?/g, "\n");
}

/** The object in one of a plugin's JSON files. */
export function readJson(root: string, name: string): Record<string, unknown> {
  const file = join(root, name);
  let value: unknown;
  try {
    value = within(root, file) ? JSON.parse(readText(file)) : undefined;
  } catch (error) {
    throw new PluginError("plugin.invalid-json", `${packagePath(file)} is not JSON: ${(error as Error).message}`);
  }
  if (!isObject(value)) throw new PluginError("plugin.missing-manifest", `${packagePath(file)} is missing, or holds no object`);
  return value;
}

/** Tells the build of what is not used as it is written. Each message says what comes of that. */
export function inform(diagnostics: readonly Diagnostic[]): void {
  thePackage().building?.warnings.push(...diagnostics.map((d) => `${d.message} (${d.code})`));
}
