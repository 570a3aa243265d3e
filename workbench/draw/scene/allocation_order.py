"""Allocation order: the tensor that each output follows, by which path, and why the others lost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from workbench.draw.scene.model import Note
from workbench.draw.style import listed
from workbench.ir.domain import AxisId
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.tensor import OrderChoice, Tensor

_MOST_VERDICTS = 3


class Orders:
    """`edges` are those of the dataflow along which an order was carried."""

    def __init__(self, state: State) -> None:
        self.edges: set[tuple[TensorId, TensorId]] = set()
        self._followers: dict[TensorId, list[str]] = defaultdict(list)
        self._losses: dict[TensorId, dict[str, list[str]]] = defaultdict(dict)
        for tensor in state.order:
            if choice := _choice(tensor):
                path = [id_ for id_ in choice.path if id_ in state]
                self.edges.update(edge for ends in pairwise(path) for edge in _between(state, *ends))
                if choice.path[1:]:
                    self._followers[choice.path[0]].append(tensor.name)
                for loser, why in choice.losers:
                    self._losses[loser].setdefault(why, []).append(tensor.name)

    def notes(self, tensor: Tensor) -> Iterator[Note]:
        choice = _choice(tensor)
        if tensor.allocation not in (None, tensor.logical) or choice:
            yield Note(f"in memory: {_names(tensor, tensor.in_memory)}", "ink")
        if tensor.needed_order and set(tensor.needed_order) <= tensor.axes.keys():
            yield Note(f"needs in memory: {_names(tensor, tensor.needed_order)}", "order")
        if choice:
            yield Note(choice.reason, "order")
        if followers := self._followers.get(tensor.id):
            yield Note(f"gives its order to {listed(followers)}", "order")
        for why, names in list(self._losses.get(tensor.id, {}).items())[:_MOST_VERDICTS]:
            yield Note(f"passed over for {listed(names)}: {why}")


def _choice(tensor: Tensor) -> OrderChoice | None:
    """With one axis there was nothing to choose."""
    return tensor.order_choice if len(tensor.visible) > 1 else None


def _names(tensor: Tensor, axes: Sequence[AxisId]) -> str:
    return ", ".join(axis.name for axis in tensor.domain(axes) if not axis.is_reduction)


def _between(state: State, source: TensorId, target: TensorId) -> list[tuple[TensorId, TensorId]]:
    """Later steps may have put caches between two tensors that were neighbours on a path."""
    pending, seen = [[target]], {target}
    while pending:
        chain = pending.pop(0)
        producers = state[chain[0]].producers
        if source in producers:
            return list(pairwise([source, *chain]))
        fresh = [id_ for id_ in producers if id_ not in seen and id_ > min(source, target)]
        seen.update(fresh)
        pending += [[id_, *chain] for id_ in fresh]
    return []
