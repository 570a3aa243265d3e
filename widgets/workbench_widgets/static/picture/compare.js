// Two states side by side, above the difference between their kernels.
import { code, fill, h, scrollWithin, tabs } from "../base/dom.js";
import { stopNotice } from "../base/findings.js";
import { table } from "../base/table.js";

export class Compare {
  listing = "loop_nest";
  /** @type {Py.Runs} */
  results;

  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
    this.tabs = tabs({ ir: "IR", loop_nest: "Loop nest", source: "numba.cuda" }, (listing) => this.#load({ listing }));
    this.sides = h(".sides");
    this.diff = h(".diff");
    this.count = h("span.hint", { role: "status" });
    this.race = h(
      "button.toggle",
      { title: "In turns, each at its own sizes", onclick: () => this.#race() },
      "Time both",
    );
    this.times = h(".times", { hidden: true, role: "status" });
    const close = h("button.quiet", { onclick: () => this.toggle() }, "Close");
    this.element = h(
      "section.compare",
      { hidden: true, "aria-label": "Two states" },
      h(".bar", {}, h("b.title", {}, "Two states"), h("span.hint", {}, "Tensors that differ are shaded"), close),
      this.sides,
      h(".bar", {}, this.tabs.element, this.count, this.race),
      this.times,
      this.diff,
    );
  }

  toggle() {
    this.element.hidden = !this.element.hidden;
    this.bench.element.classList.toggle("is-comparing", !this.element.hidden);
    this.bench.focus();
    if (this.element.hidden) for (const part of [this.sides, this.diff]) fill(part);
    else this.#load({ left: null, right: this.bench.step });
  }

  /**
   * The right side follows the fusion.
   * @param {Py.View} data
   */
  update({ now, picture, results }) {
    this.results = results;
    if (!this.element.hidden) this.#showTimes();
    if (!this.element.hidden && now.id !== this.step) this.#load({ right: now.id });
    else if (!this.element.hidden && picture.title !== this.title) this.#load({});
    this.step = now.id;
    this.title = picture.title;
  }

  #race() {
    if (this.results.doing) this.bench.stage("cancel");
    else this.bench.stage("race", { steps: [this.left, this.right] });
  }

  #showTimes() {
    const isOurs = ({ steps }) => String(steps) === String([this.left, this.right]);
    const run = [this.results, ...this.results.contests].find(isOurs);
    const { doing } = this.results;
    this.race.textContent = doing ? "Cancel" : "Time both";
    this.race.disabled = !doing && (this.left === null || this.left === this.right);
    const said = run?.doing ? [`${run.doing}…`] : run && [...run.problems.map(({ text }) => text), ...run.notes];
    fill(
      this.times,
      run && [
        stopNotice(run.stopped, this.bench),
        said.map((text) => h("p.hint", {}, text)),
        run.rivals && table(run.rivals),
      ],
    ).hidden = !run;
  }

  #load(changes) {
    const { listing, left, right } = Object.assign(this, changes);
    const turn = (this.turn = {});
    this.tabs.show(listing);
    this.count.textContent = "Lowering…";
    const show = (answer) => turn === this.turn && this.#show(answer);
    this.bench
      .ask("comparison", { listing, left, right })
      .then(show, ({ message }) => (this.count.textContent = message));
  }

  /** @param {Py.Comparison} comparison */
  #show({ steps, chosen, pictures, differing, rows }) {
    const hadFocus = this.sides.contains(document.activeElement);
    this.left = chosen[0];
    this.right = chosen[1];
    this.#showTimes();
    const side = (name, index) => {
      const options = steps.map(([id, text]) =>
        h("option", { value: id, selected: id === chosen[index] }, `${id}: ${text}`),
      );
      const select = h(
        "select",
        { "aria-label": `The ${name} state`, onchange: () => this.#load({ [name]: Number(select.value) }) },
        options,
      );
      const go = h("button.quiet", { onclick: () => this.#goTo(chosen[index]) }, "Go there");
      const still = h(".picture.still");
      still.innerHTML = pictures[index]; // from workbench.draw, which escapes all text
      for (const card of still.querySelectorAll(".card")) {
        const tensors = (card.dataset.members ?? card.dataset.tensor).split(" ").map(Number);
        card.classList.toggle(
          "is-changed",
          tensors.some((id) => differing[index].includes(id)),
        );
      }
      return h(".half", {}, h(".bar", {}, select, go), still);
    };
    fill(this.sides, ["left", "right"].map(side));
    this.#scrollTogether();
    const half = (index, sign) => {
      const line = (row) => h(".line", { "data-sign": row[0] && row[index] && sign }, row[index] && code(row[index]));
      return h(".half", {}, h(".lines", {}, rows.map(line)));
    };
    fill(this.diff, half(1, "−"), half(2, "+"));
    const count = rows.filter(([differs]) => differs).length;
    this.count.textContent = count ? `${count} of ${rows.length} lines differ` : "No difference";
    scrollWithin(this.diff, this.diff.querySelector("[data-sign]"));
    if (hadFocus) this.bench.focus();
  }

  /** They start at the first card that differs. */
  #scrollTogether() {
    const stills = [...this.sides.querySelectorAll(".wb-still")];
    for (const [still, other] of [stills, stills.toReversed()]) {
      const [frame, card] = [still, still.querySelector(".is-changed")].map((element) =>
        element?.getBoundingClientRect(),
      );
      if (card) still.scrollTo(Math.max(card.right + 12 - frame.right, 0), card.top - 12 - frame.top);
      still.onscroll = () => still.matches(":hover") && other.scrollTo(still.scrollLeft, still.scrollTop);
    }
  }

  #goTo(step) {
    this.toggle();
    this.bench.send("goto", { step });
  }
}
