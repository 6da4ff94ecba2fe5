import { HostError } from "./errors.js";

/** What an argument must be, in words and as a test. */
export type Rule = readonly [expected: string, holds: (value: unknown) => boolean];

/** Whether `value` is an object and no array. */
export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export const anyString: Rule = ["a string", (v) => typeof v === "string"];
export const text: Rule = ["a string that is not blank", (v) => typeof v === "string" && v.trim() !== ""];
export const texts: Rule = ["a list of names", (v) => Array.isArray(v) && v.every(text[1])];
export const flag: Rule = ["true or false", (v) => typeof v === "boolean"];
export const list: Rule = ["a list", Array.isArray];
export const object: Rule = ["an object", isObject];
export const effects: Rule = ['"write"', (v) => v === "write"];
export const positive: Rule = ["a whole number of at least 1", (v) => Number.isSafeInteger(v) && (v as number) >= 1];
export const callable: Rule = ["a function", (v) => typeof v === "function"];

/** A VALIDATION error, which another try could only repeat. */
export function invalid(message: string, hint?: string): HostError {
  return new HostError("VALIDATION", message, hint === undefined ? { final: true } : { hint, final: true });
}

/** Throws unless `value` keeps the rule. */
export function check(what: string, value: unknown, [expected, holds]: Rule): void {
  if (!holds(value)) throw invalid(`${what} must be ${expected}`);
}

const isGiven = (value: unknown): boolean => value !== undefined && value !== null;

/** Throws on an option that is unknown or breaks its rule. Undefined and null mean "not given". */
export function checkOptions(owner: string, options: unknown, rules: Record<string, Rule>): void {
  if (options === undefined || options === null) return;
  check(`the options of ${owner}`, options, object);
  for (const [name, value] of Object.entries(options)) {
    if (value === undefined) continue;
    const rule = Object.hasOwn(rules, name) ? rules[name] : undefined;
    if (!rule) throw invalid(`${owner} has no option "${name}"`, `its options are ${Object.keys(rules).join(", ")}`);
    if (value !== null) check(`the option "${name}" of ${owner}`, value, rule);
  }
}

/** Whether a function was called by Array's map() or its kin, which add an index and the array. */
function isCallback([item, index, all, ...rest]: unknown[]): boolean {
  if (rest.length > 0) return false;
  return Array.isArray(all) ? typeof index === "number" && Object.is(all[index], item) : all instanceof Set && Object.is(index, item);
}

const lastIndexes = new Map<string, number>();

/** Whether a function was called by Array.from(), which adds only an index. Counting from 0 tells that from an argument. */
function isCounted(owner: string, [, index, ...rest]: unknown[]): boolean {
  if (rest.length > 0 || (index !== 0 && index !== (lastIndexes.get(owner) ?? -1) + 1)) return false;
  lastIndexes.set(owner, index);
  return true;
}

/** Whether a class made an object. Not a comparison with Object.prototype: a test runner may give a test globals of its own. */
export const isInstance = (value: object): boolean => Object.getPrototypeOf(Object.getPrototypeOf(value) ?? value) !== null;

/** The names of the options that are set, if `value` is an object literal. */
function optionsIn(value: unknown): string[] | undefined {
  if (!isObject(value) || isInstance(value)) return undefined;
  return Object.keys(value).filter((name) => isGiven(value[name]));
}

/** Names the first argument that a call would leave unread, if it has one. It reads `count` of them. */
export function extraArgument(owner: string, given: ArrayLike<unknown>, count: number): string | undefined {
  const all = Array.from(given);
  const position = all.findIndex((value, i) => i >= count && isGiven(value) && optionsIn(value)?.length !== 0);
  if (position < 0 || isCallback(all) || isCounted(owner, all)) return undefined;
  const takes = `takes ${count === 0 ? "no arguments" : count === 1 ? "one argument" : `${count} arguments`}`;
  const names = optionsIn(all[position]) ?? [];
  if (names.length > 0) return `${owner} has no option ${names.map((name) => `"${name}"`).join(" or ")}: it ${takes}`;
  return `${owner} ${takes}, and would ignore argument ${position + 1}`;
}

/** Throws if a call has more than `count` arguments. */
export function checkArity(owner: string, given: ArrayLike<unknown>, count: number, hint = "leave it out"): void {
  const problem = extraArgument(owner, given, count);
  if (problem !== undefined) throw invalid(problem, hint);
}
