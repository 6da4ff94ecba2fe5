import { request } from "undici";

export default async function run({ url }) {
  return (await request(url)).body.text();
}
