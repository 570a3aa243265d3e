// The timeline of a log: a heading for each stage, and under the open ones their steps and nvFuser's own notes.
import { copyButton, fill, h } from "../base/dom.js";
import { points } from "../base/findings.js";

const NO_STAGES = [];
const MOST_LINES = 300; // of a change
const PAGE_OF_ATTEMPTS = 50;

/** The stage that holds a step. @param {Py.LogStage[]} stages */
function stageOf(stages, step) {
  return stages.find((stage) => stage.steps.includes(step))?.number;
}

export class LogOutline {
  /** @type {Py.LogStage[]} */
  stages = [];
  open = new Set(); // the stages that the user has opened, and the present step's
  notes = new Map(); // stage → the element with its notes, which keeps its folds as they were left

  /** `rebuild` is called when another stage is opened or closed. @param {Bench} bench */
  constructor(bench, rebuild) {
    this.bench = bench;
    this.rebuild = rebuild;
    this.name = h("span.hint");
    const resize = h("button.quiet", { "aria-label": "Resize the log" }, "Larger");
    resize.onclick = () => {
      resize.textContent = this.strip.classList.toggle("is-large") ? "Smaller" : "Larger";
    };
    this.strip = h(".log-strip", {}, this.name, resize);
  }

  /**
   * Opens the present step's stage in place of the last one's. True if the outline must be built again.
   * @param {Py.Log} log
   */
  follow(log, step) {
    const stages = log?.stages ?? NO_STAGES;
    this.name.textContent = log?.name ?? "";
    const present = stageOf(stages, step);
    const isNew = stages !== this.stages;
    if (!isNew && present === this.present) return false;
    if (isNew) this.notes.clear();
    if (isNew) this.open.clear();
    this.open.delete(this.present);
    this.open.add(present);
    this.stages = stages;
    this.present = present;
    return true;
  }

  /** `rowsOf` gives the rows of some steps. */
  sections(rowsOf) {
    const body = (stage) => [this.#notes(stage.number), rowsOf(stage.steps)];
    return this.stages.map((stage) =>
      h(
        "section.log-stage",
        { "data-kind": stage.kind },
        this.#heading(stage),
        this.open.has(stage.number) && body(stage),
      ),
    );
  }

  /** @param {Py.LogStage} stage */
  #heading({ number, kind, title, about, steps, failure }) {
    const isOpen = this.open.has(number);
    const toggle = () => {
      if (!this.open.delete(number)) this.open.add(number);
      this.rebuild();
    };
    const go = () => this.bench.send("goto", { step: steps.at(-1) });
    return h(
      ".stage-heading",
      { "aria-current": number === this.present && "true" },
      h("button.fold", { "aria-expanded": String(isOpen), "aria-label": `Steps of ${title}`, onclick: toggle }),
      h(
        "button.stage-title",
        { title: "Go to the end of this stage", onclick: go },
        kind === "pass" && h("span.hint", {}, "pass"),
        title,
      ),
      failure && h("span.failed", {}, `✗ ${failure}`),
      h("span.hint", {}, about),
    );
  }

  #notes(number) {
    if (!this.notes.has(number)) {
      const element = h(".stage-notes", { "aria-busy": "true" });
      const show = (...content) => {
        fill(element, content).ariaBusy = "false";
        if (number === this.present) this.bench.steps.reveal();
      };
      this.notes.set(number, element);
      this.bench.ask("log_stage", { number }).then(
        (details) => show(notesOf(details)),
        ({ message }) => show(h("p.hint", {}, message)),
      );
    }
    return this.notes.get(number);
  }
}

/** @param {Py.StageDetails} details */
function notesOf({ change, attempts, cuts, unchanged, assumed, parameters, cuda }) {
  const paragraphs = (texts) => texts.map((text) => h("p", {}, text));
  return [
    change.length > 0 && difference(change),
    attempts.length > 0 && attemptList(attempts),
    cuts.length > 0 && fold("The cuts", () => points(cuts), true),
    assumed.length > 0 && fold(`Assumed, because the log does not say (${assumed.length})`, () => paragraphs(assumed)),
    unchanged.length > 0 && fold(`Passes that changed nothing (${unchanged.length})`, () => unchanged.join(", ")),
    parameters && fold("Heuristic parameters", () => h("pre.excerpt", {}, parameters)),
    cuda && fold("nvFuser's CUDA", () => [copyButton(() => cuda), h("pre.excerpt", {}, cuda)]),
  ];
}

/** Its content is made when it is first opened. */
function fold(label, content, isOpen = false) {
  const body = h(".fold-body", {}, isOpen && content());
  const ontoggle = () => body.firstChild || fill(body, content());
  return h("details", { open: isOpen, ontoggle }, h("summary", {}, label), body);
}

function difference(change) {
  const line = (text) => h(".line", { "data-sign": { "-": "−", "+": "+" }[text[0]] }, text.slice(1));
  const rest = change.length - MOST_LINES;
  const lines = h(".lines", {}, change.slice(0, MOST_LINES).map(line));
  return h(
    ".excerpt",
    {},
    lines,
    rest > 0 && fold(`${rest} more lines`, () => h(".lines", {}, change.slice(MOST_LINES).map(line))),
  );
}

/** @param {Py.Attempt[]} attempts */
function attemptList(attempts) {
  const item = ({ tensors, accepted, declined }, isOpen = false) => {
    const outcome = h("span.outcome", { "data-accepted": Boolean(accepted) }, accepted ? `✓ ${accepted}` : "✗ none");
    return fold([outcome, tensors], () => points(declined.map(([name, why]) => [`${name}:`, why])), isOpen);
  };
  const pages = (rest, label) => {
    const later = rest.slice(PAGE_OF_ATTEMPTS);
    const page = () => [rest.slice(0, PAGE_OF_ATTEMPTS).map((x) => item(x)), pages(later, `${later.length} more`)];
    return rest.length > 0 && fold(label, page);
  };
  return [item(attempts[0], true), pages(attempts.slice(1), `The other attempts (${attempts.length - 1})`)];
}
