import { ConnectError, type CallOptions } from "@connectrpc/connect";
import { causesOf, fromConnect, type TrestleError } from "./errors.js";
import type { Tokens } from "./token.js";

const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 2000;

/** Node's codes for a connection that was never made. A browser does not tell. */
const NEVER_SENT: unknown[] = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];

/** What all calls of one client share. */
export interface Connection {
  url: string;
  tokens: Tokens;
  retryForMs: number;
}

/** Settles as `promise` does, unless `signal` aborts first. */
async function abortable<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  let abort = (): void => undefined;
  const aborted = new Promise<never>((_, reject) => (abort = () => reject(signal?.reason as Error)));
  if (signal?.aborted) abort();
  signal?.addEventListener("abort", abort);
  try {
    return await Promise.race([aborted, promise]);
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}

async function pause(ms: number, signal: AbortSignal | undefined): Promise<void> {
  let timer: ReturnType<typeof setTimeout> | undefined;
  try {
    await abortable(new Promise((resolve) => (timer = setTimeout(resolve, ms))), signal);
  } finally {
    clearTimeout(timer);
  }
}

function retryAfterMs(error: ConnectError): number {
  const header = error.metadata.get("Retry-After") ?? "0";
  return (/^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now()) || 0;
}

/** The tries of one call. It decides whether there is another, and when. */
export class Tries {
  /** Whether any try has failed. */
  hasFailed = false;
  /** The failure of a try that may have taken effect all the same. */
  doubt: TrestleError | undefined;

  readonly #connection: Connection;
  readonly #signal: AbortSignal | undefined;
  #token: Promise<string> | undefined;
  #hasRenewed = false;
  #failingSince: number | undefined;
  #pauseMs = FIRST_PAUSE_MS;

  constructor(connection: Connection, signal: AbortSignal | undefined) {
    this.#connection = connection;
    this.#signal = signal;
  }

  /** The options of the next try. */
  async next(): Promise<CallOptions> {
    this.#token = this.#connection.tokens.get();
    return { headers: { Authorization: `Bearer ${await abortable(this.#token, this.#signal)}` }, signal: this.#signal };
  }

  /** Notes that the server has answered, so that a long wait survives any number of breaks. */
  reached(): void {
    this.#failingSince = undefined;
    this.#hasRenewed = false;
  }

  /** Returns when it is time for another try, or throws what the caller should see. */
  async failed(error: unknown): Promise<void> {
    this.#signal?.throwIfAborted();
    if (!(error instanceof ConnectError)) throw error;
    const { url, tokens, retryForMs } = this.#connection;
    const failure = fromConnect(error, url);
    this.hasFailed = true;
    if (failure.code === "UNAUTHORIZED" && tokens.drop(this.#token) && !this.#hasRenewed) {
      this.#hasRenewed = true;
      return;
    }
    if (failure.code !== "UNAVAILABLE" && failure.code !== "RATE_LIMIT") throw failure;
    if (failure.code === "UNAVAILABLE" && !causesOf(error).some(({ code }) => NEVER_SENT.includes(code))) this.doubt = failure;

    // The random part keeps the clients of a restarted server from all coming back at once.
    const ms = Math.max(retryAfterMs(error), 0) + this.#pauseMs * (0.5 + Math.random() / 2);
    this.#pauseMs = Math.min(this.#pauseMs * 2, LONGEST_PAUSE_MS);
    this.#failingSince ??= performance.now();
    if (performance.now() + ms - this.#failingSince > retryForMs) throw failure;
    await pause(ms, this.#signal);
  }

  /** Calls `send` until it succeeds. If a repeat could do harm, `send` must heed `doubt`. */
  async run<T>(send: (options: CallOptions, tries: Tries) => Promise<T>): Promise<T> {
    for (;;) {
      const options = await this.next();
      try {
        return await send(options, this);
      } catch (error) {
        await this.failed(error);
      }
    }
  }
}
