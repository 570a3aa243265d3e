// The IterDomains on an index's path, as a graph: the loops at the bottom, and each axis above its sources.
import { h, svg } from "../base/dom.js";

const WIDTHS = { least: 88, most: 220 }; // of a column, which takes what room there is
const HEIGHT = 38;
const GAP = 18;
const MOST_CELLS = 32; // a longer axis is drawn as a bar

/**
 * The row and the column of each node. A node stands over the middle of its sources, as far as there is room.
 * @param {{sources: number[]}[]} nodes
 */
export function arrange(nodes) {
  const places = nodes.map(() => ({ row: 0, column: 0 }));
  const rows = [];
  for (const [at, { sources }] of nodes.entries()) {
    places[at].row = Math.max(-1, ...sources.map((source) => places[source].row)) + 1;
    (rows[places[at].row] ??= []).push(at);
  }
  for (const [row, members] of rows.entries()) {
    const wish = (at) => {
      const { sources } = nodes[at];
      return row ? sources.reduce((sum, source) => sum + places[source].column, 0) / sources.length : 0;
    };
    let free = 0;
    for (const at of members.toSorted((a, b) => wish(a) - wish(b))) {
      const twins = members.filter((other) => wish(other) === wish(at)).length;
      places[at].column = Math.max(free, wish(at) - (twins - 1) / 2);
      free = places[at].column + 1;
    }
  }
  return places;
}

/** @param {Py.IndexNode} node */
const isOutside = ({ value, size }) => value !== null && (value < 0 || value >= size);

/**
 * The axis's elements, then the holes that a split adds, with a mark at the present index.
 * @param {Py.IndexNode} node
 */
function strip({ size, holes, value }) {
  const total = size + holes;
  const share = (count) => `${(100 * count) / total}%`;
  const isShown = value !== null && value >= 0 && value < total;
  return h(
    ".cells",
    { style: total <= MOST_CELLS && `--wb-cell: ${share(1)}` },
    holes > 0 && h(".holes", { style: `width: ${share(holes)}` }),
    isShown && h(".here", { style: `left: ${share(value)}; width: ${share(1)}` }),
  );
}

/**
 * `onPoint` hears of the node under the pointer or the focus, or null.
 * @param {Py.IndexNode[]} nodes
 */
export function pathGraph(nodes, onPoint) {
  const places = arrange(nodes);
  const top = Math.max(0, ...places.map(({ row }) => row));
  const columns = Math.max(0, ...places.map(({ column }) => column)) + 1;
  const height = top * (HEIGHT + GAP) + HEIGHT;
  const corners = places.map(({ row, column }) => [column, (top - row) * (HEIGHT + GAP)]);
  const edges = svg("svg", "wb-path-edges");
  edges.setAttribute("viewBox", `-0.5 0 ${columns} ${height}`);
  edges.setAttribute("preserveAspectRatio", "none");
  const boxes = nodes.map((node, at) => {
    const [x, y] = corners[at];
    for (const source of node.sources) {
      const [fromX, fromY] = corners[source];
      const edge = svg("path", node.holes ? "is-indivisible" : "");
      const end = y + HEIGHT;
      edge.setAttribute("d", `M${fromX} ${fromY}C${fromX} ${end + 6} ${x} ${end + 14} ${x} ${end}`);
      edges.append(edge);
    }
    const holes = node.holes > 0 && `, ${node.holes} ${node.holes > 1 ? "holes" : "hole"}`;
    const verb = node.sources.length > 0 && node.via.replace(/ [ibrn][A-Za-z.]+\d+.*?( by .*)?( -> .*)$/, "$1");
    const listeners = {
      onpointerenter: () => onPoint(node),
      onfocus: () => onPoint(node),
      onpointerleave: () => onPoint(null),
    };
    return h(
      ".path-node",
      {
        style: `left: ${(100 * x) / columns}%; top: ${y}px; width: calc(${100 / columns}% - 6px); height: ${HEIGHT}px`,
        tabindex: 0,
        "data-name": node.name,
        "data-outside": isOutside(node),
        ...listeners,
      },
      h(".path-name", {}, h("span", {}, `${node.name}{${node.extent}}`), h("b", {}, String(node.value ?? "?"))),
      h(".path-formula", {}, node.formula),
      strip(node),
      verb && h(".path-via", { "data-indivisible": node.holes > 0 }, verb, holes),
    );
  });
  const style = `width: clamp(${columns * WIDTHS.least}px, 100%, ${columns * WIDTHS.most}px); height: ${height}px`;
  return h(".path", { style }, edges, boxes);
}
