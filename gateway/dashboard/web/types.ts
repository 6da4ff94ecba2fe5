// The parts of the API's messages that the pages use. A 64-bit number is a string.

export interface Failure {
  code?: string;
  message?: string;
  hint?: string;
  stack?: string;
  path?: string;
}

export interface Usage {
  inputTokens?: string;
  outputTokens?: string;
  costUsd?: number;
  modelCalls?: string;
  unpricedCalls?: string;
}

export interface Run {
  id: string;
  status: string;
  workflow: string;
  workflowId: string;
  workflowVersion: number;
  environment?: string;
  inputJson?: string;
  outputJson?: string;
  error?: Failure;
  attempt?: number;
  usage?: Usage;
  scripted?: boolean;
  queuedReason?: string;
  createTime: string;
  startTime?: string;
  endTime?: string;
  retryOfRunId?: string;
  parentRunId?: string;
  behindRunId?: string;
  sessionId?: string;
}

export interface Version {
  number: number;
  packageDigest: string;
  createTime: string;
}

export interface Workflow {
  id: string;
  slug: string;
  title?: string;
  description?: string;
  enabled?: boolean;
  /** The one that was released last or, until there is a release, the newest. */
  version: Version;
  releaseTime?: string;
}

export interface Schedule {
  id: string;
  when: { cron?: string; rate?: string; at?: string; timezone?: string };
  environment?: string;
  paused?: boolean;
  nextTimes?: string[];
}

export interface WorkflowDetails {
  workflow: Workflow;
  descriptorJson: string;
  definitionJson: string;
  readmeHtml: string;
  versions: Version[];
  schedules: Schedule[];
}

export interface Gate {
  id: string;
  runId: string;
  workflow: string;
  key: string;
  prompt: string;
  inputJson: string;
  assignees?: string[];
  createTime: string;
  expireTime?: string;
}

export interface RunEvent {
  cursor: string;
  time: string;
  attempt?: number;
  agentId?: string;
  agentName?: string;
  runStatus?: { status: string; error?: Failure };
  notice?: { text: string };
  workspacePersistSkipped?: { error?: Failure };
  suspended?: { reason: string };
  resumed?: object;
  humanInputRequested?: { requestId: string; key: string };
  humanInputResolved?: { requestId: string };
  childStarted?: object;
  artifactWritten?: object;
  phase?: { name: string };
  nodeStarted?: { path: string; kind: string };
  nodeEnded?: { path: string; error?: Failure };
  loopVerified?: { path: string; iteration: number; pass?: boolean; feedback?: string };
  toolProgress?: { path: string; message?: string };
  programOutput?: { stream: string; text?: string };
  egressDenied?: { host: string; reason: string };
  turnStarted?: { prompt?: string; recordedReplies?: number; parentAgentId?: string; parentToolCallId?: string; path?: string };
  turnEnded?: { reason: string; error?: Failure };
  turnReset?: { reason?: string };
  modelCallEnded?: { model?: string; usage?: Usage };
  compactionEnded?: { reclaimed?: number };
  textDelta?: { blockId: string; text?: string };
  reasoningDelta?: { blockId: string; text?: string };
  toolCallStart?: { toolCallId: string; toolName?: string };
  toolCallInputComplete?: { toolCallId: string; inputJson?: string };
  toolCallExecuting?: { toolCallId: string };
  toolOutputDelta?: { toolCallId: string; text?: string };
  toolCallResult?: { toolCallId: string; kind?: string; humanSummary?: string; dataJson?: string; text?: string };
  toolCallError?: { toolCallId: string; error?: Failure };
}
