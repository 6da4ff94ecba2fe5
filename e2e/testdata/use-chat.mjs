// Drives the AI SDK's own chat state and transport against a real server. See use_chat_test.go.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Chat } from "@ai-sdk/react";
import { DefaultChatTransport, isToolUIPart, lastAssistantMessageIsCompleteWithApprovalResponses, validateUIMessages } from "ai";

const { TRESTLE_URL, TRESTLE_TOKEN, AGENT, FLOW, CONTROL } = process.env;
const api = `${TRESTLE_URL}/chat/v1`;
const hasAnswer = ({ messages }) => messages.some(({ parts }) => parts.some((part) => part.state === "approval-responded"));

async function rpc(method, request, token = TRESTLE_TOKEN) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(`${TRESTLE_URL}/trestle.runner.v1.${method}`, { method: "POST", headers, body: JSON.stringify(request) });
  assert.ok(response.ok, await response.clone().text());
  return response.json();
}

/** A new conversation, and what loads its page. */
async function conversation({ workflow = AGENT, showTools = false, sendAutomaticallyWhen = lastAssistantMessageIsCompleteWithApprovalResponses } = {}) {
  const { id } = (await rpc("SessionService/CreateSession", { workflow })).session;
  const { token } = await rpc("ClientService/CreateClientToken", { sessionId: id, showTools });
  const headers = { Authorization: `Bearer ${token}` };
  const history = async () => (await fetch(`${api}/${id}/messages`, { headers })).json();
  const load = async () => new Chat({ id, messages: await history(), transport: new DefaultChatTransport({ api, headers }), sendAutomaticallyWhen });
  return { id, token, history, load, chat: await load() };
}

/** The last message in a line. */
const outline = (chat) =>
  (chat.messages.at(-1)?.parts ?? [])
    .filter((part) => part.type !== "step-start")
    .map((part) => part.text ?? `${part.type}:${part.state ?? (part.data.open ? "open" : "closed")}`)
    .join(" | ");

const until = (chat, reached) =>
  new Promise((resolve) => {
    const look = () => reached() && resolve();
    chat["~registerMessagesCallback"](look);
    chat["~registerStatusCallback"](look);
    look();
  });

const settles = (chat) => until(chat, () => chat.status === "error" || (chat.status === "ready" && chat.messages.at(-1).metadata?.status === "completed"));
const approvalOf = (chat) => chat.messages.at(-1).parts.find((part) => part.state === "approval-requested").approval;

async function historyAgrees({ history }, chat) {
  const plain = (messages) => JSON.parse(JSON.stringify(messages.map((m) => (m.role === "user" ? m.parts : m))));
  assert.deepEqual(plain(await validateUIMessages({ messages: await history() })), plain(chat.messages));
}

await test("text and tool calls stream, and the history has the same messages", async () => {
  for (const showTools of [false, true]) {
    const c = await conversation({ showTools });
    await c.chat.resumeStream();
    await c.chat.sendMessage({ text: "hello\n\ndata: <b>é😀</b>" });
    assert.equal(outline(c.chat), "You said: hello\n\ndata: <b>é😀</b>");
    await c.chat.sendMessage({ text: "call look" });
    assert.equal(outline(c.chat), "One moment. | tool-look:output-available | Done with 1.");
    const { input, output } = c.chat.messages.at(-1).parts.find(isToolUIPart);
    assert.deepEqual([input, output], showTools ? [{ order: "A-1" }, { order: "A-1", state: "paid" }] : [{}, null]);
    await historyAgrees(c, c.chat);
    const reloaded = await c.load();
    await reloaded.resumeStream();
    await historyAgrees(c, reloaded);
  }
});

await test("the client approves or denies, also after a reload", async () => {
  const c = await conversation();
  await c.chat.sendMessage({ text: "call cancel look" });
  assert.equal(outline(c.chat), "One moment. | tool-cancel:approval-requested | tool-look:output-available");
  assert.equal(approvalOf(c.chat).requestReason, "Cancel your order?");
  const stale = c.chat;
  const chat = await c.load();
  await chat.resumeStream();
  await chat.addToolApprovalResponse({ id: approvalOf(chat).id, approved: true });
  await settles(chat);
  assert.equal(outline(chat), "One moment. | tool-cancel:output-available | tool-look:output-available | Done with 2.");

  await stale.addToolApprovalResponse({ id: approvalOf(stale).id, approved: false });
  await settles(stale);
  assert.equal(outline(stale), outline(chat), "a tab that answers late is told what happened");

  await chat.sendMessage({ text: "call cancel" });
  await chat.addToolApprovalResponse({ id: approvalOf(chat).id, approved: false });
  await settles(chat);
  assert.equal(outline(chat), "One moment. | tool-cancel:output-denied | Done with 1.");
  await historyAgrees(c, chat);
});

