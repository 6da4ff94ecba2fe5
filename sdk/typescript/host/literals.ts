// What `trestle check` runs: it reads the options that a bundle spells out, and prints a line for each bad one.

import { readFileSync } from "node:fs";
import { SourceMap, type SourceMapping, type SourceMapPayload } from "node:module";
import { runInThisContext } from "node:vm";
import { checkOptions, positive } from "../src/check.js";
import { policyOf, TRY_RULES } from "../src/tries.js";

interface Literal {
  owner: string;
  name: string;
  /** JavaScript that holds nothing but literals. */
  value: string;
  line: number;
  column: number;
}

const { literals, sourceMap } = JSON.parse(readFileSync(0, "utf8")) as { literals: Literal[]; sourceMap: SourceMapPayload };
const map = new SourceMap(sourceMap);

for (const { owner, name, value, line, column } of literals) {
  const { originalSource = "", originalLine = 0 } = map.findEntry(line, column) as Partial<SourceMapping>;
  if (originalSource.split("/").includes("node_modules")) continue;
  // Each is judged alone, as those beside it may be computed.
  const options = { retries: 1, [name]: runInThisContext(`(${value})`) as unknown };
  try {
    checkOptions(owner, options, { ...TRY_RULES, concurrency: positive });
    policyOf(owner, options);
  } catch (error) {
    console.log(`${originalSource}:${originalLine + 1}: ${(error as Error).message}`);
  }
}
