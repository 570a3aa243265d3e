"""Cut the nest into kernels at each grid sync, and move to global memory what cannot stay where it is."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from workbench.arith.expr import ZERO, Var, call, conjuncts, substitute
from workbench.arith.prover import simplified_if_static
from workbench.lower.kernel_ir import (
    BLOCK_TYPES,
    Allocate,
    Body,
    Buffer,
    For,
    GridSync,
    If,
    Kernel,
    Launch,
    Repeat,
    Statement,
    map_expressions,
    statements,
)
from workbench.lower.passes.relocate import beyond, in_global, relocated, used_buffers
from workbench.lower.passes.simplify_control_flow import tidy

MOST_LOCAL_BYTES = 256 * 1024  # on any back end; the CUDA one keeps less than this on the stack


class Cutter:
    def __init__(self, body: Body, launch: Launch, kernel_numbers: Iterator[int]) -> None:
        self._launch = launch
        self._homes: dict[Buffer, int] = {}  # for one allocated round a cut, the number of host loops outside
        self._users: dict[Buffer, list[int]] = {}  # for each kernel that touches it, the same
        self._kernel_numbers = kernel_numbers
        self._survey(self._pieces(body, ()))
        crossing = [b for b, depth in self._homes.items() if self._users.get(b, [depth]) != [depth]]
        too_large = list(beyond(MOST_LOCAL_BYTES, (b for b in used_buffers(body) if b not in crossing)))
        self.notes = [
            f"{buffer.label} needs {buffer.nbytes:,} bytes in each thread, too much for local memory, "
            "so it is kept in global memory. Inline it to make it smaller."
            for buffer in too_large
        ]
        self.moved = {buffer: in_global(buffer, launch) for buffer in (*crossing, *too_large)}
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
                for buffer in used_buffers(piece.body):
                    self._users.setdefault(buffer, []).append(len(piece.counters))

    def _finish(self, pieces: tuple[Kernel | Repeat, ...]) -> tuple[Kernel | Repeat, ...]:
        done: list[Kernel | Repeat] = []
        for piece in pieces:
            if isinstance(piece, Repeat):
                done.append(Repeat(piece.var, self._finish(piece.body)))
                continue
            own = [Allocate(buffer) for buffer in used_buffers(piece.body) if buffer in self._homes]
            body = tidy(relocated((*own, *piece.body), self.moved, self._launch))
            if any(not isinstance(statement, Allocate) for statement in body):
                number = next(self._kernel_numbers)
                name = "kernel" if number == 1 else f"kernel_{number}"
                done.append(_without_idle_blocks(replace(piece, name=name, body=body)))
        return tuple(done)


def _has_sync(body: Body) -> bool:
    return any(isinstance(statement, GridSync) for statement in statements(body))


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
