"""Exact answers about the indices of a kernel, whose loops have constant extents.

A claim is first given to the simplifier. A small space is then searched whole, and a large one is left to
Fourier-Motzkin elimination, or searched if that fails. Random points only ever find counterexamples.

>>> outer, inner = Var("outer", 3), Var("inner", 4)
>>> index = outer * 4 + inner
>>> extremes(index, index < 10)
(0, 9)
>>> [value_at(index, counterexample(TRUE, [index < 11])), counterexample(inner < 2, [index < 10])]
[11, None]
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.arith.evaluate import evaluate_at
from workbench.arith.expr import FALSE, TRUE, ZERO, Call, Const, Expr, Var, all_of, call, conjuncts, find
from workbench.arith.fourier_motzkin import is_impossible
from workbench.arith.primitives import PRIMITIVES
from workbench.arith.simplify import bounds, linear, simplify

Point = dict[Var, int]
_CHUNK = 1 << 18
_SAMPLE = 1024
_FEW = 1 << 14  # points, which are sooner tried than reasoned about


@lru_cache(1 << 16)
def is_static(expr: Expr) -> bool:
    """Whether it is integer arithmetic on loop variables alone, so that it can be reasoned about here."""
    if isinstance(expr, Call):
        is_known = expr.function in PRIMITIVES and PRIMITIVES[expr.function].numpy is not None
        return is_known and all(map(is_static, expr.args)) and not _may_wrap(expr)
    return isinstance(expr, Var | Const) and expr.dtype in ("int64", "bool")


def simplified_if_static(expr: Expr) -> Expr:
    """The expression simplified, unless it holds data or may wrap."""
    return simplify(expr) if is_static(expr) else expr


def _may_wrap(expr: Expr) -> bool:
    """As a hash of an index does. The simplifier's integers never wrap, so it must leave this alone."""
    return expr.dtype == "int64" and any(2**63 <= abs(end) < math.inf for end in bounds(expr))


def unproven(premise: Expr, goals: Iterable[Expr]) -> list[Expr]:
    """The goals that the simplifier cannot derive from the premise."""
    premise = simplify(premise)
    if premise == FALSE:
        return []
    parts = dict.fromkeys(part for goal in goals for part in _parts(goal))
    return [FALSE] if FALSE in parts else [part for part in parts if not _follows(part, premise)]


@lru_cache(1 << 14)
def _parts(goal: Expr) -> tuple[Expr, ...]:
    return tuple(part for each in conjuncts(goal) for part in conjuncts(simplify(each)))


@lru_cache(1 << 14)
def _follows(goal: Expr, premise: Expr) -> bool:
    """Whether the premise says the same, or sets a lower limit on the same sum."""
    alike = (fact for fact in _parts(premise) if fact == goal or fact.children[:1] == goal.children[:1])
    return any(simplify(all_of([fact, goal])) == fact for fact in alike)


def counterexample(premise: Expr, goals: Iterable[Expr]) -> Point | None:
    """Values of the variables at which the premise holds and a goal does not. None is a proof."""
    claims = [(_bearing_on(goal, simplify(premise)), goal) for goal in unproven(premise, goals)]
    # A false claim is nearly always false at a random point, and a large space is slow to go through.
    attempts = (attempt(*claim) for attempt in (_by_sampling, _by_reasoning) for claim in claims)
    return next((dict(found) for found in attempts if found is not None), None)


def witness(premise: Expr, goals: Iterable[Expr]) -> Point:
    """A counterexample to show: it also satisfies the parts of the premise that no goal depends on.

    Under the premise `i >= 64`, the goal `j == 0` fails at {j: 1}, and the witness is {i: 64, j: 1}.
    """
    point, premise = counterexample(premise, goals) or {}, simplify(premise)
    for part in _parts(premise):
        if variables_of(part).isdisjoint(point):
            group = _bearing_on(part, premise)
            point |= _by_sampling(group, FALSE) or _by_reasoning(group, FALSE) or {}
    return point


@lru_cache(1 << 12)
def _by_sampling(premise: Expr, goal: Expr) -> Point | None:
    return _first_failure(premise, goal, _some_points(find(Var, goal, premise)))


@lru_cache(1 << 12)
def _by_reasoning(premise: Expr, goal: Expr) -> Point | None:
    variables = find(Var, goal, premise)
    if volume(variables) <= _FEW or is_impossible([call("not", goal), premise]):
        return None
    failures = (_first_failure(premise, goal, values) for values in all_points(variables))
    return next((found for found in failures if found is not None), None)


