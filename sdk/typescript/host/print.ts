import type { Writable } from "node:stream";
import { send } from "./channel.js";

const CHUNK_BYTES = 256 << 10;

type Done = (error?: Error | null) => void;

/**
 * Sends what the program prints over the channel, where it keeps its order with
 * phases and calls. Node's own streams would make descriptors 1 and 2
 * non-blocking, which fails the large writes of children that share them.
 */
export function capturePrints(): void {
  for (const name of ["stdout", "stderr"] as const) {
    let stream: Writable | undefined;
    Object.defineProperty(process, name, { configurable: true, enumerable: true, get: () => (stream ??= printer(name === "stderr")) });
  }
}

function printer(stderr: boolean): Writable {
  // Past the stream's state, so that nothing is held back.
  const write = (chunk: string | Uint8Array, encoding?: BufferEncoding | Done, done?: Done): boolean => {
    const bytes = typeof chunk === "string" ? Buffer.from(chunk, typeof encoding === "string" ? encoding : "utf8") : Buffer.from(chunk);
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
      send({ print: { stderr, data: bytes.toString("base64", at, at + CHUNK_BYTES) } });
    }
    const callback = typeof encoding === "function" ? encoding : done;
    if (callback) process.nextTick(callback, null);
    return true;
  };
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- An import would load it at the start.
  const streams = require("node:stream") as typeof import("node:stream");
  const stream = new streams.Writable({
    write,
    // A pipeline ends it, and it must serve the next one too.
    destroy(error, done) {
      done(error);
      process.nextTick(() => (this as Writable & { _undestroy(): void })._undestroy());
    },
  });
  return Object.assign(stream, { write, fd: stderr ? 2 : 1 });
}
