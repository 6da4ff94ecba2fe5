// A timer's firing is an answer in the journal. So one that has fired does not wait
// again, and a timeout wins or loses its race as it did the first time.

import { EventEmitter, on } from "node:events";
import timers from "node:timers";
import promises from "node:timers/promises";
import { promisify } from "node:util";
import { begin, hasRoom } from "../calls.js";
import { recording, within, type Scope } from "../scope.js";
import { holdTurns } from "../turns.js";
import { patch, type Method } from "./patch.js";
import { tapeOf } from "./tape.js";

const MAX_DELAY_MS = 2 ** 31 - 1;
/** For how long a replay waits for a process that it has spawned again. */
const MAX_HOLD_MS = 25_000;

const realNow = Date.now;

/** A timer that is never recorded. */
export const { setTimeout: realTimeout, clearTimeout: clearRealTimeout } = timers;

let fired = new Set<string>();
/** The timers that have been turned into numbers, which lie far above Node's own. */
const numbered = new Map<number, Timer>();
let lastNumber = 2 ** 40;

/** A recorded timer that has yet to come due. */
export interface Pending {
  id: string;
  dueAt: number;
  repeats: boolean;
  referenced: boolean;
}

const pending = new Map<Timer, Omit<Pending, "referenced">>();
/** When the timers that were pending as the program was parked are due. */
let parkedUntil = new Map<string, number>();

/** Takes in the IDs of the timers that fired in earlier attempts, and when those of a parked program are due. */
export function loadTimers(ids: string[], due: Record<string, number>): void {
  fired = new Set(ids);
  parkedUntil = new Map(Object.entries(due));
}

/** Lists the recorded timers that have yet to come due. */
export function pendingTimers(): Pending[] {
  return [...pending].map(([timer, state]) => ({ ...state, referenced: timer.hasRef() }));
}

/** The spawned processes that are still at work, which a recorded timer may have been waiting for. */
export const spawned = { running: 0, lastStarted: 0 };

/** Names the next timer of a length, or the next event of a kind, on a scope's tape. */
function nextId(scope: Scope, kind: number | string): string {
  const tape = tapeOf(scope);
  const count = (tape.timers.get(kind) ?? 0) + 1;
  tape.timers.set(kind, count);
  return `${tape.anchor} ${kind} ${count}`;
}

/**
 * Gives an event that happens in every attempt its place among the answers, as if it were a
 * timer. In a replay, later answers wait for it. Call what this returns once the event has happened.
 */
export function expectEvent(scope: Scope, kind: string): (deliver: () => void) => void {
  const id = nextId(scope, kind);
  const ask = (settle: () => void): void => within(scope, () => begin({ timer: id }, { keepsTape: true, settle, cancel: settle }));
  if (!fired.delete(id)) return ask;
  let state: { deliver?: () => void; release?: () => void } = {};
  ask(() => {
    if (state.deliver) state.deliver();
    else {
      state = { release: holdTurns() };
      realTimeout(state.release as () => void, MAX_HOLD_MS).unref();
    }
  });
  return (deliver) => {
    if (!state.release) state = { deliver };
    else {
      deliver();
      state.release();
    }
  };
}

/** Fires a timer at once, unless a process has just been spawned that needs the time which it had before. */
function afterSpawned(dueAt: number, fire: () => void): void {
  const waitMs = Math.min(dueAt, spawned.lastStarted + MAX_HOLD_MS) - realNow();
  if (spawned.running === 0 || waitMs <= 0) {
    fire();
    return;
  }
  const release = holdTurns();
  realTimeout(() => {
    release();
    fire();
  }, waitMs);
}

class Timer {
  readonly #scope: Scope;
  readonly #id: string;
  readonly #delay: number;
  readonly #repeats: boolean;
  readonly #callback: () => void;
  #state: "waiting" | "due" | "fired" | "cleared" = "waiting";
  #firings = 0;
  #refreshes = 0;
  #real: NodeJS.Timeout | undefined;
  #referenced = true;
  #number = 0;

  constructor(scope: Scope, delay: number, repeats: boolean, callback: () => void) {
    [this.#scope, this.#id, this.#delay, this.#repeats, this.#callback] = [scope, nextId(scope, delay), delay, repeats, callback];
    this.#start();
  }

  #start(): void {
    const id = `${this.#id} ${this.#firings}`;
    this.#state = "waiting";
    if (hasRoom() && fired.delete(id)) this.#ask(id, this.#delay);
    else this.#wait(id);
  }

