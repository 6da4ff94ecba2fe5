import { call } from "./api.js";
import { h, link, poll, type Child, type Route } from "./dom.js";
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

/** The one question that a notification links to, open or not. */
async function questionPage(runId: string, gateId: string, signal: AbortSignal): Promise<Child> {
  const { gate = {} } = await call("runner.Gate/GetAnswer", { runId, gateId, withGate: true }, signal);
  const load = async (): Promise<void> => {
    if (await isOpen(gate, signal)) card.reopen();
    else await card.close();
  };
  const card = gateCard(gate, load, signal);
  await load();
  poll(signal, 2000, load);
  return [heading("Question"), card.element, h("p", "", link(["inbox"], "All open questions"))];
}

async function isOpen({ runId, id }: Gate, signal: AbortSignal): Promise<boolean> {
  for (let pageToken = ""; ; ) {
    const { gates = [], nextPageToken } = await call("runner.Gate/ListGates", { runId, pageToken }, signal);
    if (gates.some((gate) => gate.id === id)) return true;
    if (!nextPageToken) return false;
    pageToken = nextPageToken;
  }
}

export async function inboxPage({ parts: [, runId, gateId], signal }: Route): Promise<Child> {
  if (runId && gateId) return questionPage(runId, gateId, signal);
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
