"""Which loops enclose a placed stage, and the memory that they call for."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.ir.domain import IterDomain
from workbench.ir.persistent_list import PersistentList
from workbench.ir.tensor import Memory, Placement, Tensor


def levels(place: Placement | None, tensors: PersistentList[Tensor]) -> Iterator[Placement]:
    """A placement, then that of its host, and so on outwards."""
    while place:
        yield place
        place = tensors[place.consumer].placement


def enclosing_axes(place: Placement | None, tensors: PersistentList[Tensor]) -> list[IterDomain]:
    """The loops round a placement, outermost first."""
    hosts = [(tensors[level.consumer], level.position) for level in levels(place, tensors)]
    return [axis for host, position in reversed(hosts) for axis in host.domain(host.loop[:position])]


def infer_memory_space(tensor: Tensor, tensors: PersistentList[Tensor]) -> Memory:
    """Unless the user chose, a placed stage that several threads write or read is kept in shared memory."""
    if tensor.placement is None or tensor.is_memory_chosen or tensor.memory is not Memory.LOCAL:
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
