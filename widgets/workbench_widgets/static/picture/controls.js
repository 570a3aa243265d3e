// The controls above the picture: the view, search, focus, and the walk through promotion.
import { fill, h, tabs } from "../base/dom.js";

const VIEW_TABS = { tensors: "Tensors", history: "History", sets: "Sets" };
const VIEW_TITLES = {
  tensors: "A card for each tensor",
  history: "Every IterDomain and transform of each tensor",
  sets: "The graph of disjoint sets",
};
const LAST_PROMOTION_STEP = 6;
const TYPING_PAUSE = 180;

export class Controls {
  hit = 0;
  isTaken = false; // Enter has selected that result
  isEntered = false; // Enter came before the results did

  /**
   * @param {Bench} bench
   * @param {() => void} onHit is called when Enter takes a search result
   */
  constructor(bench, onHit) {
    /** @param {Py.StageActions["look"]} changes */
    this.look = (changes) => bench.stage("look", changes);
    this.onHit = onHit;
    this.seek = () => bench.stage("search", { text: this.search.value });
    this.tabs = tabs(VIEW_TABS, (view) => this.look({ view }));
    for (const [view, tab] of Object.entries(this.tabs.buttons)) tab.title = VIEW_TITLES[view];
    this.search = h("input.search", {
      type: "text",
      placeholder: "Search  /",
      "aria-label": "Search",
      title: "A tensor, an op, a loop's name, iS5, t1:0, #3, an extent or a parallel type. Enter selects each result.",
      spellcheck: "false",
      oninput: () => {
        clearTimeout(this.timer);
        this.timer = setTimeout(this.seek, TYPING_PAUSE);
      },
      onkeydown: ({ key, shiftKey }) => key === "Enter" && !shiftKey && this.#next(),
    });
    this.count = h("button.quiet.count", { title: "Next result (Enter)", onclick: () => this.#skip() });
    this.focus = h(
      "button.toggle",
      { title: "Show only the search result or the selected tensor, with its neighbours; or add it to those shown" },
      "Focus",
    );
    this.focus.onclick = () => this.#setFocus(this.#target, !this.data.focus.includes(this.#target));
    this.promotion = h(
      "button.toggle",
      { title: "Walk through the five steps of loop promotion ([ and ])" },
      "Promotion",
    );
    this.promotion.onclick = () => this.look({ promotion_step: this.data.walk ? null : 1 });
    this.chips = h(".strip.focused");
    this.slider = h("input", { type: "range", min: 1, max: LAST_PROMOTION_STEP, "aria-label": "Promotion step" });
    this.slider.oninput = () => this.look({ promotion_step: Number(this.slider.value) });
    this.sentence = h("p.sentence", { role: "status" });
    const ticks = h(
      ".ticks",
      { "aria-hidden": "true" },
      [..."12345="].map((tick) => h("span", {}, tick)),
    );
    this.walk = h(".strip.walk", {}, h(".walk-slider", {}, this.slider, ticks), this.sentence);
    const bar = h(".bar.controls", {}, this.tabs.element, this.count, this.search, this.focus, this.promotion);
    this.element = h(".picture-controls", {}, bar, this.chips, this.walk);
  }

  /** The search result to show: a tensor, and perhaps an axis with its set. */
  get current() {
    return this.data.found[this.hit];
  }

  /** What Focus applies to: whichever came last, a search or a selection. */
  get #target() {
    return this.isSearchLatest && this.current ? this.current[0] : this.selected;
  }

  /** @param {Py.Drawing} data */
  update(data, selected, names) {
    if (data.start !== this.data?.start) {
      clearTimeout(this.timer);
      this.search.value = data.sought;
    }
    if (selected !== this.selected) this.isSearchLatest = false;
    if (data.sought !== this.data?.sought) [this.hit, this.isTaken, this.isSearchLatest] = [0, false, true];
    if (this.hit >= data.found.length) this.hit = 0;
    this.data = data;
    this.selected = selected;
    if (this.isEntered && data.sought === this.search.value) queueMicrotask(() => this.#next());
    this.tabs.show(data.view);
    this.#showCount();
    this.focus.ariaPressed = String(data.focus.includes(this.#target));
    this.focus.disabled = selected == null;
    const chip = (id) =>
      h(
        "button.focus-chip",
        { title: "Take out of focus", onclick: () => this.#setFocus(id, false) },
        names.get(id),
        " ×",
      );
    const clear = h("button.quiet", { onclick: () => this.look({ focus: [] }) }, "Show all");
    fill(this.chips, h("span.hint", {}, "In focus, with neighbours:"), data.focus.map(chip), clear).hidden =
      !data.focus.length;
    this.promotion.ariaPressed = String(Boolean(data.walk));
    this.walk.hidden = !data.walk;
    if (!data.walk) return;
    const [step, title, sentence] = data.walk;
    if (!this.slider.matches(":active")) this.slider.value = String(step);
    fill(this.sentence, h("b", {}, `${title}. `), sentence);
  }

  stepPromotion(by) {
    const step = Math.min((this.data.walk?.[0] ?? 0) + by, LAST_PROMOTION_STEP);
    this.look({ promotion_step: step > 0 ? step : null });
  }

  #setFocus(tensor, isIn) {
    const others = this.data.focus.filter((id) => id !== tensor);
    this.look({ focus: isIn ? [...others, tensor] : others });
  }

  #skip() {
    this.isTaken = true;
    this.#next();
  }

  /** The first Enter takes the result that is shown, and each later one the next. */
  #next() {
    this.isEntered = this.search.value !== this.data.sought;
    clearTimeout(this.timer);
    if (this.isEntered) return this.seek();
    if (!this.data.found.length) return;
    if (this.isTaken) this.hit = (this.hit + 1) % this.data.found.length;
    this.isTaken = this.isSearchLatest = true;
    this.#showCount();
    this.onHit();
  }

  #showCount() {
    const { found, sought } = this.data;
    this.count.hidden = !sought.trim();
    this.count.textContent = found.length ? `${this.hit + 1} of ${found.length}` : "No match";
  }
}
