// Finds a point in this frame's viewport at which a click would reach the node.
async function aim(this: Node, centre: boolean): Promise<Verdict> {
  if (!this.isConnected) return { gone: true };
  const root = this.getRootNode() as ShadowRoot; // Or the document, where every text has a parent element.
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
  const shapes = [this === element ? element : range, ...((element as HTMLInputElement).labels ?? []), range];
  // From the slots down, as a node does not tell its slot in a closed shadow root.
  const slotted = [...element.querySelectorAll("slot"), ...(element.matches("slot") ? [element] : [])].flatMap((slot) => slot.assignedNodes({ flatten: true }));
  const hasText = (node: Node, x: number, y: number): boolean => {
    const text = document.createRange();
    text.selectNode(node);
    return [...text.getClientRects()].some((box) => box.left <= x && x <= box.right && box.top <= y && y <= box.bottom);
  };
  const reaches = (hit: Element, x: number, y: number): boolean =>
    (this.parentNode === root && this !== element ? hit === element : element.contains(hit)) ||
    hit.closest("label")?.control === element ||
    // A hit on text is given as one on its parent.
    slotted.some((node) => node.contains(hit) || (node instanceof Text && node.parentNode === hit && hasText(node, x, y)));
  // What is drawn in a checkbox's place is beside it, about as small, and no control.
  const decorates = (hit: Element, box: DOMRect): boolean => {
    const { width, height } = hit.getBoundingClientRect();
    const small = width <= Math.max(box.width, 64) && height <= Math.max(box.height, 64);
    const control = hit.closest("a[href], button, input, label, select, textarea");
    return element.matches("[type=checkbox]:enabled, [type=radio]:enabled") && element.parentNode?.contains(hit) === true && small && (!control || control.contains(element));
  };
  let cover: Element | null = null;
  let decorated: Verdict | undefined;
  for (const box of shapes.flatMap((shape) => [...shape.getClientRects()])) {
    const [left, right] = [Math.max(box.left, 0), Math.min(box.right, innerWidth)];
    const [top, bottom] = [Math.max(box.top, 0), Math.min(box.bottom, innerHeight)];
    if (right - left < 1 || bottom - top < 1) continue;
    const [x, y] = [(left + right) / 2, (top + bottom) / 2];
    const hit = root.elementFromPoint(x, y);
    if (hit && reaches(hit, x, y)) return { x, y, download: element.closest("a[download][href]") !== null };
    if (hit && decorates(hit, box)) decorated ??= { x, y, decorated: true };
    cover ??= hit;
  }
  if (decorated) return decorated;
  return { problem: cover ? `is covered by another element, a <${cover.localName}>; close that first` : "is not visible" };
}
