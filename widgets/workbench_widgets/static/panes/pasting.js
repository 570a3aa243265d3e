// Fixing a paste: the notice that it stopped, with the ways to continue, and the editor of its text.
import { fill, h } from "../base/dom.js";
import { codeBox, goToLine } from "../forms/codebox.js";
import { prose } from "../forms/form.js";

const EXAMPLES = { size: "a number", type: "a type" };
const TYPES = ["float32", "float16", "bfloat16", "float64", "int32", "int64", "bool"];

export class StopNotice {
  entered = new Map();
  list = `wb-types-${Math.random().toString(36).slice(2)}`;

  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
    this.element = h("section.stop", { hidden: true, "aria-label": "The stop" });
  }

  /**
   * It stays through later steps, since they are all about a part of the text, until it is dismissed.
   * @param {Py.View} data
   */
  update({ pasted }) {
    const shown = JSON.stringify(pasted?.stop ? pasted : null);
    if (shown === this.shown) return;
    this.shown = shown;
    this.entered.clear();
    this.element.hidden = !pasted?.stop;
    fill(this.element, pasted?.stop && this.#notice(pasted));
  }

  show() {
    this.element.hidden = false;
    this.element.querySelector("form :is(input, button)")?.focus({ preventScroll: true });
  }

  close() {
    this.element.hidden = true;
    this.bench.focus();
  }

  /** @param {Py.Pasted} pasted */
  #notice({ stop: { line, text, values, can_skip }, skip, is_editable }) {
    const { bench } = this;
    const onsubmit = (event) => {
      event.preventDefault();
      const entries = values.map(([name, , value]) => [name, this.entered.get(name) ?? value]);
      bench.send("fix_paste", { values: Object.fromEntries(entries) });
    };
    const button = (label, title, onclick) => h("button.toggle", { type: "button", title, onclick }, label);
    const doubt = "The fusion may then differ from the text. Run and the exports will say so";
    return h(
      ".finding",
      { "data-tone": "error", role: "alert" },
      h("button.quiet.close", { onclick: () => this.close() }, "Dismiss"),
      h("p", {}, h("b", {}, `The paste stopped${line ? ` at line ${line}` : ""}. `), prose(text)),
      h(
        "form.fields",
        { "aria-label": "Fix the paste", onsubmit },
        values.map((value) => this.#field(value)),
        values.length > 0 && h("button.primary", { type: "submit" }, "Read on"),
        can_skip && button("Skip this line and go on", doubt, () => bench.send("fix_paste", { skip: [...skip, line] })),
        is_editable &&
          bench.data.source.length > 0 &&
          button("Edit the text", "Under Source", () => bench.steps.edit(line)),
        h(
          "datalist",
          { id: this.list },
          TYPES.map((value) => h("option", { value })),
        ),
      ),
    );
  }

  #field([name, kind, value]) {
    const oninput = ({ target }) => this.entered.set(name, target.value);
    const list = kind === "type" && this.list;
    const attributes = { type: "text", value, size: 8, placeholder: EXAMPLES[kind], list, spellcheck: "false" };
    return h("label.value", {}, h("code", {}, name), "=", h("input", { ...attributes, "aria-label": name, oninput }));
  }
}

export class SourceEditor {
  drafts = new Map(); // by the key of the text, so that closing the editor or going elsewhere loses nothing

  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
    this.element = h("form.source-editor", { hidden: true, "aria-label": "The text" });
    this.element.onsubmit = (event) => {
      event.preventDefault();
      this.entered.set("text", this.area.value);
      this.isSent = true;
      bench.submit("rewrite", { text: this.area.value }, this.entered);
    };
  }

  async open(line) {
    const { key } = this.bench.data.pasted;
    const text = await this.bench.ask("pasted_text");
    if (key !== this.bench.data.pasted?.key) return;
    this.key = key;
    this.isSent = false;
    this.entered = this.drafts.get(key) ?? new Map();
    this.drafts.set(key, this.entered);
    const { box, area } = codeBox(this.entered.get("text") ?? text, "", (typed) => this.entered.set("text", typed));
    this.area = Object.assign(area, { ariaLabel: "The pasted text" });
    const discard = () => {
      this.entered.clear();
      this.close();
    };
    const bar = h(
      ".bar",
      {},
      h("span.hint.title", {}, "Your steps stay as a branch."),
      h("button.quiet", { type: "button", onclick: discard }, "Discard"),
      h("button.primary", { type: "submit", "aria-label": "Read the text", title: "Shift+Enter" }, "Read"),
    );
    fill(this.element, box, bar).hidden = false;
    goToLine(area, line ?? 1);
  }

  /**
   * It stays open through a refusal.
   * @param {Py.View} data
   */
  update({ pasted }) {
    if (!this.element.hidden && (pasted?.key !== this.key || (this.isSent && !this.entered.size))) this.close();
  }

  close() {
    if (this.element.contains(document.activeElement)) this.bench.focus();
    fill(this.element).hidden = true;
  }
}

/** While a paste or a schedule is being made: what it is, and Cancel. */
export class Waiting {
  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
    this.text = h("span");
    const cancel = h("button.toggle", { "aria-label": "Cancel it", onclick: () => this.close() }, "Cancel");
    this.element = h(".pending", { hidden: true, role: "status" }, this.text, h("progress.progress"), cancel);
  }

  /** @param {Py.View} data */
  update({ results: { change } }) {
    this.element.hidden = !change;
    this.text.textContent = change ? `${change.title}…` : "";
    if (change?.is_ready && change !== this.change) this.bench.send("finish");
    this.change = change;
  }

  close() {
    this.bench.stage("drop_change");
  }
}
