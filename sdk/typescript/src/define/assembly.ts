// What the five builders have in common: they take children, and report all that is wrong at once.

import { checkOptions, invalid, positive } from "../check.js";
import { policyOf, TRY_RULES, type TryPolicy } from "../tries.js";
import { isAgent, sandboxesOf } from "./build.js";
import { WorkflowBuildError, type Diagnostic } from "./errors.js";
import type { BuiltWorkflow, NodeBinding, Slot } from "./flow-types.js";
import type { NodeManifest, WorkflowManifest } from "./manifest.js";
import { toJsonSchema, validates } from "./schema.js";
import { isTool, toolManifest, toolProblems } from "./tool.js";
import type { AgentTool } from "./types.js";
import { isObject, repeated, same, unknownKeys } from "./values.js";

const PATH_PART = /^[^/[\]\p{Cc}]{1,200}$/u;

/** Stands for a function in a manifest. */
export const FN = Object.freeze({ fn: true as const });

/** Whether `value` came from a builder. */
export function isWorkflow(value: unknown): value is BuiltWorkflow {
  return isObject(value) && typeof value["getBinding"] === "function" && !isAgent(value);
}

/** A child as it stands in a manifest. */
export interface Placed {
  node: NodeManifest;
  id: string;
  /** A slot has given it its id. */
  renamed?: boolean;
  /** Set for an agent, or a slot of one. */
  agent?: AgentTool | undefined;
}

/** One builder's call. */
export class Assembly {
  readonly #kind: string;
  readonly #options: Record<string, unknown>;
  readonly #diagnostics: Diagnostic[] = [];
  readonly #nodes = new Map<object, NodeBinding>();
  readonly #agents = new Map<string, AgentTool>();

  constructor(kind: string, options: unknown, required: string, optional = "") {
    this.#kind = kind;
    this.#options = isObject(options) ? options : {};
    for (const name of ["id", ...required.split(" ")]) {
      if (this.option(name) === undefined) this.report(`${kind}.missing-${name}`, `it needs the option "${name}"`);
    }
    for (const key of unknownKeys(this.#options, `id inputSchema outputSchema ${required} ${optional}`)) {
      this.report("workflow.invalid-option", `it has the unknown option "${key}"`);
    }
    if (this.option("id") !== undefined) this.#part(this.#options["id"]);
    for (const name of ["inputSchema", "outputSchema"]) {
      try {
        if (!validates(this.option(name))) toJsonSchema(this.option(name) ?? {}, "input");
      } catch (error) {
        this.report("workflow.invalid-option", `its ${name} cannot be used: ${(error as Error).message}`);
      }
    }
  }

  get id(): string {
    return this.#options["id"] as string;
  }

  /** An option, or undefined if it is missing or null. */
  option(name: string): unknown {
    return this.#options[name] ?? undefined;
  }

  report(code: string, message: string): void {
    this.#diagnostics.push({ code, message });
  }

  #part(part: unknown): void {
    if (typeof part === "string" && PATH_PART.test(part)) return;
    this.report("workflow.invalid-path-part", `${JSON.stringify(part)} cannot be an id or a key: it must have 1 to 200 characters, and no /, [ or ]`);
  }

  /** Checks that an option is a function. */
  fn(name: string): typeof FN {
    const given = this.option(name);
    if (given !== undefined && typeof given !== "function") this.report(`${this.#kind}.missing-${name}`, `its "${name}" must be a function`);
    return FN;
  }

