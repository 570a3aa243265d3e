// The graph: what is marked in it, what a gesture does to it, and what is kept in sight.

import { fill, h, svg } from "../base/dom.js";
import { Cards } from "./cards.js";
import { Controls } from "./controls.js";
import { GapTip } from "./gaps.js";
import { zoomed } from "./geometry.js";
import { Viewport } from "./viewport.js";

const NOTHING = { tensors: [], axes: [] };
const DETAILS = { full: "All axes", loops: "Loops", names: "Names" };
const MOST_OPENED = 12; // of the tensors, and of the axes, that one explanation names
const MOST_SIGNPOSTS = 4;
const NOTABLE_RESIZE = 48; // more than the legend can grow by, or it and the level of detail could chase each other
const RESIZE_PAUSE = 120;
const PINCH_PAUSE = 350; // so that one pinch does not rush through all the levels of detail

export class Picture {
  data = /** @type {Py.Drawing} */ ({ width: 0, height: 0, cards: [], found: [], focus: [] });
  /** @type {Py.Actions["select"]} */
  chosen = { tensor: null };
  now = /** @type {Py.Now} */ ({ changed: [] });
  names = new Map();
  cards = new Cards();
  blamed = NOTHING;
  standing = ""; // the culprits that were last brought into view unasked
  awaited = null; // those to bring into view once Python has unfolded them
  anchor = null; // the card that a gesture has asked to stand still
  room = [0, 0]; // as Python was last told it
  pinchedAt = 0;
  onGap = null; // (tensor, position), on a click between two loops
  onGapHover = null; // (tensor), when its costs are wanted
  onPoint = null; // ({ tensor, axes } or null), as the pointer moves

