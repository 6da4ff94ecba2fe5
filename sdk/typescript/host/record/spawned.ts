// A process whose output is not buffered runs in every attempt. The worker is told if it may
// reach anything outside, and its end keeps its place among the answers.

import type { ChildProcess } from "node:child_process";
import { unrecorded, within, type Scope } from "../scope.js";
import { lineOf } from "../stacks.js";
import { patch, type Method } from "./patch.js";
import { noteUnrecorded } from "./sockets.js";
import { expectEvent, spawned } from "./timers.js";

let connectsWatched = false;

/** Says whether the worker sees a child connect out. */
export function setConnectsWatched(watched: boolean): void {
  connectsWatched = watched;
}

/** Returns the variables by which the worker knows such a child, or else tells the worker that it cannot. */
export function markSpawned(file: string): Record<string, string> {
  if (connectsWatched) return { TRESTLE_SPAWNED_AT: lineOf(new Error()) };
  noteUnrecorded({ what: `the spawned process ${file}` });
  return {};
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
