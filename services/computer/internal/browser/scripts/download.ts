// Called before a click on this node and after it, when it says whether the click asked for a download.
function download(this: Node & Record<symbol, Event | undefined>, clicked: boolean): Verdict {
  const key = Symbol.for("trestle.click");
  if (!clicked) {
    addEventListener("click", (event) => Object.defineProperty(this, key, { value: event, configurable: true }), { capture: true, once: true });
    return {};
  }
  const event = this[key];
  Reflect.deleteProperty(this, key);
  const link = (this instanceof Element ? this : this.parentElement)?.closest<HTMLAnchorElement>("a[download][href]");
  // For another origin, the attribute does not count.
  return { download: event?.defaultPrevented === false && link?.origin === origin && link.protocol.startsWith("http") };
}
