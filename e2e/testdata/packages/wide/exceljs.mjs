import ExcelJS from "exceljs";

export default async function run() {
  const book = new ExcelJS.Workbook();
  book.addWorksheet("Tides").addRow(["Brest", 6.5]);
  const read = await new ExcelJS.Workbook().xlsx.load(await book.xlsx.writeBuffer());
  return read.getWorksheet("Tides").getRow(1).values;
}
