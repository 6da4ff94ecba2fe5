// Date, performance.now() and process.hrtime().

import { recording } from "../scope.js";
import { patch } from "./patch.js";
import { tapeOf } from "./tape.js";

const RealDate = Date;
const realNow = Date.now;
const realUptime = process.uptime.bind(process);
const processStart = realNow() - realUptime() * 1000;

// The monotonic clock counts from the run's trigger, so that it goes on across attempts.
let origin = processStart;

/** Says when the run was triggered. */
export function setClockOrigin(firedAt: number | undefined): void {
  origin = Math.min(firedAt ?? origin, processStart + realUptime() * 1000);
  Object.defineProperty(performance, "timeOrigin", { value: origin, configurable: true });
}

function now(): number {
  const scope = recording();
  const tape = scope && tapeOf(scope);
  return tape ? tape.read(tape.clock, realNow) : realNow();
}

function uptime(): number {
  const live = (): number => processStart - origin + realUptime() * 1000;
  const scope = recording();
  const tape = scope && tapeOf(scope);
  return tape ? tape.read(tape.uptime, live) : live();
}

function hrtime([fromSeconds, fromNanoseconds]: [number, number] = [0, 0]): [number, number] {
  const elapsed = hrtime.bigint() - BigInt(fromSeconds) * 1_000_000_000n - BigInt(fromNanoseconds);
  return [Number(elapsed / 1_000_000_000n), Number(elapsed % 1_000_000_000n)];
}
hrtime.bigint = (): bigint => BigInt(Math.round(uptime() * 1e6));

/** Has the clocks read from the tape. */
export function recordClock(): void {
  patch(Date, "now", () => () => now());
  globalThis.Date = new Proxy(RealDate, {
    apply: () => new RealDate(now()).toString(),
    construct: (target, args, subclass) => Reflect.construct(target, args.length > 0 ? args : [now()], subclass) as Date,
  });
  RealDate.prototype.constructor = Date;
  patch(performance, "now", () => () => uptime());
  process.hrtime = hrtime;
}
