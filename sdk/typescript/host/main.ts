// What a waiting Node process runs: it waits for one attempt, runs its program
// and says how that ended. It ships as CommonJS, so that a program's
// dependencies find a `require.main`.

import { getEventListeners } from "node:events";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { HostError, tryEnded } from "../src/errors.js";
import { freezeContext, swapHost, untilAborted } from "../src/host.js";
import { fromJson } from "../src/json.js";
import type { Context } from "../src/types.js";
import { answerProbe } from "./alive.js";
import { cancel, runTool, settle } from "./calls.js";
import { exit, keepAlive, listen, send } from "./channel.js";
import { failureOf, messageOf, outputOf } from "./outcome.js";
import { abort, askDeclarative, platformHost } from "./platform.js";
import { capturePrints } from "./print.js";
import type { Failure, Finish, Start } from "./protocol.js";
import { prepareRecording, startRecording } from "./record/index.js";
import { flushTapes } from "./record/tape.js";
import { setRecording } from "./scope.js";
import { admit, release, type Entry } from "./signature/apply.js";
import { mapStacks, wantLines } from "./stacks.js";
import { guardChildren, learnSecret } from "./withhold.js";

type Run = (input: unknown, context: Context) => unknown;

const cancellation = new AbortController();
const { signal } = cancellation;
const later = setImmediate;
const ownExitListeners = process.listeners("exit");

function finish(result: Finish): never {
  // The worker kills the process once it has the result, so a logger must write its last lines before that.
  const listeners = process.listeners("exit").filter((listener) => !ownExitListeners.includes(listener));
  for (const listener of listeners) process.off("exit", listener);
  const reportNow = (): void => report(result);
  process.prependOnceListener("exit", reportNow); // A listener may exit by itself.
  for (const listener of listeners) {
    try {
      listener.call(process, 0);
    } catch (thrown) {
      console.error(thrown);
    }
  }
  process.off("exit", reportNow);
  report(result);
  return exit(0);
}

function report(result: Finish): void {
  flushTapes(); // The result may hold a reading, which a replay must get too.
  try {
    send({ finish: result });
  } catch (tooLarge) {
    send({ finish: { failure: { code: "PROGRAM_ERROR", message: `the program's error is too large: ${messageOf(tooLarge)}` } } });
  }
}

function triggerOf({ triggerJson, requestBody, inputJson }: Start): Context["trigger"] {
  const trigger = JSON.parse(triggerJson ?? "{}") as Context["trigger"] & { request?: { bodyIsInput?: boolean } };
  // Not every run has its body stored, and its input must not pass for one.
  if (!trigger.request || !(requestBody || trigger.request.bodyIsInput)) return trigger;
  delete trigger.request.bodyIsInput;
  const body = (): Buffer => (requestBody ? Buffer.from(requestBody, "base64") : Buffer.from(inputJson ?? ""));
  Object.defineProperties(trigger.request, {
    rawBody: { get: () => body().toString() },
    rawBytes: { get: () => new Uint8Array(body()) },
  });
  return trigger;
}

function contextOf(start: Start): Context {
  return freezeContext({
    runId: start.runId ?? "",
    workflowId: start.workflowId ?? "",
    orgId: start.orgId ?? "",
    workflowVersion: start.workflowVersion ?? 0,
    environment: start.environmentId ? { id: start.environmentId, name: start.environment ?? "" } : null,
    attempt: start.attempt ?? 0,
    workspaceDir: start.workspaceDir ?? "",
    signal,
    trigger: triggerOf(start),
    actor: JSON.parse(start.actorJson ?? "{}") as Context["actor"],
  });
}

function failForStrayErrors(): void {
  const fail = (thrown: unknown, hint: string): void => {
    // Calls that nobody awaits must not cut a cancelled program's clean-up short.
    if (signal.aborted && thrown === signal.reason) return;
    const failure = failureOf(thrown);
    if (failure.code === "TRY_ENDED") return; // Nor must those of a try that has failed keep the next from being made.
    finish({ failure: { ...failure, hint: failure.hint || hint } });
  };
  process.on("uncaughtException", (thrown) => fail(thrown, "it was thrown in a callback, where nothing caught it"));
  process.on("unhandledRejection", (thrown) => fail(thrown, "a promise was rejected and nothing handled it; await it or catch it"));
  process.on("beforeExit", () => {
    // Waiting to be cancelled is waiting for something.
    if (!signal.aborted && getEventListeners(signal, "abort").length > 0) {
      keepAlive(true);
      return;
    }
    finish({
      failure: {
        code: "PROGRAM_ERROR",
        message: "the program awaits a promise that can never settle: no timer, request or SDK call is open",
        hint: "look for a promise whose resolve function is never called",
      },
    });
  });
}

