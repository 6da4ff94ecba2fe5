import type { TokenSource } from "./token.js";
import type { Channel, RunStatus } from "./types.js";

export type { TokenSource };

/** Milliseconds, or text such as "90s" or "1h30m". */
export type Duration = number | string;

export interface ClientOptions {
  /** The server's address. The default is TRESTLE_URL. */
  url?: string;
  /** The default is TRESTLE_TOKEN. A function is called at first, and again when its token is refused. */
  token?: TokenSource;
  /** How long a call keeps trying while the server is away or busy. The default is a minute. */
  retryFor?: Duration;
  /** Stands in for the global fetch, as for a proxy or a private certificate authority. */
  fetch?: typeof fetch;
}

export interface CallOptions {
  /** Ends the call with the signal's reason. A run that has started goes on. */
  signal?: AbortSignal;
}

export interface SendOptions extends CallOptions {
  /** The same ID again gives the first run. The default is a random one, which covers the client's own retries. */
  requestId?: string;
  /** The text of a model script, which answers in place of the model. */
  modelScript?: string;
}

export interface StartOptions extends SendOptions {
  environment?: string;
  /** The default is the environment's release. */
  version?: number;
  tags?: Record<string, string>;
  /** From -100 to 100. */
  priority?: number;
}

export interface EventsOptions extends CallOptions {
  /** Begin after the event with this cursor. */
  after?: number;
  /** The default is lifecycle, phase and output. */
  channels?: readonly Channel[];
  /** False stops at the newest event, in place of the run's end. */
  follow?: boolean;
}

export interface SteerOptions extends CallOptions {
  /** The agent's name, ID or path. The default is the only one at work. */
  agent?: string;
  requestId?: string;
}

export interface ListOptions extends CallOptions {
  /** How many to fetch at once: 50 by default, and at most 1,000. */
  pageSize?: number;
}

export interface RunFilter extends ListOptions {
  workflow?: string;
  status?: RunStatus;
  environment?: string;
  /** A run must have all of them. */
  tags?: Record<string, string>;
  since?: Date;
  until?: Date;
  errorCode?: string;
  /** Only runs that have not ended. */
  open?: boolean;
  /** Only failed runs that have no retry yet. */
  retryable?: boolean;
  parentRunId?: string;
  conversationId?: string;
}

export interface QuestionFilter extends CallOptions {
  /** Only the questions of this run and its children. */
  runId?: string;
}

export interface ArtifactFilter extends ListOptions {
  runId?: string;
  workflow?: string;
  name?: string;
}

export interface LinkOptions extends CallOptions {
  /** From a second to 7 days. The default is the server's. */
  expiresIn?: Duration;
}

export interface ConversationOptions extends CallOptions {
  environment?: string;
  version?: number;
  /** What hooks and tools get as info, such as who the user is. */
  info?: unknown;
}

export interface ConversationFilter extends ListOptions {
  workflow?: string;
}

export type ClientTokenOptions = CallOptions &
  ({ runId: string; conversationId?: undefined } | { conversationId: string; runId?: undefined }) & {
    /** From a second to a day. The default is 15 minutes. */
    expiresIn?: Duration;
    /** Shows tools' arguments and results too. */
    showTools?: boolean;
  };
