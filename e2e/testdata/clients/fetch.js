import { overtake, program, race, readInTwo, relay } from "./cases.js";

export default program(({ url }) => {
  const send = (path, options) => fetch(url + path, options);
  const get = async (path, options) => (await send(path, options)).text();
  const post = (path, body, options) => get(path, { method: "POST", body, ...options });
  const failure = (error) => `${error.name}: ${error.message} (${error.cause?.code})`;
  return {
    post: () => post("/echo/post", "hello"),
    async request() {
      const response = await fetch(new Request(`${url}/echo/request`, { method: "PUT", body: new URLSearchParams({ a: "b c" }) }));
      return `${await response.clone().text()}, ${await response.text()}`;
    },
    "streamed upload": () => post("/echo/upload", new Blob(["in ", "parts"]).stream(), { duplex: "half" }),
    async headers() {
      const { status, statusText, headers } = await send("/status/201/headers", { method: "HEAD" });
      return `${status} ${statusText} ${headers.getSetCookie()}`;
    },
    async "no content"() {
      const response = await send("/status/204/empty", { method: "DELETE" });
      return `${response.status} ${response.body}`;
    },
    async redirect() {
      const response = await send("/redirect/307/kept", { method: "POST", body: "again" });
      return `${response.redirected} ${response.url.replace(url, "")} ${await response.text()}`;
    },
    "redirect to a GET": () => post("/redirect/303/changed", "dropped"),
    "manual redirect": async () => (await send("/redirect/302/manual", { redirect: "manual" })).headers.get("location"),
    gzip: () => get("/gzip/text"),
    multipart() {
      const form = new FormData();
      form.set("title", "Report");
      form.set("file", new Blob(["contents"]), "a.txt");
      return post("/form/upload", form);
    },
    error: () => post("/reset/error", "lost").catch(failure),
    "broken body": () => get("/truncated/body").catch(failure),
    async abort() {
      const controller = new AbortController();
      const pending = post("/held/abort", "", { signal: controller.signal }).catch((error) => error.name);
      await get("/arrived/abort");
      controller.abort();
      return pending;
    },
    async "abort in the body"() {
      const controller = new AbortController();
      const { body } = await send("/stream/abandoned", { signal: controller.signal });
      return readInTwo(body, () => controller.abort()).catch((error) => error.name);
    },
    timeout: () => post("/held/timeout", "", { signal: AbortSignal.timeout(200) }).catch((error) => error.name),
    "timeout that is not reached": () => get("/echo/in-time", { signal: AbortSignal.timeout(60_000) }),
    "unread body": async () => String((await send("/echo/unread", { method: "POST", body: "x" })).status),
    stream: async () => readInTwo((await send("/stream/whole")).body, () => get("/release/whole")),
    relay: async () => relay((await send("/drip/letters")).body, post),
    all: () => overtake(get, "all"),
    race: () => race(get, "race"),
  };
});
