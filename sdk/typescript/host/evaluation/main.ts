// What `trestle eval` runs: `node evaluation.mjs BUNDLE ANSWER [REQUEST]`. Without a request it writes
// the bundle's cases to the file ANSWER, and with one, what a case's checks make of a run.

import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { describeCase, readCases } from "./cases.js";
import { explain, runChecks, type CheckRequest } from "./checks.js";

const [bundle = "", answer = "", request] = process.argv.slice(2);

async function serve(): Promise<unknown> {
  const cases = readCases(((await import(pathToFileURL(bundle).href)) as { default?: unknown }).default);
  if (request === undefined) return cases.map(describeCase);
  const asked = JSON.parse(readFileSync(request, "utf8")) as CheckRequest;
  const found = cases.find(({ name }) => name === asked.name);
  if (!found) throw new Error(`the file no longer gives the case "${asked.name}"; a case's name must be the same each time that it is loaded`);
  return runChecks(found, asked);
}

try {
  writeFileSync(answer, JSON.stringify({ result: await serve() }));
} catch (thrown) {
  writeFileSync(answer, JSON.stringify({ error: explain(thrown), hint: (thrown as { data?: { hint?: string } } | null)?.data?.hint }));
}
process.exit(0); // The file may have left a timer or a socket open.
