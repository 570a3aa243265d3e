"""Move a thread's or a block's buffer to a slice of global memory."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from workbench.arith.expr import Expr, Var
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as kir
from workbench.lower.binding import dense_strides, offset


def buffers_to_spill(most_bytes: int, buffers: Iterable[kir.Buffer]) -> Iterator[kir.Buffer]:
    """The largest of the local buffers, as many as must go for the others to fit in `most_bytes`."""
    local = [buffer for buffer in buffers if buffer.memory is Memory.LOCAL]
    total = sum(buffer.nbytes for buffer in local)
    for buffer in sorted(local, key=lambda buffer: -buffer.nbytes):
        if total > most_bytes:
            total -= buffer.nbytes
            yield buffer


def move_to_global(kernel: kir.Kernel, buffers: Collection[kir.Buffer]) -> kir.Kernel:
    """Give each thread a slice of a global buffer in place of a local one, or each block for a shared one.

    >>> kernel = parse_kernel('''
    ... tx in range(32)
    ... t = local float32[4]
    ... t[1] = x[tx]''')
    >>> print_nest(move_to_global(kernel, [kernel.body[0].buffer]).body)
    t[tx * 4 + 1] = x[tx]
    """

    def rule(expr: Expr) -> Expr:
        if not isinstance(expr, kir.Cell) or expr.buffer not in buffers:
            return expr
        owners, buffer = _owners(expr.buffer, kernel.launch), in_global(expr.buffer, kernel.launch)
        shape = [var.extent for var in owners]
        strides = dense_strides([*shape, buffer.size // math.prod(shape)])[:-1]
        return kir.Cell(buffer, offset([*owners, expr.index], [*strides, 1]), expr.element)

    if not buffers:
        return kernel
    allocations = list(map(kir.Allocate, buffers))
    body = kir.transform(kernel.body, lambda statement: () if statement in allocations else statement)
    return replace(kernel, body=kir.rewrite_expressions(body, rule))


def in_global(buffer: kir.Buffer, launch: kir.Launch) -> kir.Buffer:
    """The buffer with a slice for each thread or block, placed so that wide accesses stay aligned."""
    alignment = min(kir.WIDEST_ACCESS, 1 << (buffer.size.bit_length() - 1))
    slices = math.prod(var.extent for var in _owners(buffer, launch))
    return replace(buffer, size=-(-buffer.size // alignment) * alignment * slices, memory=Memory.GLOBAL)


def _owners(buffer: kir.Buffer, launch: kir.Launch) -> list[Var]:
    threads = launch.thread_vars if buffer.memory is Memory.LOCAL else []
    return [*reversed(launch.block_vars), *reversed(threads)]
