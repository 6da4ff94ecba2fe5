// What the build runs in a package: `node derive.mjs COMPILER ENTRY FILE SIDE...` writes
// the schemas of the types of the entry's default export to the file. No code of the entry's runs.

import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import type TS from "typescript";
import type { Signature } from "./declared.js";
import { hasRevivals } from "./node.js";
import { TypeWriter } from "./types.js";

const [compiler = "", entry = "", file = "", ...sides] = process.argv.slice(2);
const ts = createRequire(import.meta.url)(compiler) as typeof TS;

function load(): TS.Program {
  const config: unknown = ts.sys.fileExists("tsconfig.json") ? ts.readConfigFile("tsconfig.json", (name) => ts.sys.readFile(name)).config : {};
  const { options, fileNames } = ts.parseJsonConfigFileContent(config ?? {}, ts.sys, process.cwd());
  return ts.createProgram([entry, ...fileNames.filter((name) => name.endsWith(".d.ts"))], {
    ...options,
    // Imports are found as the bundler finds them.
    module: ts.ModuleKind.ESNext,
    moduleResolution: ts.ModuleResolutionKind.Bundler,
    strictNullChecks: true,
    // The types of the DOM and of Node take most of the time to load, and JSON has none of them.
    lib: ["lib.esnext.d.ts"],
    types: [],
  });
}

function typesOfRun(program: TS.Program): { input?: TS.Type | undefined; output?: TS.Type | undefined } {
  const checker = program.getTypeChecker();
  const source = program.getSourceFile(entry);
  const module = source && checker.getSymbolAtLocation(source);
  const run = module && checker.tryGetMemberInModuleExports("default", module);
  const [call, overload] = run ? checker.getTypeOfSymbol(run).getCallSignatures() : [];
  if (!call || overload) return {};
  return { input: call.parameters.length > 0 ? call.getTypeParameterAtPosition(0) : undefined, output: checker.getAwaitedType(call.getReturnType()) };
}

const program = load();
const types = typesOfRun(program);
const signature: Signature = {};
const warnings: string[] = [];
for (const side of sides as ("input" | "output")[]) {
  try {
    const schema = types[side] ? new TypeWriter(ts, program, side).write(types[side]) : {};
    if (Object.keys(schema).length > 0) signature[side] = { schema, revives: hasRevivals(schema) };
  } catch (error) {
    warnings.push(`the type of run's ${side} gives no schema, as ${(error as Error).message}`);
  }
}
writeFileSync(file, JSON.stringify({ signature, warnings }));
