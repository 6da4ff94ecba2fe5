// The back end. It holds the API key, and gives each browser a token for its own conversation.

import { randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { Trestle } from "@trestle/sdk/client";

const trestle = new Trestle();
const port = Number(process.env.PORT ?? 3000);

// A real application signs its users in, and keeps this in its database.
const conversations = new Map<string, string>();

async function grant(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const visitor = /\bvisitor=([\w-]+)/.exec(request.headers.cookie ?? "")?.[1] ?? randomUUID();
  const id = conversations.get(visitor) ?? (await trestle.createConversation("shop-chat", { info: { customer: "ada" } })).id;
  conversations.set(visitor, id);
  const { token } = await trestle.createClientToken({ conversationId: id });
  response.setHeader("Set-Cookie", `visitor=${visitor}; HttpOnly; SameSite=Strict`);
  response.end(JSON.stringify({ id, token, url: process.env.TRESTLE_URL }));
}

async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
  if (request.method === "POST" && request.url === "/token") return grant(request, response);
  const [file, type] = request.url === "/page.js" ? ["dist/page.js", "text/javascript"] : ["index.html", "text/html"];
  const text = await readFile(file);
  response.writeHead(200, { "Content-Type": `${type}; charset=utf-8` }).end(text);
}

createServer((request, response) => {
  serve(request, response).catch((error: unknown) => {
    console.error(error);
    response.writeHead(500).end("The shop's server failed. Its log says why.");
  });
}).listen(port, "127.0.0.1", () => console.log(`Open http://127.0.0.1:${port}`));
