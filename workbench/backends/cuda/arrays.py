"""Declaring a kernel's local and shared arrays."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.backends.cuda.collectives import expand_collectives
from workbench.backends.cuda.expressions import is_variable, type_name
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import Buffer, Kernel, read, statements, written
from workbench.lower.passes.vectorize import WIDEST_ACCESS
from workbench.lower.shared_memory import padded

MOST_STATIC_BYTES = 48 * 1024  # beyond this, shared memory has to be asked for at the launch


def _arrays(kernel: Kernel) -> list[Buffer]:
    inside = statements(expand_collectives(kernel.body, kernel.launch))
    buffers = {cell.buffer for statement in inside for cell in (*written(statement), *read(statement))}
    arrays = (buffer for buffer in buffers if buffer.memory is not Memory.GLOBAL and not is_variable(buffer))
    return sorted(arrays, key=lambda buffer: buffer.name)


def shared_bytes(kernel: Kernel) -> int:
    return sum(padded(buffer.nbytes) for buffer in _arrays(kernel) if buffer.memory is Memory.SHARED)


def dynamic_bytes(kernel: Kernel) -> int:
    """The shared memory to ask for at the launch: all of it, or none."""
    return total if (total := shared_bytes(kernel)) > MOST_STATIC_BYTES else 0


def declare_arrays(kernel: Kernel, is_simulated: bool) -> Iterator[str]:
    """The simulator cannot align an array, and has no limit on their size."""
    is_dynamic, used = dynamic_bytes(kernel) > 0, 0
    for buffer in _arrays(kernel):
        size, option, part = buffer.size, "", ""
        if buffer.memory is Memory.SHARED and not is_simulated:
            option = (
                f", alignment={WIDEST_ACCESS}"  # which also lets the compiler merge neighbouring accesses
            )
            if is_dynamic:  # every array of size 0 is the whole of it
                first, used = used // buffer.dtype.itemsize, used + padded(buffer.nbytes)
                size, part = 0, f"[{first}:{first + buffer.size}]"
        yield f"{buffer.name} = cuda.{buffer.memory}.array({size}, {type_name(buffer.dtype)}{option}){part}"
