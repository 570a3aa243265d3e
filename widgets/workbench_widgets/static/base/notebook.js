// What the widget needs from the notebook around it. JupyterLab's widget manager provides both.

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
  if (!notebook) throw new Error("Only a JupyterLab notebook lets a widget add a cell. Use Copy on the Script tab.");
  const above = element.closest(".jp-Cell")?.dataset.windowedListIndex;
  notebook.insertCell(above === undefined ? notebook.cells.length : Number(above) + 1, {
    cell_type: "code",
    source,
    metadata: { trusted: true },
  });
}
