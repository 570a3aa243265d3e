"""The route by which a reference's loops reach each tensor: the one that loses least on the way."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from itertools import count
from typing import NamedTuple

from workbench.analysis.dataflow import readers
from workbench.analysis.id_model.pairwise_map import axis_pairs
from workbench.analysis.inlining.best_effort_replay import ancestry
from workbench.analysis.segments import beyond_cuts
from workbench.ir.domain import AxisId
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Resize


class Toward(Enum):
    SIBLING = "sibling"
    CONSUMER = "consumer"
    PRODUCER = "producer"


class Hop(NamedTuple):
    source: TensorId
    target: TensorId
    toward: Toward


class _Trace(NamedTuple):
    """The axes of some tensor that hold one axis of the reference, and whether they hold all of it."""

    axes: frozenset[AxisId]
    is_whole: bool = True


class _Knowledge(NamedTuple):
    traces: list[_Trace]
    is_logical: bool  # the traces are in the logical domain, not the root

    @property
    def worth(self) -> tuple[int, int]:
        return len(self.traces), sum(trace.is_whole for trace in self.traces)


def spanning_tree(
    state: State,
    reference: Tensor,
    position: int | None = None,
    allows: Callable[[Hop], bool] = lambda _: True,
    over_resizes: bool = True,
) -> Iterator[Hop]:
    """Hops that reach each tensor once. With a `position`, only the axes of the loops before it count."""
    axes: Iterable[AxisId] = reference.root
    if position is not None:
        used = ancestry(reference, reference.loop[:position])
        axes = [axis for axis in reference.logical if axis in used]
    known = {reference.id: _Knowledge([_Trace(frozenset([axis])) for axis in axes], position is not None)}
    elsewhere = beyond_cuts(state, reference.id)
    reached, tensor, ticket = {reference.id}, reference, count()
    queue: list[tuple[int, int, int, Hop]] = []
    while True:
        for hop in _hops(state, tensor) if known[tensor.id].traces else ():
            if hop.target in reached or hop.target in elsewhere:
                continue
            if not (hop.toward is Toward.SIBLING or allows(hop)):
                continue
            carried = _carry(known[tensor.id], tensor, state[hop.target], hop.toward, over_resizes)
            if hop.target not in known or known[hop.target].worth < carried.worth:
                known[hop.target] = carried
                # Of equally good hops, the latest goes first.
                heapq.heappush(queue, (-carried.worth[0], -carried.worth[1], -next(ticket), hop))
        while queue and queue[0][-1].target in reached:
            heapq.heappop(queue)
        if not queue:
            return
        yield (best := heapq.heappop(queue)[-1])
        reached.add(best.target)
        tensor = state[best.target]


def _hops(state: State, tensor: Tensor) -> list[Hop]:
    return [
        *(Hop(tensor.id, other, Toward.SIBLING) for other in tensor.siblings),
        *(Hop(tensor.id, other, Toward.CONSUMER) for other in readers(state, tensor)),
        *(Hop(tensor.id, other, Toward.PRODUCER) for other in tensor.producers),
    ]


def _carry(
    known: _Knowledge, source: Tensor, target: Tensor, toward: Toward, over_resizes: bool
) -> _Knowledge:
    if toward is Toward.SIBLING:
        twins = zip((*source.root, *source.logical), (*target.root, *target.logical), strict=True)
        return _Knowledge(_across(known.traces, dict(twins)), known.is_logical)
    traces, forward = known.traces, toward is Toward.CONSUMER
    if known.is_logical != forward and source.root != source.logical:
        related = _root_to_logical(source, over_resizes)
        related = related if forward else [(logical, root) for root, logical in related]
        traces = [t._replace(axes=frozenset(b for a, b in related if a in t.axes)) for t in traces]
    pairs = axis_pairs(source, target) if forward else [(c, p) for p, c in axis_pairs(target, source)]
    return _Knowledge(_across(traces, dict(pairs)), is_logical=not forward)


def _across(traces: Iterable[_Trace], pairs: Mapping[AxisId, AxisId]) -> list[_Trace]:
    return [
        _Trace(axes, trace.is_whole and len(axes) == len(trace.axes))
        for trace in traces
        if (axes := frozenset(pairs[axis] for axis in trace.axes if axis in pairs))
    ]


def _root_to_logical(tensor: Tensor, over_resizes: bool) -> list[tuple[AxisId, AxisId]]:
    return [
        (root, logical)
        for logical in tensor.logical
        if over_resizes or not isinstance(tensor.definitions.get(logical), Resize)
        for root in ancestry(tensor, [logical]).intersection(tensor.root)
    ]
