// What the build runs: `node describe.mjs BUNDLE FILE` writes the bundle's definition and schemas to the file,
// once its standard input has ended.

import { readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath, pathToFileURL } from "node:url";
import type { Package } from "../../src/define/files.js";
import { failureOf } from "../outcome.js";
import { declaredSignature } from "../signature/declared.js";
import { mapStacks } from "../stacks.js";
import { findDefinition, manifestsOf } from "./find.js";

const [bundle = "", file = ""] = process.argv.slice(2);
const building = { files: [], skillDirs: [], warnings: [] };
Reflect.set(globalThis, Symbol.for("trestle.package.v1"), { root: process.cwd(), building } satisfies Package);
mapStacks(bundle, fileURLToPath(import.meta.url));

readFileSync(0);

let entry: Record<string, unknown> | undefined;
try {
  entry = (await import(pathToFileURL(bundle).href)) as Record<string, unknown>;
  const definition = findDefinition(entry);
  writeFileSync(file, JSON.stringify({ definition: definition && manifestsOf(definition), signature: declaredSignature(entry, definition), ...building }));
} catch (thrown) {
  const { message, hint, stack = "" } = failureOf(thrown);
  writeFileSync(file, JSON.stringify({ loaded: entry !== undefined, error: { message, hint, stack: stack.match(/\n {4}at .*/g)?.join("") } }));
}
process.exit(0); // The entry may have left a timer or a socket open.
