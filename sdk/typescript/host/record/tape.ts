// What a scope reads of the clock and of randomness between two answers. Each
// answer begins a new tape, so one reading more or less shifts no later ones.

import { send } from "../channel.js";
import type { TapePart } from "../protocol.js";
import type { Scope } from "../scope.js";

// A loop that watches the clock gets whole milliseconds, and in the end goes unrecorded.
const MAX_PRECISE_READINGS = 1000;
const MAX_READINGS = 10_000;

/** The readings of one clock, as pairs of a value and how often in a row it was read. */
class Readings {
  recorded: number[] = [];
  unsent: number[] = [];
  #at = 0;
  #used = 0;
  #added = 0;

  /** The next recorded reading, if there is one. */
  replay(): number | undefined {
    const value = this.recorded[this.#at];
    if (value !== undefined && ++this.#used === this.recorded[this.#at + 1]) [this.#at, this.#used] = [this.#at + 2, 0];
    return value;
  }

  /** Records a reading, and returns it as it was recorded. */
  add(precise: number): number {
    const count = this.recorded.length / 2 + this.#added;
    const value = count < MAX_PRECISE_READINGS ? precise : Math.ceil(precise);
    const last = this.unsent.length - 1;
    if (this.unsent[last - 1] === value) this.unsent[last] = (this.unsent[last] ?? 0) + 1;
    else if (count < MAX_READINGS) {
      this.unsent.push(value, 1);
      this.#added++;
    }
    return value;
  }
}

/** One tape. */
export class Tape {
  readonly clock = new Readings();
  readonly uptime = new Readings();
  /** How many timers of each length were set, and events of each kind expected. */
  readonly timers = new Map<number | string, number>();
  /** In base64. */
  seed: string | undefined;
  #unsentSeed: string | undefined;

  constructor(readonly anchor: string) {}

  /** Reads one of its clocks. */
  read(readings: Readings, live: () => number): number {
    const recorded = readings.replay();
    if (recorded !== undefined) return recorded;
    unsent.add(this);
    return readings.add(live());
  }

  /** Gives it a new seed. */
  reseed(seed: string): string {
    unsent.add(this);
    return (this.seed = this.#unsentSeed = seed);
  }

  /** Returns what the worker has not been told yet. */
  takeUnsent(): TapePart {
    const part = { anchor: this.anchor, seed: this.#unsentSeed, clock: this.clock.unsent.splice(0), uptime: this.uptime.unsent.splice(0) };
    this.#unsentSeed = undefined;
    return part;
  }
}

const recorded = new Map<string, Tape>();
const current = new WeakMap<Scope, Tape>();
const unsent = new Set<Tape>();

/** Takes in what earlier attempts read. */
export function loadTapes(parts: TapePart[]): void {
  for (const { anchor = "", seed, clock = [], uptime = [] } of parts) {
    const tape = recorded.get(anchor) ?? new Tape(anchor);
    recorded.set(anchor, tape);
    tape.seed = seed ?? tape.seed;
    tape.clock.recorded.push(...(clock as number[]));
    tape.uptime.recorded.push(...(uptime as number[]));
  }
}

/** The tape that a scope reads now. */
export function tapeOf(scope: Scope): Tape {
  let tape = current.get(scope);
  if (tape?.anchor === scope.anchor) return tape;
  tape = recorded.get(scope.anchor) ?? new Tape(scope.anchor);
  recorded.delete(scope.anchor);
  if (scope.diverged) tape.seed = undefined;
  current.set(scope, tape);
  return tape;
}

/** Tells the worker of new readings. That must come before anything that may hold one leaves the program. */
export function flushTapes(): void {
  for (const tape of unsent) {
    const part = tape.takeUnsent();
    if (part.seed ?? part.clock?.[0] ?? part.uptime?.[0]) send({ tape: part });
  }
  unsent.clear();
}
