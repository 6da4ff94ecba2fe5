import type { CallOptions, ScheduleOptions } from "./types.js";

/**
 * The org's workflows by slug, each as `{ input, output }` in the types that JSON carries.
 * It is empty until the file that `trestle types` writes adds to it.
 */
// eslint-disable-next-line @typescript-eslint/no-empty-object-type -- Other files augment it.
export interface Workflows {}

/** The input of a workflow, or unknown if `Workflows` does not have its slug. */
export type WorkflowInput<Slug> = Slug extends keyof Workflows ? (Workflows[Slug] extends { input: infer I } ? I : unknown) : unknown;

/** The output of a workflow, or unknown if `Workflows` does not have its slug. */
export type WorkflowOutput<Slug> = Slug extends keyof Workflows ? (Workflows[Slug] extends { output: infer O } ? O : unknown) : unknown;

/** A run with no input gets null, so the input may be left out where null fits. */
type CallArguments<Slug> =
  null extends WorkflowInput<Slug>
    ? [input?: WorkflowInput<Slug>, options?: CallOptions]
    : [input: WorkflowInput<Slug>, options?: CallOptions];

/** The slugs whose output has a type. For any other the caller may name one. */
type Typed = { [Slug in keyof Workflows]: unknown extends WorkflowOutput<Slug> ? never : Slug }[keyof Workflows];

/** Other workflows of the org. They run in this run's environment. */
export interface WorkflowCalls {
  /** Runs one and resolves to its output. It is cancelled if this run ends first. */
  call<Slug extends Typed>(slug: Slug, ...rest: CallArguments<Slug>): Promise<WorkflowOutput<Slug>>;
  call<T = unknown, Slug extends string = string>(slug: Exclude<Slug, Typed>, ...rest: CallArguments<Slug>): Promise<T>;
  /** Starts one and resolves to the run's ID. It outlives this run. */
  run<Slug extends string>(slug: Slug, ...rest: CallArguments<Slug>): Promise<string>;
  /** Schedules one and resolves to the schedule's ID. */
  schedule<Slug extends string>(slug: Slug, input: WorkflowInput<Slug>, options: ScheduleOptions): Promise<string>;
}