  #wait(id: string): void {
    const now = realNow();
    const wait = `${id} ${this.#refreshes}`;
    const dueAt = parkedUntil.get(wait) ?? now + this.#delay;
    parkedUntil.delete(wait);
    pending.set(this, { id: wait, dueAt, repeats: this.#repeats });
    clearRealTimeout(this.#real);
    this.#real = realTimeout(() => {
      pending.delete(this);
      this.#ask(id, 0);
    }, Math.min(Math.max(dueAt - now, 1), this.#delay));
    if (!this.#referenced) this.#real.unref();
  }

  #ask(id: string, owedMs: number): void {
    this.#state = "due";
    const dueAt = realNow() + owedMs;
    const alone = (): void => void realTimeout(() => this.#fire(this.#scope), owedMs);
    if (!hasRoom()) {
      alone();
      return;
    }
    within(this.#scope, () => {
      begin({ timer: id }, {
        // The callback has a tape of its own, so that a heartbeat shifts nothing else.
        keepsTape: true,
        settle: ({ postponed, entry = "" }) => {
          if (!postponed) afterSpawned(dueAt, () => this.#fire({ ...this.#scope, anchor: entry }));
          else if (this.#state === "due") this.#start();
        },
        cancel: alone,
      });
    });
  }

  #fire(scope: Scope): void {
    if (this.#state !== "due") return;
    this.#state = "fired";
    this.#firings++;
    if (this.#repeats) this.#start();
    else numbered.delete(this.#number);
    within(scope, this.#callback);
  }

  refresh(): this {
    this.#refreshes++;
    if (this.#state === "waiting") this.#wait(`${this.#id} ${this.#firings}`);
    else if (this.#state === "fired") this.#start();
    return this;
  }

  close(): this {
    this.#state = "cleared";
    pending.delete(this);
    clearRealTimeout(this.#real);
    numbered.delete(this.#number);
    return this;
  }

  ref(): this {
    this.#referenced = true;
    this.#real?.ref();
    return this;
  }

  unref(): this {
    this.#referenced = false;
    this.#real?.unref();
    return this;
  }

  hasRef(): boolean {
    return this.#referenced;
  }

  [Symbol.toPrimitive](): number {
    this.#number ||= ++lastNumber;
    numbered.set(this.#number, this);
    return this.#number;
  }

  [Symbol.dispose](): void {
    this.close();
  }
}

function setter(repeats: boolean): (real: Method) => Method {
  return (real) => {
    const set: Method = (callback, delay, ...args) => {
      const scope = recording();
      if (!scope || typeof callback !== "function") return real(callback, delay, ...args);
      const ms = Number(delay);
      const timer: Timer = new Timer(scope, ms >= 1 && ms <= MAX_DELAY_MS ? Math.trunc(ms) : 1, repeats, () => void callback.apply(timer, args));
      return timer;
    };
    return repeats ? set : Object.defineProperty(set, promisify.custom, { get: () => promises.setTimeout });
  };
}

const clearer = (real: Method): Method => (given) => {
  const timer = typeof given === "object" ? given : numbered.get(Number(given));
  if (timer instanceof Timer) timer.close();
  else real(given);
};

type Options = { signal?: AbortSignal; ref?: boolean } | undefined;

function recordPromises(): void {
  patch(promises, "setTimeout", (real: Method<Promise<unknown>>) => (delay?: number, value?: unknown, options?: Options) => {
    if (!recording() || options?.signal?.aborted) return real(delay, value, options);
    return new Promise((resolve) => {
      const timer = setTimeout(() => {
        options?.signal?.removeEventListener("abort", abort);
        resolve(value);
      }, delay);
      const abort = (): void => {
        clearTimeout(timer);
        resolve(real(delay, value, options)); // Which rejects as Node does.
      };
      if (options?.ref === false) timer.unref();
      options?.signal?.addEventListener("abort", abort, { once: true });
    });
  });
  patch(promises, "setInterval", (real: Method) => (delay?: number, value?: unknown, options?: Options) => {
    if (!recording()) return real(delay, value, options);
    return (async function* () {
      const ticks = new EventEmitter();
      const heard = on(ticks, "tick", { signal: options?.signal });
      const timer = setInterval(() => ticks.emit("tick"), delay);
      if (options?.ref === false) timer.unref();
      try {
        while (!(await heard.next()).done) yield value;
      } finally {
        clearInterval(timer);
        await heard.return?.();
      }
    })();
  });
  patch(promises.scheduler, "wait", () => (delay?: number, options?: Options) => promises.setTimeout(delay, undefined, options));
}

/** Has timers go through the journal. */
export function recordTimers(): void {
  for (const [name, wrap] of [["setTimeout", setter(false)], ["setInterval", setter(true)], ["clearTimeout", clearer], ["clearInterval", clearer]] as const) {
    patch(timers, name, wrap);
    Reflect.set(globalThis, name, timers[name]);
  }
  recordPromises();
  patch(AbortSignal, "timeout", (real: Method) => (delay: unknown) => {
    if (!recording() || !Number.isInteger(delay) || Number(delay) < 0) return real.call(AbortSignal, delay);
    const controller = new AbortController();
    setTimeout(() => controller.abort(new DOMException("The operation was aborted due to timeout", "TimeoutError")), Number(delay)).unref();
    return controller.signal;
  });
}
