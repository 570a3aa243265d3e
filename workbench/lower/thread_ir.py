"""Kernel IR for code that another compiler wrote: the same buffers, cells and expressions, with lines.

Lowering's own statements promise what generated CUDA does not: that every loop has a constant extent, that
a block takes one side of a branch with a barrier in it, and that no two buffers overlap. These statements
promise nothing. A C variable is a local buffer of one cell.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from workbench.arith.expr import TRUE, ZERO, Expr, Symbol, Var
from workbench.lower.kernel_ir import Buffer, Cell, Launch

UNKNOWN_SIZE = -1  # of a buffer whose size the code does not say
Axes = tuple[bool, bool, bool]  # x, y and z
NO_AXES: Axes = (False, False, False)


@dataclass(frozen=True, slots=True)
class Declare:
    """A local buffer starts its life undefined. A shared one lies `offset` bytes into the block's memory."""

    line: int
    buffer: Buffer
    offset: Expr = ZERO


@dataclass(frozen=True, slots=True)
class Assign:
    """Compute all the values, then write each to its cell."""

    line: int
    cells: tuple[Cell, ...]
    values: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Copy:
    """Copy `width` adjacent cells in one access, or write zeros where `reads` is false.

    An asynchronous copy has arrived only after the thread's `Wait` for it.
    """

    line: int
    target: Cell
    source: Cell
    width: int
    is_async: bool = False
    reads: Expr = TRUE


@dataclass(frozen=True, slots=True)
class Commit:
    """Close the thread's present group of asynchronous copies."""

    line: int


@dataclass(frozen=True, slots=True)
class Wait:
    """Wait for all but the last `left` committed groups, or for every copy if it is None."""

    line: int
    left: int | None = None


@dataclass(frozen=True, slots=True)
class Branch:
    line: int
    condition: Expr
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True, slots=True)
class Loop:
    """`for (var = start; var < stop; var += step)`, whose body changes neither `stop` nor `step`.

    The extent of `var` means nothing.
    """

    line: int
    var: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Body


@dataclass(frozen=True, slots=True)
class Sync:
    """Threads meet, and each gets the combination of the local `cells` along `threads` and `blocks`.

    `combine` gives the new values from those of two threads, which are `operands`. With no cells this is a
    barrier, or with `blocks` a grid sync. Threads may meet from different lines, unless it `is_aligned`.
    """

    line: int
    name: str  # as the code calls it
    cells: tuple[Cell, ...] = ()
    combine: tuple[Expr, ...] = ()
    threads: Axes = NO_AXES
    blocks: Axes = NO_AXES
    is_aligned: bool = False
    is_barrier: bool = True  # a shuffle within a warp is none
    all_wait: bool = True  # if not, only the last block waits for the others


Statement = Declare | Assign | Copy | Commit | Wait | Branch | Loop | Sync
Body = tuple[Statement, ...]


@dataclass(frozen=True, slots=True)
class ThreadKernel:
    """What each thread runs, at the sizes of one launch. `buffers` are the global ones."""

    name: str
    line: int
    launch: Launch
    buffers: tuple[Buffer, ...]
    body: Body


def operands(side: str, cells: Iterable[Expr]) -> tuple[Symbol, ...]:
    """What stands for one thread's cells in `Sync.combine`. The sides are "a" and "b"."""
    return tuple(Symbol(f"{side}{place}", cell.dtype) for place, cell in enumerate(cells))


def statements(body: Body) -> Iterator[Statement]:
    """Every statement, nested ones too, in the order written."""
    for statement in body:
        yield statement
        if isinstance(statement, Branch | Loop):
            yield from statements(statement.body)
        if isinstance(statement, Branch):
            yield from statements(statement.otherwise)


def written(statement: Statement) -> tuple[Cell, ...]:
    if isinstance(statement, Assign):
        return statement.cells
    return (statement.target,) if isinstance(statement, Copy) else ()


def computed(statement: Statement) -> tuple[Expr, ...]:
    """The statement's own expressions, less the cells that it writes."""
    indices = tuple(cell.index for cell in written(statement))
    match statement:
        case Assign():
            return *statement.values, *indices
        case Copy():
            return statement.source, statement.reads, *indices
        case Branch():
            return (statement.condition,)
        case Loop():
            return statement.start, statement.stop, statement.step
    return ()
