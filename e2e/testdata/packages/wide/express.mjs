import { once } from "node:events";
import express from "express";

export default async function run() {
  const server = express().use(express.json()).post("/:port", (req, res) => res.json([req.params, req.body])).listen(0, "127.0.0.1");
  await once(server, "listening");
  const answer = await fetch(`http://127.0.0.1:${server.address().port}/brest`, { method: "POST", body: "[1]", headers: { "content-type": "application/json" } });
  const body = await answer.json();
  server.close();
  return body;
}
