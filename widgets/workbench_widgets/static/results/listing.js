// A listing whose lines are tied to the picture: pointing at either lights the other.
import { code, h, markOnly, plain, scrollWithin } from "../base/dom.js";

const KERNEL_START = /^(@(cuda\.)?jit|\.visible \.entry)/;
const MANGLED = /_ZN\w{40,}?(?=_param_\d+\b|\b)/g; // Numba's name for a kernel fills several lines

/** @type {(piece: Py.Line[0]) => Py.Line[0]} */
const unmangled = ([style, text]) => [style, text.replace(MANGLED, "_ZN…")];

/** Makes each buffer's name in a row that computes a tensor lead to that access. */
function linkAccesses(row, buffers, computed, onAccess) {
  const counts = new Map();
  const linked = (word) => {
    if (!Object.hasOwn(buffers, word)) return word;
    const tensor = buffers[word];
    const read = counts.get(tensor) ?? 0;
    counts.set(tensor, read + 1);
    const onclick = () => (tensor === computed ? onAccess(tensor, null, 0) : onAccess(tensor, computed, read));
    return h("span.access", { title: "Show how this index is derived", onclick }, word);
  };
  for (const piece of [...row.firstChild.childNodes])
    if (piece instanceof Text) piece.replaceWith(...piece.data.split(/(\w+)/).filter(Boolean).map(linked));
}

export class Listing {
  /**
   * `onAccess(tensor, consumer, read)` hears of a click on a buffer's name. A write has no consumer.
   * @param {Py.Code} listing
   */
  constructor({ lines, loops = [], origins = [], buffers = {}, folded = null }, picture, onAccess = null) {
    this.lines = lines;
    this.loops = loops;
    this.origins = origins;
    this.rows = lines.map((line) => h(".listed", {}, code(line.map(unmangled)), "\n"));
    for (const [at, [, [computed]]] of origins.entries())
      if (onAccess && computed !== undefined) linkAccesses(this.rows[at], buffers, computed, onAccess);
    const helpers = this.rows.slice(folded ?? lines.length);
    const fold = helpers.length > 0 && h("details", {}, h("summary", {}, `Helpers, ${helpers.length} lines`), helpers);
    this.element = h("pre.listing", {}, this.rows.slice(0, folded ?? lines.length), fold);
    this.element.addEventListener("pointerover", ({ target }) => {
      const [used, tensors] = origins[this.rows.indexOf(/** @type {Element} */ (target).closest(".wb-listed"))] ?? [
        [],
        [],
      ];
      picture.light(
        used.flatMap((loop) => loops[loop]),
        tensors,
      );
    });
    this.element.addEventListener("pointerleave", () => picture.light([], []));
  }

  get text() {
    return this.lines.map(plain).join("\n");
  }

  skipPreamble(pane) {
    const start = this.rows[this.lines.findIndex((line) => KERNEL_START.test(plain(line)))];
    pane.scrollTo(0, start ? start.offsetTop - 4 : 0);
  }

  /** Lights the lines that use these axes' loops, and marks those that compute the tensor. */
  light({ tensor, axes }, pane) {
    const isLit = this.loops.map((members) => axes.some((axis) => members.includes(axis)));
    const rowsWhere = (test) => this.rows.filter((_, line) => this.origins[line] && test(...this.origins[line]));
    const lit = rowsWhere((used) => used.some((loop) => isLit[loop]));
    const own = rowsWhere((_, tensors) => tensors.includes(tensor));
    markOnly(this.element, "is-lit", lit);
    markOnly(this.element, "is-computed", own);
    scrollWithin(pane, own[0]);
    scrollWithin(pane, lit[0]);
  }
}
