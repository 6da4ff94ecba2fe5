// The public API, over Connect's JSON protocol.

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

interface Refusal {
  code?: string;
  message?: string;
}

function errorOf({ code = "unavailable", message = "the server did not answer" }: Refusal): ApiError {
  if (code === "unauthenticated" && signedIn()) {
    localStorage.removeItem(PROOF);
    dispatchEvent(new Event("hashchange"));
  }
  return new ApiError(code, message);
}

async function post(path: string, type: string, body: BodyInit, signal?: AbortSignal): Promise<Response> {
  const headers = { "Content-Type": type, "Trestle-Proof": localStorage.getItem(PROOF) ?? "" };
  const response = await fetch(path, { method: "POST", headers, body, signal: signal ?? null }).catch((error: unknown) => {
    throw signal?.aborted ? error : new ApiError("unavailable", "the server cannot be reached; check that it is running");
  });
  if (!response.ok) throw errorOf((await response.json().catch(() => ({}))) as Refusal);
  return response;
}

const pathOf = (method: string): string => `/trestle.${method.replace(".", ".v1.").replace("/", "Service/")}`;

/** Calls a method, named like "runner.Run/GetRun". Fields that are empty may be missing from the answer. */
export async function call<Answer = object>(method: string, request: object = {}, signal?: AbortSignal): Promise<Partial<Answer>> {
  return (await (await post(pathOf(method), "application/json", JSON.stringify(request), signal)).json()) as Partial<Answer>;
}

/** Yields the messages of a server's stream. Each comes after a flag byte and its length. */
export async function* stream<Message>(method: string, request: object, signal: AbortSignal): AsyncGenerator<Partial<Message>> {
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
    const message = JSON.parse(new TextDecoder().decode(await take(frame.getUint32(1)))) as Partial<Message> & { error?: Refusal };
    if (frame.getUint8(0) === 0) yield message;
    else if (message.error) throw errorOf(message.error);
    else return;
  }
}

export const signedIn = (): boolean => localStorage.getItem(PROOF) !== null;

export async function signIn(given: { key: string } | { ticket: string }): Promise<void> {
  const { proof } = (await (await post("/sign-in", "application/json", JSON.stringify(given))).json()) as { proof: string };
  localStorage.setItem(PROOF, proof);
}

export async function signOut(): Promise<void> {
  localStorage.removeItem(PROOF);
  await fetch("/sign-in", { method: "DELETE" });
}
