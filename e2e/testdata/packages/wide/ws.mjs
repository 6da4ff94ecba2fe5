import { once } from "node:events";
import { WebSocket, WebSocketServer } from "ws";

export default async function run() {
  const server = new WebSocketServer({ port: 0, host: "127.0.0.1" }).on("connection", (socket) => socket.send("hello"));
  await once(server, "listening");
  const client = new WebSocket(`ws://127.0.0.1:${server.address().port}`);
  const [message] = await once(client, "message");
  client.close();
  server.close();
  return String(message);
}
