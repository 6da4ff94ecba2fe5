import { statSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { checkArity } from "../check.js";
import { SkillsError, type Diagnostic } from "./errors.js";
import { badLink, directory, entries, packagePath, ship, thePackage, warn, within } from "./files.js";
import { field, readDocument, shortened, skillFile } from "./frontmatter.js";
import type { Capability } from "./types.js";
import { namingProblem } from "./values.js";

type Catalog = NonNullable<Capability["skills"]>;

function readSkill(folder: string): Catalog[string] | string {
  const file = skillFile(folder);
  if (!file) return "has no SKILL.md of its own";
  const doc = readDocument(file);
  if (typeof doc === "string") return `has a SKILL.md that ${doc}`;
  if (doc.front === undefined) return "has a SKILL.md with no front matter between two lines of --- at its top";
  // Published skills often have a title as their name, so the folder's counts.
  const [name, description] = [basename(folder), field(doc.front, "description")];
  if (!/^[a-z\d]+(-[a-z\d]+)*$/.test(name) || name.length > 64) return "needs a name of at most 64 lower-case letters, digits and single hyphens, as its folder's";
  return description ? { name, description: shortened(description) } : "needs a description";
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
