import Database from "better-sqlite3";

export default async function run() {
  const db = new Database("tides.db");
  db.exec("create table tides (height real); insert into tides values (1.5), (4.5)");
  return db.prepare("select avg(height) as mean, sqlite_version() as version from tides").get();
}
