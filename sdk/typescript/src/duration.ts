const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** The longest wait. */
export const YEAR_MS = 365 * 86_400_000;

/** Reads a duration such as "1.5h". A capital M is refused, as it may mean months. */
export function milliseconds(duration: string): number | undefined {
  const [, count, unit = ""] = /^(\d+(?:\.\d+)?)\s*(ms|MS|m|[shdSHD])$/.exec(duration.trim()) ?? [];
  const size = UNITS[unit.toLowerCase()];
  return size === undefined ? undefined : Number(count) * size;
}
