import { format } from "prettier";

export default async function run() {
  return [await format("let a:number={b:1}", { parser: "typescript" }), await format("a:   [1,2]", { parser: "yaml" })];
}
