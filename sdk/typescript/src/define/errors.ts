/** One thing that is wrong with a definition. */
export interface Diagnostic {
  code: string;
  message: string;
}

class CodedError extends Error {
  readonly code: string;

  constructor(code: string, message: string) {
    super(message);
    this.code = code;
  }
}

/** Thrown by a tool, it becomes a failed result with this code, and the turn goes on. */
export class ToolError extends CodedError {
  override readonly name = "ToolError";
}

/** A bad argument of `mcp()`. */
export class McpError extends CodedError {
  override readonly name = "McpError";
}

/** A bad option of `sandbox()`. */
export class SandboxError extends CodedError {
  override readonly name = "SandboxError";
}

/** A directory that `skills()` cannot use. */
export class SkillsError extends CodedError {
  override readonly name = "SkillsError";
}

/** A directory that is no plugin. */
export class PluginError extends CodedError {
  override readonly name = "PluginError";
}

class BuildError extends CodedError {
  readonly diagnostics: readonly Diagnostic[];

  constructor(code: string, what: string, diagnostics: readonly Diagnostic[]) {
    super(code, `${what} cannot be built:${diagnostics.map((d) => `\n- ${d.code}: ${d.message}`).join("")}`);
    this.diagnostics = diagnostics;
  }
}

/** Everything that is wrong with an agent. */
export class AgentBuildError extends BuildError {
  override readonly name = "AgentBuildError";

  constructor(diagnostics: readonly Diagnostic[], what = "the agent") {
    super("agent.build-failed", what, diagnostics);
  }
}

/** Everything that is wrong with a workflow. */
export class WorkflowBuildError extends BuildError {
  override readonly name = "WorkflowBuildError";

  constructor(diagnostics: readonly Diagnostic[], what = "the workflow") {
    super("workflow.build-failed", what, diagnostics);
  }
}
