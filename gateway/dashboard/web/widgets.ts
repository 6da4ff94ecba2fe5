import { address, fill, h, set, type Child } from "./dom.js";
import { words } from "./format.js";
import type { Failure } from "./types.js";

const TONES: Record<string, string> = {
  completed: "good", enabled: "good", released: "good", online: "good", failed: "bad", running: "busy", pending: "busy",
  "awaiting input": "wait", sleeping: "wait", "waiting for child": "wait", paused: "wait",
};

export const badge = (status?: string): HTMLElement => h("span", `badge ${TONES[words(status)] ?? ""}`, words(status));

export function heading(title: string, ...beside: Child[]): HTMLElement {
  document.title = `${title} · Trestle`;
  return h("header", "heading", h("h1", "", title), beside);
}

export const empty = (...text: Child[]): HTMLElement => h("p", "empty", text);

export const noSuchPage = (): HTMLElement => empty("There is no such page.");

export const code = (text?: string): HTMLElement => h("code", "", text);

export function problem(error: unknown): HTMLElement {
  const message = error instanceof Error ? error.message : String(error);
  const beginsWithAddress = /^\S*@/.test(message);
  return set(h("p", "problem", beginsWithAddress ? message : message.charAt(0).toUpperCase() + message.slice(1)), { role: "alert" });
}

export function failure({ code = "", message, hint, path, stack }: Failure): HTMLElement {
  return h("div", "problem", h("strong", "", code, path && ` at ${path}`), h("p", "", message), hint && h("p", "", `To fix it: ${hint}`), stack && folded("Stack", () => block(stack)));
}

const MOST_SHOWN = 100_000;

/** Text as it was written. Much of it is shown on request. */
export function block(text: string): HTMLElement {
  const element = set(h("pre", "", text.slice(0, MOST_SHOWN)), { tabIndex: 0 });
  if (text.length > MOST_SHOWN) element.append("\n", button("Show all", () => fill(element, text)));
  return element;
}

/** Content that is made when it is opened. */
export function folded(summary: Child, content: () => Child): HTMLDetailsElement {
  const body = h("div");
  const details = h("details", "", h("summary", "", summary), body);
  return set(details, { ontoggle: () => fill(body, details.open && content()) });
}

export function table<Row>(titles: string[], rows: readonly Row[] | undefined, cells: (row: Row) => Child[], none: Child): HTMLElement {
  if (!rows?.length) return empty(none);
  const head = h("thead", "", h("tr", "", titles.map((title) => h("th", "", title))));
  return h("div", "table", h("table", "", head, h("tbody", "", rows.map((row) => h("tr", "", cells(row).map((cell) => h("td", "", cell)))))));
}

/** Links to the parts of a page. The first is the default. `queries` has the query of each part that takes one. */
export function tabs(base: string[], names: string[], current = "", queries: Record<string, Record<string, string>> = {}): HTMLElement {
  const links = names.map((name, i) => {
    const part = i === 0 ? "" : name.toLowerCase();
    return set(h("a", "", name), { href: address(part ? [...base, part] : base, queries[part]), ariaCurrent: part === current ? "page" : null });
  });
  return set(h("nav", "tabs", links), { ariaLabel: "Parts of this page" });
}

/** Shows a dialog, and resolves to whether its action was chosen. Leaving the page declines the action. */
export function dialog(content: Child, action?: string): Promise<boolean> {
  const element = h("dialog");
  const choice = (label: string, value: string): HTMLElement => set(h("button", value && "danger", label), { onclick: () => element.close(value) });
  const decline = (): void => element.close("");
  if (action) addEventListener("hashchange", decline);
  document.body.append(fill(element, content, h("div", "row", choice(action ? "Go back" : "Close", ""), action && choice(action, "yes"))));
  element.showModal();
  return new Promise((resolve) => {
    element.onclose = () => {
      removeEventListener("hashchange", decline);
      element.remove();
      resolve(element.returnValue === "yes");
    };
  });
}

/** Whether a control is at work, or lies on a page that is being replaced. */
const isBusy = (control: Element): boolean => control.closest("[aria-busy]") !== null;

