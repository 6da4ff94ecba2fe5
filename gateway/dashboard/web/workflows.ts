import { call, idempotent } from "./api.js";
import { address, h, link, set, type Child, type Route } from "./dom.js";
import { environmentLabel, parseKeepingDigits, time } from "./format.js";
import { graph } from "./graph.js";
import { runList } from "./runs.js";
import { blankInput, schemas, type Signature } from "./schemas.js";
import type { Answer, Request, Schedule, Version, Workflow } from "./types.js";
import { environments } from "./values.js";
import { area, badge, button, code, empty, form, heading, noSuchPage, select, table, tabs } from "./widgets.js";
import { workspaces } from "./workspaces.js";

export async function workflowsPage({ query, signal }: Route): Promise<Child> {
  const request: Request<"runner.Workflow/ListWorkflows"> = { pageSize: 100, pageToken: query.get("page") ?? "" };
  const { workflows, nextPageToken } = await call("runner.Workflow/ListWorkflows", request, signal);
  const cells = (w: Workflow): Child[] => [
    link(["workflows", w.slug ?? ""], w.slug),
    h("span", "prose", w.description ?? w.title),
    badge(w.enabled ? "enabled" : "disabled"),
    w.version?.number,
    w.releaseTime ? time(w.releaseTime) : h("span", "quiet", w.releases?.length ? "not to the base" : "never"),
  ];
  return [
    heading("Workflows"),
    table(["Workflow", "Description", "State", "Version", "Deployed"], workflows, cells, ["No workflows yet. Make one with ", code("trestle init hello"), " and ", code("trestle deploy hello"), "."]),
    nextPageToken && set(h("a", "", "More"), { href: address(["workflows"], { page: nextPageToken }) }),
  ];
}

// The one place where text becomes markup. The server made it, with no HTML of the author's.
const { trustedTypes } = globalThis as { trustedTypes?: { createPolicy(name: string, rules: object): { createHTML(html: string): string } } };
const policy = trustedTypes?.createPolicy("readme", { createHTML: (html: string) => html });

function readme(html: string): HTMLElement {
  const { body } = new DOMParser().parseFromString(policy?.createHTML(html) ?? html, "text/html");
  // A package's own files have no address, and other sites' images would tell them who reads this.
  for (const image of body.querySelectorAll("img")) image.replaceWith(image.alt);
  for (const anchor of body.querySelectorAll("a")) {
    if (/^(https?|mailto):/i.test(anchor.getAttribute("href") ?? "")) set(anchor, { target: "_blank", rel: "noreferrer" });
    else anchor.replaceWith(...anchor.childNodes);
  }
  return h("article", "card readme", [...body.childNodes]);
}

async function runForm(w: Workflow, signature: Signature, signal: AbortSignal): Promise<HTMLElement> {
  const input = area("Input, as JSON", "input", { placeholder: '{"name": "value"}', rows: 5, defaultValue: blankInput(signature) });
  const fields = [input, select("Environment", "environment", await environments(signal))];
  const startRun = idempotent("runner.Run/StartRun");
  const start = form("Run", fields, async ({ input = "", environment }) => {
    const { run } = await startRun({ workflow: w.id, inputJson: input.trim(), environment });
    location.hash = address(["runs", run?.id ?? ""]);
  });
  return h("aside", "card", h("h2", "", "Start a run"), w.enabled ? start : h("p", "quiet", "Enable the workflow to run it."), schemas(signature));
}

function triggers({ descriptorJson = "{}", schedules }: Answer<"runner.Workflow/GetWorkflow">, reload: () => void): Child {
  const { triggers } = parseKeepingDigits(descriptorJson) as { triggers?: { kind: string }[] };
  const cells = ({ id, when = {}, environment, paused, nextTimes = [] }: Schedule): Child[] => [
    [code(when.cron ?? when.rate ?? when.at ?? ""), " ", when.timezone],
    environmentLabel(environment),
    paused ? badge("paused") : nextTimes.map((at) => h("div", "", time(at))),
    button(paused ? "Resume" : "Pause", () => call("runner.Schedule/SetSchedulePaused", { id, paused: !paused }).then(reload)),
  ];
  return [
    table(["Trigger", "Settings"], triggers, ({ kind, ...settings }) => [kind, Object.keys(settings).length > 0 && code(JSON.stringify(settings))], "It has no trigger."),
    h("h2", "", "Schedules"),
    table(["When", "Environment", "Next", ""], schedules, cells, "Nothing is scheduled."),
  ];
}

function versions(w: Workflow, all: Version[] | undefined): Child {
  const marks = (number?: number): string[] => {
    if (!w.releases?.length) return number === w.version?.number ? ["current"] : [];
    return w.releases.filter((r) => r.version === number).map((r) => (r.environment ? `released to ${r.environment}` : "released"));
  };
  const cells = ({ number, createTime, packageDigest }: Version): Child[] => [
    [number, marks(number).map((mark) => [" ", badge(mark)])],
    time(createTime),
    code(packageDigest),
  ];
  return table(["Version", "Made", "Package"], all, cells, "It has no version.");
}

export async function workflowPage(route: Route): Promise<Child> {
  const [, slug = "", tab = ""] = route.parts;
  const details = await call("runner.Workflow/GetWorkflow", { workflow: slug, renderReadme: tab === "" }, route.signal);
  const w = details.workflow ?? {};
  const flow = details.definitionJson && graph(details.definitionJson, new Map());
  const parts: Record<string, () => Child | Promise<Child>> = {
    "": async () => [
      h("div", "columns", details.readmeHtml ? readme(details.readmeHtml) : empty("Add a README.md to the package, and it is shown here."), await runForm(w, details.signature, route.signal)),
      flow && [h("h2", "", "Definition"), h("div", "graph", flow)],
    ],
    runs: () => runList(route, { workflow: w.id }),
    triggers: () => triggers(details, route.reload),
    versions: () => versions(w, details.versions),
    workspaces: () => workspaces(w, route),
  };
  const toggle = button(w.enabled ? "Disable" : "Enable", () => call("runner.Workflow/SetWorkflowEnabled", { workflow: w.id, enabled: !w.enabled }).then(route.reload));
  return [
    heading(w.title ?? w.slug ?? "", badge(w.enabled ? "enabled" : "disabled"), h("span", "quiet", `version ${w.version?.number ?? 0}`), h("div", "row end", toggle)),
    w.description && h("p", "quiet", w.description),
    !w.releases?.length && h("p", "quiet", "Nobody has deployed it, so none of its triggers fires. ", code("trestle deploy"), " releases it."),
    tabs(["workflows", slug], ["Overview", "Runs", "Triggers", "Versions", "Workspaces"], tab),
    Object.hasOwn(parts, tab) ? await parts[tab]?.() : noSuchPage(),
  ];
}
