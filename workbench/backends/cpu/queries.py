"""The analyses that the CPU's passes and code generator share.

`stride` and `ownership` look at one loop: how far an index moves with it, and whether its iterations depend
on each other. `pattern` and the functions after it look at the lanes of a vector: where they lie in memory,
and whether a predicate is uniform over them.
"""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from workbench.arith.dtypes import DType
from workbench.arith.expr import FALSE, TRUE, ZERO, Call, Const, Expr, Var, all_of, call, conjuncts
from workbench.arith.prover import variables_of
from workbench.arith.simplify import Linear, bounds, linear, simplify
from workbench.ir.tensor import Memory
from workbench.lower import queries
from workbench.lower.kernel_ir import Buffer, Cell, For

_CACHE = 1 << 14
Lanes = tuple[Var, ...]  # a vector holds every combination of their values, with the last moving fastest
# For each buffer, where an iteration's own cells start. None if two iterations may touch the same cell.
Ownership = dict[Buffer, Linear | None]


@lru_cache(_CACHE)
def is_index(expr: Expr) -> bool:
    """Whether the simplifier may reason about it: arithmetic or logic on `Var`s that cannot overflow."""
    if expr.dtype not in (DType.INT64, DType.BOOL) or not isinstance(expr, Call | Const | Var):
        return False
    if not all(map(is_index, expr.children)):
        return False
    return expr.dtype is DType.BOOL or max(map(abs, bounds(expr))) < 1 << 60


def is_in_bounds(cell: Cell) -> bool:
    """Whether the cell is in its buffer for any values of the variables, whatever the predicates."""
    low, high = bounds(cell.index)
    return is_index(cell.index) and low >= 0 and high < cell.buffer.size


@lru_cache(_CACHE)
def stride(index: Expr, var: Var) -> int | None:
    """How far the index usually moves for a step of `var`, or None if there is no telling.

    It is an estimate for cost models, which ignores the steps where a remainder wraps or a clamp holds.

    >>> i, j = Var("i", 64), Var("j", 64)
    >>> stride(i * 64 + (j + 3) % 64, i), stride(i * 64 + (j + 3) % 64, j), stride(i * j, j)
    (64, 1, None)
    """
    total = 0
    for atom, coefficient in queries.terms_with(linear(index), [var]).terms.items():
        if (step := _atom_stride(atom, var)) is None:
            return None
        total += coefficient * step
    return total


def _atom_stride(atom: Expr, var: Var) -> int | None:
    match atom:
        case Call("min" | "max", args):
            steps = {stride(arg, var) for arg in args} - {0}
            return steps.pop() if len(steps) == 1 else None
        case Call("floordiv" | "mod" as function, (value, Const(divisor)), DType.INT64) if divisor > 0:
            step = stride(value, var)
            return step if step is None or function == "mod" else int(step / divisor)
    return 1 if atom == var else None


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
    changed = queries.buffers_written(loop.body) - queries.allocated_in(loop.body)
    if loop.is_vectorized:  # which vouches for indices that are too involved to prove
        changed = {buffer for buffer in changed if buffer.memory is Memory.LOCAL}
    owners = ownership(loop)
    return all(owners[buffer] is not None for buffer in changed)


def ownership(loop: For) -> Ownership:
    """The dependence test: for each buffer, whether each iteration keeps to a stretch of its own."""
    inner = queries.loop_variables(loop.body)
    owners: Ownership = {}
    for cell, _ in queries.accesses(loop.body):
        own = _own_start(cell.index, loop.var, inner)
        owners[cell.buffer] = own if owners.get(cell.buffer, own) == own else None
    return owners


def _own_start(index: Expr, var: Var, inner: Collection[Var]) -> Linear | None:
    """The index without the inner loops' terms, if those cannot lead it to another iteration's cells."""
    whole = linear(index)
    step = abs(whole.terms.get(var, 0))
    if (
        not step
        or queries.cells_in(index)
        or any(atom != var and var in variables_of(atom) for atom in whole.terms)
    ):
        return None
    moving = queries.terms_with(whole, inner)
    low, high = moving.divide(step * var.extent)[1].bounds()
    return whole - moving if low >= 0 and high < step else None


@dataclass(frozen=True, slots=True)
class Pattern:
    """Where `holds` does, lane `n` of an index is `base + offsets[n]`. Neither expression has lanes."""

    base: Expr
    offsets: tuple[int, ...]
    holds: Expr = TRUE


def varies(expr: Expr, lanes: Collection[Var]) -> bool:
    return not variables_of(expr).isdisjoint(lanes)


@lru_cache(256)
def lane_values(lanes: Lanes, var: Var) -> tuple[int, ...]:
    position = lanes.index(var)
    return tuple(point[position] for point in itertools.product(*(range(lane.extent) for lane in lanes)))


@lru_cache(1 << 12)
def pattern(index: Expr, lanes: Lanes) -> Pattern | None:
    """Split an index into a uniform base and a constant offset for each lane, or return None.

    Here the lanes are adjacent, unless the remainder wraps around between them:

    >>> run, lane = Var("run", 100), Var("lane", 4)
    >>> found = pattern((run * 4 + lane) % 15, (lane,))
    >>> from workbench.arith.printer import format_expr
    >>> format_expr(found.base), found.offsets, format_expr(found.holds)
    ('run * 4 % 15', (0, 1, 2, 3), 'run * 4 % 15 < 12')
    """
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
    match atom:
        case Var():
            return Pattern(ZERO, lane_values(lanes, atom))
        case Call("min" | "max") if is_index(atom):
            return _clamp_pattern(atom, lanes)
        case Call("floordiv" | "mod", (value, Const(int(divisor))), DType.INT64) if divisor > 0:
            inner = pattern(value, lanes)
            return inner and _division_pattern(atom.function, inner, divisor)
    return None


def _division_pattern(function: str, inner: Pattern, divisor: int) -> Pattern | None:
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
    """A clamp does nothing in most runs of lanes, since they do not reach its limit."""
    limit, moving = sorted(clamp.args, key=lambda arg: varies(arg, lanes))
    if varies(limit, lanes) or not (inner := pattern(moving, lanes)):
        return None
    clear = inner.base + max(inner.offsets) <= limit if clamp.function == "min" else limit <= inner.base
    return Pattern(inner.base, inner.offsets, all_of([inner.holds, simplify(clear)]))


def excess_pattern(condition: Expr, lanes: Lanes) -> Pattern | None:
    """For an inequality between indices, the pattern of the index that is negative just where it holds."""
    match condition:
        case Call("lt" | "le", (left, right)) if left.dtype is DType.INT64 and is_index(condition):
            return pattern(left - right - int(condition.function == "le"), lanes)
    return None


def _negated(condition: Expr) -> Expr | None:
    is_negation = isinstance(condition, Call) and condition.function == "not" and is_index(condition)
    return condition.children[0] if is_negation else None


@lru_cache(1 << 12)
def in_all_lanes(condition: Expr, lanes: Lanes) -> Expr | None:
    """A test without lanes that passes only if the condition holds in all of them, if there is one.

    >>> from workbench.arith.printer import format_expr
    >>> run, lane = Var("run", 20), Var("lane", 8)
    >>> inside = run * 8 + lane < 100
    >>> format_expr(in_all_lanes(inside, (lane,))), format_expr(in_no_lane(inside, (lane,)))
    ('run < 12', '13 <= run')
    """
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
