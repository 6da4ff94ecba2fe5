import { buffer } from "node:stream/consumers";
import PDFDocument from "pdfkit";

export default async function run() {
  const doc = new PDFDocument();
  doc.font("Times-Roman").text("High water at noon").end();
  const pdf = await buffer(doc);
  return [pdf.subarray(0, 8).toString(), pdf.includes("Times-Roman"), doc.widthOfString("High water")];
}
