// The client for applications that call workflows. It needs only fetch, so it runs in Node and in browsers.

export { RunError, TrestleError } from "./errors.js";
export type { Listing, Page } from "./listing.js";
export type * from "./options.js";
export { Trestle } from "./trestle.js";
export type { Artifact, Channel, ClientToken, Conversation, Link, Question, QuestionForm, Receipt, Run, RunEvent, RunStatus } from "./types.js";
export type { Answer } from "./answers.js";
