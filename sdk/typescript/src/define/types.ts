import type { StepFunction, TriggerInfo } from "../types.js";
import type { StandardSchema } from "../types.js";
import type { AgentManifest, CapabilityManifest, JsonSchema, JsonValue } from "./manifest.js";

/** A value that no schema has typed. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- Authors annotate it, or use it as it comes.
export type Untyped = any;

export type Awaitable<T> = T | Promise<T>;

export type { StandardSchema };

/** A schema whose values, once validated, have the type `T`. */
export type Schema<T = unknown> = StandardSchema<unknown, T> | (JsonSchema & { "~standard"?: never });

/** What a tool may return in place of a plain value. */
export type ToolResult<Output = unknown> =
  | { kind: "completed"; output: Output }
  | { kind: "denied"; reason: string }
  | { kind: "failed"; code: string; message: string };

/** Which agent is calling. */
export interface AgentRef {
  readonly id: string;
  /** The id, or for a subagent `"parent/child"`. */
  readonly path: string;
  /** For a subagent: the `invocationId` of the call that started it. */
  readonly delegationId?: string;
}

/** The tools of a sandbox. Each takes the arguments that a model would give, and resolves to its text. */
export type SandboxTools = Record<"bash" | "read" | "write" | "edit" | "grep" | "glob", (input: Record<string, JsonValue>) => Promise<string>>;

/** The second argument of a tool's `run`. After a pause, `run` starts again from the top. */
export interface ToolExecutionContext {
  /** The run, which is also the turn. */
  readonly executionId: string;
  readonly turnId: string;
  readonly stepId: string;
  readonly callId: string;
  readonly invocationId: string;
  readonly session: { readonly id: string };
  /** What the session was created with. */
  readonly info?: Untyped;
  readonly agent?: AgentRef;
  /** What started the run. For a webhook, `request` has the headers and the raw body. */
  readonly trigger: TriggerInfo;
  /** The same whenever this call runs again. */
  readonly idempotencyKey: string;
  /** True if an earlier run of this call was cut off. */
  readonly redelivery?: boolean;
  readonly signal: AbortSignal;
  /** The pause that has just ended. */
  readonly resume?: { interactionId: string; kind: "approval" | "question" | "sleep" | "event"; approved?: boolean; value?: JsonValue };
  /** Set if the workflow has a sandbox. */
  readonly sandbox?: SandboxTools;
  /** The session's state. Writes land when the call completes. */
  readonly state: {
    get(key: string): Untyped;
    set(key: string, value: JsonValue): void;
    entries(): [string, JsonValue][];
  };
  progress(message: string, data?: JsonValue): void;
  /** Asks a person. An answer that is JSON is parsed. */
  ask(prompt: string, options?: { options?: readonly string[]; assignees?: readonly string[]; excludeStarter?: boolean }): Promise<Untyped>;
  /** Asks for consent. Without it, the call is denied and does not go on. */
  approve(prompt: string, options?: { assignees?: readonly string[] }): Promise<true>;
  /** Milliseconds, or a duration such as `"2h"`. */
  sleep(duration: number | string): Promise<void>;
  /** Resolves to the payload of an event that has the fields of `match`. */
  waitFor(event: string, options?: { match?: Record<string, JsonValue>; timeout?: number | string }): Promise<Untyped>;
  /** Runs `fn` once, however often the call starts again. Its result is a copy made through JSON. */
  step: StepFunction<[], never>;
}

type Run<Input, Output> = (input: Input, ctx: ToolExecutionContext) => Awaitable<NoInfer<Output> | ToolResult<NoInfer<Output>>>;

/** The argument of `tool()`. */
export type ToolOptions<Input, Output> = {
  name: string;
  description?: string;
  output?: StandardSchema<Output, unknown> | (JsonSchema & { "~standard"?: never });
  outputSchema?: StandardSchema<Output, unknown> | (JsonSchema & { "~standard"?: never });
  /** `true` or a prompt has a person approve the call first. */
  approval?: boolean | string | ((input: NoInfer<Input>) => Awaitable<boolean | string | undefined>);
  /** Who gives that approval, as for any question. `["client"]` is the user of your front end. By default, any member. */
  assignees?: readonly string[];
  /** After a crash, a `read` or `idempotent` call that was cut off runs again. No other does. */
  effects?: "read" | "idempotent" | "write";
} & ({ input: Schema<Input>; inputSchema?: never } | { inputSchema: Schema<Input>; input?: never }) &
  ({ run: Run<Input, Output>; execute?: never } | { execute: Run<Input, Output>; run?: never });

