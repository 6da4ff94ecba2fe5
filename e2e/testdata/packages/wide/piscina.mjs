import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { Piscina } from "piscina";

export default async function run() {
  writeFileSync("square.mjs", "export default (n) => n * n;");
  const pool = new Piscina({ filename: resolve("square.mjs"), maxThreads: 2 });
  const squares = await Promise.all([2, 3, 4].map((n) => pool.run(n)));
  await pool.destroy();
  return squares;
}
