// The buffered calls of node:child_process are recorded.

import childProcess, { ChildProcess } from "node:child_process";
import { resolve } from "node:path";
import { PassThrough } from "node:stream";
import { finished } from "node:stream/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { HostError } from "../../src/errors.js";
import { describeThrown, rebuildThrown, type Thrown } from "../../src/thrown.js";
import { askBlocking, begin, errorOf } from "../calls.js";
import type { Effect, ProcessCall, Reply, ToolCall } from "../protocol.js";
import { recording, unrecorded, within, type Scope } from "../scope.js";
import { lineOf, lineOfCall } from "../stacks.js";
import { identify } from "./body.js";
import { bytesOf, patch, type Method } from "./patch.js";
import { MARK_VARIABLE, markSpawned, orderExit } from "./spawned.js";

const MAX_OUTPUT_BYTES = 24 << 20;

/** What Node passes to a ChildProcess's spawn(). */
interface Spawn {
  file: string;
  args: string[];
  cwd?: string | URL;
  envPairs: string[];
}

/** How a process ended: the JSON of its Effect. */
interface Ending {
  status: number | null;
  signal: string | null;
  pid?: number | undefined;
  killed?: boolean;
  /** Why it could not start or was stopped. */
  error?: Thrown | undefined;
  /** What execSync() or execFileSync() threw, less the output. */
  thrown?: Thrown;
  /** Which of stdout and stderr were pipes. */
  piped?: boolean[];
}

interface Ended {
  ending: Ending;
  outputs: Buffer[];
}

