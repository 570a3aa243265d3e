"""Which tensors are computed in one kernel, and the global memory that each kernel touches."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from workbench.analysis.dataflow import in_use
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Number
from workbench.ir.op import TensorId
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor

Segment = tuple[TensorId, ...]


@per_state
def segments(state: State) -> tuple[Segment, ...]:
    """The computed tensors of each kernel, in running order.

    Kernels part at each tensor that `ends_kernel`. All that leads to no such tensor shares the last kernel.
    """
    return _parted(state, lambda tensor: tensor.ends_kernel)


@per_state
def parts_between_cuts(state: State) -> Mapping[TensorId, int]:
    """Like `segment_numbers`, but a stage at root is no bar, since it may yet be inlined. Empty with no cut.

    An input counts as in the first part that reads it.
    """
    if not any(tensor.is_cut for tensor in state):
        return {}
    numbers: dict[TensorId, int] = {}
    for number, part in enumerate(_parted(state, lambda tensor: tensor.is_cut)):
        for id_ in (member for tensor in part for member in (tensor, *state[tensor].producers)):
            numbers.setdefault(id_, number)
    return numbers


def beyond_cuts(state: State, tensor: TensorId) -> set[TensorId]:
    """The computed tensors that a cut parts from this one."""
    parts = parts_between_cuts(state)
    own = parts.get(tensor)
    return {id_ for id_, part in parts.items() if own not in (None, part) and not state[id_].is_input}


def _parted(state: State, is_last: Callable[[Tensor], bool]) -> tuple[Segment, ...]:
    computed = [tensor for tensor in in_use(state) if not tensor.is_input]
    groups = _Groups(tensor.id for tensor in computed)
    for tensor in computed:
        fused = [p for p in tensor.producers if not (state[p].is_input or is_last(state[p]))]
        groups.join([tensor.id, *tensor.siblings, *fused])
    ending = {groups.leader[tensor.id] for tensor in computed if is_last(tensor)}
    groups.join([tensor.id for tensor in computed if groups.leader[tensor.id] not in ending])
    members: dict[TensorId, list[TensorId]] = {leader: [] for leader in _running_order(computed, groups)}
    for tensor in computed:
        members[groups.leader[tensor.id]].append(tensor.id)
    return tuple(map(tuple, members.values()))


@per_state
def segment_numbers(state: State) -> Mapping[TensorId, int]:
    return {id_: number for number, segment in enumerate(segments(state)) for id_ in segment}


class _Groups:
    def __init__(self, tensors: Iterable[TensorId]) -> None:
        self.leader = {tensor: tensor for tensor in tensors}
        self._members = {tensor: [tensor] for tensor in self.leader}

    def join(self, tensors: Iterable[TensorId]) -> None:
        leaders = sorted({self.leader[tensor] for tensor in tensors}, key=lambda x: -len(self._members[x]))
        for smaller in leaders[1:]:
            moved = self._members.pop(smaller)
            self._members[leaders[0]] += moved
            self.leader.update(dict.fromkeys(moved, leaders[0]))


def _running_order(computed: list[Tensor], groups: _Groups) -> list[TensorId]:
    """Groups that each wait for the other become one kernel, which lowering then syncs inside."""
    while True:
        needs: dict[TensorId, set[TensorId]] = {groups.leader[tensor.id]: set() for tensor in computed}
        for tensor in computed:
            own = groups.leader[tensor.id]
            needs[own] |= {groups.leader.get(producer, own) for producer in tensor.producers} - {own}
        sorter = graphlib.TopologicalSorter[TensorId](dict.fromkeys(needs, ()))
        for leader, earlier in needs.items():
            sorter.add(leader, *sorted(earlier))
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as cycle:
            groups.join(cycle.args[1])


@dataclass(frozen=True, slots=True)
class Traffic:
    """The bytes of one kernel, with each tensor moved once. `added` are those that one kernel would save."""

    reads: tuple[TensorId, ...]
    writes: tuple[TensorId, ...]
    bytes_read: int
    bytes_written: int
    added: int


def traffic(state: State, sizes: Mapping[str, Number]) -> list[Traffic]:
    def nbytes(tensors: Iterable[TensorId]) -> int:
        return sum(_stored_bytes(state[id_], sizes) for id_ in tensors)

    found, read_before = [], set[TensorId]()
    for segment in segments(state):
        own = set(segment)
        reads = tuple(dict.fromkeys(p for id_ in segment for p in state[id_].producers if p not in own))
        writes = tuple(id_ for id_ in segment if state[id_].ends_kernel or id_ in state.output_ids)
        again = [id_ for id_ in reads if id_ in read_before or not state[id_].is_input]
        added = nbytes(again) + nbytes(id_ for id_ in writes if id_ not in state.output_ids)
        found.append(Traffic(reads, writes, nbytes(reads), nbytes(writes), added))
        read_before.update(reads)
    return found


def _stored_bytes(tensor: Tensor, sizes: Mapping[str, Number]) -> int:
    extents = (
        evaluate(axis.extent, sizes) for axis in tensor.domain(tensor.visible) if not axis.is_broadcast
    )
    return tensor.dtype.itemsize * math.prod(max(extent or 0, 0) for extent in extents)
