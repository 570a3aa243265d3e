// The graph. A card is redrawn only if it changed, and only while it is near the view.

import { fill, h, markOnly, svg } from "../base/dom.js";
import { Controls } from "./controls.js";
import { GapTip, gapMarks } from "./gaps.js";
import { Viewport } from "./viewport.js";

const NEAR = 120;
const LEGIBLE_HISTORY = 0.8;
const SMALLEST_DETAILED = 0.22;

export class Picture {
  cards = new Map(); // a tensor's id, or in the graph of sets a vertex's → { group, card, markup }
  data = /** @type {Py.Drawing} */ ({ width: 0, height: 0, cards: [], found: [], focus: [] });
  /** @type {Py.Actions["select"]} */
  chosen = { tensor: null };
  now = /** @type {Py.Now} */ ({ changed: [] });
  names = new Map();
  blamed = null;
  onGap = null; // (tensor, position), on a click between two loops
  onGapHover = null; // (tensor), when its costs are wanted
  onPoint = null; // ({ tensor, axes } or null), as the pointer moves

  /** @param {Bench} bench */
  constructor(bench) {
    this.send = bench.send;
    this.arrows = svg("g");
    this.layer = svg("g");
    const world = svg("g");
    const drawing = svg("svg", "wb-drawing");
    world.append(this.arrows, this.layer);
    drawing.append(world);
    this.frame = h(".frame", { tabindex: 0, "aria-label": "The tensors and their IterDomains" }, drawing);
    this.viewport = new Viewport(this.frame, world, () => this.#drawNearCards());
    this.controls = new Controls(bench, () => this.#goToHit(true));
    this.tip = new GapTip();
    this.legend = h(".legend");
    this.empty = h(".empty", {}, "No tensors yet. Step forward, or add an input under Build.");
    const tool = (label, title, onclick) => h("button", { title, "aria-label": title, onclick }, label);
    const tools = h(
      ".zoom",
      {},
      tool("−", "Zoom out (-)", () => this.viewport.zoom(0.8)),
      tool("+", "Zoom in (+, or Ctrl and the wheel)", () => this.viewport.zoom(1.25)),
      tool("Fit", "Fit the whole picture (F)", () => this.viewport.fit()),
    );
    const canvas = h(".canvas", {}, this.frame, this.empty, tools, this.tip.element);
    this.element = h(".picture", {}, this.controls.element, canvas, this.legend);
    drawing.addEventListener("pointerover", ({ target }) => this.#point(target));
    drawing.addEventListener("pointerleave", () => this.#point(drawing));
    drawing.addEventListener("click", ({ target }) => this.#click(target));
  }

  /** @param {Py.View} data */
  update({ picture, selection, now }) {
    const before = this.data;
    const moved = now.id !== this.now.id;
    const reselected = selection.tensor !== this.chosen.tensor;
    const isAnother = picture.view !== before.view || String(picture.focus) !== String(before.focus);
    const anchor = isAnother ? null : this.#anchor();
    [this.now, this.chosen, this.names] = [now, selection, new Map(selection.tensors)];
    if (moved) this.blamed = null;
    if (moved) this.tip.setCosts(null, []);
    this.controls.update(picture, selection.tensor, this.names);
    if (picture !== before) this.#place(picture);
    this.element.dataset.view = picture.view;
    const after = anchor && this.cards.get(anchor.id)?.card;
    if (after) this.viewport.follow(anchor, after);
    // Otherwise the view moves only if a step's changes, or a new selection, would be out of sight.
    const changed = moved ? now.changed.map((id) => this.#cardOf(id)).filter((card) => card) : [];
    const unseen = !changed.some((card) => this.viewport.sees(card)) && changed.at(-1);
    const chosen = (reselected || isAnother) && this.#cardOf(selection.tensor, selection.axis);
    if (isAnother) this.viewport.restart(picture.view === "history" ? LEGIBLE_HISTORY : undefined);
    this.wanted = (isAnother && chosen) || unseen || chosen;
    this.viewport.settle(picture, this.wanted, picture.cards.length !== before.cards.length && picture.view !== "sets");
    if (picture.sought !== before.sought) this.#goToHit();
    this.tip.show(this.tip.gap);
  }

  resize() {
    const chosen = this.#cardOf(this.chosen.tensor, this.chosen.axis);
    const wasWhollySeen = chosen && this.viewport.holds(chosen);
    this.viewport.settle(this.data, this.viewport.isPlaced ? wasWhollySeen && chosen : this.wanted);
  }

  /** Outlines the culprits of a finding, or none. */
  blame(finding) {
    this.blamed = finding?.step === this.now.id ? finding : null;
    this.#mark();
  }

  /** Each cost has a `position`, a `label`, a `title`, and whether it is `allowed`. */
  showGaps(tensor, costs) {
    this.tip.setCosts(tensor, costs);
  }

  /** Lights axes and tensors from outside, as for a line of the kernel. */
  light(axes, tensors) {
    this.#light(this.#axes(axes));
    markOnly(this.layer, "is-computed", this.#tensors(tensors));
  }

  /** Whether the key was the picture's. */
  onKey({ key }) {
    const { viewport, controls } = this;
    const action = {
      "+": () => viewport.zoom(1.25),
      "=": () => viewport.zoom(1.25),
      "-": () => viewport.zoom(0.8),
      f: () => viewport.fit(),
      "/": () => controls.search.select(),
      "[": () => controls.stepPromotion(-1),
      "]": () => controls.stepPromotion(1),
    }[key.toLowerCase()];
    action?.();
    return Boolean(action);
  }

  get #hasTensors() {
    return this.data.view !== "sets";
  }

  #cardOf(tensor, axis, set) {
    if (this.#hasTensors) return this.cards.get(tensor)?.card;
    const listed = axis == null ? `data-owner="${tensor}"` : `data-axis="${axis}"`;
    return this.cards.get(set)?.card ?? this.data.cards.find((card) => card.svg.includes(listed));
  }

  /** The card that is to stand still: the selected one if it is in sight, or else the topmost that is. */
  #anchor() {
    const seen = this.data.cards.filter((card) => card.id >= 0 && this.viewport.sees(card));
    const chosen = this.#hasTensors && seen.find((card) => card.id === this.chosen.tensor);
    return chosen || seen.sort((a, b) => a.y - b.y)[0];
  }

  #goToHit(mayWidenFocus = false) {
    const hit = this.controls.current;
    const card = hit && this.#cardOf(...hit);
    if (card) this.viewport.show(card);
    else if (hit && mayWidenFocus) this.controls.look({ focus: [...this.data.focus, hit[0]] });
    this.#mark();
  }

  /** @param {Py.Drawing} picture */
  #place(picture) {
    if (picture.arrows !== this.data.arrows) this.arrows.innerHTML = picture.arrows;
    if (picture.view !== this.data.view) {
      this.cards.clear();
      this.layer.replaceChildren();
    }
    if (legendText(picture) !== legendText(this.data)) this.#showLegend(picture);
    this.data = picture;
    const before = this.cards;
    this.cards = new Map();
    for (const card of picture.cards) {
      const entry = before.get(card.id) ?? { group: this.layer.appendChild(svg("g", "card")) };
      if (entry.card?.x !== card.x || entry.card?.y !== card.y) {
        entry.group.setAttribute("transform", `translate(${card.x},${card.y})`);
      }
      if (this.#hasTensors && !entry.card) entry.group.dataset.tensor = card.id;
      this.cards.set(card.id, Object.assign(entry, { card }));
    }
    for (const [id, { group }] of before) if (!this.cards.has(id)) group.remove();
    this.empty.hidden = this.names.size > 0;
  }

  /** @param {Py.Drawing} picture */
  #showLegend(picture) {
    fill(
      this.legend,
      h("b", { title: "Each cell shows an IterDomain, its extent and its set" }, picture.title),
      picture.legend.map(([swatch, text]) => h("span.key", {}, svg("svg", "wb-swatch", swatch), text)),
      picture.sizes && h("span.key", {}, picture.sizes),
      picture.warnings.map((warning) => h("span.warning", {}, warning)),
    );
  }

  #drawNearCards() {
    const isDetailed = this.viewport.scale >= SMALLEST_DETAILED;
    for (const entry of this.cards.values()) {
      const { card, group } = entry;
      const isNear = isDetailed && this.viewport.sees(card, NEAR);
      const name = this.#hasTensors ? this.names.get(card.id) : card.id >= 0 ? `#${card.id}` : "";
      const markup = isNear ? card.svg : `${card.width} ${card.height} ${name}`;
      if (markup === entry.markup) continue;
      entry.markup = markup;
      if (isNear) group.innerHTML = markup;
      if (isNear) group.append(...gapMarks(card));
      else group.replaceChildren(...outline(card, name));
    }
    this.#mark();
  }

  #tensors(ids) {
    return this.#hasTensors ? ids.map((id) => this.cards.get(id)?.group) : this.#having("owner", ids);
  }

  #axes(ids) {
    return this.#having("axis", ids);
  }

