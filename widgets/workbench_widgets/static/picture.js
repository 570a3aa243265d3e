// The graph. A card is redrawn only if it changed, and only while it is near the view.
import { fill, h, markOnly, svg } from "./dom.js";
import { Viewport } from "./viewport.js";

const NEAR = 250;
const SMALLEST_DETAILED = 0.22;

export class Picture {
  cards = new Map(); // tensor id → { group, card, markup }
  data = { width: 0, height: 0, cards: [] };
  chosen = {};
  changed = [];
  blamed = null;

  constructor(send) {
    this.arrows = svg("g");
    this.layer = svg("g");
    const world = svg("g");
    const drawing = svg("svg", "wb-drawing");
    world.append(this.arrows, this.layer);
    drawing.append(world);
    this.frame = h(".frame", { tabindex: 0, "aria-label": "The tensors and their IterDomains" }, drawing);
    this.viewport = new Viewport(this.frame, world, () => this.#drawNearCards());
    this.legend = h(".legend");
    this.empty = h(".empty", {}, "No tensors yet. Step forward, or add one with f.input.");
    const tool = (label, title, onclick) => h("button", { title, "aria-label": title, onclick }, label);
    const tools = h(
      ".zoom",
      {},
      tool("−", "Zoom out (-)", () => this.viewport.zoom(0.8)),
      tool("+", "Zoom in (+, or Ctrl and the wheel)", () => this.viewport.zoom(1.25)),
      tool("Fit", "Fit the whole picture (F)", () => this.viewport.fit()),
    );
    this.element = h(".picture", {}, h(".canvas", {}, this.frame, this.empty), h(".footer", {}, this.legend, tools));
    drawing.addEventListener("pointerover", ({ target }) => this.#light(target.closest("[data-set]")));
    drawing.addEventListener("pointerleave", () => this.#light(null));
    drawing.addEventListener("click", ({ target }) => {
      const tensor = target.closest("[data-tensor]")?.dataset.tensor;
      const axis = target.closest("[data-axis]")?.dataset.axis;
      if (tensor === undefined) return;
      this.chosen = { tensor: Number(tensor), axis: axis === undefined ? null : Number(axis) };
      this.#mark();
      send("select", this.chosen);
    });
  }

  update({ picture, selection, now }) {
    const moved = now.id !== this.step;
    const reselected = selection.tensor !== this.chosen.tensor;
    [this.step, this.changed, this.chosen, this.names] = [now.id, now.changed, selection, new Map(selection.tensors)];
    if (moved) this.blamed = null;
    if (picture !== this.data) this.#place(picture);
    const changed = this.changed.map((id) => this.cards.get(id)?.card).filter((card) => card);
    const chosen = this.cards.get(selection.tensor)?.card;
    // The view moves only if a step's changes, or a new selection, would be out of sight.
    const inSight = changed.findLast((card) => this.viewport.sees(card));
    this.focus = (moved && (inSight ?? changed.at(-1))) || (reselected && chosen);
    this.resize();
  }

  resize() {
    this.viewport.settle(this.data, this.focus);
  }

  /** Outlines the culprits of a finding, or none. */
  blame(finding) {
    this.blamed = finding?.step === this.step ? finding : null;
    this.#mark();
  }

  #place(picture) {
    if (picture.arrows !== this.data.arrows) this.arrows.innerHTML = picture.arrows;
    this.data = picture;
    const before = this.cards;
    this.cards = new Map();
    for (const card of picture.cards) {
      const entry = before.get(card.id) ?? { group: this.layer.appendChild(svg("g", "card")) };
      if (entry.card?.x !== card.x || entry.card?.y !== card.y) {
        entry.group.setAttribute("transform", `translate(${card.x},${card.y})`);
      }
      entry.group.dataset.tensor = card.id;
      this.cards.set(card.id, Object.assign(entry, { card }));
    }
    for (const [id, { group }] of before) if (!this.cards.has(id)) group.remove();
    this.empty.hidden = this.names.size > 0;
    fill(
      this.legend,
      h("b", { title: "Each cell shows an IterDomain, its extent and its set" }, picture.title),
      picture.legend.map(([swatch, text]) => h("span.key", {}, svg("svg", "wb-swatch", swatch), text)),
      picture.warnings.map((warning) => h("span.warning", {}, warning)),
    );
  }

  #drawNearCards() {
    const isDetailed = this.viewport.scale >= SMALLEST_DETAILED;
    const near = [...this.cards.values()].map(({ card }) => isDetailed && this.viewport.sees(card, NEAR));
    [...this.cards.values()].forEach((entry, index) => {
      const { card, group } = entry;
      const name = this.names.get(card.id);
      const markup = near[index] ? card.svg : `${card.width} ${card.height} ${name}`;
      if (markup === entry.markup) return;
      entry.markup = markup;
      if (near[index]) group.innerHTML = markup;
      else group.replaceChildren(...outline(card, name));
    });
    this.#mark();
  }

  #mark() {
    const cards = (ids) => ids.map((id) => this.cards.get(id)?.group);
    const axes = (ids) => ids.flatMap((id) => [...this.layer.querySelectorAll(`[data-axis="${id}"]`)]);
    const { tensors = [], axes: blamedAxes = [] } = this.blamed ?? {};
    markOnly(this.layer, "is-changed", cards(this.changed));
    markOnly(this.layer, "is-chosen", [...cards([this.chosen.tensor]), ...axes([this.chosen.axis])]);
    markOnly(this.layer, "is-blamed", [...cards(tensors), ...axes(blamedAxes)]);
  }

  #light(cell) {
    markOnly(this.layer, "is-lit", cell ? this.layer.querySelectorAll(`[data-set="${cell.dataset.set}"]`) : []);
    this.layer.classList.toggle("has-lit", Boolean(cell));
  }
}

/** A card too far or too small to read: its frame and its name. */
function outline({ width, height }, name) {
  const [frame, label] = [svg("rect", "frame"), svg("text", "far-name")];
  for (const [key, value] of Object.entries({ width, height, rx: 9 })) frame.setAttribute(key, value);
  label.setAttribute("x", width / 2);
  label.setAttribute("y", height / 2);
  label.textContent = name?.slice(0, 9);
  return [frame, label];
}
