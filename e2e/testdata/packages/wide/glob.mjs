import { mkdirSync, writeFileSync } from "node:fs";
import { glob } from "glob";

export default async function run() {
  mkdirSync("a/b", { recursive: true });
  writeFileSync("a/b/c.csv", "");
  return glob("**/*.csv");
}
