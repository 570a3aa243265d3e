"""Where the cells of a card go, and then the cards and the arrows.

Graphviz places the cards and the dataflow. It sees only boxes, so text costs it nothing. Two kinds of arrow
are left to `routing`: promotions, which would move the cards, and the longest dataflow, which is slow to lay
out.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import graphviz
import pygraphviz

from workbench.draw.look import Detail
from workbench.draw.scene.grid import LEFT, RIGHT, Span
from workbench.draw.scene.model import Card, Cell, Entry
from workbench.draw.style import CELL_GAP, EQUATION, LARGE, SMALL, TITLE, text_width

LABEL_WIDTH, _LEAST_CELL, _LEAST_BRIEF_CELL, _LEAST_GRID = 52, 76, 28, 168
_INSET, ENTRY_GAP = 3, 14
_LEAST_LIST = 312  # a brief card grows to this width before its list of ops takes another line
Point = tuple[float, float]
Edge = tuple[int, int]
Size = tuple[int, int]
Box = tuple[float, float, float, float]  # left, top, width and height
_POINTS_PER_INCH = 72
_MOST_CROSSED = 400
_SPACING = {
    "tensors": {"nodesep": "0.5", "ranksep": "0.3"},
    "history": {"nodesep": "0.14", "ranksep": "0.2"},
    "sets": {"nodesep": "0.3", "ranksep": "0.33", "pack": "16"},
}
_graphviz_lock = threading.Lock()  # its layout engines keep global state


@dataclass(frozen=True, slots=True)
class CellBox:
    """A cell in its place. It covers the rows from `top` to `bottom` inclusive, and `columns` columns."""

    cell: Cell
    top: int
    bottom: int
    left: float
    right: float
    columns: int

    @property
    def middle(self) -> float:
        return (self.left + self.right) / 2


@dataclass(frozen=True, slots=True)
class CardLayout:
    """The grid of a card. It starts at `left`, after any labels of the rows, and ends at `right`."""

    boxes: tuple[CellBox, ...]
    loops: tuple[CellBox, ...]  # the boxes of the loop domain, outermost first
    left: float
    right: float
    columns: int


def lay_out_card(card: Card) -> CardLayout:
    """Give each cell the width that its words need, and that of the words under it if it is a loop."""
    needs = [cell_width(cell) + CELL_GAP for cell in card.cells]
    start, least = (LABEL_WIDTH, _LEAST_GRID) if card.detail is Detail.FULL else (_INSET, 0)
    for place, loop in zip(card.grid.loop, card.loops, strict=True):
        words = text_width(loop.parallel, SMALL, True) + text_width(loop.promotion, SMALL)
        needs[place] = max(needs[place], math.ceil(words) + 14)
    for site in card.sites:  # its words stand to the left of its stem
        shared = card.grid.loop[: site.position]
        room = LABEL_WIDTH + sum(needs[place] for place in shared)
        if (lack := text_width(site.text, SMALL, True) + 15 - room) > 0:
            needs[shared[-1]] += math.ceil(lack)
    lines = _place_lines(card.grid.spans, needs, max(least, title_width(card) - start))
    edges = sorted(set(lines.values()))
    boxes = []
    for span, cell in zip(card.grid.spans, card.cells, strict=True):
        left, right = lines[span.left], lines[span.right]
        columns = edges.index(right) - edges.index(left)
        boxes.append(CellBox(cell, span.top, span.bottom, start + left, start + right, columns))
    loops = tuple(boxes[place] for place in card.grid.loop)
    return CardLayout(tuple(boxes), loops, start, start + lines[RIGHT], len(edges) - 1)


def title_width(card: Card) -> float:
    """What the title, the list of ops and the notes need."""
    title = text_width(card.name, TITLE, True) + text_width(card.formula and f" = {card.formula}", 12)
    entries = [entry_width(entry) + 20 for entry in card.entries]
    if entries and not card.is_list:
        title = entries[0] - 20
    lines = [text_width(line, EQUATION) + 20 for line in card.equation]
    title += badge_width(card) + 26 + 14 * card.is_list
    if card.detail is Detail.LOOPS and any(entry.formula or not card.is_list for entry in card.entries):
        lines.append(min(_LEAST_LIST, title + sum(entries[1:])))
    return max([title, *entries, *lines, *(note.width + 16 for note in card.notes)])


def badge_width(card: Card) -> float:
    return text_width(f"{card.badge}  {card.position_text}", SMALL, True)


def entry_width(entry: Entry) -> float:
    return text_width(entry.name, 12, True) + 4 + text_width(entry.formula, 12)


def cell_width(cell: Cell) -> float:
    words = text_width("".join(cell.around_extent) + cell.group_text, SMALL)
    words += text_width(cell.extent, LARGE, True) + (cell.mark.width + 6 if cell.mark else 0)
    words += text_width(cell.label, 12, True) + 4 if cell.label else 0
    least, padding = (_LEAST_CELL, 14) if cell.shows_group else (_LEAST_BRIEF_CELL, 8)
    return max(least, math.ceil(words) + padding + 8 * cell.concretises)


def _place_lines(spans: Sequence[Span], needs: Sequence[float], least: float) -> dict[int, float]:
    """Where each vertical line goes, so that every span has the width that it needs and shares the slack."""
    at = dict.fromkeys([LEFT, *(span.right for span in spans)], 0.0) | {RIGHT: least}
    pairs = list(zip(spans, needs, strict=True))
    while short := [(span, need) for span, need in pairs if at[span.right] < at[span.left] + need]:
        for span, need in short:
            at[span.right] = max(at[span.right], at[span.left] + need)
    inner = sorted(set(at) - {LEFT, RIGHT}, key=lambda line: -at[line])
    for _ in range(4 * len(inner)):
        for line in inner:
            earliest = max(at[span.left] + need for span, need in pairs if span.right == line)
            latest = min(at[span.right] - need for span, need in pairs if span.left == line)
            at[line] = (earliest + latest) / 2
    return {line: round(x) for line, x in at.items()}


@dataclass(frozen=True, slots=True)
class Layout:
    """Where Graphviz put the boxes, the edges, the labels of the edges, and the frames."""

    width: float
    height: float
    corners: Mapping[int, Point]  # top left
    curves: Mapping[Edge, Sequence[Point]]  # of the affordable edges
    labels: Mapping[Edge, Point]  # top left
    frames: Sequence[Box]


def dataflow_graph(kind: str = "tensors") -> graphviz.Digraph:
    """An empty graph in which operands will stand left to right."""
    return graphviz.Digraph("fusion", graph_attr={"ordering": "in", **_SPACING[kind]})


def spine(tensors: Sequence[int], edges: Sequence[Edge]) -> set[int]:
    """The longest chain, which is kept straight. Both lists have producers first.

    >>> sorted(spine([0, 1, 2, 3], [(0, 1), (1, 3), (2, 3)]))
    [0, 1, 3]
    """
    depth = dict.fromkeys(tensors, 0)
    previous: dict[int, int] = {}
    for source, target in edges:
        if depth[source] >= depth[target]:
            depth[target], previous[target] = depth[source] + 1, source
    chain = sorted(tensors, key=depth.__getitem__)[-1:]
    while chain and chain[-1] in previous:
        chain.append(previous[chain[-1]])
    return set(chain)


def affordable(tensors: Sequence[int], edges: Sequence[Edge]) -> list[Edge]:
    """All edges but the longest, if need be. Graphviz makes a node for each rank that an edge crosses."""
    height = dict.fromkeys(tensors, 0)
    for source, target in reversed(edges):
        height[source] = max(height[source], height[target] + 1)
    crossed = [height[source] - height[target] - 1 for source, target in edges]
    ordered = sorted(crossed)
    too_long = next(
        (ranks for ranks, total in zip(ordered, accumulate(ordered), strict=True) if total > _MOST_CROSSED),
        math.inf,
    )
    return [edge for edge, ranks in zip(edges, crossed, strict=True) if ranks < too_long]


@lru_cache(maxsize=256)
def lay_out(
    boxes: tuple[tuple[int, int, int], ...],
    edges: tuple[Edge, ...],
    kind: str = "tensors",
    labels: tuple[tuple[Edge, Size], ...] = (),
    frames: tuple[tuple[tuple[int, ...], Size], ...] = (),
) -> Layout:
    """Each box is an id, a width and a height. Only a graph of tensors loses edges, or has a spine.

    Each frame is the boxes that it holds, and the size of its heading.
    """
    if not boxes:
        return Layout(0, 0, {}, {}, {}, ())
    tensors = [tensor for tensor, _, _ in boxes]
    graph = dataflow_graph(kind)
    straight, kept = (spine(tensors, edges), affordable(tensors, edges)) if kind == "tensors" else ((), edges)
    graph.attr("node", shape="box", fixedsize="true", label="")
    graph.attr("edge", arrowhead="none")
    for tensor, width, height in boxes:
        size = {"width": f"{width / _POINTS_PER_INCH:.4f}", "height": f"{height / _POINTS_PER_INCH:.4f}"}
        graph.node(str(tensor), group="spine" if tensor in straight else None, **size)
    for number, (members, heading) in enumerate(frames):
        with graph.subgraph(name=f"cluster{number}") as cluster:
            cluster.attr(label=_room(heading), labeljust="l", margin="10")
            for tensor in members:
                cluster.node(str(tensor))
    sizes = dict(labels)
    for edge in kept:
        graph.edge(*map(str, edge), label=_room(sizes[edge]) if edge in sizes else None)
    with _graphviz_lock:
        placed = pygraphviz.AGraph(string=graph.source)
        placed.layout(prog="dot")
        return _read(placed, boxes, sizes, len(frames))


def _room(size: Size) -> str:
    """A label that is only a size."""
    return f'<<table fixedsize="true" width="{size[0]}" height="{size[1]}"><tr><td></td></tr></table>>'


def _read(
    placed: pygraphviz.AGraph,
    boxes: Sequence[tuple[int, int, int]],
    sizes: Mapping[Edge, Size],
    frames: int,
) -> Layout:
    left, bottom, right, top = map(float, placed.graph_attr["bb"].split(","))

    def point(pair: str) -> Point:
        x, y = map(float, pair.split(","))
        return x - left, top - y

    def corner(middle: str, width: int, height: int) -> Point:
        x, y = point(middle)
        return round(x - width / 2), round(y - height / 2)

    def frame(number: int) -> Box:
        x0, y0, x1, y1 = map(float, placed.get_subgraph(f"cluster{number}").graph_attr["bb"].split(","))
        return round(x0 - left), round(top - y1), round(x1 - x0), round(y1 - y0)

    corners = {id_: corner(placed.get_node(str(id_)).attr["pos"], *size) for id_, *size in boxes}
    edges = {(int(edge[0]), int(edge[1])): edge.attr for edge in placed.edges()}
    curves = {edge: [point(pair) for pair in found["pos"].split()] for edge, found in edges.items()}
    labels = {edge: corner(edges[edge]["lp"], *size) for edge, size in sizes.items() if edge in edges}
    return Layout(right - left, top - bottom, corners, curves, labels, [frame(n) for n in range(frames)])
