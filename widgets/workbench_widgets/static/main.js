// Puts the panes together, and repaints them when Python's data changes.

import { Channel } from "./base/channel.js";
import { code, fill, h, tabs } from "./base/dom.js";
import { finding } from "./base/findings.js";
import { enterForm, focusKeeper, onMenuKey, TypeAhead } from "./base/keys.js";
import { savedPictureHider, watchKernel } from "./base/notebook.js";
import { Build } from "./forms/build.js";
import { Editor } from "./forms/editor.js";
import { Schedule } from "./forms/schedule.js";
import { Asking } from "./panes/asking.js";
import { Facts } from "./panes/facts.js";
import { FailureBanner } from "./panes/failure.js";
import { exportMenu, keysMenu, reduceMenu } from "./panes/menus.js";
import { StopNotice, Waiting } from "./panes/pasting.js";
import { Banner } from "./panes/saved.js";
import { Steps } from "./panes/steps.js";
import { Compare } from "./picture/compare.js";
import { Picture } from "./picture/picture.js";
import { divider, FullWindow } from "./picture/room.js";
import { Results } from "./results/results.js";

const SNAPSHOT_AFTER_MS = 1500;
const PANES = { build: "Build", schedule: "Schedule", why: "Why", facts: "Facts" };
const MOVES = {
  ArrowLeft: "back",
  ArrowUp: "back",
  ArrowRight: "forward",
  ArrowDown: "forward",
  Home: "first",
  End: "last",
};
// Clicking these twice quickly means twice. Elsewhere a second click would repeat a step, or hit whatever came next.
const REPEATABLE =
  ".wb-move, .wb-zoom, .wb-divider, .wb-count, .wb-paging, .wb-tabs, .wb-row > :not(.wb-tools), label, input, select, textarea, summary";

export class Bench {
  data = /** @type {Py.View} */ ({});
  prices = new Map(); // tensor → its costs in the present state, or the promise of them
  /** @type {Promise<Py.Catalogue>} */
  forms;
  typeAhead = new TypeAhead();
  typedIn = null; // the field whose text was last changed
  isGone = false; // the kernel

  /** @type {Sender<Py.Actions>} */
  send = (action, ...[details, buffers]) => this.channel.send({ action, seen: this.step, ...details }, buffers);
  /** @type {Sender<Py.StageActions>} */
  stage = (name, ...[details]) => this.channel.send({ action: "stage", seen: this.step, do: name, ...details });
  /** @type {Asker} */
  ask = (question, ...[details]) => this.channel.ask(question, details);

