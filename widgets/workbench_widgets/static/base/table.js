// A DataFrame, as `formatting.py` sends it.
import { h } from "./dom.js";

const COLUMN_HELP = {
  differs: "The step that distinguishes this row from the other rows of its fusion",
  compile_ms: "Lowering and compiling, when they were first done",
  spread_ms: "The interquartile range",
  verdict: "Compared with the fastest schedule that was timed in turns with it",
  vs_best: "Its median time divided by that of the fastest schedule",
  copy_share: "Its bandwidth divided by that of a plain copy of the same size on this device",
  checked: "The fraction of the outputs that was compared with NumPy's",
  finalist: "Only the finalists were timed side by side",
};

/** @param {Py.Table} data */
export function table({ columns, numeric, rows }) {
  const cell = (tag, index, attributes, value) => h(numeric[index] ? `${tag}.numeric` : tag, attributes, value);
  const head = columns.map((name, index) => cell("th", index, { title: COLUMN_HELP[name] }, name));
  const cells = (row) =>
    row.map((value, index) =>
      cell("td", index, { title: value, "data-verdict": columns[index] === "verdict" && value }, value),
    );
  return h(
    "table.table",
    {},
    h("thead", {}, h("tr", {}, head)),
    h(
      "tbody",
      {},
      rows.map((row) => h("tr", {}, cells(row))),
    ),
  );
}
