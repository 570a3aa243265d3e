// The steps that can be taken on the selected tensor. Python describes each form, and checks it.
import { fill, h } from "./dom.js";

export class Schedule {
  open = "split";
  typed = new Map(); // what the user entered outlives a refusal, but not a new selection

  constructor(send) {
    this.send = send;
    this.menu = h(".menu");
    this.form = h("form.form", { onsubmit: (event) => this.#submit(event) });
    this.element = h(".schedule", {}, this.menu, this.form);
  }

  update({ schedule, selection }) {
    if (schedule === this.data && selection === this.selection) return;
    [this.data, this.selection] = [schedule, selection];
    this.typed.clear();
    this.#build();
  }

  #build() {
    const groups = this.data.groups ?? [];
    const chip = ({ name, help }) =>
      h("button.chip", { title: help, "aria-pressed": String(name === this.open), onclick: () => this.#choose(name) }, name);
    fill(this.menu, groups.map((group) => [h("span.group", {}, group.title), h(".chips", {}, group.forms.map(chip))]));
    this.current = groups.flatMap((group) => group.forms).find((form) => form.name === this.open);
    if (!this.current) return fill(this.form, h("p.hint", {}, "There is no tensor to schedule yet."));
    const { name, help, fields } = this.current;
    const controls = (rare) => fields.filter((field) => field.rare === rare).map((field) => this.#field(field));
    const rare = controls(true);
    fill(
      this.form,
      h(".fields", {}, controls(false), h("button.primary", { type: "submit", "aria-label": `Apply ${name}` }, "Apply")),
      rare.length > 0 && h("details", {}, h("summary", {}, "Only some…"), h(".fields", {}, rare)),
      h("p.hint", { title: help }, help.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part))),
    );
  }

  #choose(name) {
    this.open = name;
    this.typed.clear();
    this.#build();
    this.menu.querySelector('[aria-pressed="true"]').focus({ preventScroll: true });
  }

  #field({ name, kind, value, options }) {
    const set = (entered) => this.typed.set(name, entered);
    const choices = options ?? this.selection.tensors.map(([, tensor]) => [tensor, tensor]);
    const caption = h("span.caption", {}, name);
    if (kind === "many" || kind === "tensors") {
      const boxes = choices.map(([option]) => h("input", { type: "checkbox", checked: value.includes(option) }));
      const onchange = () => set(choices.filter((_, index) => boxes[index].checked).map(([option]) => option));
      const labels = boxes.map((box, index) => h("label", {}, box, choices[index][1]));
      return h(".field.wide", { role: "group", "aria-label": name }, caption, h(".many", { onchange }, labels));
    }
    let control;
    if (kind === "flag") {
      control = h("input", { type: "checkbox", checked: value, onchange: () => set(control.checked) });
    } else if (kind === "text") {
      const size = Math.min(Math.max(value.length + 4, 5), 30);
      control = h("input", { type: "text", value, size, spellcheck: "false", oninput: () => set(control.value) });
    } else {
      const items = choices.map(([option, label]) => h("option", { selected: option === value }, label));
      control = h("select", { onchange: () => set(choices[control.selectedIndex][0]) }, items);
    }
    control.ariaLabel = name;
    return h("label.field", {}, caption, control);
  }

  #submit(event) {
    event.preventDefault();
    const entries = this.current.fields.map(({ name, value }) => [name, this.typed.get(name) ?? value]);
    this.send("apply", { form: this.open, tensor: this.data.tensor, values: Object.fromEntries(entries) });
  }
}
