// Hands the program its journaled answers in the worker's order, each once it
// has done what follows from the last, so that a race has the same winner in
// every attempt.

import { send } from "./channel.js";
import type { Prefetched } from "./protocol.js";

// Files and secrets are not journaled, so work on them belongs to the turn that began it, up to this long.
const LOCAL_WORK_MS = 250;
const FILE_REQUESTS = ["FSReqCallback", "FSReqPromise", "CloseReq"];

const later = setImmediate;
const now = Date.now;
const due = new Map<number, () => void>();
const between: (() => void)[] = [];
const early: (() => void)[] = [];
let heard = 0;
let scheduled = false;
let briefCalls = 0;
let holds = 0;
let busySince: number | undefined;

/** The recorded responses that the worker has sent ahead, in their order. They came before any later turn. */
export const prefetched: Prefetched[] = [];

function isBusy(): boolean {
  if (briefCalls === 0 && !process.getActiveResourcesInfo().some((kind) => FILE_REQUESTS.includes(kind))) {
    busySince = undefined;
    return false;
  }
  busySince ??= now();
  return now() - busySince < LOCAL_WORK_MS;
}

function next(): void {
  scheduled = false;
  const deliver = due.get(heard + 1);
  if (holds > 0) return;
  if (isBusy()) stir();
  else if (between.length + early.length > 0) {
    stir();
    (between.shift() ?? early.shift())?.();
  } else {
    prefetched.length = 0;
    if (!deliver) send({ quiet: { turn: heard } });
    else {
      due.delete(++heard);
      stir();
      deliver();
    }
  }
}

/** Says that the program is at work. Once it is not, the worker may answer more. */
export function stir(): void {
  if (!scheduled) later(next);
  scheduled = true;
}

/** Calls `deliver` after all the turns before, or at once for turn 0. */
export function inTurn(turn: number | undefined, deliver: () => void): void {
  if (!turn) {
    deliver();
    return;
  }
  due.set(turn, deliver);
  stir();
}

/** Calls `deliver` once the program has done what follows from all that it has heard, and before the next turn. */
export function betweenTurns(deliver: () => void): void {
  between.push(deliver);
  stir();
}

/** Calls `deliver` in a turn of its own, ahead of the worker's next. */
export function inEarlyTurn(deliver: () => void): void {
  early.push(deliver);
  stir();
}

/** Holds back all further turns, until what it returns is called. That may be called more than once. */
export function holdTurns(): () => void {
  let held = true;
  holds++;
  return () => {
    if (held) holds--;
    held = false;
    stir();
  };
}

/** Holds back the next turn for a call that is soon answered, and takes none itself. */
export async function briefly<T>(call: Promise<T>): Promise<T> {
  briefCalls++;
  try {
    return await call;
  } finally {
    briefCalls--;
  }
}
