// What `trestle eval` runs: `node evaluation.mjs BUNDLE ANSWER [REQUEST]`. Without a request it writes
// the bundle's cases to the file ANSWER, and with one, what a case's checks make of a run.

import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { describeCase, readCases } from "./cases.js";
import { explain, runChecks, type CheckRequest } from "./checks.js";

const LINGER_MS = 1000;

const [bundle = "", answer = "", request] = process.argv.slice(2);

async function serve(): Promise<unknown> {
  const cases = readCases(((await import(pathToFileURL(bundle).href)) as { default?: unknown }).default);
  if (request === undefined) return cases.map(describeCase);
  const asked = JSON.parse(readFileSync(request, "utf8")) as CheckRequest;
  const found = cases.find(({ name }) => name === asked.name);
  if (!found) throw new Error(`the file no longer gives the case "${asked.name}"; a case's name must be the same each time that it is loaded`);
  return runChecks(found, asked);
}

function end(reply: object): never {
  writeFileSync(answer, JSON.stringify(reply));
  process.exit(0);
}

function endUnawaited(thrown: unknown): never {
  end({ error: `something that was not awaited failed: ${explain(thrown)}`, hint: "put `await` before it" });
}

process.on("unhandledRejection", endUnawaited).on("uncaughtException", endUnawaited);
try {
  const result = await serve();
  // What was not awaited may yet fail. But the file may also have left a timer or a socket open for good.
  process.once("beforeExit", () => end({ result }));
  setTimeout(() => end({ result }), LINGER_MS).unref();
} catch (thrown) {
  end({ error: explain(thrown), hint: (thrown as { data?: { hint?: string } } | null)?.data?.hint });
}
