// The page of the org's model providers.

import { call } from "./api.js";
import { fill, h, set, type Child, type Route } from "./dom.js";
import type { Provider } from "./types.js";
import { badge, button, code, dialog, formCard, input, nameInput, select, table } from "./widgets.js";

const SOURCES = ["anthropic", "openai", "google", "openai_compatible", "azure_openai", "bedrock"];

async function listProviders(signal: AbortSignal): Promise<Provider[]> {
  return (await call("auth.Inference/ListProviders", {}, signal)).providers ?? [];
}

/** The form that adds a provider, or changes the one given. */
function providerForm({ signal, reload }: Route, stored?: Provider): HTMLElement {
  const { name = "", source, model = "", baseUrl = "", region = "", apiVersion = "", workspaceId = "", contextWindow = "", hasKey } = stored ?? {};
  const fields = [
    nameInput({ value: name, readOnly: stored !== undefined }),
    select("Source", "source", SOURCES.map((one) => [one, one]), source),
    input("API key", "apiKey", { type: "password", autocomplete: "new-password", placeholder: hasKey ? "Leave empty to keep it" : "" }),
    input("Default model", "model", { value: model }),
    input("Base URL", "baseUrl", { value: baseUrl }),
    input("Region, for Bedrock", "region", { value: region }),
    input("API version, for Azure", "apiVersion", { value: apiVersion }),
    input("Workspace ID, for Anthropic", "workspaceId", { value: workspaceId }),
    input("Context window, in tokens", "contextWindow", { type: "number", value: String(contextWindow) }),
    hasKey && source === "openai_compatible" && h("div", "row", h("label", "check", set(h("input"), { type: "checkbox", name: "removeKey" }), "Remove its key")),
    stored && button("Cancel", reload),
  ];
  const save = async (given: Record<string, string>): Promise<void> => {
    const { name = "", region = "", source, model, baseUrl, apiVersion, workspaceId, contextWindow, apiKey, removeKey } = given;
    const provider: Provider = {
      name: name.toLowerCase(), region: region.toLowerCase(), source, model, baseUrl, apiVersion, workspaceId, contextWindow: Number(contextWindow),
    };
    const taken = stored ? undefined : (await listProviders(signal)).find((one) => one.name === provider.name);
    if (taken) {
      const key = taken.hasKey && (apiKey ? " Its key is replaced too." : " It keeps its key.");
      if (!(await dialog(h("p", "", "Replace all the settings of the provider ", code(taken.name), " with these?", key), "Replace"))) return;
    }
    await call("auth.Inference/SetProvider", { provider, apiKey, removeKey: Boolean(removeKey) });
    reload();
  };
  return formCard(stored ? `Change ${name}` : "Add a provider", "Save", fields, save);
}

export async function providersPage(route: Route): Promise<Child> {
  const editor = h("div", "", providerForm(route));
  const edit = (provider: Provider): void => fill(editor, providerForm(route, provider)).querySelector("select")?.focus();
  const change = (method: "SetDefaultProvider" | "DeleteProvider", name: string): Promise<void> =>
    call(`auth.Inference/${method}`, { name }).then(route.reload);
  const cells = (provider: Provider): Child[] => {
    const { name = "", source, baseUrl, model, hasKey, isDefault } = provider;
    return [
      [name, " ", isDefault && badge("default")],
      source,
      baseUrl,
      model,
      hasKey ? "stored" : "none",
      button("Edit", () => edit(provider)),
      button(isDefault ? "Unset default" : "Make default", () => change("SetDefaultProvider", isDefault ? "" : name)),
      button("Delete", () => change("DeleteProvider", name), `Agents will no longer reach ${name}.`),
    ];
  };
  const none = "The org has no model provider of its own, so agents use the server's.";
  return [table(["Name", "Source", "Address", "Model", "Key", "", "", ""], await listProviders(route.signal), cells, none), editor];
}
