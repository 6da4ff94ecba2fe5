// Writes a Zod schema as JSON Schema twice: once to show, and once for the runner to check an input with.
//
// Zod's own JSON Schema refuses much that Zod accepts, such as "5" for z.coerce.number() or
// " a@b.c" after trim(). So the runner's keeps only the rules that are known to hold in both.

import { isDeepStrictEqual } from "node:util";
import { REVIVE, wire, type SchemaNode } from "./node.js";

/** What is read of Zod's definition of a schema, or of a check. */
interface Def {
  type?: string;
  check?: string;
  format?: string;
  pattern?: RegExp;
  coerce?: boolean;
  mode?: string;
  defaultValue?: unknown;
  checks?: Zod[];
  values?: unknown[];
  shape?: Record<string, Zod>;
  options?: Zod[];
  items?: Zod[];
  innerType?: Zod;
  in?: Zod;
  keyType?: Zod;
  valueType?: Zod;
}

type Override = (context: { zodSchema: Zod; jsonSchema: SchemaNode }) => void;
type Side = "input" | "output";

export interface Zod {
  _zod: { def: Def; innerType?: Zod; optin?: string };
  "~standard": { jsonSchema: Record<Side, (options: { target: string; libraryOptions: { unrepresentable: "any"; override: Override } }) => SchemaNode> };
}

/** Whether a validator is Zod's, from a release that writes JSON Schema. */
export function isZod(schema: unknown): schema is Zod {
  const candidate = schema as Partial<Zod>;
  return candidate._zod !== undefined && candidate["~standard"]?.jsonSchema !== undefined;
}

function convert(schema: Zod, side: Side, adjust: (def: Def, json: SchemaNode) => void): SchemaNode {
  const override: Override = ({ zodSchema, jsonSchema }) => adjust(zodSchema._zod.def, jsonSchema);
  return { ...schema["~standard"].jsonSchema[side]({ target: "draft-2020-12", libraryOptions: { unrepresentable: "any", override } }) };
}

function drop(json: SchemaNode, keywords: string[]): void {
  for (const keyword of keywords) Reflect.deleteProperty(json, keyword);
}

const isPreprocess = (def: Def): boolean => def.type === "pipe" && def.in?._zod.def.type === "transform";

/** Whether a default is plain JSON that is the same each time. One such as a new ID would make each build a new version. */
function isFixed(def: Def): boolean {
  const first = def.defaultValue;
  for (const began = Date.now(); Date.now() === began; ); // It may be the time.
  return !(first instanceof Date || first instanceof Set || first instanceof Map) && isDeepStrictEqual(first, def.defaultValue);
}

/** The schema as people see it. With `revives`, it marks what the program gets as a Date, a Set, a Map or a bigint. */
export function shownSchema(schema: Zod, side: Side, revives: boolean, outer: Zod[] = []): SchemaNode {
  // Zod does not look inside a Set or a Map. What is inside is converted alone, where its references would lead nowhere.
  const inside = (member: Zod | undefined): SchemaNode => {
    const json = member && !outer.includes(member) ? shownSchema(member, side, revives, [...outer, member]) : {};
    drop(json, ["$schema"]);
    return JSON.stringify(json).includes('"$ref":') ? {} : json;
  };
  return convert(schema, side, (def, json) => {
    if (def.type === "date") Object.assign(json, wire.date(revives && !def.coerce));
    if (def.type === "bigint") Object.assign(json, wire.bigint(revives));
    if (def.type === "set") Object.assign(json, wire.set(inside(def.valueType), revives));
    if (def.type === "map") Object.assign(json, wire.map(inside(def.valueType), revives));
    if (def.type === "default" && !isFixed(def)) drop(json, ["default"]);
    if (isPreprocess(def)) {
      // Its function is written for the JSON as it came.
      const unmarked: unknown = JSON.parse(JSON.stringify(json, (key, part: unknown) => (key === REVIVE ? undefined : part)));
      drop(json, [REVIVE]);
      Object.assign(json, unmarked);
    }
  });
}

