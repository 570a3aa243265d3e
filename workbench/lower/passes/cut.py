"""Cut the nest into kernels at each grid sync, and move to global memory what cannot stay where it is."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from workbench.ir.scalars import ZERO, Expr, Var, call, conjuncts, rewrite, substitute
from workbench.ir.tensors import Memory
from workbench.lower.binding import dense_strides
from workbench.lower.kernel import (
    BLOCK_TYPES,
    THREAD_TYPES,
    Allocate,
    Body,
    Buffer,
    Cell,
    For,
    GridSync,
    If,
    Kernel,
    Launch,
    Repeat,
    Statement,
    map_bodies,
    map_expressions,
    read,
    statements,
    written,
)
from workbench.lower.passes.tidy import tidy
from workbench.lower.passes.vectorize import WIDEST_ACCESS
from workbench.lower.proof import simplified_if_static
from workbench.lower.storage import offset

MOST_LOCAL_BYTES = 256 * 1024  # half of what a GPU gives a thread


class Cutter:
    def __init__(self, body: Body, launch: Launch, kernel_numbers: Iterator[int]) -> None:
        self._launch = launch
        self._homes: dict[Buffer, int] = {}  # for one allocated round a cut, the number of host loops outside
        self._users: dict[Buffer, list[int]] = {}  # for each kernel that touches it, the same
        self._kernel_numbers = kernel_numbers
        self.notes: list[str] = []
        self._survey(self._pieces(body, ()))
        crossing = [b for b, depth in self._homes.items() if self._users.get(b, [depth]) != [depth]]
        self.moved = {
            buffer: self._in_global(buffer) for buffer in (*crossing, *self._too_large(body, crossing))
        }
        self.items = self._finish(self._pieces(body, ()))

    def _pieces(self, body: Body, counters: tuple[Var, ...]) -> tuple[Kernel | Repeat, ...]:
        if not _has_sync(body):
            return (Kernel("", self._launch, body, counters),)
        pieces: list[Kernel | Repeat] = []
        run: list[Statement] = []
        for statement in (*body, GridSync()):
            if isinstance(statement, Allocate):
                self._homes[statement.buffer] = len(counters)
            elif not _has_sync((statement,)):
                run.append(statement)
            else:
                pieces += [Kernel("", self._launch, tuple(run), counters)] if run else []
                run = []
                if isinstance(statement, For):
                    pieces.append(
                        Repeat(statement.var, self._pieces(statement.body, (*counters, statement.var)))
                    )
        return tuple(pieces)

    def _survey(self, pieces: tuple[Kernel | Repeat, ...]) -> None:
        for piece in pieces:
            if isinstance(piece, Repeat):
                self._survey(piece.body)
            else:
                for buffer in _buffers(piece.body):
                    self._users.setdefault(buffer, []).append(len(piece.counters))

    def _too_large(self, body: Body, moved: list[Buffer]) -> Iterator[Buffer]:
        local = [b for b in _buffers(body) if b.memory is Memory.LOCAL and b not in moved]
        total = sum(buffer.nbytes for buffer in local)
        for buffer in sorted(local, key=lambda buffer: -buffer.nbytes):
            if total > MOST_LOCAL_BYTES:
                total -= buffer.nbytes
                self.notes.append(
                    f"{buffer.label} needs {buffer.nbytes:,} bytes in each thread, too "
                    "much for local memory, "
                    "so it is kept in global memory. Inline it to make it smaller."
                )
                yield buffer

    def _owners(self, buffer: Buffer) -> list[Var]:
        types = (*reversed(BLOCK_TYPES), *(reversed(THREAD_TYPES) if buffer.memory is Memory.LOCAL else ()))
        return [self._launch.var(parallel) for parallel in types]

    def _in_global(self, buffer: Buffer) -> Buffer:
        """A slice for each thread or block, placed so that wide accesses stay aligned."""
        alignment = min(WIDEST_ACCESS, 1 << (buffer.size.bit_length() - 1))
        size = (
            -(-buffer.size // alignment) * alignment * math.prod(var.extent for var in self._owners(buffer))
        )
        return replace(buffer, size=size, memory=Memory.GLOBAL)

    def _finish(self, pieces: tuple[Kernel | Repeat, ...]) -> tuple[Kernel | Repeat, ...]:
        done: list[Kernel | Repeat] = []
        for piece in pieces:
            if isinstance(piece, Repeat):
                done.append(Repeat(piece.var, self._finish(piece.body)))
                continue
            own = [Allocate(buffer) for buffer in _buffers(piece.body) if buffer in self._homes]
            body = tidy(self._relocate((*own, *piece.body)))
            if any(not isinstance(statement, Allocate) for statement in body):
                number = next(self._kernel_numbers)
                name = "kernel" if number == 1 else f"kernel_{number}"
                done.append(_without_idle_blocks(replace(piece, name=name, body=body)))
        return tuple(done)

    def _relocate(self, body: Body) -> Body:
        def rule(expr: Expr) -> Expr:
            if not isinstance(expr, Cell) or expr.buffer not in self.moved:
                return expr
            owners, buffer = self._owners(expr.buffer), self.moved[expr.buffer]
            shape = [var.extent for var in owners]
            index = offset(
                [*owners, expr.index], [*dense_strides([*shape, buffer.size // math.prod(shape)])[:-1], 1]
            )
            return Cell(buffer, index, expr.element)

        return (
            map_expressions(_drop_allocations(body, self.moved), lambda e: rewrite(e, rule))
            if self.moved
            else body
        )


def _has_sync(body: Body) -> bool:
    return any(isinstance(statement, GridSync) for statement in statements(body))


def _buffers(body: Body) -> list[Buffer]:
    return list(dict.fromkeys(cell.buffer for s in statements(body) for cell in (*written(s), *read(s))))


def _drop_allocations(body: Body, gone: Mapping[Buffer, Buffer]) -> Body:
    kept = (s for s in body if not (isinstance(s, Allocate) and s.buffer in gone))
    return tuple(map_bodies(statement, lambda inner: _drop_allocations(inner, gone)) for statement in kept)


def _without_idle_blocks(kernel: Kernel) -> Kernel:
    """Launch one block along a dimension in which only the first has work."""
    *allocations, last = kernel.body
    if not isinstance(last, If) or last.otherwise or not all(isinstance(s, Allocate) for s in allocations):
        return kernel
    indices = [kernel.launch.var(parallel) for parallel in BLOCK_TYPES]
    idle = {var: ZERO for var in indices if call("eq", var, 0) in conjuncts(last.condition)}
    x, y, z = (1 if var in idle else var.extent for var in indices)
    body = tidy(map_expressions(kernel.body, lambda expr: simplified_if_static(substitute(expr, idle))))
    return replace(kernel, launch=replace(kernel.launch, grid=(x, y, z)), body=body)
