import { writeFile } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { artifacts, shell } from "@trestle/sdk";
import PDFDocument from "pdfkit";

const SALES = { North: 1200, South: 950, East: 610, West: 1430 };

export default async function (input?: { sales?: Record<string, number> } | null): Promise<{ total: number; url: string }> {
  const sales = input?.sales ?? SALES;
  const total = Object.values(sales).reduce((sum, amount) => sum + amount, 0);

  await writeFile("sales.json", JSON.stringify(sales));
  const script = fileURLToPath(new URL("chart.py", import.meta.url));
  const drawn = await shell('python "$SCRIPT"', { env: { SCRIPT: script } });
  if (drawn.exitCode !== 0) throw new Error(`chart.py failed: ${drawn.stderr}`);

  const pdf = new PDFDocument();
  pdf.font("Helvetica-Bold").fontSize(20).text("Sales by region");
  pdf.font("Helvetica").fontSize(12).text(`In all: ${total}`).moveDown();
  pdf.image("chart.png", { width: 468 }).end();
  const { url } = await artifacts.write("sales.pdf", "application/pdf", await buffer(pdf));
  return { total, url };
}
