// Selects the options of this list that have the given labels or values.
function choose(this: Node, values: string[]): Verdict {
  if (!this.isConnected) return { gone: true };
  const list = this instanceof Element && this.closest("select");
  if (!list) return { problem: "is no <select>; click it, and then click its option" };
  if (list.matches(":disabled")) return { problem: "is disabled" };
  if (!list.multiple && values.length !== 1) return { problem: "takes exactly one value" };
  const options = [...list.options].filter((option) => !option.matches(":disabled"));
  const plain = (text: string): string => text.replace(/\s+/g, " ").trim().toLowerCase();
  const chosen = values.map(
    (value) => options.find((o) => o.label === value) ?? options.find((o) => o.value === value) ?? options.find((o) => plain(o.label) === plain(value)),
  );
  if (chosen.includes(undefined)) return { problem: "has no such option, or it is disabled; the snapshot lists its options" };
  for (const option of list.options) option.selected = chosen.includes(option);
  for (const type of ["input", "change"]) list.dispatchEvent(new Event(type, { bubbles: true, composed: true }));
  return {};
}