  /** @param {Bench} bench */
  constructor(bench) {
    this.send = bench.send;
    /** @param {Py.StageActions["look"]} changes */
    this.look = (changes) => bench.stage("look", changes);
    this.arrows = svg("g");
    const world = svg("g");
    this.drawing = svg("svg", "wb-drawing");
    world.append(this.arrows, this.cards.layer);
    this.drawing.append(world);
    this.frame = h(".frame", { tabindex: 0, "aria-label": "The tensors and their IterDomains" }, this.drawing);
    this.viewport = new Viewport(
      this.frame,
      world,
      () => this.#draw(),
      (factor, x, y) => this.#pinch(factor, x, y),
    );
    this.controls = new Controls(bench, () => this.#takeHit());
    this.tip = new GapTip();
    this.legend = h(".keys");
    this.signposts = h(".signposts");
    this.empty = h(".empty", {}, "No tensors yet. Step forward, or add an input under Build.");
    const tool = (label, title, onclick) => h("button", { title, "aria-label": title, onclick }, label);
    this.folding = tool("Fold", "Fold tensors that are scheduled alike", () => this.#toggleFolding());
    this.detail = h("span.detail", { title: "What the cards show. Zoom in for more, and out for less." });
    const tools = h(
      ".zoom",
      {},
      tool("−", "Zoom out (-)", () => this.#zoom(0.8)),
      this.detail,
      tool("+", "Zoom in (+, or Ctrl and the wheel)", () => this.#zoom(1.25)),
      tool("Fit", "Fit the whole picture (F)", () => this.#fit()),
      this.folding,
    );
    const canvas = h(".canvas", {}, this.frame, this.empty, this.signposts, this.tip.element);
    this.element = h(".picture", {}, this.controls.element, canvas, h(".legend", {}, tools, this.legend));
    this.drawing.addEventListener("pointerover", ({ target }) => this.#point(target));
    this.drawing.addEventListener("pointerleave", () => this.#point(this.drawing));
    this.drawing.addEventListener("click", ({ target }) => this.#click(target));
  }

  /** @param {Py.View} data */
  update({ picture, selection, now }) {
    const before = this.data;
    const moved = now.id !== this.now.id;
    // A click is marked at once, and the picture may change before Python has heard of it.
    const chosenNow = selection === this.selection ? this.chosen : selection;
    const reselected = chosenNow.tensor !== this.chosen.tensor;
    this.selection = selection;
    const isFresh = picture.start !== before.start;
    const isAnother = isFresh || picture.view !== before.view || String(picture.focus) !== String(before.focus);
    const held = !this.anchor && picture.detail !== before.detail && this.#chosenCard();
    const staysWhole = held && this.viewport.holds(held);
    const anchor = isAnother ? null : (this.anchor ?? this.#standingCard());
    [this.now, this.chosen, this.names] = [now, chosenNow, new Map(selection.tensors)];
    if (moved) this.blamed = NOTHING;
    if (moved) this.tip.setCosts(null, []);
    if (isAnother) this.standing = "";
    if (picture !== before) this.#place(picture);
    const after = anchor && this.#cardAfter(anchor);
    if (after) this.viewport.follow(anchor, after);
    // Otherwise the view moves only if a step's changes, or a new selection, would be out of sight.
    const changed = this.cards.holding({ tensors: moved ? now.changed : [], axes: [] });
    const unseen = !changed.some((card) => this.viewport.sees(card)) && changed.at(-1);
    const chosen = (reselected || isAnother || staysWhole) && this.#chosenCard();
    if (isAnother) this.viewport.restart();
    this.wanted = (isAnother && chosen) || unseen || chosen;
    const isRearranged = picture.detail !== before.detail || picture.cards.length !== before.cards.length;
    this.controls.update(picture, chosenNow.tensor, this.names);
    this.viewport.settle(picture, this.wanted, isRearranged && (this.viewport.isFitted || !moved));
    if (this.awaited && picture !== before) this.#show(this.awaited);
    if (picture.walk?.[0] !== before.walk?.[0] || (isAnother && picture.walk)) this.#show(picture.told);
    if (picture.sought !== before.sought && picture.found.length) this.#reveal(this.#hit());
    this.tip.show(this.tip.gap);
  }

  resize() {
    const chosen = this.#chosenCard();
    const wasWhollySeen = chosen && this.viewport.holds(chosen);
    const wasPlaced = this.viewport.isPlaced;
    this.viewport.settle(this.data, wasPlaced ? wasWhollySeen && chosen : this.wanted);
    if (this.viewport.isFitted) this.#show(this.blamed);
    clearTimeout(this.resizeTimer);
    const room = this.viewport.capacity;
    if (Math.min(...room) > 0 && room.some((length, at) => Math.abs(length - this.room[at]) > NOTABLE_RESIZE)) {
      this.resizeTimer = setTimeout(() => this.look({ room: (this.room = room) }), wasPlaced ? RESIZE_PAUSE : 0);
    }
  }

  /**
   * Outlines the culprits of a finding, or none, and brings them into view. Those of a finding that is
   * not `pointedAt` are brought only once, so that the user can look elsewhere.
   */
  blame(finding, isPointedAt = false) {
    const { tensors = [], axes = [] } = finding?.step === this.now.id ? finding : {};
    this.blamed = { tensors, axes };
    const key = JSON.stringify(this.blamed);
    if (isPointedAt || key !== this.standing) this.#reveal(this.blamed);
    if (!isPointedAt) this.standing = key;
    this.#mark();
  }

  /** Each cost has a `position`, a `label`, a `title`, and whether it is `allowed`. */
  showGaps(tensor, costs) {
    this.tip.setCosts(tensor, costs);
  }

  /** Lights axes and tensors from outside, as for a line of the kernel. */
  light(axes, tensors) {
    this.#light(this.cards.axes(axes));
    this.cards.mark("is-computed", this.cards.tensors(tensors));
  }

  /** Whether the key was the picture's. */
  onKey({ key }) {
    const action = {
      "+": () => this.#zoom(1.25),
      "=": () => this.#zoom(1.25),
      "-": () => this.#zoom(0.8),
      f: () => this.#fit(),
      "/": () => this.controls.search.select(),
      "[": () => this.controls.stepPromotion(-1),
      "]": () => this.controls.stepPromotion(1),
    }[key.toLowerCase()];
    action?.();
    return Boolean(action);
  }

  /** A pinch keeps the card under `point` still. The buttons and the keys keep the selected one. */
  #zoom(factor, point = null) {
    const [x, y] = point ?? [this.viewport.room.width / 2, this.viewport.room.height / 2];
    const { detail, scale } = zoomed({ detail: this.data.detail, scale: this.viewport.scale }, factor);
    if (detail === this.data.detail) return this.viewport.scaleTo(scale, x, y);
    const distance = (card) => this.viewport.distance(card, x, y);
    if (point) [this.anchor] = this.data.cards.filter(({ id }) => id >= 0).sort((a, b) => distance(a) - distance(b));
    this.viewport.mayShrink = false;
    this.pinchedAt = performance.now();
    this.look({ detail });
  }

  #pinch(factor, x, y) {
    if (performance.now() - this.pinchedAt > PINCH_PAUSE) this.#zoom(factor, [x, y]);
  }

  #fit() {
    this.viewport.restart(true);
    this.viewport.settle(this.data);
    this.look({ detail: "fit", room: (this.room = this.viewport.capacity) });
  }

  #toggleFolding() {
    this.look({ fold: !isAllFolded(this.data), opened: [], kernels: [], named: NOTHING });
  }

  #chosenCard() {
    return this.cards.holding({ tensors: [this.chosen.tensor], axes: [this.chosen.axis] })[0];
  }

  /** The card that is to stand still: the selected one if it is in sight, or else the topmost that is. */
  #standingCard() {
    const seen = this.data.cards.filter((card) => card.id >= 0 && this.viewport.sees(card));
    const chosen = this.cards.hasTensors && seen.find((card) => card.tensors.includes(this.chosen.tensor));
    return chosen || seen.sort((a, b) => a.y - b.y)[0];
  }

  /** What a card has become. A fold that opens grows downwards from its first tensor. */
  #cardAfter({ id, tensors }) {
    if (!this.cards.hasTensors) return this.cards.entries.get(id)?.card;
    return this.cards.holding({ tensors, axes: [] })[0];
  }

  #hit() {
    const [tensor, axis] = this.controls.current;
    return { tensors: [tensor], axes: axis === null ? [] : [axis] };
  }

  /** Enter in the search box selects the result, so that the forms and Focus go on from it. */
  #takeHit() {
    const [tensor, axis] = this.controls.current;
    this.#select(tensor, axis);
    this.#reveal(this.#hit());
  }

