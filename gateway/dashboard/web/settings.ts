import { call } from "./api.js";
import { h, type Child, type Route } from "./dom.js";
import { time, words } from "./format.js";
import { providersPage } from "./providers.js";
import type { Method, Preset, Request, Role, Worker } from "./types.js";
import { chosenEnvironment, valuesPage } from "./values.js";
import { badge, block, button, code, dialog, formCard, heading, input, nameInput, noSuchPage, problem, select, table, tabs } from "./widgets.js";

const choices = (prefix: string, names: string): [string, string][] => names.split(" ").map((name) => [prefix + name, words(name)]);

const environmentWarning = (name = ""): string =>
  `This deletes ${name}, with its variables, secrets and schedules. It is refused while a run in ${name} has not ended.`;

async function reveal(what: string, secret = ""): Promise<void> {
  await dialog([h("p", "", `Copy the ${what} now. It is not shown again.`), block(secret)]);
}

/** The choices of days. The first leaves it to the server, and says what that gives this caller. */
async function keyLifetimes(signal: AbortSignal): Promise<[string, string][]> {
  const { key, person } = await call("auth.Key/WhoAmI", {}, signal);
  const days = ["7", "30", "90", "365"].map((count): [string, string] => [count, `in ${count} days`]);
  if (person) return [["", "in 90 days"], ...days.filter(([count]) => count !== "90"), ["never", "never"]];
  return [["", key?.expireTime ? "with your own key" : "never"], ...days];
}

function sections(route: Route): Record<string, () => Promise<Child>> {
  const { signal, reload } = route;
  const change = <M extends Method>(method: M, request: Request<M>): Promise<void> => call(method, request).then(reload);
  const remove = <M extends Method>(method: M, request: Request<M>, warning: string, label = "Delete"): HTMLElement =>
    button(label, () => change(method, request), warning);
  const rotate = async (name = ""): Promise<void> => {
    const given = input("New secret, if the sender makes it", "secret", { type: "password", autocomplete: "new-password" });
    if (!(await dialog(h("div", "", h("p", "", `The sender and ${name} must then have the same new secret.`), h("p", "", given)), "Rotate"))) return;
    const { secret } = await call("auth.Webhook/RotateWebhook", { name, secret: given.querySelector("input")?.value.trim() });
    await reveal("secret", secret).then(reload);
  };
  const createWebhook = async ({ name, preset, header, secret }: Record<string, string>): Promise<void> => {
    const made = await call("auth.Webhook/CreateWebhook", { name, preset: preset as Preset, header, secret });
    await reveal("secret", made.secret).then(reload);
  };
  const createKey = async ({ name, role, expires }: Record<string, string>): Promise<void> => {
    const expiry = expires === "never" ? { neverExpires: true } : { lifetime: expires ? (`${Number(expires) * 86_400}s` as const) : undefined };
    const { token } = await call("auth.Key/CreateKey", { name, role: role as Role, ...expiry });
    await reveal("key", token).then(reload);
  };
  const createWorkerToken = async ({ name }: Record<string, string>): Promise<void> => {
    const { token } = await call("auth.Key/CreateWorkerToken", { name });
    await reveal("token", token).then(reload);
  };
  const workerCells = ({ info = {}, online, activeRuns = 0, seenTime }: Worker): Child[] => {
    const { id, name = "", pool, labels, slots = 0, sandbox, version } = info;
    return [
      name, badge(online ? "online" : "offline"), pool ?? "the platform's", labels?.join(", "),
      `${activeRuns} in ${slots} slots`, sandbox, version, time(seenTime),
      pool && remove("runner.Worker/RemoveWorker", { id }, `This removes ${name} and revokes its token.`, "Remove"),
    ];
  };
  return {
    "": async () => [
      table(["Name", "Created", ""], (await call("auth.Environment/ListEnvironments", {}, signal)).environments, ({ name, createTime }) => [
        name, time(createTime), remove("auth.Environment/DeleteEnvironment", { name }, environmentWarning(name)),
      ], "There is only the base. An environment lays its own variables and secrets over that."),
      formCard("Add an environment", "Add", nameInput(), ({ name }) => change("auth.Environment/CreateEnvironment", { name })),
    ],
    variables: () => valuesPage("Variable", route),
    secrets: () => valuesPage("Secret", route),
    providers: () => providersPage(route),
    webhooks: async () => [
      table(["Name", "Verified by", "Address", "", ""], (await call("auth.Webhook/ListWebhooks", {}, signal)).webhooks, ({ name, preset, path = "" }) => [
        name, words(preset), code(location.origin + path),
        button("Rotate", () => rotate(name)),
        remove("auth.Webhook/DeleteWebhook", { name }, `Deliveries to ${name ?? ""} will be refused.`),
      ], "There is no webhook endpoint."),
      formCard("Add an endpoint", "Add", [
        nameInput(), select("Verified by", "preset", choices("PRESET_", "TOKEN CUSTOM_HEADER SIGNATURE GITHUB STRIPE SLACK LINEAR SENTRY PAGERDUTY STANDARD_WEBHOOKS")),
        input("Header, for a custom one", "header"), input("Secret, if the sender makes it", "secret", { type: "password", autocomplete: "new-password" }),
      ], createWebhook),
    ],
    keys: async () => [
      table(["Name", "Role", "Made by", "Created", "Expires", ""], (await call("auth.Key/ListKeys", {}, signal)).keys, ({ id, name, role, worker, maker, createTime, expireTime }) => [
        name, worker ? "worker" : words(role), maker, time(createTime), time(expireTime) || "never",
        remove("auth.Key/RevokeKey", { id }, `Whoever uses ${name ?? ""} will be refused.`, "Revoke"),
      ], "There is no key."),
      formCard("Make a key", "Make", [
        nameInput(), select("Role", "role", choices("ROLE_", "VIEWER MEMBER ADMIN OWNER"), "ROLE_MEMBER"),
        select("Expires", "expires", await keyLifetimes(signal)),
      ], createKey),
    ],
    workers: async () => [
      table(
        ["Name", "State", "Pool", "Labels", "Runs", "Sandbox", "Version", "Seen", ""],
        (await call("runner.Worker/ListWorkers", {}, signal)).workers,
        workerCells,
        "No worker has announced itself.",
      ),
      formCard("Make a token for a self-hosted worker", "Make", nameInput(), createWorkerToken),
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
