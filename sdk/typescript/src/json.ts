// The one way in which a program's values become JSON, and JSON becomes values.
//
// JSON.stringify writes {} for a Set or a Map, throws on a bigint, and overflows
// its stack long before the depth that Trestle allows.

import { invalid } from "./check.js";
import { exactNumbers, noteExactNumbers, type Holder } from "./digits.js";

const MAX_DEPTH = 10_000;
const BATCH = 4096;
const MAX_PLAIN_DEPTH = 100;

// Not instanceof: a test runner may give a test globals of its own.
const classOf = (value: unknown): string => Object.prototype.toString.call(value).slice(8, -1);

function base64(bytes: Uint8Array): string {
  const { Buffer } = globalThis as unknown as { Buffer?: { from(bytes: Uint8Array): { toString(encoding: string): string } } };
  if (!Buffer) return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")); // The client also runs in browsers.
  return Buffer.from(bytes).toString("base64");
}

function objectOfMap(map: Map<unknown, unknown>): Holder {
  const object = Object.create(null) as Holder;
  for (const [key, value] of map) {
    if (Object(key) === key || typeof key === "symbol") throw new Error("a key of a Map is an object or a symbol; use strings, or give [...map]");
    const name = String(key);
    if (name in object) throw new Error(`two keys of a Map are both written "${name}"`);
    object[name] = value;
  }
  return object;
}

function objectOfError(error: Error): Holder {
  const { name, message, cause, errors } = error as AggregateError;
  return { name, message, cause, errors, ...(error as object) };
}

/** What stands for a value in JSON. Its members are left as they are. */
function simplified(given: unknown, key: string | number): unknown {
  if (typeof given !== "bigint" && (typeof given !== "object" || given === null)) return given;
  // A Buffer's own toJSON lists its bytes as numbers.
  const toJSON = ArrayBuffer.isView(given) ? undefined : (given as { toJSON?: unknown }).toJSON;
  const value: unknown = typeof toJSON === "function" ? toJSON.call(given, String(key)) : given;
  switch (classOf(value)) {
    case "BigInt":
      return String(value);
    case "Set":
      return [...(value as Set<unknown>)];
    case "Map":
      return objectOfMap(value as Map<unknown, unknown>);
    case "ArrayBuffer":
    case "SharedArrayBuffer":
      return base64(new Uint8Array(value as ArrayBuffer));
    case "Uint8Array":
    case "Uint8ClampedArray":
    case "DataView": {
      const { buffer, byteOffset, byteLength } = value as DataView;
      return base64(new Uint8Array(buffer, byteOffset, byteLength));
    }
    case "Error":
    case "DOMException":
      return objectOfError(value as Error);
    case "Headers":
      return Object.fromEntries([...(value as Iterable<[string]>)].map(([name]) => [name, (value as Headers).get(name)]));
    case "URLSearchParams":
      return (value as URLSearchParams).toString();
    case "Number":
    case "String":
    case "Boolean":
      return (value as object).valueOf();
  }
  return ArrayBuffer.isView(value) ? Array.from(value as Float64Array) : value;
}

const REMEDIES: [kinds: RegExp, remedy: string][] = [
  [/Promise$/, "await it"],
  [/Async/, "collect its items in an array"],
  [/Iterator|Generator/, "spread it into an array"], // Writing one would use it up, and might never end.
  [/^(Blob|File|Request|Response)$/, "await its text() or arrayBuffer()"],
  [/^RegExp$/, "give its source"],
];

/** Throws for an object of a special kind, such as a Promise, that keeps its contents where JSON cannot see them. */
function refuseOpaque(value: object, keys: string[], path: () => string): void {
  const kind = classOf(value);
  if (kind === "Object" || (keys.length > 0 && kind !== "Promise")) return;
  const remedy = REMEDIES.find(([kinds]) => kinds.test(kind))?.[1] ?? "give the data in it, or leave it out";
  throw new Error(`the ${kind}${path()} has no JSON form; ${remedy}`);
}

/** An object or an array that is being written. */
interface Frame {
  /** What the program gave, before it was simplified. */
  given: unknown;
  holder: Holder;
  /** Undefined for an array. */
  keys: string[] | undefined;
  length: number;
  next: number;
  separator: string;
}

/** Says where the innermost frame's current member lies. */
function pathOf(frames: Frame[]): string {
  const path = frames.map(({ keys, next }) => (keys ? `.${keys[next - 1] ?? ""}` : `[${next - 1}]`)).join("");
  return path && ` at ${path.replace(/^\./, "").slice(-200)}`;
}

