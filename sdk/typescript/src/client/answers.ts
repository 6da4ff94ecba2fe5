/** What the program got. Text gives `value`, a choice `value` and `isOther`, and a multiselect `values` and perhaps `other`. */
export interface Answer {
  value?: string;
  isOther?: boolean;
  values?: string[];
  other?: string;
}

/** Whether the server would have stored `given` as `stored`. It takes an option in any letter case. */
export function isSameAnswer(given: string | readonly string[], stored: Answer): boolean {
  if (stored.values === undefined && stored.isOther !== false) return given === stored.value;
  const canonical = (values: readonly (string | undefined)[]): string =>
    JSON.stringify([...new Set(values.map((value) => value?.trim().toLowerCase()))].filter(Boolean).sort());
  return canonical([given].flat()) === canonical([stored.value, stored.other, ...(stored.values ?? [])]);
}
