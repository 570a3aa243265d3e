"""Keeping a local buffer in another type that holds the same values, where that is faster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, ZERO, Call, Expr, call, cast, walk
from workbench.backends.cpu.passes.lanes import rewritten
from workbench.backends.cpu.queries import allocated_in
from workbench.ir.op import Reducer
from workbench.lower.kernel_ir import (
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

_HIGHEST_COUNT = 1 << 30


def retyped(body: Body, threads: int) -> Body:
    types = dict.fromkeys(_converted_often(body), DType.FLOAT32)
    types |= dict.fromkeys(_counters(body, threads), DType.INT32)
    return (
        _with_buffers(body, {old: replace(old, dtype=dtype) for old, dtype in types.items()})
        if types
        else body
    )


def _converted_often(body: Body) -> list[Buffer]:
    """The buffers of 16-bit floats that are widened more often than they are written."""
    halves = {buffer for buffer in allocated_in(body) if buffer.dtype.is_half}
    saved: Counter[Buffer] = Counter()
    for statement, runs in _with_runs(body, 1) if halves else ():
        if isinstance(statement, AllReduce):
            halves -= {cell.buffer for cell in statement.cells}
        saved.subtract({cell.buffer: runs for cell in written(statement)})
        casts = (x for x in walk(*expressions(statement)) if _is_call(x, "cast") and x.dtype is DType.FLOAT32)
        saved.update({cell.buffer: runs for x in casts if isinstance(cell := x.children[0], Cell)})
    return [buffer for buffer in halves if saved[buffer] > 0]


def _counters(body: Body, threads: int) -> list[Buffer]:
    """The buffers of int64 that only count up from 0, as Welford's do, and not far."""
    counts = {buffer: 0 for buffer in allocated_in(body) if buffer.dtype is DType.INT64}
    for statement, runs in _with_runs(body, threads) if counts else ():
        for place, cell in enumerate(written(statement)):
            if cell.buffer not in counts:
                continue
            if isinstance(statement, Store) and statement.values[place] in (ZERO, cell + 1):
                counts[cell.buffer] += runs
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
        return map_bodies(statement, lambda inner: tuple(map(write, inner)))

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

    return rewritten(tuple(map(write, body)), read)


def _is_call(expr: Expr, function: str) -> bool:
    return isinstance(expr, Call) and expr.function == function


def _with_runs(body: Body, runs: int) -> Iterator[tuple[Statement, int]]:
    """Each statement, with how often it runs at most."""
    for statement in body:
        yield statement, runs
        if isinstance(statement, For):
            yield from _with_runs(statement.body, runs * statement.var.extent)
        elif isinstance(statement, If):
            yield from _with_runs(statement.body + statement.otherwise, runs)
