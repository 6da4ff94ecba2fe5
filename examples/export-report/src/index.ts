import { readFile } from "node:fs/promises";
import { agent, artifacts, computer, humanInput, phase } from "@trestle/sdk";
import { startSite } from "./site.js";

export default async function (): Promise<{ exported: boolean; rows?: number; url?: string }> {
  const site = await startSite();

  phase("Sign in");
  const browser = await computer.openBrowser({ startUrl: site.url });
  // By code, so that no model sees the password. For a real site it comes from secrets.get().
  await browser.eval(`
    const form = document.forms[0];
    form.password.value = ${JSON.stringify(site.password)};
    form.requestSubmit();
  `);
  if ((await browser.title()) !== "Ledger") throw new Error("signing in failed");

  // The browser stays open and signed in for as long as this takes.
  const { value } = await humanInput({ key: "go", prompt: "Export the sales of the third quarter?", input: { kind: "choice", options: ["yes", "no"] } });
  if (value !== "yes") return { exported: false };

  phase("Export");
  const { path } = await agent<{ path: string }>("Download the sales report of the third quarter as CSV, and say where it was saved.", {
    name: "exporter",
    session: browser,
    builtins: "none",
    schema: { type: "object", properties: { path: { type: "string", pattern: "^downloads/[^/]+$" } }, required: ["path"], additionalProperties: false },
  });
  const csv = await readFile(path, "utf8");
  const { url } = await artifacts.write("sales-q3.csv", "text/csv", csv);
  return { exported: true, rows: csv.trim().split("\n").length - 1, url };
}
