// What the scenarios in e2e/ cannot reach with a real server, and what only TypeScript has.

import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { test } from "node:test";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { GetRunRequestSchema, GetRunResponseSchema, StreamEventsResponseSchema } from "../dist/client/gen/trestle/runner/v1/run_pb.js";
import { RunStatus } from "../dist/client/gen/trestle/runner/v1/status_pb.js";
import { Trestle } from "../dist/client/index.js";

const ID = "0".repeat(26);
const url = "http://127.0.0.1:1";

function runReply(status, fields) {
  const body = toBinary(GetRunResponseSchema, create(GetRunResponseSchema, { run: { id: ID, status, ...fields } }));
  return new Response(body, { headers: { "Content-Type": "application/proto" } });
}

function streamReply(events) {
  const frame = (flag, data) => Buffer.concat([Buffer.from([flag, 0, 0, 0, data.length]), data]);
  const batch = toBinary(StreamEventsResponseSchema, create(StreamEventsResponseSchema, { events }));
  return new Response(Buffer.concat([frame(0, batch), frame(2, Buffer.from("{}"))]), { headers: { "Content-Type": "application/connect+proto" } });
}

const answering = (answer, options) => new Trestle({ url, token: "key", fetch: async (_, request) => answer(request), ...options });

test("bad arguments are refused by name, and nothing is sent", async () => {
  const trestle = answering(() => assert.fail("it was sent"), { retryFor: 0 });
  const loop = {};
  loop.self = loop;
  const refusals = [
    [() => trestle.run("a", null, { enviroment: "staging" }), /no option "enviroment"/],
    [() => trestle.run("a", loop), /the input cannot be written as JSON/],
    [() => trestle.start("a", null, { priority: "high" }), /"priority" .* must be a whole number/],
    [() => trestle.events(ID, { channels: ["text"] }).next(), /no channel "text"/],
    [() => trestle.answer({ runId: ID, id: ID }, true), /must be a string/],
    [() => trestle.getRun(undefined), /ID is missing/],
    [() => trestle.linkArtifact(ID, { expiresIn: "soon" }), /"expiresIn"/],
    [() => trestle.createClientToken({ runId: ID, conversationId: ID }), /one run or one conversation/],
    [async () => trestle.listRuns({ limit: 1 }), /no option "limit"/],
  ];
  for (const [call, message] of refusals) await assert.rejects(call, { name: "TrestleError", code: "VALIDATION", message });
});

test("only a token that is left out comes from the environment", async (t) => {
  Object.assign(process.env, { TRESTLE_URL: `${url}/`, TRESTLE_TOKEN: "key\r\n" });
  t.after(() => Object.assign(process.env, { TRESTLE_URL: "", TRESTLE_TOKEN: "" }));
  const fetch = t.mock.fn(async () => runReply(RunStatus.RUNNING));
  await new Trestle({ fetch }).getRun(ID);
  const [address, { headers }] = fetch.mock.calls[0].arguments;
  assert.deepEqual([address, headers.get("Authorization")], [`${url}/trestle.runner.v1.RunService/GetRun`, "Bearer key"]);
  assert.throws(() => new Trestle({ token: undefined }), { code: "VALIDATION" });
  assert.throws(() => new Trestle({ token: "secret\nword" }), (error) => !error.message.includes("secret"));
  assert.throws(() => new Trestle({ url: "127.0.0.1:7420" }), { code: "VALIDATION" });
});

test("calls share a new token, and a failure to get one is not kept", async () => {
  const tokens = [new Error("the back end is away"), "old", "new"];
  const token = async () => (tokens[0] instanceof Error ? Promise.reject(tokens.shift()) : tokens.shift());
  const trestle = answering(({ headers }) => (headers.get("Authorization") === "Bearer new" ? runReply(RunStatus.RUNNING) : new Response("", { status: 401 })), { token });
  await assert.rejects(trestle.getRun(ID), /the back end is away/);
  const runs = await Promise.all([1, 2, 3].map(() => trestle.getRun(ID)));
  assert.deepEqual(runs.map((run) => run.status), ["running", "running", "running"]);
});

test("a wait survives more breaks than one call may retry", async () => {
  let breaks = 3;
  const answer = ({ body }) => {
    if (!fromBinary(GetRunRequestSchema, body).wait) return runReply(RunStatus.RUNNING);
    return breaks-- > 0 ? new Response("", { status: 504 }) : runReply(RunStatus.COMPLETED, { outputJson: "7" });
  };
  assert.equal(await answering(answer, { retryFor: 450 }).wait(ID), 7);
});

test("a wait that gives up names its run", async () => {
  await assert.rejects(answering(() => new Response("", { status: 503 }), { retryFor: 0 }).wait(ID), { code: "UNAVAILABLE", runId: ID });
});

test("a timeout says how to go on", async () => {
  const silent = ({ signal }) => new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
  const soon = () => {
    const controller = new AbortController();
    setTimeout(() => controller.abort(new DOMException("late", "TimeoutError")), 10);
    return controller.signal;
  };
  await assert.rejects(answering(silent).wait(ID, { signal: soon() }), { code: "WAIT_TIMEOUT", runId: ID });
  await assert.rejects(answering(silent).run("a", null, { signal: soon() }), { code: "WAIT_TIMEOUT", requestId: /./ });
});

test("a signal ends the pause between tries, and keeps no listener", async () => {
  const controller = new AbortController();
  const busy = () => {
    setTimeout(() => controller.abort(new Error("enough")), 10);
    return new Response("", { status: 429, headers: { "Retry-After": new Date(Date.now() + 3_600_000).toUTCString() } });
  };
  await assert.rejects(answering(busy, { retryFor: "2h" }).getRun(ID, { signal: controller.signal }), /enough/);
  assert.deepEqual(getEventListeners(controller.signal, "abort"), []);
});

test("a connection that was never made leaves no doubt", async () => {
  let tries = 0;
  const refused = () => {
    tries++;
    throw new TypeError("fetch failed", { cause: Object.assign(new Error("connect ECONNREFUSED"), { code: "ECONNREFUSED" }) });
  };
  await assert.rejects(answering(refused, { retryFor: 300 }).createConversation("chat"), { code: "UNAVAILABLE", message: /ECONNREFUSED/ });
  assert.ok(tries > 1);
});

test("only an integer that a number would round becomes a bigint", async () => {
  const outputJson = '{"a":[9007199254740993,9007199254740991,100000000000000000000,0.12345678901234567891],"b":"9007199254740993"}';
  const output = (json) => answering(() => runReply(RunStatus.COMPLETED, { outputJson: json })).wait(ID);
  assert.deepEqual(await output(outputJson), { a: [9007199254740993n, 9007199254740991, 1e20, 0.12345678901234568], b: "9007199254740993" });
  assert.equal(await output("-9007199254740993"), -9007199254740993n);
});

test("what is newer than the client does no harm", async () => {
  const events = [{ cursor: 1n }, { cursor: 2n, kind: { case: "toolCallInputComplete", value: { inputJson: '{"a":' } } }];
  const seen = [];
  for await (const { cursor, type, data } of answering(() => streamReply(events)).events(ID)) seen.push([cursor, type, data.input]);
  assert.deepEqual(seen, [[2, "tool_call_input_complete", '{"a":']]);
  assert.equal((await answering(() => runReply(99)).getRun(ID)).status, "unknown");
});
