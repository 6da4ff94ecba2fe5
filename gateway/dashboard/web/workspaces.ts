import { call, CONFLICT, refusedWith } from "./api.js";
import { address, h, link, set, type Child, type Route } from "./dom.js";
import { bytes, count, environmentLabel, time } from "./format.js";
import type { Answer, Request, Workflow, Workspace, WorkspaceSave } from "./types.js";
import { button, code, dialog, table } from "./widgets.js";

const MOST_NAMED = 5;

const nameOf = (w: Workflow, { environment = "the base", key }: Workspace): string =>
  `the workspace of ${w.slug ?? ""} in ${environment}${key ? ` with the key “${key}”` : ""}`;

function inFlightWarning(runs: string[]): HTMLElement {
  const named = runs.slice(0, MOST_NAMED).map((id) => h("li", "", code(id)));
  return h(
    "div",
    "problem",
    h("p", "", "These runs are at work in it, and would undo this when they save:"),
    h("ul", "", named, runs.length > MOST_NAMED && h("li", "", "and more")),
    h("p", "", "Wait until they have ended, or discard their saves. They then go on, but save nothing."),
  );
}

async function history(w: Workflow, workspace: Workspace, { signal, reload }: Route): Promise<Child> {
  // By its ID, as a later environment may have the same name.
  const scope: Request<"runner.Workspace/GetWorkspace">["scope"] = { workflow: w.id, environment: workspace.environmentId, key: workspace.key };
  const read = (): Promise<Answer<"runner.Workspace/GetWorkspace">> => call("runner.Workspace/GetWorkspace", { scope }, signal);
  const name = nameOf(w, workspace);

  /** Asks, and then resets or rolls back. Saves are discarded only if the question said so. */
  const rewind = async (action: string, question: string, act: (discardInFlight: boolean) => Promise<unknown>): Promise<void> => {
    let { runsInFlight = [] } = await read();
    for (;;) {
      const discardInFlight = runsInFlight.length > 0;
      const content = [h("p", "", question), discardInFlight && inFlightWarning(runsInFlight)];
      if (!(await dialog(content, discardInFlight ? `${action} and discard their saves` : action))) return;
      try {
        await act(discardInFlight).then(reload);
        return;
      } catch (error) {
        if (discardInFlight || !refusedWith(error, CONFLICT)) throw error;
        ({ runsInFlight = [] } = await read()); // A run may have begun while the dialog was open.
        if (runsInFlight.length === 0) throw error;
      }
    }
  };
  const reset = (): Promise<void> =>
    rewind("Reset", `Reset ${name}? This deletes its files and all its history, for good.`, (discardInFlight) =>
      call("runner.Workspace/ResetWorkspace", { scope, discardInFlight }),
    );
  const rollBack = (number = ""): Promise<void> =>
    rewind("Roll back", `Roll back ${name}? Later runs will start from save ${number}.`, (discardInFlight) =>
      call("runner.Workspace/RollbackWorkspace", { scope, number, discardInFlight }),
    );

  const { history = [] } = await read();
  const cells = (save: WorkspaceSave): Child[] => [
    save.number,
    time(save.saveTime),
    count(save.files),
    bytes(save.bytes),
    save.runId ? link(["runs", save.runId], code(save.runId)) : save.rollbackOf && `Rollback to ${save.rollbackOf}`,
    save !== history[0] && button("Roll back", () => rollBack(save.number)),
  ];
  const title = h("h2", "", `History in ${environmentLabel(workspace.environment)}`, workspace.key && `, for ${workspace.key}`);
  return [
    h("header", "heading", title, h("div", "row end", button("Reset", reset))),
    table(["Save", "Time", "Files", "Size", "By", ""], history, cells, "Nothing is saved."),
  ];
}

/** A workflow's workspaces, and the history of the one that is chosen. */
export async function workspaces(w: Workflow, route: Route): Promise<Child> {
  const page = route.query.get("page") ?? "";
  const request: Request<"runner.Workspace/ListWorkspaces"> = { workflow: w.id, pageSize: 50, pageToken: page };
  const { workspaces = [], nextPageToken } = await call("runner.Workspace/ListWorkspaces", request, route.signal);
  const addressOf = ({ environmentId: environment = "base", key = "" }: Workspace): string => address(route.parts, { page, environment, key });
  const { environment, key = "" } = Object.fromEntries(route.query);
  // If the workspace in the address has been reset, no other takes its place under the same button.
  const chosen = environment ? workspaces.find((one) => addressOf(one) === address(route.parts, { page, environment, key })) : workspaces[0];
  const cells = (one: Workspace): Child[] => [
    set(h("a", "", environmentLabel(one.environment)), { href: addressOf(one), ariaCurrent: one === chosen ? "true" : null }),
    one.key,
    count(one.head?.files),
    bytes(one.head?.bytes),
    time(one.head?.saveTime),
  ];
  return [
    table(["Environment", "Key", "Files", "Size", "Saved"], workspaces, cells, ["No run has saved files. To keep some, set ", code("workspace.persist"), " in the descriptor."]),
    nextPageToken && set(h("a", "", "More"), { href: address(route.parts, { page: nextPageToken }) }),
    chosen && (await history(w, chosen, route)),
  ];
}
