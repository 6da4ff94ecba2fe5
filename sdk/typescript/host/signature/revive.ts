// Turns the parts of an input that its schema marks into Dates, Sets, Maps and bigints.
// It refuses nothing: a value that does not fit, or that may be meant as it is, stays.

import { isObject } from "../../src/check.js";
import { exactNumbers, type Holder } from "../../src/digits.js";
import { REVIVE, type SchemaNode } from "./node.js";

const MAX_DEPTH = 500;
const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?$/i;

function dateOf(value: unknown): Date | undefined {
  const [text, day, zone] = (typeof value === "string" && ISO_TIME.exec(value)) || [];
  if (!text || !day) return undefined;
  // A time with no zone must not depend on the worker's, and 30 February must not become a day in March.
  const date = new Date(zone || text === day ? text : `${text}Z`);
  return !Number.isNaN(date.getTime()) && new Date(day).getUTCDate() === Number(day.slice(8)) ? date : undefined;
}

/** `digits` are those of a number that JavaScript has rounded. */
function bigintOf(value: unknown, digits: string | undefined): bigint | undefined {
  const text = typeof value === "number" ? (digits ?? String(value)) : value;
  return typeof text === "string" && /^-?\d+$/.test(text) ? BigInt(text) : undefined;
}

function hasType(node: SchemaNode, value: unknown): boolean {
  const kind = value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
  const types = [node.type ?? kind].flat();
  return types.includes(kind) || (types.includes("integer") && Number.isInteger(value));
}

function isListed(node: SchemaNode, value: unknown): boolean {
  return ("const" in node ? [node["const"]] : (node.enum ?? [value])).includes(value);
}

/** Whether a value may be meant for a branch. It looks at an object's tags, and no deeper. */
function mayFit(node: SchemaNode, value: unknown): boolean {
  if (!hasType(node, value) || !isListed(node, value) || "not" in node) return false;
  return !isObject(value) || Object.entries(node.properties ?? {}).every(([key, part]) => !Object.hasOwn(value, key) || isListed(part, value[key]));
}

function memberOf(node: SchemaNode, key: string | number): SchemaNode | boolean | undefined {
  if (typeof key === "number") return node.prefixItems?.[key] ?? node.items;
  return node.properties && Object.hasOwn(node.properties, key) ? node.properties[key] : node.additionalProperties;
}

/** Returns `input`, changed in place. `json` is its text. */
export function revive(root: SchemaNode, input: unknown, json: string): unknown {
  const expanded = new Map<SchemaNode, SchemaNode[]>();

  // The branches of a schema, with its references followed.
  function branchesOf(node: SchemaNode): SchemaNode[] {
    let branches = expanded.get(node);
    if (branches) return branches;
    const target = node.$ref?.split("/").slice(1).reduce((at, key) => (at[key.replaceAll("~1", "/").replaceAll("~0", "~")] ?? {}) as SchemaNode, root);
    const parts = target ? [target] : node.type ? undefined : (node.anyOf ?? node.oneOf ?? node.allOf);
    branches = parts ? [...new Set(parts.flatMap(branchesOf))] : [node];
    expanded.set(node, branches);
    return branches;
  }

  function visit(nodes: SchemaNode[], value: unknown, digits: string | undefined, depth: number): unknown {
    let branches = [...new Set(nodes.flatMap(branchesOf))];
    if (branches.length > 1) {
      branches = branches.filter((branch) => mayFit(branch, value));
      const whole = isObject(value) ? branches.filter(({ required = [] }) => required.every((key) => Object.hasOwn(value, key))) : [];
      if (whole.length > 0) branches = whole;
    }
    const kinds = new Set(branches.map((branch) => branch[REVIVE]));
    const kind = kinds.size === 1 ? branches[0]?.[REVIVE] : undefined;
    if (typeof value !== "object" || value === null) {
      if (kinds.has(undefined)) return value;
      return (kinds.has("Date") ? dateOf(value) : undefined) ?? (kinds.has("bigint") ? bigintOf(value, digits) : undefined) ?? value;
    }
    if (depth >= MAX_DEPTH) return value;
    const holder = value as Holder;
    for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
      const members = branches.map((branch) => memberOf(branch, key)).filter((member) => typeof member === "object");
      if (members.length > 0) holder[key] = visit(members, holder[key], exactNumbers.get(value)?.get(key), depth + 1);
    }
    if (Array.isArray(value)) return kind === "Set" ? new Set(value) : value;
    return kind === "Map" ? new Map(Object.entries(value)) : value;
  }

  return visit([root], input, json.trim(), 0);
}
