"""Which IterDomains each line of a listing belongs to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from workbench.analysis.mapping import axis_pairs
from workbench.ir.axes import AxisId
from workbench.ir.ops import TensorId
from workbench.ir.state import State
from workbench.ir.tensors import Tensor
from workbench.lower.kernel import Body, For, statements
from workbench.lower.printing import Line, line_for


class Origins:
    """`loops[n]` holds the axes that share loop `n`, and all that they are made from.

    An input has no loops, so its axes go with those of the consumers that read along them.
    """

    def __init__(self, state: State, nest: Body) -> None:
        tensors: dict[tuple[str, tuple[AxisId, ...]], set[TensorId]] = defaultdict(set)
        for loop in statements(nest):
            if isinstance(loop, For) and loop.axes:
                tensors[loop.var.name, loop.axes] |= line_for(loop, "").tensors
        self.loops = [_behind(state, axes) for _, axes in tensors]
        # Separate loops of one block or thread type have one variable, so the tensors tell them apart.
        self._named: dict[str, list[tuple[int, set[TensorId]]]] = defaultdict(list)
        for number, ((name, _), inside) in enumerate(tensors.items()):
            self._named[name].append((number, inside))

    def loops_of(self, line: Line) -> list[int]:
        """Those that the line opens, or whose index it uses."""
        tensors = line.tensors
        return sorted(
            number
            for name in line.variables
            for number, inside in self._named.get(name, ())
            if not tensors or not tensors.isdisjoint(inside)
        )


def _behind(state: State, axes: Iterable[AxisId]) -> list[AxisId]:
    found: set[AxisId] = set()
    for axis in axes:
        tensor = state[state.owners[axis]]
        own = {axis, *(x for transform in tensor.history([axis]) for x in transform.inputs)}
        found |= own
        for producer in filter(_is_input, map(state.__getitem__, tensor.producers)):
            found.update(
                a for a, b in axis_pairs(producer, tensor) if b in own and not producer.axes[a].is_broadcast
            )
    return sorted(found)


def _is_input(tensor: Tensor) -> bool:
    return tensor.is_input
