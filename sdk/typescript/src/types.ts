/** Any value that JSON can hold. */
export type JsonValue = null | boolean | number | string | JsonValue[] | { [key: string]: JsonValue };

/** What a value of type T is once it has been through JSON. `Path` counts the levels, which ends a recursive type. */
export type AsJson<T, Path extends 0[] = []> =
  unknown extends T ? T
  : Path["length"] extends 8 ? T
  : T extends string | number | boolean | ((...args: never[]) => unknown) ? T
  : T extends bigint | Uint8Array | Uint8ClampedArray | DataView ? string
  : T extends BigInt64Array | BigUint64Array ? string[]
  : T extends ArrayBufferView ? number[]
  : T extends ArrayBufferLike ? string
  : T extends { toJSON(): infer Form } ? (unknown extends Form ? T : AsJson<Form, [0, ...Path]>)
  : T extends ReadonlyMap<unknown, infer Value> ? Record<string, AsJson<Value, [0, ...Path]>>
  : T extends ReadonlySet<infer Item> ? AsJson<Item, [0, ...Path]>[]
  : T extends Headers ? Record<string, string>
  : T extends URLSearchParams ? string
  : T extends object ? { [Key in keyof T]: AsJson<T[Key], [0, ...Path]> }
  : T;

/** A wait that grows after each try. */
export interface BackoffOptions {
  /** The first wait; "1s". */
  initial?: string;
  /** What each wait is multiplied by to give the next; 2. */
  factor?: number;
  /** The longest wait; "1h". */
  max?: string;
}

/** How a step, or a slot of a flow, is tried again. */
export interface TryOptions {
  /** How many more tries may follow the first. An error with `fatal: true` ends them. */
  retries?: number;
  /** The wait before the second try, such as "5s", which doubles after each further one. */
  backoff?: string | BackoffOptions;
  /** The time that each try has, such as "30s". */
  timeout?: string;
}

/** What the function of a step gets. */
export interface StepTry {
  /** Aborts when the try has failed or timed out, or the run is cancelled. Hand it to `fetch`. */
  readonly signal: AbortSignal;
  /** The number of the try, from 1. */
  readonly attempt: number;
}

/** Options of `parallel()`. */
export interface ParallelOptions {
  /** How many of the functions may be under way at once. */
  concurrency?: number;
}

/** The value of a tag, which is kept as text. */
export type TagValue = string | number | bigint | boolean;

/** How `step()` runs a function. */
export interface StepOptions extends TryOptions {
  /** With "write", a person decides whether the step runs again after a crash has cut it off. */
  effects?: "write";
}

/** The type of `step()`. The result keeps its own type unless JSON is known to change it. */
export interface StepFunction<Arguments extends unknown[] = [current: StepTry], Options = StepOptions> {
  <T>(name: [T] extends [AsJson<T>] ? string : never, fn: (...args: Arguments) => T | Promise<T>, options?: Options): Promise<T>;
  <T>(name: [T] extends [AsJson<T>] ? never : string, fn: (...args: Arguments) => T | Promise<T>, options?: Options): Promise<AsJson<T>>;
  // Neither of those fits a T that is a type parameter of the caller's.
  // eslint-disable-next-line @typescript-eslint/unified-signatures -- It must come after the second.
  <T>(name: string, fn: (...args: Arguments) => T | Promise<T>, options?: Options): Promise<T>;
}

/** A JSON Schema, as a plain object. */
export type JsonSchema = Record<string, unknown>;

/** A Zod schema, or any other Standard Schema. */
export interface StandardSchema<Input = unknown, Output = Input> {
  readonly "~standard": { readonly types?: { readonly input: Input; readonly output: Output } | undefined };
}

/** A validator whose values have the type `T`. What z.toJSONSchema() gives is none. */
export type Validator<T = unknown> = StandardSchema<unknown, T> & { $schema?: never };

/** What a tool with this schema gets: a validator's output, or else an unknown value. */
export type InputOf<Schema> = Schema extends Validator<infer T> ? T : unknown;

/** What started a run. */
export interface TriggerInfo {
  readonly kind: "manual" | "cron" | "webhook";
  /** Milliseconds since the epoch. */
  readonly firedAt: number;
  readonly source?: string;
  readonly request?: {
    readonly method: string;
    readonly path: string;
    readonly query: Readonly<Record<string, string>>;
    readonly headers: Readonly<Record<string, string>>;
    /** The body as it was sent, read as UTF-8. It is not enumerable, so a logged request leaves it out. */
    readonly rawBody?: string;
    /** A copy of the body's bytes. It is not enumerable either. */
    readonly rawBytes?: Uint8Array;
  };
}

