// A run's page. Its events are read into a Story; the rest is read again when they tell of a change.

import { call, idempotent, stream } from "./api.js";
import { conversation } from "./conversation.js";
import { address, delay, h, link, poll, region, set, type Child, type Route } from "./dom.js";
import { cost, count, environmentLabel, time, tokens, took } from "./format.js";
import { gateCards, openGates } from "./inbox.js";
import { artifactsPanel, childrenPanel, graphPanel, resultPanel, screens } from "./run-panels.js";
import { Story } from "./story.js";
import { logPanel, timeline, type Panel } from "./timeline.js";
import type { Channel, Request, Run, RunEvent } from "./types.js";
import { badge, button, code, failure, heading } from "./widgets.js";

const CHANNELS: Channel[] = ["CHANNEL_LIFECYCLE", "CHANNEL_PHASE", "CHANNEL_OUTPUT", "CHANNEL_LOG", "CHANNEL_AGENT"];

/** The run's title and buttons. `wasLive` is whether the page opened before the run ended. */
function header(run: Run, wasLive: boolean, retry: (latest: boolean) => Promise<void>): Child {
  const cancel = button("Cancel run", () => call("runner.Run/CancelRun", { id: run.id }), "The run stops, and what it is doing is cut off.");
  const actions = [
    run.status === "RUN_STATUS_FAILED" && !run.sessionId && [button("Retry", () => retry(false)), button("Retry with the current version", () => retry(true))],
    // It keeps its place when the run ends, or a click meant for it could retry.
    wasLive && set(cancel, { disabled: run.endTime !== undefined }),
  ];
  return heading(run.workflow ?? "", badge(run.status), h("code", "quiet", run.id), h("div", "row end", actions));
}

/** What agents wait for, and the branches that the program went on without. */
function troubles({ modelWaits = [], failedBranches = 0, firstFailedBranches = [] }: NonNullable<Run["troubles"]>): Child {
  const waits = modelWaits.map(({ agentIds = [], provider = "", model = "", reason = "" }) => {
    const who = agentIds.length === 1 ? `${agentIds.join()} waits` : `${count(agentIds.length)} agents wait`;
    return h("p", "card gate", `${who} for ${provider}/${model}: ${reason}`);
  });
  const more = failedBranches - firstFailedBranches.length;
  return [
    waits,
    firstFailedBranches.map(({ index = 0, within = [], error = {} }) => failure({ ...error, path: `branch ${[...within, index].join(".")} of parallel()` })),
    more > 0 && h("p", "quiet", `${count(more)} more failed, and are in the log.`),
  ];
}

function summary(run: Run): Child {
  const { usage, workflow = "", workflowVersion = 0 } = run;
  const other = (runId?: string): Child => runId && link(["runs", runId], code(runId));
  const facts: [string, Child][] = [
    ["Workflow", [link(["workflows", workflow], workflow), `, version ${workflowVersion}`]],
    ["Environment", environmentLabel(run.environment)],
    ["Created", time(run.createTime)],
    ["Took", took(run)],
    ["Attempt", (run.attempt ?? 0) > 1 && run.attempt],
    ["Model calls", usage?.modelCalls && count(usage.modelCalls) + (run.scripted ? ", scripted" : "")],
    ["Tokens", tokens(usage) > 0 && `${count(usage?.inputTokens)} in, ${count(usage?.outputTokens)} out`],
    ["Cost", tokens(usage) > 0 && cost(usage)],
    ["Parent", other(run.parentRunId)],
    ["Retry of", other(run.retryOfRunId)],
    ["Fork of", run.variant?.fork && [other(run.variant.fork.sourceRunId), `, from ${run.variant.fork.point ?? ""}`]],
    ["Queued behind", other(run.behindRunId)],
    ["Session", run.sessionId && set(h("a", "", "All its turns"), { href: address(["runs"], { session: run.sessionId }) })],
  ];
  return [
    h("dl", "facts card", facts.map(([name, value]) => value && h("div", "", h("dt", "", name), h("dd", "", value)))),
    run.queuedReason && h("p", "card gate", `It ${run.needsWorker ? "stays" : "is"} queued: ${run.queuedReason}`),
    (run.retryOfRunId ?? run.variant?.fork) && h("p", "quiet", "What the earlier run had finished is kept, and shown on its page only."),
    run.error && failure(run.error),
    troubles(run.troubles ?? {}),
  ];
}

