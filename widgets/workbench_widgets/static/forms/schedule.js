// The steps that can be taken on the selected tensor. Which would be refused is found out after the paint.
import { fill, h, scrollWithin } from "../base/dom.js";
import { enterForm } from "../base/keys.js";
import { Drafts } from "./drafts.js";
import { formOf } from "./form.js";

const SETTLE_MS = 120; // someone who is stepping quickly should not wait for advice on each state

export class Schedule {
  open = "split";
  drafts = new Drafts();
  reasons = {};
  unfolded = new Set(); // the titles of groups

  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
    this.menu = h(".menu");
    this.slot = h(".slot");
    this.more = h(".more");
    this.element = h(".schedule", {}, this.menu, this.more, this.slot);
  }

  /** @param {Py.View} data */
  update({ schedule, selection, now }) {
    if (schedule === this.data && selection === this.selection && now.id === this.step) return;
    if (selection !== this.selection || now.id !== this.step) this.drafts.dropChoices();
    this.data = schedule;
    this.selection = selection;
    this.step = now.id;
    this.reasons = {};
    this.#refresh();
  }

  #refresh() {
    const isShown = ({ title, folded, forms }) =>
      !folded || this.unfolded.has(title) || forms.some(({ name }) => name === this.open);
    this.groups = (this.data.groups ?? []).filter(isShown);
    this.forms = this.groups.flatMap((group) => group.forms);
    this.#build();
    clearTimeout(this.timer);
    const turn = (this.turn = {});
    delete this.element.dataset.advised;
    if (this.forms.length) this.timer = setTimeout(() => this.#advise(turn).catch(this.bench.complain), SETTLE_MS);
  }

  async #advise(turn) {
    const { tensor, axis } = this.selection;
    let forms = this.forms.map((form) => form.name);
    while (forms.length) {
      const found = await this.bench.ask("refusals", { at: this.step, tensor, axis, forms });
      if (turn !== this.turn || !found) return;
      Object.assign(this.reasons, found);
      forms = forms.filter((name) => !(name in found));
      this.#grey();
    }
    if (this.open === "inline_at") await this.#price(turn);
    if (turn === this.turn) this.element.dataset.advised = "";
  }

  async #price(turn) {
    const costs = await this.bench.price(this.selection.tensor);
    if (turn !== this.turn) return;
    const row = ({ position, label, title, allowed, current }) => {
      const onclick = () => this.bench.send("inline", { tensor: this.selection.tensor, position });
      const attributes = { type: "button", title, "data-refused": !allowed, "aria-current": String(current), onclick };
      return h("button.cost", attributes, h("b", {}, `at ${position}`), label);
    };
    if (this.open === "inline_at") fill(this.prices, costs.map(row));
    this.#reveal();
  }

  #build() {
    const chip = ({ name }) =>
      h(
        "button.chip",
        { "aria-pressed": String(name === this.open), onclick: (event) => this.#choose(name, event) },
        name,
      );
    const row = (title, buttons) => buttons.length > 0 && [h("span.group", {}, title), h(".chips", {}, buttons)];
    const opener = ({ title, forms }) =>
      h(
        "button.opener",
        { title: forms.map(({ name }) => name).join(", "), onclick: () => this.#unfold(title) },
        title,
      );
    const folded = (this.data.groups ?? []).filter((group) => !this.groups.includes(group));
    fill(
      this.menu,
      this.groups.map((group) => row(group.title, group.forms.map(chip))),
    );
    fill(this.more, row("More", folded.map(opener))).hidden = !folded.length;
    const form = this.forms.find(({ name }) => name === this.open);
    if (!form)
      return fill(this.slot, h("p.hint.padded", {}, "There is no tensor to schedule yet. Add one under Build."));
    this.reason = h("p.reason", { role: "status" });
    this.prices = h(".costs");
    const entered = this.drafts.of(form.name, form);
    const element = formOf(form, {
      entered,
      tensors: this.selection.tensors.map(([, name]) => name),
      verb: "Apply",
      onSubmit: (values) => this.bench.submit("apply", { form: form.name, tensor: this.data.tensor, values }, entered),
      last: [this.prices, this.reason],
    });
    element.addEventListener("input", () => (this.reason.hidden = true)); // it was about other entries
    fill(this.slot, element);
    this.#grey();
  }

  #grey() {
    this.menu.querySelectorAll(".wb-chip").forEach((chip, index) => {
      const { name, help } = this.forms[index];
      chip.toggleAttribute("data-refused", Boolean(this.reasons[name]));
      chip.title = this.reasons[name] || help;
    });
    this.reason.textContent = this.reasons[this.open] ?? "";
    this.#reveal();
  }

  /** The form below may have grown over the chip that opened it. */
  #reveal() {
    if (!this.menu.matches(":hover")) scrollWithin(this.menu, this.menu.querySelector('[aria-pressed="true"]'));
  }

  #unfold(title) {
    this.unfolded.add(title);
    this.#refresh();
    const first = this.forms.indexOf(this.groups.find((group) => group.title === title).forms[0]);
    const chip = this.menu.querySelectorAll(".wb-chip")[first];
    chip.focus({ preventScroll: true });
    scrollWithin(this.menu, chip.parentNode);
  }

  /** A click that came from the keyboard has no `detail`. */
  #choose(name, click) {
    this.open = name;
    this.#build();
    this.menu.querySelector('[aria-pressed="true"]').focus({ preventScroll: true });
    if (click.detail === 0) enterForm(this.slot);
    if (name === "inline_at") this.#price(this.turn).catch(this.bench.complain);
  }
}