/** On whose behalf a run was started. */
export type Actor = Readonly<
  | {
      type: "user";
      user_id: string;
      /** Set, with `name`, for a person who has signed in. */
      email?: string;
      name?: string;
      /** For an API key: the ID of whoever made it. */
      key_maker_id?: string;
    }
  | { type: "workflow"; parent_run_id: string; parent_workflow_id: string; user_id: string }
  | { type: "webhook"; source: string }
  | { type: "cron"; rule: string; starter_ids?: string[] }
  | {
      type: "event";
      subscription_id: string;
      source_run_id: string;
      source_workflow_id: string;
      event_type: string;
      event_chain_depth: number;
    }
>;

/** The second argument of a workflow's default export. It is frozen. */
export interface Context {
  readonly runId: string;
  readonly workflowId: string;
  readonly orgId: string;
  readonly workflowVersion: number;
  /** Null for the org's base. */
  readonly environment: { readonly id: string; readonly name: string } | null;
  /** From 1; higher after a crash. */
  readonly attempt: number;
  /** The working directory and `HOME`. */
  readonly workspaceDir: string;
  /** Aborted when the run is cancelled. */
  readonly signal: AbortSignal;
  readonly trigger: TriggerInfo;
  readonly actor: Actor;
}

/** A tool that runs in the program's own process. */
export interface ToolDef<Schema = JsonSchema | Validator> {
  /** 1 to 64 letters, digits, hyphens and underscores. */
  name: string;
  description: string;
  /** A JSON Schema, or a Standard Schema such as Zod's. A call that does not fit is refused, and the model is told why. */
  inputSchema: Schema;
  /** A string goes to the model as it is, anything else as JSON, a throw as an error result. */
  execute(input: InputOf<Schema>): unknown;
  /**
   * After a crash, the calls that the model has made are made again, so that the
   * program's variables are filled. `"write"` turns that off, for a tool with a
   * side effect. `"read"` promises that the tool changes no file.
   */
  effects?: "read" | "idempotent" | "write";
}

/** How hard a model should think. */
export type ReasoningEffort = "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max";

/** An MCP server whose tools an agent may call. */
export type McpServerRef = { name: string; excludeTools?: readonly string[] } & (
  | { transport: "stdio"; command: string; args?: readonly string[]; env?: Record<string, string> }
  | { transport: "http" | "sse"; url: string; headers?: Record<string, string> }
);

/** An image or a document, as base64 `data` or a `url`. */
export interface AgentAttachment {
  mimeType: string;
  data?: string;
  url?: string;
  filename?: string;
}

/** The equipment of one `agent()` call. */
export interface AgentOptions {
  /** Shown in the run's events. */
  name?: string;
  /** Passed to the provider untouched. The default is the route's model. */
  model?: string;
  /** Picks the endpoint and credentials. */
  provider?: string;
  /** One of the org's named routes, whose models are tried in order. It goes with neither `provider` nor `model`. */
  route?: string;
  /** Makes the answer a value that fits this JSON Schema, or this Standard Schema such as Zod's. */
  schema?: JsonSchema | Validator;
  /** Added to the built-in tools. */
  tools?: readonly ToolDef[];
  /** The default is `"all"`. */
  builtins?: "all" | "read-only" | "none" | readonly string[];
  /** An existing directory in the workspace, where the built-in tools work. */
  cwd?: string;
  /** Folders under the package's `skills/`. */
  skills?: readonly string[];
  /** The most turns that may call tools. The default is 500. */
  maxIterations?: number;
  /** How much the model thinks. The provider decides by default. */
  reasoning?: ReasoningEffort | { effort?: ReasoningEffort; maxTokens?: number; exclude?: boolean };
  /** A directory in the workspace that the agent keeps notes in. It is saved between runs. */
  memory?: string;
  /** MCP servers whose tools the agent may call. */
  mcp?: readonly McpServerRef[];
  /** A browser or a desktop for the agent to drive. One agent drives it at a time. */
  session?: BrowserSession | DesktopSession;
  /** Gives the model the tool `human_input`, to ask a person. */
  humanInput?: boolean;
  /** Images and documents that go with the prompt. */
  attachments?: readonly AgentAttachment[];
  /** Brokered secrets that its commands may use, each as a variable of its name. */
  secrets?: readonly string[];
  /** The tools whose calls a person must approve, by name. It holds for subagents and for `run_code`'s calls too. */
  approval?: Readonly<Record<string, boolean | ApprovalFunction | undefined>>;
}

