import { h, set } from "./dom.js";
import type { Run, Usage } from "./types.js";

/** Turns RUN_STATUS_AWAITING_INPUT into "awaiting input". */
export const words = (name = ""): string => name.replace(/^(RUN_STATUS|ROLE|PRESET|SESSION_KIND)_/, "").replaceAll("_", " ").toLowerCase();

export const count = (n: string | number = 0): string => Number(n).toLocaleString();

export function duration(ms: number): string {
  if (ms < 1000) return `${Math.round(Math.max(0, ms))} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  if (ms < 3_600_000) return `${Math.floor(ms / 60_000)} min ${Math.floor(ms / 1000) % 60} s`;
  return ms < 172_800_000 ? `${(ms / 3_600_000).toFixed(1)} h` : `${(ms / 86_400_000).toFixed(1)} days`;
}

export const took = ({ startTime, endTime }: Run): string => (startTime && endTime ? duration(Date.parse(endTime) - Date.parse(startTime)) : "");

export function bytes(size: string | number = 0): string {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, Number(size))) / 3));
  return `${(Number(size) / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power] ?? ""}`;
}

export const tokens = (usage: Usage = {}): number => Number(usage.inputTokens ?? 0) + Number(usage.outputTokens ?? 0);

export function cost({ costUsd, unpricedCalls }: Usage = {}): string {
  const usd = Number(costUsd ?? 0);
  if (unpricedCalls && usd === 0) return "no price";
  return `${unpricedCalls ? "over " : ""}$${usd.toFixed(usd > 0 && usd < 1 ? 4 : 2)}`;
}

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const time = (at?: string): HTMLElement | string => (at ? set(h("time", "", clock.format(new Date(at))), { dateTime: at, title: at }) : "");

/** Tells the base from an environment that has its name. */
export function environmentLabel(name?: string): string {
  if (!name) return "base";
  return name.toLowerCase() === "base" ? `${name} (environment)` : name;
}

/** Parses JSON that is only to be printed again: `JSON.stringify` then writes each number as it was. */
export function parseKeepingDigits(json: string): unknown {
  const native = JSON as JSON & { rawJSON(text?: string): unknown }; // TypeScript does not declare it yet.
  return JSON.parse(json, (_key, value: unknown, context?: { source: string }) => (typeof value === "number" ? native.rawJSON(context?.source) : value));
}

/** Spreads JSON over lines, token by token, so that long numbers keep their digits. A lone string is shown as it reads. */
export function pretty(json: string): string {
  if (/^"[^]*"$/.test(json)) return JSON.parse(json) as string;
  if (json.length > 1 << 20) return json;
  let depth = 0;
  const line = (change: number): string => "\n" + "  ".repeat(Math.min(40, Math.max(0, (depth += change))));
  return json.replace(/"(?:[^"\\]|\\.)*"|\{\}|\[\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return token + line(1);
    if (token === "}" || token === "]") return line(-1) + token;
    if (token === "," || token === ":") return token + (token === "," ? line(0) : " ");
    return token.trim();
  });
}
