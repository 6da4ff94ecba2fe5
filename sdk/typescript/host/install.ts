// Makes the node_modules of a workflow's whole packages in $SETUP_DIR. A worker runs this as a set-up,
// in a directory that holds the archive's .trestle/npm.json and .trestle/npm.tgz.

import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { chmodSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";

interface Platform {
  os?: string[] | string;
  cpu?: string[] | string;
  libc?: string[] | string;
}

/** It is `plan` in the bundler's npm/plan.go, which explains the fields. */
interface Plan {
  packages: Step[];
  links: Record<string, string>;
}

interface Step extends Platform {
  place: string;
  fetch?: string;
  integrity?: string;
  build?: boolean;
  optional?: boolean;
}

interface Manifest {
  name?: string;
  bin?: string | Record<string, string>;
  scripts?: Record<string, string>;
  gypfile?: boolean;
}

const home = process.env.SETUP_DIR ?? "";
const modules = join(home, "node_modules");
const scratch = mkdtempSync(resolve("npm-"));
const prefix = dirname(dirname(process.execPath));
const env = {
  npm_config_cache: join(scratch, "cache"),
  npm_config_update_notifier: "false",
  // With these, node-gyp downloads no headers.
  ...(existsSync(join(prefix, "include/node/node.h")) && { npm_config_nodedir: prefix }),
  JOBS: "max",
  ...process.env,
};

/** Runs a program, and returns its output. As with npm, that is shown only if it fails. */
function run(program: string, args: string[], cwd: string): string {
  const ended = spawnSync(program, args, { cwd, env, stdio: ["ignore", "pipe", "pipe"], encoding: "utf8", maxBuffer: 1 << 28 });
  if (ended.error) throw new Error(`the worker cannot run ${program} (${ended.error.message}); install it there`);
  if (ended.status === 0) return ended.stdout;
  console.log((ended.stdout + ended.stderr).slice(-20_000));
  throw new Error(`${program} ended with ${ended.signal ?? `the code ${ended.status}`}`);
}

function libc(): string | undefined {
  if (process.platform !== "linux") return undefined;
  Object.assign(process.report, { excludeNetwork: true }); // It would look up names.
  const { header } = process.report.getReport() as { header: { glibcVersionRuntime?: string } };
  return header.glibcVersionRuntime ? "glibc" : "musl";
}

function allows(given: string[] | string = [], value = ""): boolean {
  const list = [given].flat();
  return !list.includes(`!${value}`) && (list.includes(value) || list.every((item) => item === "any" || item.startsWith("!")));
}

function fits(step: Step): boolean {
  if (allows(step.os, process.platform) && allows(step.cpu, process.arch) && (!step.libc || allows(step.libc, libc()))) return true;
  if (!step.optional) throw new Error(`${step.place} is not made for this worker, which is ${process.platform} on ${process.arch}`);
  rmSync(join(modules, step.place), { recursive: true, force: true });
  return false;
}

function verify(tarball: string, { fetch, integrity }: Step): void {
  if (!integrity) return; // Yarn notes no checksum of the tarball, so only the registry's own holds.
  const bytes = readFileSync(tarball);
  const matches = (entry: string): boolean => {
    const [algorithm = "", digest] = entry.split("-");
    return createHash(algorithm).update(bytes).digest("base64") === digest;
  };
  if (!integrity.split(/\s+/).some(matches)) throw new Error(`the ${fetch} in the worker's registry is not the one in the lockfile: its checksum differs`);
}

function fetchAll(steps: Step[]): void {
  const wanted = [...new Set(steps.flatMap((step) => step.fetch ?? []))];
  if (wanted.length === 0) return;
  console.log(`fetching ${wanted.join(", ")}`);
  // Each has a directory of its own, since @a/b and a-b would get one file name.
  for (const id of wanted) {
    const dir = mkdtempSync(join(scratch, "fetch-"));
    let name: string;
    try {
      name = run("npm", ["pack", "--loglevel=error", "--ignore-scripts", "--prefix", dir, "--", id], dir).trim();
    } catch (cause) {
      throw new Error(`${id} could not be fetched: ${(cause as Error).message}. To name another registry, start the worker with --setup-env npm_config_registry=URL`, { cause });
    }
    for (const step of steps.filter(({ fetch }) => fetch === id)) {
      verify(join(dir, name), step);
      mkdirSync(join(modules, step.place), { recursive: true });
      run("tar", ["-xzf", join(dir, name), "--no-same-owner", "--strip-components=1"], join(modules, step.place));
      run("chmod", ["-R", "u+rwX", "."], join(modules, step.place));
    }
  }
}

function manifestOf(dir: string): Manifest {
  try {
    return JSON.parse(readFileSync(join(dir, "package.json"), "utf8").trim()) as Manifest;
  } catch {
    return {}; // Node needs none.
  }
}

function link(path: string, target: string): void {
  if (!existsSync(target) || existsSync(path)) return; // The first is for another platform, and the second came in its package.
  mkdirSync(dirname(path), { recursive: true });
  symlinkSync(relative(dirname(path), target), path);
}

/** Puts a package's commands in the .bin beside it, where install scripts look. */
function linkCommands(place: string): void {
  const dir = join(modules, place);
  const { name = "", bin = {} } = manifestOf(dir);
  const beside = dir.slice(0, dir.lastIndexOf("/node_modules/")) + "/node_modules/.bin";
  for (const [command, file] of Object.entries(typeof bin === "string" ? { [name]: bin } : bin)) {
    const target = join(dir, join("/", file));
    if (existsSync(target)) chmodSync(target, 0o755);
    link(join(beside, basename(command)), target);
  }
}

function build({ place, optional }: Step): void {
  const dir = join(modules, place);
  const { scripts = {}, gypfile = true } = manifestOf(dir);
  const compiles = gypfile && !scripts.install && !scripts.preinstall && existsSync(join(dir, "binding.gyp"));
  const npmRun = (...args: string[]): string => run("npm", ["run", "--ignore-scripts", "--prefix", dir, ...args], dir);
  const events = ["preinstall", "install", "postinstall"].filter((event) => scripts[event]);
  if (compiles || events.length > 0) console.log(`running the install script of ${place}`);
  try {
    if (compiles) npmRun("env", "--", "node-gyp", "rebuild");
    for (const event of events) npmRun(event);
  } catch (cause) {
    const failure = `the install script of ${place} failed: ${(cause as Error).message}`;
    if (!optional) throw new Error(`${failure}. To compile an addon, a worker needs python3, make and a C++ compiler`, { cause });
    console.log(`${failure}; it is optional, and is left out`);
    rmSync(dir, { recursive: true, force: true });
  }
}

function install({ packages, links }: Plan): void {
  mkdirSync(modules, { recursive: true });
  run("tar", ["-xzmf", resolve(".trestle/npm.tgz"), "--no-same-owner"], home);
  const steps = packages.filter(fits);
  fetchAll(steps);
  const absent = packages.filter((step) => !steps.includes(step));
  const linked = Object.entries(links).filter(([place]) => !absent.some((step) => place.startsWith(`${step.place}/node_modules/`)));
  for (const [place, target] of linked) link(join(modules, place), join(modules, target));
  for (const place of [...steps.map((step) => step.place), ...linked.map(([place]) => place)]) linkCommands(place);
  for (const step of steps) if (step.build) build(step);
}

try {
  install(JSON.parse(readFileSync(".trestle/npm.json", "utf8")) as Plan);
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 1;
}
