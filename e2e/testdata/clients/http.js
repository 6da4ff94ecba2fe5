import { once } from "node:events";
import http, { get as httpGet } from "node:http";
import https from "node:https";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { createGunzip } from "node:zlib";
import { overtake, program, race, readInTwo, relay } from "./cases.js";

export default program(({ url, secureUrl, ca }) => {
  const responseTo = async (request) => (await once(request, "response"))[0];
  const read = async (request) => text(await responseTo(request));
  const get = (path) => read(httpGet(url + path));
  const post = (path, options) => http.request(url + path, { method: "POST", ...options });
  const failure = (error) => `${error.code}: ${error.message}`;
  return {
    post() {
      const request = post("/echo/post");
      request.write("in ");
      return read(request.end("parts"));
    },
    piped: () => read(Readable.from(["from ", "a stream"]).pipe(post("/echo/piped"))),
    async continue() {
      const request = post("/echo/continue", { headers: { Expect: "100-continue" } });
      await once(request, "continue");
      return read(request.end("invited"));
    },
    https: () => read(https.request(`${secureUrl}/echo/secure`, { method: "POST", ca }).end("private")),
    "untrusted certificate": () => read(https.get(`${secureUrl}/echo/untrusted`)).catch((error) => error.code),
    async "own agent"() {
      const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
      const answers = await Promise.all(["a", "b"].map((label) => read(post(`/echo/agent-${label}`, { agent }).end(label))));
      agent.destroy();
      return answers.join();
    },
    async headers() {
      const response = await responseTo(httpGet(`${url}/status/404/headers`));
      await text(response);
      const { httpVersion, statusCode, statusMessage, headers, rawHeaders, complete } = response;
      return `${httpVersion} ${statusCode} ${statusMessage} ${headers["set-cookie"]} ${rawHeaders.includes("Set-Cookie")} ${complete}`;
    },
    async "repeated header and trailers"() {
      const response = await responseTo(httpGet(`${url}/trailers/tags`, { headers: ["Host", "service", "X-Tag", "a", "x-tag", "b"] }));
      await text(response);
      return response.trailers["x-tags"];
    },
    gzip: async () => text((await responseTo(httpGet(`${url}/gzip/text`))).pipe(createGunzip())),
    error: () => read(post("/reset/error").end()).catch(failure),
    "broken body": () => get("/truncated/body").catch(failure),
    async abort() {
      const controller = new AbortController();
      const pending = read(post("/held/abort", { signal: controller.signal }).end()).catch((error) => error.code);
      await get("/arrived/abort");
      controller.abort();
      return pending;
    },
    timeout() {
      const request = post("/held/timeout", { timeout: 200 }).end();
      request.on("timeout", () => request.destroy(new Error("too slow")));
      return read(request).catch((error) => error.message);
    },
    stream: async () => readInTwo(await responseTo(httpGet(`${url}/stream/whole`)), () => get("/release/whole")),
    relay: async () => relay(await responseTo(httpGet(`${url}/drip/letters`)), (path, body) => read(post(path).end(body))),
    all: () => overtake(get, "all"),
    race: () => race(get, "race"),
  };
});
