import { fill, h, refill, set, type Child } from "./dom.js";
import { cost, count, pretty, tokens } from "./format.js";
import type { Agent, Said, Story } from "./story.js";
import type { Panel } from "./timeline.js";
import { block, button, folded } from "./widgets.js";

const PAGE = 200;

function diff(text: string): HTMLElement {
  const tone = (line: string): string => (/^(@@|\+\+\+ |--- )/.test(line) ? "quiet" : ({ "+": "added", "-": "removed" }[line.charAt(0)] ?? ""));
  return h("pre", "diff", text.trimEnd().split("\n").map((line) => h("div", tone(line), line || " ")));
}

function toolCall(said: Said, tool: NonNullable<Said["tool"]>): Child {
  const { name, input = "", summary, error, state } = tool;
  const title = [h("i", `dot ${tool.span?.state ?? state}`), h("strong", "", name), " ", h("span", "quiet", summary ?? input.slice(0, 200))];
  const arguments_ = (): string => (input.startsWith("{") ? pretty(input) : input);
  return [
    folded(title, () => [block(arguments_()), said.text && block(said.text)]),
    tool.diff && diff(tool.diff),
    state === "running" && said.text && block(said.text.slice(-2000)),
    error && h("p", "problem", error.message),
  ];
}

function content(said: Said): Child {
  if (said.tool) return toolCall(said, said.tool);
  return said.kind === "reasoning" ? folded("Reasoning", () => h("p", "text quiet", said.text)) : h("p", "text", said.text);
}

function spending({ usage }: Agent): string {
  const sum = (part: (one: Agent["usage"][number]) => number): number => usage.reduce((total, one) => total + part(one), 0);
  const total = { costUsd: sum((one) => Number(one.costUsd ?? 0)), ...(usage.some((one) => one.unpricedCalls) && { unpricedCalls: "1" }) };
  return `${count(usage.length)} model ${usage.length === 1 ? "call" : "calls"}${sum(tokens) ? ` · ${count(sum(tokens))} tokens · ${cost(total)}` : ""}`;
}

/** One agent's conversation: the first, until another is chosen. */
export function conversation(story: Story): Panel & { choose: (agent: Agent) => void } {
  const [picker, spent, parts] = [set(h("select"), { ariaLabel: "Agent" }), h("span", "quiet"), h("div")];
  const earlier = button("Show earlier", () => {
    most += PAGE;
    draw();
  });
  const scroller = set(h("div", "conversation", earlier, parts), { tabIndex: 0, role: "region", ariaLabel: "Conversation" });
  const element = h("section", "", h("div", "row", picker, spent), scroller);
  let [drawn, most] = [new Map<Said, [HTMLElement, number]>(), PAGE];
  let chosen: Agent | undefined;

  function draw(): void {
    const agents = [...story.agents.values()];
    for (const { id, label } of agents.slice(picker.length)) picker.append(set(h("option", "", label === id ? id : `${label} (${id})`), { value: id }));
    element.hidden = !(chosen ??= agents[0]);
    if (!chosen) return;
    picker.value = chosen.id;
    fill(spent, spending(chosen));
    earlier.hidden = chosen.said.length <= most;
    const atEnd = chosen.span.state === "running" && scroller.scrollTop + scroller.clientHeight >= scroller.scrollHeight - 30;
    const before = drawn;
    drawn = new Map();
    for (const said of chosen.said.slice(-most)) {
      const [part, changes] = before.get(said) ?? [h("div", `said ${said.kind}`), -1];
      if (changes !== said.changes) {
        const open = part.querySelector("details")?.open ?? false;
        set(refill(part, content(said)), { hidden: said.voided ?? false }).querySelector("details")?.toggleAttribute("open", open);
      }
      drawn.set(said, [part, said.changes]);
    }
    for (const [said, [part]] of before) if (!drawn.has(said)) part.remove();
    [...drawn.values()].forEach(([part], i) => parts.children[i] === part || parts.insertBefore(part, parts.children[i] ?? null));
    if (atEnd) scroller.scrollTop = scroller.scrollHeight;
  }

  const choose = (agent: Agent | undefined): void => {
    [chosen, most] = [agent, PAGE];
    draw();
  };
  picker.onchange = () => choose(story.agents.get(picker.value));
  return { element, draw, choose };
}
