"""Accesses across the order of memory that a GPU's scheduler cannot turn round. A further kernel does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from workbench.autoschedule.accesses import Access
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.patterns import SHORTEST_TILE, crossing, ends
from workbench.ir.op import TensorId
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.loops import SetAllocationOrder
from workbench.schedule.rewrites.cache import CacheAfter, CacheBefore, CacheFork

_FEWEST_ELEMENTS = 1024  # that are worth a kernel
_FEW_TERMS = 16  # with more for each result, how the results are stored matters little


@dataclass(frozen=True, slots=True)
class Stray:
    tensor: TensorId
    is_written: bool


Turns = dict[Stray, tuple[int, ...]]  # with the tensor's array axes, in the order of the kernel's loops


def strays(kernel: Kernel, scheduler: str) -> Turns:
    crossed, found = crossing(kernel) if scheduler == "transpose" else None, Turns()
    for access in kernel.accesses:
        if access.dims and _is_across(kernel, access) and not (crossed and access in crossed.others):
            places = tuple(access.dims.index(dim) for dim in kernel.order if dim in access.dims)
            found[Stray(access.tensor, access.reader is None)] = places
    return found


def _is_across(kernel: Kernel, access: Access) -> bool:
    """And enough so to pay for a copy, which no other access would suffer from."""
    size, order = kernel.size(access.order), kernel.order
    if access.reader is not None:
        alike = {x.dims for x in kernel.reads if x.tensor == access.tensor}
        is_free = len(alike) == 1 and kernel.dims_of.keys() >= set(kernel.state[access.tensor].consumers)
    else:
        is_free = access.tensor in kernel.state.output_ids and size * _FEW_TERMS >= kernel.size(order)
        order = kernel.kept if access.depends.isdisjoint(kernel.reduced) else order
    runs = ends(kernel, order, access) if is_free and size >= _FEWEST_ELEMENTS else None
    return runs is not None and min(map(kernel.size, runs)) >= SHORTEST_TILE


def add_turns(
    draft: ScheduleBuilder, turns: Mapping[Stray, tuple[int, ...]]
) -> Iterator[tuple[TensorId, str]]:
    """Gives the tensors that must then be stored, each with a reason that follows its name."""
    for stray in sorted(turns, key=lambda stray: not stray.is_written):
        tensor = draft.state[stray.tensor]
        verb = "written" if stray.is_written else "read"
        reason = f"{tensor.name} would be {verb} across its order in memory, so it goes through a copy."
        if not stray.is_written:
            copy = draft.make(CacheAfter(tensor.id), reason)
            yield from [] if tensor.is_input else [(tensor.id, "is copied into another order")]
        elif tensor.consumers:
            output = draft.make(CacheFork(tensor.id), reason)
            copy = draft.make(CacheAfter(tensor.id, (), (output,)), "This copy is what its kernel stores.")
        else:
            copy = draft.make(CacheBefore(tensor.id), reason)
        made = draft.state[copy]
        moving = [made.logical.index(made.visible[place]) for place in turns[stray]]
        order = (*(place for place in range(len(made.logical)) if place not in moving), *moving)
        draft.do(SetAllocationOrder(copy, order), f"The copy lies in the order in which it is {verb}.")
        yield copy, f"is {tensor.name} in another order"
