"""The minimal policy of loop promotion: which broadcasts need not be promoted."""

from __future__ import annotations

from collections import defaultdict

from workbench.analysis.dataflow import in_use
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.id_model.mapping_rules import with_ancestors
from workbench.ir.domain import AxisId, ParallelType
from workbench.ir.state import State
from workbench.ir.tensor import Tensor


def private_broadcasts(state: State) -> set[AxisId]:
    """The broadcasts that share no loop with what resolves them. One index along them is as good as any."""
    loop, exact, resolved = (id_graph(state, mode) for mode in (Mode.LOOP, Mode.EXACT, Mode.BROADCAST))
    runs_over: defaultdict[int, set[int]] = defaultdict(set)
    stands_for: dict[AxisId, set[int]] = {}
    for tensor in in_use(state):
        for axis, roots in _roots(tensor).items():
            if tensor.axes[axis].is_broadcast:
                stands_for[axis] = set(map(resolved.group, roots))
            else:
                real = (root for root in roots if not tensor.axes[root].is_broadcast)
                runs_over[loop.group(axis)].update(map(resolved.group, real))
    aligned = _feeding_lanes(state)
    return {
        axis
        for axis, groups in stands_for.items()
        if groups.isdisjoint(runs_over[loop.group(axis)]) and exact.group(axis) not in aligned
    }


def _roots(tensor: Tensor) -> dict[AxisId, set[AxisId]]:
    """For each axis, the root and logical axes that it derives from."""
    found = {axis: {axis} for axis in tensor.root}
    for transform in tensor.transforms:
        sources = {root for axis in transform.inputs for root in found[axis]}
        found.update({x: sources | {x} if x in tensor.logical else sources for x in transform.outputs})
    return found


def _feeding_lanes(state: State) -> set[int]:
    """The exact groups behind parallel and vectorised loops. Promotion aligns those with the consumer's."""
    loop, exact = id_graph(state, Mode.LOOP), id_graph(state, Mode.EXACT)
    computed = [tensor for tensor in in_use(state) if not tensor.is_input]
    lanes = {
        loop.group(axis.id)
        for tensor in computed
        for axis in tensor.domain(tensor.loop)
        if axis.parallel.is_launch or axis.parallel is ParallelType.VECTORIZE
    }
    return {
        exact.group(axis)
        for tensor in computed
        for axis in with_ancestors(tensor, (x for x in tensor.loop if loop.group(x) in lanes))
    }
