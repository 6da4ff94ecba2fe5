// What the program has going on besides its calls. The worker asks before it parks the program.

import { send } from "./channel.js";
import type { Alive } from "./protocol.js";
import { hasLocalWork } from "./record/local.js";
import { flushTapes } from "./record/tape.js";
import { pendingTimers } from "./record/timers.js";
import { firstUnrecordedValue } from "./record/unrecorded-values.js";

const MAX_TIMERS = 10_000;
const WORK = "work that it has yet to finish";

/** Pipes are the worker's, or lead to a process, which the worker sees for itself. Timers are counted apart. */
const HARMLESS = new Set(["PipeWrap", "TTYWrap", "Timeout"]);

const NAMES: Record<string, string> = {
  TCPSocketWrap: "an open socket",
  TCPServerWrap: "a server that listens",
  UDPWrap: "an open socket",
  ProcessWrap: "a process that it started",
  MessagePort: "a worker thread or a message channel",
  FSEventWrap: "a watch on files",
  StatWatcher: "a watch on files",
};

function look(): Alive {
  const resources = process.getActiveResourcesInfo();
  const kinds = resources.filter((kind) => !HARMLESS.has(kind));
  const timers = pendingTimers();
  const awaited = timers.filter(({ referenced }) => referenced).length;
  if (kinds.length > 0 || hasLocalWork()) return { holds: kinds.map((kind) => NAMES[kind]).find(Boolean) ?? WORK };
  if (timers.some(({ repeats }) => repeats)) return { holds: "an interval" };
  if (resources.filter((kind) => kind === "Timeout").length > awaited) return { holds: "a timer that was set within a step() or fresh()" };
  if (timers.length > MAX_TIMERS) return { holds: "over 10,000 timers" };
  return { timers: Object.fromEntries(timers.map(({ id, dueAt }) => [id, dueAt])), awaitsTimer: awaited > 0 };
}

/** Answers the worker's probe, after all that the program has read of the clock. */
export function answerProbe(): void {
  flushTapes();
  send({ alive: { ...look(), usedUnrecorded: firstUnrecordedValue() } });
}
