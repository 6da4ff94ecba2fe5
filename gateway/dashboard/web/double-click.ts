// The first click of a double click may redraw the page. The second would then
// hit what has come under the pointer: Enable after Disable, or a dialog's Delete.

const WITHIN_MS = 500;
const WITHIN_PIXELS = 8;

/** Drops every click of a series but the first, if the series touches a button. */
export function ignoreDoubleClicks(): void {
  let last: { event: MouseEvent; onButton: boolean } | undefined;
  const filter = (event: MouseEvent): void => {
    if (event.detail === 0) return; // It came from the keyboard.
    // A touch screen may not count taps in `detail`.
    const repeats = event.detail > 1 || (last !== undefined && follows(last.event, event));
    const onButton = (event.target as Element).closest("button") !== null || (repeats && last?.onButton === true);
    last = { event, onButton };
    if (!repeats || !onButton) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", filter, { capture: true });
}

function follows(first: MouseEvent, second: MouseEvent): boolean {
  const distance = Math.hypot(second.clientX - first.clientX, second.clientY - first.clientY);
  return second.timeStamp - first.timeStamp < WITHIN_MS && distance < WITHIN_PIXELS;
}
