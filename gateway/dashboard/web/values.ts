// The pages of variables and of secrets, which share a choice of environment.

import { call } from "./api.js";
import { address, h, type Child, type Route } from "./dom.js";
import { environmentLabel, time } from "./format.js";
import type { Variable } from "./types.js";
import { area, button, code, dialog, formCard, nameInput, problem, select, table } from "./widgets.js";

type Kind = "Variable" | "Secret";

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

async function valuesIn(kind: Kind, environment: string, { signal, reload }: Route): Promise<Child> {
  const noun = kind.toLowerCase();
  const place = environment || "the base";
  const listIn = async (environment: string): Promise<Variable[]> => {
    if (kind === "Secret") return (await call("auth.Secret/ListSecrets", { environment }, signal)).secrets ?? [];
    return (await call("auth.Variable/ListVariables", { environment }, signal)).variables ?? [];
  };
  // This asks the server, since someone may have set the name after the page was drawn.
  const isSetIn = async (environment: string, name: string): Promise<boolean> => (await listIn(environment)).some((one) => one.name === name);

  const save = async ({ name = "", value = "" }: Record<string, string>): Promise<void> => {
    const question = [`Replace the ${noun} `, code(name), ` in ${place}? Its present value will be lost.`];
    if ((await isSetIn(environment, name)) && !(await dialog(h("p", "", question), "Replace"))) return;
    if (kind === "Secret") await call("auth.Secret/SetSecret", { environment, name, value: withoutFinalBreaks(value) });
    else await call("auth.Variable/SetVariable", { environment, name, value: withoutFinalBreaks(value) });
    reload();
  };
  const afterDeleting = async (name: string): Promise<string> => {
    if (!environment) return "Runs will no longer get it, except in an environment that has its own.";
    return `Runs in ${environment} will ${(await isSetIn("", name)) ? "get the base's value instead" : "no longer get it"}.`;
  };
  const remove = async (name: string): Promise<void> => {
    if (!(await dialog(h("p", "", `Delete the ${noun} `, code(name), ` from ${place}? `, await afterDeleting(name)), "Delete"))) return;
    if (kind === "Secret") await call("auth.Secret/DeleteSecret", { environment, name });
    else await call("auth.Variable/DeleteVariable", { environment, name });
    reload();
  };
  const cells = ({ name = "", value, valueWithheld, updateTime }: Variable): Child[] => {
    const hidden = kind === "Secret" ? "cannot be read" : valueWithheld && "hidden from viewers";
    return [code(name), hidden ? h("span", "quiet", hidden) : h("span", "prose", value), time(updateTime), button("Delete", () => remove(name))];
  };
  return [
    table(["Name", "Value", "Set", ""], await listIn(environment), cells, `There is no ${noun} set in ${place}.`),
    formCard(`Set a ${noun} in ${place}`, `Save in ${place}`, [nameInput(), area("Value", "value", { required: kind === "Secret" })], save),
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
