import { h, set } from "./dom.js";
import { duration } from "./format.js";
import type { Agent, Line, Span, Story } from "./story.js";
import { virtualList } from "./widgets.js";

/** Something that draws the story as it stands. `now` is the run's end, or the present. */
export interface Panel {
  element: HTMLElement;
  draw: (now: number) => void;
}

/** A row for each span, under the one that encloses it, so that parallel work lies side by side. */
export function timeline(story: Story, choose: (agent: Agent) => void): Panel {
  let [rows, end] = [[] as [Span, number][], 0];
  const share = (ms: number): string => `${(100 * ms) / Math.max(1, end - story.first)}%`;
  const list = virtualList(
    "Timeline",
    (index) => {
      const [span, depth] = rows[index] as [Span, number];
      const { agent, start } = span;
      const length = (span.end ?? end) - start;
      const [label, bar] = [h("span", "label", h("i", `dot ${span.state}`), span.label, span.resumed && h("span", "badge", "resumed")), h("i", `bar ${span.kind} ${span.state}`)];
      label.style.paddingLeft = `${Math.min(depth, 12) * 0.9}rem`;
      Object.assign(bar.style, { left: share(start - story.first), width: share(length) });
      const row = set(h(agent ? "button" : "div", `span ${span.kind}`, label, h("span", "track", bar), h("span", "quiet", span.kind !== "note" && duration(length))), { title: `${span.label}: ${span.state}` });
      // A live row may be replaced between a press and its release.
      if (agent) row.onpointerdown = row.onclick = () => choose(agent);
      return row;
    },
    false,
  );
  const none = h("p", "empty", "No phase, agent or wait is recorded. The log has the run's notices.");
  const flatten = (spans: Span[], depth: number): void => {
    for (const span of spans) {
      rows.push([span, depth]);
      flatten(span.children, depth + 1);
    }
  };
  const draw = (now: number): void => {
    [rows, end] = [[], now];
    flatten(story.spans, 0);
    list.element.hidden = !(none.hidden = rows.length > 0);
    list.show(rows.length);
  };
  return { element: h("div", "", none, list.element), draw };
}

/** What the program printed, and the run's notices. */
export function logPanel(label: string, lines: Line[], whenEmpty: string): Panel {
  const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
  const row = (index: number): HTMLElement => {
    const line = lines[index];
    return h("div", `line ${line?.tone ?? ""}`, h("span", "quiet", clock.format(line?.time)), line?.text);
  };
  const [list, none] = [virtualList(label, row, true), h("p", "empty", whenEmpty)];
  let shown = -1;
  const draw = (): void => {
    list.element.hidden = !(none.hidden = lines.length > 0);
    if (shown !== lines.length && list.element.offsetParent) list.show((shown = lines.length));
  };
  return { element: h("div", "log", none, list.element), draw };
}
