import { send } from "./channel.js";

const CHUNK_BYTES = 256 << 10;

type Done = (error?: Error | null) => void;

/** Sends what the program prints over the channel, where it keeps its order with phases and calls. */
export function capturePrints(): void {
  for (const name of ["stdout", "stderr"] as const) {
    // Node makes each stream on first use, which is slow.
    const lazy = Object.getOwnPropertyDescriptor(process, name);
    let stream: NodeJS.WriteStream | undefined;
    const get = (): NodeJS.WriteStream => (stream ??= capture(lazy?.get?.call(process) as NodeJS.WriteStream, name === "stderr"));
    Object.defineProperty(process, name, { ...lazy, get });
  }
}

function capture(stream: NodeJS.WriteStream, stderr: boolean): NodeJS.WriteStream {
  stream.write = (chunk: string | Uint8Array, encoding?: BufferEncoding | Done, done?: Done): boolean => {
    const bytes = typeof chunk === "string" ? Buffer.from(chunk, typeof encoding === "string" ? encoding : "utf8") : Buffer.from(chunk);
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
      send({ print: { stderr, data: bytes.toString("base64", at, at + CHUNK_BYTES) } });
    }
    const callback = typeof encoding === "function" ? encoding : done;
    if (callback) process.nextTick(callback, null);
    return true;
  };
  return stream;
}
