// Focuses this field and selects all that it holds, or sets one that takes no typing.
function fill(this: Node, text: string): Verdict {
  if (!this.isConnected) return { gone: true };
  const given = this instanceof Element ? this : this.parentElement;
  const field = (given?.closest("label")?.control ?? given) as HTMLInputElement | null;
  const typed = field?.matches("textarea, input:not([type=checkbox], [type=radio], [type=file], [type=button], [type=submit], [type=reset], [type=image])");
  if (!field || (!typed && !field.isContentEditable)) return { problem: "takes no text; give the reference of a text field" };
  if (field.matches(":disabled") || field.readOnly) return { problem: "is disabled or read-only" };
  field.focus();
  if (!typed) {
    getSelection()?.selectAllChildren(field);
    return {};
  }
  if ((field.getRootNode() as Document).activeElement !== field) return { problem: "cannot be focused; something may be in front of it" };
  const forms: Record<string, string | undefined> = { date: "2026-01-31", time: "13:45", "datetime-local": "2026-01-31T13:45", month: "2026-01", week: "2026-W05", color: "#00ff00", range: "5" };
  const form = forms[field.type];
  if (!form) {
    field.select();
    return {};
  }
  // The prototype's setter, which frameworks that watch the field's own do not mistake for theirs.
  const set = (value: string): boolean => Reflect.set(HTMLInputElement.prototype, "value", value, field);
  const before = field.value;
  set(text.trim());
  if (field.value.toLowerCase() !== text.trim().toLowerCase()) {
    set(before);
    return { problem: `does not take that value; write it like ${form}` };
  }
  for (const type of ["input", "change"]) field.dispatchEvent(new Event(type, { bubbles: true, composed: true }));
  return { done: true };
}
