// The drop-down menus: automatic schedules, files to leave with, and the keys.
import { h } from "../base/dom.js";
import { download, insertCell } from "../base/notebook.js";

const FILES = [
  ["fusion.json", "Fusion", "every step and branch, for wb.load"],
  ["svg", "SVG", "the picture"],
  ["png", "PNG", "the picture"],
  ["dot", "DOT", "the picture, for Graphviz"],
  ["html", "HTML", "steps through this branch, offline"],
  ["py", "Python", "rebuilds this state"],
  ["cpp", "C++", "this state as an nvFuser test"],
  ["halide.py", "Halide", "this state as a Python script"],
  ["tvm.py", "TVM", "this state as a Python script"],
];
const KEYS = [
  ["← →", "step back, forward"],
  ["Ctrl+Z", "undo a step, a deletion or an edit"],
  ["Ctrl+Shift+Z", "redo"],
  ["Home End", "first step, last step"],
  ["E", "edit this step"],
  ["Delete", "delete this step"],
  ["1 2 3 4", "Build, Schedule, Why, Facts"],
  ["C", "compare two states"],
  ["+ − F", "zoom, fit"],
  ["W", "fill the window"],
  ["/", "search"],
  ["[ ]", "the steps of promotion"],
  ["Enter", "go to the open form, or send it"],
  ["Esc", "close what is open; then back to the notebook"],
];

export function dropDown(label, items) {
  const menu = h("details.drop", {}, h("summary.quiet", {}, label), h(".drop-list", {}, items));
  menu.addEventListener(
    "focusout",
    ({ relatedTarget }) => menu.contains(/** @type {Node} */ (relatedTarget)) || (menu.open = false),
  );
  menu.addEventListener(
    "mousedown",
    (event) => /** @type {Element} */ (event.target).closest("button") && event.preventDefault(),
  ); // Safari would blur it
  return menu;
}

/** Each of `actions` is a label, a note and what it does. */
function actionMenu(bench, title, actions) {
  const item = ([label, note, act]) => {
    const onclick = () => {
      menu.open = false;
      bench.focus();
      act();
    };
    return h("button", { "aria-label": label, onclick }, h("b", {}, label), note);
  };
  const menu = dropDown(title, actions.map(item));
  return menu;
}

/** @param {Bench} bench */
export function reduceMenu(bench) {
  const menu = actionMenu(bench, "Reduce", [
    ["Shrink", "to 1,048,576 elements a tensor", () => bench.send("shrink", { elements: 2 ** 20 })],
    ["Shrink more", "to 4,096 elements a tensor", () => bench.send("shrink", { elements: 2 ** 12 })],
    ["Bisect", "the first step that fails the check", () => bench.stage("bisect")],
    ["Minimize", "a smaller reproducer of the fault", () => bench.stage("minimize")],
  ]);
  menu.classList.add("wb-reduce");
  menu.querySelector("summary").title = "Find a smaller case, or the first step that fails";
  return menu;
}

/** @param {Bench} bench */
export function autoMenu(bench) {
  const menu = actionMenu(bench, "Auto-schedule", [
    ["For CUDA", "blocks and threads", () => bench.send("auto", { target: "cuda" })],
    ["For the CPU", "cores and vectors", () => bench.send("auto", { target: "cpu" })],
    ["Tune", "time variants on this machine", () => bench.stage("tune")],
  ]);
  menu.classList.add("wb-auto");
  menu.querySelector("summary").title = "Replace the schedule with a good one, on a new branch";
  return menu;
}

/** @param {Bench} bench */
export function exportMenu(bench) {
  const save = async (kind) => {
    menu.open = false;
    bench.focus();
    download(`fusion-step-${bench.step}.${kind}`, await bench.ask("file", { kind, bare: bare.checked }));
  };
  const bare = h("input", { type: "checkbox" });
  const bareOption = h("label", { tabindex: -1 }, h("b", {}, bare, "Bare"), "pictures with no legend or banner");
  const copyMarkdown = async () => {
    menu.open = false;
    bench.focus();
    const text = await bench.ask("markdown");
    try {
      await navigator.clipboard.writeText(text);
      bench.tell("note", "The reproducer, the diagnosis and the IR are copied, as Markdown.");
    } catch {
      download(`fusion-step-${bench.step}.md`, text);
      bench.tell("note", "This page may not use the clipboard, so the Markdown was saved as a file.");
    }
  };
  const markdown = h(
    "button",
    { "aria-label": "Copy as Markdown", onclick: () => copyMarkdown().catch(bench.complain) },
    h("b", {}, "Copy as Markdown"),
    "for an issue",
  );
  const item = ([kind, label, note]) =>
    h(
      "button",
      { "aria-label": `Export ${label}`, onclick: () => save(kind).catch(bench.complain) },
      h("b", {}, label),
      note,
    );
  const toCell = async () => {
    menu.open = false;
    bench.focus();
    insertCell(bench.model, bench.element, await bench.ask("cell"));
    bench.tell("note", "The steps are in a new cell below this one.");
  };
  const cell = h(
    "button",
    { "aria-label": "Write to a cell", onclick: () => toCell().catch(bench.complain) },
    h("b", {}, "To a cell"),
    "the steps as Python, in a new cell",
  );
  const stop = h("div.incomplete", {}, "The paste stopped, so these hold only a part of it");
  const menu = dropDown("Export", [stop, cell, markdown, FILES.map(item), bareOption]);
  return menu;
}

export function keysMenu() {
  return dropDown(
    "Keys",
    KEYS.map(([keys, action]) => h("div", {}, h("b", {}, keys), action)),
  );
}
