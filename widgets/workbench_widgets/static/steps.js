// The timeline: a dot for each step, beside the pasted source or beside the same steps as Python.
import { code, copyButton, fill, h, markOnly, plain, scrollWithin, tabs } from "./dom.js";

const MARKS = { holds: "✓", fails: "✗", skipped: "skipped", stopped: "stopped" };

export class Steps {
  constructor(send, source) {
    this.send = send;
    this.source = source;
    this.list = h(".step-list");
    this.tabs = tabs(source.length ? { source: "Source", python: "Python" } : { python: "Python" }, (name) =>
      this.#open(name),
    );
    this.tab = source.length ? "source" : "python";
    this.tabs.show(this.tab);
    const bar = h(".bar", {}, this.tabs.element, copyButton(() => this.#text()));
    this.element = h("section.steps", { "aria-label": "Steps" }, bar, this.list);
  }

  update({ steps, now }) {
    const [isNewBranch, hasMoved] = [steps !== this.steps, now.id !== this.now?.id];
    Object.assign(this, { steps, now });
    if (isNewBranch) this.#build();
    if (isNewBranch || hasMoved) this.#mark();
  }

  reveal() {
    scrollWithin(this.list, this.list.querySelector(".is-current"));
  }

  #open(name) {
    this.tab = name;
    this.tabs.show(name);
    this.#build();
    this.#mark();
  }

  #text() {
    if (this.tab === "source") return this.source.map((line) => plain(line.code)).join("\n");
    const taken = this.steps.slice(0, this.steps.findIndex((step) => step.id === this.now.id) + 1);
    return ["import workbench as wb", "", ...taken.map((step) => plain(step.code))].join("\n");
  }

  #build() {
    this.rows = []; // each with the steps that it stands for
    const own = this.steps.filter((step) => this.tab === "python" || (step.id && step.line === null));
    fill(
      this.list,
      this.tab === "source" && this.source.map((line, index) => this.#sourceRow(line, index + 1)),
      this.tab === "source" && own.length > 0 && h(".heading", {}, "Your steps"),
      own.map((step) => [this.#row([step.id], this.tab === "python" ? step.id : "", step.code), this.#branches(step)]),
    );
  }

  #sourceRow(line, number) {
    const [kind, reason] = line.mark ?? [];
    const mark = kind && h("span.mark", { title: reason, "data-mark": kind }, MARKS[kind]);
    const row = this.#row(line.steps, number, line.code, mark);
    row.dataset.line = number;
    const onBranch = this.steps.filter((step) => line.steps.includes(step.id));
    return [row, kind === "stopped" && h(".stopped", {}, reason), onBranch.map((step) => this.#branches(step))];
  }

  #row(ids, number, line, mark) {
    const row = h(".row", {}, h("span.number", {}, String(number)), h("span.rail"), code(line), mark);
    if (ids.length) {
      row.dataset.step = ids.at(-1);
      row.onclick = () => getSelection().isCollapsed && this.send("goto", { step: ids.at(-1) });
      this.rows.push({ row, ids });
    }
    return row;
  }

  #branches(step) {
    return step.others.map((other) =>
      h(
        "button.branch",
        { title: "Switch to this branch", onclick: () => this.send("goto", { step: other.id }) },
        "or",
        code(other.code),
      ),
    );
  }

  #mark() {
    const ids = this.steps.map((step) => step.id);
    const taken = new Set(ids.slice(0, ids.indexOf(this.now.id) + 1));
    const rows = (test) => this.rows.filter((entry) => entry.ids.some(test)).map((entry) => entry.row);
    markOnly(this.list, "is-taken", rows((id) => taken.has(id)));
    markOnly(this.list, "is-current", rows((id) => id === this.now.id));
    this.reveal();
  }
}
