import { fresh, humanInput, step } from "@trestle/sdk";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import pg from "pg";

// The test finds the line that a notice must name by the comment at its end.
const effects = {
  async pg({ database, label }) {
    const client = new pg.Client(database);
    await client.connect(); // pg
    await client.query("INSERT INTO effects VALUES ($1)", [label]);
    await client.end();
    return "inserted";
  },
  async spawn({ url, label }) {
    const child = spawn("curl", ["--silent", "--data", "x", `${url}/echo/${label}`], { stdio: "ignore" }); // spawn
    return `exit ${(await once(child, "exit"))[0]}`;
  },
  async "quiet spawn"() {
    return `exit ${(await once(spawn("true"), "exit"))[0]}`;
  },
  async thread({ url, label }) {
    const thread = new Worker(`fetch("${url}/echo/${label}", { method: "POST" }).then((r) => r.text())`, { eval: true }); // thread
    return `exit ${(await once(thread, "exit"))[0]}`;
  },
  async "quiet thread"() {
    return `exit ${(await once(new Worker("", { eval: true }), "exit"))[0]}`;
  },
  async download({ url, label }) {
    let size = 0;
    const response = await fetch(`${url}/large/${label}`); // download
    for await (const chunk of response.body) size += chunk.length;
    return `${size} bytes`;
  },
};

const wrappers = { "": (effect) => effect(), step: (effect) => step("effect", effect), fresh };

export default async (input) => {
  const result = await wrappers[input.within](() => effects[input.effect](input));
  await humanInput({ key: "go", prompt: "Go on?", input: { kind: "text" } });
  return result;
};
