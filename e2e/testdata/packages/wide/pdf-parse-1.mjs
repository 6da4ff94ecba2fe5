import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const require = createRequire(import.meta.url);

export default async function run() {
  const { numpages, text } = await require("pdf-parse-1")(readFileSync(require.resolve("pdf-parse-1/test/data/04-valid.pdf")));
  return [numpages, text.length, text.trim().slice(0, 60)];
}
