// The drawer under the picture: the present step's kernel in each of its forms, and what the runs found.
import { copyButton, fill, h, tabs } from "../base/dom.js";
import { finding, stopNotice } from "../base/findings.js";
import { table } from "../base/table.js";
import { IndicesTab } from "./indices.js";
import { Listing } from "./listing.js";
import { SideBySide } from "./nvfuser.js";
import { outcome, timingsTab } from "./outcomes.js";
import { ThreadMap } from "./threads.js";

const RESULT_TABS = {
  ir: "IR",
  loop_nest: "Loop nest",
  source: "numba.cuda",
  ptx: "PTX",
  nvfuser: "nvFuser",
  indices: "Indices",
  threads: "Threads",
  addresses: "Addresses",
  copies: "Copies",
  devices: "Devices",
  result: "Result",
  timings: "Timings",
  trials: "Trials",
};
const FORMS_OF_TAB = {
  ir: ["ir"],
  loop_nest: ["loop_nest"],
  source: ["source"],
  ptx: ["ptx", "resources"],
  nvfuser: ["nvfuser", "source", "nvfuser_check"],
  threads: ["threads"],
  addresses: ["addresses"],
  copies: ["copies"],
  devices: ["devices"],
};
const PASS_TITLES = { nest: "as scheduled", vectorize: "vectorized", bind: "bound to threads", unswitch: "unswitched" };
const FAULTY = "This schedule is incorrect. Press Run to see why.";
const SETTLING_MS = 120; // so that stepping quickly does not lower every state on the way

/** @param {Py.Verdict} check */
function titleOf({ right, can_force, only_nvfuser_fails, stopped, problems }) {
  if (right) return "✓ Correct";
  if (can_force) return "✗ Refused";
  if (only_nvfuser_fails) return "✗ nvFuser failed";
  return stopped && !problems.length ? "✗ Incomplete" : "✗ Not correct";
}

export class Results {
  tab = "loop_nest";
  isOpen = false;
  pass = "nest";
  data = /** @type {Py.Runs} */ ({});

  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
    this.tabs = tabs(RESULT_TABS, (name) => {
      this.hasLookedForCrossing = false;
      this.#show(name, true);
    });
    this.status = h("span.status", { role: "status" });
    this.progress = h("progress.progress", { hidden: true, "aria-label": "Progress of the run" });
    this.grow = h("button.quiet", { onclick: () => this.#resize() }, "Larger");
    this.fold = h("button.quiet", { onclick: () => this.#show(this.tab, !this.isOpen) });
    this.tools = h(".strip.listing-tools");
    this.body = h(".results-body");
    this.map = new ThreadMap(
      () => this.#show(this.tab, true),
      (tensor) => bench.send("select", { tensor }),
    );
    this.indices = new IndicesTab(bench);
    this.activity = h(".activity", {}, this.status, this.progress);
    const bar = h(".bar", {}, this.tabs.element, this.activity, this.grow, this.fold);
    this.element = h("section.results", { "aria-label": "Kernel and results" }, bar, this.tools, this.body);
    bench.picture.onPoint = (at) => this.#isCurrent && this.listing?.light(at ?? { axes: [] }, this.body);
  }

  /** @param {Py.View} data */
  update({ results, now, selection, picture }) {
    if (results === this.data && now.id === this.step && selection === this.selection) return;
    const isNew = results.number !== undefined && results.number !== this.data.number;
    const hasFailed = results.problems?.length > 0 && !this.data.problems?.length;
    const hasFound = results.offer && !results.doing && (isNew || this.data.doing);
    if (this.data.number && !results.number && this.tab === "result") this.isOpen = false; // another fusion was started
    const isSame = results === this.data && now.id === this.step;
    this.data = results;
    this.step = now.id;
    this.selection = selection;
    this.inputs = picture.inputs;
    if (this.tab === "nvfuser" && !results.has_cuda) this.tab = "loop_nest";
    if (this.tab === "copies" && !results.has_copies) this.tab = "loop_nest";
    if (this.tab === "devices" && !results.has_devices) this.tab = "loop_nest";
    if (results.number) this.element.dataset.run = results.doing ? "running" : String(results.number);
    if (hasFound && this.bench.editor.element.hidden)
      this.bench.stage("take", { number: results.number, unasked: true });
    const staysOnTimings = this.tab === "timings" && ["check", "race"].includes(results.kind) && !hasFailed;
    if (isNew || hasFailed) this.#show(staysOnTimings ? "timings" : "result", true);
    else if (!isSame || ["threads", "indices", "addresses"].includes(this.tab)) this.#show(this.tab, this.isOpen);
  }

  /** Opens the map of a tensor that one thread reads from another with no sync, on that element. */
  showCrossing(tensor) {
    this.hasLookedForCrossing = true;
    this.map.corner = [];
    this.selection = { ...this.selection, tensor };
    this.bench.send("select", { tensor });
    this.#show("threads", true);
  }

  #showAccess = (tensor, consumer, read) => {
    this.indices.choose(tensor, consumer, read);
    this.selection = { ...this.selection, tensor };
    this.bench.send("select", { tensor });
    this.#show("indices", true);
  };

  /**
   * Threads opens on a fault if there is one. After that the choice of tensor is the user's.
   * @param {Py.Touches} map
   */
  #lookForCrossing({ crossed, crossing }) {
    if (!this.hasLookedForCrossing && crossed.length && !crossing) queueMicrotask(() => this.showCrossing(crossed[0]));
    this.hasLookedForCrossing = true;
  }

  get #isCurrent() {
    return this.data.kernel?.step === this.step;
  }

