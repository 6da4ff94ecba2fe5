import { call } from "./api.js";
import { h, poll, type Child, type Route } from "./dom.js";
import { gateCard, type GateCard } from "./gate-card.js";
import type { Gate } from "./types.js";
import { empty, heading } from "./widgets.js";

export async function openGates(runId: string, signal: AbortSignal): Promise<Gate[]> {
  return (await call("runner.Gate/ListGates", { runId }, signal)).gates ?? [];
}

/** Cards for questions. A new one goes last, and a closed one stays until the user leaves the page. */
export function gateCards(answered: () => Promise<void>, signal: AbortSignal): { element: HTMLElement; show: (open: Gate[]) => Promise<void> } {
  const element = h("div");
  const cards = new Map<string, GateCard>();
  const show = async (open: Gate[]): Promise<void> => {
    for (const gate of open) {
      const { id = "" } = gate;
      const card = cards.get(id) ?? gateCard(gate, answered, signal);
      if (!cards.has(id)) element.append(card.element);
      cards.set(id, card);
      card.reopen();
    }
    const openIds = new Set(open.map((gate) => gate.id));
    await Promise.all([...cards].filter(([id]) => !openIds.has(id)).map(([, card]) => card.close()));
  };
  return { element, show };
}

export async function inboxPage({ signal }: Route): Promise<Child> {
  const none = empty("Nothing waits for an answer.");
  const load = async (): Promise<void> => {
    const gates = await openGates("", signal);
    none.hidden = gates.length > 0;
    await cards.show(gates);
  };
  const cards = gateCards(load, signal);
  await load();
  poll(signal, 2000, load);
  return [heading("Inbox"), cards.element, none];
}
