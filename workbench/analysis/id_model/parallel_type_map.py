"""Which loops stand for one another when a parallel type is copied."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from workbench.analysis.dataflow import in_use
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.id_model.union_find import Link, Rule, UnionFind
from workbench.analysis.inlining.best_effort_replay import ancestry, pairing, recipes
from workbench.ir.domain import AxisId
from workbench.ir.state import State


def loop_likeness(state: State) -> Callable[[AxisId], int]:
    """The group of an axis. Unlike the permissive graph, it pairs the two sides of a pad or slice."""
    sets = UnionFind(state.axes)
    sets.join(Link(a, b, Rule.GIVEN) for a, b in (*_alike(state), *_alike_views(state)))
    return sets.root.__getitem__


def _alike(state: State) -> Iterator[tuple[AxisId, AxisId]]:
    for tensor in in_use(state):
        for producer in tensor.producers:
            pair = pairing(state, producer, tensor.id)
            yield from pair.pairs
            yield from pair.following_consumer(tensor.loop).pairs.items()
            yield from ((merge.kept, merge.merged) for merge in pair.forwarded)
            yield from pair.resizes
            yield from pair.partners().items()
        for sibling in tensor.siblings:
            theirs = {recipe: axis for axis, recipe in recipes(state[sibling]).items()}
            yield from (
                (axis, theirs[recipe]) for axis, recipe in recipes(tensor).items() if recipe in theirs
            )


def _alike_views(state: State) -> Iterator[tuple[AxisId, AxisId]]:
    """Two reshapes that do the same have alike axes, though neither reads the other."""
    views = [tensor for tensor in in_use(state) if tensor.history(tensor.logical)]
    if len(views) > 1:
        exact = id_graph(state, Mode.EXACT)
        first: dict[int, AxisId] = {}
        for tensor in views:
            for axis in ancestry(tensor, tensor.logical):
                if tensor.axes[axis].is_rfactor:
                    yield first.setdefault(exact.group(axis), axis), axis
