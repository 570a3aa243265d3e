// A form, from Python's description of its fields. Python also checks what is entered.
import { h } from "../base/dom.js";
import { codeBox } from "./codebox.js";

/** Text in which `backticks` mark code. */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));
}

/**
 * `entered` maps the names of fields to what the user has put in them, and is kept up to date.
 * `tensors` are the names to choose from, and `chosen` the one that an empty choice starts at.
 * @param {Py.Form} form
 * @param {{ entered: Map<string, any>, tensors: string[], chosen?: string, verb: string, onSubmit: (values: any) => void, first?: any, last?: any }} options
 */
export function formOf({ name, help, fields }, { entered, tensors, chosen, verb, onSubmit, first, last }) {
  const isTensor = ({ kind }) => kind === "tensor" || kind === "operand";
  const entryOf = (field) => {
    const value = entered.get(field.name) ?? field.value;
    if (field.host) return positionsOf(field).at(Math.min(value, positionsOf(field).length - 1))?.[0] ?? value;
    const isMissing = isTensor(field) && value?.number === undefined && !tensors.includes(value);
    return isMissing ? (chosen ?? tensors.at(-1) ?? null) : value;
  };
  const positionsOf = ({ host, loops }) => {
    const inside = (loops[entryOf(fields.find(({ name }) => name === host))] ?? []).map((loop) => `inside ${loop}`);
    return ["outside all", ...inside].map((label, position) => [String(position), `${position}: ${label}`]);
  };
  const controls = new Map();
  const control = (field) => {
    const set = (value) => {
      entered.set(field.name, value);
      for (const guest of fields.filter(({ host }) => host === field.name))
        controls.get(guest).replaceWith(control(guest));
    };
    const offered = field.host ? { ...field, options: positionsOf(field) } : field;
    return controls.set(field, formField(offered, entryOf(field), tensors, set)).get(field);
  };
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit(Object.fromEntries(fields.map((field) => [field.name, entryOf(field)])));
  };
  const rare = fields.filter((field) => field.rare);
  const submit = h("button.primary", { type: "submit", "aria-label": `${verb} ${name}` }, verb);
  const isInUse = rare.some((field) => String(entryOf(field)) !== String(field.value));
  return h(
    "form.form",
    { "aria-label": `The ${name} form`, onsubmit },
    h(".fields", {}, first, fields.filter((field) => !field.rare).map(control), submit),
    rare.length > 0 &&
      h(
        "details",
        { open: isInUse },
        h("summary", {}, rare.map(({ name }) => name).join(", ")),
        h(".fields", {}, rare.map(control)),
      ),
    last,
    help && h("p.hint", {}, prose(help)),
  );
}

/** @param {Py.Field} field */
function formField({ name, kind, options, example }, value, tensors, set) {
  const choices = options ?? tensors.map((tensor) => [tensor, tensor]);
  const caption = h("span.caption", {}, name);
  if (kind === "many" || kind === "tensors") {
    let picked = value; // in the order of picking, which matters to cat
    const box = (option) => {
      const onchange = ({ target }) =>
        set((picked = target.checked ? [...picked, option] : picked.filter((other) => other !== option)));
      return h("input", { type: "checkbox", checked: value.includes(option), onchange });
    };
    const labels = choices.map(([option, label]) => h("label", {}, box(option), label));
    return h(".field.wide", { role: "group", "aria-label": name }, caption, h(".many", {}, labels));
  }
  if (kind === "operand") return h(".field", {}, caption, operandControl(name, choices, value, set));
  if (kind === "area") {
    const { box, area } = codeBox(value, example, set);
    area.ariaLabel = name;
    return h("label.field.wide", {}, caption, box);
  }
  let control;
  if (kind === "flag") control = h("input", { type: "checkbox", checked: value, onchange: () => set(control.checked) });
  else if (kind === "text" || kind === "formula") control = textControl(value, example, set);
  else control = selectControl(choices, value, set);
  Object.assign(control, { name, ariaLabel: name });
  return h(kind === "formula" ? "label.field.wide" : "label.field", {}, caption, control);
}

function textControl(value, example, set) {
  const size = Math.min(Math.max(value.length + 2, (example ?? "").length, 4), 34);
  const oninput = ({ target }) => set(target.value);
  return h("input", { type: "text", value, size, placeholder: example, spellcheck: "false", oninput });
}

function selectControl(choices, value, set) {
  const items = choices.map(([option, label]) => h("option", { selected: option === value }, label));
  return h("select", { onchange: ({ target }) => set(choices[target.selectedIndex][0]) }, items);
}

/** A tensor's name, or `{number}`. */
function operandControl(name, choices, value, set) {
  const isNumber = value !== null && typeof value === "object";
  const number = textControl(isNumber ? value.number : "2", "", (text) => set({ number: text }));
  const select = selectControl([...choices, [null, "a number"]], isNumber ? null : value, (tensor) => {
    number.hidden = tensor !== null;
    set(tensor ?? { number: number.value });
  });
  Object.assign(number, { hidden: !isNumber, ariaLabel: `${name} as a number` });
  select.ariaLabel = name;
  return h(".operand", {}, select, number);
}

/** The menu of ops, as a field. */
export function opMenu(groups, chosen, onChoose) {
  const option = (name) => h("option", { selected: name === chosen }, name);
  const items = groups.map(([label, names]) => h("optgroup", { label }, names.map(option)));
  const select = h("select.op", { "aria-label": "op", onchange: () => onChoose(select.value) }, items);
  return h("label.field", {}, h("span.caption", {}, "op"), select);
}

/** On going from one op's form to another's, entries stay only in fields that can hold them. */
export function carryOver(entered, from, to) {
  const family = (form, name) => form.fields.find((field) => field.name === name)?.kind.replace("operand", "tensor");
  for (const [name, value] of entered) {
    if (family(from, name) !== family(to, name) || value?.number !== undefined || name === "dtype")
      entered.delete(name);
  }
}
