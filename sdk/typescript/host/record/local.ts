// Work on files, zlib and key derivation is not recorded, but the program hears of it in the order
// in which it was started. Or tasks that run side by side would go on in the order of Node's
// threads, and after a restart would draw each other's random values.

import crypto from "node:crypto";
import fs from "node:fs";
import zlib from "node:zlib";
import { recording, unrecorded, within } from "../scope.js";
import { briefly } from "../turns.js";
import { patch, type Method } from "./patch.js";
import { clearRealTimeout, realTimeout } from "./timers.js";

/** How long finished work waits for earlier work, which may be waiting for it, as at a pipe. */
const MAX_WAIT_MS = 1000;
/** Streams are made of these, and mkdtemp() and randomFill() are answered at once. */
const LEFT_ALONE = new Set(["read", "readv", "write", "writev", "close", "mkdtemp", "randomFill", "watch", "glob"]);

const later = setImmediate;
/** Resolves when the program has done what follows from all the work so far. */
let lastHeard: Promise<unknown> = Promise.resolve();
let unheard = 0;

/** Takes a place in the order. What it returns waits for that place, and must be called. */
function takePlace(): () => Promise<void> {
  const earlier = unheard++ > 0 ? lastHeard : undefined;
  let heard!: () => void;
  lastHeard = briefly(new Promise<void>((resolve) => (heard = resolve)));
  return async () => {
    if (earlier) {
      let timer: NodeJS.Timeout | undefined;
      await Promise.race([earlier, new Promise((overdue) => (timer = realTimeout(overdue, MAX_WAIT_MS)))]);
      clearRealTimeout(timer);
    }
    unheard--;
    // What follows from this work comes first. If none is waiting, the next cannot end before that.
    if (unheard > 0) later(heard);
    else heard();
  };
}

/** Whether an argument is a source that the program feeds, whose own calls must still be recorded. */
function isSource(arg: unknown): boolean {
  return typeof arg === "object" && arg !== null && Symbol.asyncIterator in arg;
}

const inOrderPromised = (real: Method): Method => (...args) => {
  if (!recording() || args.some(isSource)) return real(...args);
  const work = unrecorded(() => real(...args));
  return work instanceof Promise ? work.finally(takePlace()) : work;
};

const inOrderCalledBack = (real: Method): Method => (...args) => {
  const [scope, callback] = [recording(), args.at(-1)];
  if (!scope || typeof callback !== "function") return real(...args);
  const awaitPlace = takePlace();
  const calledBack: Method = (...results) => void awaitPlace().then(() => within(scope, () => process.nextTick(callback, ...results)));
  try {
    return unrecorded(() => real(...args.slice(0, -1), calledBack));
  } catch (error) {
    void awaitPlace();
    throw error;
  }
};

/** Has the program hear of local work in order. */
export function orderLocalWork(): void {
  for (const module of [fs, zlib, crypto]) {
    // Each function that calls back has a twin whose name ends in "Sync".
    for (const name of Object.keys(module).filter((key) => key.endsWith("Sync")).map((key) => key.slice(0, -4))) {
      if (typeof Reflect.get(module, name) === "function" && !LEFT_ALONE.has(name)) patch(module, name, inOrderCalledBack);
    }
  }
  for (const [name, value] of Object.entries(fs.promises)) {
    if (typeof value === "function" && !LEFT_ALONE.has(name)) patch(fs.promises, name, inOrderPromised);
  }
}

/** Whether the program has yet to hear of some such work. */
export function hasLocalWork(): boolean {
  return unheard > 0;
}
