import { call, list } from "./api.js";
import { h, type Child, type Route } from "./dom.js";
import { time, words } from "./format.js";
import { providersPage } from "./providers.js";
import { chosenEnvironment, valuesPage } from "./values.js";
import { badge, block, button, code, dialog, formCard, heading, input, nameInput, noSuchPage, problem, select, table, tabs } from "./widgets.js";

/** An environment, a webhook endpoint or a key. */
type Item = Partial<Record<"id" | "name" | "createTime" | "role" | "preset" | "path", string>> & { worker?: boolean };

interface Worker {
  info: { id: string; name: string; pool?: string; labels?: string[]; slots: number; sandbox: string; version: string };
  online?: boolean;
  activeRuns?: number;
  seenTime: string;
}

const choices = (prefix: string, names: string): [string, string][] => names.split(" ").map((name) => [prefix + name, words(name)]);

const environmentWarning = (name = ""): string =>
  `This deletes ${name}, with its variables, secrets and schedules. It is refused while a run in ${name} has not ended.`;

async function reveal(what: string, secret = ""): Promise<void> {
  await dialog([h("p", "", `Copy the ${what} now. It is not shown again.`), block(secret)]);
}

function sections(route: Route): Record<string, () => Promise<Child>> {
  const { signal, reload } = route;
  const change = (method: string, request: object): Promise<void> => call(method, request).then(reload);
  const remove = (method: string, request: object, warning: string, label = "Delete"): HTMLElement => button(label, () => change(method, request), warning);
  const create = async (method: string, request: object, what: string): Promise<void> => {
    const { secret, token } = await call<{ secret: string; token: string }>(method, request);
    await reveal(what, secret ?? token).then(reload);
  };
  const rotate = async (name = ""): Promise<void> => {
    const given = input("New secret, if the sender makes it", "secret", { type: "password", autocomplete: "new-password" });
    if (!(await dialog(h("div", "", h("p", "", `The sender and ${name} must then have the same new secret.`), h("p", "", given)), "Rotate"))) return;
    await create("auth.Webhook/RotateWebhook", { name, secret: given.querySelector("input")?.value.trim() }, "secret");
  };
  return {
    "": async () => [
      table(["Name", "Created", ""], await list<Item>("auth.Environment/ListEnvironments", {}, signal), ({ name, createTime }) => [
        name, time(createTime), remove("auth.Environment/DeleteEnvironment", { name }, environmentWarning(name)),
      ], "There is only the base. An environment lays its own variables and secrets over that."),
      formCard("Add an environment", "Add", nameInput(), (given) => change("auth.Environment/CreateEnvironment", given)),
    ],
    variables: () => valuesPage("Variable", route),
    secrets: () => valuesPage("Secret", route),
    providers: () => providersPage(route),
    webhooks: async () => [
      table(["Name", "Verified by", "Address", "", ""], await list<Item>("auth.Webhook/ListWebhooks", {}, signal), ({ name, preset, path = "" }) => [
        name, words(preset), code(location.origin + path),
        button("Rotate", () => rotate(name)),
        remove("auth.Webhook/DeleteWebhook", { name }, `Deliveries to ${name ?? ""} will be refused.`),
      ], "There is no webhook endpoint."),
      formCard("Add an endpoint", "Add", [
        nameInput(), select("Verified by", "preset", choices("PRESET_", "TOKEN CUSTOM_HEADER SIGNATURE GITHUB STRIPE SLACK LINEAR SENTRY PAGERDUTY STANDARD_WEBHOOKS")),
        input("Header, for a custom one", "header"), input("Secret, if the sender makes it", "secret", { type: "password", autocomplete: "new-password" }),
      ], (given) => create("auth.Webhook/CreateWebhook", given, "secret")),
    ],
    keys: async () => [
      table(["Name", "Role", "Created", ""], await list<Item>("auth.Key/ListKeys", {}, signal), ({ id, name, role, worker, createTime }) => [
        name, worker ? "worker" : words(role), time(createTime), remove("auth.Key/RevokeKey", { id }, `Whoever uses ${name ?? ""} will be refused.`, "Revoke"),
      ], "There is no key."),
      formCard("Make a key", "Make", [nameInput(), select("Role", "role", choices("ROLE_", "VIEWER MEMBER ADMIN OWNER"), "ROLE_MEMBER")], (given) => create("auth.Key/CreateKey", given, "key")),
    ],
    workers: async () => [
      table(["Name", "State", "Pool", "Labels", "Runs", "Sandbox", "Version", "Seen", ""], await list<Worker>("runner.Worker/ListWorkers", {}, signal), ({ info, online, activeRuns = 0, seenTime }) => [
        info.name, badge(online ? "online" : "offline"), info.pool ?? "the platform's", info.labels?.join(", "), `${activeRuns} in ${info.slots} slots`, info.sandbox, info.version, time(seenTime),
        info.pool && remove("runner.Worker/RemoveWorker", { id: info.id }, `This removes ${info.name} and revokes its token.`, "Remove"),
      ], "No worker has announced itself."),
      formCard("Make a token for a self-hosted worker", "Make", nameInput(), (given) => create("auth.Key/CreateWorkerToken", given, "token")),
    ],
  };
}

export async function settingsPage(route: Route): Promise<Child> {
  const [, tab = ""] = route.parts;
  const all = sections(route);
  const content = Object.hasOwn(all, tab) ? await all[tab]?.().catch(problem) : noSuchPage(); // A role may not see them all.
  const names = ["Environments", "Variables", "Secrets", "Providers", "Webhooks", "Keys", "Workers"];
  const choice = { environment: chosenEnvironment() };
  return [heading("Settings"), tabs(["settings"], names, tab, { variables: choice, secrets: choice }), content];
}
