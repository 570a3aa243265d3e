"""What the matmuls of both targets share."""

from __future__ import annotations

from workbench.ir.ops import TensorId
from workbench.ir.tensors import Memory
from workbench.schedule.auto.accesses import Access
from workbench.schedule.auto.kernels import Kernel
from workbench.schedule.auto.nest import Nest
from workbench.schedule.stage_caching import CacheRead


def can_be_staged(kernel: Kernel, operand: Access) -> bool:
    """Whether a tile of results needs just a tile of it: the reduction reads it plainly, and in one way."""
    return (
        operand.dims is not None
        and operand.reader == kernel.reductions[0].id
        and sum((x.tensor, x.reader) == (operand.tensor, operand.reader) for x in kernel.reads) == 1
    )


def stage(nest: Nest, operand: Access, memory: Memory, why: str) -> TensorId:
    """A copy of the operand, for `ComputeAt` to place. It takes no part in propagation."""
    assert operand.reader is not None
    reason = f"The product reads {nest.name(operand.tensor)} through a copy. {why}"
    return nest.draft.make(CacheRead(operand.tensor, memory, (operand.reader,)), reason)