  #show(tab, isOpen) {
    const isAnother = tab !== this.tab || !this.isOpen;
    this.tab = tab;
    this.isOpen = isOpen;
    if (isOpen && tab === "threads") this.map.select(this.selection, this.inputs);
    if (isOpen && tab === "indices") this.indices.show(this.step, this.selection.tensor);
    const isUnselected = tab === "addresses" && this.selection.tensor == null;
    const lacking = isOpen && !isUnselected && FORMS_OF_TAB[tab]?.find((form) => !this.#has(form));
    clearTimeout(this.timer);
    if (lacking && !this.data.busy) {
      const details = lacking === "threads" ? this.map.wanted : lacking === "addresses" ? [this.selection.tensor] : [];
      this.timer = setTimeout(() => this.bench.stage("make", { form: lacking, details }), isAnother ? 0 : SETTLING_MS);
    }
    this.#showBar(lacking);
    // The last step's kernel stays, dimmed, until this one's comes.
    if (lacking && !isAnother && !this.#has(FORMS_OF_TAB[tab][0])) return;
    const hadListing = !isAnother && this.listing;
    this.listing = null;
    const content = isOpen && this.#content();
    if (content !== this.body.firstChild) fill(this.body, content);
    this.#showTools();
    if (isAnother) this.body.scrollTo(0, 0);
    if (!hadListing && this.listing instanceof Listing) this.listing.skipPreamble(this.body);
  }

  #has(form) {
    const { made, missing, map, addressed } = this.data.kernel ?? {};
    if (form === "addresses" && addressed !== this.selection.tensor) return false;
    if (!this.#isCurrent || (form === "threads" && String(map) !== String(this.map.wanted))) return false;
    return form in made || form in missing;
  }

  #showBar(lacking) {
    const { doing, busy, step, progress, kind } = this.data;
    const isOfOneStep = kind === "check" || this.data.problems?.length > 0;
    const isStale = this.isOpen && this.tab === "result" && isOfOneStep && step !== this.step;
    const work = doing || busy;
    this.tabs.show(this.isOpen && this.tab);
    this.tabs.buttons.nvfuser.hidden = !this.data.has_cuda;
    this.tabs.buttons.copies.hidden = !this.data.has_copies;
    this.tabs.buttons.devices.hidden = !this.data.has_devices;
    this.tabs.buttons.trials.hidden = !this.data.contests?.length;
    this.status.textContent = work ? `${work}…` : isStale ? `From step ${step}` : "";
    this.status.title = isStale ? "The fusion has changed since. Press Run again." : "";
    this.status.dataset.state = work ? "busy" : isStale ? "stale" : "";
    this.activity.hidden = !this.status.textContent;
    this.progress.hidden = !doing;
    if (doing && kind === "check") Object.assign(this.progress, { max: progress[1], value: progress[0] + 0.5 });
    else this.progress.removeAttribute("value");
    this.element.classList.toggle("is-open", this.isOpen);
    this.element.dataset.tab = this.tab;
    this.element.ariaBusy = String(Boolean(lacking));
    this.body.classList.toggle("is-stale", Boolean(isStale || (lacking && lacking === FORMS_OF_TAB[this.tab][0])));
    this.fold.textContent = this.isOpen ? "Hide" : "Show";
    this.grow.hidden = !this.isOpen;
  }

