"""How much shared memory a block needs, against what a GPU has."""

from __future__ import annotations

from workbench.diagnostics import Kind, refusal
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import AllReduce, Kernel, find_statements
from workbench.lower.passes.vectorize import WIDEST_ACCESS
from workbench.lower.queries import allocated_in

MOST_SHARED_BYTES = 227 * 1024  # an H100's; a run on a GPU is also held to that GPU's own


def padded(nbytes: int) -> int:
    return -(-nbytes // WIDEST_ACCESS) * WIDEST_ACCESS


def shared_bytes(kernel: Kernel) -> int:
    """At most how much a block needs, on any back end."""
    # Reductions exchange through one array for each type and place in the tuple.
    reductions = find_statements(AllReduce, kernel.body)
    slots = {(place, cell.dtype) for reduction in reductions for place, cell in enumerate(reduction.cells)}
    total = sum(padded(buffer.nbytes) for buffer in allocated_in(kernel.body, Memory.SHARED))
    return total + sum(padded(dtype.itemsize * kernel.launch.threads) for _, dtype in slots)


def check_shared_memory(kernel: Kernel, limit: int = MOST_SHARED_BYTES, gpu: str = "an H100") -> None:
    if (total := shared_bytes(kernel)) > limit:
        shared = allocated_in(kernel.body, Memory.SHARED)
        largest = max(shared, key=lambda buffer: (buffer.nbytes, buffer.name), default=None)
        blame = f", {largest.nbytes:,} of them for {largest.label}" if largest else ""
        message = (
            f"This cannot be launched: a block needs {total:,} bytes of shared memory{blame}, "
            f"and {gpu} allows {limit:,}. Inline it further, or use smaller tiles."
        )
        tensors = [largest.tensor] if largest and largest.tensor is not None else []
        raise refusal(Kind.TOO_MUCH_SHARED_MEMORY, message, tensors=tensors)
