import { buffer } from "node:stream/consumers";
import { PDFParse } from "pdf-parse";
import PDFDocument from "pdfkit";

export default async function run() {
  const doc = new PDFDocument();
  doc.font("Times-Roman").text("High water at noon").end();
  const pdf = await buffer(doc);
  const parser = new PDFParse({ data: pdf });
  const { text } = await parser.getText();
  const { pages } = await parser.getScreenshot({ scale: 0.2 });
  await parser.destroy();
  return [text, pages[0].width];
}
