// What the widget needs from the notebook around it: JupyterLab, Notebook 7, VS Code or Colab.
import { h } from "./dom.js";

const ENDED = ["starting", "restarting", "autorestarting", "terminating", "dead"];

/** Calls `onChange(isGone)` when the widget's kernel ends, or is lost or found again. Returns its clean-up. */
export function watchKernel(model, onChange) {
  const kernel = model.widget_manager.kernel;
  let hasEnded = false; // a restarted kernel is idle again, but it no longer knows this widget
  const check = () => {
    hasEnded ||= kernel.isDisposed || ENDED.includes(kernel.status);
    onChange(hasEnded || kernel.connectionStatus === "disconnected");
  };
  const signals = [kernel?.statusChanged, kernel?.connectionStatusChanged, kernel?.disposed].filter(Boolean);
  for (const signal of signals) signal.connect(check);
  return () => {
    for (const signal of signals) signal.disconnect(check);
  };
}

/** Adds a code cell after the one that shows `element`. It is not run. */
export function insertCell(model, element, source) {
  const notebook = model.widget_manager.context?.model.sharedModel;
  if (!notebook)
    throw new Error("Only JupyterLab and Jupyter Notebook let a widget add a cell. Use Copy on the Script tab.");
  const above = element.closest(".jp-Cell")?.dataset.windowedListIndex;
  notebook.insertCell(above === undefined ? notebook.cells.length : Number(above) + 1, {
    cell_type: "code",
    source,
    metadata: { trusted: true },
  });
}

/**
 * Saves a file. The link is in the page for its click, since VS Code listens for that on the body.
 * @param {string} name
 * @param {BlobPart} contents
 */
export function download(name, contents) {
  const url = URL.createObjectURL(new Blob([contents]));
  const link = document.body.appendChild(h("a", { href: url, download: name, hidden: true }));
  link.click();
  link.remove();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/**
 * A style that hides this view's saved picture, which VS Code and Colab put in the page as it is.
 * Jupyter makes an image of it, and layout.css hides that.
 */
export function savedPictureHider(model) {
  return h("style", {}, `svg[data-saved-for="${CSS.escape(model.model_id)}"] { display: none !important; }`);
}
