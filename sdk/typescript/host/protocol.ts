// trestle.host.v1 in its JSON form. A field at its zero value is left out.

export interface Start {
  bundle: string;
  env?: Record<string, string>;
  inputJson?: string;
  runId: string;
  workflowId: string;
  orgId: string;
  workflowVersion: number;
  environmentId?: string;
  environment?: string;
  attempt: number;
  workspaceDir: string;
  triggerJson?: string;
  /** In base64. Left out if the body is inputJson. */
  requestBody?: string;
  actorJson?: string;
  apiUrl?: string;
  resuming?: boolean;
  declarative?: boolean;
}

export interface Failure {
  code: string;
  message?: string;
  hint?: string;
  stack?: string;
}

export interface Reply {
  id: number;
  turn?: number;
  thrownJson?: string;
  error?: Failure;
  text?: string;
  valueJson?: string;
  shell?: { exitCode?: number; stdout?: string; stderr?: string };
  usage?: { usd?: number; tokens?: number; computeSeconds?: number; usdCap?: number; tokensCap?: number; computeSecondsCap?: number };
  artifact?: { id: string; name: string; url: string };
}

export interface ToolCall {
  id: number;
  callId: number;
  name: string;
  inputJson: string;
  scope: string;
}

export interface WorkerMessage {
  start?: Start;
  reply?: Reply;
  toolCall?: ToolCall;
  cancel?: object;
  abort?: number;
  rehearse?: boolean;
}

export interface AgentCall {
  prompt: string;
  name?: string;
  provider?: string;
  model?: string;
  schemaJson?: string;
  identityJson?: string;
  tools: { name: string; description: string; inputSchemaJson: string; identityJson?: string; effects?: string }[];
  builtinSet?: string;
  builtinNames?: readonly string[];
  cwd?: string;
  skills?: readonly string[];
  maxIterations?: number;
  humanInput?: boolean;
  mcp?: readonly object[];
  attachments?: readonly object[];
  reasoning?: { effort?: string; maxTokens?: number; exclude?: boolean };
  memory?: string;
  sessionId?: string;
}

export interface SessionCall {
  id?: string;
  open?: { kind: string; width?: number; height?: number };
  close?: object;
  screenshot?: { fullPage?: boolean };
  navigate?: string;
  url?: object;
  evaluate?: string;
  consoleSince?: number;
  networkSince?: number;
}

export interface ShellCall {
  command: string;
  cwd?: string;
  env: Record<string, string | undefined>;
  timeoutMs: number;
  maxBuffer: number;
}

export interface ArtifactCall {
  name: string;
  contentType: string;
  metadataJson: string;
  identityJson?: string;
  size: number;
  isText: boolean;
}

export interface WorkflowCall {
  method: string;
  slug: string;
  inputJson: string;
  identityJson?: string;
  idempotencyKey?: string;
  cron?: string;
  rate?: string;
  at?: string;
  timezone?: string;
}

export type Call =
  | { agent: AgentCall }
  | { shell: ShellCall }
  | { secret: { name: string } }
  | { step: { name: string } }
  | { usage: object }
  | { token: { audience?: string } }
  | { sleep: { durationMs: number } | { untilMs: number } }
  | { humanInput: { prompt: string; inputJson: string; key?: string; assignees?: readonly string[]; timeoutMs: number } }
  | { workflow: WorkflowCall }
  | { session: SessionCall }
  | { definitionJson: string }
  | { context: { invocationId: string; method: string; text?: string; valueJson?: string } }
  | { artifact: ArtifactCall };

export type Finish = { outputJson: string } | { failure: Failure };

export type ProgramMessage =
  | { ready: object }
  | { print: { stderr: boolean; data: string } }
  | { phase: { name: string; id?: string } }
  | { bodyPart: { offset: number; data: string } }
  | { call: Call & { id: number; scope: string } }
  | { quiet: { turn: number } }
  | { toolResult: { id: number; text: string; isError?: boolean } }
  | { finish: Finish };
