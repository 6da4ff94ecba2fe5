const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** The longest wait. */
export const YEAR_MS = 365 * 86_400_000;

const PART = /(\d+(?:\.\d+)?)\s*(ms|MS|m|[shdSHD])\s*/gy;

/** Reads a duration such as "1.5h" or "1h30m". A capital M is refused, as it may mean months. */
export function milliseconds(duration: string): number | undefined {
  const text = duration.trim();
  let [read, total] = [0, 0];
  for (const [part, count, unit = ""] of text.matchAll(PART)) {
    read += part.length;
    total += Number(count) * (UNITS[unit.toLowerCase()] ?? NaN);
  }
  return read > 0 && read === text.length ? total : undefined;
}
