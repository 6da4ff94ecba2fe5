import fetch from "node-fetch";

export default async function run({ url }) {
  return (await fetch(url, { signal: new AbortController().signal })).text();
}
