// One HTTP exchange, for any client. It is made and recorded, or else replayed.
//
// A response that comes at once is one answer. One that streams is two, its head
// and its end, and each chunk between them notes the answer that it followed. Such
// a chunk is handed over only when the program is idle, so that in a replay it
// finds the program just where it did the first time.

import { createHash } from "node:crypto";
import { describeThrown, rebuildThrown, type Thrown } from "../../src/thrown.js";
import { answers, beginRequest, errorOf, hasRoom, isPrefetched, type Listener } from "../calls.js";
import type { Effect, Reply, RequestCall, ToolCall, ToolResult } from "../protocol.js";
import { currentScope, unrecorded } from "../scope.js";
import { lineOf } from "../stacks.js";
import { betweenTurns } from "../turns.js";
import { Body } from "./body.js";
import { noteUnrecorded } from "./sockets.js";
import { clearRealTimeout, realTimeout } from "./timers.js";

/** The largest response that is recorded. */
const MAX_BODY_BYTES = 16 << 20;
/** A body that follows its head within this long is recorded with it. */
const AT_ONCE_MS = 5;
/** Stands for the exchange's own end, as the answer that a chunk follows. */
const END = "end";

/** The head of a response. A client may add fields of its own. */
export interface Head {
  status: number;
  statusText: string;
  /** Names and values, in turn. */
  headers: string[];
  /** The length of the body as the client will get it, if that is known. */
  length?: number | undefined;
}

/** A response as it comes from the network. */
export interface Upstream<H extends Head> {
  head: H;
  read(): Promise<Uint8Array | undefined>;
  cancel(): void;
}

/** A response as the client gets it. */
export interface Answer<H extends Head> {
  head: H;
  body: Body;
}

/** A chunk's size, and the answer that came just before it, if one did. Those that came with the head have none. */
type Mark = [size: number, after?: string];

/** The JSON of an Effect. */
interface Told<H> {
  head?: H | undefined;
  marks?: Mark[];
  thrown?: Thrown | undefined;
}

function codeOf(error: unknown): string {
  const { code, cause, name } = (error ?? {}) as { code?: unknown; cause?: { code?: unknown }; name?: unknown };
  return ([cause?.code, code, name].find((text) => typeof text === "string") ?? "Error").slice(0, 100);
}

function afterAnswer(answer: string, wake: () => void): void {
  const waiting = answers.awaited.get(answer) ?? [];
  waiting.push(wake);
  answers.awaited.set(answer, waiting);
}

class Exchange<H extends Head> implements Listener {
  keepsTape = false;
  readonly answer: Promise<Answer<H>>;
  readonly #body = new Body();
  /** Where the program made the request, unless it cannot be sent. */
  readonly #caller: Error | undefined;
  #resolve!: (answer: Answer<H>) => void;
  #reject!: (error: unknown) => void;

  /** These are set once the request is being made: its head, what the worker is told of its end, and that end. */
  #head: Promise<H> | undefined;
  #recorded: Promise<Effect> | undefined;
  #ended: Promise<{ error?: unknown }> | undefined;
  /** The program has been handed the head. */
  #heard = false;
  /** The answer that the last chunk followed, and a last chunk that waits for the end. */
  #after: string | undefined;
  #held: Uint8Array | undefined;
  /** In a replay: hands over the rest of the body. */
  #finish: (() => void) | undefined;

