// Calls the workflows that TestWorkflowsAreMCPTools deploys, with the official client.
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const { url, member, viewer, environment, slugs } = JSON.parse(process.argv[2]);
const clients = [];

async function connect(token, query = {}) {
  const address = new URL(`${url}/mcp/v1/workflows?${new URLSearchParams({ workflows: Object.values(slugs).join(), ...query })}`);
  const client = new Client({ name: "test", version: "1" });
  clients.push(client);
  await client.connect(new StreamableHTTPClientTransport(address, { requestInit: { headers: { Authorization: `Bearer ${token}` } } }));
  // From here on the client holds each result to its tool's schema.
  const tools = Object.fromEntries((await client.listTools()).tools.map((tool) => [tool.name, tool]));
  const call = (name, args, options, _meta) => client.callTool({ name, arguments: args, _meta }, undefined, options);
  const output = async (name, args) => (await call(name, args)).structuredContent.output;
  const refusal = async (name, args) => {
    const answer = await call(name, args);
    assert.equal(answer.isError, true);
    return answer.content[0].text;
  };
  return { tools, call, output, refusal };
}

const { tools, call, output, refusal } = await connect(member);
const offered = ["refund", "tree", "plain", "derived", "asks"].map((name) => slugs[name]);
assert.deepEqual(Object.keys(tools).sort(), [...offered, "get_run_result"].sort());

// An object's schema is the tool's own, and a declared output's is held to.
const refund = tools[slugs.refund];
assert.equal(refund.description, "Refunds an order.");
assert.deepEqual(Object.keys(refund.inputSchema.properties), ["order", "amount"]);
assert.deepEqual(refund.outputSchema.properties.output.required, ["refunded"]);
const paid = await call(slugs.refund, { order: "A", amount: 5 }, undefined, { "trestle/requestId": slugs.refund });
assert.deepEqual(paid.structuredContent, { runId: paid.structuredContent.runId, status: "completed", output: { refunded: 5 } });
assert.deepEqual(JSON.parse(paid.content[0].text), paid.structuredContent);
assert.deepEqual(await call(slugs.refund, { order: "A", amount: 5 }, undefined, { "trestle/requestId": slugs.refund }), paid);
const wrong = await refusal(slugs.refund, { order: 1, amount: "x" });
assert.match(wrong, /^\/order: .*string/m);
assert.match(wrong, /^\/amount: .*number/m);

// Any other is wrapped. This output's pattern and tuple are more than the client's validator can read.
assert.deepEqual(await output(slugs.tree, { input: [1, [2]] }), ["a-b", 2]);
assert.match(await refusal(slugs.tree, { input: ["x"] }), /^\/input\/0: /m);

assert.deepEqual(await output(slugs.plain, { input: "hi" }), ["hi"]);
assert.deepEqual(await output(slugs.plain), [null]);
assert.match(await refusal(slugs.plain, { text: "hi" }), /no argument "text".*"input"/);
const failed = await call(slugs.plain, { input: "throw" });
assert.deepEqual([failed.isError, failed.structuredContent.status, failed.structuredContent.error.message], [true, "failed", "as asked"]);

// This program does not return what its types say.
assert.deepEqual(tools[slugs.derived].outputSchema.properties.output.anyOf[0].required, ["n"]);
assert.deepEqual(await output(slugs.derived, { name: "x" }), { n: "x" });

// What is not offered cannot be called.
assert.match(await refusal(slugs.admins, {}), /role member may not start/);
assert.match(await refusal(slugs.staged, {}), /has no release/);
await assert.rejects(call("no-such-tool", {}), /there is no tool "no-such-tool"/);
assert.match(await refusal("get_run_result", { runId: "0".repeat(26) }), /there is no run/);
assert.deepEqual(await (await connect(member, { environment })).output(slugs.staged, { input: 1 }), 1);
await assert.rejects(connect(member, { environment: "nowhere" }), /no environment/);
await assert.rejects(connect(member, { enviroment: environment }), /enviroment/);
await assert.rejects(connect("trestle_key_WRONG"));
const reader = await connect(viewer);
assert.deepEqual(Object.keys(reader.tools), ["get_run_result"]);
assert.match(await reader.refusal(slugs.plain, {}), /needs the role member/);

// A long run says what it waits for, outlasts a call that is given up, and is collected on another connection.
const messages = [];
const hangUp = new AbortController();
const onprogress = ({ message }) => messages.push(message) && message.includes("person") && hangUp.abort();
await assert.rejects(call(slugs.asks, {}, { onprogress, signal: hangUp.signal }), /abort/i);
const [, runId] = /^Run (\w{26}) is /.exec(messages[0]);
assert.equal(messages.at(-1), `Run ${runId} waits for a person to answer: Ship it?`);
const { structuredContent: open } = await (await connect(member, { wait: 0 })).call("get_run_result", { runId });
assert.deepEqual([open.runId, open.questions, open.output], [runId, ["Ship it?"], undefined]);
assert.match(open.next, /get_run_result/);
let answered;
const answer = () => (answered ??= fetch(`${url}/trestle.runner.v1.GateService/AnswerGate`, {
  method: "POST",
  headers: { Authorization: `Bearer ${member}`, "Content-Type": "application/json" },
  body: JSON.stringify({ runId, key: "ship", value: "yes" }),
}));
assert.deepEqual((await reader.call("get_run_result", { runId }, { onprogress: answer })).structuredContent, { runId, status: "completed", output: "yes" });

await Promise.all(clients.map((client) => client.close()));
