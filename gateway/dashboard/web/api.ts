// The public API, over Connect's JSON protocol.

import type { Answer, Method, Request } from "./types.js";

const PROOF = "trestle.proof";

/** A refusal of the server's. `code` is Connect's, such as "not_found". */
export class ApiError extends Error {
  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

/** Connect's code for Trestle's CONFLICT. */
export const CONFLICT = "aborted";

export const refusedWith = (error: unknown, code: string): boolean => error instanceof ApiError && error.code === code;

interface Refusal {
  code?: string;
  message?: string;
}

const errorOf = ({ code = "unavailable", message = "the server did not answer" }: Refusal): ApiError => new ApiError(code, message);

async function send(path: string, type: string, request: RequestInit): Promise<Response> {
  const headers = { "Content-Type": type, "Trestle-Proof": localStorage.getItem(PROOF) ?? "" };
  const response = await fetch(path, { ...request, headers }).catch((error: unknown) => {
    throw request.signal?.aborted ? error : new ApiError("unavailable", "the server cannot be reached; check that it is running");
  });
  if (!response.ok) throw errorOf((await response.json().catch(() => ({}))) as Refusal);
  return response;
}

/** Sends a call of the API. If the server no longer knows the sign-in, the browser forgets it too. */
async function post(path: string, type: string, body: BodyInit, signal?: AbortSignal): Promise<Response> {
  const proof = localStorage.getItem(PROOF);
  try {
    return await send(path, type, { method: "POST", body, signal: signal ?? null });
  } catch (error) {
    // A sign-in that was made meanwhile is not the one that was refused.
    if (refusedWith(error, "unauthenticated") && proof !== null && proof === localStorage.getItem(PROOF)) {
      localStorage.removeItem(PROOF);
      dispatchEvent(new Event("hashchange"));
    }
    throw error;
  }
}

const pathOf = (method: Method): string => `/trestle.${method.replace(".", ".v1.").replace("/", "Service/")}`;

/** Calls a method. Fields that are empty are missing from the answer. */
export async function call<M extends Method>(method: M, request: Request<M>, signal?: AbortSignal): Promise<Answer<M>> {
  const response = await post(pathOf(method), "application/json", JSON.stringify(request), signal);
  return (await response.json()) as Answer<M>;
}

/**
 * Returns a `call` of a method that takes a request ID. The same request again
 * gets the same ID, so it acts once even if the first answer was lost.
 */
export function idempotent<M extends Method>(method: M): (request: Request<M>) => Promise<Answer<M>> {
  const ids = new Map<string, string>();
  return (request) => {
    const text = JSON.stringify(request);
    // `randomUUID` is missing over plain HTTP.
    const requestId = ids.get(text) ?? `dashboard:${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
    ids.set(text, requestId);
    return call(method, { ...request, requestId });
  };
}

/** Yields the messages of a server's stream. Each comes after a flag byte and its length. */
export async function* stream<M extends Method>(method: M, request: Request<M>, signal: AbortSignal): AsyncGenerator<Answer<M>> {
  const payload = new TextEncoder().encode(JSON.stringify(request));
  const head = new DataView(new ArrayBuffer(5));
  head.setUint32(1, payload.length);
  const reader = (await post(pathOf(method), "application/connect+json", new Blob([head, payload]), signal)).body?.getReader();
  let rest: Uint8Array = new Uint8Array();
  const take = async (length: number): Promise<Uint8Array> => {
    const taken = new Uint8Array(length);
    for (let filled = 0; filled < length; ) {
      const chunk = rest.length > 0 ? rest : (await reader?.read())?.value;
      if (!chunk) throw new ApiError("unavailable", "the connection broke");
      taken.set(chunk.subarray(0, length - filled), filled);
      rest = chunk.subarray(length - filled);
      filled += chunk.length - rest.length;
    }
    return taken;
  };
  for (;;) {
    const frame = new DataView((await take(5)).buffer);
    const message: unknown = JSON.parse(new TextDecoder().decode(await take(frame.getUint32(1))));
    if (frame.getUint8(0) !== 0) {
      const { error } = message as { error?: Refusal };
      if (error) throw errorOf(error);
      return;
    }
    yield message as Answer<M>;
  }
}

export const signedIn = (): boolean => localStorage.getItem(PROOF) !== null;

/** Asks one of the gateway's own routes for signing in, which need no token. */
export async function signInCall<Reply>(path: string, given?: object): Promise<Reply> {
  const response = await send(path, "application/json", given ? { method: "POST", body: JSON.stringify(given) } : {});
  return (await response.json()) as Reply;
}

/** If this fails, the sign-in that the browser has stays good. */
export async function signIn(given: { key: string } | { ticket: string }): Promise<void> {
  localStorage.setItem(PROOF, (await signInCall<{ proof: string }>("/sign-in", given)).proof);
}

/** Signs the browser in. With a terminal's challenge it gives the code for that terminal instead. */
export async function finishSso(given: Record<string, string | undefined>): Promise<{ code?: string; email?: string }> {
  const { proof, ...forTerminal } = await signInCall<{ proof?: string; code?: string; email?: string }>("/sign-in/sso/finish", given);
  if (proof) localStorage.setItem(PROOF, proof);
  return forTerminal;
}

/** The proof is kept until the server has ended the sign-in, since trying again needs it. */
export async function signOut(): Promise<void> {
  await send("/sign-in", "application/json", { method: "DELETE" }).catch((error: unknown) => {
    throw error instanceof ApiError ? new ApiError(error.code, `you are still signed in, as ${error.message}`) : error;
  });
  localStorage.removeItem(PROOF);
}
