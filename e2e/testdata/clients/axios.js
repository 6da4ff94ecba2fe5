import axios from "axios";
import { overtake, program, race, readInTwo } from "./cases.js";

export default program(({ url }) => {
  const client = axios.create({ baseURL: url, proxy: false });
  const get = async (path, options) => (await client.get(path, options)).data;
  const post = async (path, body, options) => (await client.post(path, body, options)).data;
  return {
    post: () => post("/echo/post", { amount: 5 }),
    async redirect() {
      const { data, request } = await client.post("/redirect/307/kept", "again");
      return `${request.res.responseUrl.replace(url, "")} ${data}`;
    },
    gzip: () => get("/gzip/text"),
    multipart() {
      const form = new FormData();
      form.set("title", "Report");
      form.set("file", new Blob(["contents"]), "a.txt");
      return post("/form/standard", form);
    },
    "multipart by form-data": async () => (await client.postForm("/form/package", { title: "Report", file: Buffer.from("contents") })).data,
    status: () => post("/status/422/refused").catch((error) => `${error.code} ${error.response.status}`),
    error: () => post("/reset/error").catch((error) => `${error.code}: ${error.message}`),
    async abort() {
      const controller = new AbortController();
      const pending = post("/held/abort", "", { signal: controller.signal }).catch((error) => error.code);
      await get("/arrived/abort");
      controller.abort();
      return pending;
    },
    timeout: () => post("/held/timeout", "", { timeout: 200 }).catch((error) => `${error.code}: ${error.message}`),
    "timeout that is not reached": () => get("/echo/in-time", { timeout: 60_000 }),
    stream: async () => readInTwo(await get("/stream/whole", { responseType: "stream" }), () => get("/release/whole")),
    all: () => overtake(get, "all"),
    race: () => race(get, "race"),
  };
});
