// Puts the panes together, and repaints them when Python's data changes.
import { code, fill, h, tabs } from "./dom.js";
import { finding } from "./findings.js";
import { Picture } from "./picture.js";
import { Results } from "./results.js";
import { Schedule } from "./schedule.js";
import { Steps } from "./steps.js";

const TRAITS = ["steps", "now", "picture", "selection", "schedule", "why", "notices", "results", "pane"];
const MOVES = { ArrowLeft: "back", ArrowUp: "back", ArrowRight: "forward", ArrowDown: "forward", Home: "first", End: "last" };

class Bench {
  data = {};

  constructor(model) {
    this.model = model;
    this.send = (action, details) => model.send({ action, ...details });
    this.picture = new Picture(this.send);
    this.steps = new Steps(this.send, model.get("source"));
    this.schedule = new Schedule(this.send);
    this.results = new Results(this);
    this.tabs = tabs({ schedule: "Schedule", why: "Why" }, (pane) => this.send("open", { pane }));
    const onchange = () => this.send("select", { tensor: Number(this.chooser.value) });
    this.chooser = h("select.chooser", { "aria-label": "Selected tensor", title: "Or click a tensor or an axis", onchange });
    this.why = h(".why");
    this.caption = h(".bar.now");
    this.notices = h(".notices");
    const bar = h(".bar", {}, this.tabs.element, this.chooser);
    const inspector = h("section.inspector", { "aria-label": "Inspector" }, bar, this.schedule.element, this.why);
    this.element = h(
      ".view",
      { tabindex: -1, "data-revision": 0 },
      h(".side", {}, this.steps.element, inspector),
      h(".stage", {}, this.caption, this.notices, this.picture.element, this.results.element),
    );
  }

  get step() {
    return this.data.now.id;
  }

  blame(culprits) {
    this.picture.blame(culprits ?? this.#standingCulprits());
  }

  paint() {
    const before = this.data;
    const data = (this.data = Object.fromEntries(TRAITS.map((name) => [name, this.model.get(name)])));
    const changed = (...names) => names.some((name) => data[name] !== before[name]);
    const hadFocus = this.element.contains(document.activeElement);
    if (changed("now")) this.#paintCaption(data);
    if (changed("selection", "pane", "why")) this.#paintInspector(data);
    if (changed("notices")) this.#paintNotices(data);
    for (const pane of [this.steps, this.schedule, this.results]) pane.update(data);
    if (changed("picture", "selection", "now")) this.picture.update(data);
    this.blame(null);
    // If the focused control was replaced, the next key would go to the notebook and might delete a cell.
    if (hadFocus && !this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    this.element.dataset.step = data.now.id;
    this.element.dataset.revision++;
  }

  #standingCulprits() {
    return this.data.notices[0] ?? this.data.why.find((found) => found.tone === "limit");
  }

  #paintCaption({ now }) {
    fill(this.caption, h("span.step-number", {}, `Step ${now.id}`), code(now.code), h("span.effect", {}, now.effect));
  }

  #paintInspector({ selection, pane, why }) {
    const option = ([id, name]) => h("option", { value: id, selected: id === selection.tensor }, name);
    fill(this.chooser, selection.tensors.map(option)).hidden = !selection.tensors.length;
    fill(this.why, why.length ? why.map((found) => finding(found, this)) : h("p.hint", {}, "There is nothing to explain yet."));
    this.tabs.show(pane);
    this.schedule.element.hidden = pane !== "schedule";
    this.why.hidden = pane !== "why";
  }

  #paintNotices({ notices }) {
    const close = () => h("button.quiet.close", { onclick: () => this.send("dismiss") }, "Dismiss");
    fill(this.notices, notices.map((notice) => finding(notice, this, close())));
  }

  onKey(event) {
    const isUndo = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z";
    const isNotebooks = event.key === "Escape" || (event.shiftKey && event.key === "Enter");
    if (isNotebooks || (!isUndo && (event.ctrlKey || event.metaKey || event.altKey))) return;
    event.stopPropagation(); // or JupyterLab would take letters as its own commands
    if (event.target.closest("input, select, [role=slider]")) return;
    const { viewport } = this.picture;
    const to = isUndo ? (event.shiftKey ? "forward" : "back") : MOVES[event.key];
    const zoom = { "+": 1.25, "=": 1.25, "-": 0.8 }[event.key];
    if (to) this.send("move", { to });
    else if (zoom) viewport.zoom(zoom);
    else if (event.key.toLowerCase() === "f") viewport.fit();
    else return;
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
  const onClick = ({ target, detail }) => detail && target.closest(".wb-toolbar button") && bench.element.focus({ preventScroll: true });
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
    observer.disconnect();
    closing.abort();
  };
}

export default { render };