/** Given a call's arguments, says whether a person is asked first. A string is the question. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- Each tool has its own, which the author knows.
export type ApprovalFunction = (input: any) => boolean | string | Promise<boolean | string>;

/** How `shell()` runs a command. */
export interface ShellOptions {
  /** Relative to the workspace. */
  cwd?: string;
  /** Laid over the run's environment. */
  env?: Record<string, string | undefined>;
  /** After this the command gets TERM, and KILL 5 s later. The default is none. */
  timeoutMs?: number;
  /** The most bytes of stdout or of stderr: 16 MiB by default, 64 MiB at most. */
  maxBuffer?: number;
  /** Keeps what it prints out of the run's log, which otherwise shows the output of a command that takes a while. */
  quiet?: boolean;
  /** With "write", a person decides whether the command runs again after a crash has cut it off. */
  effects?: "write";
}

/** How a command ended. */
export interface ShellResult {
  exitCode: number;
  stdout: string;
  stderr: string;
}

/** Options of `phase()`. */
export interface PhaseOptions {
  /** Assigned if absent. */
  id?: string;
}

/** One kind of spending. Without a cap, `cap` and `remaining` are null. */
export interface UsageDimension {
  spent: number;
  cap: number | null;
  remaining: number | null;
}

/** What a run has spent over all its attempts. */
export interface UsageSnapshot {
  usd: UsageDimension;
  tokens: UsageDimension;
  compute_seconds: UsageDimension;
}

/** Milliseconds, a duration such as `"1.5h"`, or a time to wake at. */
export type SleepArg = number | string | { durationMs: number } | { until: string | Date };

/** The form that a person fills in. */
export type HumanInputSpec =
  | { kind: "text"; multiline?: boolean; placeholder?: string; required?: boolean }
  | { kind: "choice"; options: readonly string[]; allowOther?: boolean; otherLabel?: string }
  | { kind: "multiselect"; options: readonly string[]; allowOther?: boolean; otherLabel?: string; min?: number; max?: number };

/** The answer to a form. */
export type HumanInputResult<Spec extends HumanInputSpec = HumanInputSpec> = {
  text: { value: string };
  choice: { value: string; isOther: boolean };
  multiselect: { values: string[]; other?: string };
}[Spec["kind"]];

/** A question for a person. */
export interface HumanInputOptions<Spec extends HumanInputSpec = HumanInputSpec> {
  prompt: string;
  input: Spec;
  key?: string;
  /** Who may answer: "role:NAME", "group:NAME", "user:EMAIL", or "user:" and an API key's ID. */
  assignees?: readonly string[];
  /** Whoever started the run may not answer. */
  excludeStarter?: boolean;
  timeout?: string;
  onTimeout?: "fail" | { value: HumanInputResult<Spec> };
}

/** A published file. */
export interface ArtifactRef {
  id: string;
  name: string;
  url: string;
}

/** Options of `workflows.call()` and `workflows.run()`. */
export interface CallOptions {
  idempotencyKey?: string;
}

/** When a scheduled workflow runs: exactly one of `cron`, `rate` and `at`. */
export interface ScheduleOptions extends CallOptions {
  cron?: string;
  rate?: string;
  at?: string | Date;
  timezone?: string;
}

/** Options of `computer.openBrowser()`. */
export interface BrowserSessionOptions {
  startUrl?: string;
  viewport?: { width: number; height: number };
  grounding?: "auto" | "a11y";
}

/** A browser that belongs to one run. */
export interface BrowserSession {
  readonly id: string;
  navigate(url: string): Promise<void>;
  url(): Promise<string>;
  title(): Promise<string>;
  screenshot(options?: { fullPage?: boolean }): Promise<ArtifactRef>;
  console(options?: { since?: number }): Promise<{ level: string; text: string; timestamp: number }[]>;
  network(options?: { since?: number }): Promise<{ method: string; url: string; status?: number; timestamp: number }[]>;
  eval<T = JsonValue>(expression: string): Promise<T>;
  close(): Promise<void>;
}

/** Options of `computer.openDesktop()`. */
export interface DesktopSessionOptions {
  grounding?: "auto" | "none";
}

/** A screen that belongs to one run. */
export interface DesktopSession {
  readonly id: string;
  screenshot(): Promise<ArtifactRef>;
  close(): Promise<void>;
}
