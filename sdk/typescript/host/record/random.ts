// Math.random(), the random values of crypto, and the names of temporary directories. All follow from a tape's seed.

import crypto from "node:crypto";
import fs from "node:fs";
import { recording, type Scope } from "../scope.js";
import { bytesOf, patch, type Method } from "./patch.js";
import { tapeOf, type Tape } from "./tape.js";

const POOL_BYTES = 512;
const MAX_REMEMBERED_DRAWS = 1000;
const MAX_REMEMBERED_BYTES = 64 << 10;

const { createCipheriv, randomBytes } = crypto;

/** A keystream of AES in counter mode. */
class Stream {
  readonly #cipher: crypto.Cipher;
  #pool: Buffer = Buffer.alloc(0);
  #at = 0;

  constructor(seed: string, purpose: number) {
    this.#cipher = createCipheriv("aes-256-ctr", Buffer.from(seed, "base64"), Buffer.alloc(16, purpose));
  }

  bytes(size: number): Buffer {
    return this.#cipher.update(Buffer.alloc(size));
  }

  /** A number from 0 up to 1, with 53 random bits. */
  fraction(): number {
    if (this.#at === this.#pool.length) [this.#pool, this.#at] = [this.bytes(POOL_BYTES), 0];
    const high = this.#pool.readUInt32LE(this.#at) >>> 11;
    const low = this.#pool.readUInt32LE(this.#at + 4);
    this.#at += 8;
    return (high * 2 ** 32 + low) / 2 ** 53;
  }
}

// Math.random() has a stream of its own, so that a client's jitter shifts no UUID.
const streams = new WeakMap<Tape, { math: Stream; secure: Stream }>();

function streamsOf(scope: Scope): { math: Stream; secure: Stream } {
  const tape = tapeOf(scope);
  let found = streams.get(tape);
  if (!found) {
    const seed = tape.seed ?? tape.reseed(randomBytes(32).toString("base64"));
    streams.set(tape, (found = { math: new Stream(seed, 0), secure: new Stream(seed, 1) }));
  }
  return found;
}

const draws: Buffer[] = [];

/** Whether some bytes were lately drawn from a tape, as they are or in hex. */
export function wasDrawn(bytes: Buffer): boolean {
  const text = bytes.toString("latin1");
  const raw = /^([\da-f]{2})+$/i.test(text) ? Buffer.from(text, "hex") : bytes;
  return bytes.length >= 8 && draws.some((draw) => draw.includes(raw));
}

/** Overwrites random bytes that Node has made, and whose arguments it has therefore checked. */
function redraw(scope: Scope, target: Buffer): void {
  const bytes = streamsOf(scope).secure.bytes(target.length);
  bytes.copy(target);
  if (bytes.length <= MAX_REMEMBERED_BYTES && draws.push(bytes) > MAX_REMEMBERED_DRAWS) draws.shift();
}

/** Patches a function to give what `draw` does, at once or to a callback. */
function patchDraw(owner: object, name: string, draw: (scope: Scope, real: Method, args: unknown[]) => unknown): void {
  patch(owner, name, (real: Method) => function (this: unknown, ...args: unknown[]) {
    const scope = recording();
    if (!scope) return real.apply(this, args);
    const callback = typeof args.at(-1) === "function" ? (args.pop() as Method) : undefined;
    const value = draw(scope, real.bind(this), args);
    if (!callback) return value;
    process.nextTick(callback, null, value);
    return undefined;
  });
}

function drawWhole(scope: Scope, real: Method, args: unknown[]): unknown {
  const filled = real(...args) as ArrayBufferView;
  redraw(scope, bytesOf(filled));
  return filled;
}

function drawPart(scope: Scope, real: Method, args: unknown[]): unknown {
  const filled = real(...args) as ArrayBufferView & { BYTES_PER_ELEMENT?: number };
  const [, offset = 0, size = Infinity] = args as (number | undefined)[];
  const width = filled.BYTES_PER_ELEMENT ?? 1;
  redraw(scope, bytesOf(filled).subarray(offset * width, (offset + size) * width));
  return filled;
}

function drawInteger(scope: Scope, real: Method, args: unknown[]): number {
  real(...args);
  const [min = 0, max = 0] = (args[1] === undefined ? [0, args[0]] : args) as number[];
  const wide = BigInt(`0x${streamsOf(scope).secure.bytes(16).toString("hex")}`); // So wide that the remainder has no bias.
  return min + Number(wide % BigInt(max - min));
}

function drawUuid(scope: Scope): string {
  const bytes = streamsOf(scope).secure.bytes(16);
  bytes.writeUInt8((bytes.readUInt8(6) & 0x0f) | 0x40, 6);
  bytes.writeUInt8((bytes.readUInt8(8) & 0x3f) | 0x80, 8);
  return bytes.toString("hex").replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

/** Has random values come from the tape. */
export function recordRandomness(): void {
  patch(Math, "random", (real: Method) => () => {
    const scope = recording();
    return scope ? streamsOf(scope).math.fraction() : real();
  });
  const fillSync = crypto.randomFillSync as Method;
  patchDraw(crypto, "randomBytes", drawWhole);
  patchDraw(crypto, "randomFillSync", drawPart);
  patchDraw(crypto, "randomFill", (scope, _real, args) => drawPart(scope, fillSync, args));
  patchDraw(crypto, "randomInt", drawInteger);
  patchDraw(crypto, "randomUUID", drawUuid);
  const web = Object.getPrototypeOf(crypto.webcrypto) as object;
  patchDraw(web, "getRandomValues", drawWhole);
  patchDraw(web, "randomUUID", drawUuid);
}

/** Has mkdtemp() give the same names again, since commands name those directories. */
export function recordTempNames(): void {
  const make = (scope: Scope, prefix: string): string => {
    const path = prefix + streamsOf(scope).secure.bytes(6).toString("hex");
    try {
      fs.mkdirSync(path, 0o700);
    } catch (error) {
      // A checkpoint of work that ran beside it may have brought it back already.
      if ((error as { code?: string }).code !== "EEXIST") throw error;
    }
    return path;
  };
  const scopeFor = (prefix: unknown, options: unknown): Scope | undefined => {
    const encoding = (options as { encoding?: unknown } | undefined)?.encoding ?? options;
    return typeof prefix === "string" && encoding !== "buffer" ? recording() : undefined;
  };
  patch(fs, "mkdtempSync", (real: Method) => (prefix: string, options?: unknown) => {
    const scope = scopeFor(prefix, options);
    return scope ? make(scope, prefix) : real(prefix, options);
  });
  patch(fs.promises, "mkdtemp", (real: Method) => async (prefix: string, options?: unknown) => {
    const scope = scopeFor(prefix, options);
    return scope ? make(scope, prefix) : real(prefix, options);
  });
  patch(fs, "mkdtemp", (real: Method) => (prefix: string, ...rest: unknown[]) => {
    const callback = rest.at(-1);
    if (!scopeFor(prefix, rest[0]) || typeof callback !== "function") real(prefix, ...rest);
    else fs.promises.mkdtemp(prefix).then((path) => process.nextTick(callback, null, path), (error: unknown) => process.nextTick(callback, error));
  });
}
