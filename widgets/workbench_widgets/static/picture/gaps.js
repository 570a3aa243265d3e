// The places between a card's loops, where a click inlines it.
import { h, svg } from "../base/dom.js";

const GAP_WIDTH = 10;
const GAP_HEIGHT = 31;

/** @param {Py.Card} card */
export function gapMarks({ gaps, loop_y }) {
  return gaps.map((x, position) => {
    const gap = svg("rect", "gap");
    const box = { x: x - GAP_WIDTH / 2, y: loop_y - GAP_HEIGHT / 2, width: GAP_WIDTH, height: GAP_HEIGHT, rx: 5 };
    for (const [name, value] of Object.entries({ ...box, "data-gap": position })) gap.setAttribute(name, String(value));
    return gap;
  });
}

/** What inlining at the gap under the pointer would cost. */
export class GapTip {
  element = h(".gap-tip", { hidden: true, role: "tooltip" });
  tensor = null;
  /** @type {Py.Cost[]} */
  costs = [];
  gap = null;

  setCosts(tensor, costs) {
    this.tensor = tensor;
    this.costs = costs;
    this.show(this.gap);
  }

  show(gap) {
    this.gap = gap?.isConnected ? gap : null;
    this.element.hidden = !this.gap;
    if (!this.gap) return;
    const position = Number(gap.dataset.gap);
    const isPriced = Number(gap.parentNode.dataset.tensor) === this.tensor;
    const cost = isPriced ? this.costs.find((row) => row.position === position) : undefined;
    const isBarred = cost?.allowed === false;
    gap.classList.toggle("is-barred", isBarred);
    const detail = (isBarred && cost.title) || cost?.label;
    const heading = h("b", {}, `${isBarred ? "Cannot inline" : "Inline"} at ${position}`);
    this.element.replaceChildren(heading, h("div", {}, detail));
    const [room, at] = [this.element.parentElement.getBoundingClientRect(), gap.getBoundingClientRect()];
    const { offsetWidth: width, offsetHeight: height } = this.element;
    const below = at.bottom - room.top + 4;
    this.element.style.left = `${Math.max(4, Math.min(at.left - room.left - width / 2, room.width - width - 4))}px`;
    this.element.style.top = `${below + height < room.height ? below : at.top - room.top - height - 4}px`;
  }
}
