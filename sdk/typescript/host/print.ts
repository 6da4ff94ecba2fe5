import { Writable } from "node:stream";
import { send } from "./channel.js";
import { flushTapes } from "./record/tape.js";
import { recording } from "./scope.js";

const CHUNK_BYTES = 256 << 10;

type Chunk = string | Uint8Array;
type Done = (error?: Error | null) => void;

/**
 * Sends what the program prints over the channel, where it keeps its order with
 * phases and calls. Node's own streams would make descriptors 1 and 2
 * non-blocking, which fails the large writes of children that share them.
 */
export function capturePrints(): void {
  for (const [name, fd] of [["stdout", 1], ["stderr", 2]] as const) {
    const stream = new Printer(fd);
    Object.defineProperty(process, name, { configurable: true, enumerable: true, get: () => stream });
  }
}

/** Holds nothing back. Like Node's own stdout, it stays open after a pipeline has ended or destroyed it. */
class Printer extends Writable {
  constructor(readonly fd: 1 | 2) {
    super();
  }

  // An arrow, since programs pass it on without its stream.
  override write = (chunk: Chunk, encoding?: BufferEncoding | Done, done?: Done): boolean => {
    const bytes = typeof chunk === "string" ? Buffer.from(chunk, typeof encoding === "string" ? encoding : "utf8") : Buffer.from(chunk);
    flushTapes();
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
      send({ print: { scope: recording()?.name, stderr: this.fd === 2, data: bytes.toString("base64", at, at + CHUNK_BYTES) } });
    }
    const callback = typeof encoding === "function" ? encoding : done;
    if (callback) process.nextTick(callback, null);
    return true;
  };

  override end(chunk?: Chunk | Done, encoding?: BufferEncoding | Done, done?: Done): this {
    if (chunk && typeof chunk !== "function") this.write(chunk, typeof encoding === "string" ? encoding : undefined);
    const callback = [chunk, encoding, done].find((given) => typeof given === "function");
    process.nextTick(() => {
      callback?.();
      this.emit("finish");
      this.emit("close");
    });
    return this;
  }

  override destroy(error?: Error): this {
    process.nextTick(() => {
      if (error) this.emit("error", error);
      this.emit("close");
    });
    return this;
  }
}
