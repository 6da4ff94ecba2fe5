import OpenAI from "openai";
import { program, readInTwo } from "./cases.js";

export default program(({ url }) => {
  const ask = (path, stream, options) =>
    new OpenAI({ baseURL: url + path, apiKey: "not-a-real-key" }).chat.completions.create(
      { model: "m", messages: [{ role: "user", content: "Hello" }], stream },
      options,
    );
  async function* words(path) {
    for await (const chunk of await ask(path, true)) yield chunk.choices[0].delta.content;
  }
  const release = (label) => async () => (await fetch(`${url}/release/${label}`)).text();
  return {
    stream: () => readInTwo(words("/openai/whole"), release("whole")),
    async "stream that is left"() {
      for await (const word of words("/openai/left")) return word;
    },
    retry: () => readInTwo(words("/flaky/openai/retried"), release("retried")),
    timeout: () => ask("/held/timeout", false, { timeout: 200, maxRetries: 0 }).catch((error) => error.message),
    status: () => ask("/status/401/refused", false).catch((error) => `${error instanceof OpenAI.AuthenticationError} ${error.status}`),
  };
});
