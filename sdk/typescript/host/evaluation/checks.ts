// Runs a case's checks over a run that has ended. A rubric only gets ready for its judge here.

import { posix } from "node:path";
import { inspect } from "node:util";
import type { EvalChecks, EvalFiles, EvalRun } from "../../src/evaluation.js";
import { toJson } from "../../src/json.js";
import type { Case } from "./cases.js";

/** The JSON of a CaseFiles. */
interface KeptFiles {
  files?: { path: string; content?: string; omitted?: string }[];
  truncated?: boolean;
}

/** What the command knows of a run. */
export interface CheckRequest {
  name: string;
  run: Omit<EvalRun, "files">;
  /** Null if the run published none. */
  files: KeptFiles | null;
}

type Verdict = { passed: boolean; reason?: string } | { rubric: string; minScore: number; judged: string };

const MAX_REASON = 2000;

/** The directories that worker/internal/casefiles leaves out. */
const SKIPPED = [".git", "node_modules"];

/** An error's message, and the place in the author's files where it was thrown. */
export function explain(thrown: unknown): string {
  if (!(thrown instanceof Error)) return `it threw ${inspect(thrown).slice(0, MAX_REASON)}`;
  const [, frames = ""] = (thrown.stack ?? "").split(`${process.cwd()}/evals/`);
  const place = /^(.+:\d+):\d+\)?(\n|$)/.exec(frames)?.[1];
  return thrown.message.trim().slice(0, MAX_REASON) + (place ? ` (evals/${place})` : "");
}

function filesOf(kept: KeptFiles | null): EvalFiles {
  const byPath = new Map(kept?.files?.map((file) => [file.path, file]));
  // A check must not conclude that a file is missing where it merely was not kept.
  function requireAll(): void {
    if (!kept) throw new Error("the run's files were not kept; its log says why");
    if (kept.truncated) throw new Error("the run left too many files for all of them to be listed");
  }
  function has(path: string): boolean {
    const name = posix.join(path, ".");
    if (posix.isAbsolute(name) || name.split("/")[0] === "..") throw new Error(`${path} is not a path within the workspace; name it from the workspace's top, as in "out/report.md"`);
    if (byPath.has(name) || [...byPath.keys()].some((file) => name === "." || file.startsWith(`${name}/`))) return true;
    const skipped = name.split("/").find((part) => SKIPPED.includes(part));
    if (skipped) throw new Error(`nothing is known of ${path}, as ${skipped} is not kept; have the workflow return what the check needs`);
    requireAll();
    return false;
  }
  function bytes(path: string): Buffer {
    if (!has(path)) throw new Error(`the run left no file ${path}`);
    const file = byPath.get(posix.join(path, "."));
    if (!file) throw new Error(`${path} is a directory; paths() lists its files`);
    const { content = "", omitted } = file;
    if (omitted) throw new Error(`the content of ${path} was not kept: ${omitted}`);
    return Buffer.from(content, "base64");
  }
  function paths(): string[] {
    requireAll();
    return [...byPath.keys()].sort();
  }
  return { paths, has, bytes, text: (path) => bytes(path).toString(), json: (path): unknown => JSON.parse(bytes(path).toString().replace(/^\uFEFF/, "")) };
}

async function verdictOf(check: EvalChecks<unknown, unknown>[string], run: EvalRun<unknown, unknown>): Promise<Verdict> {
  if (typeof check !== "function") {
    const judged = check.of ? await check.of(run) : run.output;
    if (judged === undefined) return { passed: false, reason: "its function `of` returned nothing to judge" };
    return { rubric: check.rubric, minScore: check.minScore ?? 4, judged: toJson("what is judged", judged) };
  }
  const returned: unknown = await check(run);
  if (typeof returned === "boolean") return { passed: returned };
  // `output.items?.includes("a")` gives undefined where there are no items, which must not count as a pass.
  return { passed: false, reason: `it returned ${inspect(returned).slice(0, MAX_REASON)}, and a check passes only by returning true` };
}

/** Gives each check's verdict, with its name. */
export async function runChecks({ checks }: Case, request: CheckRequest): Promise<object[]> {
  const files = filesOf(request.files);
  const verdicts = [];
  for (const [name, check] of Object.entries(checks)) {
    // Each has a copy, so that one which sorts a list changes nothing for the next.
    const verdict = await verdictOf(check, { ...structuredClone(request.run), files }).catch((thrown: unknown) => ({ passed: false, reason: explain(thrown) }));
    verdicts.push({ name, ...verdict });
  }
  return verdicts;
}
