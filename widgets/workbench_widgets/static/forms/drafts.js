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
