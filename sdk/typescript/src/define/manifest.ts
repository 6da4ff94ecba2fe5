import type { TryPolicy } from "../tries.js";
import type { JsonSchema, JsonValue } from "../types.js";

export type { JsonSchema, JsonValue };

/** An agent, without its functions. */
export interface AgentManifest {
  manifestSchemaVersion: 4;
  id: string;
  name?: string;
  description?: string;
  metadata?: Record<string, JsonValue>;
  outputSchema?: JsonSchema;
  capabilities: readonly CapabilityManifest[];
  runtime?: Record<string, never>;
}

/** A capability, without its functions. */
export interface CapabilityManifest {
  id: string;
  type: "agent" | "agent-plugin";
  name?: string;
  description?: string;
  metadata?: Record<string, JsonValue>;
  instructions?: readonly string[];
  tools?: readonly ToolManifest[];
  skills?: Record<string, { name: string; description: string }>;
  mcpServers?: Record<string, McpServer>;
  sandbox?: SandboxOptions;
  hooks?: readonly HookPoint[];
}

/** A tool as the model sees it. */
export interface ToolManifest {
  name: string;
  description?: string;
  inputSchema: JsonSchema;
  outputSchema?: JsonSchema;
  /** Set for a subagent. */
  agent?: AgentManifest;
}

/** Where in a turn a hook runs. */
export interface HookPoint {
  at: "before" | "after";
  scope: "turn" | "step";
}

/** How to reach an MCP server. */
export type McpServer = { name: string } & (
  | { type: "stdio"; command: string; args?: readonly string[]; env?: Record<string, string>; cwd?: string }
  | { type: "streamable-http" | "sse"; url: string; headers?: Record<string, string> }
);

/** The options of `sandbox()`. */
export interface SandboxOptions {
  /** The run goes to a worker that was started with this `--image`. */
  image?: string;
  /** The default preset is `"dev"`: package registries and code hosts. */
  network?: { preset?: "none" | "dev" | "open"; allow?: readonly string[] };
  /** Sizes such as `"2GiB"`, past which the run fails. `cpus` is refused, as Trestle cannot enforce it. */
  resources?: { cpus?: number; memory?: string; disk?: string };
  /** How long its processes outlast its last call; `"15m"` by default. */
  idle?: string;
}

type Fn = { fn: true };

/** A node of a workflow's manifest. */
export type NodeManifest =
  | { agent: string }
  | { tool: ToolManifest }
  | { chain: { id: string; steps: NodeManifest[] } }
  | { switch: { id: string; on: Fn; cases: Record<string, NodeManifest>; default?: NodeManifest } }
  | { parallel: { id: string; branches: Record<string, NodeManifest> } }
  | { map: { id: string; over: Fn; each: NodeManifest } }
  | { loop: { id: string; run: NodeManifest; verify: Fn | NodeManifest; decide: Fn } }
  | { slot: { id?: string; input?: Fn; run: NodeManifest; concurrency?: number } & TryPolicy };

/** A workflow, without its functions and its agents' manifests. */
export interface WorkflowManifest {
  kind: "workflow";
  workflowSchemaVersion: 1;
  id: string;
  root: NodeManifest;
  sandbox?: SandboxOptions;
}