  /** Brings tensors and axes into view, and asks Python to unfold any that the picture does not show. */
  #reveal({ tensors, axes }) {
    const named = { tensors: tensors.slice(0, MOST_OPENED), axes: axes.slice(0, MOST_OPENED) };
    if (!named.tensors.length && !named.axes.length) return;
    this.#show(named);
    if (!this.cards.hides(named) || JSON.stringify(named) === JSON.stringify(this.data.named)) return;
    this.awaited = named;
    this.look({ named });
  }

  #show(named) {
    if (JSON.stringify(this.awaited) === JSON.stringify(this.data.named)) this.awaited = null;
    const cards = this.cards.holding(named);
    this.viewport.show(cards);
    // A card can be larger than the frame.
    const cells = cards.length && !this.viewport.holds(cards[0]) ? this.cards.axes(named.axes.slice(0, 1)) : [];
    this.viewport.show(cells.map((cell) => this.viewport.boxOf(cell)));
  }

  /** @param {Py.Drawing} picture */
  #place(picture) {
    if (picture.arrows !== this.data.arrows) this.arrows.innerHTML = picture.arrows;
    if (legendText(picture) !== legendText(this.data)) this.#showLegend(picture);
    this.data = picture;
    this.anchor = null;
    this.cards.place(picture);
    Object.assign(this.element.dataset, { view: picture.view, detail: picture.detail });
    this.folding.ariaPressed = String(isAllFolded(picture));
    this.detail.textContent = DETAILS[picture.detail];
    this.folding.hidden = !this.cards.hasTensors;
    this.empty.hidden = this.names.size > 0;
  }

  /** @param {Py.Drawing} picture */
  #showLegend(picture) {
    fill(
      this.legend,
      picture.legend.map(([swatch, text]) =>
        h("span.key", { title: picture.title }, svg("svg", "wb-swatch", swatch), text),
      ),
      picture.sizes && h("span.key", {}, picture.sizes),
      picture.warnings.map((warning) => h("span.warning", {}, warning)),
    );
  }

  #draw() {
    this.drawing.classList.toggle("is-far", this.viewport.scale < 1);
    this.cards.draw(this.viewport);
    this.#mark();
  }

  #mark() {
    const { cards, blamed } = this;
    const both = (tensors, axes) => [...(cards.hasTensors ? cards.tensors(tensors) : []), ...cards.axes(axes)];
    const hits = (found) => [
      ...cards.tensors(found.filter(([, axis]) => !cards.ofAxis.has(axis)).map(([tensor]) => tensor)),
      ...cards.axes(found.map(([, axis]) => axis)),
      ...(cards.hasTensors ? [] : found.map(([, , set]) => cards.entries.get(set)?.group)), // it may not list them all
    ];
    cards.mark("is-changed", both(this.now.changed, this.now.changed_axes ?? []));
    cards.mark("is-chosen", both([this.chosen.tensor], [this.chosen.axis]));
    cards.mark("is-blamed", both(blamed.tensors, blamed.axes));
    cards.mark("is-found", hits(this.data.found));
    cards.mark("is-hit", hits(this.data.found.length ? [this.controls.current] : []));
    this.#showSignposts();
  }

  /** A button for each culprit that did not fit in the frame. */
  #showSignposts() {
    const unseen = this.cards.holding(this.blamed).filter((card) => !this.viewport.sees(card, -12));
    const signs = unseen.slice(0, MOST_SIGNPOSTS).map((card) => `${this.viewport.bearing(card, -12)} ${card.label}`);
    const sign = (text, at) =>
      h("button", { title: "Named by the explanation", onclick: () => this.viewport.show([unseen[at]]) }, text);
    if (signs.length || this.signposts.firstChild) fill(this.signposts, signs.map(sign));
  }

  #point(target) {
    const gap = target.closest("[data-gap]");
    const cell = target.closest("[data-set]");
    const tensor = ownerOf(target);
    this.tip.show(gap);
    if (gap && tensor !== this.tip.tensor) this.onGapHover?.(tensor);
    const set = cell ? this.cards.having("set", [cell.dataset.set]) : [];
    const ends = this.cards.axes(cell?.dataset.concretised?.split(" ") ?? []);
    this.#light([...set, ...ends]);
    this.cards.mark(
      "is-end",
      ends.filter((end) => !set.includes(end)),
    );
    const own = cell?.dataset.axis ? [cell] : set;
    const axes = own.filter(({ dataset }) => dataset.axis).map(({ dataset }) => Number(dataset.axis));
    this.onPoint?.(cell || tensor !== null ? { tensor, axes } : null);
  }

  #light(cells) {
    this.cards.mark("is-lit", cells);
    this.cards.layer.classList.toggle("has-lit", cells.length > 0);
  }

  #click(target) {
    const [card, tensor, { opened }] = [this.cards.around(target), ownerOf(target), this.data];
    const heading = target.closest("[data-kernel]");
    if (heading || card?.is_closed) return this.#openKernel(card?.kernel ?? Number(heading.dataset.kernel), !heading);
    if (tensor === null) return;
    if (target.closest(".refold")) {
      const fold = this.cards.opened.get(tensor);
      this.anchor = card;
      return this.look({ opened: opened.filter((other) => other !== fold), named: NOTHING });
    }
    if (card && this.cards.isFolded(card)) {
      this.anchor = card;
      this.look({ opened: [...opened, card.tensors] });
    }
    const { axis, gap } = target.closest("[data-axis], [data-gap]")?.dataset ?? {};
    this.#select(tensor, axis === undefined ? null : Number(axis));
    if (gap !== undefined) this.onGap?.(tensor, Number(gap));
  }

  #openKernel(number, isOpen) {
    this.anchor = this.data.cards.find((card) => card.kernel === number);
    const others = this.data.kernels.filter(([other]) => other !== number);
    this.look({ kernels: [...others, [number, isOpen]], named: NOTHING });
  }

  #select(tensor, axis) {
    this.chosen = { tensor, axis };
    this.#mark();
    this.send("select", this.chosen);
  }
}

/** @param {Py.Drawing} picture */
function legendText({ title, legend, sizes, warnings }) {
  return String([title, legend, sizes, warnings]);
}

/** @param {Py.Drawing} picture */
function isAllFolded({ is_folding, opened, kernels, named }) {
  return is_folding && [opened, kernels, named.tensors, named.axes].every((list) => !list.length);
}

function ownerOf(element) {
  const { tensor, owner = tensor } = element.closest("[data-tensor], [data-owner]")?.dataset ?? {};
  return owner === undefined ? null : Number(owner);
}
