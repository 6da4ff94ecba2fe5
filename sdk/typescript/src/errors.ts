/** More about a failure. `hint` names the fix. */
export interface HostErrorData {
  hint?: string;
  /** Another try could only repeat it, or a person chose it, so neither a step, a slot nor the run makes one. */
  final?: boolean;
  /** For an input that a workflow's schema refuses: where it does not fit, as JSON Pointers. */
  violations?: { path: string; message: string }[];
  [key: string]: unknown;
}

const BRAND = Symbol.for("trestle.error.v1");

/** The failure of an SDK call. Left uncaught, its code becomes the run's. */
export class HostError extends Error {
  override readonly name = "HostError";
  readonly code: string;
  readonly data: HostErrorData | undefined;

  constructor(code: string, message: string, data?: HostErrorData) {
    super(message);
    this.code = code;
    this.data = data;
  }

  // The host and each entry of the SDK have a copy of this class, and their errors must pass for each other's.
  static {
    Object.defineProperty(this.prototype, BRAND, { value: true });
    const isCopy = (value: unknown): boolean => typeof value === "object" && value !== null && BRAND in value;
    const { prototype } = this;
    Object.defineProperty(this, Symbol.hasInstance, {
      value(this: { prototype: object }, value: unknown): boolean {
        return this.prototype === prototype ? isCopy(value) : Object.prototype.isPrototypeOf.call(this.prototype, value as object);
      },
    });
  }
}

/** Why the signal of a try aborts once that has failed or timed out. */
export function tryEnded(): HostError {
  return new HostError("TRY_ENDED", "the try has failed or timed out");
}

/** The codes of errors that a program should not catch and carry on from. */
export const RUN_FATAL_CODES: ReadonlySet<string> = new Set(["BUDGET_EXCEEDED", "CANCELLED"]);

/** Whether `error` means that the whole run must stop. */
export function isRunFatal(error: unknown): boolean {
  if (typeof error !== "object" || error === null) return false;
  const { fatal, code } = error as { fatal?: unknown; code?: unknown };
  return fatal === true || (typeof code === "string" && RUN_FATAL_CODES.has(code));
}

/** Whether `error` ends the tries of a step, a slot and the run. Unlike a fatal one, it may leave the rest of a `parallel()` to go on. */
export function isFinal(error: unknown): boolean {
  return isRunFatal(error) || (error instanceof HostError && error.data?.final === true);
}
