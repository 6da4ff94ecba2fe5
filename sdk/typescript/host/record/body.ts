// Bodies on their way between a client and the network.

import { createHash } from "node:crypto";

const MAX_QUEUED_BYTES = 1 << 20;
const MAX_SHOWN_BYTES = 1 << 20;

/** A queue of chunks. Its reader gets all of them before any error. */
export class Body implements AsyncIterable<Uint8Array> {
  #chunks: Uint8Array[] = [];
  #size = 0;
  #ended: { error?: unknown } | undefined;
  #waiting: (() => void)[] = [];
  /** Called if the reader gives up before the end. */
  onCancel: (() => void) | undefined;

  #wake(): void {
    for (const wake of this.#waiting.splice(0)) wake();
  }

  #changed(): Promise<void> {
    return new Promise((wake) => this.#waiting.push(wake));
  }

  push(chunk: Uint8Array): void {
    if (this.#ended || chunk.length === 0) return;
    this.#chunks.push(chunk);
    this.#size += chunk.length;
    this.#wake();
  }

  /** Ends it, with an error if one is given. */
  end(ended: { error?: unknown } = {}): void {
    this.#ended ??= ended;
    this.#wake();
  }

  /** Drops what is unread, and has the reader fail. */
  cancel(error: unknown): void {
    const early = !this.#ended;
    [this.#chunks, this.#size, this.#ended] = [[], 0, { error }];
    this.#wake();
    if (early) this.onCancel?.();
  }

  /** Resolves when the reader has nearly caught up. */
  async room(): Promise<void> {
    while (this.#size > MAX_QUEUED_BYTES) await this.#changed();
  }

  /** The next chunk, or undefined at the end. */
  async read(): Promise<Uint8Array | undefined> {
    while (this.#chunks.length === 0 && !this.#ended) await this.#changed();
    const chunk = this.#chunks.shift();
    this.#size -= chunk?.length ?? 0;
    this.#wake();
    if (!chunk && this.#ended && "error" in this.#ended) throw this.#ended.error;
    return chunk;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Uint8Array> {
    for (let chunk = await this.read(); chunk; chunk = await this.read()) yield chunk;
  }
}

/** What the worker is told of some input: its beginning, in which it can mask secrets, and a digest of the rest. */
export function identify(input: Buffer): { shown: string; restDigest: string | undefined } {
  const rest = input.subarray(MAX_SHOWN_BYTES);
  return { shown: input.toString("base64", 0, MAX_SHOWN_BYTES), restDigest: rest.length > 0 ? createHash("sha256").update(rest).digest("hex") : undefined };
}
