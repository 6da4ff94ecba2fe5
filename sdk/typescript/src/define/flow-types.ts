import type { TryOptions } from "../types.js";
import type { AgentManifest, WorkflowManifest } from "./manifest.js";
import type { AgentTool, Awaitable, Schema, ToolDefinition, ToolExecutionContext, Untyped } from "./types.js";

/** What a node of a manifest stands for in the program. */
export interface NodeBinding {
  readonly tool?: ToolDefinition;
  readonly functions?: Readonly<Record<string, unknown>>;
}

/** The functions and agents behind a workflow's manifest. */
export interface WorkflowBinding {
  /** Keyed by the very objects of the manifest. */
  readonly nodes: ReadonlyMap<object, NodeBinding>;
  readonly agents: ReadonlyMap<string, AgentTool>;
}

/** A checked workflow. */
export interface BuiltWorkflow {
  readonly id: string;
  readonly manifest: WorkflowManifest;
  getBinding(): WorkflowBinding;
  toJSON(): WorkflowManifest;
}

/** Renames a child, computes its input, or tries it again. */
export interface Slot<Input = Untyped> extends TryOptions {
  run: Child;
  id?: string;
  /** For a Map or a Parallel: how many of its items or branches may be under way at once. */
  concurrency?: number;
  input?: (args: {
    /** What the child would have got. */
    value: Untyped;
    /** What the enclosing builder got. */
    input: Input;
    /** The finished steps of the nearest Chain, by id. */
    results: Record<string, Untyped>;
    /** The position in the nearest Map. */
    index?: number;
  }) => unknown;
}

/** What a builder can run. */
export type Child<Input = Untyped> = AgentTool | ToolDefinition | BuiltWorkflow | Slot<Input>;

/** What every builder takes. The schemas type the code, and a value that does not fit fails the turn. */
export interface BuilderOptions<Input, Output> {
  id: string;
  inputSchema?: Schema<Input>;
  outputSchema?: Schema<Output>;
}

/** A verifier's answer. */
export type Verdict = { pass: true; data?: Untyped } | { pass: false; feedback: string; data?: Untyped };

/** The options of `Loop()`. */
export interface LoopOptions<Input, Output> extends BuilderOptions<Input, Output> {
  run: Child<NoInfer<Input>>;
  verify: ((args: { input: NoInfer<Input>; output: Untyped; iteration: number }, ctx: ToolExecutionContext) => Awaitable<Verdict>) | AgentTool | Slot<NoInfer<Input>>;
  decide: (args: {
    input: NoInfer<Input>;
    output: Untyped;
    verdict: Verdict & { feedback?: string };
    iteration: number;
    history: { iteration: number; output: Untyped; verdict: Verdict }[];
    /** Set if the Loop runs an agent. */
    agent?: AgentManifest;
  }) => Awaitable<{ output: NoInfer<Output> } | { input: unknown; agent?: AgentManifest | undefined }>;
}
