// The cards in the page. One is redrawn only if it changed, and only while it is near the view.
import { markOnly, svg } from "../base/dom.js";
import { gapMarks } from "./gaps.js";
import { farLabel } from "./geometry.js";

const NEAR = 120;
const SMALLEST_TEXT = 11;
const REFOLD =
  '<title>Fold these tensors again</title><rect x="-19" y="-9" width="38" height="15" rx="7"/><text y="2.5">fold</text>';

/** @typedef {{ group: SVGElement, card?: Py.Card, markup?: string }} Entry */

export class Cards {
  layer = svg("g");
  /** @type {Map<number, Entry>} by tensor, or by vertex of the sets */
  entries = new Map();
  /** @type {Map<number, Py.Card>} the card that each tensor is on; of the sets, the first that lists it */
  ofTensor = new Map();
  /** @type {Map<number, Py.Card>} */
  ofAxis = new Map();
  /** @type {Map<number, number[]>} for each tensor of a fold that was opened, all of that fold */
  opened = new Map();
  view = "";

  get hasTensors() {
    return this.view !== "sets";
  }

  /** @param {Py.Drawing} picture */
  place({ view, cards, opened }) {
    const before = this.entries;
    const isSameView = view === this.view;
    this.view = view;
    this.entries = new Map();
    for (const card of cards) {
      /** @type {Entry} */
      const entry = (isSameView && before.get(card.id)) || { group: this.layer.appendChild(svg("g", "card")) };
      if (entry.card?.x !== card.x || entry.card?.y !== card.y) {
        entry.group.setAttribute("transform", `translate(${card.x},${card.y})`);
      }
      if (this.hasTensors && !entry.card) entry.group.dataset.tensor = String(card.id);
      entry.group.classList.toggle("is-folded", this.isFolded(card));
      this.entries.set(card.id, Object.assign(entry, { card }));
    }
    for (const [id, entry] of before) if (this.entries.get(id) !== entry) entry.group.remove();
    this.ofTensor = new Map(cards.toReversed().flatMap((card) => card.tensors.map((id) => [id, card])));
    this.ofAxis = new Map(cards.flatMap((card) => card.axes.map((id) => [id, card])));
    this.opened = new Map(opened.flatMap((fold) => fold.map((id) => [id, fold])));
  }

  /** @param {Py.Card} card */
  isFolded(card) {
    return this.hasTensors && (card.is_closed || card.tensors.length > 1);
  }

  /** The card that an element is part of. */
  around(element) {
    return this.entries.get(Number(element.closest("[data-tensor]")?.dataset.tensor))?.card;
  }

  /** Whether a tensor or an axis is folded away, or left out at this level of detail. */
  hides({ tensors, axes }) {
    const isHidden = (card) => !card || this.isFolded(card);
    const cards = [...tensors.map((id) => this.ofTensor.get(id)), ...axes.map((id) => this.ofAxis.get(id))];
    return cards.some(isHidden);
  }

  /** The cards of some axes and tensors, each once. */
  holding({ tensors, axes }) {
    const cards = [...axes.map((id) => this.ofAxis.get(id)), ...tensors.map((id) => this.ofTensor.get(id))];
    return [...new Set(cards)].filter((card) => card);
  }

  /** @param {import("./viewport.js").Viewport} viewport */
  draw(viewport) {
    const isFar = viewport.scale < 1;
    if (isFar) this.layer.style.setProperty("--wb-far-text", `${SMALLEST_TEXT / viewport.scale}px`);
    for (const entry of this.entries.values()) {
      const { card, group } = entry;
      const isSeen = viewport.sees(card, NEAR);
      const label = isSeen && isFar ? farLabel(card, viewport.scale) : "";
      const fold = this.hasTensors && !this.isFolded(card) && this.opened.get(card.id);
      const markup = isSeen && !isFar ? `${fold?.[0]} ${card.svg}` : `${card.width} ${card.height} ${label}`;
      if (markup === entry.markup) continue;
      entry.markup = markup;
      if (isSeen && !isFar) {
        group.innerHTML = card.svg;
        group.append(...gapMarks(card), ...(fold ? [refoldButton(card, fold[0] === card.id)] : []));
      } else group.replaceChildren(...outline(card, label));
    }
  }

  /** The cards of these tensors, and their lines in any lists. */
  tensors(ids) {
    const groups = this.hasTensors ? ids.map((id) => this.entries.get(this.ofTensor.get(id)?.id)?.group) : [];
    return [...groups, ...this.having("owner", ids)];
  }

  axes(ids) {
    return this.having("axis", ids);
  }

  having(key, values) {
    if (!values.length) return [];
    const wanted = new Set(values.map(String));
    return [...this.layer.querySelectorAll(`[data-${key}]`)].filter(({ dataset }) => wanted.has(dataset[key]));
  }

  mark(className, elements) {
    markOnly(this.layer, className, elements);
  }
}

/** The first card of a fold always shows its button, and the others do under the pointer. */
function refoldButton({ width }, isFirst) {
  const button = svg("g", isFirst ? "refold is-first" : "refold", REFOLD);
  button.setAttribute("transform", `translate(${Math.min(width / 2 + 34, width - 24)},-1)`);
  return button;
}

/** A card that is out of sight, or too small for its words: its frame, and any label that fits. */
function outline({ width, height }, name) {
  const [frame, label] = [svg("rect", "frame"), svg("text", "far-name")];
  for (const [key, value] of Object.entries({ width, height, rx: 9 })) frame.setAttribute(key, value);
  label.setAttribute("x", String(width / 2));
  label.setAttribute("y", String(height / 2));
  label.textContent = name;
  return name ? [frame, label] : [frame];
}
