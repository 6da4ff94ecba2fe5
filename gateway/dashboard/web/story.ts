// Folds a run's events into what its page shows. Each costs constant time, or nearly.

import { duration } from "./format.js";
import type { Failure, RunEvent, RunStatus, Usage } from "./types.js";

export type State = "running" | "done" | "failed" | "stopped";

/** A bar of the timeline. */
export interface Span {
  kind: "phase" | "node" | "agent" | "tool" | "wait" | "note";
  label: string;
  start: number;
  end?: number;
  state: State;
  /** It went on from an earlier attempt. */
  resumed?: boolean;
  agent?: Agent;
  children: Span[];
}

/** A part of a conversation. `changes` counts its edits. */
export interface Said {
  kind: "prompt" | "text" | "reasoning" | "tool" | "note";
  text: string;
  changes: number;
  tool?: { name: string; input?: string; summary?: string; diff?: string; error?: Failure | undefined; state: State; span?: Span };
  voided?: boolean;
}

export interface Agent {
  id: string;
  label: string;
  span: Span;
  said: Said[];
  /** By the ID of their block or call. */
  parts: Map<string, Said>;
  /** Where the reply that is being written begins. */
  draft: number;
  usage: Usage[];
  /** The "provider/model" that last answered it. */
  model?: string;
  /** What it waits for now, if anything. */
  wait?: Span | undefined;
}

export interface Line {
  time: number;
  tone: "" | "bad" | "note";
  text: string;
}

const ENDS: Partial<Record<RunStatus, State>> = { RUN_STATUS_COMPLETED: "done", RUN_STATUS_FAILED: "failed", RUN_STATUS_CANCELLED: "stopped" };

export class Story {
  readonly spans: Span[] = [];
  readonly agents = new Map<string, Agent>();
  /** The last span of each node of a flow, by path. */
  readonly nodes = new Map<string, Span>();
  readonly log: Line[] = [];
  /** The program's requests and commands, apart from the log, which thousands of them would bury. */
  readonly effects: Line[] = [];
  cursor = "0";
  first = 0;
  now = 0;
  private readonly open = new Set<Span>();
  private readonly gates = new Map<string, Span>();
  /** The attempt that first entered each phase. */
  private readonly phases = new Map<string, number | undefined>();
  private phase: Span | undefined;
  private wait: Span | undefined;
  /** The command that last printed, and how long the log was then. */
  private printing = "";

  add(event: RunEvent): void {
    this.cursor = event.cursor ?? this.cursor;
    this.now = Date.parse(event.time ?? "");
    this.first ||= this.now;
    const agent = this.agents.get(event.agentId ?? "");
    if (event.turnStarted) this.beginTurn(event, event.turnStarted, agent);
    else if (agent) this.converse(agent, event);
    else this.narrate(event);
  }

  private begin(kind: Span["kind"], label: string, parent?: Span): Span {
    const span: Span = { kind, label, start: this.now, state: "running", children: [] };
    (parent?.children ?? this.spans).push(span);
    this.open.add(span);
    return span;
  }

  private end(span: Span | undefined, state: State): void {
    if (span && this.open.delete(span)) Object.assign(span, { state, end: this.now });
  }

  private note(text: string, tone: Line["tone"] = "note"): void {
    for (const line of text.split("\n")) this.log.push({ time: this.now, tone, text: line });
  }

  /** Sets a command's lines under a heading, which is said again whenever another line has come between. */
  private noteOutput({ number = 0, command = "", text = "" }: NonNullable<RunEvent["commandOutput"]>, attempt: number): void {
    if (this.printing !== `${attempt} ${number} ${this.log.length}`) this.note(`$ ${command}`);
    this.note(asDrawn(text).replace(/\n$/, "").replace(/^/gm, "  > "), "");
    this.printing = `${attempt} ${number} ${this.log.length}`;
  }

  private noteEffect(text: string, effect: { duration?: string; replayed?: boolean }, failed: boolean): void {
    const took = duration(parseFloat(effect.duration ?? "0s") * 1000);
    if (effect.replayed) this.effects.push({ time: this.now, tone: "note", text: `Replayed: ${text}` });
    else this.effects.push({ time: this.now, tone: failed ? "bad" : "", text: `${text} (${took})` });
  }

