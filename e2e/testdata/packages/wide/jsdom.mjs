import { JSDOM } from "jsdom";

export default async function run({ url }) {
  const { window } = new JSDOM(`<p>a</p><script>document.querySelector("p").append("b")</script>`, { runScripts: "dangerously", url });
  const request = new window.XMLHttpRequest();
  request.open("GET", url, false);
  request.send();
  return [window.document.querySelector("p").textContent, window.getComputedStyle(window.document.body).display, request.responseText];
}
