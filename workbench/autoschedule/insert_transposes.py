"""Adds a transpose kernel where a GPU's threads would access memory with a stride.

Here the two operands lie in different orders. The sum follows one, and reads a transposed copy of the other:

>>> f = wb.Fusion()
>>> y = f.output(wb.sum(f.input("a", (64, 64)) + wb.transpose(f.input("b", (64, 64))), [1]))
>>> [kernel.scheduler for kernel in f.auto_schedule("cuda").kernels]
['transpose', 'outer reduction']
"""

from collections.abc import Iterator

from workbench.autoschedule.kernel import Access, Kernel, Read
from workbench.autoschedule.patterns import SHORTEST_TILE, crossed_runs, crossing
from workbench.ids import TensorId
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.loops import SetAllocationOrder
from workbench.schedule.rewrites.cache import CacheAfter, CacheBefore, CacheFork

_FEWEST_ELEMENTS = 1024  # that are worth a kernel
_FEW_TERMS = 16  # with more for each result, how the results are stored matters little

# For each tensor and whether it is written, its array axes in the order of the kernel's loops.
Transposes = dict[tuple[TensorId, bool], tuple[int, ...]]


def uncoalesced_accesses(kernel: Kernel, scheduler: str) -> Transposes:
    """The strided accesses that the kernel's own scheduler does not transpose in a tile."""
    if scheduler == "normalisation" and not kernel.reduces_innermost:
        return {}  # a block covers a tile of results and terms, so the cache serves either order
    crossed, found = crossing(kernel) if scheduler == "transpose" else None, Transposes()
    for access in kernel.accesses:
        if access.dims and _is_worth_a_copy(kernel, access) and not (crossed and access in crossed.others):
            places = tuple(access.dims.index(dim) for dim in kernel.order if dim in access.dims)
            found[access.tensor, not isinstance(access, Read)] = places
    return found


def _is_worth_a_copy(kernel: Kernel, access: Access) -> bool:
    """Whether it is strided, and large enough to pay for a copy from which no other access would suffer."""
    size, order = kernel.size(access.order), kernel.order
    if isinstance(access, Read):
        alike = {x.dims for x in kernel.reads if x.tensor == access.tensor}
        is_free = len(alike) == 1 and kernel.dims_of.keys() >= set(kernel.state[access.tensor].consumers)
    else:
        is_free = access.tensor in kernel.state.output_ids and size * _FEW_TERMS >= kernel.size(order)
        order = kernel.kept if access.depends.isdisjoint(kernel.reduced) else order
    runs = crossed_runs(kernel, order, access) if is_free and size >= _FEWEST_ELEMENTS else None
    return runs is not None and min(map(kernel.size, runs)) >= SHORTEST_TILE


def insert_transposes(builder: ScheduleBuilder, transposes: Transposes) -> Iterator[tuple[TensorId, str]]:
    """Add the copies. Yields each tensor that must then be stored, with a reason that follows its name."""
    for id_, is_written in sorted(transposes, key=lambda access: not access[1]):
        tensor = builder.state[id_]
        verb = "written" if is_written else "read"
        reason = (
            f"{tensor.name} would be {verb} with uncoalesced accesses, so it goes through a transposed copy."
        )
        if not is_written:
            copy = builder.make(CacheAfter(tensor.id), reason)
            yield from (
                [] if tensor.is_input else [(tensor.id, "must be stored for a transpose kernel to read")]
            )
        elif tensor.consumers:
            output = builder.make(CacheFork(tensor.id), reason)
            copy = builder.make(
                CacheAfter(tensor.id, (), (output,)),
                f"The kernel that computes {tensor.name} stores this copy instead.",
            )
        else:
            copy = builder.make(CacheBefore(tensor.id), reason)
        made = builder.state[copy]
        moving = [made.logical.index(made.visible[place]) for place in transposes[id_, is_written]]
        order = (*(place for place in range(len(made.logical)) if place not in moving), *moving)
        builder.do(SetAllocationOrder(copy, order), f"The copy gets the memory order in which it is {verb}.")
        yield copy, f"is a transposed copy of {tensor.name}"
