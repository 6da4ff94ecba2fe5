import { call } from "./api.js";
import { h, link, poll, set, type Child, type Route } from "./dom.js";
import { time } from "./format.js";
import type { Gate } from "./types.js";
import { area, empty, form, heading, input } from "./widgets.js";

interface Form {
  kind: "text" | "choice" | "multiselect";
  multiline?: boolean;
  placeholder?: string;
  required?: boolean;
  options?: string[];
  allowOther?: boolean;
  otherLabel?: string;
}

export async function openGates(runId: string, signal: AbortSignal): Promise<Gate[]> {
  return (await call<{ gates: Gate[] }>("runner.Gate/ListGates", { runId }, signal)).gates ?? [];
}

function controls(asked: Form, answer: (fields: object) => Promise<void>): Child {
  const { kind, options = [], placeholder = "", required = false } = asked;
  const other = asked.allowOther !== false && input(asked.otherLabel ?? "Something else", "other", { required: kind === "choice" });
  if (kind === "text") return form("Answer", (asked.multiline ? area : input)("Your answer", "value", { placeholder, required }), ({ value }) => answer({ value }));
  if (kind === "multiselect") {
    const boxes = options.map((value) => h("label", "check", set(h("input"), { type: "checkbox", name: "values", value }), value));
    return form("Answer", [h("div", "row", boxes), other], ({ other = "" }, data) => answer({ values: data.getAll("values"), other }));
  }
  const buttons = options.map((value, i) => set(h("button", i === 0 ? "primary" : "", value), { name: "value", value }));
  return [form("", h("div", "row", buttons), ({ value }) => answer({ value })), other && form("Answer", other, ({ other }) => answer({ other }))];
}

/** Cards for open questions. One that stays open keeps what has been typed in it. */
export function gateCards(answered: () => Promise<void>): { element: HTMLElement; show: (gates: Gate[]) => void } {
  const [element, cards] = [h("div"), new Map<string, HTMLElement>()];
  const card = (gate: Gate): HTMLElement =>
    h(
      "section",
      "card gate",
      h("p", "quiet", link(["runs", gate.runId], gate.workflow), ` asks “${gate.key}” since `, time(gate.createTime), gate.expireTime && [", until ", time(gate.expireTime)], gate.assignees && `, for ${gate.assignees.join(" or ")}`),
      h("p", "text", gate.prompt),
      controls(JSON.parse(gate.inputJson) as Form, (fields) => call("runner.Gate/AnswerGate", { runId: gate.runId, key: gate.id, ...fields }).then(answered)),
    );
  const show = (gates: Gate[]): void => {
    const open = new Set(gates.map((gate) => gate.id));
    for (const [id, shown] of cards) if (!open.has(id) && cards.delete(id)) shown.remove();
    for (const gate of gates) if (!cards.has(gate.id)) cards.set(gate.id, element.appendChild(card(gate)));
  };
  return { element, show };
}

export async function inboxPage({ signal }: Route): Promise<Child> {
  const none = empty("Nothing waits for an answer.");
  const load = async (): Promise<void> => {
    const gates = await openGates("", signal);
    cards.show(gates);
    none.hidden = gates.length > 0;
  };
  const cards = gateCards(load);
  await load();
  poll(signal, 2000, load);
  return [heading("Inbox"), none, cards.element];
}
