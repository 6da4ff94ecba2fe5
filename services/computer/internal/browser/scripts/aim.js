// Finds a point in this frame's viewport at which a click would reach the node.
async function aim(centre) {
  if (!this.isConnected) return { gone: true };
  const root = this.getRootNode();
  const element = this instanceof Element ? this : (this.parentElement ?? root.host);
  if (element.matches("option") && element.closest("select:not([multiple]):not([size])")) {
    return { problem: "is an option of a list; use browser_select on the list" };
  }
  // A second try gets out from under a fixed header.
  if (centre) element.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
  await new Promise((drawn) => {
    requestAnimationFrame(() => requestAnimationFrame(drawn));
    setTimeout(drawn, 200);
  });
  const range = document.createRange();
  range.selectNodeContents(this);
  // A styled checkbox is often hidden, and shown by its label.
  const shapes = [this === element ? element : range, ...(element.labels ?? []), range];
  let cover;
  for (const box of shapes.flatMap((shape) => [...shape.getClientRects()])) {
    const [left, right] = [Math.max(box.left, 0), Math.min(box.right, innerWidth)];
    const [top, bottom] = [Math.max(box.top, 0), Math.min(box.bottom, innerHeight)];
    if (right - left < 1 || bottom - top < 1) continue;
    const [x, y] = [(left + right) / 2, (top + bottom) / 2];
    const hit = root.elementFromPoint(x, y);
    const slotted = hit === root.host || root.host?.contains(hit);
    if (hit && (element.contains(hit) || hit.closest("label")?.control === element || slotted)) {
      return { x, y, download: element.closest("a[download][href^=http], a[download][href]:not([href*=':']):not([href^='#'])") !== null };
    }
    cover ??= hit;
  }
  return { problem: cover ? `is covered by another element, a <${cover.localName}>; close that first` : "is not visible" };
}
