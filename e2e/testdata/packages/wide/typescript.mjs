import { writeFileSync } from "node:fs";
import ts from "typescript";

export default async function run() {
  writeFileSync("a.ts", "const a: string = [1].map(Number);");
  const program = ts.createProgram(["a.ts"], { lib: ["lib.es5.d.ts"], types: [] });
  return ts.getPreEmitDiagnostics(program).map((problem) => problem.messageText);
}
