import { statSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { checkArity } from "../check.js";
import { SkillsError, type Diagnostic } from "./errors.js";
import { badLink, directory, entries, packagePath, readText, ship, thePackage, warn, within } from "./files.js";
import type { Capability } from "./types.js";
import { namingProblem } from "./values.js";

type Catalog = NonNullable<Capability["skills"]>;

/** One field of YAML front matter, as its author meant it: a plain one may hold a colon or "#12", and wrap with no indent. */
function field(front: string, name: string): string {
  const [, first = "", more = ""] = new RegExp(`^["']?${name}["']?[ \\t]*:[ \\t]*(.*)((?:\\n(?!#|[^\\s:]+[ \\t]*:).*)*)`, "im").exec(front) ?? [];
  const oneLine = (text: string): string => text.replace(/\s+/g, " ").trim();
  if (/^[|>][+\-\d]*[ \t]*(#.*)?$/.test(first)) return oneLine(more);
  const text = oneLine(first + more);
  const [, single] = /^'((?:[^']|'')*)'( #.*)?$/.exec(text) ?? [];
  const [, double] = /^"((?:[^"\\]|\\.)*)"( #.*)?$/.exec(text) ?? [];
  const unescape = (escape: string): string => (/^\\(u.{4}|[nrt])$/.test(escape) ? (JSON.parse(`"${escape}"`) as string) : escape.slice(1));
  return oneLine(single?.replaceAll("''", "'") ?? double?.replace(/\\(u[\da-fA-F]{4}|.)/g, unescape) ?? first.replace(/^#.*|\s#(\s.*)?$/, "") + more);
}

function readSkill(folder: string): Catalog[string] | string {
  const file = entries(folder).find((name) => name.toUpperCase() === "SKILL.MD");
  if (!file || !within(folder, join(folder, file)) || !statSync(join(folder, file)).isFile()) return "has no SKILL.md of its own";
  let text: string;
  try {
    text = readText(join(folder, file));
  } catch (error) {
    return `has a SKILL.md that cannot be read as UTF-8 (${(error as Error).message})`;
  }
  const [, front] = /^\s*---[ \t]*\n([^]*?)^(?:---|\.\.\.)[ \t]*$/m.exec(text.replace(/^(?!\s*---)[^]*/, "")) ?? [];
  if (front === undefined) return "has a SKILL.md with no front matter between two lines of --- at its top";
  // The worker would refuse to load it.
  if (/^(name|description)[ \t]*:[^]*^\1[ \t]*:/m.test(front)) return "sets its name or description twice";
  const [name, description] = [field(front, "name"), field(front, "description")];
  if (!/^[a-z\d]+(-[a-z\d]+)*$/.test(name) || name.length > 64) return "needs a name of at most 64 lower-case letters, digits and single hyphens";
  if (name !== basename(folder)) return `is named "${name}", which is not its folder's name`;
  return description && description.length <= 1024 ? { name, description } : "needs a description of 1 to 1,024 characters";
}

/** Reads the skills in a directory, and has them ship. */
export function readSkills(dir: string, diagnostics: Diagnostic[]): Catalog {
  const catalog: Catalog = {};
  thePackage().building?.skillDirs.push(packagePath(dir));
  for (const folder of entries(dir).map((name) => join(dir, name))) {
    if (!within(dir, folder)) {
      diagnostics.push(badLink(folder));
    } else if (statSync(folder).isDirectory()) {
      const skill = readSkill(folder);
      if (typeof skill === "string") diagnostics.push({ code: "skill.invalid", message: `the skill ${packagePath(folder)} ${skill}` });
      else ship(folder, diagnostics);
      if (typeof skill !== "string") catalog[skill.name] = skill;
    }
  }
  return catalog;
}

/** A capability with the skills in a directory of the package, each at `<name>/SKILL.md`. */
export function skills(dir: string, options?: { id?: string }): Capability & { diagnostics: readonly Diagnostic[] } {
  checkArity("skills()", arguments, 2);
  const misnamed = namingProblem("skills()", options);
  if (misnamed) throw new SkillsError("skills.invalid-options", misnamed);
  const { root, workspace } = thePackage();
  const [path, exists] = [resolve(root, dir), directory(dir) !== undefined];
  // A directory with no good skill ships no file, so a run does not find it.
  if (!exists && !workspace) throw new SkillsError("skills.missing", `the package has no directory ${dir} that can ship; give a path from its root, with no hidden folder`);
  const diagnostics: Diagnostic[] = [];
  const catalog = exists ? readSkills(path, diagnostics) : {};
  warn(diagnostics);
  // The root's own name differs between the build and a run.
  const id = options?.id ?? (packagePath(path) === "." ? "skills" : basename(path));
  return Object.freeze({ id, skills: catalog, directory: packagePath(path), diagnostics });
}
