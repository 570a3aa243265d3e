"""How each loop is written, so that the compiler unrolls neither too little nor too much."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.arith.expr import Var, find
from workbench.backends.cuda.collectives import expand_collectives
from workbench.backends.cuda.printer import is_variable, type_name
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import (
    Allocate,
    Barrier,
    Body,
    Buffer,
    For,
    If,
    Kernel,
    Store,
    VectorCopy,
    read,
    statements,
    written,
)
from workbench.lower.passes.vectorize import WIDEST_ACCESS
from workbench.lower.shared_memory import padded

_SHORT, _LONG = 8, 32  # iterations
_UNROLLED_UNASKED = 128  # statements, beyond which NVVM keeps a loop
_MOST_WRITTEN_OUT, _MOST_UNROLLED = 32, 2048  # copies, and the statements that they come to
_FEW_REGISTERS = 16
_RESIDENT_THREADS, _RESIDENT_BLOCKS = 1024, 16  # any multiprocessor holds these, with 64 registers a thread


def needs_while(loop: For) -> bool:
    """numba's `range` costs 64-bit selects in each turn of a loop that is not unrolled."""
    return loop.parallel is ParallelType.SERIAL and loop.var.extent > _SHORT


def is_written_out(loop: For) -> bool:
    """numba has no `#pragma unroll`, so a loop that the compiler would keep is written out.

    That is an Unroll loop, or a short one round a barrier, which would put its accumulators in local memory.
    """
    if loop.var.extent <= _SHORT and _waits_on_registers(loop):
        return _size((loop,)) <= _MOST_UNROLLED
    is_asked = loop.parallel is ParallelType.UNROLL and loop.var.extent <= _MOST_WRITTEN_OUT
    return is_asked and _UNROLLED_UNASKED < _size((loop,)) <= _MOST_UNROLLED


def _waits_on_registers(loop: For) -> bool:
    """Whether it has a barrier of its own, and writes another register in each turn."""
    inside = list(statements(loop.body))
    cells = (
        cell for statement in inside for cell in written(statement) if cell.buffer.memory is Memory.LOCAL
    )
    return any(isinstance(s, Barrier) for s in loop.body) and any(
        loop.var in find(Var, x.index) for x in cells
    )


def _size(body: Body) -> int:
    return sum(
        s.var.extent * _size(s.body)
        if isinstance(s, For)
        else _size(s.body + s.otherwise)
        if isinstance(s, If)
        else isinstance(s, Store | VectorCopy)
        for s in body
    )


def launch_bounds(kernel: Kernel) -> int | tuple[int, int]:
    """The threads of a block, and perhaps how many blocks must fit a multiprocessor.

    Left alone, the assembler spends all the registers that a block may have on unrolling a long, light loop.
    """
    inside, threads = list(statements(kernel.body)), kernel.launch.threads
    buffers = {statement.buffer for statement in inside if isinstance(statement, Allocate)}
    held = sum(b.size * max(b.dtype.itemsize // 4, 1) for b in buffers if b.memory is Memory.LOCAL)
    is_long = any(isinstance(statement, For) and statement.var.extent > _LONG for statement in inside)
    blocks = min(_RESIDENT_THREADS // max(threads, 1), _RESIDENT_BLOCKS)
    return (threads, blocks) if blocks > 1 and is_long and held <= _FEW_REGISTERS else threads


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
