// The pages of variables and of secrets, which share a choice of environment.

import { call } from "./api.js";
import { address, h, type Child, type Route } from "./dom.js";
import { environmentLabel, time } from "./format.js";
import type { Binding, Variable } from "./types.js";
import { area, button, code, dialog, formCard, input, nameInput, problem, select, table } from "./widgets.js";

type Kind = "Variable" | "Secret";
type Value = Variable & { binding?: Binding };

const CHOICE = "trestle.environment";

/** The environment whose variables or secrets this tab showed last. Empty is the base. */
export const chosenEnvironment = (): string => sessionStorage.getItem(CHOICE) ?? "";

/** The options of a choice of environment. */
export async function environments(signal: AbortSignal): Promise<[string, string][]> {
  const { environments: all = [] } = await call("auth.Environment/ListEnvironments", {}, signal);
  return [["", "base"], ...all.map(({ name = "" }): [string, string] => [name, environmentLabel(name)])];
}

/** Drops the line breaks after a lone line, as `--from-file` does. A key of many lines may need its last. */
const withoutFinalBreaks = (value: string): string => /^([^\r\n]*)[\r\n]\s*$/.exec(value)?.[1] ?? value;

const words = (text = ""): string[] => text.split(/[\s,]+/).filter(Boolean);

function bindingOf({ hosts, header, methods, paths }: Record<string, string>): Binding | undefined {
  if (hosts) return { hosts: words(hosts), header, methods: words(methods), paths: words(paths) };
  if (header || methods || paths) throw new Error("a header, methods and paths narrow a binding, so they need hosts");
  return undefined;
}

function describeBinding({ hosts = [], header, methods = [], paths = [] }: Binding): Child {
  return h("span", "prose", ["Brokered to", hosts.join(", "), header && `in ${header}`, methods.join(", "), paths.join(", ")].filter(Boolean).join(" "));
}

const bindingFields = (): Child => [
  input("Hosts, to broker it (empty keeps its binding)", "hosts", { placeholder: "api.github.com, github.com" }),
  input("Header, beside Authorization", "header"),
  input("Methods (empty for all)", "methods"),
  input("Paths (empty for all)", "paths"),
];

async function tellAffected(name: string, workflows: string[] = []): Promise<void> {
  if (workflows.length === 0) return;
  await dialog(h("p", "", "These workflows now get only a placeholder for ", code(name), `, so code that signs with the value will fail: ${workflows.join(", ")}.`));
}

async function valuesIn(kind: Kind, environment: string, { signal, reload }: Route): Promise<Child> {
  const noun = kind.toLowerCase();
  const place = environment || "the base";
  const listIn = async (environment: string): Promise<Value[]> => {
    if (kind === "Secret") return (await call("auth.Secret/ListSecrets", { environment }, signal)).secrets ?? [];
    return (await call("auth.Variable/ListVariables", { environment }, signal)).variables ?? [];
  };
  // This asks the server, since someone may have set the name after the page was drawn.
  const isSetIn = async (environment: string, name: string): Promise<boolean> => (await listIn(environment)).some((one) => one.name === name);

  const save = async (fields: Record<string, string>): Promise<void> => {
    const [{ name = "", value = "" }, binding] = [fields, bindingOf(fields)];
    const question = [`Replace the ${noun} `, code(name), ` in ${place}? Its present value will be lost.`];
    if ((await isSetIn(environment, name)) && !(await dialog(h("p", "", question), "Replace"))) return;
    const given = { environment, name, value: withoutFinalBreaks(value) };
    if (kind === "Secret") await tellAffected(name, (await call("auth.Secret/SetSecret", { ...given, binding })).affectedWorkflows);
    else await call("auth.Variable/SetVariable", given);
    reload();
  };
  const afterDeleting = async (name: string): Promise<string> => {
    if (!environment) return "Runs will no longer get it, except in an environment that has its own.";
    const { environments: all = [] } = await call("auth.Environment/ListEnvironments", {});
    const refused = kind === "Secret" && all.some((e) => e.name === environment && e.noBaseSecrets);
    return `Runs in ${environment} will ${!refused && (await isSetIn("", name)) ? "get the base's value instead" : "no longer get it"}.`;
  };
  const remove = async (name: string): Promise<void> => {
    if (!(await dialog(h("p", "", `Delete the ${noun} `, code(name), ` from ${place}? `, await afterDeleting(name)), "Delete"))) return;
    if (kind === "Secret") await call("auth.Secret/DeleteSecret", { environment, name });
    else await call("auth.Variable/DeleteVariable", { environment, name });
    reload();
  };
  const unbind = async (name: string): Promise<void> => {
    if (!(await dialog(h("p", "", "Unbind ", code(name), "? Programs will then get its value, and agents can no longer use it."), "Unbind"))) return;
    await call("auth.Secret/BindSecret", { environment, name });
    reload();
  };
  const cells = ({ name = "", value, valueWithheld, updateTime, binding }: Value): Child[] => {
    const hidden = kind === "Secret" ? "cannot be read" : valueWithheld && "hidden from viewers";
    const shown = hidden ? h("span", "quiet", hidden) : h("span", "prose", value);
    const actions = h("div", "row", binding && button("Unbind", () => unbind(name)), button("Delete", () => remove(name)));
    return [code(name), binding ? describeBinding(binding) : shown, time(updateTime), actions];
  };
  const fields = [nameInput(), area("Value", "value", { required: kind === "Secret" }), kind === "Secret" && bindingFields()];
  return [
    table(["Name", "Value", "Set", ""], await listIn(environment), cells, `There is no ${noun} set in ${place}.`),
    formCard(`Set a ${noun} in ${place}`, `Save in ${place}`, fields, save),
  ];
}

export async function valuesPage(kind: Kind, route: Route): Promise<Child> {
  const environment = route.query.get("environment") ?? "";
  sessionStorage.setItem(CHOICE, environment);
  const options = await environments(route.signal);
  const exists = options.some(([name]) => name === environment);
  if (!exists) options.push([environment, environment]); // The picker must not pass it off as the base.
  const choose = (environment: string): void => {
    sessionStorage.setItem(CHOICE, environment); // Now, as the person may leave before its page is drawn.
    location.hash = address(route.parts, { environment });
  };
  return [
    h("div", "row filters", select("Environment", "environment", options, environment, choose)),
    exists ? await valuesIn(kind, environment, route) : problem(`there is no environment ${environment}; choose another`),
  ];
}
