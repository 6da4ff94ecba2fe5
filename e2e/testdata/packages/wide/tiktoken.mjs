import { get_encoding } from "tiktoken";

export default async function run() {
  return [...get_encoding("cl100k_base").encode("High water at noon")];
}