/**
 * Reads the events that the story lacks. It does not wait for more: over HTTP/1.1
 * a browser has six connections for all its tabs, and each wait would hold one.
 */
async function catchUp(id: string, story: Story, signal: AbortSignal, heard: (events: RunEvent[]) => void): Promise<void> {
  const request: Request<"runner.Run/StreamEvents"> = { runId: id, afterCursor: story.cursor, channels: CHANNELS };
  for await (const { events = [] } of stream("runner.Run/StreamEvents", request, signal)) {
    for (const event of events) story.add(event);
    heard(events);
    await delay(0, signal); // Lets the page answer between batches.
  }
}

function tabbed(panels: [string, Panel][], changed: () => void): Panel {
  let current = panels[0]?.[1];
  const buttons = panels.map(([name, panel]) =>
    button(name, () => {
      current = panel;
      changed();
    }),
  );
  const draw = (now: number): void => {
    panels.forEach(([, panel], i) => {
      panel.element.hidden = panel !== current;
      buttons[i]?.setAttribute("aria-pressed", String(panel === current));
    });
    current?.draw(now);
  };
  return { element: h("div", "", h("div", "tabs", buttons), panels.map(([, panel]) => panel.element)), draw };
}

export async function runPage({ parts: [, id = ""], signal }: Route): Promise<Child> {
  const read = async (): Promise<Run> => (await call("runner.Run/GetRun", { id }, signal)).run ?? {};
  let run = await read();
  const retryRun = idempotent("runner.Run/RetryRun");
  const retry = async (latest: boolean): Promise<void> => {
    location.hash = address(["runs", (await retryRun({ id, latest })).run?.id ?? ""]);
  };
  const wasLive = !run.endTime;
  const head = region<string>(() => header(run, wasLive, retry));
  const [story, facts] = [new Story(), region(summary)];
  const talk = conversation(story);
  const spans = timeline(story, talk.choose);
  const work: Panel = { element: h("div", "work", spans.element, talk.element), draw: (now) => [spans, talk].forEach((panel) => panel.draw(now)) };
  const [artifacts, children, flow] = [artifactsPanel(id, signal), childrenPanel(id, signal), await graphPanel(run, story, signal)];
  let [stale, dirty] = [true, true];

  const draw = (): void => {
    dirty = false;
    head.show(run.status ?? "");
    facts.show({ ...run, inputJson: "", outputJson: "" });
    panels.draw(run.endTime ? story.now : Math.max(story.now, Date.now()));
  };
  const refresh = async (): Promise<void> => {
    stale = false;
    const own = read().then((fresh) => ([run, dirty] = [fresh, true]));
    await Promise.all([own, openGates(id, signal).then(gates.show), artifacts.load(), children.load()]).catch((error: unknown) => {
      stale = true;
      throw error;
    });
  };
  const gates = gateCards(refresh, signal);
  const panels = tabbed(
    [
      ["Timeline", work],
      ...(flow ? [["Graph", flow] as [string, Panel]] : []),
      ["Log", logPanel("Log", story.log, "Nothing has been printed.")],
      ["Calls", logPanel("Calls", story.effects, "No request or command has been recorded.")],
      ["Input and output", resultPanel(() => run)],
      ["Artifacts", artifacts],
      ["Children", children],
    ],
    draw,
  );
  const heard = (events: RunEvent[]): void => {
    dirty = true;
    stale ||= events.some((e) => e.runStatus ?? e.modelCallEnded ?? e.modelWaitStarted ?? e.modelWaitEnded ?? e.branchFailed ?? e.humanInputRequested ?? e.humanInputResolved ?? e.artifactWritten ?? e.childStarted);
  };
  let hasAllEvents = false;
  const readEvents = async (): Promise<void> => {
    const hadEnded = run.endTime !== undefined;
    await catchUp(id, story, signal, heard);
    hasAllEvents = hadEnded;
  };
  const keepReading = (): void => poll(signal, 250, async () => hasAllEvents || readEvents());
  readEvents().then(keepReading, keepReading); // The poll reports a failure that lasts.
  poll(signal, 100, async () => dirty && draw());
  poll(signal, 300, async () => stale && refresh());
  // Bars grow, and children and the queue change, with no event of this run's.
  poll(signal, 1000, async () => (dirty ||= !run.endTime));
  poll(signal, 3000, async () => (stale ||= !run.endTime || children.active()));
  draw();
  // Questions come before the facts, which grow and would move their buttons.
  return [head.element, gates.element, facts.element, screens(id, () => !run.endTime, signal), panels.element];
}