  constructor(model) {
    this.model = model;
    this.channel = new Channel(model, () => this.setGone(true));
    this.complain = ({ message }) => this.tell("error", message);
    this.banner = new Banner(this);
    this.picture = new Picture(this);
    this.picture.onGap = (tensor, position) => this.send("inline", { tensor, position });
    this.picture.onGapHover = (tensor) => this.price(tensor).catch(this.complain);
    this.stop = new StopNotice(this);
    this.waiting = new Waiting(this);
    this.steps = new Steps(this);
    this.build = new Build(this);
    this.schedule = new Schedule(this);
    this.facts = new Facts(this);
    this.editor = new Editor(this);
    this.compare = new Compare(this);
    this.results = new Results(this);
    this.failure = new FailureBanner(this);
    this.asking = new Asking(this);
    this.tabs = tabs(PANES, (pane) => this.send("open", { pane }));
    const onchange = () => this.send("select", { tensor: Number(this.chooser.value) });
    this.chooser = h("select.chooser", {
      "aria-label": "Selected tensor",
      title: "Or click a tensor or an axis",
      onchange,
    });
    this.why = h(".why");
    this.caption = h(".now");
    this.notices = h(".notices");
    const bar = h(".bar", {}, this.tabs.element, this.chooser);
    const inspector = h(
      "section.inspector",
      { "aria-label": "Inspector" },
      bar,
      this.build.element,
      this.schedule.element,
      this.why,
      this.facts.element,
    );
    const compare = h(
      "button.quiet",
      { title: "Two states side by side (C)", onclick: () => this.compare.toggle() },
      "Compare",
    );
    this.fullWindow = new FullWindow();
    const tools = [this.asking.menu, compare, reduceMenu(this), exportMenu(this), keysMenu(), this.fullWindow.element];
    const top = h(".bar.top", {}, this.caption, this.banner.status, tools);
    const side = h(".side", {}, this.steps.element, this.editor.element, inspector);
    const drawer = [divider("drawer", this.results.element), this.results.element];
    this.element = h(
      ".view",
      { tabindex: -1, "data-revision": 0 },
      top,
      side,
      h(
        ".stage",
        {},
        divider("side", side),
        this.notices,
        this.stop.element,
        this.asking.element,
        this.failure.element,
        this.picture.element,
        drawer,
      ),
      this.compare.element,
      this.waiting.element,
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

  tell(tone, text) {
    this.#paintNotices({ notices: [{ tone, text, fixes: [] }] });
  }

  setGone(isGone) {
    if (isGone === this.isGone) return;
    this.isGone = this.channel.isMuted = isGone;
    this.element.classList.toggle("is-gone", isGone);
    this.element.ariaBusy = "false";
    this.banner.show();
  }

  /**
   * Sends a form. Its entries are emptied only once the step is accepted, so a refusal loses none.
   * @type {<Name extends "apply" | "build" | "paste" | "rewrite">(name: Name, details: Py.Actions[Name], entered: Map<string, any>) => void}
   */
  submit(action, details, entered) {
    this.submitted = { entered, sent: new Map(entered) };
    this.channel.send({ action, seen: this.step, ...details });
  }

  /**
   * It can take seconds, in which the kernel hears nothing else.
   * @type {Sender<Py.Actions, Promise<void>>}
   */
  async slowly(action, ...details) {
    if (this.element.ariaBusy === "true") return;
    this.focus();
    this.element.ariaBusy = "true";
    try {
      this.send(action, ...details);
      await this.ask("idle");
    } catch (error) {
      this.complain(error);
    }
    this.element.ariaBusy = "false";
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

  /** `culprits` is the finding under the pointer, or null once the pointer has left it. */
  blame(culprits) {
    this.pointedAt = culprits;
    this.picture.blame(culprits ?? this.#standingCulprits(), Boolean(culprits));
  }

  paint() {
    const before = this.data;
    const data = /** @type {Py.View} */ ({ ...this.model.attributes });
    if (!data.steps.length) return; // Python's first update is still on its way
    this.data = data;
    /** @type {(...names: (keyof Py.View)[]) => boolean} */
    const changed = (...names) => names.some((name) => data[name] !== before[name]);
    const hadFocus = this.element.contains(document.activeElement);
    const returnFocus = focusKeeper(this.element);
    const isAccepted = changed("accepted") && this.submitted;
    if (isAccepted) this.#emptySubmitted();
    this.element.classList.toggle("is-stopped", Boolean(data.stopped));
    if (changed("now")) {
      this.prices.clear();
      this.#paintCaption(data);
    }
    if (changed("selection", "pane", "why")) this.#paintInspector(data);
    if (changed("notices", "now", "selection", "pane")) this.#paintNotices(data);
    for (const pane of [
      this.banner,
      this.stop,
      this.waiting,
      this.steps,
      this.build,
      this.schedule,
      this.facts,
      this.editor,
      this.compare,
      this.results,
      this.failure,
      this.asking,
    ])
      pane.update(data);
    if (changed("picture", "selection", "now")) this.picture.update(data);
    // Unfolding the culprits of the finding under the pointer changes the picture alone.
    if (!this.pointedAt || changed("now", "pane", "selection", "why", "notices")) this.blame(null);
    returnFocus(isAccepted);
    // If the focused control was replaced or hidden, the next key would go to the notebook and might delete a cell.
    const focused = document.activeElement;
    if (hadFocus && !(this.element.contains(focused) && focused.getClientRects().length)) this.focus();
    this.channel.watchJobs();
    clearTimeout(this.snapshotTimer);
    this.snapshotTimer = setTimeout(() => this.ask("snapshot").catch(this.complain), SNAPSHOT_AFTER_MS);
    this.element.dataset.step = String(data.now.id);
    this.element.dataset.revision = String(Number(this.element.dataset.revision) + 1);
  }

  /** What was typed while the step was on its way stays. */
  #emptySubmitted() {
    const { entered, sent } = this.submitted;
    for (const [name, value] of sent) if (entered.get(name) === value) entered.delete(name);
    this.submitted = null;
  }

  #standingCulprits() {
    return this.data.notices[0] ?? this.failure.culprits ?? this.data.why.find((found) => found.tone !== "note");
  }

  /** @param {Py.View} data */
  #paintCaption({ now }) {
    const effect = h("span.effect", { title: now.effect }, now.effect);
    fill(this.caption, h("span.step-number", {}, `Step ${now.id}`), code(now.code), effect);
  }

  /** @param {Py.View} data */
  #paintInspector({ selection, pane, why }) {
    const option = ([id, name]) => h("option", { value: id, selected: id === selection.tensor }, name);
    fill(this.chooser, selection.tensors.map(option)).hidden = !selection.tensors.length;
    fill(
      this.why,
      why.length ? why.map((found) => finding(found, this)) : h("p.hint", {}, "There is nothing to explain yet."),
    );
    this.tabs.show(pane);
    this.build.element.hidden = pane !== "build";
    this.schedule.element.hidden = pane !== "schedule";
    this.why.hidden = pane !== "why";
    this.facts.element.hidden = pane !== "facts";
  }

