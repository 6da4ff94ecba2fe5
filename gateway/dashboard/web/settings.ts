import { call } from "./api.js";
import { address, h, type Child, type Route } from "./dom.js";
import { time, words } from "./format.js";
import { area, badge, block, button, code, dialog, form, heading, input, noSuchPage, problem, select, table, tabs } from "./widgets.js";

/** Any of the things that the settings list. */
type Item = Partial<Record<"id" | "name" | "value" | "createTime" | "updateTime" | "role" | "preset" | "path" | "description" | "source" | "model" | "baseUrl", string>> &
  Partial<Record<"worker" | "isDefault", boolean>>;

interface Worker {
  info: { id: string; name: string; pool?: string; labels?: string[]; slots: number; sandbox: string; version: string };
  online?: boolean;
  activeRuns?: number;
  seenTime: string;
}

async function list<T = Item>(method: string, signal: AbortSignal, request: object = {}): Promise<T[]> {
  return Object.values(await call<Record<string, T[]>>(method, request, signal))[0] ?? [];
}

/** The options of a choice of environment. */
export async function environments(signal: AbortSignal): Promise<[string, string][]> {
  return [["", "base"], ...(await list("auth.Environment/ListEnvironments", signal)).map(({ name = "" }): [string, string] => [name, name])];
}

const NAME = (): HTMLElement => input("Name", "name", { required: true });
const choices = (prefix: string, names: string): [string, string][] => names.split(" ").map((name) => [prefix + name, words(name)]);
const adding = (title: string, ...rest: Parameters<typeof form>): HTMLElement => h("section", "card", h("h2", "", title), form(...rest));

async function reveal(what: string, secret = ""): Promise<void> {
  await dialog([h("p", "", `Copy the ${what} now. It is not shown again.`), block(secret)]);
}

function sections({ parts, query, signal, reload }: Route): Record<string, () => Promise<Child>> {
  const environment = query.get("environment") ?? "";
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
  const values = (kind: "Variable" | "Secret") => async (): Promise<Child> => {
    const noun = kind.toLowerCase();
    const cells = ({ name = "", value = "", updateTime }: Item): Child[] => [
      code(name),
      kind === "Secret" ? h("span", "quiet", "cannot be read") : h("span", "prose", value),
      time(updateTime),
      remove(`auth.${kind}/Delete${kind}`, { environment, name }, `Runs will no longer get ${name}.`),
    ];
    return [
      h("div", "row filters", select("Environment", "environment", await environments(signal), environment, (environment) => (location.hash = address(parts, { environment })))),
      table(["Name", "Value", "Set", ""], await list(`auth.${kind}/List${kind}s`, signal, { environment }), cells, `This environment has no ${noun} of its own.`),
      adding(`Set a ${noun}`, "Save", [NAME(), area("Value", "value", { required: kind === "Secret" })], (given) => change(`auth.${kind}/Set${kind}`, { ...given, environment })),
    ];
  };
  return {
    "": async () => [
      table(["Name", "Created", ""], await list("auth.Environment/ListEnvironments", signal), ({ name, createTime }) => [
        name, time(createTime), remove("auth.Environment/DeleteEnvironment", { name }, `This deletes ${name ?? ""}, with its variables and secrets.`),
      ], "There is only the base. An environment lays its own variables and secrets over that."),
      adding("Add an environment", "Add", NAME(), (given) => change("auth.Environment/CreateEnvironment", given)),
    ],
    variables: values("Variable"),
    secrets: values("Secret"),
    providers: async () => [
      table(["Name", "Source", "Address", "Model", "", ""], await list("auth.Inference/ListProviders", signal), ({ name, source, baseUrl, model, isDefault }) => [
        [name, " ", isDefault && badge("default")], source, baseUrl, model,
        button(isDefault ? "Unset default" : "Make default", () => change("auth.Inference/SetDefaultProvider", { name: isDefault ? "" : name })),
        remove("auth.Inference/DeleteProvider", { name }, `Agents will no longer reach ${name ?? ""}.`),
      ], "The org has no model provider of its own, so agents use the server's."),
      adding("Add or replace a provider", "Save", [
        NAME(), select("Source", "source", ["anthropic", "openai", "google", "openai_compatible", "azure_openai", "bedrock"].map((name) => [name, name])),
        input("API key", "apiKey", { type: "password", autocomplete: "new-password" }), input("Default model", "model"), input("Base URL", "baseUrl"),
        input("Region, for Bedrock", "region"), input("API version, for Azure", "apiVersion"), input("Context window, in tokens", "contextWindow", { type: "number" }),
      ], ({ apiKey, contextWindow, ...provider }) => change("auth.Inference/SetProvider", { apiKey: apiKey?.trim(), provider: { ...provider, contextWindow: Number(contextWindow) } })),
    ],
    webhooks: async () => [
      table(["Name", "Verified by", "Address", "", ""], await list("auth.Webhook/ListWebhooks", signal), ({ name, preset, path = "" }) => [
        name, words(preset), code(location.origin + path),
        button("Rotate", () => rotate(name)),
        remove("auth.Webhook/DeleteWebhook", { name }, `Deliveries to ${name ?? ""} will be refused.`),
      ], "There is no webhook endpoint."),
      adding("Add an endpoint", "Add", [
        NAME(), select("Verified by", "preset", choices("PRESET_", "TOKEN CUSTOM_HEADER SIGNATURE GITHUB STRIPE SLACK LINEAR SENTRY PAGERDUTY STANDARD_WEBHOOKS")),
        input("Header, for a custom one", "header"), input("Secret, if the sender makes it", "secret", { type: "password", autocomplete: "new-password" }),
      ], (given) => create("auth.Webhook/CreateWebhook", given, "secret")),
    ],
    keys: async () => [
      table(["Name", "Role", "Created", ""], await list("auth.Key/ListKeys", signal), ({ id, name, role, worker, createTime }) => [
        name, worker ? "worker" : words(role), time(createTime), remove("auth.Key/RevokeKey", { id }, `Whoever uses ${name ?? ""} will be refused.`, "Revoke"),
      ], "There is no key."),
      adding("Make a key", "Make", [NAME(), select("Role", "role", choices("ROLE_", "VIEWER MEMBER ADMIN OWNER"), "ROLE_MEMBER")], (given) => create("auth.Key/CreateKey", given, "key")),
    ],
    workers: async () => [
      table(["Name", "State", "Pool", "Labels", "Runs", "Sandbox", "Version", "Seen", ""], await list<Worker>("runner.Worker/ListWorkers", signal), ({ info, online, activeRuns = 0, seenTime }) => [
        info.name, badge(online ? "online" : "offline"), info.pool ?? "the platform's", info.labels?.join(", "), `${activeRuns} in ${info.slots} slots`, info.sandbox, info.version, time(seenTime),
        info.pool && remove("runner.Worker/RemoveWorker", { id: info.id }, `This removes ${info.name} and revokes its token.`, "Remove"),
      ], "No worker has announced itself."),
      adding("Make a token for a self-hosted worker", "Make", NAME(), (given) => create("auth.Key/CreateWorkerToken", given, "token")),
    ],
  };
}

export async function settingsPage(route: Route): Promise<Child> {
  const [, tab = ""] = route.parts;
  const all = sections(route);
  const content = Object.hasOwn(all, tab) ? await all[tab]?.().catch(problem) : noSuchPage(); // A role may not see them all.
  return [heading("Settings"), tabs(["settings"], ["Environments", "Variables", "Secrets", "Providers", "Webhooks", "Keys", "Workers"], tab), content];
}