function describe(words: string[], cwd: string | URL | undefined, env: [string, unknown][], stdin: Buffer): ProcessCall {
  const quoted = words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`));
  const explicit = env.filter(([name, value]) => value !== undefined && value !== process.env[name]);
  const { shown, restDigest } = identify(stdin);
  return {
    command: words.length === 1 ? words[0] : quoted.join(" "),
    cwd: resolve(cwd instanceof URL ? fileURLToPath(cwd) : (cwd ?? "")),
    env: Object.fromEntries(explicit.map(([name, value]) => [name.toWellFormed(), String(value)])),
    stdin: shown,
    restDigest,
  };
}

function effectOf({ ending, outputs }: Ended, caller: Error): Effect {
  const { status, signal, killed, error } = ending;
  const about = { status: status ?? 1, error: signal ?? error?.name, killed };
  const [stdout, stderr] = outputs;
  if ((stdout?.length ?? 0) + (stderr?.length ?? 0) > MAX_OUTPUT_BYTES) return { ...about, tooLarge: true, line: lineOf(caller) };
  return { ...about, json: JSON.stringify(ending), data: stdout?.toString("base64"), stderr: stderr?.toString("base64") };
}

function recordedEnd(reply: Reply | undefined): Ended {
  if (!reply) throw new HostError("CANCELLED", "the run was cancelled");
  if (!reply.effect) throw errorOf(reply);
  const { json = "{}", data = "", stderr = "" } = reply.effect;
  return { ending: JSON.parse(json) as Ending, outputs: [data, stderr].map((text) => Buffer.from(text, "base64")) };
}

interface SyncOptions {
  cwd?: string | URL;
  env?: Record<string, unknown>;
  input?: string | ArrayBufferView;
  encoding?: BufferEncoding | "buffer";
  stdio?: unknown;
}

interface SyncResult {
  status?: number | null;
  signal?: string | null;
  pid?: number;
  error?: unknown;
  stdout?: Buffer | null;
  stderr?: Buffer | null;
}

function runSync(run: () => unknown, givesResult: boolean): Ended {
  let result: SyncResult;
  let thrown: Thrown | undefined;
  try {
    const value = run();
    result = givesResult ? (value as SyncResult) : { status: 0, stdout: value as Buffer | null };
  } catch (error) {
    result = { ...(error as SyncResult), error: undefined };
    thrown = describeThrown(Object.assign(error as object, { error: undefined, output: undefined, stdout: undefined, stderr: undefined }));
  }
  const { status = null, signal = null, pid, error, stdout, stderr } = result;
  const ending = { status, signal, pid, thrown, error: error ? describeThrown(error) : undefined, piped: [Boolean(stdout), Boolean(stderr)] };
  return { ending, outputs: [stdout ?? Buffer.alloc(0), stderr ?? Buffer.alloc(0)] };
}

function recordSync(name: "execSync" | "execFileSync" | "spawnSync"): void {
  patch(childProcess, name, (real: Method) => (file: unknown, ...rest: unknown[]) => {
    if (!recording() || typeof file !== "string") return real(file, ...rest);
    const list = Array.isArray(rest[0]) ? (rest[0] as unknown[]) : [];
    const options = (rest.find((arg) => typeof arg === "object" && arg !== null && !Array.isArray(arg)) ?? {}) as SyncOptions;
    const run = (given: object): unknown => unrecorded(() => (name === "execSync" ? real(file, given) : real(file, list, given)));
    // A checkpoint could not move the program's own descriptor past what the command wrote to it.
    if (Array.isArray(options.stdio) && options.stdio.some((to) => typeof to === "number" && to > 2)) {
      return run({ ...options, env: { ...(options.env ?? process.env), ...markSpawned(file.split(" ")[0] ?? "") } });
    }
    const encoding = options.encoding === "buffer" ? undefined : options.encoding;
    const input = typeof options.input === "string" ? Buffer.from(options.input, encoding) : options.input && bytesOf(options.input);
    const caller = new Error();
    const call = describe([file, ...list.map(String)], options.cwd, Object.entries(options.env ?? {}), input ?? Buffer.alloc(0));
    let made: Ended | undefined;
    const reply = askBlocking({ process: call }, ({ mark = "", own }) => {
      const raw = { ...options, input, encoding: "buffer", env: { ...(options.env ?? process.env), [MARK_VARIABLE]: mark } };
      const ended = runSync(() => run(raw), name === "spawnSync");
      if (!own) made = ended;
      return effectOf(ended, caller);
    });
    const { ending: { status, signal, pid, error, thrown, piped }, outputs } = made ?? recordedEnd(reply);
    const [stdout, stderr] = outputs.map((bytes, i) => (!piped?.[i] ? null : encoding ? bytes.toString(encoding) : bytes));
    const result = { ...(error && { error: rebuildThrown(error) }), status, signal, output: [null, stdout, stderr], pid, stdout, stderr };
    if (thrown) throw Object.assign(rebuildThrown(thrown) as Error, result);
    return name === "spawnSync" ? result : stdout;
  });
}

/** Makes `child` stand in for a process that is started only if its end is not recorded. Node's execFile() does the rest. */
async function standIn(child: ChildProcess, options: Spawn, scope: Scope, spawn: Method): Promise<void> {
  const stdin = new PassThrough({ highWaterMark: MAX_OUTPUT_BYTES });
  const streams = [new PassThrough(), new PassThrough()] as const;
  const caller = new Error();
  let real: ChildProcess | undefined;
  let killedBy: NodeJS.Signals | number | undefined;
  let running: Promise<Ended> | undefined;
  const kill = (signal: NodeJS.Signals | number = "SIGTERM"): boolean => {
    killedBy = signal;
    Object.assign(child, { killed: true });
    return real?.kill(signal) ?? true;
  };
  Object.assign(child, { stdin, stdout: streams[0], stderr: streams[1], stdio: [stdin, ...streams], spawnfile: options.file, spawnargs: options.args, kill });
  Object.assign(child, { ref: () => real?.ref(), unref: () => real?.unref() });

  await new Promise((next) => process.nextTick(next)); // Input that is written at once is part of the command.
  const input = (stdin.read() as Buffer | null) ?? Buffer.alloc(0);
  const start = (mark: string, shown: boolean): Promise<Ended> => new Promise((end) => {
    const started = (real = new ChildProcess());
    const chunks = streams.map((): Buffer[] => []);
    let error: Thrown | undefined;
    const ended = (status: number | null, signal: string | null): void =>
      end({ ending: { status, signal, error, pid: started.pid, killed: child.killed }, outputs: chunks.map((list) => Buffer.concat(list)) });
    started.on("error", (thrown) => (error = describeThrown(thrown))).on("close", ended);
    try {
      spawn.call(started, { ...options, envPairs: [...options.envPairs, `${MARK_VARIABLE}=${mark}`] });
    } catch (thrown) {
      error = describeThrown(thrown);
      ended(null, null);
      return;
    }
    Object.assign(child, { pid: started.pid });
    started.stdin?.on("error", () => undefined).write(input);
    if (started.stdin) stdin.pipe(started.stdin);
    [started.stdout, started.stderr].forEach((from, i) => {
      from?.on("data", (chunk: Buffer) => {
        chunks[i]?.push(chunk);
        if (shown) within(scope, () => streams[i]?.write(chunk));
      });
      streams[i]?.on("close", () => from?.destroy());
    });
    if (killedBy !== undefined) started.kill(killedBy);
  });

  const { file, args, cwd, envPairs } = options;
  const words = args.length === 3 && args[1] === "-c" && /sh$/.test(file) ? args.slice(2) : [file, ...args.slice(1)];
  const env = envPairs.map((pair): [string, string] => [pair.slice(0, pair.indexOf("=")), pair.slice(pair.indexOf("=") + 1)]);
  child.emit("spawn");
  // One listener is that of execFile() itself.
  const followed = streams.some((stream) => stream.listenerCount("data") + stream.listenerCount("readable") > 1);
  const output = { given: false };
  const reply = await new Promise<Reply | undefined>((resolve) => {
    const settle = (heard: Reply): void => {
      if (!heard.more) resolve(heard);
      else within(scope, () => recordedEnd(heard).outputs.forEach((bytes, i) => streams[i]?.write(bytes)));
      output.given ||= Boolean(heard.more);
    };
    const run = async ({ mark = "", own }: ToolCall): Promise<{ effect: Effect }> => {
      const ended = unrecorded(() => start(mark, !own));
      if (!own) running = ended;
      return { effect: effectOf(await ended, caller) };
    };
    begin({ process: { ...describe(words, cwd, env, input), followed }, line: lineOfCall(caller) }, { run, settle, cancel: () => resolve(undefined) });
  });
  const { ending, outputs } = (await running) ?? recordedEnd(reply);
  streams.forEach((stream, i) => stream.destroyed || stream.end(running || output.given ? undefined : outputs[i]));
  await Promise.allSettled(streams.map((stream) => finished(stream.resume())));
  Object.assign(child, { exitCode: ending.status, signalCode: ending.signal, killed: ending.killed, pid: ending.pid });
  if (ending.error) child.emit("error", rebuildThrown(ending.error));
  else child.emit("exit", ending.status, ending.signal);
  child.emit("close", ending.status, ending.signal);
}

/** Has child processes go through the journal, or be watched. */
export function recordProcesses(): void {
  for (const name of ["execSync", "execFileSync", "spawnSync"] as const) recordSync(name);
  // Set while Node's execFile() runs, which exec() calls too.
  let buffering: Scope | undefined;
  const buffered = (real: Method): Method => (...args) => {
    buffering = recording();
    try {
      return buffering ? unrecorded(() => real(...args)) : real(...args); // Its timeout is a part of the command.
    } finally {
      buffering = undefined;
    }
  };
  patch(childProcess, "execFile", (real: Method) =>
    Object.defineProperty(buffered(real), promisify.custom, { value: buffered(Reflect.get(real, promisify.custom) as Method) }));
  patch(ChildProcess.prototype, "spawn", (real: Method) => function (this: unknown, options: Spawn) {
    const [child, scope] = [this as ChildProcess, buffering];
    if (scope) {
      within(scope, () => standIn(child, options, scope, real)).catch((error: unknown) => child.emit("error", error));
      return 0;
    }
    const spawning = recording();
    if (!spawning) return real.call(child, options);
    options.envPairs.push(...Object.entries(markSpawned(options.file)).map((pair) => pair.join("=")));
    const result = real.call(child, options);
    orderExit(child, spawning);
    return result;
  });
}
