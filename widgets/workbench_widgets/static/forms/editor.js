// An earlier step in its form. Sending it replays the later steps on a new branch.
import { code, fill, h } from "../base/dom.js";
import { Drafts } from "./drafts.js";
import { carryOver, formOf, opMenu } from "./form.js";

export class Editor {
  drafts = new Drafts(); // by step, so that a look at another step loses nothing

  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
    this.element = h("section.editor", { hidden: true, "aria-label": "Change a step" });
  }

  async open(step) {
    const [shown, { forms, ops }] = await Promise.all([this.bench.ask("editor", { step }), this.bench.catalogue()]);
    const line = this.bench.data.steps.find(({ id }) => id === step)?.code;
    if (!line) return;
    this.shown = shown;
    this.forms = forms;
    this.ops = ops;
    this.line = line;
    this.entered = this.drafts.of(step, shown.form, shown.values);
    this.element.hidden = false;
    this.#build(shown.form);
    // Never the button that deletes, which Enter would press.
    const first = ["input[type=text]", "select", ".wb-primary", ".wb-bar > :last-child"].map((kind) =>
      this.element.querySelector(kind),
    );
    first.find(Boolean).focus({ preventScroll: true });
  }

  /**
   * It stays open through a refusal, and closes when the fusion moves.
   * @param {Py.View} data
   */
  update({ now, steps }) {
    if (now.id !== this.step || steps.at(-1).id !== this.tip) this.close();
    this.step = now.id;
    this.tip = steps.at(-1).id;
  }

  #discard() {
    this.drafts.drop(this.shown.step);
    this.close();
  }

  close() {
    if (this.element.contains(document.activeElement)) this.bench.focus();
    this.element.hidden = true;
    fill(this.element);
  }

  #build(form) {
    const { step, tensor, tensors } = this.shown;
    const isOp = this.ops.some(([, names]) => names.includes(form?.name));
    const onChoose = (op) => {
      this.drafts.drop(step); // it would be opened again in the form of the step's own op
      carryOver(this.entered, form, this.forms[op]);
      this.#build(this.forms[op]);
      this.element.querySelector(".wb-op").focus({ preventScroll: true });
    };
    const options = {
      entered: this.entered,
      tensors,
      verb: "Replay",
      onSubmit: (values) => {
        this.drafts.drop(step);
        this.bench.send("change", { step, form: form.name, tensor, values });
      },
      first: isOp && opMenu(this.ops, form.name, onChoose),
    };
    fill(
      this.element,
      h(
        ".bar",
        {},
        h("b.title", {}, `Change step ${step}`),
        h("button.quiet", { onclick: () => this.bench.send("delete", { step }) }, "Delete this step"),
        h("button.quiet", { onclick: () => this.#discard() }, "Close"),
      ),
      h(
        ".build-body",
        {},
        h(".padded", {}, code(this.line)),
        form ? formOf(form, options) : h("p.hint.padded", {}, "This step has no form. It can only be deleted."),
        h("p.hint.padded", {}, "The later steps replay on a new branch, and this one is kept."),
      ),
    );
  }
}
