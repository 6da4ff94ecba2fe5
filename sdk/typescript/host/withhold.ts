// Once an agent has written files, the program's children inherit no secret, since
// they may run what it wrote. One that the call hands over in `env` gets through.
import childProcess, { ChildProcess } from "node:child_process";
import { syncBuiltinESMExports } from "node:module";
import { HostError } from "../src/errors.js";
import { askBlocking, errorOf } from "./calls.js";
import { onAgentWrote, readAhead } from "./channel.js";
import { patch, type Method } from "./record/patch.js";

type Env = Record<string, string | undefined>;

/** Marks a copy of process.env that has the secrets only because it was made before an agent wrote. */
const INHERITED = "TRESTLE_INHERITED";
const MIN_SECRET_LENGTH = 4;

const real = process.env;
const secrets = new Set<string>();
let withholding = false;

function holdsSecret(value = ""): boolean {
  return secrets.has(value) || [...secrets].some((secret) => secret.length >= MIN_SECRET_LENGTH && value.includes(secret));
}

/** Notes a secret that the program is given, and may put in process.env. */
export function learnSecret(value = ""): string {
  if (value) {
    secrets.add(value);
    real[INHERITED] = "1";
  }
  return value;
}

/** The program can still read each variable by its name, so naming one is how it hands that over. */
function hideSecrets(): void {
  withholding = true;
  process.env = new Proxy(real, {
    ownKeys: (env) => Object.keys(env).filter((name) => name !== INHERITED && !holdsSecret(env[name])),
    set: (env, name, value) => Reflect.set(env, name, value),
  });
  syncBuiltinESMExports();
}

/** Returns the variables that a child gets of those that it was given. */
export function handedOver({ [INHERITED]: isCopy, ...env }: Env): Env {
  if (secrets.size > 0) readAhead();
  if (!withholding || !isCopy) return env;
  return Object.fromEntries(Object.entries(env).filter(([name, value]) => value !== real[name] || !holdsSecret(value)));
}

/** Has the worker undo an agent's settings, and returns the child's variables. */
function prepareChild(args: unknown[], given: Env): Env {
  const env = handedOver(given);
  const withheld = Object.keys(real).filter((name) => env[name] === undefined && holdsSecret(real[name]));
  const texts = Object.entries<string | number | undefined>(env).flatMap(([name, value]): [string, string][] => (value === undefined ? [] : [[name.toWellFormed(), String(value)]]));
  const reply = askBlocking({ child: { args: args.map(String), env: Object.fromEntries(texts), withheld } });
  if (reply?.error) throw errorOf(reply);
  if (!reply?.valueJson) throw new HostError("CANCELLED", "the run was cancelled");
  return { ...env, ...(JSON.parse(reply.valueJson) as Env) };
}

function isWithholding(): boolean {
  readAhead();
  return withholding;
}

/** Call it before anything else patches node:child_process, so that it sees only the processes that really start. */
export function guardChildren(): void {
  onAgentWrote(hideSecrets);
  patch(ChildProcess.prototype, "spawn", (spawn: Method) => function (this: unknown, options: { args: string[]; envPairs?: string[] }) {
    if (!isWithholding()) return spawn.call(this, options);
    const given = Object.fromEntries((options.envPairs ?? []).map((pair) => [pair.slice(0, pair.indexOf("=")), pair.slice(pair.indexOf("=") + 1)]));
    return spawn.call(this, { ...options, envPairs: Object.entries(prepareChild(options.args, given)).map((pair) => pair.join("=")) });
  });
  for (const name of ["execSync", "execFileSync", "spawnSync"]) {
    patch(childProcess, name, (run: Method) => (file: unknown, ...rest: unknown[]) => {
      if (!isWithholding()) return run(file, ...rest);
      const list = Array.isArray(rest[0]) ? (rest[0] as unknown[]) : [];
      const options = (rest.find((arg) => typeof arg === "object" && arg !== null && !Array.isArray(arg)) ?? {}) as { env?: Env };
      const guarded = { ...options, env: prepareChild([file, ...list], options.env ?? process.env) };
      return name === "execSync" ? run(file, guarded) : run(file, list, guarded);
    });
  }
  syncBuiltinESMExports();
}
