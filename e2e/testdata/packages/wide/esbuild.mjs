import { transform, transformSync } from "esbuild";

export default async function run() {
  return [(await transform("const a: number = 1 + 1", { loader: "ts", minify: true })).code, transformSync("let b = <i />", { loader: "jsx" }).code];
}
