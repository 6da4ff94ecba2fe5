import OpenAI from "openai";

export default async function run({ url }) {
  return new OpenAI({ baseURL: url, apiKey: "dummy" }).chat.completions.create({ model: "m", messages: [] });
}
