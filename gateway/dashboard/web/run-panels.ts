// The parts of a run's page that do not come from its events.

import { call } from "./api.js";
import { fill, h, poll, region, set, type Child } from "./dom.js";
import { bytes, pretty, time, words } from "./format.js";
import { graph } from "./graph.js";
import { runTable } from "./runs.js";
import type { Story } from "./story.js";
import type { Panel } from "./timeline.js";
import type { Answer, Run } from "./types.js";
import { block, button, empty, table } from "./widgets.js";

type Loading = Panel & { load: () => Promise<void> };

const MOST = 1000;
const more = (token?: string): Child => token && h("p", "quiet", `These are the first ${MOST}. The command line lists the rest.`);

export function resultPanel(run: () => Run): Panel {
  const element = h("div");
  let shown: string | undefined;
  const part = (title: string, json?: string): Child => [h("h2", "", title), json ? block(pretty(json)) : empty("None.")];
  const draw = (): void => {
    if (shown !== run().status) fill(element, part("Input", run().inputJson), part("Output", run().outputJson));
    shown = run().status;
  };
  return { element, draw };
}

export function artifactsPanel(runId: string, signal: AbortSignal): Loading {
  const download = async (id = "", name = ""): Promise<void> => {
    const { link } = await call("artifact.Artifact/GetArtifact", { id, linkLifetime: "60s" });
    set(h("a"), { href: link?.path ?? "", download: name }).click();
  };
  const { element, show } = region(({ artifacts, nextPageToken }: Answer<"artifact.Artifact/ListArtifacts">) => [
    table(["Name", "Type", "Size", "Published", ""], artifacts, (a) => [a.name, a.contentType, bytes(a.size), time(a.createTime), button("Download", () => download(a.id, a.name))], "The run has published no file."),
    more(nextPageToken),
  ]);
  return { element, draw: () => undefined, load: () => call("artifact.Artifact/ListArtifacts", { runId, pageSize: MOST }, signal).then(show) };
}

export function childrenPanel(parentRunId: string, signal: AbortSignal): Loading & { active: () => boolean } {
  let active = false;
  const { element, show } = region(({ runs, nextPageToken }: Answer<"runner.Run/ListRuns">) => {
    active = runs?.some((run) => !run.endTime) ?? false;
    return [runTable(runs, "The run has started no other."), more(nextPageToken)];
  });
  return { element, draw: () => undefined, active: () => active, load: () => call("runner.Run/ListRuns", { parentRunId, pageSize: MOST }, signal).then(show) };
}

/** Only a flow has one. */
export async function graphPanel(run: Run, story: Story, signal: AbortSignal): Promise<Panel | undefined> {
  const { definitionJson = "" } = await call("runner.Workflow/GetWorkflow", { workflow: run.workflowId, version: run.workflowVersion }, signal);
  if (!definitionJson || !graph(definitionJson, story.nodes)) return undefined;
  const { element, show } = region<string>(() => graph(definitionJson, story.nodes));
  return { element: h("div", "graph", element), draw: () => show(story.cursor) };
}

/** The screens of the run's open browsers and desktops, for a role that may see them. */
export function screens(runId: string, live: () => boolean, signal: AbortSignal): HTMLElement {
  const element = h("div", "screens");
  const load = async (): Promise<void> => {
    const { sessions = [] } = live() ? await call("computer.Computer/ListSessions", { runId }, signal) : {};
    const pictures = sessions.slice(0, 4).map(async ({ id, kind }) => {
      const { png } = await call("computer.Computer/GetScreen", { id }, signal);
      const image = set(h("img"), { src: `data:image/png;base64,${png ?? ""}`, alt: `The screen of the run's ${words(kind)}` });
      return image.decode().then(() => image);
    });
    fill(element, await Promise.all(pictures));
  };
  poll(signal, 2000, () => load().catch(() => fill(element))); // A session may close at any time.
  return element;
}
