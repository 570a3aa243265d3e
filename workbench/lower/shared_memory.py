"""How much shared memory a block needs, against what a GPU has."""

from __future__ import annotations

from workbench.diagnostics import Kind, refusal
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import Allocate, AllReduce, Buffer, Kernel, statements
from workbench.lower.passes.vectorize import WIDEST_ACCESS

MOST_SHARED_BYTES = 227 * 1024  # an H100's; a run on a GPU is also held to that GPU's own


def padded(nbytes: int) -> int:
    return -(-nbytes // WIDEST_ACCESS) * WIDEST_ACCESS


def _shared_buffers(kernel: Kernel) -> set[Buffer]:
    allocated = (s.buffer for s in statements(kernel.body) if isinstance(s, Allocate))
    return {buffer for buffer in allocated if buffer.memory is Memory.SHARED}


def shared_bytes(kernel: Kernel) -> int:
    inside = statements(kernel.body)
    # Reductions exchange through one array for each type and place in the tuple.
    slots = {
        (place, cell.dtype) for s in inside if isinstance(s, AllReduce) for place, cell in enumerate(s.cells)
    }
    total = sum(padded(buffer.nbytes) for buffer in _shared_buffers(kernel))
    return total + sum(padded(dtype.itemsize * kernel.launch.threads) for _, dtype in slots)


def check_shared_memory(kernel: Kernel, limit: int = MOST_SHARED_BYTES, gpu: str = "an H100") -> None:
    if (total := shared_bytes(kernel)) > limit:
        largest = max(_shared_buffers(kernel), key=lambda buffer: (buffer.nbytes, buffer.name), default=None)
        blame = f", {largest.nbytes:,} of them for {largest.label}" if largest else ""
        message = (
            f"This cannot be launched: a block needs {total:,} bytes of shared memory{blame}, "
            f"and {gpu} allows {limit:,}. Inline it further, or use smaller tiles."
        )
        tensors = [largest.tensor] if largest and largest.tensor is not None else []
        raise refusal(Kind.TOO_MUCH_SHARED_MEMORY, message, tensors=tensors)
