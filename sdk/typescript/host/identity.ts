// The journal knows a value by what JSON.stringify makes of it. Stored keys are hashes
// of that text, so it must stay the same whatever toJson learns to write.

// The identity shares a line with the JSON, and no call was ever taken with a longer one.
const MAX_LENGTH = 25 << 20;

/** The identityJson of a value that was written as `json`, or undefined if that can serve. */
export function identityOf(value: unknown, json: string): string | undefined {
  try {
    const identity = JSON.stringify(value) as string | undefined;
    return identity === undefined || identity === json || identity.length > MAX_LENGTH ? undefined : identity;
  } catch {
    return undefined; // It holds a bigint, or is too deep.
  }
}
