// Where a call is made: the enclosing step, tool call or branch of parallel().
// It is part of the call's key in the journal, and decides what is recorded.

import { AsyncLocalStorage } from "node:async_hooks";

/** A place in the program. */
export interface Scope {
  readonly name: string;
  readonly parallels: { count: number };
  /** False within step() and fresh(), and in the recorder's own work. */
  readonly recorded: boolean;
  /** Names the tape that it reads the clock and randomness from: the last answer that it heard. */
  anchor: string;
  /** It has taken another way than before, so recorded randomness must not be used for that. */
  diverged?: boolean;
}

const top: Scope = { name: "", parallels: { count: 0 }, recorded: true, anchor: "" };
const scopes = new AsyncLocalStorage<Scope>();
let active = false;

/** Turns recording on or off, for all scopes. */
export function setRecording(wanted: boolean): void {
  active = wanted;
}

/** The scope that the running code is in. */
export function currentScope(): Scope {
  return scopes.getStore() ?? top;
}

/** The current scope, if what happens in it is recorded. */
export function recording(): Scope | undefined {
  const scope = currentScope();
  return active && scope.recorded ? scope : undefined;
}

/** Runs `fn`, and all that it starts, in a scope. */
export function within<T>(scope: Scope, fn: () => T): T {
  return scopes.run(scope, fn);
}

/** Runs `fn` in a new scope. */
export function inScope<T>(name: string, recorded: boolean, fn: () => T): T {
  return within({ name, parallels: { count: 0 }, recorded, anchor: name }, fn);
}

/** Runs `fn` with the real clock, timers and network. */
export function unrecorded<T>(fn: () => T): T {
  return within({ ...currentScope(), recorded: false }, fn);
}

/** Begins one parallel(), and returns what runs each of its branches. */
export function branches(): <T>(index: number, task: () => T) => T {
  const { name, parallels, recorded } = currentScope();
  const number = ++parallels.count;
  return (index, task) => inScope(`${name}/${number}.${index}`, recorded, task);
}
