// The two descriptors that lead to the worker.
//
// Node's sockets take a tenth of its start to load. So the first message is
// awaited with a plain read, and a socket is made only once one is needed.

import { AsyncResource } from "node:async_hooks";
import { readSync, writeSync } from "node:fs";
import type { Socket } from "node:net";
import { HostError } from "../src/errors.js";
import type { ProgramMessage, WorkerMessage } from "./protocol.js";

const IN = 3;
const OUT = 4;
const MAX_LINE_BYTES = 64 << 20;

// Taken before the program can replace them, as test doubles and shims do.
const { parse, stringify } = JSON;
const write = writeSync;
export const exit = process.exit.bind(process);

let incoming: Socket | undefined;
let handle: (message: WorkerMessage) => void;
let parts: Buffer[] = [];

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

function receive(chunk: Buffer): void {
  for (let end = chunk.indexOf(10); end >= 0; end = chunk.indexOf(10)) {
    const line = Buffer.concat([...parts, chunk.subarray(0, end)]).toString();
    parts = [];
    chunk = chunk.subarray(end + 1);
    handle(parse(line) as WorkerMessage);
  }
  if (chunk.length > 0) parts.push(chunk);
}

// Messages must not arrive in the async context of whichever call came first.
const outside = new AsyncResource("TrestleChannel");

function connect(): Socket {
  return (incoming ??= outside.runInAsyncScope(() => {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- An import would load it at the start.
    const net = require("node:net") as typeof import("node:net");
    return new net.Socket({ fd: IN, readable: true, writable: false })
      .on("data", receive)
      .on("close", () => exit(1))
      .on("error", () => exit(1))
      .unref();
  }));
}

function readOnce(): Buffer {
  const buffer = Buffer.allocUnsafe(64 << 10);
  const size = readSync(IN, buffer);
  return size > 0 ? buffer.subarray(0, size) : exit(1);
}

/** Waits for the first message, and hands each to `handler`. */
export function listen(handler: (message: WorkerMessage) => void): void {
  handle = handler;
  for (let whole = false; !whole; ) {
    const chunk = readOnce();
    whole = chunk.includes(10);
    receive(chunk);
  }
}

/** Starts to hear the worker, and handles at once what it has said meanwhile. */
export function catchUp(): void {
  if (incoming) return;
  connect();
  try {
    receive(readOnce());
  } catch (error) {
    // EAGAIN means that it has said nothing: a socket's descriptor does not wait.
    if ((error as NodeJS.ErrnoException).code !== "EAGAIN") throw error;
  }
}

/** Says whether waiting for the worker is a reason for Node to stay alive. */
export function keepAlive(wanted: boolean): void {
  if (wanted) connect().ref();
  else incoming?.unref();
}
