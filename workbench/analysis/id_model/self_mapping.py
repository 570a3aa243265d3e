"""Two axes of one tensor that a graph takes for the same. Indexing cannot tell such axes apart."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

from workbench.analysis.dataflow import in_use
from workbench.analysis.id_model.graphs import IdGraph, Mode, id_graph
from workbench.analysis.id_model.labels import axis_label
from workbench.diagnostics import Diagnostic, Kind
from workbench.ir.domain import AxisId
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor

_ADVICE = {
    Mode.EXACT: "are exactly mapped, as when a tensor is added to its own transpose. Use two inputs instead",
    Mode.LOOP: "would be one loop. Inline less deeply, or transform the tensors alike first",
}


@per_state
def self_mappings(state: State) -> tuple[Diagnostic, ...]:
    """What nvFuser refuses, in the exact graph and in the loop graph: at most one of each for a tensor."""
    return tuple(found for mode in _ADVICE for found in _self_mappings_in(state, mode))


def is_self_mapped(state: State, tensor: Tensor) -> bool:
    return _mapped_pair(id_graph(state, Mode.EXACT), tensor, Mode.EXACT) is not None


def _self_mappings_in(state: State, mode: Mode) -> Iterator[Diagnostic]:
    graph = id_graph(state, mode)
    for tensor in in_use(state):
        if pair := _mapped_pair(graph, tensor, mode):
            a, b = (axis_label(state, axis) for axis in pair)
            kind = Kind.LOOP_SELF_MAPPING if mode is Mode.LOOP else Kind.SELF_MAPPING
            yield Diagnostic(kind, f"{a} and {b} {_ADVICE[mode]}.", (tensor.id,), pair)


def _mapped_pair(graph: IdGraph, tensor: Tensor, mode: Mode) -> tuple[AxisId, AxisId] | None:
    # Forwarding puts a merge's inputs in one loop group, so there only the loop domain counts.
    domains = (tensor.loop,) if mode is Mode.LOOP else (tensor.logical, tensor.root, tensor.loop)
    return next((pair for domain in domains for pair in combinations(domain, 2) if graph.mapped(*pair)), None)
