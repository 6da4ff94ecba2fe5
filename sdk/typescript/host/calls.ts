// The calls that are open with the worker.

import { HostError } from "../src/errors.js";
import { keepAlive, receive, send, sendLater } from "./channel.js";
import { messageOf } from "./outcome.js";
import type { Call, Effect, Reply, RequestCall, ToolCall, ToolResult } from "./protocol.js";
import { flushTapes } from "./record/tape.js";
import { currentScope, type Scope } from "./scope.js";
import { lineOfCall } from "./stacks.js";
import { inEarlyTurn, inTurn, prefetched, stir } from "./turns.js";

const MAX_OPEN_CALLS = 10_000;
const MAX_OPEN_EFFECTS = 100_000;

/** Runs what the worker asks for during a call. */
export type Run = (call: ToolCall) => Promise<ToolResult>;

/** The program's side of a call. */
export interface Listener {
  settle(reply: Reply): void;
  run?: Run | undefined;
  /** The run is cancelled, so no reply will come. */
  cancel?(reason: unknown): void;
  /** Its reply begins no new tape for the scope that made it. */
  keepsTape?: boolean;
}

const open = new Map<number, { scope: Scope; listener: Listener }>();
let lastId = 0;
let sdkCalls = 0;
let cancelled: HostError | undefined;

/** The last answer that the program heard, named by its entry, and what waits for an answer. */
export const answers = { last: "", awaited: new Map<string, (() => void)[]>() };

function post(call: Call): number {
  const id = ++lastId;
  prefetched.length = 0;
  flushTapes();
  send({ call: { id, scope: currentScope().name, ...call, line: call.line ?? lineOfCall() } });
  stir();
  return id;
}

/** Makes a call. */
export function begin(call: Call, listener: Listener): void {
  if (cancelled) listener.cancel?.(cancelled);
  else {
    open.set(post(call), { scope: currentScope(), listener });
    keepAlive(true);
  }
}

/** Whether a request is the one whose response the worker has sent ahead. */
export function isPrefetched(digest: string): boolean {
  return !cancelled && prefetched[0]?.effect?.requestDigest === digest;
}

/** Makes the call of a request, or answers it here if it is prefetched. */
export function beginRequest(request: RequestCall, digest: string, listener: Listener, place?: Error): void {
  const line = lineOfCall(place);
  if (!isPrefetched(digest)) {
    begin({ request, line }, listener);
    return;
  }
  const [id, scope, response] = [++lastId, currentScope(), prefetched.shift()];
  sendLater({ call: { id, scope: scope.name, line, request: { ...request, answered: true } } });
  open.set(id, { scope, listener });
  inEarlyTurn(() => hear({ id, ...response }));
}

/** Whether one more request, child process or timer can be recorded now. */
export function hasRoom(): boolean {
  return open.size - sdkCalls < MAX_OPEN_EFFECTS;
}

/** Makes a call of the SDK's, and throws its error. */
export async function ask(call: Call, run?: Run): Promise<Reply> {
  if (sdkCalls >= MAX_OPEN_CALLS) {
    throw new HostError("LIMIT_EXCEEDED", `a program may have ${MAX_OPEN_CALLS} SDK calls open at once`, {
      hint: "work in batches, and wait for each",
    });
  }
  const caller = new Error();
  sdkCalls++;
  const reply = await new Promise<Reply>((settle) => begin(call, { settle, run })).finally(() => sdkCalls--);
  if (!reply.error) return reply;
  const error = errorOf(reply);
  // The line that made the call is of use; the one that read the reply is not.
  error.stack = `HostError: ${error.message}${caller.stack?.replace(/^.*/, "") ?? ""}`;
  throw error;
}

/** The error of a reply that has one. */
export function errorOf(reply: Reply): HostError {
  const { code = "", message = "", hint, violations } = reply.error ?? {};
  const places = violations?.map((violation) => ({ path: "", message: "", ...violation }));
  const data = { ...(hint ? { hint } : {}), ...(reply.error?.fatal ? { final: true } : {}), ...(places ? { violations: places } : {}) };
  return new HostError(code, message, Object.keys(data).length > 0 ? data : undefined);
}

/** Makes a call that holds up the whole program. It returns undefined if the run is cancelled meanwhile. */
export function askBlocking(call: Call, perform?: (call: ToolCall) => Effect): Reply | undefined {
  const id = post({ ...call, blocking: true });
  for (;;) {
    const message = receive(({ reply, toolCall }) => (reply?.id ?? toolCall?.callId) === id);
    if (message?.toolCall) send({ toolResult: { id: message.toolCall.id, effect: perform?.(message.toolCall) } });
    else {
      if (message?.reply) moveOn(currentScope(), message.reply);
      return message?.reply;
    }
  }
}

function moveOn(scope: Scope, { entry, diverged }: Reply): void {
  if (entry) scope.anchor = entry;
  if (diverged) scope.diverged = true;
}

function hear(reply: Reply): void {
  const { id = 0, entry = "", more } = reply;
  const call = open.get(id);
  if (!call) return;
  if (!more) open.delete(id);
  if (!cancelled) keepAlive(open.size > 0);
  if (!call.listener.keepsTape) moveOn(call.scope, reply);
  const answer = more ? `${entry} head` : entry;
  if (entry) answers.last = answer;
  prefetched.push(...(reply.prefetched ?? []));
  call.listener.settle(reply);
  for (const wake of answers.awaited.get(answer) ?? []) wake();
  answers.awaited.delete(answer);
}

/** Hands a reply to its call. */
export function settle(reply: Reply): void {
  inTurn(reply.turn, () => hear(reply));
}

/** Runs what the worker asks for, and sends it what came of that. */
export function runTool(call: ToolCall): void {
  const answer = (result: ToolResult): void => {
    flushTapes();
    send({ toolResult: { ...result, id: call.id } });
  };
  const fail = (error: unknown): void => answer({ text: messageOf(error), isError: true });
  inTurn(call.turn, () => {
    const running = open.get(call.callId ?? 0)?.listener.run?.(call);
    // The second is for an error that is itself too large to send.
    running?.then(answer).catch(fail).catch(fail);
  });
}

/** Tells the open calls, and any later ones, that the run is cancelled. */
export function cancel(reason: HostError): void {
  cancelled = reason;
  keepAlive(false);
  for (const [id, { listener }] of open) {
    if (!listener.cancel) continue;
    open.delete(id);
    listener.cancel(reason);
  }
}
