// Reads the Markdown files of skills, and of a plugin's commands and agents.

import { statSync } from "node:fs";
import { join } from "node:path";
import { entries, readText, within } from "./files.js";

const MAX_DESCRIPTION = 1024;

/** A Markdown file. `front` is undefined if it has no front matter. */
export interface Document {
  front: string | undefined;
  body: string;
}

/** One field of YAML front matter, as its author meant it: a plain one may hold a colon or "#12", and wrap with no indent. */
export function field(front: string | undefined, name: string): string {
  const [, first = "", more = ""] = new RegExp(`^["']?${name}["']?[ \\t]*:[ \\t]*(.*)((?:\\n(?!#|[^\\s:]+[ \\t]*:).*)*)`, "im").exec(front ?? "") ?? [];
  const oneLine = (text: string): string => text.replace(/\s+/g, " ").trim();
  if (/^[|>][+\-\d]*[ \t]*(#.*)?$/.test(first)) return oneLine(more);
  const text = oneLine(first + more);
  const [, single] = /^'((?:[^']|'')*)'( #.*)?$/.exec(text) ?? [];
  const [, double] = /^"((?:[^"\\]|\\.)*)"( #.*)?$/.exec(text) ?? [];
  const unescape = (escape: string): string => (/^\\(u.{4}|[nrt])$/.test(escape) ? (JSON.parse(`"${escape}"`) as string) : escape.slice(1));
  return oneLine(single?.replaceAll("''", "'") ?? double?.replace(/\\(u[\da-fA-F]{4}|.)/g, unescape) ?? first.replace(/^#.*|\s#(\s.*)?$/, "") + more);
}

/** Reads a file, or says what is wrong with it. */
export function readDocument(file: string): Document | string {
  let text: string;
  try {
    text = readText(file);
  } catch (error) {
    return `cannot be read as UTF-8 (${(error as Error).message})`;
  }
  if (!/^\s*---[ \t]*\n/.test(text)) return { front: undefined, body: text };
  const [whole, front] = /^\s*---[ \t]*\n([^]*?)^(?:---|\.\.\.)[ \t]*$/m.exec(text) ?? [];
  if (whole === undefined || front === undefined) return "has no front matter between two lines of --- at its top";
  // The worker would refuse to load it.
  if (/^(name|description)[ \t]*:[^]*^\1[ \t]*:/m.test(front)) return "sets its name or description twice";
  return { front, body: text.slice(whole.length) };
}

/** The path of a folder's own SKILL.md, in any case. */
export function skillFile(folder: string): string | undefined {
  const name = entries(folder).find((entry) => entry.toUpperCase() === "SKILL.MD");
  const file = join(folder, name ?? "");
  return name && within(folder, file) && statSync(file).isFile() ? file : undefined;
}

/** A description, cut to the characters that the Agent Skills format allows. */
export function shortened(description: string): string {
  const characters = Array.from(description);
  return characters.length > MAX_DESCRIPTION ? `${characters.slice(0, MAX_DESCRIPTION - 1).join("")}…` : description;
}
