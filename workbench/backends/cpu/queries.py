"""What the CPU's passes ask about indices and loops: strides, bounds and dependences."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from workbench.arith.dtypes import DType
from workbench.arith.expr import FALSE, TRUE, Call, Const, Expr, Var, all_of, as_int, call, conjuncts
from workbench.arith.simplify import Linear, bounds, linear, simplify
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


Lanes = tuple[Var, ...]  # a vector holds every combination of their values, with the last moving fastest


@dataclass(frozen=True, slots=True)
class Pattern:
    """Where `holds` does, lane `n` of an index is `base + offsets[n]`. Neither expression has lanes."""

    base: Expr
    offsets: tuple[int, ...]
    holds: Expr = TRUE


def varies(expr: Expr, lanes: Lanes) -> bool:
    return not variables(expr).isdisjoint(lanes)


@lru_cache(256)
def lane_values(lanes: Lanes, var: Var) -> tuple[int, ...]:
    position = lanes.index(var)
    return tuple(point[position] for point in itertools.product(*(range(lane.extent) for lane in lanes)))


@lru_cache(1 << 12)
def pattern(index: Expr, lanes: Lanes) -> Pattern | None:
    """None if the offsets are not known before the kernel runs."""
    whole = linear(index)
    base, offsets, holds = Linear({}, whole.constant), [0] * len(lane_values(lanes, lanes[0])), []
    for atom, coefficient in whole.terms.items():
        if not varies(atom, lanes):
            base += Linear({atom: coefficient})
        elif part := _atom_pattern(atom, lanes):
            base += linear(part.base) * coefficient
            offsets = [total + coefficient * own for total, own in zip(offsets, part.offsets, strict=True)]
            holds.append(part.holds)
        else:
            return None
    lowest = min(offsets)
    start = simplify((base + Linear({}, lowest)).expr())
    return Pattern(start, tuple(offset - lowest for offset in offsets), all_of(holds))


def _atom_pattern(atom: Expr, lanes: Lanes) -> Pattern | None:
    if isinstance(atom, Var):
        return Pattern(Linear({}).expr(), lane_values(lanes, atom))
    if isinstance(atom, Call) and atom.function in ("min", "max") and is_index(atom):
        return _clamp_pattern(atom, lanes)
    division = division_by_constant(atom)
    if not division or not (inner := pattern(division[1], lanes)):
        return None
    function, _, divisor = division
    quotient, rest = linear(inner.base).divide(divisor)
    if not rest.terms:
        pairs = [divmod(rest.constant + offset, divisor) for offset in inner.offsets]
        base = Linear({}) if function == "mod" else quotient
        return Pattern(base.expr(), tuple(pair[function == "mod"] for pair in pairs), inner.holds)
    if max(inner.offsets) >= divisor:
        return None
    # Most runs of lanes lie between two multiples of the divisor.
    remainder = simplify(inner.base % divisor)
    holds = all_of([inner.holds, simplify(remainder < divisor - max(inner.offsets))])
    if function == "mod":
        return Pattern(remainder, inner.offsets, holds)
    return Pattern(simplify(inner.base // divisor), (0,) * len(inner.offsets), holds)


def _clamp_pattern(clamp: Call, lanes: Lanes) -> Pattern | None:
    """Most runs of lanes do not reach the limit."""
    limit, moving = sorted(clamp.args, key=lambda arg: varies(arg, lanes))
    if varies(limit, lanes) or not (inner := pattern(moving, lanes)):
        return None
    clear = inner.base + max(inner.offsets) <= limit if clamp.function == "min" else limit <= inner.base
    return Pattern(inner.base, inner.offsets, all_of([inner.holds, simplify(clear)]))


def excess(condition: Expr) -> Expr | None:
    """For an inequality between indices, what is negative just where it holds."""
    if not isinstance(condition, Call) or condition.function not in ("lt", "le") or not is_index(condition):
        return None
    left, right = condition.args
    return left - right - int(condition.function == "le") if left.dtype is DType.INT64 else None


def excess_pattern(condition: Expr, lanes: Lanes) -> Pattern | None:
    over = excess(condition)
    return None if over is None else pattern(over, lanes)


def _negated(condition: Expr) -> Expr | None:
    is_negation = isinstance(condition, Call) and condition.function == "not" and is_index(condition)
    return condition.children[0] if is_negation else None


@lru_cache(1 << 12)
def in_all_lanes(condition: Expr, lanes: Lanes) -> Expr | None:
    """A test without lanes that passes only if the condition holds in all of them, if there is one."""
    tests = []
    for part in conjuncts(condition):
        if over := excess_pattern(part, lanes):
            tests += [over.holds, simplify(over.base + max(over.offsets) < 0)]
        elif not varies(part, lanes):
            tests.append(part)
        elif (negated := _negated(part)) is not None and in_all_lanes(negated, lanes) is not None:
            tests.append(in_no_lane(negated, lanes))
        else:
            return None
    return all_of(tests)


@lru_cache(1 << 12)
def in_no_lane(condition: Expr, lanes: Lanes) -> Expr:
    """A test without lanes that passes only if the condition fails in all of them."""
    test: Expr = FALSE
    for part in conjuncts(condition):
        if over := excess_pattern(part, lanes):
            test = call("or", test, all_of([over.holds, over.base >= 0]))
        elif is_index(part) and not varies(part, lanes):
            test = call("or", test, call("not", part))
        elif (negated := _negated(part)) is not None:
            test = call("or", test, in_all_lanes(negated, lanes) or FALSE)
    return simplify(test)
