"""What the passes ask about expressions and bodies."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from functools import lru_cache

from workbench.arith.dtypes import DType
from workbench.arith.expr import Call, Const, Expr, Var, as_int
from workbench.arith.simplify import Linear, bounds, linear
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import (
    Allocate,
    AllReduce,
    Barrier,
    Body,
    Buffer,
    Cell,
    For,
    If,
    Statement,
    expressions,
    statements,
    written,
)

_CACHE = 1 << 14


@lru_cache(_CACHE)
def variables(expr: Expr) -> frozenset[Var]:
    return frozenset([expr]) if isinstance(expr, Var) else frozenset().union(*map(variables, expr.children))


@lru_cache(_CACHE)
def cells_in(expr: Expr) -> tuple[Cell, ...]:
    inside = (cell for child in expr.children for cell in cells_in(child))
    return tuple(dict.fromkeys([expr, *inside] if isinstance(expr, Cell) else inside))


@lru_cache(_CACHE)
def is_index(expr: Expr) -> bool:
    """Whether the simplifier may reason about it: arithmetic or logic on `Var`s that cannot overflow."""
    if expr.dtype not in (DType.INT64, DType.BOOL) or not isinstance(expr, Call | Const | Var):
        return False
    if not all(map(is_index, expr.children)):
        return False
    return expr.dtype is DType.BOOL or max(map(abs, bounds(expr))) < 1 << 60


def is_in_bounds(cell: Cell) -> bool:
    """Whether it is so for any values of the variables, whatever the predicates round it."""
    low, high = bounds(cell.index)
    return is_index(cell.index) and low >= 0 and high < cell.buffer.size


def division_by_constant(atom: Expr) -> tuple[str, Expr, int] | None:
    """The function, dividend and divisor of a `floordiv` or `mod` by a positive constant."""
    if isinstance(atom, Call) and atom.function in ("floordiv", "mod"):
        divisor = as_int(atom.args[1]) or 0
        if divisor > 0 and atom.dtype is DType.INT64:
            return atom.function, atom.args[0], divisor
    return None


@lru_cache(_CACHE)
def stride(index: Expr, var: Var) -> int | None:
    """How far the index usually moves for a step of `var`, or None if there is no telling."""
    total = 0
    for atom, coefficient in linear(index).terms.items():
        if atom == var:
            total += coefficient
        elif var in variables(atom) and isinstance(atom, Call) and atom.function in ("min", "max"):
            steps = {stride(arg, var) for arg in atom.args} - {0}
            if len(steps) != 1 or (step := steps.pop()) is None:
                return None
            total += coefficient * step
        elif var in variables(atom):
            division = division_by_constant(atom)
            if not division or (step := stride(division[1], var)) is None:
                return None
            total += coefficient * (step if division[0] == "mod" else int(step / division[2]))
    return total


def accesses(body: Body, loops: tuple[For, ...] = ()) -> Iterator[tuple[Cell, tuple[For, ...]]]:
    """Each cell that is read or written, with the loops round it."""
    for statement in body:
        for expr in expressions(statement):
            yield from ((cell, loops) for cell in cells_in(expr))
        if isinstance(statement, For):
            yield from accesses(statement.body, (*loops, statement))
        elif isinstance(statement, If):
            yield from accesses(statement.body + statement.otherwise, loops)


def trips(loops: tuple[For, ...]) -> int:
    return math.prod(loop.var.extent for loop in loops)


def buffers_in(body: Body) -> dict[Buffer, None]:
    """Those that are read or written, in the order met."""
    return dict.fromkeys(cell.buffer for cell, _ in accesses(body))


def buffers_written(body: Body) -> set[Buffer]:
    return {cell.buffer for statement in statements(body) for cell in written(statement)}


def allocated_in(body: Body) -> set[Buffer]:
    buffers = (statement.buffer for statement in statements(body) if isinstance(statement, Allocate))
    return {buffer for buffer in buffers if buffer.memory is Memory.LOCAL}


def synchronises(statement: Statement) -> bool:
    return any(isinstance(inner, Barrier | AllReduce) for inner in statements([statement]))


def work(body: Body) -> int:
    """About how many statements run: a measure of time, good to a factor of some tens."""
    total = 0
    for statement in body:
        if isinstance(statement, For):
            total += statement.var.extent * max(work(statement.body), 1)
        elif isinstance(statement, If):
            total += max(work(statement.body), work(statement.otherwise))
        else:
            total += not isinstance(statement, Allocate)
    return total


# For each buffer, where an iteration's own cells start. None if two iterations may touch the same cell.
Ownership = dict[Buffer, Linear | None]


def is_independent(loop: For) -> bool:
    """Whether no iteration touches a cell that another writes."""
    changed = buffers_written(loop.body) - allocated_in(loop.body)
    if loop.parallel is ParallelType.VECTORIZE:  # which vouches for indices that are too involved to prove
        changed = {buffer for buffer in changed if buffer.memory is Memory.LOCAL}
    owners = ownership(loop)
    return all(owners[buffer] is not None for buffer in changed)


def ownership(loop: For) -> Ownership:
    inner = {statement.var for statement in statements(loop.body) if isinstance(statement, For)}
    owners: Ownership = {}
    for cell, _ in accesses(loop.body):
        own = _own_start(cell.index, loop.var, inner)
        owners[cell.buffer] = own if owners.get(cell.buffer, own) == own else None
    return owners


def _own_start(index: Expr, var: Var, inner: Collection[Var]) -> Linear | None:
    """The index without the inner loops' terms, if those cannot lead it to another iteration's cells."""
    whole = linear(index)
    step = abs(whole.terms.get(var, 0))
    if not step or cells_in(index) or any(atom != var and var in variables(atom) for atom in whole.terms):
        return None
    moving = Linear({atom: k for atom, k in whole.terms.items() if not variables(atom).isdisjoint(inner)})
    low, high = moving.divide(step * var.extent)[1].bounds()
    return whole - moving if low >= 0 and high < step else None