const VALUE_TYPES = "string number boolean null never enum literal template_literal object array tuple record date bigint set map".split(" ");
const WRAPPER_TYPES = "union intersection optional nullable nonoptional default prefault readonly lazy pipe".split(" ");
/** Formats whose pattern is the very thing that Zod tests. */
const PATTERN_FORMATS = "regex email guid uuid nanoid cuid cuid2 ulid xid ksuid datetime date time duration ipv4 e164 starts_with ends_with".split(" ");
const PATTERNS = ["pattern", "format", "allOf"];
const BOUNDS = "minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum multipleOf".split(" ");

/** Whether Zod is known to refuse a schema's value if it is missing. */
function isRequired(schema: Zod | undefined): boolean {
  if (!schema) return false;
  const { type = "", coerce, values, options = [], innerType, in: first } = schema._zod.def;
  if (type === "union") return options.every(isRequired);
  if (type === "pipe") return isRequired(first);
  if (type === "lazy") return isRequired(schema._zod.innerType);
  if (type === "nullable" || type === "readonly") return isRequired(innerType);
  return VALUE_TYPES.includes(type) && !coerce && !values?.includes(undefined);
}

function loosenChecks(def: Def, json: SchemaNode): void {
  const checks = [def, ...(def.checks ?? []).map((check) => check._zod.def)];
  // These change the value before the next check sees it.
  if (checks.some(({ check, format }) => check === "overwrite" || format === "url")) {
    drop(json, [...BOUNDS, "minItems", "maxItems", ...(def.type === "string" ? PATTERNS : [])]);
    if (def.format === "url") Object.assign(json, { format: "uri", pattern: ":" });
  } else if (def.type === "string" && checks.some(({ format, pattern }) => format && (!PATTERN_FORMATS.includes(format) || /[^g]/.test(pattern?.flags ?? "")))) {
    drop(json, PATTERNS);
  }
  if (def.type === "number") drop(json, ["allOf", ...(Number.isInteger(json["multipleOf"]) ? [] : ["multipleOf"])]);
}

function loosen(def: Def, json: SchemaNode): void {
  const { type = "", shape = {}, items = [], values = [] } = def;
  const isKnown = VALUE_TYPES.includes(type) || WRAPPER_TYPES.includes(type);
  if (!isKnown || def.coerce || isPreprocess(def) || values.some((value) => value === undefined || typeof value === "bigint")) {
    drop(json, Object.keys(json));
    return;
  }
  drop(json, ["description", "title", "examples", "default"]);
  loosenChecks(def, json);
  if (type === "date") json.type = "string";
  if (type === "bigint") json.type = ["string", "integer"];
  if (type === "set") json.type = "array";
  if (type === "map") json.type = "object";
  if (type === "object") json.required = (json.required ?? []).filter((key) => isRequired(shape[key]));
  if (type === "tuple") json["minItems"] = items.map(isRequired).lastIndexOf(true) + 1;
  if (type === "record") {
    if (!isRequired(def.valueType)) drop(json, ["required"]);
    if (def.keyType?._zod.def.type !== "string" && !json.required) drop(json, ["propertyNames"]);
    if (def.keyType?._zod.def.type !== "string" && def.keyType?._zod.def.type !== "enum") drop(json, ["propertyNames", "required"]);
    if (def.mode === "loose") drop(json, ["propertyNames", "patternProperties", "additionalProperties"]);
  }
  if (json.oneOf) {
    json.anyOf = json.oneOf; // Loosened branches may overlap.
    drop(json, ["oneOf"]);
  }
}

/** The schema that the runner checks an input with. */
export function doorSchema(schema: Zod): SchemaNode {
  const types = new Set<unknown>();
  const door = convert(schema, "input", (def, json) => {
    types.add(def.type);
    loosen(def, json);
  });
  // In an intersection, a key that one side refuses may belong to the other.
  const closesKeys = (key: string, part: unknown): boolean => key === "propertyNames" || (key === "additionalProperties" && part === false);
  return types.has("intersection") ? (JSON.parse(JSON.stringify(door, (key, part: unknown) => (closesKeys(key, part) ? undefined : part))) as SchemaNode) : door;
}

/** Whether a schema has a default or is optional as a whole. */
export function takesUndefined(schema: Zod): boolean {
  return schema._zod.optin !== undefined;
}
