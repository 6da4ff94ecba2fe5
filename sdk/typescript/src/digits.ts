// Remembers the digits of numbers that JavaScript rounds, so that they can be written as they came.

export type Holder = Record<string | number, unknown>;

// For each object or array from fromJson, the text of those of its numbers that a double
// cannot hold. It is a global, since the host and each entry of the SDK have a copy of this module.
const EXACT = Symbol.for("trestle.numbers.v1");
export const exactNumbers = ((globalThis as { [EXACT]?: WeakMap<object, Map<string | number, string>> })[EXACT] ??= new WeakMap());

// Spelled out, as V8 finds that many times faster than {16}.
const SIXTEEN_DIGITS = new RegExp("[\\d.]".repeat(16));
const hasLongNumber = (text: string): boolean => SIXTEEN_DIGITS.test(text) || /[eE][+-]?\d{3}/.test(text);

/** Whether JavaScript would write `value` as that very text, so that none of its numbers was rounded. */
function isWrittenAs(value: unknown, json: string): boolean {
  try {
    return JSON.stringify(value) === json;
  } catch {
    return false; // It is too deep.
  }
}

/** Notes the numbers of valid JSON text that were rounded on their way into `root`. */
export function noteExactNumbers(json: string, root: unknown): void {
  if (!hasLongNumber(json) || isWrittenAs(root, json)) return;
  const number = /-?\d[\d.eE+-]*/y;
  // The key is undefined in an object until its string has been read.
  type Place = { holder: unknown; key: string | number | undefined };
  const outer: Place[] = [];
  let place: Place = { holder: { "": root }, key: "" };
  for (let i = 0; i < json.length; i++) {
    const char = json.charAt(i);
    const { holder, key = "" } = place;
    if (char === '"') {
      const start = i;
      for (i++; json[i] !== '"'; i++) if (json[i] === "\\") i++;
      place.key ??= JSON.parse(json.slice(start, i + 1)) as string;
    } else if (char === "{" || char === "[") {
      outer.push(place);
      place = { holder: (holder as Holder | null | undefined)?.[key], key: char === "[" ? 0 : undefined };
    } else if (char === "}" || char === "]") {
      place = outer.pop() ?? place;
    } else if (char === ",") {
      place.key = typeof key === "number" ? key + 1 : undefined;
    } else if (char === "-" || (char >= "0" && char <= "9")) {
      number.lastIndex = i;
      const text = number.exec(json)?.[0] ?? char;
      i += text.length - 1;
      // With a key that occurs twice, the holder may be of the other value.
      if (typeof holder !== "object" || holder === null || !hasLongNumber(text) || String(Number(text)) === text) continue;
      exactNumbers.set(holder, (exactNumbers.get(holder) ?? new Map<string | number, string>()).set(key, text));
    }
  }
}

/** Has the numbers of `copy`, such as a validator's result, keep the digits that they have in the same places of `original`. */
export function keepDigits(original: unknown, copy: unknown): void {
  const seen = new Set<object>();
  const pairs = [[original, copy]];
  for (let pair = pairs.pop(); pair; pair = pairs.pop()) {
    const [from, to] = pair;
    if (from === to || typeof from !== "object" || typeof to !== "object" || !from || !to || seen.has(to) || ArrayBuffer.isView(to)) continue;
    seen.add(to);
    const exact = exactNumbers.get(from);
    if (exact && !exactNumbers.has(to)) exactNumbers.set(to, exact);
    for (const [key, member] of Object.entries(to)) if (typeof member === "object") pairs.push([(from as Holder)[key], member]);
  }
}

/** Has `answer.value` keep the digits of `request.input`, if it is that same number. */
export function keepDigitsOfInput(request: { input?: unknown }, answer: object): void {
  const exact = exactNumbers.get(request)?.get("input");
  if (exact !== undefined) exactNumbers.set(answer, new Map([["value", exact]]));
}
