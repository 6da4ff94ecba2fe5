// The calls with which a program waits: for time, for a person, for another run.

import { HostError } from "../src/errors.js";
import { milliseconds } from "../src/duration.js";
import type { Calls } from "../src/host.js";
import { fromJson, toJson } from "../src/json.js";
import type { HumanInputResult, ScheduleOptions } from "../src/types.js";
import { identityOf } from "./identity.js";
import type { Call, Reply } from "./protocol.js";

type Waits = Pick<Calls, "sleep" | "humanInput" | "workflows.call" | "workflows.run" | "workflows.schedule">;

/** Those calls, given the way to the worker. */
export function waits(ask: (call: Call) => Promise<Reply>): Waits {
  const workflow = (method: string, slug: string, input: unknown, options?: ScheduleOptions): Promise<Reply> => {
    const { idempotencyKey, cron, rate, at, timezone } = options ?? {};
    const inputJson = input === undefined ? "" : toJson(`the input of workflows.${method}()`, input);
    const identityJson = idempotencyKey ? undefined : identityOf(input, inputJson);
    return ask({ workflow: { method, slug, inputJson, identityJson, idempotencyKey, cron, rate, timezone, at: at instanceof Date ? at.toISOString() : at } });
  };
  return {
    async sleep(arg) {
      const given = typeof arg === "string" ? Math.min(milliseconds(arg) ?? 0, Number.MAX_VALUE) : arg;
      const { durationMs = 0, until }: { durationMs?: number; until?: string | Date } = typeof given === "number" ? { durationMs: given } : given;
      await ask({ sleep: until === undefined ? { durationMs } : { untilMs: new Date(until).getTime() } });
    },
    async humanInput({ prompt, input, key, assignees, excludeStarter, timeout, onTimeout }) {
      const timeoutMs = String(Math.ceil(milliseconds(timeout ?? "") ?? 0));
      try {
        const inputJson = toJson("the input of humanInput()", input);
        const reply = await ask({ humanInput: { prompt, inputJson, key, assignees: assignees?.slice(), excludeStarter, timeoutMs } });
        return JSON.parse(reply.valueJson ?? "") as HumanInputResult;
      } catch (error) {
        if (onTimeout && onTimeout !== "fail" && error instanceof HostError && error.code === "HUMAN_INPUT_TIMEOUT") return onTimeout.value;
        throw error;
      }
    },
    "workflows.call": async (...args) => fromJson((await workflow("call", ...args)).valueJson ?? "null"),
    "workflows.run": async (...args) => (await workflow("run", ...args)).text ?? "",
    "workflows.schedule": async (...args) => (await workflow("schedule", ...args)).text ?? "",
  };
}