  private narrate(e: RunEvent): void {
    if (e.programOutput) this.note(e.programOutput.text ?? "", e.programOutput.stream === "stderr" ? "bad" : "");
    else if (e.commandOutput) this.noteOutput(e.commandOutput, e.attempt ?? 0);
    else if (e.request) {
      const { method = "", host = "", path = "", status = 0, error } = e.request;
      const result = error ?? (status || "no response");
      this.noteEffect(`${method} ${host}${path}: ${result}`, e.request, error !== undefined || status === 0 || status >= 400);
    } else if (e.command) {
      const { text = "", exitCode = 0 } = e.command;
      this.noteEffect(`$ ${text.replaceAll("\n", " ")}: exit ${exitCode}`, e.command, exitCode !== 0);
    } else if (e.runStatus) this.changeStatus(e.runStatus, e.attempt ?? 0);
    else if (e.notice) this.note(e.notice.text ?? "");
    else if (e.branchFailed) this.note(`Branch ${[...(e.branchFailed.within ?? []), e.branchFailed.index ?? 0].join(".")} of parallel() failed: ${e.branchFailed.error?.message ?? ""}`, "bad");
    else if (e.egressDenied) this.note(`Refused a connection to ${e.egressDenied.host ?? ""}: ${e.egressDenied.reason ?? ""}`, "bad");
    else if (e.workspacePersistSkipped) this.note(`The workspace was not saved: ${e.workspacePersistSkipped.error?.message ?? ""}`, "bad");
    else if (e.toolProgress) this.note(`${e.toolProgress.path ?? ""}: ${e.toolProgress.message ?? ""}`);
    else if (e.loopVerified) this.note(`${e.loopVerified.path ?? ""}: iteration ${e.loopVerified.iteration ?? 0} ${e.loopVerified.pass ? "passed" : `failed: ${e.loopVerified.feedback ?? ""}`}`);
    else if (e.nodeStarted) this.beginNode(e.nodeStarted.path ?? "");
    else if (e.nodeEnded) this.end(this.nodes.get(e.nodeEnded.path ?? ""), stateOf(e.nodeEnded.error));
    else if (e.humanInputRequested) this.gates.set(e.humanInputRequested.requestId ?? "", this.begin("wait", `Question: ${e.humanInputRequested.key ?? ""}`, this.phase));
    else if (e.humanInputResolved) this.end(this.gates.get(e.humanInputResolved.requestId ?? ""), "done");
    else if (e.suspended && e.suspended.reason !== "human_input") this.wait = this.begin("wait", e.suspended.reason === "sleep" ? "Sleep" : "Child runs", this.phase);
    else if (e.resumed) this.end(this.wait, "done");
    else if (e.phase) {
      this.end(this.phase, "done");
      const { name = "" } = e.phase;
      const first = this.phases.get(name) ?? e.attempt;
      this.phases.set(name, first);
      this.phase = Object.assign(this.begin("phase", name), { resumed: first !== e.attempt });
    }
  }

  private changeStatus({ status, error }: NonNullable<RunEvent["runStatus"]>, attempt: number): void {
    const ends = status && ENDS[status];
    if (ends) for (const span of this.open) this.end(span, span === this.phase ? ends : "stopped");
    if (status !== "RUN_STATUS_QUEUED" || attempt === 0) return;
    // Nodes and questions outlast an attempt, and so does an agent that is recorded.
    for (const span of this.open) if (span.kind === "phase" || span.kind === "tool") this.end(span, "stopped");
    for (const agent of this.agents.values()) {
      voidDraft(agent);
      this.end(agent.wait, "stopped");
    }
    this.end(this.wait, "stopped");
    this.phase = undefined;
    if (error) {
      this.note(`Attempt ${attempt} ended: ${error.message ?? ""}`, "bad");
      this.end(this.begin("note", `Attempt ${attempt} ended: ${error.message ?? ""}`), "failed");
    }
  }

  private beginNode(path: string): void {
    const earlier = this.nodes.get(path);
    const cut = path.lastIndexOf("/");
    const [, parent = "", item = ""] = /^(.*?)(\[\d+\])?$/.exec(path.slice(0, Math.max(0, cut))) ?? [];
    if (earlier?.state === "running") earlier.resumed = true;
    else this.nodes.set(path, this.begin("node", `${item} ${path.slice(cut + 1)}`.trim(), this.nodes.get(parent)));
  }

  private beginTurn(e: RunEvent, turn: NonNullable<RunEvent["turnStarted"]>, earlier: Agent | undefined): void {
    if (earlier) {
      earlier.span.resumed = true;
      earlier.said.push({ kind: "note", text: turn.recordedReplies ? `Resumed after model call ${turn.recordedReplies}.` : "Started again.", changes: 0 });
      earlier.draft = earlier.said.length;
      if (!turn.recordedReplies) earlier.parts.clear();
      this.open.add(Object.assign(earlier.span, { state: "running", end: undefined }));
      return;
    }
    const id = e.agentId ?? "";
    const node = this.nodes.get(turn.path ?? "");
    const caller = this.agents.get(turn.parentAgentId ?? "")?.parts.get(turn.parentToolCallId ?? "")?.tool?.span;
    const span = node ?? this.begin("agent", e.agentName ?? id, caller ?? this.phase);
    const said: Said[] = [{ kind: "prompt", text: turn.prompt ?? "", changes: 0 }];
    Object.assign(span, { kind: "agent", resumed: Boolean(turn.recordedReplies) });
    this.agents.set(id, (span.agent = { id, label: turn.path ?? e.agentName ?? id, span, said, parts: new Map(), draft: 1, usage: [] }));
  }

