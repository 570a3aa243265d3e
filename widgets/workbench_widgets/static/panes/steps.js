// The timeline: a dot for each step, beside the pasted source or beside the same steps as Python.
import { code, copyButton, fill, h, markOnly, plain, scrollWithin, tabs } from "../base/dom.js";
import { points } from "../base/findings.js";
import { prose } from "../forms/form.js";
import { LogOutline } from "./log.js";
import { autoMenu } from "./menus.js";
import { SourceEditor } from "./pasting.js";

const MARKS = {
  holds: "✓",
  fails: "✗",
  skipped: "skipped",
  "left-out": "left out",
  assumed: "assumed",
  stopped: "stopped",
  error: "error",
  unchecked: "not checked",
};
const LINES_AFTER_PROGRAM = 2;
const FEWEST_FOLDED = 8;

export class Steps {
  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
    this.send = bench.send;
    this.list = h(".step-list");
    this.outline = new LogOutline(bench, () => this.#rebuild());
    this.tabs = tabs({ log: "Log", source: "Source", python: "Python", script: "Script" }, (name) => this.#open(name));
    const bar = h(
      ".bar",
      {},
      this.tabs.element,
      autoMenu(bench),
      copyButton(() => this.#text()),
    );
    this.strip = h(".strip.programs.source-tools");
    this.editor = new SourceEditor(bench);
    const parts = [bar, this.editor.element, this.outline.strip, this.strip, this.list];
    this.element = h("section.steps", { "aria-label": "Steps" }, parts);
  }

  /** @param {Py.View} data */
  update(data) {
    const { source, programs, pasted, steps, now, log } = data;
    this.editor.update(data);
    const isNewLog = log && log.stages[0].steps[0] !== this.outline.stages[0]?.steps[0];
    const isNewStage = this.outline.follow(log, now.id);
    const textOf = (lines) => lines?.map((line) => plain(line.code)).join("\n");
    const isNewSource = source !== this.source && textOf(source) !== textOf(this.source);
    const [isNewBranch, hasMoved] = [
      steps !== this.steps || source !== this.source || pasted !== this.pasted,
      now.id !== this.now?.id,
    ];
    const isNewStop = pasted?.stop && !log && pasted !== this.pasted;
    this.pasted = pasted;
    this.source = source;
    this.programs = programs;
    this.steps = steps;
    this.now = now;
    const isPasted = steps.some((step) => step.line !== null);
    this.tabs.buttons.source.hidden = !source.length;
    this.tabs.buttons.log.hidden = !log;
    if (isNewSource) this.isTailShown = false;
    if (isNewLog) this.#open("log");
    else if (isNewSource || isNewStop || (this.tab === "log" && !log)) this.#open(source.length ? "source" : "python");
    else if (isNewBranch) this.#open(this.tab === "source" && !isPasted ? "python" : this.tab);
    else if (isNewStage && this.tab === "log") this.#open("log");
    else if (hasMoved) this.#mark();
    if (isNewStop) scrollWithin(this.list, this.list.querySelector(`[data-line="${pasted.stop.line}"]`));
  }

  /** Opens the pasted text for editing, at a line. */
  edit(line) {
    this.#open("source");
    this.editor.open(line).catch(this.bench.complain);
  }

  reveal() {
    for (const selector of [
      ".is-current + .wb-step-reason + .wb-report",
      ".is-current + .wb-step-reason",
      ".is-current",
    ]) {
      scrollWithin(this.list, this.list.querySelector(selector));
    }
  }

  #open(name) {
    if (name !== "source") this.editor.close();
    this.tab = name;
    this.tabs.show(name);
    this.outline.strip.hidden = name !== "log";
    this.#showPrograms();
    this.#build();
    this.#mark();
  }

  #showPrograms() {
    const option = ([pick, title, isPicked]) => h("option", { value: pick, selected: isPicked }, `${pick}: ${title}`);
    const onchange = ({ target }) => this.send("pick", { pick: Number(target.value) });
    const title = this.programs.find(([, , isPicked]) => isPicked)?.[1];
    const edit = () => this.edit(this.pasted.stop?.line ?? this.now.line);
    fill(
      this.strip,
      h("span.hint", {}, title ? `${this.programs.length} programs` : `${this.source.length} lines`),
      title && h("select", { "aria-label": "Program", title, onchange }, this.programs.map(option)),
      this.tab === "source" && this.pasted?.is_editable && h("button.quiet", { onclick: edit }, "Edit text"),
    );
    this.strip.hidden = this.tab !== "source" && !(this.tab === "log" && title);
  }

