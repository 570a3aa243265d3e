"""Keeping a local buffer in another type that holds the same values, where that is faster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, ZERO, Call, Expr, call, cast, find
from workbench.ir.op import Reducer
from workbench.lower.kernel_ir import (
    Allocate,
    AllReduce,
    Body,
    Buffer,
    Cell,
    Statement,
    Store,
    expressions,
    rewrite_expressions,
    transform,
    written,
)
from workbench.lower.queries import allocated_in, trips, with_loops

_HIGHEST_COUNT = 1 << 30


def retype_buffers(body: Body, threads: int) -> Body:
    """Keep 16-bit floats that are often widened as float32, and small int64 counters as int32.

    >>> print_nest(retype_buffers(parse_nest('''
    ... n = local int64[1]
    ... n[0] = 0
    ... for i in range(100):
    ...   n[0] = n[0] + 1'''), threads=32))
    n = local int32[1]
    n[0] = 0
    for i in range(100):
      n[0] = n[0] + 1
    """
    types = dict.fromkeys(_converted_often(body), DType.FLOAT32)
    types |= dict.fromkeys(_counters(body, threads), DType.INT32)
    new = {old: replace(old, dtype=dtype) for old, dtype in types.items()}
    return _with_buffers(body, new) if new else body


def _converted_often(body: Body) -> list[Buffer]:
    """The buffers of 16-bit floats that are widened more often than they are written."""
    halves = {buffer for buffer in allocated_in(body) if buffer.dtype.is_half}
    saved: Counter[Buffer] = Counter()
    for statement, loops in with_loops(body) if halves else ():
        if isinstance(statement, AllReduce):
            halves -= {cell.buffer for cell in statement.cells}
        saved.subtract({cell.buffer: trips(loops) for cell in written(statement)})
        calls = find(Call, *expressions(statement))
        casts = (x for x in calls if x.function == "cast" and x.dtype is DType.FLOAT32)
        saved.update({cell.buffer: trips(loops) for x in casts if isinstance(cell := x.children[0], Cell)})
    return [buffer for buffer in halves if saved[buffer] > 0]


def _counters(body: Body, threads: int) -> list[Buffer]:
    """The buffers of int64 that only count up from 0, as Welford's do, and not far."""
    counts = {buffer: 0 for buffer in allocated_in(body) if buffer.dtype is DType.INT64}
    for statement, loops in with_loops(body) if counts else ():
        for place, cell in enumerate(written(statement)):
            if cell.buffer not in counts:
                continue
            if isinstance(statement, Store) and statement.values[place] in (ZERO, cell + 1):
                counts[cell.buffer] += threads * trips(loops)
            elif not (isinstance(statement, AllReduce) and statement.reducer is Reducer.WELFORD):
                del counts[cell.buffer]
    return [buffer for buffer, count in counts.items() if count < _HIGHEST_COUNT]


def _with_buffers(body: Body, new: Mapping[Buffer, Buffer]) -> Body:
    equals: dict[Expr, Expr] = {}  # the same value in the new type

    def moved(cell: Cell) -> Cell:
        return replace(cell, buffer=new.get(cell.buffer, cell.buffer))

    def write(statement: Statement) -> Statement:
        if isinstance(statement, Allocate):
            return Allocate(new.get(statement.buffer, statement.buffer))
        if isinstance(statement, AllReduce):
            return replace(statement, cells=tuple(map(moved, statement.cells)))
        if isinstance(statement, Store):
            cells = tuple(map(moved, statement.cells))
            values = (cast(value, cell.dtype) for cell, value in zip(cells, statement.values, strict=True))
            return replace(statement, cells=cells, values=tuple(values))
        return statement

    def read(expr: Expr) -> Expr:
        if isinstance(expr, Cell) and expr.buffer in new:
            equals[same := cast(moved(expr), expr.dtype)] = moved(expr)
            return same
        if isinstance(expr, Call) and expr.args[0] in equals:
            if expr.function == "cast":
                return cast(equals[expr.args[0]], expr.dtype)
            if expr.function in ("add", "max") and expr.args[1] == ONE:
                equals[expr] = call(expr.function, equals[expr.args[0]], 1)
        return expr

    return rewrite_expressions(transform(body, write), read)
