"""What the matmuls of both targets share."""

from __future__ import annotations

from workbench.arith.expr import as_int
from workbench.arith.simplify import linear
from workbench.autoschedule.accesses import Access
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.recipes.nest import Nest
from workbench.autoschedule.segmenter.iteration_space import Dim, real
from workbench.ir.op import Mapped, Position, TensorId
from workbench.ir.tensor import Memory
from workbench.schedule.rewrites.cache import CacheRead


def can_be_staged(kernel: Kernel, operand: Access) -> bool:
    """Whether a tile of results needs just a tile of it: the reduction reads it plainly, and in one way."""
    return (
        operand.dims is not None
        and operand.reader == kernel.reductions[0].id
        and sum((x.tensor, x.reader) == (operand.tensor, operand.reader) for x in kernel.reads) == 1
    )


def blocks(kernel: Kernel, operand: Access) -> list[tuple[Dim, ...]] | None:
    """For each axis of an operand read as `a[outer * 16 + inner, k]`, the dimensions that run through it."""
    total = kernel.reductions[0]
    assert total.op
    loads = [load for load in total.op.loads if load.tensor == operand.tensor]
    if operand.reader != total.id or len(loads) > 1 or total.root != total.logical:
        return None
    groups = []
    for form in map(linear, loads[0].indices):
        group: list[Dim] = []
        stride: int | None = 1
        for atom, factor in sorted(form.terms.items(), key=lambda term: term[1]):
            if not isinstance(atom, Position | Mapped) or factor != stride or form.constant:
                return None
            group[:0] = real([kernel.dims_of[total.id][atom.axis]])
            size = as_int(total.axes[total.root[atom.axis]].extent)
            stride = size and factor * size
        groups.append(tuple(group))
    return groups


def stage(nest: Nest, operand: Access, memory: Memory, why: str) -> TensorId:
    """A copy of the operand, for `ComputeAt` to place. It takes no part in propagation."""
    assert operand.reader is not None
    reason = f"The product reads {nest.name(operand.tensor)} through a copy. {why}"
    return nest.draft.make(CacheRead(operand.tensor, memory, (operand.reader,)), reason)
