// Turns the API's messages into plain values. It goes by their descriptors, so a new field or event needs no code here.

import type { DescField, DescMessage, Message } from "@bufbuild/protobuf";
import { durationMs, timestampDate, type Duration, type Timestamp } from "@bufbuild/protobuf/wkt";
import { exactNumbers, noteExactNumbers, type Holder } from "../digits.js";
import type { Plain } from "./types.js";

/** Parses JSON, and gives a bigint for an integer that a number would round. */
export function parse(json: string): unknown {
  const root = [JSON.parse(json) as unknown];
  if (!/\d{16}/.test(json)) return root[0];
  noteExactNumbers(`[${json}]`, root);
  const holders: object[] = [root];
  for (let holder = holders.pop(); holder; holder = holders.pop()) {
    for (const member of Object.values(holder) as unknown[]) if (typeof member === "object" && member) holders.push(member);
    for (const [key, digits] of exactNumbers.get(holder) ?? []) {
      if (/^-?\d+$/.test(digits) && (holder as Holder)[key] === Number(digits)) (holder as Holder)[key] = BigInt(digits);
    }
  }
  return root[0];
}

function parseField(json: string): unknown {
  try {
    return json === "" ? undefined : parse(json);
  } catch {
    return json; // A model may write a tool's arguments wrongly.
  }
}

function plainValue(field: DescField, value: unknown): unknown {
  if (value === undefined) return undefined;
  if (typeof value === "bigint") return Number(value); // These are counts and sizes.
  if (field.enum) return field.enum.value[value as number]?.localName.toLowerCase() ?? "unknown";
  if (field.message?.typeName === "google.protobuf.Timestamp") return timestampDate(value as Timestamp);
  if (field.message?.typeName === "google.protobuf.Duration") return durationMs(value as Duration);
  return field.message ? plain(field.message, value as Message) : value;
}

/** A field such as inputJson becomes `input`, parsed. The member of a oneof that is set becomes `type` and `data`. */
export function plain<M extends Message>(schema: DescMessage, message: M | undefined): Plain<M> {
  const result: Holder = {};
  const members = (message ?? {}) as Holder;
  for (const field of schema.fields) {
    const { name, localName, oneof } = field;
    const value = members[oneof?.localName ?? localName];
    if (oneof) {
      const chosen = value as { case?: string; value?: unknown };
      if (chosen.case === localName) Object.assign(result, { type: name, data: plainValue(field, chosen.value) });
    } else if (name.endsWith("_json") && name !== "partial_json") {
      result[localName.slice(0, -"Json".length)] = parseField(value as string);
    } else if (Array.isArray(value)) {
      result[localName] = value.map((item) => plainValue(field, item));
    } else {
      result[name === "session_id" ? "conversationId" : localName] = plainValue(field, value);
    }
  }
  return result as Plain<M>;
}