  async #text() {
    if (this.tab === "log") return this.bench.ask("log_text");
    const lines = this.tab === "source" ? this.source.map((line) => line.code) : await this.bench.ask("script");
    return `${lines.map(plain).join("\n")}\n`;
  }

  async #showScript() {
    const turn = (this.turn = {});
    const rows = (lines) => lines?.map((line, index) => this.#row([], index + 1, line));
    const shown = await this.bench
      .ask("script", { at: this.now.id })
      .then(rows, ({ message }) => h("p.hint.padded", {}, message));
    if (shown && turn === this.turn && this.tab === "script") fill(this.list, shown);
  }

  #build() {
    this.rows = []; // each with the steps that it stands for
    this.list.dataset.tab = this.tab;
    if (this.tab === "script") return fill(this.list);
    this.onBranch = new Set(this.steps.map((step) => step.id));
    const staged = new Set(this.outline.stages.flatMap((stage) => stage.steps));
    const isFurther = (step) => step.id && (this.tab === "log" ? !staged.has(step.id) : step.line === null);
    const own = this.steps.filter((step) => this.tab === "python" || isFurther(step));
    fill(
      this.list,
      this.tab === "source" && this.#sourceRows(own.length > 0 && !this.isTailShown),
      this.tab === "log" && this.#logRows(),
      this.tab !== "python" && own.length > 0 && h(".heading", {}, "Further steps"),
      own.map((step) => this.#ownRows(step)),
      this.steps.at(-1).beyond.map((end) => this.#branch(end, `the earlier branch that ends at step ${end}`)),
    );
  }

  /** @param {Py.StepRow} step */
  #ownRows(step) {
    const row = this.#row([step.id], this.tab === "source" ? "" : step.id, step.code);
    const reason = step.reason && h(".step-reason", { onclick: row.onclick }, step.reason);
    return [row, reason, this.#branches(step), step.report && autoReport(step.report, this.list)];
  }

  /** The other pastes, which part from the first step, stay in sight while its stage is closed. */
  #logRows() {
    const [, first] = this.steps;
    const rowsOf = (ids) => {
      const wanted = new Set(ids);
      const steps = this.steps.filter((step) => wanted.has(step.id));
      return steps.map((step, at) => {
        const reason = step.reason === steps[at - 1]?.reason ? null : step.reason; // a run of steps has one
        return this.#ownRows({ ...step, reason, others: step === first ? [] : step.others });
      });
    };
    return [this.#branches(first), this.outline.sections(rowsOf)];
  }

  #rebuild() {
    this.bench.focus();
    this.#build();
    this.#light();
  }

  /** Folding the rest of a long thread keeps the user's own steps next to its program. */
  #sourceRows(mayFold) {
    const end =
      this.source.findLastIndex((line) => line.steps.length || (line.mark && line.mark[0] !== "skipped")) +
      1 +
      LINES_AFTER_PROGRAM;
    const folded = mayFold && this.source.length - end >= FEWEST_FOLDED ? this.source.length - end : 0;
    const onclick = () => {
      this.isTailShown = true;
      this.#rebuild();
    };
    const rows = this.source
      .slice(0, this.source.length - folded)
      .map((line, index) => this.#sourceRow(line, index + 1));
    return [rows, folded > 0 && h("button.branch", { onclick }, `${folded} more lines`)];
  }

  /** @param {Py.SourceLine} line */
  #sourceRow(line, number) {
    const [kind, reason] = line.mark ?? [];
    const mark = kind && h("span.mark", { title: reason, "data-mark": kind }, MARKS[kind]);
    const skip = () => this.pasted.skip.filter((other) => other !== number);
    const onclick = () => this.send("fix_paste", { skip: skip() });
    if (kind === "left-out" && this.pasted.skip.includes(number))
      mark.append(h("button.quiet", { onclick }, "Put back"));
    else if (kind === "left-out") mark.hidden = true; // it is a later line of the statement
    const row = this.#row(line.steps, number, line.code, mark);
    row.dataset.line = number;
    // The later lines of a statement are lit with its first, which alone has its dot, its tools and its branches.
    const isContinued = line.steps.length > 0 && line.steps[0] === this.source[number - 2]?.steps[0];
    row.classList.toggle("is-continued", isContinued);
    const onBranch = this.steps.filter((step) => !isContinued && line.steps.includes(step.id));
    return [row, kind === "stopped" && this.#stop(reason), onBranch.map((step) => this.#branches(step))];
  }

  #stop(reason) {
    return h(".stopped", {}, prose(reason), h("button.quiet", { onclick: () => this.bench.stop.show() }, "Fix"));
  }

  #row(ids, number, line, mark) {
    const row = h(".row", {}, h("span.number", {}, String(number)), h("span.rail"), code(line), mark);
    if (ids.length) {
      row.dataset.step = ids.at(-1);
      row.onclick = () => getSelection().isCollapsed && this.send("goto", { step: this.#nextVisit(ids) });
      this.rows.push({ row, ids });
    }
    return row;
  }

  /** A line may be visited again, by a loop or to inline the Func that it defines. Clicks take the visits in turn. */
  #nextVisit(ids) {
    const ends = endsOfVisits(ids);
    return ends[(ends.indexOf(this.now.id) + 1) % ends.length];
  }

  /** Only a step of the present branch can be changed. */
  #tools(step) {
    if (!step || !this.onBranch.has(step)) return "";
    const tool = (label, act) => {
      const onclick = (event) => {
        event.stopPropagation();
        act();
      };
      return h("button.quiet", { "aria-label": `${label} step ${step}`, tabindex: -1, onclick }, label);
    };
    return h(
      "span.tools",
      {},
      tool("Edit", () => this.bench.edit(step)),
      tool("Delete", () => this.send("delete", { step })),
    );
  }

  /** @param {Py.StepRow} step */
  #branches(step) {
    return step.others.map((other) => this.#branch(other.end, code(other.code)));
  }

  #branch(end, label) {
    return h(
      "button.branch",
      { title: "Switch to this branch", onclick: () => this.send("goto", { step: end }) },
      "or",
      h("span.label", {}, label),
    );
  }

  #mark() {
    if (this.tab === "script") return this.#showScript();
    this.#light();
    this.reveal();
  }

  #light() {
    const ids = this.steps.map((step) => step.id);
    const taken = new Set(ids.slice(0, ids.indexOf(this.now.id) + 1));
    const rows = (test) => this.rows.filter((entry) => entry.ids.some(test)).map((entry) => entry.row);
    markOnly(
      this.list,
      "is-taken",
      rows((id) => taken.has(id)),
    );
    markOnly(
      this.list,
      "is-current",
      rows((id) => id === this.now.id),
    );
    for (const entry of this.rows) {
      const step = entry.ids.includes(this.now.id) ? this.now.id : endsOfVisits(entry.ids)[0];
      if (step === entry.step || entry.row.matches(".is-continued")) continue;
      entry.step = step;
      entry.row.querySelector(".wb-tools")?.remove();
      entry.row.append(this.#tools(step));
    }
  }
}

function endsOfVisits(ids) {
  return ids.filter((id, index) => ids[index + 1] !== id + 1);
}

/** The scheduler that took each kernel, and why the others did not. */
function autoReport(report, list) {
  const [[title], ...lines] = report;
  const ontoggle = ({ target }) => target.open && scrollWithin(list, target);
  const pair = (line) => [line.slice(0, line.indexOf(":") + 1), line.slice(line.indexOf(":") + 1)];
  const item = ([line, declined]) =>
    declined.length
      ? h(
          "details",
          { ontoggle },
          h("summary", { title: "Why the other schedulers declined" }, line),
          points(declined.map(pair)),
        )
      : h("p.hint", {}, line);
  return h(".report", {}, h("b", {}, title), lines.map(item));
}
