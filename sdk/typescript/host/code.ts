// Runs the code of one run_code call, in a process of its own. Descriptor 3
// brings the code and then the tools' results, and 4 takes their calls: one line
// of JSON each.

import { once } from "node:events";
import { Socket } from "node:net";
import { createInterface } from "node:readline";
import { inspect } from "node:util";
import { toJson } from "../src/json.js";

type Tool = (args?: unknown) => Promise<string>;
type Body = (tools: Record<string, unknown>) => Promise<unknown>;

interface Result {
  id: number;
  text: string;
  isError: boolean;
}

const results = new Socket({ fd: 3, writable: false });
const calls = new Socket({ fd: 4, readable: false });
const lines = createInterface({ input: results });
const open = new Map<number, (result: Result) => void>();
let lastId = 0;

async function call(name: string, args: unknown = {}): Promise<string> {
  const id = ++lastId;
  calls.write(JSON.stringify({ id, name, inputJson: toJson("the arguments", args) }) + "\n");
  results.ref();
  const { text, isError } = await new Promise<Result>((settle) => open.set(id, settle));
  open.delete(id);
  if (open.size === 0) results.unref();
  if (isError) throw new Error(`${name}: ${text}`);
  return text;
}

function exit(code: number, text?: string): void {
  process.stdout.write(text === undefined ? "" : text + "\n", () => process.exit(code));
}

function fail(error: unknown): void {
  exit(1, error instanceof Error ? `${error.name}: ${error.message}` : inspect(error));
}

const [first] = (await once(lines, "line")) as [string];
const { code, names } = JSON.parse(first) as { code: string; names: string[] };
lines.on("line", (line) => {
  const result = JSON.parse(line) as Result;
  open.get(result.id)?.(result);
});
results.unref();
calls.unref();
process.on("uncaughtException", fail);
process.once("beforeExit", () => fail(new Error("the code waits for something that can never happen")));
try {
  const AsyncFunction = call.constructor as new (parameter: string, body: string) => Body;
  const tools = Object.fromEntries(names.map((name): [string, Tool] => [name, (args) => call(name, args)]));
  const value = await new AsyncFunction("tools", code)({ ...tools, call });
  exit(0, typeof value === "string" || value === undefined ? value : toJson("the result", value));
} catch (error) {
  fail(error);
}
