// The Facts tab. They need the kernel, so they are asked for after the paint, and only while it shows.
import { fill, h } from "../base/dom.js";
import { finding } from "../base/findings.js";

const FACTS_AFTER_MS = 120;

export class Facts {
  element = h(".facts");

  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
  }

  /** @param {Py.View} data */
  update({ pane, selection, now }) {
    const subject = pane === "facts" ? `${now.id}:${selection.tensor}` : "";
    if (subject === this.subject) return;
    const wasOpen = Boolean(this.subject);
    this.subject = subject;
    clearTimeout(this.timer);
    this.element.ariaBusy = "true";
    if (subject)
      this.timer = setTimeout(() => this.#load(subject, now.id, selection.tensor), wasOpen ? FACTS_AFTER_MS : 0);
  }

  async #load(subject, at, tensor) {
    const hint = (text) => h("p.hint", {}, text);
    const section = ([title, facts]) => [h("h4.subheading", {}, title), facts.map((fact) => finding(fact, this.bench))];
    const draw = (answer) => answer && [answer.map(section), hint("Figures are at the example sizes.")];
    const shown =
      tensor === null
        ? hint("There is no tensor yet.")
        : await this.bench.ask("facts", { at, tensor }).then(draw, ({ message }) => hint(message));
    if (!shown || subject !== this.subject) return;
    if (this.element.contains(document.activeElement)) this.bench.focus();
    fill(this.element, shown).ariaBusy = "false";
  }
}