  #having(key, values) {
    if (!values.length) return [];
    const wanted = new Set(values.map(String));
    return [...this.layer.querySelectorAll(`[data-${key}]`)].filter(({ dataset }) => wanted.has(dataset[key]));
  }

  #mark() {
    const { tensors = [], axes = [] } = this.blamed ?? {};
    const cards = (ids) => (this.#hasTensors ? this.#tensors(ids) : []);
    const hits = (found) => [
      ...this.#tensors(found.filter(([, axis]) => axis === null).map(([tensor]) => tensor)),
      ...this.#axes(found.map(([, axis]) => axis)),
      ...(this.#hasTensors ? [] : found.map(([, , set]) => this.cards.get(set)?.group)), // it may not list them all
    ];
    const current = this.data.found.length ? [this.controls.current] : [];
    markOnly(this.layer, "is-changed", [...cards(this.now.changed), ...this.#axes(this.now.changed_axes ?? [])]);
    markOnly(this.layer, "is-chosen", [...cards([this.chosen.tensor]), ...this.#axes([this.chosen.axis])]);
    markOnly(this.layer, "is-blamed", [...cards(tensors), ...this.#axes(axes)]);
    markOnly(this.layer, "is-found", hits(this.data.found));
    markOnly(this.layer, "is-hit", hits(current));
  }

  #point(target) {
    const gap = target.closest("[data-gap]");
    const cell = target.closest("[data-set]");
    const tensor = ownerOf(target);
    this.tip.show(gap);
    if (gap && tensor !== this.tip.tensor) this.onGapHover?.(tensor);
    const set = cell ? this.#having("set", [cell.dataset.set]) : [];
    const ends = this.#axes(cell?.dataset.concretised?.split(" ") ?? []);
    this.#light([...set, ...ends]);
    markOnly(
      this.layer,
      "is-end",
      ends.filter((end) => !set.includes(end)),
    );
    const own = cell?.dataset.axis ? [cell] : set;
    const axes = own.filter(({ dataset }) => dataset.axis).map(({ dataset }) => Number(dataset.axis));
    this.onPoint?.(cell || tensor !== null ? { tensor, axes } : null);
  }

  #light(cells) {
    markOnly(this.layer, "is-lit", cells);
    this.layer.classList.toggle("has-lit", cells.length > 0);
  }

  #click(target) {
    const tensor = ownerOf(target);
    if (tensor === null) return;
    const { axis, gap } = target.closest("[data-axis], [data-gap]")?.dataset ?? {};
    this.chosen = { tensor, axis: axis === undefined ? null : Number(axis) };
    this.#mark();
    this.send("select", this.chosen);
    if (gap !== undefined) this.onGap?.(tensor, Number(gap));
  }
}

/** @param {Py.Drawing} picture */
function legendText({ title, legend, sizes, warnings }) {
  return String([title, legend, sizes, warnings]);
}

function ownerOf(element) {
  const { tensor, owner = tensor } = element.closest("[data-tensor], [data-owner]")?.dataset ?? {};
  return owner === undefined ? null : Number(owner);
}

/** A card too far or too small to read: its frame and its name. */
function outline({ width, height }, name) {
  const [frame, label] = [svg("rect", "frame"), svg("text", "far-name")];
  for (const [key, value] of Object.entries({ width, height, rx: 9 })) frame.setAttribute(key, value);
  label.setAttribute("x", String(width / 2));
  label.setAttribute("y", String(height / 2));
  label.textContent = name?.slice(0, 9);
  return [frame, label];
}
