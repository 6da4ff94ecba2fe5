// Elements are made only here, and a string only ever becomes a text node.

export type Child = Node | string | number | false | null | undefined | readonly Child[];

function flatten(children: readonly Child[]): (Node | string)[] {
  return children.flatMap((child) => {
    if (child instanceof Node) return [child];
    if (typeof child === "string" || typeof child === "number") return [String(child)];
    return child ? flatten(child) : [];
  });
}

/** Replaces what an element holds. */
export function fill<E extends Element>(element: E, ...children: Child[]): E {
  element.replaceChildren(...flatten(children));
  return element;
}

// A control is known by what it says and where it leads, so that Enter never does something else.
const identity = (control: Element): string => (control.matches("a, button") ? `${control.textContent} ${control.getAttribute("href")}` : control.tagName);

/** Like `fill`, but the keyboard's focus passes to the same control of the new content. */
export function refill<E extends Element>(element: E, ...children: Child[]): E {
  const focused = document.activeElement;
  if (!focused || !element.contains(focused)) return fill(element, children);
  const alike = (): HTMLElement[] => [...element.querySelectorAll<HTMLElement>(focused.tagName)].filter((one) => identity(one) === identity(focused));
  const place = alike().findIndex((one) => one === focused);
  fill(element, children);
  alike()[place]?.focus({ preventScroll: true });
  return element;
}

/** Makes an element with classes and children. */
export function h<Tag extends keyof HTMLElementTagNameMap>(tag: Tag, className = "", ...children: Child[]): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  if (className) element.className = className;
  return fill(element, children);
}

/** Sets an element's properties. */
export const set = <E extends HTMLElement>(element: E, properties: Partial<E>): E => Object.assign(element, properties);

/** The address of a page. */
export function address(parts: string[], query: Record<string, string> = {}): string {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${parts.map(encodeURIComponent).join("/")}${given && "?"}${given}`;
}

export const link = (parts: string[], ...children: Child[]): HTMLAnchorElement => set(h("a", "", children), { href: address(parts) });

/** What a page is given. */
export interface Route {
  parts: string[];
  query: URLSearchParams;
  /** Ends when the user leaves the page. */
  signal: AbortSignal;
  /** Draws the page anew. */
  reload: () => void;
}

/** Resolves after a time, or as soon as the signal ends. */
export function delay(ms: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const end = (): void => {
      signal.removeEventListener("abort", end);
      resolve();
    };
    signal.addEventListener("abort", end);
    setTimeout(end, ms);
  });
}

/** Says why the page is behind, while any poll fails. */
export const outage = set(h("div", "outage"), { role: "status" });
const failures = new Map<unknown, string>();

/** Repeats some work while the page is in view. A failure waits for the next round. */
export function poll(signal: AbortSignal, ms: number, work: () => Promise<unknown>): void {
  const settle = (error?: unknown): void => {
    if (error instanceof Error && !signal.aborted) failures.set(work, error.message);
    else if (!failures.delete(work)) return;
    const [why] = failures.values();
    fill(outage, why && `This page may be out of date: ${why}`);
  };
  signal.addEventListener("abort", settle);
  void (async () => {
    for (;;) {
      await delay(ms, signal);
      if (signal.aborted) return;
      if (!document.hidden) await work().then(() => settle(), settle);
    }
  })();
}

/** An element that is drawn again only when its data has changed, so that selections last. */
export function region<Data>(draw: (data: Data) => Child): { element: HTMLElement; show: (data: Data) => void } {
  const element = h("div");
  let shown: string | undefined;
  const show = (data: Data): void => {
    const text = JSON.stringify(data);
    if (text !== shown) refill(element, draw(data));
    shown = text;
  };
  return { element, show };
}
