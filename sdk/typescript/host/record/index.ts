// Has the program meet a recorded world. What lies outside step() and fresh() is
// recorded as it happens, and answered from the journal after a restart.

import { syncBuiltinESMExports } from "node:module";
import type { Start } from "../protocol.js";
import { setRecording } from "../scope.js";
import { guardCiphers, loadEncrypted } from "./ciphers.js";
import { recordClock, setClockOrigin } from "./clock.js";
import { recordFetch } from "./fetch.js";
import { recordHttp } from "./http.js";
import { orderLocalWork } from "./local.js";
import { recordProcesses } from "./processes.js";
import { recordRandomness, recordTempNames } from "./random.js";
import { watchSockets } from "./sockets.js";
import { setConnectsWatched, watchThreads } from "./spawned.js";
import { loadTapes } from "./tape.js";
import { loadTimers, recordTimers } from "./timers.js";
import { watchKeyGeneration } from "./unrecorded-values.js";

let prepared = false;

/** Puts the recorder's functions in the place of Node's. They pass all through until recording starts. */
export function prepareRecording(): void {
  if (prepared) return;
  prepared = true;
  const patches = [
    recordClock, recordTimers, recordRandomness, recordTempNames, guardCiphers, orderLocalWork, watchKeyGeneration,
    recordFetch, recordHttp, recordProcesses, watchSockets, watchThreads,
  ];
  for (const patch of patches) patch();
  syncBuiltinESMExports();
}

/** Starts to record, and to replay what earlier attempts did. */
export function startRecording({ tapes = [], firedTimers = [], timersDue = {}, connectsWatched = false, triggerJson = "{}" }: Start): void {
  prepareRecording();
  loadTapes(tapes);
  loadEncrypted(tapes);
  loadTimers(firedTimers, timersDue as Record<string, number>);
  setClockOrigin((JSON.parse(triggerJson) as { firedAt?: number }).firedAt);
  setConnectsWatched(connectsWatched);
  setRecording(true);
}
