"""Which loops enclose an attached stage, and the memory that they call for."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.ir.domain import IterDomain
from workbench.ir.location import AttachPoint
from workbench.ir.persistent_list import PersistentList
from workbench.ir.tensor import Memory, Tensor


def levels(place: AttachPoint | None, tensors: PersistentList[Tensor]) -> Iterator[AttachPoint]:
    """An attach point, then the one that its consumer is attached to, and so on outwards."""
    while place:
        yield place
        place = tensors[place.consumer].placement


def enclosing_axes(place: AttachPoint | None, tensors: PersistentList[Tensor]) -> list[IterDomain]:
    """The loops around an attach point, outermost first."""
    points = [(tensors[level.consumer], level.position) for level in levels(place, tensors)]
    return [
        axis for consumer, position in reversed(points) for axis in consumer.domain(consumer.loop[:position])
    ]


def infer_memory_space(tensor: Tensor, tensors: PersistentList[Tensor]) -> Memory:
    """By default, an attached stage that several threads write or read is kept in shared memory."""
    if tensor.placement is None or tensor.is_memory_chosen:
        return tensor.memory
    outside = [axis.parallel for axis in enclosing_axes(tensor.placement, tensors)]
    own = (axis for axis in tensor.domain(tensor.loop) if axis.parallel.is_thread)
    # Threads that reduce together each get the result, unless they stand for different elements too.
    if any(not axis.is_reduction or axis.parallel in outside for axis in own):
        return Memory.SHARED
    is_per_block = any(p.is_block for p in outside) and not any(p.is_thread for p in outside)
    has_threaded_reader = any(
        axis.parallel.is_thread
        for reader in (tensors[id_] for id_ in tensor.consumers)
        for axis in (*enclosing_axes(reader.placement, tensors), *reader.domain(reader.loop))
    )
    return Memory.SHARED if is_per_block and has_threaded_reader else Memory.LOCAL
