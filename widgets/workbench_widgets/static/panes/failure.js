// The banner above the picture: nvFuser's error, and what the workbench makes of it.
import { fill, h } from "../base/dom.js";

const MOST_NAMED = 6;

export class FailureBanner {
  element = h(".failure");

  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
  }

  /** What the picture outlines while the pointer is on no finding. */
  get culprits() {
    return this.element.hidden ? undefined : this.data?.errors[0];
  }

  /** @param {Py.View} data */
  update({ failure }) {
    if (failure === this.data) return;
    this.data = failure;
    this.element.hidden = !failure || (!failure.errors.length && failure.caveat.text === this.dismissed);
    if (failure) fill(this.element, failure.errors.map(this.#error), failure.caveat && this.#caveat(failure.caveat));
  }

  /** @param {Py.NvfuserError} error */
  #error = (error) => {
    const { bench } = this;
    const tensor = ([id, name]) => this.#button(name, () => this.#explain(id), `Select ${name}, and open Why`);
    return h(
      ".finding",
      {
        "data-tone": "error",
        role: "alert",
        onpointerenter: () => bench.blame(error),
        onpointerleave: () => bench.blame(null),
      },
      h("b", {}, error.headline),
      h("details.said", { title: `What nvFuser said, on line ${error.line}` }, h("summary", {}, error.quote)),
      h(
        "p",
        {},
        error.verdict,
        " ",
        error.why,
        " ",
        error.named.slice(0, MOST_NAMED).map(tensor),
        error.offers_asking && this.#askButton(),
      ),
    );
  };

  /** @param {Py.Caveat} caveat */
  #caveat({ text, offers_asking, step }) {
    const dismiss = () => {
      this.dismissed = text;
      this.element.hidden = true;
      this.bench.focus();
    };
    const back = step !== null && this.#button("Go to the failure", () => this.bench.send("goto", { step }));
    const close = h("button.quiet.close", { onclick: dismiss }, "Dismiss");
    return h(
      ".finding",
      { "data-tone": "limit" },
      close,
      h("p", {}, text, " ", back, offers_asking && this.#askButton()),
    );
  }

  #askButton() {
    return this.#button("Ask nvFuser now", () => this.bench.asking.ask(null));
  }

  #button(label, onclick, title = null) {
    return h("button.link", { onclick, title }, label);
  }

  #explain(tensor) {
    this.bench.send("select", { tensor });
    this.bench.send("open", { pane: "why" });
  }
}
