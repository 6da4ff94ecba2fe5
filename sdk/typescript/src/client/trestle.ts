import { durationFromMs, timestampFromDate, type Duration } from "@bufbuild/protobuf/wkt";
import { createClient, type CallOptions as ConnectOptions, type Client } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import type { WorkflowInput, WorkflowOutput } from "../workflows.js";
import { isSameAnswer, type Answer } from "./answers.js";
import { addressOf, allow, jsonOf, millisecondsOf, newRequestId, numberOf } from "./arguments.js";
import { invalid, outcomeUnknown, RunError, wasRefused, withIds } from "./errors.js";
import { ArtifactSchema, ArtifactService, LinkSchema } from "./gen/trestle/artifact/v1/artifact_pb.js";
import { ClientService, CreateClientTokenResponseSchema } from "./gen/trestle/runner/v1/client_pb.js";
import { ChannelSchema, EventSchema } from "./gen/trestle/runner/v1/event_pb.js";
import { GateSchema, GateService, type Gate } from "./gen/trestle/runner/v1/gate_pb.js";
import { RunSchema, RunService } from "./gen/trestle/runner/v1/run_pb.js";
import { SessionSchema, SessionService } from "./gen/trestle/runner/v1/session_pb.js";
import { RunStatusSchema } from "./gen/trestle/runner/v1/status_pb.js";
import { SteerRunResponseSchema, SteerService } from "./gen/trestle/runner/v1/steer_pb.js";
import { Listing } from "./listing.js";
import type * as o from "./options.js";
import { parse, plain } from "./plain.js";
import { Tokens } from "./token.js";
import { Tries, type Connection } from "./tries.js";
import type { Artifact, ClientToken, Conversation, Link, Question, Receipt, Run, RunEvent, RunStatus } from "./types.js";

/** A run with no input gets null, so the input may be left out where null fits. */
type StartArguments<Slug> =
  null extends WorkflowInput<Slug> ? [input?: WorkflowInput<Slug>, options?: o.StartOptions] : [input: WorkflowInput<Slug>, options?: o.StartOptions];

type Send<T> = (options: ConnectOptions, tries: Tries) => Promise<T>;

const FINAL: RunStatus[] = ["completed", "failed", "cancelled"];

/** A client of one server. It holds no connection of its own, so there is nothing to close. */
export class Trestle {
  readonly #connection: Connection;
  readonly #runs: Client<typeof RunService>;
  readonly #gates: Client<typeof GateService>;
  readonly #sessions: Client<typeof SessionService>;
  readonly #artifacts: Client<typeof ArtifactService>;
  readonly #clients: Client<typeof ClientService>;
  readonly #steering: Client<typeof SteerService>;

  constructor(options: o.ClientOptions = {}) {
    allow("Trestle", options, "url", "token", "retryFor", "fetch");
    const env = (globalThis as { process?: { env?: Record<string, string | undefined> } }).process?.env;
    const url = addressOf(options.url ?? env?.TRESTLE_URL);
    // A client token that is undefined by mistake must not be made up for with the back end's own key.
    const token = "token" in options ? options.token : env?.TRESTLE_TOKEN;
    this.#connection = { url, tokens: new Tokens(token), retryForMs: millisecondsOf(options.retryFor ?? "1m") };
    const transport = createConnectTransport({ baseUrl: url, useBinaryFormat: true, fetch: options.fetch });
    this.#runs = createClient(RunService, transport);
    this.#gates = createClient(GateService, transport);
    this.#sessions = createClient(SessionService, transport);
    this.#artifacts = createClient(ArtifactService, transport);
    this.#clients = createClient(ClientService, transport);
    this.#steering = createClient(SteerService, transport);
  }

  /** Runs a workflow and gives its output. It throws a RunError if the run fails or is cancelled. */
  async run<Slug extends string>(workflow: Slug, ...rest: StartArguments<Slug>): Promise<WorkflowOutput<Slug>> {
    const { id } = await this.start(workflow, ...rest);
    return this.wait(id, { signal: rest[1]?.signal });
  }

