// The two descriptors that lead to the worker.

import { writeSync } from "node:fs";
import { Socket } from "node:net";
import { HostError } from "../src/errors.js";
import type { ProgramMessage, WorkerMessage } from "./protocol.js";

const IN = 3;
const OUT = 4;
const MAX_LINE_BYTES = 64 << 20;

// Taken before the program can replace them, as test doubles and shims do.
const { parse, stringify } = JSON;
const write = writeSync;
export const exit = process.exit.bind(process);

const incoming = new Socket({ fd: IN, readable: true, writable: false });

// A proto string cannot hold half of a surrogate pair.
function wellFormed(_key: string, value: unknown): unknown {
  return typeof value === "string" ? value.toWellFormed() : value;
}

/** Writes a message before it returns, so that a sudden exit loses nothing. */
export function send(message: ProgramMessage): void {
  const line = Buffer.from(stringify(message, wellFormed) + "\n");
  if (line.length > MAX_LINE_BYTES) {
    throw new HostError("LIMIT_EXCEEDED", `${line.length} bytes are too much to send at once; the limit is 64 MiB`, {
      hint: "put large data in a file in the workspace",
    });
  }
  try {
    for (let done = 0; done < line.length; ) done += write(OUT, line, done);
  } catch {
    exit(1); // The worker is gone.
  }
}

/** Hands each of the worker's messages to `handle`, and exits when the worker is gone. */
export function listen(handle: (message: WorkerMessage) => void): void {
  let parts: Buffer[] = [];
  incoming.on("data", (chunk: Buffer) => {
    for (let end = chunk.indexOf("\n"); end >= 0; end = chunk.indexOf("\n")) {
      const line = Buffer.concat([...parts, chunk.subarray(0, end)]).toString();
      parts = [];
      chunk = chunk.subarray(end + 1);
      handle(parse(line) as WorkerMessage);
    }
    if (chunk.length > 0) parts.push(chunk);
  });
  incoming.on("close", () => exit(1));
  incoming.on("error", () => exit(1));
}

/** Says whether waiting for the worker is a reason for Node to stay alive. */
export function keepAlive(wanted: boolean): void {
  if (wanted) incoming.ref();
  else incoming.unref();
}
