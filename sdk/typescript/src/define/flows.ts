import { checkArity } from "../check.js";
import { Assembly, FN } from "./assembly.js";
import type { BuilderOptions, BuiltWorkflow, Child, LoopOptions } from "./flow-types.js";
import { admitsVerdict } from "./schema.js";
import type { Awaitable, Untyped } from "./types.js";

/** Runs steps in order. Each gets the output of the one before. */
export function Chain<Input = Untyped, Output = unknown>(options: BuilderOptions<Input, Output> & { steps: readonly Child<NoInfer<Input>>[] }): BuiltWorkflow {
  checkArity("Chain()", arguments, 1);
  const a = new Assembly("chain", options, "steps");
  const given = a.option("steps");
  const steps = (Array.isArray(given) ? given : []).map((step) => a.child(step, true));
  if (given !== undefined && steps.length === 0) a.report("chain.empty-steps", 'its "steps" must be a list of at least one');
  a.siblings(steps.map((step) => step.id));
  return a.finish({ chain: { id: a.id, steps: steps.map((step) => step.node) } });
}

/** Runs the case that `on` names, or else `default`. */
export function Switch<Input = Untyped, Output = unknown>(
  options: BuilderOptions<Input, Output> & {
    on: (input: NoInfer<Input>) => Awaitable<string>;
    cases: Record<string, Child<NoInfer<Input>>>;
    default?: Child<NoInfer<Input>>;
  },
): BuiltWorkflow {
  checkArity("Switch()", arguments, 1);
  const a = new Assembly("switch", options, "on cases", "default");
  const fallback = a.option("default") === undefined ? undefined : a.child(a.option("default"));
  const cases = a.named("cases", fallback ? [fallback.renamed ? fallback.id : "default"] : []);
  if (Object.hasOwn(cases, "default")) a.report("switch.reserved-default", 'a case cannot be named "default"; use the option of that name');
  return a.finish({ switch: { id: a.id, on: a.fn("on"), cases, default: fallback?.node } });
}

/** Runs all branches at once, and gives an object of their outputs. */
export function Parallel<Input = Untyped, Output = unknown>(
  options: BuilderOptions<Input, Output> & { branches: Record<string, Child<NoInfer<Input>>> },
): BuiltWorkflow {
  checkArity("Parallel()", arguments, 1);
  const a = new Assembly("parallel", options, "branches");
  return a.finish({ parallel: { id: a.id, branches: a.named("branches") } });
}

/** Runs `each` for every item that `over` gives, and gives their outputs in order. */
export function Map<Input = Untyped, Output = unknown>(
  options: BuilderOptions<Input, Output> & { over: (input: NoInfer<Input>) => Awaitable<readonly unknown[]>; each: Child<NoInfer<Input>> },
): BuiltWorkflow {
  checkArity("Map()", arguments, 1);
  const a = new Assembly("map", options, "over each");
  return a.finish({ map: { id: a.id, over: a.fn("over"), each: a.child(a.option("each")).node } });
}

/** Runs, verifies and decides, until `decide` gives an output. */
export function Loop<Input = Untyped, Output = unknown>(options: LoopOptions<Input, Output>): BuiltWorkflow {
  checkArity("Loop()", arguments, 1);
  const a = new Assembly("loop", options, "run verify decide");
  const run = a.child(a.option("run"));
  const given = a.option("verify");
  const verifier = typeof given === "object" ? a.child(given) : undefined;
  if (given !== undefined && typeof given !== "function" && !verifier?.agent) {
    a.report("loop.invalid-verify", 'its "verify" must be a function, an agent, or a slot of an agent');
  } else if (verifier?.agent && ![true, false].every((pass) => admitsVerdict(verifier.agent?.manifest.outputSchema, pass))) {
    a.report("loop.verify-schema", "its verifier's outputSchema must admit both { pass: true } and { pass: false, feedback }");
  }
  a.siblings([run.id, verifier?.id ?? "verify"]);
  return a.finish({ loop: { id: a.id, run: run.node, verify: verifier?.node ?? FN, decide: a.fn("decide") } });
}
