import { call } from "./api.js";
import { address, h, link, poll, region, set, type Child, type Route } from "./dom.js";
import { cost, count, environmentLabel, time, tokens, took, words } from "./format.js";
import type { Answer, Request, Run, RunStatus, Workflow } from "./types.js";
import { badge, code, heading, select, table } from "./widgets.js";

const STATUSES = "QUEUED PENDING RUNNING SLEEPING AWAITING_INPUT WAITING_FOR_CHILD CANCELLING COMPLETED FAILED CANCELLED".split(" ");

type ListRuns = "runner.Run/ListRuns";

export function runTable(runs: Run[] | undefined, none: string): HTMLElement {
  const cells = (run: Run): Child[] => [
    link(["runs", run.id ?? ""], run.workflow),
    badge(run.status),
    environmentLabel(run.environment),
    time(run.createTime),
    took(run),
    tokens(run.usage) > 0 && count(tokens(run.usage)),
    tokens(run.usage) > 0 && cost(run.usage),
    code(run.id),
  ];
  return table(["Run", "Status", "Environment", "Created", "Took", "Tokens", "Cost", "ID"], runs, cells, none);
}

/** Runs, with their filters in the page's address. `fixed` narrows them further. */
export async function runList({ parts, query, signal }: Route, fixed: Request<ListRuns>, workflows?: Workflow[]): Promise<Child> {
  const { workflow = "", status = "", session = "", page = "" } = Object.fromEntries(query);
  const at = (change: Record<string, string>): string => address(parts, { workflow, status, session, ...change });
  const go = (name: string) => (value: string) => (location.hash = at({ [name]: value }));
  const list = region(({ runs, nextPageToken }: Answer<ListRuns>) => [
    runTable(runs, workflow || status || session || page ? "No run matches." : "No runs yet."),
    h("div", "row", page && set(h("a", "", "Newest"), { href: at({}) }), nextPageToken && set(h("a", "", "Older"), { href: at({ page: nextPageToken }) })),
  ]);
  const wanted = `RUN_STATUS_${status.toUpperCase() || "UNSPECIFIED"}` as RunStatus; // The server refuses any other.
  const request: Request<ListRuns> = { workflow, status: wanted, sessionId: session, pageSize: 50, pageToken: page, ...fixed };
  const load = async (): Promise<void> => list.show(await call("runner.Run/ListRuns", request, signal));
  await load();
  poll(signal, 3000, load);
  return [
    h(
      "div",
      "row filters",
      workflows && select("Workflow", "workflow", [["", "all"], ...workflows.map(({ slug = "" }) => [slug, slug] as const)], workflow, go("workflow")),
      select("Status", "status", [["", "all"], ...STATUSES.map((name) => [name.toLowerCase(), words(name)] as const)], status, go("status")),
    ),
    list.element,
  ];
}

export async function runsPage(route: Route): Promise<Child> {
  const { workflows = [] } = await call("runner.Workflow/ListWorkflows", { pageSize: 1000 }, route.signal);
  return [heading(route.query.has("session") ? "Turns of a session" : "Runs"), await runList(route, {}, workflows)];
}
