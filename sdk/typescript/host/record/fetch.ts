// fetch(). Its redirects and its decoding lie within the exchange.

import { recording, unrecorded } from "../scope.js";
import { caller } from "../stacks.js";
import { exchange, type Answer, type Head, type Upstream } from "./exchange.js";
import { patch } from "./patch.js";
import { describe, readAhead } from "./request.js";

interface FetchHead extends Head, Pick<Response, "url" | "redirected" | "type"> {
  hasBody: boolean;
}

function upstreamOf(response: Response): Upstream<FetchHead> {
  const { status, statusText, headers, url, redirected, type, body } = response;
  const reader = body?.getReader() as ReadableStreamDefaultReader<Uint8Array> | undefined;
  const length = reader && !headers.has("content-encoding") ? Number(headers.get("content-length")) || undefined : undefined;
  return {
    head: { status, statusText, headers: [...headers].flat(), length, url, redirected, type, hasBody: Boolean(reader) },
    read: async () => (await reader?.read())?.value,
    cancel: () => void reader?.cancel().catch(() => undefined),
  };
}

/** Gives a Response what only fetch() can. */
function dress(response: Response, head: FetchHead): Response {
  const { status, statusText, url, redirected, type } = head;
  const clone = (): Response => dress(Response.prototype.clone.call(response), head);
  const fields = { status, statusText, ok: status >= 200 && status < 300, url, redirected, type, clone };
  for (const [name, value] of Object.entries(fields)) Object.defineProperty(response, name, { value, configurable: true, writable: true });
  return response;
}

function responseOf({ head, body }: Answer<FetchHead>): Response {
  const headers: [string, string][] = [];
  for (let i = 0; i < head.headers.length; i += 2) headers.push([head.headers[i] ?? "", head.headers[i + 1] ?? ""]);
  if (!head.hasBody) return dress(new Response(null, { headers }), head);
  const stream = new ReadableStream({
    type: "bytes",
    async pull(controller) {
      const chunk = await body.read();
      if (chunk) controller.enqueue(chunk);
      else {
        controller.close();
        (controller.byobRequest as { respond(bytes: number): void } | null)?.respond(0);
      }
    },
    cancel: (reason) => body.cancel(reason),
  });
  return dress(new Response(stream, { headers }), head);
}

const PLAIN_OPTIONS = new Set(["method", "headers", "body"]);

/** The arguments of fetch(), fixed as they were when it was called. */
interface Prepared extends Pick<Request, "method" | "url" | "headers"> {
  signal?: AbortSignal;
  args: Parameters<typeof fetch>;
  body: string | Request | undefined;
}

function isPlain(init: RequestInit): init is { method?: string; headers?: RequestInit["headers"]; body?: string } {
  const isPlainOption = (name: string): boolean => PLAIN_OPTIONS.has(name) && (name === "headers" || typeof Reflect.get(init, name) === "string");
  return Object.getPrototypeOf(init) === Object.prototype && Object.getOwnPropertyNames(init).every(isPlainOption);
}

function prepare(input: string | URL | Request, init: RequestInit | undefined): Prepared {
  // Making a Request would be a good part of a replay's time, and the usual call needs none.
  if (typeof input === "string" && URL.canParse(input) && (!init || isPlain(init))) {
    const { method = "GET", body } = init ?? {};
    const headers = new Headers(init?.headers);
    if (body !== undefined && !headers.has("content-type")) headers.set("content-type", "text/plain;charset=UTF-8");
    return { method, url: new URL(input).href, headers, body, args: [input, { method, headers, body }] };
  }
  const request = unrecorded(() => new Request(input, init));
  const args: Prepared["args"] = [request, init?.dispatcher && { dispatcher: init.dispatcher }];
  const streamed = request.body ? request : undefined;
  const body = typeof init?.body === "string" ? init.body : streamed;
  return { method: request.method, url: request.url, headers: request.headers, signal: request.signal, body, args };
}

async function recordedFetch(real: typeof fetch, input: string | URL | Request, init?: RequestInit | null): Promise<Response> {
  const { method, url, headers, signal, body, args } = prepare(input, init ?? undefined);
  if (!/^https?:/.test(url)) return unrecorded(() => real(...args));
  const place = caller();
  const chunks: Uint8Array[] = [];
  let whole = true;
  if (typeof body === "string") chunks.push(Buffer.from(body));
  else if (body) {
    const reader = body.clone().body?.getReader() as ReadableStreamDefaultReader<Uint8Array>;
    whole = await readAhead(async () => (await reader.read()).value, chunks);
    reader.cancel().catch(() => undefined);
  }
  const send = async (): Promise<Upstream<FetchHead>> => upstreamOf(await real(...args));
  return responseOf(await exchange(describe(method, url, headers, chunks), whole, send, signal, place));
}

/** Has fetch() go through the journal. */
export function recordFetch(): void {
  patch(globalThis, "fetch", (real: typeof fetch) => (input: string | URL | Request, init?: RequestInit) =>
    recording() ? recordedFetch(real, input, init) : real(input, init));
}