await test("a refund waits for the team, beside an approval and a question of the client's", async () => {
  const c = await conversation({ sendAutomaticallyWhen: hasAnswer });
  await c.chat.sendMessage({ text: "call refund cancel size" });
  assert.equal(outline(c.chat), "One moment. | tool-refund:input-available | tool-cancel:approval-requested | tool-size:input-available | data-question:open");
  const { id: runId, parts } = c.chat.messages.at(-1);
  const refund = (await rpc("GateService/ListGates", { runId })).gates.find(({ key }) => key === "refund");

  const forged = await c.load();
  forged.messages = [{ id: runId, role: "assistant", metadata: { cursor: 1 }, parts: [{ ...parts[2], state: "approval-requested", approval: { id: refund.id } }] }];
  await forged.addToolApprovalResponse({ id: refund.id, approved: true });
  await settles(forged);
  assert.match(forged.error.message, /answers only the questions that are assigned/);

  await c.chat.addToolApprovalResponse({ id: approvalOf(c.chat).id, approved: true });
  await until(c.chat, () => outline(c.chat).includes("tool-cancel:output-available"));
  await rpc("GateService/AnswerGate", { runId, key: parts.at(-1).id, value: "L" }, c.token);
  await rpc("GateService/AnswerGate", { runId, key: refund.id, value: "approve" });
  await settles(c.chat);
  assert.equal(outline(c.chat), "One moment. | tool-refund:output-available | tool-cancel:output-available | tool-size:output-available | data-question:closed | Done with 3.");
  await historyAgrees(c, c.chat);
});

await test("agents that work side by side each get their approval", async () => {
  const c = await conversation({ workflow: FLOW, sendAutomaticallyWhen: hasAnswer });
  await c.chat.sendMessage({ text: "call cancel" });
  for (const approved of [true, false]) {
    await until(c.chat, () => c.chat.status === "ready" && outline(c.chat).includes("approval-requested") && !hasAnswer(c.chat));
    await c.chat.addToolApprovalResponse({ id: approvalOf(c.chat).id, approved });
  }
  await settles(c.chat);
  assert.deepEqual(outline(c.chat).split(" | ").sort(), ["data-output:closed", "tool-cancel:output-available", "tool-cancel:output-denied"]);
  await historyAgrees(c, c.chat);
});

await test("a message in the place of an approval is refused, and the approval can still be given", async () => {
  const { chat } = await conversation({ sendAutomaticallyWhen: hasAnswer });
  await chat.sendMessage({ text: "call cancel" });
  const { id } = approvalOf(chat);
  await chat.sendMessage({ text: "wait, what?" });
  assert.match(chat.error.message, /^CONFLICT: the session has a turn open/);
  await chat.addToolApprovalResponse({ id, approved: true });
  await until(chat, () => chat.status === "ready" && chat.messages[1].metadata.status === "completed");
  assert.equal(chat.messages[1].parts.at(-1).text, "Done with 1.");
});

await test("a reload in mid-reply goes on with it", async () => {
  const c = await conversation();
  void c.chat.sendMessage({ text: "slow reload" });
  await until(c.chat, () => outline(c.chat).includes("its time"));
  await c.chat.stop();
  const chat = await c.load();
  assert.equal(outline(chat), "slow reload");
  const resumed = chat.resumeStream();
  await until(chat, () => outline(chat).includes("its time"));
  await fetch(`${CONTROL}/release/reload`);
  await resumed;
  assert.deepEqual([chat.messages.length, chat.status, outline(chat)], [2, "ready", "A reply that takes its time."]);
});

await test("a reply that was cut off is taken back, and one that failed can be asked for again", async () => {
  const c = await conversation();
  await c.chat.sendMessage({ text: "broken once" });
  assert.equal(outline(c.chat), "You said: broken once");
  await historyAgrees(c, c.chat);
  await c.chat.sendMessage({ text: "refused once" });
  assert.match(c.chat.error.message, /^PROVIDER_ERROR: the turn \w+ failed$/);
  await c.chat.regenerate();
  assert.equal(outline(c.chat), "You said: refused once");
  await c.chat.regenerate();
  assert.match(c.chat.error.message, /only a reply that failed can be regenerated/);
});

await test("what a conversation cannot do is refused by name", async () => {
  const c = await conversation();
  await c.chat.sendMessage({ text: "see", files: [{ type: "file", mediaType: "image/png", url: "data:," }] });
  assert.match(c.chat.error.message, /part of the type .*file.* is not supported/);
  await c.chat.sendMessage({ text: "hi" }, { body: { model: "other" } });
  assert.match(c.chat.error.message, /unknown field .*model/);
  await c.chat.sendMessage({ text: "edited", messageId: c.chat.messages[0].id });
  assert.match(c.chat.error.message, /cannot be edited/);
  const unnamed = new Chat({ transport: new DefaultChatTransport({ api, headers: { Authorization: `Bearer ${c.token}` } }) });
  await unnamed.sendMessage({ text: "hi" });
  assert.match(unnamed.error.message, /give useChat the conversation's ID/);
  assert.deepEqual(await c.history(), []);
});

await test("a restart in mid-reply leaves no half of it", async () => {
  const c = await conversation();
  const sent = c.chat.sendMessage({ text: "slow restart" });
  await until(c.chat, () => outline(c.chat).includes("its time"));
  assert.ok((await fetch(`${CONTROL}/restart`)).ok);
  await sent;
  assert.equal(c.chat.status, "error");
  await c.chat.resumeStream();
  assert.deepEqual([c.chat.messages.length, c.chat.status, outline(c.chat)], [2, "ready", "You said: slow restart"]);
  await historyAgrees(c, c.chat);
});
