// Turns a point in this iframe's document into one in the document around it.
async function lift(this: HTMLElement, innerX: number, innerY: number): Promise<Verdict> {
  if (!this.isConnected) return { gone: true };
  await new Promise((drawn) => {
    requestAnimationFrame(() => requestAnimationFrame(drawn));
    setTimeout(drawn, 200);
  });
  const box = this.getBoundingClientRect();
  const style = getComputedStyle(this);
  const x = box.left + ((this.clientLeft + parseFloat(style.paddingLeft) + innerX) * box.width) / this.offsetWidth;
  const y = box.top + ((this.clientTop + parseFloat(style.paddingTop) + innerY) * box.height) / this.offsetHeight;
  const hit = isFinite(x + y) ? (this.getRootNode() as Document).elementFromPoint(x, y) : null;
  if (hit === this) return { x, y };
  return { problem: hit ? `is covered by another element, a <${hit.localName}>; close that first` : "is not visible" };
}
