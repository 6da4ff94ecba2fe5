// A process whose output is not buffered runs in every attempt, and so does a worker thread. The
// worker is told if either may reach anything outside, and a process's end keeps its place among the answers.

import type { ChildProcess } from "node:child_process";
import threads, { type WorkerOptions } from "node:worker_threads";
import { askBlocking } from "../calls.js";
import { recording, unrecorded, within, type Scope } from "../scope.js";
import { lineOf } from "../stacks.js";
import { patch, type Method } from "./patch.js";
import { noteUnrecorded } from "./sockets.js";
import { expectEvent, spawned } from "./timers.js";
import { noteUnrecordedValue } from "./unrecorded-values.js";

/** Tells the worker which call started a process. */
export const MARK_VARIABLE = "TRESTLE_CALL";

let connectsWatched = false;

/** Says whether the worker sees a child connect out. */
export function setConnectsWatched(watched: boolean): void {
  connectsWatched = watched;
}

/** Returns the variables by which the worker knows such a child, or else tells the worker that it cannot. */
export function markSpawned(file: string): Record<string, string> {
  noteUnrecordedValue("spawn()");
  if (connectsWatched) return { [MARK_VARIABLE]: `spawn ${lineOf(new Error())}` };
  noteUnrecorded({ what: `the spawned process ${file}` });
  return {};
}

/** Has worker threads, in which nothing is recorded, watched as spawned processes are. */
export function watchThreads(): void {
  threads.Worker = new Proxy(threads.Worker, {
    construct(target, [file, options = {}]: [string | URL, WorkerOptions?], subclass) {
      if (recording()) {
        noteUnrecordedValue("a worker thread");
        const line = lineOf(new Error());
        const { env = process.env } = options;
        // The children of a thread that shares the program's variables could not be marked.
        if (!connectsWatched || typeof env === "symbol") noteUnrecorded({ what: "a worker thread" });
        else {
          askBlocking({ unrecordedEffect: { thread: true, line } });
          options = { ...options, env: { ...env, [MARK_VARIABLE]: `spawn ${line}` } };
        }
      }
      return Reflect.construct(target, [file, options], subclass) as object;
    },
  });
}

/** Has the program hear that a child has exited, and then closed, in that child's turn. */
export function orderExit(child: ChildProcess, scope: Scope): void {
  if (child.pid === undefined) return; // It could not be started.
  const happened = expectEvent(scope, "exit");
  spawned.running++;
  spawned.lastStarted = unrecorded(Date.now);
  let held: unknown[][] | undefined = [];
  patch(child, "emit", (emit: Method) => (...args: unknown[]) => {
    if (!held || (args[0] !== "exit" && args[0] !== "close")) return emit.apply(child, args);
    held.push(args);
    if (args[0] === "exit") {
      spawned.running--;
      happened(() => {
        const events = held ?? [];
        held = undefined;
        for (const event of events) within(scope, () => emit.apply(child, event));
      });
    }
    return true;
  });
}
