import { once } from "node:events";
import { PassThrough } from "node:stream";
import winston from "winston";

export default async function run() {
  const stream = new PassThrough();
  winston.createLogger({ transports: [new winston.transports.Stream({ stream })] }).info("high water", { port: "Brest" });
  return String(await once(stream, "data"));
}