function withInputHint(failure: Failure, thrown: unknown, run: Run): Failure {
  const takesInput = !/^[^(=]*\(\s*\)/.test(Function.prototype.toString.call(run));
  if (failure.hint || !takesInput || !(thrown instanceof TypeError) || !/\bnull\b|not iterable/.test(thrown.message)) return failure;
  return { ...failure, hint: `the run had no input, so the program got null; pass some with --input '{"key": "value"}'` };
}

async function execute(start: Start): Promise<Finish> {
  const { bundle = "" } = start;
  const context = contextOf(start);
  swapHost(platformHost(context, signal, start.apiUrl ?? "", new Map(Object.entries((start.tags ?? {}) as Record<string, string>))));
  // Where skills() and plugin() look.
  Reflect.set(globalThis, Symbol.for("trestle.package.v1"), { root: dirname(bundle), workspace: start.workspaceDir });
  const program = (await import(pathToFileURL(bundle).href)) as Entry;
  const { __trestle_signature: plan } = program;
  const { inputJson = "null" } = start;
  if (start.declarative) {
    if (plan) await admit(program, plan, fromJson(inputJson), inputJson);
    const { offer } = (await import(pathToFileURL(join(__dirname, "interpreted.mjs")).href)) as typeof import("./define/interpreted.js");
    await untilAborted(context.signal, () => offer(program, context.trigger, askDeclarative));
    return { outputJson: "" }; // The worker knows the outcome.
  }
  // With no default export, the module's body was the run.
  if (!("default" in program)) return { outputJson: "" };
  if (typeof program.default !== "function") {
    throw new HostError("VALIDATION", "the entry's default export is not a function", {
      hint: "write `export default async function run(input, context) { ... }`",
    });
  }
  const run = program.default as Run;
  try {
    const input = fromJson(inputJson);
    // With no schema there is no further await, which would change the order of a recorded run's callbacks.
    const output = plan ? await release(program, await run(await admit(program, plan, input, inputJson), context)) : await run(input, context);
    // A bare number has no object in which to keep its digits.
    const outputJson = typeof output === "number" && output === input ? inputJson.trim() : outputOf(output);
    return { outputJson, outputSchemaJson: plan?.outputSchemaJson };
  } catch (thrown) {
    const failure = failureOf(thrown);
    return { failure: start.inputJson || plan?.absent ? failure : withInputHint(failure, thrown, run) };
  }
}

/** Runs a program that does nothing, so that Node has loaded and compiled what the real one needs. */
async function rehearse(): Promise<void> {
  const bundle = join(__dirname, "rehearsal.mjs");
  mapStacks(bundle, __filename);
  prepareRecording();
  for (const stream of [process.stdout, process.stderr]) stream.write("");
  // The attempt may begin at any await, so all that it overwrites is set before the first.
  await execute({ bundle, runId: "", workflowId: "", orgId: "", workflowVersion: 0, attempt: 0, workspaceDir: "" });
  await import("@trestle/sdk");
  await new Promise(later);
}

function begin(start: Start): void {
  Object.assign(process.env, start.env);
  for (const name of start.secretVariables ?? []) learnSecret(start.env?.[name]);
  process.chdir(start.workspaceDir ?? "."); // The worker may have renamed it, and Node remembers the old path.
  mapStacks(start.bundle ?? "", __filename);
  if (start.wantsLines) wantLines();
  if (!start.declarative) startRecording(start);
  keepAlive(false);
  execute(start).then(
    // One turn of the loop lets Node report a rejection that nothing handled.
    (result) => ("failure" in result ? finish(result) : later(finish, result)),
    (thrown: unknown) => finish({ failure: failureOf(thrown) }),
  );
}

guardChildren();
capturePrints();
failForStrayErrors();
send({ ready: {} });
listen((message) => {
  if (message.start) begin(message.start);
  else if (message.rehearse) void rehearse();
  else if (message.reply) settle(message.reply);
  else if (message.toolCall) runTool(message.toolCall);
  else if (message.probe) answerProbe();
  else if (message.abort) abort(new HostError("CANCELLED", "the call was cancelled"), message.abort);
  else if (message.tryEnded) abort(tryEnded(), message.tryEnded);
  else if (message.cancel) {
    const reason = new HostError("CANCELLED", "the run was cancelled");
    setRecording(false); // No attempt follows, and the program must be able to clean up.
    cancel(reason);
    cancellation.abort(reason);
    abort(reason);
  }
});
