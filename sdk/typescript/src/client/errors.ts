import { Code, ConnectError } from "@connectrpc/connect";
import { ErrorSchema } from "./gen/trestle/api/v1/error_pb.js";
import type { Run } from "./types.js";

interface Failure {
  code: string;
  message: string;
  hint?: string;
  violations?: { path: string; message: string }[];
}

/** Why a call failed. */
export class TrestleError extends Error {
  override name = "TrestleError";
  /** Stable, such as "NOT_FOUND". */
  readonly code: string;
  /** What to do next. It is empty where that is not known. */
  readonly hint: string;
  /** Where a value does not fit its schema. Each path is a JSON Pointer. */
  readonly violations: { path: string; message: string }[];
  /** The request ID that was sent, if the call has one. The same call with it is safe. */
  requestId?: string;
  /** The run that was being waited for. Unless this is a RunError, it goes on. */
  runId?: string;

  constructor({ code, message, hint = "", violations = [] }: Failure, options?: { cause?: unknown }) {
    super(message, options);
    this.code = code;
    this.hint = hint;
    this.violations = violations.map(({ path, message }) => ({ path, message }));
  }
}

/** A run has failed or was cancelled. The code is the run's own. */
export class RunError extends TrestleError {
  override name = "RunError";
  readonly run: Run;

  constructor(run: Run) {
    // A client token sees no error's text.
    const message = run.error?.message || `run ${run.id} ${run.status === "failed" ? "failed" : "was cancelled"}`;
    super({ ...run.error, code: run.error?.code || run.status.toUpperCase(), message });
    this.run = run;
    this.runId = run.id;
  }
}

/** Refuses an argument before anything is sent. */
export function invalid(message: string, hint: string): TrestleError {
  return new TrestleError({ code: "VALIDATION", message, hint });
}

/** The failure of a call that may have taken effect, and cannot be repeated to find out. */
export function outcomeUnknown(question: string, hint: string, cause: TrestleError): TrestleError {
  return new TrestleError({ code: "OUTCOME_UNKNOWN", message: `${cause.message}, so it is not known ${question}`, hint }, { cause });
}

/** Adds to an error what its caller needs to go on. A signal's timeout has no room for that, so it becomes one of ours. */
export function withIds(error: unknown, signal: AbortSignal | undefined, ids: Pick<TrestleError, "runId" | "requestId">): unknown {
  if (error instanceof Error && error === signal?.reason && error.name === "TimeoutError") {
    const [message, hint] = ids.runId
      ? [`run ${ids.runId} has not ended in time`, "it goes on; wait again, or cancel it"]
      : ["the server has not answered in time", "try again with this error's requestId"];
    return Object.assign(new TrestleError({ code: "WAIT_TIMEOUT", message, hint }, { cause: error }), ids);
  }
  return error instanceof TrestleError ? Object.assign(error, ids) : error;
}

/** Our codes for failures that come from a proxy or from Connect itself, and so have none. Any other is UNAVAILABLE. */
const CODES: Partial<Record<Code, string>> = {
  [Code.InvalidArgument]: "VALIDATION",
  [Code.Unauthenticated]: "UNAUTHORIZED",
  [Code.PermissionDenied]: "FORBIDDEN",
  [Code.Unimplemented]: "UNSUPPORTED",
  [Code.ResourceExhausted]: "LIMIT_EXCEEDED",
  [Code.Internal]: "INTERNAL",
};

/** The errors that led to `error`, from the outermost. */
export function causesOf(error: unknown): (Error & { code?: unknown })[] {
  const causes: Error[] = [];
  for (let cause = error; cause instanceof Error && !causes.includes(cause); cause = cause.cause) causes.push(cause);
  return causes;
}

/** Puts the failure of a call to the server at `url` in our terms. */
export function fromConnect(error: ConnectError, url: string): TrestleError {
  const [detail] = error.findDetails(ErrorSchema);
  if (detail) return new TrestleError(detail);
  const { rawMessage } = error;
  if (rawMessage.startsWith("serialize binary:")) return invalid(rawMessage, "check the types of the arguments");
  const wasCut = rawMessage === "protocol error: incomplete envelope";
  const code = (wasCut ? undefined : CODES[error.code]) ?? "UNAVAILABLE";
  const reason = causesOf(error.cause).at(-1)?.message || rawMessage;
  const hint = "check the URL, that the server is up to date and running, and in a browser that it allows this page's origin";
  return new TrestleError({ code, message: `the call to ${url} failed: ${reason}`, hint }, { cause: error });
}

/** Whether the server refused a call with this code. */
export function wasRefused(error: unknown, code: string): boolean {
  return error instanceof ConnectError && error.findDetails(ErrorSchema)[0]?.code === code;
}
