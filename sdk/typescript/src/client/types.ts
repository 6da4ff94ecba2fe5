// The types of what the client gives. They follow from the API's messages, by the rules of plain().

import type { Message } from "@bufbuild/protobuf";
import type { Duration, Timestamp } from "@bufbuild/protobuf/wkt";
import type * as artifact from "./gen/trestle/artifact/v1/artifact_pb.js";
import type * as client from "./gen/trestle/runner/v1/client_pb.js";
import type * as event from "./gen/trestle/runner/v1/event_pb.js";
import type * as gate from "./gen/trestle/runner/v1/gate_pb.js";
import type * as run from "./gen/trestle/runner/v1/run_pb.js";
import type * as session from "./gen/trestle/runner/v1/session_pb.js";
import type * as status from "./gen/trestle/runner/v1/status_pb.js";
import type * as steer from "./gen/trestle/runner/v1/steer_pb.js";

/** Where a run stands. Completed, failed and cancelled are final. */
export type RunStatus = Lowercase<Exclude<keyof typeof status.RunStatus, "UNSPECIFIED">>;

/** A group of event types. */
export type Channel = Lowercase<Exclude<keyof typeof event.Channel, "UNSPECIFIED">>;

type PlainNumber<V extends number> = `${number}` extends `${V}` ? number : V extends status.RunStatus ? RunStatus : V extends event.Channel ? Channel : string;

type PlainValue<V> = V extends Timestamp
  ? Date
  : V extends Duration | bigint
    ? number
    : V extends number
      ? PlainNumber<V>
      : V extends Message
        ? Plain<V>
        : V extends (infer Item)[]
          ? PlainValue<Item>[]
          : V;

type PlainName<K> = K extends keyof Message ? never : K extends "sessionId" ? "conversationId" : K extends "partialJson" ? K : K extends `${infer Name}Json` ? Name : K;

/** A message as plain values. */
export type Plain<M> = { [K in keyof M as PlainName<K>]: K extends "partialJson" ? string : K extends `${string}Json` ? unknown : PlainValue<M[K]> };

/** One execution of a workflow, or one turn of a conversation. */
export interface Run<Output = unknown> extends Plain<run.Run> {
  /** What it returned, once it has completed. Lists of runs leave it out. */
  output: Output | undefined;
}

/** How a question is to be answered. */
export interface QuestionForm {
  kind: "text" | "choice" | "multiselect";
  options?: string[];
  allowOther?: boolean;
  [setting: string]: unknown;
}

/** A question that a run waits to have answered. */
export interface Question extends Plain<gate.Gate> {
  input: QuestionForm;
}

/** A stored conversation with a declarative workflow. */
export type Conversation = Plain<session.Session>;

/** A file that a run has published. */
export type Artifact = Plain<artifact.Artifact>;

/** A token for one run or one conversation. */
export type ClientToken = Required<Plain<client.CreateClientTokenResponse>>;

/** Says which agent will read a message. */
export type Receipt = Plain<steer.SteerRunResponse>;

/** Lets whoever holds it read one artifact, with a plain GET. */
export interface Link {
  url: string;
  expireTime: Date;
}

type SnakeCase<S> = S extends `${infer First}${infer Rest}` ? `${First extends Lowercase<First> ? First : `_${Lowercase<First>}`}${SnakeCase<Rest>}` : S;

type EventKind<K> = K extends { case: string; value: Message } ? { type: SnakeCase<K["case"]>; data: Plain<K["value"]> } : never;

/** One entry of a run's log. Its `type` decides what `data` holds. */
export type RunEvent = Plain<Omit<event.Event, "kind">> & EventKind<event.Event["kind"]>;
