// How the journal knows an HTTP request: by what it asks for, and never by who asks or when.

import type { RequestCall } from "../protocol.js";
import { identify } from "./body.js";
import { clearRealTimeout, realTimeout } from "./timers.js";

/** How much of a request's body tells it from others. */
const MAX_KNOWN_BYTES = 16 << 20;
/** A body that pauses for this long may be waiting for the response. */
const STALL_MS = 5000;

const ASKING = new Set([
  "accept", "accept-language", "content-range", "content-type", "depth", "destination", "host", "if-match", "if-none-match", "prefer",
  "range", "soapaction", "x-amz-acl", "x-amz-copy-source", "x-amz-copy-source-range", "x-amz-invocation-type", "x-amz-target",
  "x-github-api-version", "x-goog-copy-source", "x-http-method-override", "x-ms-copy-source", "x-ms-range",
]);
const SIGNATURE = /(?<=[?&])x-(amz|goog)-(credential|date|security-token|signature)=[^&]*/gi;

/** Describes a request. `headers` has its names in lower case. */
export function describe(method: string, address: string, headers: Iterable<[string, string]>, body: Uint8Array[]): RequestCall {
  const asking: Record<string, string> = {};
  let idempotent = false;
  for (const [name, value] of headers) {
    if (ASKING.has(name)) asking[name] = value;
    idempotent ||= name === "idempotency-key";
  }
  let bytes = Buffer.concat(body).subarray(0, MAX_KNOWN_BYTES);
  const boundary = /^multipart\/.*\bboundary="?([^";]+)/i.exec(asking["content-type"] ?? "")?.[1];
  if (boundary) {
    asking["content-type"] = asking["content-type"]?.replace(boundary, "") ?? "";
    bytes = Buffer.from(bytes.toString("latin1").replaceAll(boundary, ""), "latin1");
  }
  const { shown, restDigest } = identify(bytes);
  const url = address.replace(/#.*/s, "").replace(SIGNATURE, "");
  return { method: method.toUpperCase(), url, headers: asking, body: shown, restDigest, idempotent };
}

/** Reads into `chunks` as much of a body as describe() needs. It gives false if the body stalls before that. */
export async function readAhead(read: () => Promise<Uint8Array | undefined>, chunks: Uint8Array[]): Promise<boolean> {
  let stall!: () => void;
  const stalled = new Promise<false>((resolve) => (stall = () => resolve(false)));
  const timer = realTimeout(stall, STALL_MS);
  try {
    for (let size = 0; size < MAX_KNOWN_BYTES; timer.refresh()) {
      const chunk = await Promise.race([read(), stalled]);
      if (!chunk) return chunk === undefined;
      chunks.push(chunk);
      size += chunk.length;
    }
    return true;
  } finally {
    clearRealTimeout(timer);
  }
}
