// A DataFrame, as `formatting.py` sends it.
import { h } from "./dom.js";

const COLUMN_HELP = {
  differs: "The step that tells it from the other rows of its fusion",
  compile_ms: "Lowering and compiling, when they were first done",
  spread_ms: "The range between the quartiles",
  verdict: "Against the best of those that were timed in turns with it",
  vs_best: "Its median over the best one's",
  copy_share: "Its GB/s, over those of a copy of as many bytes on this device",
  checked: "The share of the outputs that was compared with NumPy's",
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
