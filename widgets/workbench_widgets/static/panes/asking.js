// Ask a compiler: the menu, and the strip that shows a question to nvFuser. Halide and TVM answer in the drawer.
import { fill, h } from "../base/dom.js";
import { finding } from "../base/findings.js";
import { dropDown } from "./menus.js";

export class Asking {
  element = h(".asking", { hidden: true });
  release = null; // the default one

  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
    this.menu = dropDown("Ask a compiler", []);
    this.menu.classList.add("wb-ask-menu");
    this.menu.querySelector("summary").title = "Have the real nvFuser, Halide or TVM compile this fusion";
    // A release may have been installed since the menu was last open.
    this.menu.ontoggle = () => this.menu.open && bench.ask("compilers").then(this.#fillMenu, bench.complain);
  }

  ask(card) {
    this.menu.open = false;
    this.bench.focus();
    this.bench.stage("ask_nvfuser", { card, release: this.release });
  }

  /** The answer opens by itself, unless the user has gone on to other work. @param {Py.View} data */
  update({ asking, now }) {
    if (asking === this.data) return;
    this.data = asking;
    this.element.hidden = !asking;
    if (!asking) return;
    if (asking.is_answered && asking.step === now.id && this.bench.editor.element.hidden)
      this.bench.stage("take_answer", { unasked: true });
    fill(this.element, this.#strip(asking));
  }

  /** @param {Py.Asking} asking */
  #strip({ doing, problem, step }) {
    const { bench } = this;
    const drop = (label, kind) => h(`button.${kind}`, { onclick: () => bench.stage("drop_answer") }, label);
    if (problem) return finding(problem, bench, drop("Dismiss", "quiet.close"));
    const parts = doing
      ? [h("span", { role: "status" }, `${doing}…`), h("progress.progress"), drop("Cancel the question", "link")]
      : [
          h("span", { role: "status" }, `nvFuser has answered about step ${step}.`),
          h("button.link", { onclick: () => bench.stage("take_answer", {}) }, "Open its log"),
          drop("Dismiss", "quiet"),
        ];
    return h(".finding.under-way", { "data-tone": "offer" }, parts);
  }

  /** @param {Py.Compilers} compilers */
  #fillMenu = ({ cards, releases, autoschedulers }) => {
    const item = (card, label, note) =>
      h("button", { "aria-label": `Ask for ${label}`, onclick: () => this.ask(card) }, h("b", {}, label), note);
    const opinion = (label, note, details) => {
      const onclick = () => {
        this.menu.open = false;
        this.bench.focus();
        this.bench.stage("ask_compiler", details);
      };
      return h("button", { "aria-label": `Ask ${label}`, onclick }, h("b", {}, label), note);
    };
    const option = (name) => h("option", { value: name, selected: name === this.release }, name || "the default");
    const onchange = ({ target }) => {
      this.release = target.value || null;
    };
    const chooser = h("select", { "aria-label": "Release", onchange }, ["", ...releases].map(option));
    fill(
      this.menu.querySelector(".wb-drop-list"),
      h("div.menu-heading", {}, "nvFuser, for its log as steps"),
      releases.length > 0 && h("label", {}, h("b", {}, "Release"), chooser),
      item(null, "Default", "this machine's GPU, or else an H100"),
      cards.map((card) => item(card, card, "compiled for that GPU without needing one")),
      h("div.menu-heading", {}, "This schedule, beside ours"),
      ["Halide", "TVM"].map((compiler) => opinion(compiler, "its loops, buffers and values", { compiler })),
      h("div.menu-heading", {}, "Halide's autoschedulers"),
      autoschedulers.map((name) => opinion(name, "", { compiler: "Halide", autoscheduler: name })),
    );
  };
}
