// node:http and node:https. The program's request is Node's own, but its agent gives it
// a socket that leads to the recorder. That makes a second request, unless it has the answer.

import { Agent, ClientRequest, type IncomingMessage, type RequestOptions } from "node:http";
import { isIPv6 } from "node:net";
import { Duplex, Readable } from "node:stream";
import { setImmediate } from "node:timers/promises";
import type { TLSSocket } from "node:tls";
import { recording } from "../scope.js";
import { caller } from "../stacks.js";
import { briefly } from "../turns.js";
import { Body } from "./body.js";
import { exchange, type Answer, type Head, type Upstream } from "./exchange.js";
import { patch, type Method } from "./patch.js";
import { describe, readAhead } from "./request.js";

interface HttpHead extends Head {
  version: string;
  chunked: boolean;
  /** Names and values, in turn. They are known only once the body has ended. */
  trailers?: string[];
}

/** Stands in for a connected socket. It hears only a request's head, and the body is taken from the request itself. */
class RecordedSocket extends Duplex {
  readonly connecting = false;
  readonly aborter = new AbortController();
  readonly head: Promise<string>;
  /** The socket that the request really went over, if it was made. */
  real: Partial<Pick<TLSSocket, "address" | "authorized" | "getPeerCertificate" | "remoteAddress">> = {};
  timeout: number | undefined;
  #heard!: (head: string) => void;
  #timer: NodeJS.Timeout | undefined;
  #wanted: (() => void) | undefined;

