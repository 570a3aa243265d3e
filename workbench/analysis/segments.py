"""A fusion's segments: what each kernel computes, loads and stores, and which kernels it waits for."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from workbench.analysis.dataflow import in_use, readers, siblings
from workbench.analysis.union_find import UnionFind
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Number
from workbench.ids import TensorId
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor


class Traffic(NamedTuple):
    """The bytes that a kernel moves, with each tensor counted once. One fused kernel would save `added`."""

    bytes_read: int
    bytes_written: int
    added: int


@dataclass(frozen=True, slots=True)
class Segment:
    """The part of a fusion that one kernel computes. Segments are numbered from 0, in running order."""

    number: int
    tensors: tuple[TensorId, ...]  # those that it computes, producers first
    inputs: tuple[TensorId, ...]  # those that it loads from global memory
    outputs: tuple[TensorId, ...]  # those that it stores there
    producers: tuple[int, ...]  # the numbers of the segments whose outputs it loads
    overhead: tuple[TensorId, ...]  # the inputs and outputs that one fused kernel would not move here
    group: int | None = None  # its place in `State.groups`, if nvFuser made it

    def traffic(self, state: State, sizes: Mapping[str, Number]) -> Traffic:
        def nbytes(tensors: Iterable[TensorId]) -> int:
            return sum(_stored_bytes(state[id_], sizes) for id_ in tensors)

        return Traffic(nbytes(self.inputs), nbytes(self.outputs), nbytes(self.overhead))


@per_state
def segments(state: State) -> tuple[Segment, ...]:
    """A kernel ends at each tensor that `ends_kernel`. All that leads to no such tensor is the last kernel.

    The outputs of each of `state.groups` share a kernel, and end it.

    >>> f = wb.Fusion()
    >>> t = wb.exp(f.input("x", (4, 8)), name="t")
    >>> y = f.output(wb.sum(t, [1]))
    >>> [segment.tensors for segment in segments(f._state)]
    [(1, 2)]
    >>> f.segment(t)
    >>> first, second = segments(f._state)
    >>> first.outputs, second.inputs, second.producers
    ((1,), (1,), (0,))
    >>> second.traffic(f._state, {})
    Traffic(bytes_read=128, bytes_written=16, added=128)
    """
    found: list[Segment] = []
    stored_by: dict[TensorId, int] = {}
    loaded: set[TensorId] = set()
    places = _group_places(state)
    for number, tensors in enumerate(_partition(state, lambda tensor: tensor.ends_kernel)):
        own = set(tensors)
        inputs = tuple(dict.fromkeys(p for id_ in tensors for p in state[id_].producers if p not in own))
        outputs = tuple(id_ for id_ in tensors if state[id_].ends_kernel or id_ in state.output_ids)
        producers = tuple(sorted({stored_by[id_] for id_ in inputs if id_ in stored_by}))
        overhead = [id_ for id_ in inputs if id_ in loaded or id_ in stored_by]
        overhead += [id_ for id_ in outputs if id_ not in state.output_ids]
        group = min((places[id_] for id_ in tensors if id_ in places), default=None)
        found.append(Segment(number, tensors, inputs, outputs, producers, tuple(overhead), group))
        stored_by.update(dict.fromkeys(outputs, number))
        loaded.update(inputs)
    return tuple(found)


@per_state
def segment_numbers(state: State) -> Mapping[TensorId, int]:
    """The number of the segment that computes each tensor."""
    return {id_: segment.number for segment in segments(state) for id_ in segment.tensors}


@per_state
def parts_between_cuts(state: State) -> Mapping[TensorId, int]:
    """Like `segment_numbers`, but a stage at root ends no part, since it may yet be inlined.

    An input belongs to the first part that reads it. The result is empty if the fusion has one part.
    """
    if len(state.groups) < 2 and not any(tensor.is_cut for tensor in state):
        return {}
    numbers: dict[TensorId, int] = {}
    for number, part in enumerate(_partition(state, lambda tensor: tensor.is_cut)):
        for id_ in (member for tensor in part for member in (tensor, *state[tensor].producers)):
            numbers.setdefault(id_, number)
    return numbers


def beyond_cuts(state: State, tensor: TensorId) -> set[TensorId]:
    """The computed tensors that a cut separates from this one."""
    parts = parts_between_cuts(state)
    own = parts.get(tensor)
    return {id_ for id_, part in parts.items() if own not in (None, part) and not state[id_].is_input}


def _partition(state: State, is_last: Callable[[Tensor], bool]) -> list[tuple[TensorId, ...]]:
    """The computed tensors in groups, in running order. A tensor joins its consumers unless it `is_last`."""
    computed = [tensor for tensor in in_use(state) if not tensor.is_input]
    sets = UnionFind(tensor.id for tensor in computed)
    for tensor in computed:
        fused = [p for p in tensor.producers if not (state[p].is_input or is_last(state[p]))]
        sets.unite([tensor.id, *siblings(state, tensor), *fused])
    for id_, point in state.fused.items():
        sets.unite([each for each in (id_, point.consumer) if each in sets.root])
    places = _group_places(state)
    for group in state.groups:
        sets.unite([id_ for id_ in group.outputs if id_ in sets.root])
    ending = {sets.root[tensor.id] for tensor in computed if is_last(tensor) or tensor.id in places}
    sets.unite([tensor.id for tensor in computed if sets.root[tensor.id] not in ending])
    members: dict[TensorId, list[TensorId]] = {root: [] for root in _running_order(computed, sets)}
    for tensor in computed:
        members[sets.root[tensor.id]].append(tensor.id)
    parts = sorted(map(tuple, members.values()), key=lambda part: _lateness(state, part))
    return _in_order_of_groups(state, parts) if places else parts


def _lateness(state: State, part: tuple[TensorId, ...]) -> int:
    """A kernel that overwrites an input runs late if it can. One that also reads no input runs last."""
    if not any(map(state.alias_of, part)) or not all(
        set(readers(state, state[x])) <= set(part) for x in part
    ):
        return 0
    return 1 if any(state[source].is_input for id_ in part for source in state[id_].producers) else 2


def _group_places(state: State) -> dict[TensorId, int]:
    return {id_: place for place, group in enumerate(state.groups) for id_ in group.outputs}


def _in_order_of_groups(state: State, parts: list[tuple[TensorId, ...]]) -> list[tuple[TensorId, ...]]:
    """Each part runs no later than the first group that needs it. `parts` has producers first."""
    places, last = _group_places(state), len(state.groups)
    due: dict[TensorId, int] = {}
    for part in reversed(parts):
        needing = (due[user] for id_ in part for user in state[id_].consumers if user in due)
        due.update(dict.fromkeys(part, min([*needing, *(places.get(id_, last) for id_ in part)])))
    return sorted(parts, key=lambda part: due[part[0]])


def _running_order(computed: list[Tensor], sets: UnionFind[TensorId]) -> list[TensorId]:
    """Sets that each wait for the other become one kernel, which lowering then synchronizes inside."""
    while True:
        needs: dict[TensorId, set[TensorId]] = {sets.root[tensor.id]: set() for tensor in computed}
        for tensor in computed:
            own = sets.root[tensor.id]
            needs[own] |= {sets.root.get(producer, own) for producer in tensor.producers} - {own}
        sorter = graphlib.TopologicalSorter[TensorId](dict.fromkeys(needs, ()))
        for root, earlier in needs.items():
            sorter.add(root, *sorted(earlier))
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as cycle:
            sets.unite(cycle.args[1])


def _stored_bytes(tensor: Tensor, sizes: Mapping[str, Number]) -> int:
    stored = (axis for axis in tensor.domain(tensor.visible) if not axis.is_broadcast)
    return tensor.dtype.itemsize * math.prod(max(evaluate(axis.extent, sizes) or 0, 0) for axis in stored)