  /** Takes a child. One that is missing has been reported already, unless it is `listed`. */
  child(given: unknown, listed = false): Placed {
    if (isAgent(given)) {
      this.#part(given.id);
      this.#addAgent(given);
      return { node: { agent: given.id }, id: given.id, agent: given };
    }
    if (isWorkflow(given)) {
      const { nodes, agents } = given.getBinding();
      nodes.forEach((binding, node) => this.#nodes.set(node, binding));
      agents.forEach((agent) => this.#addAgent(agent));
      return { node: given.manifest.root, id: given.id };
    }
    if (isTool(given)) {
      for (const problem of toolProblems(given)) this.report("tool.invalid-option", problem);
      return { node: this.#bind({ tool: toolManifest(given) }, { tool: given }), id: given.name };
    }
    if (isObject(given) && given["run"] && typeof (given["input"] ?? isObject) === "function") {
      for (const key of unknownKeys(given, "run id input retries backoff timeout concurrency")) {
        this.report("workflow.invalid-runnable", `a slot has the unknown option "${key}"; it takes run, id, input, retries, backoff, timeout and concurrency`);
      }
      const { run, id, input } = given as unknown as Slot;
      const inner = this.child(run, true);
      if (id !== undefined) this.#part(id);
      const limits = this.#limits(`the slot "${id ?? inner.id}"`, given as unknown as Slot, inner.node);
      const node = this.#bind({ slot: { id, input: input && FN, run: inner.node, ...limits } }, { functions: { input } });
      return { node, id: id ?? inner.id, renamed: id !== undefined, agent: inner.agent };
    }
    if (listed || given !== undefined) {
      this.report("workflow.invalid-runnable", "a child must be an agent, a tool, a workflow or a slot { run, id, input }");
    }
    return { node: { agent: "" }, id: `?${this.#diagnostics.length}` };
  }

  /** Takes the options that say how often, how long and how widely a slot runs its child. */
  #limits(owner: string, { retries, backoff, timeout, concurrency }: Slot, child: NodeManifest): TryPolicy & { concurrency?: number } {
    try {
      checkOptions(owner, { retries, backoff, timeout, concurrency }, { ...TRY_RULES, concurrency: positive });
      if (concurrency && !("map" in child || "parallel" in child)) throw invalid(`the option "concurrency" of ${owner} needs a Map or a Parallel as its run`);
      return { ...policyOf(owner, { retries, backoff, timeout }), ...(concurrency ? { concurrency } : {}) };
    } catch (error) {
      this.report("workflow.invalid-option", (error as Error).message);
      return {};
    }
  }

  /** Takes an object of children, which must not be empty. */
  named(option: string, more: string[] = []): Record<string, NodeManifest> {
    const given = this.option(option);
    const children = Object.entries(isObject(given) ? given : {}).map(([key, child]) => (this.#part(key), [key, this.child(child, true)] as const));
    if (given !== undefined && children.length === 0) this.report(`${this.#kind}.empty-${option}`, `its "${option}" must be an object with at least one`);
    this.siblings([...children.map(([key, child]) => (child.renamed ? child.id : key)), ...more]);
    return Object.fromEntries(children.map(([key, child]) => [key, child.node]));
  }

  siblings(ids: string[]): void {
    for (const id of repeated(ids)) this.report("workflow.duplicate-sibling", `two children have the id "${id}"; rename one with a slot, { run, id }`);
  }

  #addAgent(agent: AgentTool): void {
    const known = this.#agents.get(agent.id) ?? agent;
    if (known.getBinding() !== agent.getBinding()) this.report("workflow.duplicate-agent", `two different agents have the id "${agent.id}"`);
    this.#agents.set(agent.id, known);
  }

  #bind(node: NodeManifest, binding: NodeBinding): NodeManifest {
    this.#nodes.set(node, binding);
    return node;
  }

  /** Returns the workflow, or throws. */
  finish(root: NodeManifest): BuiltWorkflow {
    const [sandbox, ...others] = [...this.#agents.values()].flatMap((agent) => sandboxesOf(agent.manifest));
    if (others.some((other) => !same(other, sandbox))) this.report("workflow.sandbox-mismatch", "its agents share one sandbox, so their options must be the same");
    if (this.#diagnostics.length > 0) throw new WorkflowBuildError(this.#diagnostics, `the ${this.#kind} "${this.id}"`);
    this.#bind(root, { functions: { ...this.#options } });
    const manifest: WorkflowManifest = { kind: "workflow", workflowSchemaVersion: 1, id: this.id, root, sandbox };
    seal(manifest);
    const binding = { nodes: this.#nodes, agents: this.#agents };
    return Object.freeze({ id: this.id, manifest, getBinding: () => binding, toJSON: () => manifest });
  }
}

/** Drops what is undefined, and freezes in place, since bindings are keyed by these very objects. */
function seal(value: unknown): void {
  if (typeof value !== "object" || value === null || Object.isFrozen(value)) return;
  for (const [key, part] of Object.entries(value)) {
    if (part === undefined) Reflect.deleteProperty(value, key);
    else seal(part);
  }
  Object.freeze(value);
}