/** A tool, for an agent or as a node. */
export interface ToolDefinition<Input = Untyped, Output = unknown> {
  readonly name: string;
  readonly description?: string | undefined;
  readonly input: Schema<Input>;
  readonly output?: Schema | undefined;
  /** Those two, as JSON Schema. */
  readonly inputSchema: JsonSchema;
  readonly outputSchema?: JsonSchema | undefined;
  readonly approval?: ((input: Input) => Awaitable<boolean | string | undefined>) | undefined;
  readonly assignees?: readonly string[] | undefined;
  readonly effects?: "read" | "idempotent" | "write" | undefined;
  readonly run: Run<Input, Output>;
  readonly execute: Run<Input, Output>;
}

/** A call that the model has asked for. */
export interface ToolCall {
  id: string;
  name: string;
  args: Untyped;
}

/** A message of the conversation so far. */
export type Message =
  | { role: "user"; content: string }
  | { role: "assistant"; content: string; toolCalls: ToolCall[] }
  | { role: "tool"; toolCallId: string; content: string; isError: boolean };

interface HookArguments {
  info?: Untyped;
  state: Record<string, Untyped>;
}

/** What a before hook may change. */
export interface Patch {
  block?: string;
  capabilities?: Record<string, boolean>;
  tools?: Record<string, boolean>;
  active?: boolean;
  instructions?: readonly string[];
  state?: Record<string, JsonValue>;
}

/** What an after-step hook may do with a reply. */
export interface Decision {
  block?: string;
  text?: string;
  deny?: readonly { id: string; reason: string }[];
  approve?: readonly { id: string; prompt: string }[];
  retry?: string;
}

/** What an after-turn hook may do with the answer. */
export interface TurnDecision {
  block?: string;
  retry?: string;
  text?: string;
  output?: unknown;
}

// eslint-disable-next-line @typescript-eslint/no-invalid-void-type -- A hook need not return anything.
type Hook<Arguments, Result> = (args: HookArguments & Arguments) => Awaitable<Result | undefined | void>;

/** The hooks that run before a turn and before each model call. */
export interface BeforeHooks {
  turn?: Hook<{ input?: string; messages: Message[] }, Patch>;
  step?: Hook<{ input?: string; messages: Message[]; step: number }, Patch>;
}

/** The hooks that run after each reply, before its tools, and after the answer. */
export interface AfterHooks {
  step?: Hook<{ text?: string; toolCalls: ToolCall[]; step: number; attempt: number }, Decision>;
  turn?: Hook<{ text?: string; output: Untyped; attempt: number }, TurnDecision>;
}

/** A bundle of instructions, tools and hooks. */
export interface Capability extends Partial<Pick<CapabilityManifest, "type" | "name" | "description" | "metadata" | "skills" | "mcpServers" | "sandbox">> {
  id: string;
  instructions?: string | readonly string[];
  tools?: readonly (ToolDefinition | AgentTool)[];
  before?: BeforeHooks;
  after?: AfterHooks;
  /** Where its skills lie in the package. A plugin says so for each, by its name. */
  directory?: string | Readonly<Record<string, string>>;
  /** What was skipped in loading it. */
  diagnostics?: readonly { code: string; message: string }[];
}

/** The functions of one capability. */
export interface Implementation {
  tools?: Record<string, ToolDefinition | AgentTool>;
  before?: BeforeHooks | undefined;
  after?: AfterHooks | undefined;
  directory?: Capability["directory"] | undefined;
}

/** The functions behind an agent's manifest. */
export interface AgentBinding {
  readonly capabilities: Readonly<Record<string, Implementation>>;
  readonly outputSchema?: Schema | undefined;
}

/** An agent, built or not, where a tool or a node is expected. */
export interface AgentTool {
  readonly id: string;
  readonly manifest: AgentManifest;
  getBinding(): AgentBinding;
}

/** A checked agent. */
export interface BuiltAgent extends AgentTool {
  readonly name: string;
  toJSON(): AgentManifest;
}

/** The argument of `Agent()`. */
export interface AgentOptions {
  id: string;
  name?: string;
  /** Needed by a subagent, as the description of its tool. */
  description?: string;
  instructions?: string | readonly string[];
  tools?: readonly (ToolDefinition | AgentTool)[];
  outputSchema?: Schema;
  metadata?: Record<string, JsonValue>;
}

/** Each method returns a new builder, and leaves this one as it was. */
export interface AgentBuilder extends BuiltAgent {
  use(capability: Capability): AgentBuilder;
  before<Scope extends keyof BeforeHooks>(scope: Scope, hook: NonNullable<BeforeHooks[Scope]>): AgentBuilder;
  after<Scope extends keyof AfterHooks>(scope: Scope, hook: NonNullable<AfterHooks[Scope]>): AgentBuilder;
  build(): BuiltAgent;
}
