import { call } from "./api.js";
import { address, h, link, set, type Child, type Route } from "./dom.js";
import { bytes, count, time } from "./format.js";
import type { Workflow } from "./types.js";
import { button, code, table } from "./widgets.js";

interface Save {
  number: string;
  bytes?: string;
  files?: string;
  saveTime: string;
  runId?: string;
  rollbackOf?: string;
}

interface Workspace {
  environment?: string;
  environmentId?: string;
  key?: string;
  head?: Save;
}

async function history(workflow: string, { environment, environmentId, key }: Workspace, { signal, reload }: Route): Promise<Child> {
  const scope = { workflow, environment: environmentId, key }; // A later environment may have the same name.
  const { history = [], runsInFlight = [] } = await call<{ history: Save[]; runsInFlight: string[] }>("runner.Workspace/GetWorkspace", { scope }, signal);
  const cells = (save: Save): Child[] => [
    save.number,
    time(save.saveTime),
    count(save.files),
    bytes(save.bytes),
    save.runId ? link(["runs", save.runId], code(save.runId)) : save.rollbackOf && `Rollback to ${save.rollbackOf}`,
    save !== history[0] &&
      button("Roll back", () => call("runner.Workspace/RollbackWorkspace", { scope, number: save.number }).then(reload), `Later runs will start from save ${save.number}.`),
  ];
  const inFlight = runsInFlight.length > 0 ? ` What the ${runsInFlight.length} runs at work would save is discarded too.` : "";
  const reset = (): Promise<void> => call("runner.Workspace/ResetWorkspace", { scope, discardInFlight: inFlight !== "" }).then(reload);
  return [
    h("header", "heading", h("h2", "", `History in ${environment ?? "base"}`, key && `, for ${key}`), h("div", "row end", button("Reset", reset, `This deletes the workspace's files and all its history, for good.${inFlight}`))),
    table(["Save", "Time", "Files", "Size", "By", ""], history, cells, "Nothing is saved."),
  ];
}

/** A workflow's workspaces, and the history of the one that is chosen. */
export async function workspaces(w: Workflow, route: Route): Promise<Child> {
  const page = route.query.get("page") ?? "";
  const request = { workflow: w.id, pageSize: 50, pageToken: page };
  const { workspaces = [], nextPageToken } = await call<{ workspaces: Workspace[]; nextPageToken: string }>("runner.Workspace/ListWorkspaces", request, route.signal);
  const addressOf = ({ environmentId: environment = "", key = "" }: Workspace): string => address(route.parts, { page, environment, key });
  const chosen = workspaces.find((one) => addressOf(one) === location.hash) ?? workspaces[0];
  const cells = (one: Workspace): Child[] => [
    set(h("a", "", one.environment ?? "base"), { href: addressOf(one), ariaCurrent: one === chosen ? "true" : null }),
    one.key,
    count(one.head?.files),
    bytes(one.head?.bytes),
    time(one.head?.saveTime),
  ];
  return [
    table(["Environment", "Key", "Files", "Size", "Saved"], workspaces, cells, ["No run has saved files. To keep some, set ", code("workspace.persist"), " in the descriptor."]),
    nextPageToken && set(h("a", "", "More"), { href: address(route.parts, { page: nextPageToken }) }),
    chosen && (await history(w.id, chosen, route)),
  ];
}
