import { once } from "node:events";
import { readFileSync } from "node:fs";
import pino from "pino";

export default async function run() {
  const transport = pino.transport({ target: "pino-pretty", options: { destination: "pino.log", colorize: false } });
  await once(transport, "ready");
  transport.ref();
  pino({ base: null, timestamp: false }, transport).info({ port: "Brest" }, "high water");
  transport.end();
  await once(transport, "close");
  return readFileSync("pino.log", "utf8");
}