  constructor(readonly sent: Body, readonly encrypted: boolean) {
    super();
    this.head = new Promise((heard) => (this.#heard = heard));
    this.on("free", () => this.destroy());
  }

  override _write(chunk: Buffer, _encoding: string, done: () => void): void {
    this.#heard(chunk.toString("latin1", 0, Math.max(chunk.indexOf("\r\n\r\n"), 0)));
    this.#heard = () => undefined;
    this.#timer?.refresh();
    void this.sent.room().then(done);
  }

  override _read(): void {
    this.#wanted?.();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    clearTimeout(this.#timer);
    this.aborter.abort(error ?? undefined);
    this.sent.cancel(this.aborter.signal.reason);
    this.#wanted?.();
    done(error);
  }

  /** Hands the client some bytes, and resolves when it wants more. */
  async deliver(bytes: Uint8Array): Promise<void> {
    this.#timer?.refresh();
    if (!this.destroyed && !this.push(bytes)) await new Promise<void>((wanted) => (this.#wanted = wanted));
  }

  setTimeout(ms: number, listener?: () => void): this {
    clearTimeout(this.#timer);
    this.timeout = ms;
    this.#timer = ms > 0 && !this.destroyed ? setTimeout(() => this.emit("timeout"), ms).unref() : undefined;
    if (listener) this.once("timeout", listener);
    return this;
  }

  destroySoon = (): this => this.destroy();
  setNoDelay = (): this => this;
  setKeepAlive = (): this => this;
  ref = (): this => this;
  unref = (): this => this;
  address = (): object => this.real.address?.() ?? {};
  getPeerCertificate = (detailed?: boolean): object => this.real.getPeerCertificate?.(detailed) ?? {};

  get authorized(): boolean {
    return this.real.authorized ?? this.encrypted;
  }

  get remoteAddress(): string | undefined {
    return this.real.remoteAddress;
  }
}

/** Has what is written to a request go to `body` too. */
function tap(request: ClientRequest, body: Body): void {
  for (const name of ["write", "end"]) {
    patch(request, name, (real: Method) => (...args: unknown[]) => {
      const [chunk, encoding] = args;
      const result = real.apply(request, args);
      if (typeof chunk === "string") body.push(Buffer.from(chunk, typeof encoding === "string" ? (encoding as BufferEncoding) : "utf8"));
      else if (chunk instanceof Uint8Array) body.push(Buffer.from(chunk));
      if (name === "end") body.end();
      return result;
    });
  }
}

function upstreamOf(request: ClientRequest, response: IncomingMessage): Upstream<HttpHead> {
  const { statusCode: status = 0, statusMessage: statusText = "", rawHeaders: headers, httpVersion: version } = response;
  const hasBody = request.method !== "HEAD" && status !== 204 && status !== 304;
  const chunks = response[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
  const length = hasBody ? Number(response.headers["content-length"]) || undefined : undefined;
  const chunked = hasBody && /\bchunked$/i.test(response.headers["transfer-encoding"] ?? "");
  const head: HttpHead = { status, statusText, headers, length, version, chunked };
  async function read(): Promise<Buffer | undefined> {
    const { value } = await chunks.next();
    if (response.rawTrailers.length > 0) head.trailers = response.rawTrailers;
    return value;
  }
  return { head, read, cancel: () => request.destroy() };
}

/** Writes a first line, and then names and values, as HTTP does. */
function section(firstLine: string, fields: string[] = []): Buffer {
  const lines = fields.map((text, i) => (i % 2 === 0 ? `${text}: ` : `${text}\r\n`)).join("");
  return Buffer.from(`${firstLine}\r\n${lines}\r\n`, "latin1");
}

async function answer(socket: RecordedSocket, { head, body }: Answer<HttpHead>): Promise<void> {
  await socket.deliver(section(`HTTP/${head.version} ${head.status} ${head.statusText}`, head.headers));
  try {
    for await (const chunk of body) {
      const framed = head.chunked ? [Buffer.from(`${chunk.length.toString(16)}\r\n`), chunk, Buffer.from("\r\n")] : [chunk];
      for (const bytes of framed) await socket.deliver(bytes);
      // A stream joins the chunks that come in one turn of the event loop, as all would in a replay.
      await briefly(setImmediate());
    }
    if (head.chunked) await socket.deliver(section("0", head.trailers));
  } catch {
    // The client finds the body cut short, as on a connection that broke.
  }
  socket.push(null);
}

async function serve(request: ClientRequest, options: RequestOptions, socket: RecordedSocket): Promise<void> {
  const place = caller();
  const lines = (await socket.head).split("\r\n").slice(1);
  const fields = lines.map((line): [string, string] => [line.slice(0, line.indexOf(":")), line.slice(line.indexOf(":") + 2)]);
  const headers = Object.create(null) as Record<string, string | string[]>;
  const spellings = new Map<string, string>(); // Of two names that differ only in case, Node would keep the later alone.
  for (const [given, value] of fields) {
    const name = spellings.get(given.toLowerCase()) ?? given;
    spellings.set(given.toLowerCase(), name);
    if (/^expect$/i.test(name)) await socket.deliver(section("HTTP/1.1 100 Continue"));
    else headers[name] = name in headers ? [headers[name] ?? [], value].flat() : value;
  }
  const chunks: Uint8Array[] = [];
  let pending: Promise<Uint8Array | undefined> | undefined;
  const whole = await readAhead(() => (pending = socket.sent.read()), chunks);
  const { protocol, method, path } = request;
  const { signal } = socket.aborter;

  async function* body(): AsyncGenerator<Uint8Array> {
    yield* chunks.splice(0);
    const late = whole ? undefined : await pending; // The read that stalled.
    if (late) yield late;
    yield* socket.sent;
  }
  const send = (): Promise<Upstream<HttpHead>> => new Promise((resolve, reject) => {
    const real = new ClientRequest({ ...options, protocol, method, path, headers, setHost: false, timeout: undefined, signal });
    real.on("error", reject).on("response", (response) => {
      socket.real = response.socket;
      resolve(upstreamOf(real, response));
    });
    Readable.from(body()).on("error", reject).pipe(real);
  });
  const host = isIPv6(options.host ?? "") ? `[${options.host ?? ""}]` : (options.host ?? "localhost");
  const url = /^https?:/.test(path) ? path : `${protocol}//${host}:${options.port ?? ""}${path.replace(/^\/?/, "/")}`.replace(socket.encrypted ? /:443(?=\/)/ : /:80(?=\/)/, "");
  const known = fields.map(([name, value]): [string, string] => [name.toLowerCase(), value]);
  await answer(socket, await exchange(describe(method, url, known, chunks), whole, send, signal, place));
}

/** Has every agent's requests go through the journal. */
export function recordHttp(): void {
  patch(Agent.prototype, "addRequest", (real: Method) => function (this: unknown, request: ClientRequest, options: RequestOptions, ...rest: unknown[]) {
    // A tunnel or a WebSocket needs a real socket, and so counts as a raw one.
    if (!recording() || options.socketPath || request.method === "CONNECT" || request.hasHeader("upgrade")) {
      real.call(this, request, options, ...rest);
      return;
    }
    const agent = this as Agent & { options?: RequestOptions };
    const socket = new RecordedSocket(new Body(), request.protocol === "https:");
    tap(request, socket.sent);
    socket.setTimeout(options.timeout ?? agent.options?.timeout ?? 0);
    request.onSocket(socket as never);
    for (const event of socket.encrypted ? ["connect", "secureConnect"] : ["connect"]) process.nextTick(() => socket.emit(event));
    serve(request, { ...options, agent }, socket).catch((error: unknown) => socket.destroy(error as Error));
  });
}
