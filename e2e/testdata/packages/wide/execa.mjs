import { execa } from "execa";

export default async function run() {
  return (await execa("tr", ["a-z", "A-Z"], { input: "tide" })).stdout;
}
