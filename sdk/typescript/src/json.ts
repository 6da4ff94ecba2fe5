// The one way in which a program's values become JSON, and JSON becomes values.
//
// JSON.stringify writes {} for a Set or a Map, throws on a bigint, and overflows
// its stack long before the depth that Trestle allows.

import { invalid } from "./check.js";

const MAX_DEPTH = 10_000;
const BATCH = 4096;

type Holder = Record<string | number, unknown>;

// For each object or array from fromJson, the text of those of its numbers that a double
// cannot hold. It is a global, since the host and each entry of the SDK have a copy of this module.
const EXACT = Symbol.for("trestle.numbers.v1");
const exactNumbers = ((globalThis as { [EXACT]?: WeakMap<object, Map<string | number, string>> })[EXACT] ??= new WeakMap());

const LONG_NUMBER = /[\d.]{16}|\d[eE][+-]?\d{3}/;

// Not instanceof: a test runner may give a test globals of its own.
const classOf = (value: unknown): string => Object.prototype.toString.call(value).slice(8, -1);

function base64(bytes: Uint8Array): string {
  const { Buffer } = globalThis as unknown as { Buffer: { from(bytes: Uint8Array): { toString(encoding: string): string } } };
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
      return { name: (value as Error).name, message: (value as Error).message, ...(value as object) };
    case "Number":
    case "String":
    case "Boolean":
      return (value as object).valueOf();
  }
  return ArrayBuffer.isView(value) ? Array.from(value as Float64Array) : value;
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

function encode(root: unknown): string {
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

/**
 * `value` as JSON text, in which a Set is an array, a Map an object, a bigint a string of
 * digits, bytes are base64, and an Error has its name and message. `what` names it in a refusal.
 */
export function toJson(what: string, value: unknown): string {
  try {
    return encode(value);
  } catch (error) {
    const problem = error instanceof Error ? error.message : "a getter or its toJSON threw";
    throw invalid(`${what} cannot be written as JSON: ${problem}`, "use only plain data, such as objects, arrays, strings and numbers");
  }
}

/** Notes the numbers of valid JSON text that were rounded on their way into `root`. */
function noteExactNumbers(json: string, root: unknown): void {
  const number = /-?\d[\d.eE+-]*/y;
  // The key is undefined in an object until its string has been read.
  type Place = { holder: unknown; key: string | number | undefined };
  const outer: Place[] = [];
  let place: Place = { holder: { "": root }, key: "" };
  for (let i = 0; i < json.length; i++) {
    const char = json.charAt(i);
    const { holder, key = "" } = place;
    if (char === '"') {
      const start = i;
      for (i++; json[i] !== '"'; i++) if (json[i] === "\\") i++;
      place.key ??= JSON.parse(json.slice(start, i + 1)) as string;
    } else if (char === "{" || char === "[") {
      outer.push(place);
      place = { holder: (holder as Holder | null | undefined)?.[key], key: char === "[" ? 0 : undefined };
    } else if (char === "}" || char === "]") {
      place = outer.pop() ?? place;
    } else if (char === ",") {
      place.key = typeof key === "number" ? key + 1 : undefined;
    } else if (char === "-" || (char >= "0" && char <= "9")) {
      number.lastIndex = i;
      const text = number.exec(json)?.[0] ?? char;
      i += text.length - 1;
      // With a key that occurs twice, the holder may be of the other value.
      if (typeof holder !== "object" || holder === null || !LONG_NUMBER.test(text) || String(Number(text)) === text) continue;
      exactNumbers.set(holder, (exactNumbers.get(holder) ?? new Map<string | number, string>()).set(key, text));
    }
  }
}

/** Parses JSON. A number that has to be rounded gets its digits back from toJson, if it is still in its object or array. */
export function fromJson(json: string): unknown {
  const value: unknown = JSON.parse(json);
  if (LONG_NUMBER.test(json)) noteExactNumbers(json, value);
  return value;
}

/** A copy made through JSON. */
export function copyOf<T>(value: T): T {
  return value === undefined ? value : (fromJson(toJson("the value", value)) as T);
}
