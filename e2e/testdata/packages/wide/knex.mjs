import knex from "knex";

export default async function run({ url }) {
  const db = knex({ client: "pg", connection: { host: "127.0.0.1", port: Number(new URL(url).port), user: "none" } });
  const { sql } = db("tides").where({ port: "Brest" }).toSQL().toNative();
  await db.destroy();
  return [sql, typeof db.client.driver.Pool];
}