def extremes(expr: Expr, premise: Expr) -> tuple[float, float]:
    """The least and greatest values where the premise holds, or wider limits. Reversed if it never does."""
    expr, premise = simplify(expr), simplify(premise)
    return (math.inf, -math.inf) if premise == FALSE else _extremes(expr, _bearing_on(expr, premise))


@lru_cache(1 << 12)
def _extremes(expr: Expr, premise: Expr) -> tuple[float, float]:
    variables, (low, high) = find(Var, expr, premise), bounds(expr)
    if premise == TRUE and all(isinstance(atom, Var) for atom in linear(expr).terms):
        return low, high
    least, greatest = _sampled(expr, premise)
    if volume(variables) <= _FEW:
        return least, greatest
    if least > greatest:
        return (least, greatest) if is_impossible([premise]) else (low, high)
    return -_ceiling(-expr, premise, -int(least), -low), _ceiling(expr, premise, int(greatest), high)


def sampled_extremes(expr: Expr, premise: Expr) -> tuple[float, float]:
    """A quick guess at `extremes`, which is never wider."""
    expr = simplify(expr)
    return _sampled(expr, _bearing_on(expr, simplify(premise)))


@lru_cache(1 << 12)
def _sampled(expr: Expr, premise: Expr) -> tuple[float, float]:
    points = _some_points(find(Var, expr, premise))
    values, holds = np.broadcast_arrays(evaluate_at(expr, points), evaluate_at(premise, points))
    return (int(values[holds].min()), int(values[holds].max())) if holds.any() else (math.inf, -math.inf)


@lru_cache(1 << 12)
def is_never(condition: Expr) -> bool:
    """Whether the condition holds nowhere. True is a proof, and False says nothing."""
    condition = simplify(condition)
    groups = dict.fromkeys(_bearing_on(part, condition) for part in conjuncts(condition))
    return condition == FALSE or any(low > high for low, high in (_extremes(ZERO, x) for x in groups))


def _ceiling(expr: Expr, premise: Expr, reached: int, limit: float) -> float:
    """The lowest limit that can be proved, from a value that is `reached` up to one that is known."""
    step = 1
    while reached < limit and step < 1 << 40:
        guess = reached + step - 1
        if guess >= limit:
            step = max(step // 4, 1)
        elif is_impossible([expr > guess, premise]):
            limit, step = guess, 1
        else:
            reached, step = guess + 1, step * 4
    return limit


def volume(variables: Iterable[Var]) -> int:
    """The number of points in the loops of these variables."""
    return math.prod(var.extent for var in variables)


def value_at(expr: Expr, point: Point) -> int:
    """The value of the expression at a point. A variable that the point lacks is 0."""
    return int(evaluate_at(expr, {var: np.int64(point.get(var, 0)) for var in find(Var, expr)}))


@lru_cache(1 << 14)
def _bearing_on(goal: Expr, premise: Expr) -> Expr:
    """The part of the premise that is tied to the goal's variables, directly or through others."""
    variables, kept, rest = set(variables_of(goal)), list[Expr](), _parts(premise)
    while more := [p for p in rest if p not in kept and not variables.isdisjoint(variables_of(p))]:
        kept += more
        variables.update(*map(variables_of, more))
    return all_of(kept)


@lru_cache(1 << 14)
def variables_of(expr: Expr) -> frozenset[Var]:
    """The loop variables that an expression uses."""
    return (
        frozenset([expr]) if isinstance(expr, Var) else frozenset().union(*map(variables_of, expr.children))
    )


def _some_points(variables: Sequence[Var]) -> dict[Expr, Any]:
    """All of a few. Of many, random ones with the ends of each loop favoured, since claims fail there."""
    if volume(variables) <= _FEW:
        return next(all_points(variables))
    draws = np.random.default_rng(0).random((len(variables), _SAMPLE)) * 2 - 0.5
    return {
        var: np.clip((draw * var.extent).astype(np.int64), 0, var.extent - 1)
        for var, draw in zip(variables, draws, strict=True)
    }


def all_points(variables: Sequence[Var]) -> Iterator[dict[Expr, Any]]:
    """Every point of the loops, in chunks that each hold an array of values for each variable."""
    shape = [var.extent for var in variables] or [1]
    total = math.prod(shape)
    for start in range(0, total, _CHUNK):
        columns = np.unravel_index(np.arange(start, min(start + _CHUNK, total)), shape)
        yield dict(zip(variables, columns, strict=False))


def _first_failure(premise: Expr, goal: Expr, values: dict[Expr, Any]) -> Point | None:
    variables = [var for var in values if isinstance(var, Var)]
    failures: NDArray[np.intp] = np.flatnonzero(evaluate_at(premise, values) & ~evaluate_at(goal, values))
    return {var: int(values[var][failures[0]]) for var in variables} if failures.size else None
