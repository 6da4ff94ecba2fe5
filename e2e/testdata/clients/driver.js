// Makes the calls that e2e/clients_scenarios_test.go sends, one a line, with the installed client.

import { createInterface } from "node:readline";
import { RunError, Trestle, TrestleError } from "@trestle/sdk/client";

function revive(_, value) {
  if (typeof value !== "string") return value;
  if (value.startsWith("date:")) return new Date(value.slice(5));
  return value.startsWith("integer:") ? BigInt(value.slice(8)) : value;
}

function print(reply) {
  const text = JSON.stringify(reply, function (key, value) {
    if (this[key] instanceof Date) return `date:${value}`;
    if (value instanceof Uint8Array) return `bytes:${Buffer.from(value).toString("base64")}`;
    return typeof value === "bigint" ? `integer:${value}` : (value ?? null);
  });
  console.log(text);
}

let call = new AbortController();
process.on("SIGINT", () => call.abort());

async function perform({ url, tokens, retryFor, method, args, options, page, take }) {
  call = new AbortController();
  const trestle = new Trestle({ url, token: tokens.length > 1 ? async () => tokens.shift() : tokens[0], retryFor: retryFor ?? undefined });
  const result = await trestle[method](...args, { ...options, signal: call.signal });
  if (method !== "events") return result?.all ? (page === null ? result.all() : result.page(page)) : result;
  for await (const event of result) {
    print({ event });
    if (--take === 0) break;
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  try {
    print({ value: await perform(JSON.parse(line, revive)) });
  } catch (error) {
    if (error === call.signal.reason) print({ error: { code: "interrupted" } });
    else if (error instanceof TrestleError) print({ error: { ...error, message: error.message, ofRun: error instanceof RunError } });
    else throw error;
  }
}
