// Saved steps: the banner that offers them back or says that they are at risk, and the page that opens others.
import { fill, h } from "../base/dom.js";

const LARGEST_FILE = 9_000_000; // Jupyter's server drops the connection at a message of 10 MB

export class Banner {
  element = h(".banner");
  status = h("span.hint.saved");

  /** @param {Bench} bench */
  constructor(bench) {
    this.bench = bench;
  }

  /** @param {Py.View} data */
  update({ saved }) {
    if (saved !== this.saved) this.show((this.saved = saved));
  }

  show({ offers = [], path, failure } = this.saved) {
    const { isGone } = this.bench;
    const message = (tone, ...content) =>
      h(".finding", { "data-tone": tone, role: tone === "error" ? "alert" : "status" }, content);
    const next = failure
      ? "Its latest steps could not be saved."
      : path
        ? "Your steps are saved: run the cell again, and press Restore."
        : "Run the cell again.";
    fill(
      this.element,
      isGone && message("error", h("b", {}, "This workbench's kernel is gone. "), next),
      !isGone &&
        failure &&
        message(
          "error",
          h("b", {}, "Your steps are not being saved. "),
          `${failure} To keep them, choose Export, then Fusion.`,
        ),
      !isGone && !this.isDismissed && offers.length > 0 && message("offer", this.#offers(offers)),
    );
    Object.assign(this.status, { textContent: "Saved", title: `Your steps are saved in ${path}`, hidden: !path });
  }

  #offers([latest, ...older]) {
    const onclick = () => {
      this.isDismissed = true;
      this.bench.focus();
      this.show();
    };
    const later = h("button.quiet", { title: "They stay saved, under Build, open", onclick }, "Not now");
    return [
      savedRow(this.bench, latest, "You took steps here before:", later),
      older.length > 0 &&
        h(
          "details",
          {},
          h("summary.hint", {}, `${older.length} older`),
          older.map((work) => savedRow(this.bench, work)),
        ),
    ];
  }
}

/** @param {Bench} bench */
function savedRow(bench, { name, title, time }, preface = "", extra = null) {
  const when = new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const restore = h(
    "button.primary",
    { title: "The present steps stay as a branch", onclick: () => bench.slowly("restore", { name }) },
    "Restore",
  );
  return h(
    ".saved-row",
    {},
    preface && h("b", {}, preface),
    h("span.what", { title }, title),
    h("span.hint", {}, when),
    restore,
    extra,
  );
}

/**
 * A chooser for a `.fusion.json` file, above the saved steps of every notebook.
 * @param {Bench} bench
 */
export function openPage(bench) {
  const onchange = async ({ target }) => {
    const [file] = target.files;
    if (file.size > LARGEST_FILE)
      throw new Error(`${file.name} is over 9 MB. Open it in a cell, with wb.load(path).explore().`);
    const contents = await file.arrayBuffer();
    target.value = ""; // so that choosing the same file again is a change
    await bench.slowly("load", { name: file.name }, [contents]);
  };
  const chooser = h("input", {
    type: "file",
    accept: ".json",
    "aria-label": "Open a saved fusion",
    onchange: (event) => onchange(event).catch(bench.complain),
  });
  const list = h(".saved-list");
  const section = ([notebook, works]) => [
    h("h4.subheading", { title: notebook }, `Saved from ${notebook}`),
    works.map((work) => savedRow(bench, work)),
  ];
  bench
    .ask("saved")
    .then((works) => fill(list, [...Map.groupBy(works, ({ notebook }) => notebook)].map(section)), bench.complain);
  return h(
    ".padded",
    {},
    chooser,
    h("p.hint", {}, "Open a .fusion.json file. Your steps so far stay as a branch."),
    list,
  );
}
