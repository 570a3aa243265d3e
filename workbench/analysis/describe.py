"""A state as plain data: each tensor's loops and positions, and the sets of each ID graph.

>>> f = wb.Fusion()
>>> y = f.output(wb.exp(f.input("x", (4, "N")), name="y"))
>>> describe(f._state)["partitions"]["exact"]
[['x:0', 'y:0'], ['x:1', 'y:1']]
"""

from collections import defaultdict
from typing import Any

from workbench.analysis.dataflow import in_use
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.inlining.best_effort_replay import max_producer_position
from workbench.analysis.promotion.loop_promotion import Promotion, loop_promotion
from workbench.analysis.sizes import shown_extent
from workbench.ir.state import State
from workbench.ir.tensor import Tensor


def describe(state: State) -> dict[str, Any]:
    promotion = loop_promotion(state)
    return {
        "tensors": {tensor.name: _tensor(state, tensor, promotion) for tensor in state.order},
        "partitions": {mode.value: _partition(state, mode) for mode in Mode},
    }


def _tensor(state: State, tensor: Tensor, promotion: Promotion) -> dict[str, Any]:
    loops = [
        {"extent": shown_extent(state, axis.extent), "kind": axis.kind.value, "parallel": axis.parallel.value}
        for axis in tensor.domain(tensor.loop)
    ]
    promoted = (promotion.axes[promotion.promoted(axis)] for axis in tensor.loop)
    return {
        "loop": loops,
        "inline_position": tensor.inline_position,
        "max_producer_position": max_producer_position(state, tensor),
        "compute_with_position": tensor.compute_with_position,
        "promoted_extents": [shown_extent(state, axis.extent) for axis in promoted],
        "allocation": list(tensor.memory_order),
        "memory": state.memory(tensor).value,
    }


def _partition(state: State, mode: Mode) -> list[list[str]]:
    """The sets of two or more loop axes. Those of dead tensors are left out, as nvFuser never sees them."""
    graph = id_graph(state, mode)
    sets: defaultdict[int, list[str]] = defaultdict(list)
    for tensor in in_use(state):
        for position, axis in enumerate(tensor.loop):
            sets[graph.group(axis)].append(f"{tensor.name}:{position}")
    return [labels for labels in sets.values() if len(labels) > 1]
