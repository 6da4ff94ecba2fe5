import { check, checkArity, isInstance, isObject, type Rule } from "./check.js";
import { HostError } from "./errors.js";
import { currentHost } from "./host.js";
import type { TagValue } from "./types.js";

const MAX_TAGS = 32;

const NAME: Rule = ['1 to 64 letters, digits, "_", ".", ":", "/" and "-"', (v) => typeof v === "string" && /^[\p{L}\p{N}_][\p{L}\p{N}_.:/-]{0,63}$/u.test(v)];

// A number that JavaScript has rounded would tag the run with another's ID.
const isExact = (v: unknown): boolean => typeof v === "number" && Math.abs(v) <= Number.MAX_SAFE_INTEGER;

const VALUE: Rule = [
  "one line of 1 to 256 characters, a number below 2^53, true or false",
  (v) => (isExact(v) || ["string", "bigint", "boolean"].includes(typeof v)) && /^\P{Cc}{1,256}$/u.test(String(v).trim()),
];

/** Gives the run tags that it can be found by, over any of the same names. Children that it starts from now on inherit them. */
export function tag(name: string, value: TagValue): void;
export function tag(tags: Readonly<Record<string, TagValue>>): void;
export function tag(first: string | Readonly<Record<string, TagValue>>, second?: TagValue): void {
  const several = isObject(first) && !isInstance(first);
  checkArity("tag()", arguments, several ? 1 : 2);
  const pairs = several ? Object.entries(first) : [[first as string, second] as const];
  for (const [name, value] of pairs) {
    check("the name of a tag", name, NAME);
    check(`the value of the tag "${name}"`, value, VALUE);
  }
  const host = currentHost("tag()");
  if (new Set([...host.tags.keys(), ...pairs.map(([name]) => name)]).size > MAX_TAGS) {
    throw new HostError("LIMIT_EXCEEDED", `a run has at most ${MAX_TAGS} tags`, { hint: "tag only what you will search by" });
  }
  for (const [name, value] of pairs) {
    const text = String(value).trim();
    host.tags.set(name, text);
    host.tag(name, text);
  }
}