  #showTools() {
    this.tools.hidden = !(this.listing instanceof Listing);
    if (this.tools.hidden) return;
    const { made, missing } = this.data.kernel;
    const { passes, sizes, faults = [] } = made[this.tab];
    const option = (name) => h("option", { value: name, selected: name === this.pass }, PASS_TITLES[name] ?? name);
    const onchange = ({ target }) => {
      this.pass = target.value;
      this.#show(this.tab, true);
    };
    const resources = made.resources ? table(made.resources) : (missing.resources ?? "");
    fill(
      this.tools,
      passes && h("select", { "aria-label": "Pass of lowering", onchange }, Object.keys(passes).map(option)),
      h(".about", {}, this.tab === "ptx" ? resources : sizes && `for ${sizes}`),
      faults.length > 0 && h("span.warning", { title: faults.join("\n") }, FAULTY),
      h("span.warning.incomplete", {}, "The paste stopped, so this is only a part of it."),
      copyButton(() => this.listing.text),
    );
  }

  #resize() {
    this.grow.textContent = this.element.classList.toggle("is-large") ? "Smaller" : "Larger";
  }

  #content() {
    const { tab, data } = this;
    const hint = (text) => h("p.hint", {}, text);
    if (tab === "result" && !data.number) return hint("Press Run to check this schedule and time it.");
    if (tab === "result") return this.#latest();
    if (tab === "trials") return data.contests.map((run) => outcome(run, this.bench));
    if (tab === "indices") return this.indices.element;
    if (tab === "timings") return timingsTab(data, this.bench);
    const { made = {}, missing = {} } = this.#has(tab) ? data.kernel : {};
    if (tab === "threads") {
      const { sizes, faults = [] } = made.threads ?? {};
      const isUnexplained = faults.length > 0 && !made.threads.crossing;
      this.map.show(made.threads, [missing.threads, isUnexplained && FAULTY, sizes && `For ${sizes}.`]);
      if (made.threads) this.#lookForCrossing(made.threads);
      return this.map.element;
    }
    if (tab === "addresses" && this.selection.tensor == null)
      return hint("Select a tensor to see its layout in memory.");
    if (!(tab in made)) return hint(missing[tab] ?? "Not ready yet.");
    // The markup comes from workbench.draw, which escapes all text.
    if (tab === "addresses" || tab === "devices") return Object.assign(h(".addresses"), { innerHTML: made[tab].svg });
    if (tab === "copies")
      return [
        made.copies.refusals.map(hint),
        made.copies.svgs.map((innerHTML) => Object.assign(h(".addresses"), { innerHTML })),
      ];
    this.listing =
      tab === "nvfuser"
        ? new SideBySide(made, missing, this.bench.picture, this.#showAccess)
        : new Listing(made[tab].passes?.[this.pass] ?? made[tab], this.bench.picture, this.#showAccess);
    return this.listing.element;
  }

  /** A run that had to wait would at once hide what the one before it found, so that stays under it. */
  #latest() {
    const { before, waiting, contests, kind, number } = this.data;
    const shown = (run) => (run.kind === "check" ? this.#verdict(run) : outcome(run, this.bench));
    const queue = waiting.map((title) =>
      h("p.hint.waiting", { role: "status" }, `${title} is waiting for another job to finish.`),
    );
    const earlier = ["tune", "race"].includes(kind) ? contests.filter((run) => run.number !== number) : [];
    const others = [before ?? [], earlier.filter((run) => run.number !== before?.number)].flat();
    return [queue, shown(this.data), others.map((run) => [h("h4.subheading", {}, "Before that"), shown(run)])];
  }

  #skip() {
    const onclick = () => {
      this.bench.stage("cancel");
      this.bench.stage("race", { steps: [this.data.step] });
    };
    const title =
      "The checker follows every access, which takes minutes on a large matrix product. This compares a sample of the values";
    return h("button.toggle.force", { title, onclick }, "Only time it");
  }

  #offerSchedule() {
    const button = (target) => {
      const onclick = () => {
        this.bench.stage("cancel");
        this.bench.send("auto", { target });
      };
      return h("button.fix", { disabled: this.data.step !== this.step, onclick }, `f.auto_schedule('${target}')`);
    };
    const note = finding(
      {
        tone: "limit",
        text: "No loop is parallel, so this runs on one thread. These buttons schedule it automatically, on a new branch, for a GPU or for the CPU.",
        fixes: [],
      },
      this.bench,
    );
    note.append(h(".fixes.in-row", {}, ["cuda", "cpu"].map(button)));
    return note;
  }

  /** @param {Py.Verdict} run */
  #verdict(run) {
    const { right, summary, problems, notes, arrays, timing, counts, forced, can_force, doing, step, stopped } = run;
    const offer = run.serial && run === this.data && this.#offerSchedule();
    if (doing && !summary)
      return [
        h("p.hint.waiting", {}, "Running the schedule under the checker, and comparing it with NumPy…", this.#skip()),
        offer,
      ];
    const heading = (text, title) => h("h4.subheading", { title }, text);
    const force = h(
      "button.toggle.force",
      { disabled: step !== this.step, onclick: () => this.bench.stage("run", { force: true }) },
      "Run it anyway, under the checker",
    );
    return [
      summary &&
        h(
          "p.verdict",
          { "data-right": String(right) },
          h("b", {}, titleOf(run)),
          " ",
          right && summary,
          forced && "It was run despite these problems.",
          can_force && force,
        ),
      stopNotice(stopped, this.bench),
      problems.map((problem) => finding(problem, this.bench)),
      offer,
      notes.map((note) => finding({ tone: "note", text: note, fixes: [] }, this.bench)),
      timing && table(timing),
      counts && [
        heading("What the checker counted", "Sectors and bank conflicts come from a sample of blocks"),
        table(counts),
      ],
      arrays.length > 0 && [
        heading("Arrays"),
        table({ columns: ["", "name", "type", "first values"], numeric: [], rows: arrays }),
      ],
    ];
  }
}
