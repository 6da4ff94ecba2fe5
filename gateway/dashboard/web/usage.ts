import { call } from "./api.js";
import { address, h, link, set, type Child, type Route } from "./dom.js";
import { cost, count, duration, tokens } from "./format.js";
import type { UsageSum as Sum } from "./types.js";
import { folded, heading, select, table } from "./widgets.js";

type Measure = readonly [name: string, size: (sum: Sum) => number, text: (sum: Sum) => string];

const RUNS: Measure = ["Runs", (sum) => Number(sum.runs ?? 0), (sum) => count(sum.runs)];
const MEASURES: Measure[] = [
  RUNS,
  ["Tokens", (sum) => tokens(sum.usage), (sum) => count(tokens(sum.usage))],
  ["Cost", (sum) => Number(sum.usage?.costUsd ?? 0), (sum) => cost(sum.usage)],
  ["Compute", (sum) => Number(sum.computeSeconds ?? 0), (sum) => duration(1000 * Number(sum.computeSeconds ?? 0))],
];

function chart(days: Sum[], [name, size, text]: Measure): HTMLElement {
  const most = days.reduce((a, b) => (size(b) > size(a) ? b : a), {});
  const bars = days.map((day) => {
    const bar = h("div");
    bar.style.height = `${(100 * size(day)) / (size(most) || 1)}%`;
    return set(h("div", "", bar), { title: `${day.name ?? ""}: ${text(day)}` });
  });
  return h(
    "figure",
    "card",
    h("figcaption", "quiet", `${name} by day, in UTC. The most is ${text(most)}.`),
    set(h("div", "chart", bars), { role: "img", ariaLabel: `${name} by day; the table below has the figures` }),
    h("div", "row quiet", days[0]?.name, h("span", "end", days.at(-1)?.name)),
  );
}

export async function usagePage({ parts, query, signal }: Route): Promise<Child> {
  const { days = "14", of = "Runs" } = Object.fromEntries(query);
  const sums = await call("runner.Usage/GetUsage", { days: Number(days) }, signal);
  const go = (name: string) => (value: string) => (location.hash = address(parts, { days, of, [name]: value }));
  const byDay = (sums.days ?? []).toSorted((a, b) => (a.name ?? "").localeCompare(b.name ?? ""));
  const list = (title: string, rows: Sum[] | undefined, name: (name: string) => Child): HTMLElement =>
    table([title, ...MEASURES.map(([name]) => name)], rows, (sum) => [name(sum.name ?? ""), ...MEASURES.map(([, , text]) => text(sum))], "Nothing has run in these days.");
  return [
    heading("Usage"),
    h("div", "row filters", select("Days", "days", ["7", "14", "30", "90"].map((n) => [n, n]), days, go("days")), select("Chart", "of", MEASURES.map(([name]) => [name, name]), of, go("of"))),
    h("dl", "facts card", MEASURES.map(([name, , text]) => h("div", "", h("dt", "", name), h("dd", "", text(sums.total ?? {}))))),
    chart(byDay, MEASURES.find(([name]) => name === of) ?? RUNS),
    folded("By day", () => list("Day", byDay, (name) => name)),
    h("h2", "", "By workflow"),
    list("Workflow", sums.workflows, (name) => link(["workflows", name], name)),
  ];
}