  /** Starts a run, and gives it as soon as it is stored. */
  async start<Slug extends string>(workflow: Slug, ...[input, options = {}]: StartArguments<Slug>): Promise<Run<WorkflowOutput<Slug>>> {
    allow("a run", options, "environment", "version", "tags", "priority", "requestId", "modelScript", "signal");
    const { environment, version, tags, priority, modelScript } = options;
    const request = { workflow, inputJson: jsonOf("the input", input), environment, workflowVersion: version, tags, priority, modelScript };
    const { run } = await this.#callWithId(options, (requestId) => (call) => this.#runs.startRun({ ...request, requestId }, call));
    return plain(RunSchema, run) as Run<WorkflowOutput<Slug>>;
  }

  /** Waits for a run to end, and gives its output or throws as run() does. */
  async wait<Output = unknown>(run: string | Run<Output>, options: o.CallOptions = {}): Promise<Output> {
    allow("wait()", options, "signal");
    const id = idOf(run);
    let ended: Run;
    try {
      ended = await this.#call(options, async (call, tries) => {
        // A wait that breaks looks like a server that is away. A call that does not wait tells them apart.
        if (tries.hasFailed) {
          const now = plain(RunSchema, (await this.#runs.getRun({ id }, call)).run);
          if (FINAL.includes(now.status)) return now;
          tries.reached();
        }
        return plain(RunSchema, (await this.#runs.getRun({ id, wait: true }, call)).run);
      });
    } catch (error) {
      throw withIds(error, options.signal, { runId: id });
    }
    if (ended.status !== "completed") throw new RunError(ended);
    return ended.output as Output;
  }

  /** Reads a run as it stands, whether or not it has failed. */
  async getRun<Output = unknown>(run: string | Run<Output>, options: o.CallOptions = {}): Promise<Run<Output>> {
    allow("getRun()", options, "signal");
    const response = await this.#call(options, (call) => this.#runs.getRun({ id: idOf(run) }, call));
    return plain(RunSchema, response.run) as Run<Output>;
  }

  /** Lists runs, newest first, without their input and output. */
  listRuns(filter: o.RunFilter = {}): Listing<Run> {
    const names = ["workflow", "status", "environment", "tags", "since", "until", "errorCode", "open", "retryable", "parentRunId", "conversationId"] as const;
    allow("listRuns()", filter, ...names, "pageSize", "signal");
    const { signal, status, since, until, conversationId, ...same } = filter;
    const request = {
      ...same,
      sessionId: conversationId,
      status: status && numberOf("status", RunStatusSchema, status),
      since: since && timestampFromDate(since),
      until: until && timestampFromDate(until),
    };
    return new Listing(async (pageToken) => {
      const { runs, nextPageToken } = await this.#call({ signal }, (call) => this.#runs.listRuns({ ...request, pageToken }, call));
      return { items: runs.map((run) => plain(RunSchema, run)), nextPageToken };
    });
  }

  /** Tells a run to stop, and gives it as cancelling or cancelled. */
  async cancel(run: string | Run, options: o.CallOptions = {}): Promise<Run> {
    allow("cancel()", options, "signal");
    const id = idOf(run);
    return this.#call(options, async (call, tries) => {
      // A second cancel would end a parked run without its clean-up.
      if (tries.doubt) {
        const now = plain(RunSchema, (await this.#runs.getRun({ id }, call)).run);
        if (now.status === "cancelling" || now.status === "cancelled") return now;
      }
      return plain(RunSchema, (await this.#runs.cancelRun({ id }, call)).run);
    });
  }

  /** Gives a run's events in order until it ends. After a break it goes on with no gap or repeat. */
  async *events(run: string | Run, options: o.EventsOptions = {}): AsyncGenerator<RunEvent, void> {
    allow("events()", options, "after", "channels", "follow", "signal");
    const { signal } = options;
    const follow = options.follow ?? true;
    const channels = options.channels?.map((name) => numberOf("channel", ChannelSchema, name));
    const request = { runId: idOf(run), afterCursor: BigInt(options.after ?? 0), channels };
    // Connect keeps a stream open when its reader leaves early.
    const reading = new AbortController();
    const abort = (): void => reading.abort(signal?.reason);
    signal?.throwIfAborted();
    signal?.addEventListener("abort", abort);
    const tries = new Tries(this.#connection, reading.signal);
    try {
      for (;;) {
        const call = await tries.next();
        try {
          // After a break it first catches up, which shows that the server is back even if the run is silent.
          for (const follows of follow && tries.hasFailed ? [false, true] : [follow]) {
            for await (const { events } of this.#runs.streamEvents({ ...request, follow: follows }, call)) {
              tries.reached();
              for (const event of events) {
                reading.signal.throwIfAborted();
                request.afterCursor = event.cursor;
                // An event with no kind is of one that is newer than this client.
                if (event.kind.case) yield plain(EventSchema, event) as unknown as RunEvent;
              }
            }
            tries.reached();
          }
          return;
        } catch (error) {
          await tries.failed(error);
        }
      }
    } finally {
      signal?.removeEventListener("abort", abort);
      abort();
    }
  }

  /** Gives a message to an agent that is at work. It reads it before its next model call. */
  async steer(run: string | Run, text: string, options: o.SteerOptions = {}): Promise<Receipt> {
    allow("steer()", options, "agent", "requestId", "signal");
    const request = { runId: idOf(run), text, agent: options.agent };
    const response = await this.#callWithId(options, (requestId) => (call) => this.#steering.steerRun({ ...request, requestId }, call));
    return plain(SteerRunResponseSchema, response);
  }

  /** Lists the open questions, oldest first. */
  listQuestions(filter: o.QuestionFilter = {}): Listing<Question> {
    allow("listQuestions()", filter, "runId", "signal");
    return new Listing(async (pageToken) => {
      const { gates, nextPageToken } = await this.#call(filter, (call) => this.#gates.listGates({ runId: filter.runId, pageToken }, call));
      return { items: questionsIn(gates), nextPageToken };
    });
  }

  /** Answers a question with text or an option, or with a list for a multiselect. It gives what the program gets. */
  async answer(question: Pick<Question, "runId" | "id">, answer: string | readonly string[], options: o.CallOptions = {}): Promise<Answer> {
    allow("answer()", options, "signal");
    const { runId, id } = question;
    // The API also takes a key, but a repeat could then answer the next question with that key.
    if (!/^[0-9A-Z]{26}$/.test(id)) throw invalid("the question has no valid id", "give one from listQuestions(), or its runId and id");
    if (![answer as unknown].flat().every((value) => typeof value === "string")) {
      throw invalid("an answer must be a string or a list of strings", "give the text, or the options as the question has them");
    }
    const request = { runId, key: id, ...(typeof answer === "string" ? { value: answer } : { values: [...answer] }) };
    return this.#call(options, async (call, tries) => {
      try {
        return parse((await this.#gates.answerGate(request, call)).answerJson) as Answer;
      } catch (conflict) {
        const { doubt } = tries;
        if (!doubt || !wasRefused(conflict, "CONFLICT")) throw conflict;
        // The answer that won may be this one, from the try whose reply was lost.
        const { answerJson } = await this.#gates.getAnswer({ runId, gateId: id }, call).catch((error: unknown) => {
          throw wasRefused(error, "FORBIDDEN") ? outcomeUnknown("whether it was this answer that closed the question", "follow the run to see how it goes on", doubt) : error;
        });
        if (answerJson === "" || !isSameAnswer(answer, parse(answerJson) as Answer)) throw conflict;
        return parse(answerJson) as Answer;
      }
    });
  }

  /** Lists the files that runs have published, newest first. */
  listArtifacts(filter: o.ArtifactFilter = {}): Listing<Artifact> {
    allow("listArtifacts()", filter, "runId", "workflow", "name", "pageSize", "signal");
    const { signal, ...request } = filter;
    return new Listing(async (pageToken) => {
      const { artifacts, nextPageToken } = await this.#call({ signal }, (call) => this.#artifacts.listArtifacts({ ...request, pageToken }, call));
      return { items: artifacts.map((artifact) => plain(ArtifactSchema, artifact)), nextPageToken };
    });
  }

  /** Fetches all of an artifact's bytes. */
  async downloadArtifact(artifact: string | { id: string }, options: o.CallOptions = {}): Promise<Uint8Array> {
    allow("downloadArtifact()", options, "signal");
    return this.#call(options, async (call) => {
      const chunks: Uint8Array[] = [];
      for await (const { chunk } of this.#artifacts.downloadArtifact({ id: idOf(artifact) }, call)) chunks.push(chunk);
      const bytes = new Uint8Array(chunks.reduce((size, chunk) => size + chunk.length, 0));
      let filled = 0;
      for (const chunk of chunks) {
        bytes.set(chunk, filled);
        filled += chunk.length;
      }
      return bytes;
    });
  }

  /** Makes a link to an artifact that needs no token. */
  async linkArtifact(artifact: string | { id: string }, options: o.LinkOptions = {}): Promise<Link> {
    allow("linkArtifact()", options, "expiresIn", "signal");
    const request = { id: idOf(artifact), linkLifetime: lifetimeOf(options.expiresIn) };
    const { link } = await this.#call(options, (call) => this.#artifacts.getArtifact(request, call));
    const { path, expireTime } = plain(LinkSchema, link);
    return { url: this.#connection.url + path, expireTime } as Link;
  }

  /** Begins a conversation with a declarative workflow. */
  async createConversation(workflow: string, options: o.ConversationOptions = {}): Promise<Conversation> {
    allow("createConversation()", options, "environment", "version", "info", "signal");
    const request = { workflow, environment: options.environment, workflowVersion: options.version, infoJson: jsonOf("the info", options.info) };
    const { session } = await this.#call(options, (call, tries) => {
      if (tries.doubt) throw outcomeUnknown("whether the conversation was created", "create another; at worst an empty one is left over", tries.doubt);
      return this.#sessions.createSession(request, call);
    });
    return plain(SessionSchema, session);
  }

  /** Reads a conversation, with the questions that its open turn asks. */
  async getConversation(conversation: string | Conversation, options: o.CallOptions = {}): Promise<Conversation & { questions: Question[] }> {
    allow("getConversation()", options, "signal");
    const { session, pending } = await this.#call(options, (call) => this.#sessions.getSession({ id: idOf(conversation) }, call));
    return { ...plain(SessionSchema, session), questions: questionsIn(pending) };
  }

  /** Lists conversations, newest first, without their info. */
  listConversations(filter: o.ConversationFilter = {}): Listing<Conversation> {
    allow("listConversations()", filter, "workflow", "pageSize", "signal");
    const { signal, ...request } = filter;
    return new Listing(async (pageToken) => {
      const { sessions, nextPageToken } = await this.#call({ signal }, (call) => this.#sessions.listSessions({ ...request, pageToken }, call));
      return { items: sessions.map((session) => plain(SessionSchema, session)), nextPageToken };
    });
  }

  /** Sends text or any other value to a conversation, and gives the reply or throws as run() does. */
  async send(conversation: string | Conversation, message: unknown, options: o.SendOptions = {}): Promise<unknown> {
    return this.wait(await this.startTurn(conversation, message, options), { signal: options.signal });
  }

  /** Is send(), but gives the turn's run as soon as it is stored. */
  async startTurn(conversation: string | Conversation, message: unknown, options: o.SendOptions = {}): Promise<Run> {
    allow("a turn", options, "requestId", "modelScript", "signal");
    if (message === undefined) throw invalid("the message is undefined", "give text, or any value that JSON can hold");
    const body = typeof message === "string" ? ({ case: "text", value: message } as const) : ({ case: "valueJson", value: jsonOf("the message", message) } as const);
    const request = { sessionId: idOf(conversation), body, modelScript: options.modelScript };
    const { run } = await this.#callWithId(options, (requestId) => (call) => this.#sessions.sendMessage({ ...request, requestId }, call));
    return plain(RunSchema, run);
  }

  /** Lists a conversation's turns, oldest first. A turn's input is the message, and its output the reply. */
  history(conversation: string | Conversation, options: o.ListOptions = {}): Listing<Run> {
    allow("history()", options, "pageSize", "signal");
    const request = { sessionId: idOf(conversation), pageSize: options.pageSize };
    return new Listing(async (pageToken) => {
      const { turns, nextPageToken } = await this.#call(options, (call) => this.#sessions.listTurns({ ...request, pageToken }, call));
      return { items: turns.map((turn) => plain(RunSchema, turn)), nextPageToken };
    });
  }

  /** Deletes a conversation's history, state and files. Its runs stay. */
  async deleteConversation(conversation: string | Conversation, options: o.CallOptions = {}): Promise<void> {
    allow("deleteConversation()", options, "signal");
    await this.#call(options, async (call, tries) => {
      try {
        await this.#sessions.deleteSession({ id: idOf(conversation) }, call);
      } catch (error) {
        if (!tries.doubt || !wasRefused(error, "NOT_FOUND")) throw error;
      }
    });
  }

  /** Mints a short-lived token for one run or one conversation, to hand to a browser. */
  async createClientToken(options: o.ClientTokenOptions): Promise<ClientToken> {
    allow("createClientToken()", options, "runId", "conversationId", "expiresIn", "showTools", "signal");
    const { runId, conversationId, expiresIn, showTools } = options;
    if (!runId === !conversationId) throw invalid("a client token is for one run or one conversation", "give either runId or conversationId");
    const scope = runId ? ({ case: "runId", value: runId } as const) : ({ case: "sessionId", value: conversationId ?? "" } as const);
    const response = await this.#call(options, (call) => this.#clients.createClientToken({ scope, ttl: lifetimeOf(expiresIn), showTools }, call));
    return plain(CreateClientTokenResponseSchema, response) as ClientToken;
  }

  #call<T>({ signal }: o.CallOptions, send: Send<T>): Promise<T> {
    return new Tries(this.#connection, signal).run(send);
  }

  /** Every try carries the same request ID, and so does the error, for a later try of the caller's own. */
  async #callWithId<T>(options: o.CallOptions & { requestId?: string }, sender: (requestId: string) => Send<T>): Promise<T> {
    const requestId = options.requestId ?? newRequestId();
    try {
      return await this.#call(options, sender(requestId));
    } catch (error) {
      throw withIds(error, options.signal, { requestId });
    }
  }
}

/** The API also lists the events that tools wait for, which no person is asked about. */
function questionsIn(gates: Gate[]): Question[] {
  return gates.filter((gate) => gate.matchJson === "").map((gate) => plain(GateSchema, gate) as Question);
}

function idOf(thing: string | { id: string } | undefined): string {
  const id = typeof thing === "string" ? thing : thing?.id;
  if (typeof id !== "string") throw invalid("the ID is missing", "give an ID, or an object that the client gave you");
  return id;
}

function lifetimeOf(expiresIn: o.Duration | null = null): Duration | undefined {
  return expiresIn === null ? undefined : durationFromMs(Math.round(millisecondsOf(expiresIn)));
}
