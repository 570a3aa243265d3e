// Puts the panes together, and repaints them when Python's data changes.
import { Build } from "./build.js";
import { Channel } from "./channel.js";
import { Compare } from "./compare.js";
import { code, fill, h, tabs } from "./dom.js";
import { Editor } from "./editor.js";
import { Facts } from "./facts.js";
import { finding } from "./findings.js";
import { exportMenu, keysMenu } from "./menus.js";
import { Picture } from "./picture.js";
import { Results } from "./results.js";
import { Schedule } from "./schedule.js";
import { Steps } from "./steps.js";

const TRAITS = ["source", "programs", "steps", "now", "picture", "selection", "schedule", "why", "notices", "results", "pane"];
const SNAPSHOT_AFTER_MS = 1500;
const PANES = { build: "Build", schedule: "Schedule", why: "Why", facts: "Facts" };
const MOVES = { ArrowLeft: "back", ArrowUp: "back", ArrowRight: "forward", ArrowDown: "forward", Home: "first", End: "last" };

class Bench {
  data = {};
  prices = new Map(); // tensor → its costs in the present state, or the promise of them

  constructor(model) {
    this.model = model;
    this.channel = new Channel(model);
    this.send = (action, details) => model.send({ action, ...details });
    this.ask = (question, details) => this.channel.ask(question, details);
    this.complain = ({ message }) => this.#paintNotices({ notices: [{ tone: "error", text: message, fixes: [] }] });
    this.picture = new Picture(this.send);
    this.picture.onGap = (tensor, position) => this.send("inline", { tensor, position });
    this.picture.onGapHover = (tensor) => this.price(tensor).catch(this.complain);
    this.steps = new Steps(this);
    this.build = new Build(this);
    this.schedule = new Schedule(this);
    this.facts = new Facts(this);
    this.editor = new Editor(this);
    this.compare = new Compare(this);
    this.results = new Results(this);
    this.tabs = tabs(PANES, (pane) => this.send("open", { pane }));
    const onchange = () => this.send("select", { tensor: Number(this.chooser.value) });
    this.chooser = h("select.chooser", { "aria-label": "Selected tensor", title: "Or click a tensor or an axis", onchange });
    this.why = h(".why");
    this.caption = h(".now");
    this.notices = h(".notices");
    const bar = h(".bar", {}, this.tabs.element, this.chooser);
    const inspector = h("section.inspector", { "aria-label": "Inspector" }, bar, this.build.element, this.schedule.element, this.why, this.facts.element);
    const compare = h("button.quiet", { title: "Two states side by side (C)", onclick: () => this.compare.toggle() }, "Compare");
    const top = h(".bar", {}, this.caption, compare, exportMenu(this), keysMenu());
    this.element = h(
      ".view",
      { tabindex: -1, "data-revision": 0 },
      h(".side", {}, this.steps.element, this.editor.element, inspector),
      h(".stage", {}, top, this.notices, this.picture.element, this.results.element),
      this.compare.element,
    );
  }

  get step() {
    return this.data.now.id;
  }

  focus() {
    this.element.focus({ preventScroll: true });
  }

  catalogue() {
    return (this.forms ??= this.ask("catalogue"));
  }

  /** It can take seconds, in which the kernel hears nothing else. */
  async slowly(action, details) {
    if (this.element.ariaBusy === "true") return;
    this.focus();
    this.element.ariaBusy = true;
    try {
      this.send(action, details);
      await this.ask("idle");
    } catch (error) {
      this.complain(error);
    }
    this.element.ariaBusy = false;
  }

  edit(step) {
    this.editor.open(step).catch(this.complain);
  }

  /** The cost of each inline position of a tensor. It is also put on the gaps of its card. */
  async price(tensor) {
    const at = this.step;
    if (!this.prices.has(tensor)) this.prices.set(tensor, this.ask("costs", { at, tensor }));
    const costs = (await this.prices.get(tensor)) ?? [];
    if (at === this.step) this.picture.showGaps(tensor, costs);
    return costs;
  }

