// The drawer that Run opens: the verdict, the kernel in three forms, and the timings so far.
import { code, copyButton, fill, h, plain, tabs } from "./dom.js";
import { finding } from "./findings.js";

const RESULT_TABS = { result: "Result", loop_nest: "Loop nest", source: "numba.cuda", ptx: "PTX", timings: "Timings" };
const KERNEL_START = /^(@(cuda\.)?jit|\.visible \.entry)/;

export class Results {
  tab = "result";
  isOpen = true;

  constructor(bench) {
    this.bench = bench;
    this.tabs = tabs(RESULT_TABS, (name) => this.#show(name, true));
    this.status = h("span.status", { role: "status" });
    this.copy = copyButton(() => this.data.listings[this.tab].map(plain).join("\n"));
    this.fold = h("button.quiet", { onclick: () => this.#show(this.tab, !this.isOpen) });
    this.grow = h("button.quiet", { onclick: () => this.#resize() }, "Larger");
    this.body = h(".results-body");
    const bar = h(".bar", {}, this.tabs.element, this.status, this.copy, this.grow, this.fold);
    this.element = h("section.results", { hidden: true, "aria-label": "Results" }, bar, this.body);
  }

  update({ results, now }) {
    if (!results.number || (results === this.data && now.id === this.step)) return;
    const isNew = results.number !== this.data?.number;
    const hasFailed = results.problems.length > 0 && (isNew || !this.data.problems.length);
    [this.data, this.step] = [results, now.id];
    this.element.hidden = false;
    this.element.dataset.run = results.doing ? "running" : results.number;
    this.#show(hasFailed ? "result" : this.tab, this.isOpen || isNew);
  }

  #show(tab, isOpen) {
    const hadListing = tab === this.tab && this.body.querySelector(".wb-listing");
    if (tab !== this.tab) this.body.scrollTo(0, 0);
    Object.assign(this, { tab, isOpen });
    const { doing, step, listings } = this.data;
    const isStale = step !== this.step;
    this.tabs.show(isOpen && tab);
    this.status.textContent = doing ? `${doing}…` : isStale ? `From step ${step}` : "";
    this.status.title = isStale ? "The fusion has changed since. Press Run again." : "";
    this.status.dataset.state = doing ? "busy" : isStale ? "stale" : "";
    this.element.classList.toggle("is-open", isOpen);
    this.body.classList.toggle("is-stale", isStale && tab !== "timings");
    this.fold.textContent = isOpen ? "Hide" : "Show";
    this.copy.hidden = !(isOpen && tab in listings);
    this.grow.hidden = !isOpen;
    fill(this.body, isOpen && this.#content());
    if (!hadListing) this.#skipPreamble();
  }

  #resize() {
    this.grow.textContent = this.element.classList.toggle("is-large") ? "Smaller" : "Larger";
  }

  #skipPreamble() {
    const lines = [...this.body.querySelectorAll(".wb-listing > *")];
    const start = lines.find((line) => KERNEL_START.test(line.textContent));
    if (start) this.body.scrollTop = start.offsetTop - 4;
  }

  #content() {
    const { doing, listings, missing, timings } = this.data;
    const absent = (reason) => h("p.hint", {}, doing ? "Not ready yet." : reason);
    if (this.tab === "result") return this.#verdict();
    if (this.tab === "timings") return timings ? table(timings) : absent("Only a schedule that passes its check is timed.");
    if (this.tab in listings) return h("pre.listing", {}, listings[this.tab].map((line) => [code(line), "\n"]));
    return this.tab in missing ? h("p.hint", {}, missing[this.tab]) : absent("The run ended before this.");
  }

  #verdict() {
    const { right, summary, problems, notes, arrays, timing } = this.data;
    if (this.data.doing && !summary) return h("p.hint", {}, "Running the schedule under the checker, and comparing it with NumPy…");
    const title = right ? "✓ Correct" : "✗ Not correct";
    return [
      summary && h("p.verdict", { "data-right": String(right) }, h("b", {}, title), " ", right && summary),
      problems.map((problem) => finding(problem, this.bench)),
      notes.map((note) => finding({ tone: "note", text: note, fixes: [] }, this.bench)),
      timing && table(timing),
      arrays.length > 0 && table({ columns: ["", "name", "type", "first values"], numeric: [], rows: arrays }),
    ];
  }
}

function table({ columns, numeric, rows }) {
  const cells = (tag, values) => values.map((value, index) => h(numeric[index] ? `${tag}.numeric` : tag, { title: value }, value));
  const head = h("thead", {}, h("tr", {}, cells("th", columns)));
  return h("table.table", {}, head, h("tbody", {}, rows.map((row) => h("tr", {}, cells("td", row)))));
}
