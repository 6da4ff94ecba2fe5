// The card of one question. It keeps its size when the question closes, so that
// no other card's buttons move under the pointer.

import { call, CONFLICT, refusedWith } from "./api.js";
import { fill, h, link, set, type Child } from "./dom.js";
import { time } from "./format.js";
import type { Answer, Gate, Request } from "./types.js";
import { area, form, input } from "./widgets.js";

interface Form {
  kind: "text" | "choice" | "multiselect";
  multiline?: boolean;
  placeholder?: string;
  required?: boolean;
  options?: string[];
  allowOther?: boolean;
  otherLabel?: string;
}

export interface GateCard {
  element: HTMLElement;
  /** Locks the card, and says on it what became of the question. */
  close: () => Promise<void>;
  /** Undoes `close` for a question that its run had dropped and now asks again. */
  reopen: () => void;
}

const WAITING = "Waiting for an answer.";
const TOO_LATE = "Yours came too late. ";

type Fields = Request<"runner.Gate/AnswerGate">;

function controls(asked: Form, answer: (fields: Fields) => Promise<void>): Child {
  const { kind, options = [], placeholder = "", required = false } = asked;
  const other = asked.allowOther !== false && input(asked.otherLabel ?? "Something else", "other", { required: kind === "choice" });
  if (kind === "text") return form("Answer", (asked.multiline ? area : input)("Your answer", "value", { placeholder, required }), ({ value }) => answer({ value }));
  if (kind === "multiselect") {
    const boxes = options.map((value) => h("label", "check", set(h("input"), { type: "checkbox", name: "values", value }), value));
    return form("Answer", [h("div", "row", boxes), other], ({ other = "" }, data) => answer({ values: data.getAll("values") as string[], other }));
  }
  const buttons = options.map((value, i) => set(h("button", i === 0 ? "primary" : "", value), { name: "value", value }));
  return [form("", h("div", "row", buttons), ({ value }) => answer({ value })), other && form("Answer", other, ({ other }) => answer({ other }))];
}

/** Resolves to nothing if what the call names has been deleted. */
function unlessGone<Found>(calling: Promise<Found>): Promise<Partial<Found>> {
  return calling.catch((error: unknown) => {
    if (refusedWith(error, "not_found")) return {};
    throw error;
  });
}

async function describe(outcome: Answer<"runner.Gate/GetAnswer">, signal: AbortSignal): Promise<Child> {
  const { answerJson, answeredBy, answeredByName, answeredByEmail, answerTime, timedOut } = outcome;
  if (!answerJson) return timedOut ? "Nobody answered in time." : "Its run no longer asks this.";
  const kept = answeredByName ?? answeredByEmail; // An old answer has only its key's ID.
  const { name = "a revoked key" } = kept ? { name: kept } : await unlessGone(call("auth.Key/GetKeyName", { id: answeredBy }, signal));
  const email = answeredByEmail && answeredByEmail !== name && ` (${answeredByEmail})`;
  const { value, values = [], other } = JSON.parse(answerJson) as { value?: string; values?: string[]; other?: string };
  const answer = [value, ...values, other].filter(Boolean).join(", ");
  return [h("strong", "", name), email, " answered ", h("strong", "", `“${answer}”`), " on ", time(answerTime)];
}

/** `answered` is called once this card has sent an answer. */
export function gateCard(gate: Gate, answered: () => Promise<void>, signal: AbortSignal): GateCard {
  let state: "open" | "dropped" | "ended" = "open";
  let tooLate = false;
  const status = set(h("p", "outcome", WAITING), { role: "status", tabIndex: -1 });

  const lock = (locked: boolean): void => {
    element.classList.toggle("closed", locked);
    for (const control of element.querySelectorAll<HTMLInputElement>("button, input, textarea")) {
      if (control.matches("button, [type=checkbox]")) {
        if (locked && control === document.activeElement) status.focus({ preventScroll: true });
        control.disabled = locked;
      } else {
        control.readOnly = locked; // A draft can still be copied.
      }
    }
  };
  const close = async (): Promise<void> => {
    if (state !== "open") return;
    const outcome = await unlessGone(call("runner.Gate/GetAnswer", { runId: gate.runId, gateId: gate.id }, signal));
    const description = await describe(outcome, signal);
    state = outcome.answerJson || outcome.timedOut ? "ended" : "dropped";
    lock(true);
    fill(status, tooLate && TOO_LATE, description);
  };
  const reopen = (): void => {
    if (state !== "dropped") return;
    [state, tooLate] = ["open", false];
    lock(false);
    fill(status, WAITING);
  };
  const answer = async (fields: Fields): Promise<void> => {
    try {
      await call("runner.Gate/AnswerGate", { runId: gate.runId, key: gate.id, ...fields });
    } catch (error) {
      if (!refusedWith(error, CONFLICT)) throw error;
      tooLate = true;
      if (state !== "open") status.prepend(TOO_LATE);
    }
    await close().then(answered).catch(() => undefined); // The page's next poll tries again.
  };

  const element = h(
    "section",
    "card gate",
    h(
      "p",
      "quiet",
      [link(["runs", gate.runId ?? ""], gate.workflow), ` asks “${gate.key ?? ""}” since `, time(gate.createTime)],
      gate.expireTime && [", until ", time(gate.expireTime)],
      gate.assignees && `, for ${gate.assignees.join(" or ")}`,
      gate.excludeStarter && ", not for whoever started the run",
    ),
    h("p", "text", gate.prompt),
    controls(JSON.parse(gate.inputJson ?? "{}") as Form, answer),
    status,
  );
  return { element, close, reopen };
}
