// Small checks of what authors pass, who may not be using TypeScript.

import { isObject } from "../check.js";
import { toJson } from "../json.js";

export { isObject };

/** Whether `value` is a string that is not blank. */
export function isText(value: unknown): value is string {
  return typeof value === "string" && value.trim() !== "";
}

/** The keys of `object` that are set, and are not among `known`. */
export function unknownKeys(object: object, known: string): string[] {
  const names = known.split(" ");
  return Object.entries(object).flatMap(([key, value]) => (value === undefined || names.includes(key) ? [] : [key]));
}

/** What is wrong with the `{ id }` that names a built-in capability, if anything. */
export function namingProblem(owner: string, naming: unknown): string | undefined {
  const given = naming ?? {};
  if (!isObject(given)) return `the second argument of ${owner} must be an object, { id }`;
  return unknownKeys(given, "id").map((key) => `the second argument of ${owner} has no option "${key}"; it takes only id`)[0];
}

/** The names that occur more than once. */
export function repeated(names: readonly string[]): string[] {
  return [...new Set(names.filter((name, i) => names.indexOf(name) !== i))];
}

/** A deeply frozen copy made through JSON. */
export function frozen<T>(value: T): T {
  return JSON.parse(toJson("the definition", value), (_key, part: unknown) => Object.freeze(part)) as T;
}

/** Whether two values give the same JSON, whatever the order of their keys. */
export function same(a: unknown, b: unknown): boolean {
  const sorted = (_key: string, value: unknown): unknown =>
    typeof value === "object" && value && !Array.isArray(value) ? Object.fromEntries(Object.entries(value).sort(([x], [y]) => (x < y ? -1 : 1))) : value;
  return JSON.stringify(a, sorted) === JSON.stringify(b, sorted);
}
