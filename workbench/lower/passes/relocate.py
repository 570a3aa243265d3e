"""Keep a thread's or a block's buffer in a slice of global memory instead."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from workbench.arith.expr import Expr, Var, rewrite
from workbench.ir.tensor import Memory
from workbench.lower.binding import dense_strides
from workbench.lower.kernel_ir import (
    BLOCK_TYPES,
    THREAD_TYPES,
    Allocate,
    Body,
    Buffer,
    Cell,
    Launch,
    map_bodies,
    map_expressions,
    read,
    statements,
    written,
)
from workbench.lower.passes.vectorize import WIDEST_ACCESS
from workbench.lower.plan.allocation import offset


def used_buffers(body: Body) -> list[Buffer]:
    return list(dict.fromkeys(cell.buffer for s in statements(body) for cell in (*written(s), *read(s))))


def beyond(most_bytes: int, buffers: Iterable[Buffer]) -> Iterator[Buffer]:
    """The largest of the local buffers, as many as must go for the others to fit in `most_bytes`."""
    local = [buffer for buffer in buffers if buffer.memory is Memory.LOCAL]
    total = sum(buffer.nbytes for buffer in local)
    for buffer in sorted(local, key=lambda buffer: -buffer.nbytes):
        if total > most_bytes:
            total -= buffer.nbytes
            yield buffer


def in_global(buffer: Buffer, launch: Launch) -> Buffer:
    """A slice for each thread or block, placed so that wide accesses stay aligned."""
    alignment = min(WIDEST_ACCESS, 1 << (buffer.size.bit_length() - 1))
    slices = math.prod(var.extent for var in _owners(buffer, launch))
    return replace(buffer, size=-(-buffer.size // alignment) * alignment * slices, memory=Memory.GLOBAL)


def relocated(body: Body, moved: Mapping[Buffer, Buffer], launch: Launch) -> Body:
    """`moved` gives what `in_global` made of each buffer."""

    def rule(expr: Expr) -> Expr:
        if not isinstance(expr, Cell) or expr.buffer not in moved:
            return expr
        owners, buffer = _owners(expr.buffer, launch), moved[expr.buffer]
        shape = [var.extent for var in owners]
        strides = dense_strides([*shape, buffer.size // math.prod(shape)])[:-1]
        return Cell(buffer, offset([*owners, expr.index], [*strides, 1]), expr.element)

    return map_expressions(_drop_allocations(body, moved), lambda e: rewrite(e, rule)) if moved else body


def _owners(buffer: Buffer, launch: Launch) -> list[Var]:
    types = (*reversed(BLOCK_TYPES), *(reversed(THREAD_TYPES) if buffer.memory is Memory.LOCAL else ()))
    return [launch.var(parallel) for parallel in types]


def _drop_allocations(body: Body, gone: Mapping[Buffer, Buffer]) -> Body:
    kept = (s for s in body if not (isinstance(s, Allocate) and s.buffer in gone))
    return tuple(map_bodies(statement, lambda inner: _drop_allocations(inner, gone)) for statement in kept)
