// artifacts.write() in a real run. A body may not fit one line, so it goes ahead of its call in parts.

import type { Calls } from "../src/host.js";
import { toJson } from "../src/json.js";
import { send } from "./channel.js";
import { identityOf } from "./identity.js";
import type { Call, Reply } from "./protocol.js";

const PART_BYTES = 768 << 10;
const MAX_UPLOADS = 8;

let uploads = 0;
const waiting: (() => void)[] = [];

/** Returns the call, which runs a few at a time in the order that they were made. */
export function artifactWriter(ask: (call: Call) => Promise<Reply>, signal: AbortSignal): Calls["artifacts.write"] {
  return async (name, contentType, body, metadata) => {
    const metadataJson = metadata ? toJson("the metadata of an artifact", metadata) : "";
    const identityJson = metadata ? identityOf(metadata, metadataJson) : undefined;
    const isText = typeof body === "string";
    const mustWait = uploads >= MAX_UPLOADS;
    // One that waits is copied, as the program may reuse its buffer.
    const bytes = isText || mustWait ? Buffer.from(body) : Buffer.from(body.buffer, body.byteOffset, body.length);
    if (mustWait) await new Promise<void>((start) => waiting.push(start));
    else uploads++;
    try {
      signal.throwIfAborted();
      let offset = 0;
      do send({ bodyPart: { offset, data: bytes.toString("base64", offset, offset + PART_BYTES) } });
      while ((offset += PART_BYTES) < bytes.length);
      const { artifact } = await ask({ artifact: { name, contentType, metadataJson, identityJson, size: bytes.length, isText } });
      return { id: artifact?.id ?? "", name: artifact?.name ?? name, url: artifact?.url ?? "" };
    } finally {
      const next = waiting.shift();
      if (next) next();
      else uploads--;
    }
  };
}
