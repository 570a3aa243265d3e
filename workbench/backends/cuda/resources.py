"""What a kernel's source tells the compiler: which loops to unroll, its launch bounds, and its arrays."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.backends.cuda.printer import is_variable, type_name
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import (
    Barrier,
    Buffer,
    For,
    Kernel,
    Store,
    VectorCopy,
    find_statements,
    statements,
    written,
)
from workbench.lower.passes.vectorize import WIDEST_ACCESS
from workbench.lower.queries import allocated_in, buffers_in, executions, variables
from workbench.lower.shared_memory import padded

_SHORT, _LONG = 8, 32  # iterations
_UNROLLED_UNASKED = 128  # statements, beyond which NVVM keeps a loop
_MOST_WRITTEN_OUT, _MOST_UNROLLED = 32, 2048  # copies, and the statements that they come to
_FEW_REGISTERS = 16
_RESIDENT_THREADS, _RESIDENT_BLOCKS = 1024, 16  # any multiprocessor holds these, with 64 registers a thread


def needs_while(loop: For) -> bool:
    """numba's `range` costs 64-bit selects in each iteration of a loop that is not unrolled."""
    return loop.parallel is ParallelType.SERIAL and loop.var.extent > _SHORT


def is_written_out(loop: For) -> bool:
    """numba has no `#pragma unroll`, so a loop that the compiler would keep is written out.

    That is an Unroll loop, or a short one around a barrier, which would put its accumulators in local memory.
    """
    size = executions((loop,), Store, VectorCopy)
    if loop.var.extent <= _SHORT and _waits_on_registers(loop):
        return size <= _MOST_UNROLLED
    is_asked = loop.parallel is ParallelType.UNROLL and loop.var.extent <= _MOST_WRITTEN_OUT
    return is_asked and _UNROLLED_UNASKED < size <= _MOST_UNROLLED


def _waits_on_registers(loop: For) -> bool:
    """Whether it has a barrier of its own, and writes another register in each iteration."""
    cells = (cell for s in statements(loop.body) for cell in written(s) if cell.buffer.memory is Memory.LOCAL)
    return Barrier() in loop.body and any(loop.var in variables(cell.index) for cell in cells)


def launch_bounds(kernel: Kernel) -> int | tuple[int, int]:
    """The threads of a block, and perhaps how many blocks must fit a multiprocessor.

    Left alone, the assembler spends all the registers that a block may have on unrolling a long, light loop.
    """
    threads = kernel.launch.threads
    held = sum(buffer.size * max(buffer.dtype.itemsize // 4, 1) for buffer in allocated_in(kernel.body))
    is_long = any(loop.var.extent > _LONG for loop in find_statements(For, kernel.body))
    blocks = min(_RESIDENT_THREADS // max(threads, 1), _RESIDENT_BLOCKS)
    return (threads, blocks) if blocks > 1 and is_long and held <= _FEW_REGISTERS else threads


MOST_STATIC_BYTES = 48 * 1024  # beyond this, shared memory has to be asked for at the launch


def _arrays(kernel: Kernel) -> list[Buffer]:
    arrays = (b for b in buffers_in(kernel.body) if b.memory is not Memory.GLOBAL and not is_variable(b))
    return sorted(arrays, key=lambda buffer: buffer.name)


def declared_shared_bytes(kernel: Kernel) -> int:
    return sum(padded(buffer.nbytes) for buffer in _arrays(kernel) if buffer.memory is Memory.SHARED)


def dynamic_bytes(kernel: Kernel) -> int:
    """The shared memory to ask for at the launch: all of it, or none."""
    return total if (total := declared_shared_bytes(kernel)) > MOST_STATIC_BYTES else 0


def declare_arrays(kernel: Kernel, is_simulated: bool) -> Iterator[str]:
    """The simulator cannot align an array, and has no limit on their size."""
    is_dynamic, used = dynamic_bytes(kernel) > 0, 0
    for buffer in _arrays(kernel):
        size, option, part = buffer.size, "", ""
        if buffer.memory is Memory.SHARED and not is_simulated:
            # The alignment also lets the compiler merge neighbouring accesses.
            option = f", alignment={WIDEST_ACCESS}"
            if is_dynamic:  # every array of size 0 is the whole of it
                first, used = used // buffer.dtype.itemsize, used + padded(buffer.nbytes)
                size, part = 0, f"[{first}:{first + buffer.size}]"
        yield f"{buffer.name} = cuda.{buffer.memory}.array({size}, {type_name(buffer.dtype)}{option}){part}"
