// The Indices tab: one access's derivation on the graph of its axes, with a slider for each loop.
import { fill, h } from "../base/dom.js";
import { pathGraph } from "./path.js";

const HINT = "Point at an axis to see how its index is derived.";

export class IndicesTab {
  point = {}; // the value of each loop variable, kept from one access to the next
  /** @type {Py.Access[]} */
  accesses = [];
  /** @type {Py.Access} */
  wanted = null;

  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
    const onchange = () => {
      this.wanted = this.accesses[this.chooser.selectedIndex];
      this.#load();
    };
    this.chooser = h("select", { "aria-label": "Access", onchange });
    this.sliders = h(".index-loops");
    this.outcome = h(".index-outcome", { role: "status" });
    this.reading = h("p.index-reading");
    this.graph = h(".index-graph");
    this.details = h(".index-details");
    this.element = h(
      ".indices",
      {},
      h(".index-side", {}, this.chooser, this.sliders, this.outcome),
      h(".index-main", {}, this.reading, this.graph, this.details),
    );
  }

  /** Shows an access of the selected tensor. It stays on the same access from step to step, if it can. */
  show(step, tensor) {
    if (step === this.step && tensor === this.tensor) return;
    if (tensor !== this.tensor && this.wanted?.label) this.wanted = null;
    this.step = step;
    this.tensor = tensor;
    this.#load();
  }

  /** The next `show` is of this access. */
  choose(tensor, consumer, read) {
    this.wanted = { label: "", tensor, consumer, read };
    this.step = null;
  }

  /** One question is on its way at a time, so that a slider never runs far ahead of the answers. */
  async #load() {
    this.isStale = true;
    if (this.isLoading) return;
    this.isLoading = true;
    this.element.ariaBusy = "true";
    while (this.isStale) {
      this.isStale = false;
      await this.#ask().catch(({ message }) => this.#refuse(message));
    }
    this.isLoading = false;
    this.element.ariaBusy = "false";
  }

  async #ask() {
    const at = this.step;
    if (this.tensor === null) return this.#refuse("There is no tensor yet.");
    const subject = `${at}:${this.tensor}`;
    if (subject !== this.listed) this.accesses = (await this.bench.ask("accesses", { at, tensor: this.tensor })) ?? [];
    this.listed = this.accesses.length ? subject : "";
    if (this.isStale) return;
    const { accesses, wanted } = this;
    const alike = accesses.filter((x) => x.tensor === wanted?.tensor && x.consumer === wanted?.consumer);
    const access = (this.wanted = alike[wanted?.read] ?? alike[0] ?? accesses[0]);
    const options = accesses.map((x) => h("option", { selected: x === access }, x.label));
    if (!access) return this.#refuse("No loop writes or reads this tensor.");
    if (this.offered !== accesses) fill(this.chooser, options);
    this.offered = accesses;
    this.chooser.selectedIndex = accesses.indexOf(access);
    const { tensor, consumer, read } = access;
    const answer = await this.bench.ask("indices", { at, tensor, consumer, read, point: this.point });
    if (answer) this.#paint(answer);
  }

  #refuse(message) {
    for (const part of [this.sliders, this.outcome, this.graph, this.details]) fill(part);
    this.chooser.hidden = !this.accesses.length;
    this.loops = "";
    fill(this.reading);
    fill(this.details, h("p.hint", {}, message));
  }

  /** @param {Py.Derivation} found */
  #paint(found) {
    const { nodes, element, address, name, predicates, dropped, tile, choices, vector, widest, sizes, notes } = found;
    const onPoint = (node) => {
      const simplified = node && node.raw !== node.formula ? ` = ${node.formula}` : "";
      const owner = node?.tensor ? ` of ${node.tensor}` : "";
      this.reading.textContent = node ? `${node.name}${owner}: ${node.raw}${simplified}  (${node.via})` : HINT;
      this.bench.picture.light(node ? [node.axis] : [], []);
    };
    const heading = (text) => h("h4.subheading", {}, text);
    const mark = (holds) => h("b", { "data-holds": String(holds) }, holds === null ? "?" : holds ? "✓" : "✗");
    /** @param {Py.IndexTest} test */
    const test = ({ condition, holds, reason }) =>
      h(".index-test", {}, mark(holds), h("code", {}, condition), reason && h("span.hint", {}, reason));
    const isSkipped = predicates.some(({ holds }) => holds === false);
    this.chooser.hidden = false;
    this.#paintSliders(found.loops);
    fill(this.graph, pathGraph(nodes, onPoint));
    onPoint(null);
    fill(
      this.outcome,
      h(
        "p.index-element",
        { "data-skipped": isSkipped },
        `${name}[${element.map((index) => index ?? "?").join(", ")}]`,
        isSkipped ? " is skipped" : ` at offset ${address[1] ?? "?"}`,
      ),
      h("code", { title: "The address" }, address[0]),
      heading("Predicates"),
      predicates.length ? predicates.map(test) : h("p.hint", {}, "None is needed."),
    );
    fill(
      this.details,
      choices.length > 0 && [heading("The whole tile"), test({ condition: tile[0], holds: tile[1], reason: "" })],
      choices.map((choice) => h("p.hint.index-choice", {}, choice)),
      vector.length > 0 && [heading(`Vectors: the widest allowed is ${widest}`), vector.map(test)],
      dropped.length > 0 && [heading("Predicates that are not needed"), dropped.map(test)],
      [...notes, sizes && `The numbers are for ${sizes}.`].map((note) => note && h("p.hint", {}, note)),
    );
  }

  /**
   * The sliders stay in place while only their values change, since one of them is being dragged.
   * @param {Py.IndexLoop[]} loops
   */
  #paintSliders(loops) {
    const key = JSON.stringify(loops.map(({ name, size, parallel }) => [name, size, parallel]));
    if (key === this.loops) return;
    this.loops = key;
    const slider = ({ name, size, value, parallel }) => {
      const shown = h("output", {}, String(value));
      const oninput = ({ target }) => {
        this.point[name] = Number((shown.textContent = target.value));
        this.#load();
      };
      const range = { type: "range", min: 0, max: Math.max(size - 1, 0), value, disabled: size < 2, oninput };
      return h("label", { title: `${parallel}, ${size} iterations` }, name, h("input", range), shown);
    };
    fill(this.sliders, loops.map(slider));
  }
}
