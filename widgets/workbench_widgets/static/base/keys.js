// The keyboard in menus and forms, and keeping the focus where it is while they are rebuilt.

const TYPING_PAUSE_MS = 1000;
const CONTROLS = "input, select, textarea, button, summary";

/**
 * The place of the label that typed letters ask for, or -1. One letter, however often, goes round those with it.
 * @param {string[]} labels
 */
export function typedMatch(labels, typed, current) {
  const words = labels.map((label) => label.toLowerCase());
  if (words.includes(typed) && (typed.length > 1 || words[current] !== typed)) return words.indexOf(typed);
  const first = words.findIndex((word) => word.startsWith(typed));
  if (typed.length > 1 && (first >= 0 || new Set(typed).size > 1)) return first;
  const next = words.findIndex((word, place) => place > current && word.startsWith(typed[0]));
  return next >= 0 ? next : words.findIndex((word) => word.startsWith(typed[0]));
}

/** Typing in a closed menu. The browser's own would start afresh at each letter, since a choice rebuilds its form. */
export class TypeAhead {
  typed = "";
  time = 0;

  /** Whether it took the key. */
  onKey({ key, target, timeStamp }) {
    if (!target.matches("select") || key.length > 1 || key === " ") return false;
    const goesOn = timeStamp - this.time < TYPING_PAUSE_MS && target.ariaLabel === this.label;
    this.typed = (goesOn ? this.typed : "") + key.toLowerCase();
    this.time = timeStamp;
    this.label = target.ariaLabel;
    const labels = [...target.options].map((option) => option.text);
    const place = typedMatch(labels, this.typed, target.selectedIndex);
    if (place >= 0 && place !== target.selectedIndex) {
      target.selectedIndex = place;
      for (const type of ["input", "change"]) target.dispatchEvent(new Event(type, { bubbles: true }));
    }
    return true;
  }
}

function isVisible(element) {
  return element.checkVisibility();
}

/** What tells a control from the others of its pane, and is the same when it is made again. */
function identity(control) {
  const label = control.ariaLabel ?? (control.matches("input") ? "" : control.textContent);
  return [control.tagName, control.type, control.closest("form")?.ariaLabel, label].join();
}

/**
 * Forms are rebuilt at a paint. The function that this returns gives the focus back to the control that has it now.
 * With `isSpent`, its text has led to a step, and is selected so that typing replaces it.
 */
export function focusKeeper(root) {
  const control = /** @type {HTMLInputElement} */ (document.activeElement);
  if (!root.contains(control) || !control.closest("form, .wb-chips, .wb-programs")) return () => {};
  const pane = control.closest("section") ?? root; // the editor and the inspector can show the same form at once
  const [name, form, start, end] = [identity(control), control.form, control.selectionStart, control.selectionEnd];
  const visible = () => /** @type {HTMLInputElement[]} */ ([...pane.querySelectorAll(CONTROLS)]).filter(isVisible);
  const namesakes = () => visible().filter((other) => identity(other) === name);
  const [place, scrolled] = [namesakes().indexOf(control), control.scrollTop];
  return (isSpent) => {
    if (control.isConnected) return;
    const twin = namesakes()[place] ?? visible().find((other) => form && other.form?.ariaLabel === form.ariaLabel);
    twin?.focus({ preventScroll: true });
    if (!twin?.matches("input[type=text], textarea")) return;
    if (isSpent) twin.select();
    else twin.setSelectionRange(start, end);
    twin.scrollTop = scrolled;
  };
}

/** Puts the focus in the first field of the form that shows under `root`, if one does. */
export function enterForm(root) {
  const fields = [...root.querySelectorAll("form :is(input, select, textarea, button)")];
  fields.find(isVisible)?.focus({ preventScroll: true });
}

/** The arrows, Home and End move among the items of a drop-down menu. Whether it took the key. */
export function onMenuKey({ key, target }) {
  const menu = target.closest(".wb-drop");
  const by = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, Home: 0, End: 0 }[key];
  if (!menu || by === undefined || target.matches("select, input[type=text]") || !(menu.open || key === "ArrowDown"))
    return false;
  menu.open = true;
  const items = [...menu.querySelectorAll(".wb-drop-list :is(button, input, select)")].filter(isVisible);
  const here = items.indexOf(target);
  const isFromEnd = key === "End" || (here < 0 && by < 0);
  items.at(isFromEnd ? -1 : key === "Home" ? 0 : (here + by) % items.length)?.focus();
  return true;
}
