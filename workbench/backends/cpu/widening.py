"""Keeping a local buffer of 16-bit floats in float32, where that converts each element fewer times."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from workbench.backends.cpu.facts import allocated_in
from workbench.backends.cpu.lanes import rewritten
from workbench.ir.dtypes import DType
from workbench.ir.scalars import Call, Expr, cast, walk
from workbench.lower.kernel import (
    Allocate,
    AllReduce,
    Body,
    Buffer,
    Cell,
    For,
    If,
    Statement,
    Store,
    expressions,
    map_bodies,
    written,
)

_WIDE = DType.FLOAT32


def with_wide_buffers(body: Body) -> Body:
    """The values do not change, since float32 holds every 16-bit float."""
    halves = {buffer for buffer in allocated_in(body) if buffer.dtype.is_half}
    saved: Counter[Buffer] = Counter()
    for statement, runs in _with_counts(body, 1) if halves else ():
        if isinstance(statement, AllReduce):
            halves -= {cell.buffer for cell in statement.cells}
        saved.subtract({cell.buffer: runs for cell in written(statement)})
        widened = (expr.children[0] for expr in walk(*expressions(statement)) if _is_widening(expr))
        saved.update({cell.buffer: runs for cell in widened if isinstance(cell, Cell)})
    wide = {buffer: replace(buffer, dtype=_WIDE) for buffer in halves if saved[buffer] > 0}

    narrowed: dict[Expr, Cell] = {}

    def write_wide(statement: Statement) -> Statement:
        if isinstance(statement, Allocate):
            return Allocate(wide.get(statement.buffer, statement.buffer))
        if isinstance(statement, Store):
            cells = tuple(
                replace(cell, buffer=wide.get(cell.buffer, cell.buffer)) for cell in statement.cells
            )
            values = (cast(value, cell.dtype) for cell, value in zip(cells, statement.values, strict=True))
            return replace(statement, cells=cells, values=tuple(values))
        return map_bodies(statement, lambda inner: tuple(map(write_wide, inner)))

    def read_wide(expr: Expr) -> Expr:
        if isinstance(expr, Cell) and expr.buffer in wide:
            cell = replace(expr, buffer=wide[expr.buffer])
            narrowed[narrow := cast(cell, expr.dtype)] = cell
            return narrow
        if _is_widening(expr) and expr.children[0] in narrowed:
            return narrowed[expr.children[0]]
        return expr

    return rewritten(tuple(map(write_wide, body)), read_wide) if wide else body


def _is_widening(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.function == "cast" and expr.dtype is _WIDE


def _with_counts(body: Body, runs: int) -> Iterator[tuple[Statement, int]]:
    """Each statement, with how often it runs at most."""
    for statement in body:
        yield statement, runs
        if isinstance(statement, For):
            yield from _with_counts(statement.body, runs * statement.var.extent)
        elif isinstance(statement, If):
            yield from _with_counts(statement.body + statement.otherwise, runs)
