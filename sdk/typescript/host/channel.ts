// The two descriptors that lead to the worker.

import { readSync, writeSync } from "node:fs";
import { Socket } from "node:net";
import { HostError } from "../src/errors.js";
import type { ProgramMessage, WorkerMessage } from "./protocol.js";

const IN = 3;
const OUT = 4;
const MAX_LINE_BYTES = 64 << 20;
const MAX_QUEUED = 32;

// Taken before the program can replace them, as test doubles and shims do.
const { parse, stringify } = JSON;
const [read, write, later] = [readSync, writeSync, setImmediate];
export const exit = process.exit.bind(process);

const incoming = new Socket({ fd: IN, readable: true, writable: false });

// A proto string cannot hold half of a surrogate pair.
function wellFormed(_key: string, value: unknown): unknown {
  return typeof value === "string" ? value.toWellFormed() : value;
}

const outbox: Buffer[] = [];

function encode(message: ProgramMessage): Buffer {
  const line = Buffer.from(stringify(message, wellFormed) + "\n");
  if (line.length > MAX_LINE_BYTES) {
    throw new HostError("LIMIT_EXCEEDED", `${line.length} bytes are too much to send at once; the limit is 64 MiB`, {
      hint: "put large data in a file in the workspace",
    });
  }
  return line;
}

function writeAll(lines: Buffer): void {
  try {
    for (let done = 0; done < lines.length; ) done += write(OUT, lines, done);
  } catch {
    exit(1); // The worker is gone.
  }
}

function flush(): void {
  if (outbox.length > 0) writeAll(Buffer.concat(outbox.splice(0)));
}

/** Writes a message before it returns, so that a sudden exit loses nothing. */
export function send(message: ProgramMessage): void {
  const line = encode(message);
  flush();
  writeAll(line);
}

/** Has a message that nothing waits for go out with later ones, since each write wakes the worker. */
export function sendLater(message: ProgramMessage): void {
  outbox.push(encode(message));
  if (outbox.length >= MAX_QUEUED) flush();
}

const inbox: WorkerMessage[] = [];
let parts: Buffer[] = [];
let handle: (message: WorkerMessage) => void;

const awaitingAgent: (() => void)[] = [];

/** Calls `listener` once, as soon as a message that says so is read, and so before any is handled. */
export function onAgentWrote(listener: () => void): void {
  awaitingAgent.push(listener);
}

function take(chunk: Buffer): void {
  for (let end = chunk.indexOf("\n"); end >= 0; end = chunk.indexOf("\n")) {
    const message = parse(Buffer.concat([...parts, chunk.subarray(0, end)]).toString()) as WorkerMessage;
    inbox.push(message);
    if (message.agentWrote) awaitingAgent.pop()?.();
    parts = [];
    chunk = chunk.subarray(end + 1);
  }
  if (chunk.length > 0) parts.push(chunk);
}

function dispatch(): void {
  for (let message = inbox.shift(); message; message = inbox.shift()) handle(message);
}

/** Hands each of the worker's messages to `handler`, and exits when the worker is gone. */
export function listen(handler: (message: WorkerMessage) => void): void {
  handle = handler;
  incoming.on("data", (chunk: Buffer) => {
    take(chunk);
    dispatch();
  });
  incoming.on("close", () => exit(1));
  incoming.on("error", () => exit(1));
}

const buffer = Buffer.allocUnsafe(64 << 10);

/** Takes what the worker has sent so far, and says whether there was any. */
function readSome(): boolean {
  let size: number;
  try {
    size = read(IN, buffer);
  } catch {
    return false; // Node has made the descriptor non-blocking, and nothing has come yet.
  }
  if (size === 0) exit(1);
  take(Buffer.from(buffer.subarray(0, size)));
  return true;
}

/** Reads the messages that wait, for code that has not let the event loop run. They are handled later. */
export function readAhead(): void {
  if (!readSome()) return;
  while (readSome());
  later(dispatch);
}

/** Blocks until a wanted message comes, or returns undefined if the run is cancelled. The others are handled later. */
export function receive(wanted: (message: WorkerMessage) => boolean): WorkerMessage | undefined {
  const sleeper = new Int32Array(new SharedArrayBuffer(4));
  later(dispatch);
  for (let pauseMs = 0.05; ; ) {
    const index = inbox.findIndex(wanted);
    if (index >= 0) return inbox.splice(index, 1)[0];
    if (inbox.some((message) => message.cancel)) return undefined;
    if (readSome()) pauseMs = 0.05;
    else Atomics.wait(sleeper, 0, 0, (pauseMs = Math.min(pauseMs * 1.2, 50)));
  }
}

/** Says whether waiting for the worker is a reason for Node to stay alive. */
export function keepAlive(wanted: boolean): void {
  if (wanted) incoming.ref();
  else incoming.unref();
}