  private converse(agent: Agent, e: RunEvent): void {
    const part = (id: string, kind: Said["kind"]): Said => {
      const said = agent.parts.get(id) ?? { kind, text: "", changes: 0 };
      if (said.changes++ === 0) agent.parts.set(id, said);
      if (said.changes === 1) agent.said.push(said);
      return said;
    };
    const note = (text: string): unknown => agent.said.push({ kind: "note", text, changes: 0 });
    const call = e.toolCallStart ?? e.toolCallInputComplete ?? e.toolCallExecuting ?? e.toolOutputDelta ?? e.toolCallResult ?? e.toolCallError;
    if (call) this.useTool(agent, part(call.toolCallId ?? "", "tool"), e);
    else if (e.textDelta) part(e.textDelta.blockId ?? "", "text").text += e.textDelta.text ?? "";
    else if (e.reasoningDelta) part(e.reasoningDelta.blockId ?? "", "reasoning").text += e.reasoningDelta.text ?? "";
    else if (e.messageRead) agent.draft = agent.said.push({ kind: "prompt", text: `${e.messageRead.senderName ?? ""}: ${e.messageRead.text ?? ""}`, changes: 0 });
    else if (e.messageSent) this.note(`${e.messageSent.senderName ?? ""} sent a message to ${agent.label}.`);
    else if (e.messageDropped) this.note(`${agent.label} never read a message from ${e.messageDropped.senderName ?? ""}.`, "bad");
    else if (e.compactionEnded?.reclaimed) note(`The conversation was shortened by about ${e.compactionEnded.reclaimed} tokens.`);
    else if (e.modelWaitStarted) {
      const { provider = "", model = "", reason = "" } = e.modelWaitStarted;
      if (agent.wait?.state !== "running") agent.wait = Object.assign(this.begin("wait", "", agent.span), { agent });
      agent.wait.label = `Waits for ${provider}/${model}: ${reason}`;
    } else if (e.modelWaitEnded) this.end(agent.wait, "done");
    else if (e.modelCallEnded) {
      const model = `${e.modelCallEnded.provider ?? ""}/${e.modelCallEnded.model ?? ""}`;
      if (agent.model && agent.model !== model) note(`That was answered by ${model}, in place of ${agent.model}.`);
      agent.model = model;
      agent.usage.push(e.modelCallEnded.usage ?? {});
      agent.draft = agent.said.length;
    } else if (e.turnReset) {
      voidDraft(agent);
      agent.draft = note(`The model is asked again: ${e.turnReset.reason ?? ""}`) as number;
    } else if (e.turnEnded) {
      this.end(agent.wait, "stopped");
      if (e.turnEnded.error) note(`Stopped: ${e.turnEnded.error.message ?? ""}`);
      this.end(agent.span, e.turnEnded.reason === "cancelled" ? "stopped" : stateOf(e.turnEnded.error));
    }
  }

  private useTool(agent: Agent, said: Said, e: RunEvent): void {
    const tool = (said.tool ??= { name: e.toolCallStart?.toolName ?? "tool", state: "running" });
    if (e.toolCallExecuting) agent.draft = agent.said.length; // What has run is no draft.
    if (e.toolCallInputComplete) tool.input = e.toolCallInputComplete.inputJson ?? "";
    else if (e.toolOutputDelta) said.text += asDrawn(e.toolOutputDelta.text ?? "");
    else if (e.toolCallExecuting) tool.span = Object.assign(this.begin("tool", tool.name, agent.span), { agent, resumed: tool.span !== undefined });
    else if (e.toolCallError) Object.assign(tool, { error: e.toolCallError.error, state: "failed" });
    else if (e.toolCallResult) {
      const { text = "", humanSummary, dataJson = "{}" } = e.toolCallResult;
      said.text = text;
      Object.assign(tool, { state: "done", summary: humanSummary, diff: diffOf(JSON.parse(dataJson) as Edit) });
      if (tool.span && humanSummary) tool.span.label = `${tool.name} ${humanSummary}`;
    }
    if (tool.state !== "running") this.end(tool.span, tool.state);
  }
}

/** What a tool that edits tells of one file, or of several. */
interface Edit {
  diff?: string;
  truncated?: boolean;
  files?: Edit[];
}

const diffOf = (edit: Edit): string => (edit.files ?? [edit]).map(({ diff, truncated }) => (diff ? diff + (truncated ? "\n@@ The rest is not shown.\n" : "") : "")).join("");

/** Output without its colours, and with only the last state of a line that was drawn over. */
const asDrawn = (text: string): string =>
  text
    .replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "")
    .split("\n")
    .map((line) => line.split("\r").filter(Boolean).pop() ?? "")
    .join("\n");

const stateOf = (error: Failure | undefined): State => (!error ? "done" : error.code === "CANCELLED" ? "stopped" : "failed");

/** Drops the reply that was being written. */
function voidDraft(agent: Agent): void {
  if (agent.span.state !== "running") return;
  for (const said of agent.said.slice(agent.draft)) Object.assign(said, { voided: true, changes: said.changes + 1 });
  for (const [id, said] of agent.parts) if (said.voided) agent.parts.delete(id);
}
