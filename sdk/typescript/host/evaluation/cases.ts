// Reads the default export of an evaluation's file, and refuses by name what it cannot honour.

import { anyString, callable, check, checkOptions, invalid, isInstance, isObject, list, text, texts, type Rule } from "../../src/check.js";
import type { EvalCase, EvalChecks, Evaluation } from "../../src/evaluation.js";
import { toJson } from "../../src/json.js";

/** A case, with what it has from its file. */
export interface Case extends EvalCase<unknown, unknown> {
  checks: EvalChecks<unknown, unknown>;
  allowWrites: string[];
}

const literal: Rule = ["an object of names and values", (v) => isObject(v) && !isInstance(v)];
const isContent = (v: unknown): boolean => typeof v === "string" || v instanceof Uint8Array;
const files: Rule = [
  "a directory's path, or an object of paths and their text or bytes",
  (v) => text[1](v) || (literal[1](v) && Object.values(v as object).every(isContent)),
];
const answerValue: Rule = ["a string, or for a multiselect a list of them", (v) => anyString[1](v) || (Array.isArray(v) && v.every(anyString[1]))];
const minScore: Rule = ["2, 3, 4 or 5", (v) => [2, 3, 4, 5].includes(v as number)];
const anything: Rule = ["anything", () => true];

function checkChecks(owner: string, checks: object | undefined): void {
  for (const [name, given] of Object.entries(checks ?? {}) as [string, unknown][]) {
    if (typeof given === "function") continue;
    const what = `the check "${name}" of ${owner}`;
    check(what, given, ["a function, or an object with a rubric", (v) => isObject(v) && "rubric" in v]);
    checkOptions(what, given, { rubric: text, of: callable, minScore });
    check(`the rubric of ${what}`, (given as { rubric: unknown }).rubric, text);
  }
}

function checkCase(given: EvalCase<unknown, unknown>, index: number): void {
  check(`case ${index + 1}`, given, literal);
  check(`the name of case ${index + 1}`, given.name, text);
  const owner = `the case "${given.name}"`;
  checkOptions(owner, given, { name: text, input: anything, files, answers: list, expectError: text, checks: literal });
  checkChecks(owner, given.checks);
  for (const answer of given.answers ?? []) {
    check(`an answer of ${owner}`, answer, literal);
    checkOptions(`an answer of ${owner}`, answer, { key: text, prompt: text, value: answerValue, other: text });
    check(`the value of an answer of ${owner}`, answer.value, answerValue);
  }
}

/** Returns the cases of a file's default export. */
export function readCases(exported: unknown): Case[] {
  if (!isObject(exported) || !Array.isArray(exported.cases) || exported.cases.length === 0) {
    throw invalid("its default export has no cases", 'write `export default { cases: [{ name: "first", input: {} }] }`');
  }
  checkOptions("an evaluation", exported, { cases: list, checks: literal, allowWrites: texts });
  const { cases, checks, allowWrites } = exported as unknown as Evaluation<unknown, unknown>;
  checkChecks("the evaluation", checks);
  cases.forEach(checkCase);
  return cases.map((given) => ({ ...given, checks: { ...(given.expectError ? {} : checks), ...given.checks }, allowWrites: allowWrites ?? [] }));
}

/** What the command must know of a case to start its run. */
export function describeCase({ name, input, files: given, answers, expectError, checks, allowWrites }: Case): object {
  const contents = Object.entries(typeof given === "string" ? {} : (given ?? {}));
  return {
    name, expectError, allowWrites,
    inputJson: input === undefined ? "" : toJson(`the input of the case "${name}"`, input),
    directory: typeof given === "string" ? given : undefined,
    files: contents.map(([path, content]) => ({ path, content: Buffer.from(content).toString("base64") })),
    answers: (answers ?? []).map(({ value, ...rest }) => (typeof value === "string" ? { ...rest, value } : { ...rest, values: value })),
    checks: Object.keys(checks).length,
    judged: Object.values(checks).some((each) => typeof each !== "function"),
  };
}
