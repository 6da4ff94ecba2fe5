import initSqlJs from "sql.js";

export default async function run() {
  const { Database } = await initSqlJs();
  return new Database().exec("select 6 * 7 as answer");
}
