// Where a fusion comes from: the gallery, a paste, a saved file, or forms for its inputs, ops and outputs.
import { fill, h } from "../base/dom.js";
import { openPage } from "../panes/saved.js";
import { Drafts } from "./drafts.js";
import { carryOver, formOf, opMenu, prose } from "./form.js";

const BUILD_CHIPS = { Start: ["gallery", "paste", "open"], Add: ["input", "op", "output", "scalar"] };
/** @type {Py.Form} */
const PASTE_FORM = {
  name: "paste",
  help: "The text is parsed, never executed. Your steps so far stay as a branch.",
  fields: [
    { name: "text", kind: "area", value: "", example: "nvFuser, TVM or Halide code, or a whole issue" },
    {
      name: "inlining",
      kind: "one",
      value: "classic",
      options: ["classic", "consumer_aware"].map((name) => [name, name]),
    },
    { name: "pick", kind: "text", value: "0" },
    { name: "sizes", kind: "text", value: "", example: "M=64, N=32" },
  ],
};

export class Build {
  op = "add";
  drafts = new Drafts();
  pasted = new Map(); // kept for good: a paste is often mended and read again

  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
    this.menu = h(".build-menu");
    this.slot = h(".build-body");
    this.element = h(".build", {}, this.menu, this.slot);
  }

  /** @param {Py.View} data */
  update({ pane, selection, now }) {
    if (pane !== "build" || (selection === this.selection && now.id === this.step)) return;
    if (now.id !== this.step) this.drafts.dropChoices();
    this.selection = selection;
    this.step = now.id;
    this.open ??= now.id ? "op" : "gallery";
    if (this.catalogue) return this.#build();
    this.bench.catalogue().then((catalogue) => {
      this.catalogue = catalogue;
      this.#build();
    }, this.bench.complain);
  }

  showGallery() {
    this.open = "gallery";
    if (this.catalogue) this.#build();
    this.bench.send("open", { pane: "build" });
  }

  #build() {
    const chip = (name) =>
      h("button.chip", { "aria-pressed": String(name === this.open), onclick: () => this.#choose(name) }, name);
    fill(
      this.menu,
      Object.entries(BUILD_CHIPS).map(([title, names]) =>
        h(".family", {}, h("span.group", {}, title), h(".chips", {}, names.map(chip))),
      ),
    );
    const pages = { gallery: () => this.#gallery(), paste: () => this.#paste(), open: () => openPage(this.bench) };
    fill(this.slot, pages[this.open]?.() ?? this.#form());
  }

  #choose(name) {
    this.open = name;
    this.#build();
    this.menu.querySelector('[aria-pressed="true"]').focus({ preventScroll: true });
  }

  #gallery() {
    const tile = (title, blurb, onclick) =>
      h("button.tile", { "aria-label": title, onclick }, h("b", {}, title), h("span", {}, prose(blurb)));
    const nothing = () => {
      this.#choose("input");
      this.bench.send("nothing");
    };
    return h(
      ".gallery",
      {},
      this.catalogue.gallery.map(([title, blurb]) => tile(title, blurb, () => this.bench.slowly("example", { title }))),
      tile("Nothing", "Add inputs and ops yourself.", nothing),
    );
  }

  #paste() {
    return formOf(PASTE_FORM, {
      entered: this.pasted,
      tensors: [],
      verb: "Read",
      onSubmit: (values) => this.bench.slowly("paste", values),
    });
  }

  #form() {
    const { forms, ops } = this.catalogue;
    const form = forms[this.open === "op" ? this.op : this.open];
    const names = new Map(this.selection.tensors);
    const entered = this.drafts.of(this.open, form);
    const onChoose = (op) => {
      carryOver(entered, form, forms[op]);
      this.op = op;
      this.#build();
      this.slot.querySelector(".wb-op").focus({ preventScroll: true });
    };
    return formOf(form, {
      entered,
      tensors: [...names.values()],
      chosen: names.get(this.selection.tensor),
      verb: "Add",
      onSubmit: (values) => this.bench.submit("build", { form: form.name, values }, entered),
      first: this.open === "op" && opMenu(ops, this.op, onChoose),
    });
  }
}
