import { load } from "cheerio";

export default async function run() {
  return load("<ul><li>a<li class=b>c</ul>")("li.b").text();
}