/** A button. With a warning, it asks first. */
export function button(label: string, act: () => unknown, warning?: string): HTMLButtonElement {
  const element = set(h("button", "", label), { type: "button" });
  element.onclick = async () => {
    if (isBusy(element) || (warning && !(await dialog(h("p", "", warning), label)))) return;
    element.ariaBusy = "true"; // A disabled button would lose the focus.
    try {
      await act();
    } catch (error) {
      const leftThePage = error instanceof DOMException && error.name === "AbortError";
      if (!leftThePage) void dialog(problem(error));
    }
    element.ariaBusy = null;
  };
  return element;
}

export const field = (label: string, control: HTMLElement): HTMLElement => h("label", "field", h("span", "", label), control);

export const input = (label: string, name: string, more: Partial<HTMLInputElement> = {}): HTMLElement =>
  field(label, set(h("input"), { name, autocomplete: "off", spellcheck: false, ...more }));

export const nameInput = (more: Partial<HTMLInputElement> = {}): HTMLElement => input("Name", "name", { required: true, ...more });

export const area = (label: string, name: string, more: Partial<HTMLTextAreaElement> = {}): HTMLElement =>
  field(label, set(h("textarea"), { name, rows: 3, autocomplete: "off", spellcheck: false, ...more }));

/** `options` are values with their labels. */
export function select(label: string, name: string, options: (readonly [string, string])[], value = "", changed?: (value: string) => void): HTMLElement {
  const element = set(h("select", "", options.map(([key, text]) => set(h("option", "", text), { value: key, selected: key === value }))), { name });
  return field(label, set(element, { onchange: () => changed?.(element.value) }));
}

/** A form that shows its own refusals. `submit` gets its fields, and the name and value of the button. */
export function form(action: string, fields: Child, submit: (values: Record<string, string>, data: FormData) => Promise<unknown>): HTMLFormElement {
  const said = h("div", "said");
  const element = h("form", "", fields, action && h("button", "primary", action), said);
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (isBusy(element)) return;
    element.ariaBusy = "true";
    const data = new FormData(element, event.submitter);
    fill(said, await submit(Object.fromEntries(data) as Record<string, string>, data).then(() => "", problem));
    element.ariaBusy = null;
  };
  return element;
}

/** A form under a title, whose one-line fields lose the spaces that pasting leaves around them. */
export function formCard(title: string, action: string, fields: Child, submit: (values: Record<string, string>) => Promise<unknown>): HTMLElement {
  const element: HTMLFormElement = form(action, fields, (values) => {
    for (const { name } of element.querySelectorAll("input")) if (values[name]) values[name] = values[name].trim();
    return submit(values);
  });
  return h("section", "card", h("h2", "", title), element);
}

const ROW = 26;
// Browsers cap an element's height at about 17 million pixels.
const MOST_HEIGHT = 8_000_000;

/** A list that has elements only for the rows in view. With `follows`, it stays at its end until the user scrolls up. */
export function virtualList(label: string, row: (index: number) => HTMLElement, follows: boolean): { element: HTMLElement; show: (count: number) => void } {
  const rows = h("div", "rows");
  const space = h("div", "space", rows);
  const element = set(h("div", "virtual", space), { tabIndex: 0, role: "region", ariaLabel: label });
  let [total, drawnFrom, atEnd] = [0, 0, follows];
  const draw = (): void => {
    const [fits, range] = [Math.ceil(innerHeight / ROW), element.scrollHeight - element.clientHeight];
    const top = range > 0 ? (element.scrollTop / range) * (total * ROW - element.clientHeight) : 0;
    const first = Math.max(0, Math.floor(top / ROW));
    const focused = [...rows.children].findIndex((child) => child === document.activeElement);
    rows.style.top = `${element.scrollTop - (top % ROW)}px`;
    fill(rows, Array.from({ length: Math.min(fits, total - first) }, (_, i) => row(first + i)));
    if (focused >= 0) ((rows.children[drawnFrom + focused - first] ?? element) as HTMLElement).focus({ preventScroll: true });
    drawnFrom = first;
  };
  element.onscroll = () => {
    atEnd = follows && element.scrollTop + element.clientHeight >= element.scrollHeight - ROW;
    draw();
  };
  const show = (count: number): void => {
    space.style.height = `${Math.min(MOST_HEIGHT, (total = count) * ROW)}px`;
    if (atEnd) element.scrollTop = element.scrollHeight;
    draw();
  };
  return { element, show };
}
