"""Where the cards go. Graphviz sees only boxes and dataflow, so text costs it nothing."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import graphviz
import pygraphviz

from workbench.draw.shapes import Point
from workbench.ir.ops import TensorId

Edge = tuple[TensorId, TensorId]

_POINTS_PER_INCH = 72
_MOST_CROSSED = 400
_SPACING = {
    "tensors": {"nodesep": "0.65", "ranksep": "0.33"},
    "history": {"nodesep": "0.14", "ranksep": "0.2"},
    "sets": {"nodesep": "0.3", "ranksep": "0.33", "pack": "16"},
}
graphviz_lock = threading.Lock()  # its layout engines keep global state


@dataclass(frozen=True, slots=True)
class Layout:
    width: float
    height: float
    corners: Mapping[TensorId, Point]  # top left
    curves: Mapping[Edge, Sequence[Point]]  # of the affordable edges


def dataflow_graph(kind: str = "tensors") -> graphviz.Digraph:
    """An empty graph in which operands will stand left to right."""
    return graphviz.Digraph("fusion", graph_attr={"ordering": "in", **_SPACING[kind]})


def spine(tensors: Sequence[TensorId], edges: Sequence[Edge]) -> set[TensorId]:
    """The longest chain, which is kept straight. Both lists have producers first."""
    depth = dict.fromkeys(tensors, 0)
    previous: dict[TensorId, TensorId] = {}
    for source, target in edges:
        if depth[source] >= depth[target]:
            depth[target], previous[target] = depth[source] + 1, source
    chain = sorted(tensors, key=depth.__getitem__)[-1:]
    while chain and chain[-1] in previous:
        chain.append(previous[chain[-1]])
    return set(chain)


def affordable(tensors: Sequence[TensorId], edges: Sequence[Edge]) -> list[Edge]:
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
    boxes: tuple[tuple[TensorId, int, int], ...], edges: tuple[Edge, ...], kind: str = "tensors"
) -> Layout:
    """Each box is an id, a width and a height. Only a graph of tensors loses edges, or has a spine."""
    if not boxes:
        return Layout(0, 0, {}, {})
    tensors = [tensor for tensor, _, _ in boxes]
    graph = dataflow_graph(kind)
    straight, kept = (spine(tensors, edges), affordable(tensors, edges)) if kind == "tensors" else ((), edges)
    graph.attr("node", shape="box", fixedsize="true", label="")
    graph.attr("edge", arrowhead="none")
    for tensor, width, height in boxes:
        size = {"width": f"{width / _POINTS_PER_INCH:.4f}", "height": f"{height / _POINTS_PER_INCH:.4f}"}
        graph.node(str(tensor), group="spine" if tensor in straight else None, **size)
    graph.edges((str(source), str(target)) for source, target in kept)
    with graphviz_lock:
        placed = pygraphviz.AGraph(string=graph.source)
        placed.layout(prog="dot")
        return _read(placed, boxes)


def _read(placed: pygraphviz.AGraph, boxes: Sequence[tuple[TensorId, int, int]]) -> Layout:
    left, bottom, right, top = map(float, placed.graph_attr["bb"].split(","))

    def point(pair: str) -> Point:
        x, y = map(float, pair.split(","))
        return x - left, top - y

    corners = {}
    for tensor, width, height in boxes:
        x, y = point(placed.get_node(str(tensor)).attr["pos"])
        corners[tensor] = round(x - width / 2), round(y - height / 2)
    curves = {
        (int(edge[0]), int(edge[1])): [point(pair) for pair in edge.attr["pos"].split()]
        for edge in placed.edges()
    }
    return Layout(right - left, top - bottom, corners, curves)
