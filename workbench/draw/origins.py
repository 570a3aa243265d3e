"""Which IterDomains each line of a listing belongs to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.ir.domain import AxisId
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.lower.kernel_ir import Body, For, statements
from workbench.lower.printer import Line, line_for


class Origins:
    """`loops[n]` holds the axes that share loop `n`, and all that they are made from.

    An input has no loops, so its axes go with those of its consumers that are in the same exact sets.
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
    found, exact = set[AxisId](), id_graph(state, Mode.EXACT)
    for axis in axes:
        tensor = state[state.owners[axis]]
        own = {axis, *(x for transform in tensor.history([axis]) for x in transform.inputs)}
        groups = set(map(exact.group, own))
        inputs = (state[producer] for producer in tensor.producers if state[producer].is_input)
        found.update(own, (x for read in inputs for x in read.axes if exact.group(x) in groups))
    return sorted(found)