/** If `isLenient`, an opaque object is written as {}. */
function encode(root: unknown, isLenient: boolean): string {
  const frames: Frame[] = [];
  const ancestors = new Set<unknown>();

  // Returns all the text of a scalar, the opening bracket of anything else, or undefined for what JSON leaves out.
  function begin(holder: Holder, key: string | number): string | undefined {
    const given = holder[key];
    const exact = typeof given === "number" ? exactNumbers.get(holder)?.get(key) : undefined;
    if (exact !== undefined && Number(exact) === given) return exact;
    const value = simplified(given, key);
    if (typeof value === "function") return undefined;
    const isRaw = (JSON as { isRawJSON?: (value: unknown) => boolean }).isRawJSON?.(value) ?? false;
    if (typeof value !== "object" || value === null || isRaw) return JSON.stringify(value);
    if (ancestors.has(given)) throw new Error(`it is circular at the key "${key}"`);
    if (frames.length >= MAX_DEPTH) throw new Error("it is nested over 10,000 deep");
    ancestors.add(given);
    const keys = Array.isArray(value) ? undefined : Object.keys(value);
    if (keys && !isLenient) refuseOpaque(value, keys, () => pathOf(frames));
    frames.push({ given, holder: value as Holder, keys, length: (keys ?? (value as unknown[])).length, next: 0, separator: "" });
    return keys ? "{" : "[";
  }

  const first = begin({ "": root }, "");
  if (first === undefined) throw new Error(`it is ${root === undefined ? "undefined" : `a ${typeof root}`}`);
  // Pieces are joined in batches, since a string built by += takes many times its size in memory.
  const batches: string[] = [];
  const pieces = [first];
  for (let frame = frames.at(-1); frame; frame = frames.at(-1)) {
    if (pieces.length >= BATCH) batches.push(pieces.splice(0).join(""));
    if (frame.next === frame.length) {
      pieces.push(frame.keys ? "}" : "]");
      ancestors.delete(frames.pop()?.given);
      continue;
    }
    const key = frame.keys?.[frame.next] ?? frame.next;
    frame.next++;
    const text = begin(frame.holder, key);
    if (frame.keys && text === undefined) continue;
    pieces.push(frame.separator + (frame.keys ? `${JSON.stringify(key)}:` : "") + (text ?? "null"));
    frame.separator = ",";
  }
  return [...batches, ...pieces].join("");
}

/** Whether JSON.stringify, which is several times faster than encode, would write the same. */
function isPlain(value: unknown, depth = 0): boolean {
  if (typeof value !== "object") return typeof value !== "bigint" && (depth > 0 || typeof value === "string");
  if (value === null) return true;
  const prototype: unknown = Object.getPrototypeOf(value);
  if (prototype === Date.prototype) return !Object.hasOwn(value, "toJSON");
  if (depth >= MAX_PLAIN_DEPTH || "toJSON" in value || exactNumbers.has(value)) return false;
  if (prototype === Array.prototype) return (value as unknown[]).every((item) => typeof item === "number" || isPlain(item, depth + 1));
  if (prototype !== Object.prototype) return false;
  for (const key in value) if (!isPlain((value as Holder)[key], depth + 1)) return false;
  return true;
}

/** JSON text, and whether every number in it is known to be as JavaScript writes it. */
export interface Written {
  json: string;
  isPlain: boolean;
}

/** Is toJson, for a caller that will read the text back. */
export function write(what: string, value: unknown): Written {
  try {
    return isPlain(value) ? { json: JSON.stringify(value), isPlain: true } : { json: encode(value, false), isPlain: false };
  } catch (error) {
    const problem = error instanceof Error ? error.message : "a getter or its toJSON threw";
    throw invalid(`${what} cannot be written as JSON: ${problem}`, "use only plain data, such as objects, arrays, strings and numbers");
  }
}

/**
 * `value` as JSON text, in which a Set is an array, a Map an object, a bigint a string of
 * digits, bytes are base64, and an Error has its name and message. `what` names it in a refusal.
 */
export function toJson(what: string, value: unknown): string {
  return write(what, value).json;
}

/**
 * Parses JSON. A number that has to be rounded gets its digits back from toJson, if it is still in
 * its object or array. `written` saves the search for such numbers, if that is where the text came from.
 */
export function fromJson(json: string, written?: Written): unknown {
  const value: unknown = JSON.parse(json);
  const isKnown = written?.isPlain === true && written.json === json;
  if (!isKnown) noteExactNumbers(json, value);
  return value;
}

/** A copy made through JSON. */
export function copyOf<T>(value: T): T {
  if (value === undefined) return value;
  const written = write("the value", value);
  return fromJson(written.json, written) as T;
}

/** Is copyOf, but an opaque object becomes {}, for where there is nobody to hear a refusal. */
export function lenientCopyOf(value: unknown): unknown {
  return fromJson(encode(value, true));
}
