// Stands in for a site that has a login and no API.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

const SIGN_IN = `<title>Sign in</title>
  <form method="post"><label>Password <input name="password" type="password"></label><button>Sign in</button></form>`;
const HOME = `<title>Ledger</title><h1>Ledger</h1><a href="/reports">Reports</a>`;
const REPORTS = `<title>Reports</title><h1>Sales</h1>
  <form action="/export">
    <label>Quarter <select name="quarter"><option>Q1<option>Q2<option>Q3<option>Q4</select></label>
    <button>Export CSV</button>
  </form>`;

export async function startSite(): Promise<{ url: string; password: string }> {
  const [password, cookie] = [randomUUID(), `session=${randomUUID()}`];
  const server = createServer(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url ?? "/", "http://localhost");
    const quarter = /^Q[1-4]$/.exec(searchParams.get("quarter") ?? "")?.[0];
    if (new URLSearchParams(await text(request)).get("password") === password) {
      response.writeHead(303, { location: "/", "set-cookie": `${cookie}; HttpOnly` }).end();
    } else if (request.headers.cookie !== cookie) {
      response.writeHead(200, { "content-type": "text/html" }).end(SIGN_IN);
    } else if (pathname === "/export" && quarter) {
      response.writeHead(200, { "content-type": "text/csv", "content-disposition": `attachment; filename="sales-${quarter}.csv"` });
      response.end(`quarter,region,total\n${quarter},north,1200\n${quarter},south,950\n${quarter},west,1430\n`);
    } else {
      response.writeHead(200, { "content-type": "text/html" }).end(pathname === "/reports" ? REPORTS : HOME);
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/`, password };
}