  #paintNotices({ notices }) {
    const close = () => h("button.quiet.close", { onclick: () => this.#dismiss() }, "Dismiss");
    fill(
      this.notices,
      notices.map((notice) => finding(notice, this, close())),
    );
  }

  #dismiss() {
    if (this.notices.contains(document.activeElement)) this.focus();
    fill(this.notices);
    this.send("dismiss");
  }

  onKey(event) {
    if (event.key === "Enter") return this.#onEnter(event);
    if (event.key === "Escape") return this.#onEscape(event);
    const key = event.key.toLowerCase();
    const isUndo = (event.ctrlKey || event.metaKey) && (key === "z" || key === "y");
    if (!isUndo && (event.ctrlKey || event.metaKey || event.altKey)) return;
    event.stopPropagation(); // or JupyterLab would take letters as its own commands
    if (!isUndo && (onMenuKey(event) || this.typeAhead.onKey(event))) return event.preventDefault();
    // In a field where nothing has been typed, there is no text for Ctrl+Z to take back.
    const field = event.target.closest("input, textarea, select, [role=slider]");
    if (field && !(isUndo && field.matches("form :is(input, select)") && field !== this.typedIn)) return;
    const to = MOVES[event.key];
    const pane = Object.keys(PANES)[Number(event.key) - 1];
    if (isUndo) this.send(event.shiftKey || key === "y" ? "redo" : "undo");
    else if (to) this.send("move", { to });
    else if (pane) this.send("open", { pane });
    else if (key === "w") this.fullWindow.toggle();
    else if (key === "c") this.compare.toggle();
    else if (key === "e" && this.step) this.edit(this.step);
    else if (key === "delete" && this.step && !event.repeat) this.send("delete", { step: this.step });
    else if (!this.picture.onKey(event)) return;
    event.preventDefault();
  }

  /** Closes what is on top. With nothing open it leaves a field, and after that the widget. */
  #onEscape(event) {
    const menu = /** @type {HTMLDetailsElement} */ (this.element.querySelector(".wb-drop[open]"));
    const pane = [this.waiting, this.compare, this.steps.editor, this.editor].find(({ element }) => !element.hidden);
    if (menu) {
      menu.open = false;
      this.focus();
    } else if (pane === this.compare) this.compare.toggle();
    else if (pane) /** @type {Editor} */ (pane).close();
    else if (this.notices.firstChild) this.#dismiss();
    else if (event.target.matches("input, textarea, select")) this.focus();
    else if (this.fullWindow.isOn) this.fullWindow.toggle();
    else if (!this.stop.element.hidden) this.stop.close();
    else return;
    event.stopPropagation();
    event.preventDefault();
  }

  /** With Shift, Ctrl or Alt, the notebook would run the cell again. Here that submits the form instead. */
  #onEnter(event) {
    const isRunKey = event.shiftKey || event.ctrlKey || event.metaKey || event.altKey;
    if (isRunKey && this.isGone) return;
    event.stopPropagation();
    const isHeld = event.repeat && !event.target.matches("textarea");
    const submits = isRunKey || event.target.matches("form select");
    const entersForm = !isRunKey && event.target === this.element;
    if (submits || isHeld || entersForm) event.preventDefault();
    if (submits && !event.repeat) event.target.closest("form")?.requestSubmit();
    if (entersForm) enterForm(this.element);
  }

  /** It hears a click before the control does. */
  onClick(event) {
    if (event.detail <= 1) this.isRepeatable = Boolean(event.target.closest(REPEATABLE));
    else if (!this.isRepeatable) {
      event.stopPropagation();
      event.preventDefault();
    }
    // A button of the toolbar may hide or disable itself, and the keys would then go nowhere.
    if (event.detail && event.target.closest(".wb-toolbar button")) setTimeout(() => this.focus());
  }
}

/** Shows the `View` that `model` stands for in `el`, and returns its clean-up. */
export function render(model, el) {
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
  const onInput = ({ target }) => (bench.typedIn = target.matches("input[type=text]") ? target : null);
  const onClick = (event) => bench.onClick(event);
  const observer = new ResizeObserver(() => {
    // Only now is the view in the page, where it can find the toolbar and take its keys too.
    const whole = el.closest(".wb-workbench") ?? el;
    whole.addEventListener("keydown", onKey, { signal: closing.signal });
    whole.addEventListener("input", onInput, { signal: closing.signal });
    whole.addEventListener("click", onClick, { capture: true, signal: closing.signal });
    bench.picture.resize();
    bench.steps.reveal();
  });
  el.classList.add("wb-host");
  el.append(bench.banner.element, bench.element, savedPictureHider(model));
  bench.paint();
  const stopWatching = watchKernel(model, (isGone) => bench.setGone(isGone));
  observer.observe(bench.picture.frame);
  model.on("change", repaint);
  return () => {
    model.off("change", repaint);
    stopWatching();
    bench.channel.close();
    clearTimeout(bench.snapshotTimer);
    observer.disconnect();
    closing.abort();
  };
}
