"""What the CPU's passes ask about indices and loops: strides, bounds and dependences."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

from workbench.arith.dtypes import DType
from workbench.arith.expr import Call, Const, Expr, Var, as_int
from workbench.arith.simplify import Linear, bounds, linear
from workbench.ir.tensor import Memory
from workbench.lower.kernel_ir import Buffer, Cell, For
from workbench.lower.queries import (
    accesses,
    allocated_in,
    buffers_written,
    cells_in,
    loop_variables,
    terms_with,
    variables,
)

_CACHE = 1 << 14


@lru_cache(_CACHE)
def is_index(expr: Expr) -> bool:
    """Whether the simplifier may reason about it: arithmetic or logic on `Var`s that cannot overflow."""
    if expr.dtype not in (DType.INT64, DType.BOOL) or not isinstance(expr, Call | Const | Var):
        return False
    if not all(map(is_index, expr.children)):
        return False
    return expr.dtype is DType.BOOL or max(map(abs, bounds(expr))) < 1 << 60


def is_in_bounds(cell: Cell) -> bool:
    """Whether it is so for any values of the variables, whatever the predicates around it."""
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


# For each buffer, where an iteration's own cells start. None if two iterations may touch the same cell.
Ownership = dict[Buffer, Linear | None]


def is_independent(loop: For) -> bool:
    """Whether no iteration touches a cell that another writes, so that they may run as vector lanes.

    >>> [doubling, summing] = parse_nest('''
    ... for i in range(8):
    ...   y[i] = x[i] * 2.0
    ... for i in range(8):
    ...   y[0] = y[0] + x[i]''')
    >>> is_independent(doubling), is_independent(summing)
    (True, False)
    """
    changed = buffers_written(loop.body) - allocated_in(loop.body)
    if loop.is_vectorized:  # which vouches for indices that are too involved to prove
        changed = {buffer for buffer in changed if buffer.memory is Memory.LOCAL}
    owners = ownership(loop)
    return all(owners[buffer] is not None for buffer in changed)


def ownership(loop: For) -> Ownership:
    inner = loop_variables(loop.body)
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
    moving = terms_with(whole, inner)
    low, high = moving.divide(step * var.extent)[1].bounds()
    return whole - moving if low >= 0 and high < step else None
