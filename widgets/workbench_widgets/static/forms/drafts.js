// What has been entered in forms. Typed text stays until its own form leads to a step.

const TYPED = ["text", "formula", "area"];

export class Drafts {
  drafts = new Map(); // a key → its form, and the map from the names of fields to their entries

  of(key, form, initial = {}) {
    const entered = this.drafts.get(key)?.entered ?? new Map(Object.entries(initial));
    this.drafts.set(key, { form, entered });
    return entered;
  }

  drop(key) {
    this.drafts.delete(key);
  }

  /** A chosen axis or tensor would hide the one that a new selection fills in. */
  dropChoices() {
    for (const { form, entered } of this.drafts.values()) {
      for (const { name, kind } of form.fields) {
        if (!TYPED.includes(kind) && entered.get(name)?.number === undefined) entered.delete(name);
      }
    }
  }
}

/** Forms are rebuilt at a paint. The function that this returns puts the caret back in the field that has it now. */
export function caretKeeper(root) {
  const field = /** @type {HTMLInputElement} */ (document.activeElement);
  if (!root.contains(field) || !field.matches("form input[type=text], form textarea")) return () => {};
  const [form, label, start, end] = [field.form.ariaLabel, field.ariaLabel, field.selectionStart, field.selectionEnd];
  const pane = field.closest("section"); // the editor and the inspector can show the same form at once
  return () => {
    const fields = /** @type {HTMLInputElement[]} */ ([
      ...pane.querySelectorAll("form :is(input[type=text], textarea)"),
    ]);
    const twin = fields.find(
      (other) => other.form.ariaLabel === form && other.ariaLabel === label && other.getClientRects().length,
    );
    if (field.isConnected || !twin) return;
    twin.focus({ preventScroll: true });
    twin.setSelectionRange(start, end);
  };
}
