// Where a fusion comes from: the gallery, a paste, a saved file, or forms for its inputs, ops and outputs.
import { fill, h } from "../base/dom.js";
import { enterForm, focusKeeper } from "../base/keys.js";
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
    { name: "sizes", kind: "text", value: "", example: "M=64 dtype=float16" },
  ],
};

export class Build {
  op = "add";
  drafts = new Drafts();
  pasted = new Map(); // what has been changed in the paste box
  /** What it starts with: the text of the present branch, or of the last that had one, and how that was read. */
  call = { key: "", text: "", inlining: "classic", pick: "0", sizes: "" };

  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
    this.menu = h(".build-menu");
    this.slot = h(".build-body");
    this.element = h(".build", {}, this.menu, this.slot);
  }

  /** @param {Py.View} data */
  update({ pane, selection, now, pasted, accepted }) {
    const isSame = selection === this.selection && now.id === this.step && accepted === this.accepted;
    if (pane !== "build" || (isSame && pasted === this.source)) return;
    this.source = pasted;
    this.accepted = accepted;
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
      h(
        "button.chip",
        { "aria-pressed": String(name === this.open), onclick: (event) => this.#choose(name, event) },
        name,
      );
    fill(
      this.menu,
      Object.entries(BUILD_CHIPS).map(([title, names]) =>
        h(".family", {}, h("span.group", {}, title), h(".chips", {}, names.map(chip))),
      ),
    );
    const pages = { gallery: () => this.#gallery(), paste: () => this.#paste(), open: () => openPage(this.bench) };
    fill(this.slot, pages[this.open]?.() ?? this.#form());
  }

  /** A click that came from the keyboard has no `detail`. */
  #choose(name, click) {
    this.open = name;
    this.#build();
    this.menu.querySelector('[aria-pressed="true"]').focus({ preventScroll: true });
    if (click?.detail === 0) enterForm(this.slot);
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
    this.#followSource();
    const fields = PASTE_FORM.fields.map((field) => ({ ...field, value: this.call[field.name] }));
    const onSubmit = (values) => this.bench.submit("paste", values, this.pasted);
    const form = formOf({ ...PASTE_FORM, fields }, { entered: this.pasted, tensors: [], verb: "Read", onSubmit });
    const area = form.querySelector("textarea");
    area.addEventListener("beforeinput", () => this.#startAfresh(form, area));
    return form;
  }

  /** The box shows how the present branch was read, even if a cell, a saved file or the program menu read it. */
  #followSource() {
    const { source, call } = this;
    if (!source) return;
    for (const name of ["inlining", "pick", "sizes"]) {
      if (source[name] !== call[name]) this.pasted.delete(name);
      call[name] = source[name];
    }
    if (source.key === call.key) return;
    call.key = source.key;
    this.bench.ask("pasted_text").then((text) => {
      const returnFocus = focusKeeper(this.element);
      call.text = text;
      if (this.open === "paste") this.#build();
      returnFocus();
    }, this.bench.complain);
  }

  /** When all of the text is replaced, the options that it was read with do not hold for the next. */
  #startAfresh(form, area) {
    if (!area.value || area.selectionEnd - area.selectionStart < area.value.length) return;
    for (const { name, value } of PASTE_FORM.fields.filter(({ name }) => name === "pick" || name === "sizes")) {
      if (this.pasted.has(name)) continue;
      this.pasted.set(name, value);
      form.elements.namedItem(name).value = value;
    }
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
