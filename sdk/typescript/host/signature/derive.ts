// What the build runs in a package: `node derive.mjs COMPILER` answers each question on its standard input with a
// line on descriptor 3, which has the schemas of the types of the entry's default export. No code of the entry's runs.

import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import type TS from "typescript";
import type { Signature } from "./declared.js";
import { hasRevivals } from "./node.js";
import { TypeWriter } from "./types.js";

interface Question {
  entry: string;
  input: boolean;
  output: boolean;
}

const ANSWERS = 3;
const [compiler = ""] = process.argv.slice(2);
const ts = createRequire(import.meta.url)(compiler) as typeof TS;

const isInstalled = (file: string): boolean => file.includes("/node_modules/") || file.startsWith(compiler);

/** Returns a host that reads and resolves what is installed only once. An install, or a change to a package.json, ends this process. */
function newHost(options: TS.CompilerOptions): TS.CompilerHost {
  const host = ts.createCompilerHost(options);
  const files = new Map<string, TS.SourceFile | undefined>();
  const imports = new Map<string, TS.ResolvedModuleWithFailedLookupLocations[]>();
  const packages = ts.createModuleResolutionCache(process.cwd(), (name) => host.getCanonicalFileName(name), options);
  return {
    ...host,
    getModuleResolutionCache: () => packages,
    getSourceFile(name, ...rest) {
      if (!files.has(name) || !isInstalled(name)) files.set(name, host.getSourceFile(name, ...rest));
      return files.get(name);
    },
    resolveModuleNameLiterals(literals, name, redirected, _, source) {
      const [known, cache] = isInstalled(name) ? [imports.get(name), packages] : [];
      const resolved =
        known?.length === literals.length
          ? known
          : literals.map((literal) => ts.resolveModuleName(literal.text, name, options, host, cache, redirected, ts.getModeForUsageLocation(source, literal, options)));
      imports.set(name, resolved);
      return resolved;
    },
  };
}

let kept: { options: string; host: TS.CompilerHost } | undefined;

function load(entry: string): TS.Program {
  const config: unknown = ts.sys.fileExists("tsconfig.json") ? ts.readConfigFile("tsconfig.json", (name) => ts.sys.readFile(name)).config : {};
  const { options: own, fileNames } = ts.parseJsonConfigFileContent(config ?? {}, ts.sys, process.cwd());
  const options: TS.CompilerOptions = {
    ...own,
    // Imports are found as the bundler finds them.
    module: ts.ModuleKind.ESNext,
    moduleResolution: ts.ModuleResolutionKind.Bundler,
    strictNullChecks: true,
    // The types of the DOM and of Node take most of the time to load, and JSON has none of them.
    lib: ["lib.esnext.d.ts"],
    types: [],
  };
  if (kept?.options !== JSON.stringify(options)) kept = { options: JSON.stringify(options), host: newHost(options) };
  return ts.createProgram([entry, ...fileNames.filter((name) => name.endsWith(".d.ts"))], options, kept.host);
}

function typesOfRun(program: TS.Program, entry: string): { input?: TS.Type | undefined; output?: TS.Type | undefined } {
  const checker = program.getTypeChecker();
  const source = program.getSourceFile(entry);
  const module = source && checker.getSymbolAtLocation(source);
  const run = module && checker.tryGetMemberInModuleExports("default", module);
  const [call, overload] = run ? checker.getTypeOfSymbol(run).getCallSignatures() : [];
  if (!call || overload) return {};
  return { input: call.parameters.length > 0 ? call.getTypeParameterAtPosition(0) : undefined, output: checker.getAwaitedType(call.getReturnType()) };
}

function derive({ entry, ...wanted }: Question): { signature: Signature; warnings: string[] } {
  const program = load(entry);
  const types = typesOfRun(program, entry);
  const signature: Signature = {};
  const warnings: string[] = [];
  for (const side of (["input", "output"] as const).filter((name) => wanted[name])) {
    try {
      const schema = types[side] ? new TypeWriter(ts, program, side).write(types[side]) : {};
      if (Object.keys(schema).length > 0) signature[side] = { schema, revives: hasRevivals(schema) };
    } catch (error) {
      warnings.push(`the type of run's ${side} gives no schema, as ${(error as Error).message}`);
    }
  }
  return { signature, warnings };
}

for await (const line of createInterface({ input: process.stdin })) {
  writeFileSync(ANSWERS, JSON.stringify(derive(JSON.parse(line) as Question)) + "\n");
}