  blame(culprits) {
    this.picture.blame(culprits ?? this.#standingCulprits());
  }

  paint() {
    const before = this.data;
    const data = (this.data = Object.fromEntries(TRAITS.map((name) => [name, this.model.get(name)])));
    const changed = (...names) => names.some((name) => data[name] !== before[name]);
    const hadFocus = this.element.contains(document.activeElement);
    if (changed("now")) {
      this.prices.clear();
      this.#paintCaption(data);
    }
    if (changed("selection", "pane", "why")) this.#paintInspector(data);
    if (changed("notices")) this.#paintNotices(data);
    for (const pane of [this.steps, this.build, this.schedule, this.facts, this.editor, this.compare, this.results]) pane.update(data);
    if (changed("picture", "selection", "now")) this.picture.update(data);
    this.blame(null);
    // If the focused control was replaced or hidden, the next key would go to the notebook and might delete a cell.
    const focused = document.activeElement;
    if (hadFocus && !(this.element.contains(focused) && focused.getClientRects().length)) this.focus();
    clearTimeout(this.snapshotTimer);
    this.snapshotTimer = setTimeout(() => this.ask("snapshot").catch(this.complain), SNAPSHOT_AFTER_MS);
    this.element.dataset.step = data.now.id;
    this.element.dataset.revision++;
  }

  #standingCulprits() {
    return this.data.notices[0] ?? this.data.why.find((found) => found.tone !== "note");
  }

  #paintCaption({ now }) {
    const effect = h("span.effect", { title: now.effect }, now.effect);
    fill(this.caption, h("span.step-number", {}, `Step ${now.id}`), code(now.code), effect);
  }

  #paintInspector({ selection, pane, why }) {
    const option = ([id, name]) => h("option", { value: id, selected: id === selection.tensor }, name);
    fill(this.chooser, selection.tensors.map(option)).hidden = !selection.tensors.length;
    fill(this.why, why.length ? why.map((found) => finding(found, this)) : h("p.hint", {}, "There is nothing to explain yet."));
    this.tabs.show(pane);
    this.build.element.hidden = pane !== "build";
    this.schedule.element.hidden = pane !== "schedule";
    this.why.hidden = pane !== "why";
    this.facts.element.hidden = pane !== "facts";
  }

  #paintNotices({ notices }) {
    const close = () => h("button.quiet.close", { onclick: () => this.#dismiss() }, "Dismiss");
    fill(this.notices, notices.map((notice) => finding(notice, this, close())));
  }

  #dismiss() {
    this.focus();
    fill(this.notices);
    this.send("dismiss");
  }

  onKey(event) {
    const isUndo = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z";
    const isNotebooks = event.key === "Escape" || (event.shiftKey && event.key === "Enter");
    if (isNotebooks || (!isUndo && (event.ctrlKey || event.metaKey || event.altKey))) return;
    event.stopPropagation(); // or JupyterLab would take letters as its own commands
    if (event.target.closest("input, textarea, select, [role=slider]")) return;
    const to = MOVES[event.key];
    const pane = Object.keys(PANES)[event.key - 1];
    const key = event.key.toLowerCase();
    if (isUndo) this.send(event.shiftKey ? "redo" : "undo");
    else if (to) this.send("move", { to });
    else if (pane) this.send("open", { pane });
    else if (key === "c") this.compare.toggle();
    else if (key === "e" && this.step) this.edit(this.step);
    else if (key === "delete" && this.step) this.send("delete", { step: this.step });
    else if (!this.picture.onKey(event)) return;
    event.preventDefault();
  }
}

function render({ model, el }) {
  const bench = new Bench(model);
  const closing = new AbortController();
  let isPending = false;
  const repaint = () => {
    if (isPending) return; // one message changes several traits
    isPending = true;
    queueMicrotask(() => {
      isPending = false;
      bench.paint();
    });
  };
  const onKey = (event) => bench.onKey(event);
  // A button of the toolbar may hide or disable itself, and the keys would then go nowhere.
  const onClick = ({ target, detail }) => detail && target.closest(".wb-toolbar button") && bench.focus();
  const observer = new ResizeObserver(() => {
    // Only now is the view in the page, where it can find the toolbar and take its keys too.
    const whole = el.closest(".wb-workbench") ?? el;
    whole.addEventListener("keydown", onKey, { signal: closing.signal });
    whole.addEventListener("click", onClick, { signal: closing.signal });
    bench.picture.resize();
    bench.steps.reveal();
  });
  el.classList.add("wb-host");
  el.append(bench.element);
  bench.paint();
  observer.observe(bench.picture.frame);
  for (const name of TRAITS) model.on(`change:${name}`, repaint);
  return () => {
    for (const name of TRAITS) model.off(`change:${name}`, repaint);
    bench.channel.close();
    clearTimeout(bench.snapshotTimer);
    observer.disconnect();
    closing.abort();
  };
}

export default { render };
