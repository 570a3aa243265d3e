"""Asking for memory early, where the processor cannot guess what comes next."""

from __future__ import annotations

import math
from collections.abc import Iterator

from workbench.arith.expr import FLOAT_FUNCTIONS, ZERO, Call, Expr, Var, call, rewrite, substitute, walk
from workbench.arith.simplify import Linear, bounds, linear
from workbench.backends.cpu.lane_patterns import Lanes
from workbench.backends.cpu.queries import accesses, buffers_in, buffers_written, cells_in, stride, variables
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import (
    BLOCK_TYPES,
    Body,
    Buffer,
    Cell,
    For,
    If,
    Launch,
    Role,
    Statement,
    Store,
    expressions,
    statements,
)

_NEAREST, _FARTHEST = 1 << 11, 1 << 16  # in bytes: nearer comes too late, and farther is evicted again
_MOST_TURNS = 16
_CACHED = 1 << 20  # a table of so many bytes is near at hand anyway


def prefetch_distances(body: Body, launch: Launch) -> dict[Cell, int]:
    """The loads that should ask for the cell so many bytes further on.

    They are the last of a block's passes over its own stretch of an input, when that pass writes no output.
    A pass that does keeps the memory busy as it is, and so does the first.
    """
    blocks = [launch.var(axis) for axis in BLOCK_TYPES]
    chosen: dict[Buffer, tuple[Cell, int]] = {}
    met: set[Buffer] = set()
    for statement in body:
        earlier, met = met, met | buffers_in((statement,)).keys()
        if any(buffer.memory is Memory.GLOBAL for buffer in buffers_written((statement,))):
            continue
        for cell, _ in accesses((statement,)):
            step = (stride(cell.index, blocks[0]) or 0) if cell.buffer in earlier else 0
            if cell.buffer.memory is Memory.GLOBAL and _NEAREST <= step * cell.dtype.itemsize <= _FARTHEST:
                low, high = bounds(substitute(cell.index, dict.fromkeys(blocks, ZERO)))
                if high - low < 2 * step:
                    chosen[cell.buffer] = cell, step * cell.dtype.itemsize
    return dict(chosen.values())


def rows_to_come(var: Var, body: Body) -> dict[Cell, int]:
    """For a loop that picks rows of a large table by data: those of a later turn, with their sizes in bytes.

    The cells may be anywhere, but what their indices read is in bounds.
    """
    inner = {statement.var for statement in statements(body) if isinstance(statement, For)}
    rows: dict[Cell, int] = {}
    for cell in _gathers(body):
        whole = linear(cell.index)
        along = Linear({atom: k for atom, k in whole.terms.items() if not variables(atom).isdisjoint(inner)})
        start, (low, high) = (whole - along).expr(), along.bounds()
        picks, size = cells_in(start), (high - low + 1) * cell.dtype.itemsize
        is_picked = any(var in variables(pick) for pick in picks) and not cells_in(along.expr())
        if (
            is_picked
            and size <= _NEAREST
            and all(p.buffer.role is Role.INPUT and p.buffer.size for p in picks)
        ):
            later = substitute(start + int(low), {var: var + min(_NEAREST // int(size) + 1, _MOST_TURNS)})
            rows[Cell(cell.buffer, rewrite(later, _kept_in_bounds))] = int(size)
    return rows


def _gathers(body: Body) -> Iterator[Cell]:
    """The loads from large tables at indices from data, with each local cell spelled as its last value."""
    last: dict[Buffer, Expr] = {}

    def spelled_out(expr: Expr) -> Expr:
        return rewrite(expr, lambda part: last.get(part.buffer, part) if isinstance(part, Cell) else part)

    if not any(_is_gather(cell) for cell, _ in accesses(body)):
        return
    for store in (statement for statement in statements(body) if isinstance(statement, Store)):
        for cell in (cell for value in store.values for cell in cells_in(value) if _is_gather(cell)):
            yield Cell(cell.buffer, spelled_out(cell.index))
        for cell, value in zip(store.cells, store.values, strict=True):
            if cell.buffer.memory is Memory.LOCAL and not cell.dtype.is_float:
                last[cell.buffer] = spelled_out(value)


def _is_gather(cell: Cell) -> bool:
    return cell.buffer.nbytes > _CACHED and bool(cells_in(cell.index))


def _kept_in_bounds(expr: Expr) -> Expr:
    if not isinstance(expr, Cell):
        return expr
    return Cell(expr.buffer, call("max", call("min", expr.index, expr.buffer.size - 1), 0))


_POLYNOMIAL = 6
_LANES_MOVED_SINGLY = 4  # so many cost as much as one whole vector


def unrolled_size(statement: Statement, lanes: Lanes) -> int:
    """In accesses to whole vectors."""
    if isinstance(statement, For):
        is_lanes = statement.parallel is ParallelType.VECTORIZE
        inner = (*lanes, statement.var) if is_lanes else lanes
        return (1 if is_lanes else statement.var.extent) * sum(
            unrolled_size(s, inner) for s in statement.body
        )
    if isinstance(statement, If):  # and once for the edge
        return 1 + 2 * sum(unrolled_size(inner, lanes) for inner in statement.body + statement.otherwise)
    return sum(_size(expr, lanes) for expr in walk(*expressions(statement)))


def _size(expr: Expr, lanes: Lanes) -> int:
    if isinstance(expr, Cell):
        steps = {stride(expr.index, lane) for lane in lanes}
        is_whole = None not in steps and (steps <= {0} or not steps.isdisjoint((1, -1)))
        return 1 if is_whole else 1 + math.prod(lane.extent for lane in lanes) // _LANES_MOVED_SINGLY
    return _POLYNOMIAL if isinstance(expr, Call) and expr.function in FLOAT_FUNCTIONS else 0
