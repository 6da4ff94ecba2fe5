import { anyString, check, checkArity, checkOptions, flag, invalid, isObject, object, text, texts, type Rule } from "./check.js";
import { milliseconds, YEAR_MS } from "./duration.js";
import { call } from "./host.js";
import type * as t from "./types.js";
import type { WorkflowCalls } from "./workflows.js";

const anything: Rule = ["any value", () => true];

function isSleepArg(arg: unknown): boolean {
  if (typeof arg === "string") return milliseconds(arg) !== undefined;
  if (!isObject(arg)) return Number.isFinite(arg);
  const { until, durationMs } = arg;
  if (until === undefined) return Number.isFinite(durationMs);
  return durationMs === undefined && (typeof until === "string" || until instanceof Date) && !Number.isNaN(new Date(until).getTime());
}

/** Waits, for up to 365 days. After a restart it ends at its first deadline. */
export async function sleep(duration: t.SleepArg): Promise<void> {
  checkArity("sleep()", arguments, 1);
  if (isObject(duration)) checkOptions("sleep()", duration, { until: anything, durationMs: anything });
  if (!isSleepArg(duration)) {
    throw new TypeError('sleep() takes milliseconds, a duration such as "1.5h", {durationMs} or {until}');
  }
  await call("sleep", duration);
}

const INPUT_RULES: Record<keyof t.HumanInputOptions, Rule> = {
  prompt: text,
  input: object,
  key: text,
  assignees: texts,
  excludeStarter: flag,
  timeout: [
    'a duration such as "48h", of up to 365 days',
    (v) => typeof v === "string" && (milliseconds(v) ?? 0) > 0 && (milliseconds(v) ?? 0) <= YEAR_MS,
  ],
  onTimeout: ['"fail" or { value }', (v) => v === "fail" || (isObject(v) && "value" in v)],
};

/** Asks a person, and waits for the answer. An answered question is not asked again after a restart. */
export async function humanInput<const Spec extends t.HumanInputSpec>(
  options: t.HumanInputOptions<Spec>,
): Promise<t.HumanInputResult<Spec>> {
  checkArity("humanInput()", arguments, 1);
  check("the argument of humanInput()", options, object);
  checkOptions("humanInput()", options, INPUT_RULES);
  check("the prompt of humanInput()", options.prompt, text);
  check("the input of humanInput()", options.input, ['a form, such as { kind: "text" }', isObject]);
  if (isObject(options.onTimeout)) checkOptions("onTimeout", options.onTimeout, { value: anything });
  if (isObject(options.onTimeout) && !options.timeout) throw invalid("onTimeout needs a timeout", 'add one, such as timeout: "48h"');
  return (await call("humanInput", options)) as t.HumanInputResult<Spec>;
}

const SCHEDULE_RULES: Record<keyof t.ScheduleOptions, Rule> = {
  idempotencyKey: text,
  cron: text,
  rate: text,
  at: ["a Date or an ISO time", (v) => text[1](v) || (v instanceof Date && !Number.isNaN(v.getTime()))],
  timezone: anyString,
};

function checkCall(owner: string, slug: string, options: unknown, rules: Record<string, Rule> = { idempotencyKey: text }): void {
  check(`the slug of ${owner}`, slug, ["a workflow's slug", (v) => typeof v === "string" && /^[A-Za-z0-9-]{1,100}$/.test(v)]);
  checkOptions(owner, options, rules);
}

/** Other workflows of the org. They run in this run's environment. */
export const workflows: Readonly<WorkflowCalls> = Object.freeze({
  async call<T = unknown>(slug: string, input?: unknown, options?: t.CallOptions): Promise<T> {
    checkArity("workflows.call()", arguments, 3);
    checkCall("workflows.call()", slug, options);
    return (await call("workflows.call", slug, input, options)) as T;
  },
  async run(slug: string, input?: unknown, options?: t.CallOptions): Promise<string> {
    checkArity("workflows.run()", arguments, 3);
    checkCall("workflows.run()", slug, options);
    return call("workflows.run", slug, input, options);
  },
  async schedule(slug: string, input: unknown, options: t.ScheduleOptions): Promise<string> {
    checkArity("workflows.schedule()", arguments, 3);
    check("the options of workflows.schedule()", options, object);
    checkCall("workflows.schedule()", slug, options, SCHEDULE_RULES);
    if ([options.cron, options.rate, options.at].filter(Boolean).length !== 1) {
      throw invalid("workflows.schedule() takes exactly one of cron, rate and at");
    }
    return call("workflows.schedule", slug, input, options);
  },
});