  constructor(readonly requestDigest: string, readonly send: () => Promise<Upstream<H>>, readonly signal: AbortSignal | undefined) {
    this.#caller = isPrefetched(requestDigest) ? undefined : new Error(); // A stack is a good part of a replay's time.
    this.answer = new Promise((resolve, reject) => ([this.#resolve, this.#reject] = [resolve, reject]));
    signal?.addEventListener("abort", () => {
      this.#reject(signal.reason);
      this.#body.cancel(signal.reason);
    }, { once: true });
  }

  /** Makes the request, and at a second call waits for the end of its body. */
  async run({ own }: ToolCall): Promise<ToolResult> {
    if (this.#recorded) return { effect: await this.#recorded };
    const recorded = this.make(!own);
    const head = await this.#head?.catch(() => undefined);
    if (own) return {};
    if (!head) return { effect: await recorded };
    let timer: NodeJS.Timeout | undefined;
    const whole = await Promise.race([recorded, new Promise<undefined>((late) => (timer = realTimeout(late, AT_ONCE_MS, undefined)))]);
    clearRealTimeout(timer);
    return { effect: whole ?? { json: JSON.stringify({ head }), status: head.status, streams: true } };
  }

  /** Sends the request, and returns what is to be recorded of it. */
  make(keep: boolean): Promise<Effect> {
    const upstream = unrecorded(async () => {
      this.signal?.throwIfAborted();
      return this.send();
    });
    this.#head = upstream.then(({ head }) => head);
    this.#recorded = new Promise((record) => {
      this.#ended = unrecorded(() => this.#pump(upstream, keep, record));
    });
    return this.#recorded;
  }

  /** Reads the body ahead of the client, which may never read it, for as long as it is being kept. */
  async #pump(sending: Promise<Upstream<H>>, keep: boolean, record: (effect: Effect) => void): Promise<{ error?: unknown }> {
    let [kept, size] = [[] as Buffer[], 0];
    const told: Told<H> = { marks: [] };
    const reader = { gaveUp: false };
    let ended: { error?: unknown } = {};
    const checkSize = (bytes: number): void => {
      if (!keep || bytes <= MAX_BODY_BYTES) return;
      [keep, kept] = [false, []];
      record({ status: told.head?.status, tooLarge: true, line: this.#caller && lineOf(this.#caller) });
    };
    try {
      const upstream = await sending;
      told.head = upstream.head;
      this.#body.onCancel = () => {
        reader.gaveUp = true;
        upstream.cancel();
      };
      checkSize(upstream.head.length ?? 0);
      for (let chunk = await upstream.read(); chunk; chunk = await upstream.read()) {
        checkSize((size += chunk.length));
        // A client that knows the length would take the last chunk for the end.
        const last = keep && size === upstream.head.length;
        if (keep) {
          if (this.#heard && !last) await new Promise<void>(betweenTurns);
          kept.push(Buffer.from(chunk));
          told.marks?.push(last ? [chunk.length, END] : this.#mark(chunk.length));
        }
        if (last) this.#held = chunk;
        else this.#body.push(chunk);
        if (!keep) await this.#body.room();
      }
    } catch (error) {
      ended = { error };
    }
    if (reader.gaveUp && !this.signal?.aborted) told.thrown = describeThrown(new Error("the recorded response ends here, where the program had cancelled it"));
    else if ("error" in ended) ended = { error: rebuildThrown((told.thrown = describeThrown(ended.error))) };
    const error = "error" in ended && (!reader.gaveUp || this.signal?.aborted) ? codeOf(ended.error) : undefined;
    record({ json: JSON.stringify(told), data: Buffer.concat(kept).toString("base64"), status: told.head?.status, error, requestDigest: this.requestDigest });
    return ended;
  }

  #mark(size: number): Mark {
    if (!this.#heard || this.#after === answers.last) return [size];
    return [size, (this.#after = answers.last)];
  }

  settle(reply: Reply): void {
    this.keepsTape = true; // The end of a body that nobody reads may come at any time.
    this.#heard = true;
    if (reply.error) this.#reject(errorOf(reply));
    else if (this.#head) void this.handOver(!reply.more);
    else {
      if (reply.effect) this.#replay(reply.whole ?? reply.effect);
      if (!reply.more) this.#finish?.();
    }
  }

  cancel(reason: unknown): void {
    if (this.#head) void this.handOver(true);
    else if (this.#finish) this.#finish();
    else this.#reject(reason);
  }

  /** Lets the client have the head of a request that was made, and perhaps its end. */
  async handOver(whole: boolean): Promise<void> {
    const head = await this.#head?.catch(() => undefined);
    if (head) this.#resolve({ head, body: this.#body });
    if (!whole) return;
    const ended = await this.#ended;
    if (!head) this.#reject(ended?.error);
    if (this.#held) this.#body.push(this.#held);
    this.#body.end(ended);
  }

  #replay({ json = "{}", data = "" }: Effect): void {
    const { head, marks = [], thrown } = JSON.parse(json) as Told<H>;
    const bytes = Buffer.from(data, "base64");
    let [next, offset] = [0, 0];
    const handOverUpTo = (index: number): void => {
      for (let mark = marks[next]; mark && next <= index; mark = marks[++next]) {
        this.#body.push(new Uint8Array(bytes.subarray(offset, (offset += mark[0]))));
      }
    };
    let followed: string | undefined;
    marks.forEach(([, after], index) => {
      followed = after ?? followed;
      if (followed === undefined) handOverUpTo(index);
      else if (followed !== END) afterAnswer(followed, () => betweenTurns(() => handOverUpTo(index)));
    });
    if (head) this.#resolve({ head, body: this.#body });
    else this.#reject(thrown && rebuildThrown(thrown));
    this.#finish = () => {
      handOverUpTo(Infinity);
      this.#body.end(thrown ? { error: rebuildThrown(thrown) } : {});
    };
  }
}

/** Gives the answer to a request, which `send` makes unless it is recorded. `whole` says that `request` describes enough of it. */
export function exchange<H extends Head>(
  request: RequestCall, whole: boolean, send: () => Promise<Upstream<H>>, signal: AbortSignal | undefined, place: Error | undefined,
): Promise<Answer<H>> {
  signal?.throwIfAborted();
  const digest = createHash("sha256").update(JSON.stringify([currentScope().name, request])).digest("base64");
  const made = new Exchange(digest, send, signal);
  if (whole && hasRoom()) beginRequest(request, digest, made, place);
  else {
    const { hostname, port, protocol } = new URL(request.url ?? "");
    const what = whole ? "one of over 100,000 requests at once" : `a request to ${hostname} whose body streams`;
    noteUnrecorded({ what, host: hostname, port: Number(port) || (protocol === "https:" ? 443 : 80) });
    void made.make(false);
    void made.handOver(true);
  }
  return made.answer;
}
