"""Proving facts about indices: by the simplifier where it can, else by trying every case."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.ir.scalars import FALSE, Call, Const, Expr, Var, all_of, conjuncts, find
from workbench.ir.simplify import bounds, simplify

Point = dict[Var, int]
_CHUNK = 1 << 18
_SAMPLE = 512

_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "floordiv": np.floor_divide,
    "ceildiv": lambda a, b: -np.floor_divide(-a, b),
    "div": lambda a, b: np.floor_divide(a - np.fmod(a, b), b),
    "mod": np.mod,
    "fmod": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "not": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "where": np.where,
}


@lru_cache(1 << 16)
def is_static(expr: Expr) -> bool:
    """Whether it is integer arithmetic on loop variables alone, so that it can be reasoned about here."""
    if isinstance(expr, Call):
        return expr.function in _FUNCTIONS and all(map(is_static, expr.args)) and not _may_wrap(expr)
    return isinstance(expr, Var | Const) and expr.dtype in ("int64", "bool")


def simplified_if_static(expr: Expr) -> Expr:
    return simplify(expr) if is_static(expr) else expr


def _may_wrap(expr: Expr) -> bool:
    """As a hash of an index does. The simplifier's integers never wrap, so it must leave this alone."""
    return expr.dtype == "int64" and any(2**63 <= abs(end) < math.inf for end in bounds(expr))


def unproven(premise: Expr, goals: Iterable[Expr]) -> list[Expr]:
    """The goals that the simplifier cannot derive from the premise."""
    premise = simplify(premise)
    if premise == FALSE:
        return []
    return [
        goal for goal in conjuncts(simplify(all_of(goals))) if simplify(all_of([premise, goal])) != premise
    ]


def counterexample(premise: Expr, goals: Iterable[Expr]) -> Point | None:
    """Values of the variables at which the premise holds and a goal does not. None is a proof."""
    open_goals = unproven(premise, goals)
    problems = [_bearing_on(goal, conjuncts(simplify(premise))) for goal in open_goals]
    # A false claim is nearly always false at a random point, and a large space is slow to go through.
    for points in (_random_points, all_points):
        for goal, (variables, premises) in zip(open_goals, problems, strict=True):
            for values in points(variables):
                if (found := _first_failure(all_of(premises), goal, values)) is not None:
                    return found
    return None


def value_at(expr: Expr, point: Point) -> int:
    return int(evaluate_at(expr, {var: np.int64(point.get(var, 0)) for var in find(Var, expr)}))


def _bearing_on(goal: Expr, premises: Sequence[Expr]) -> tuple[list[Var], list[Expr]]:
    """The variables and premises that are tied to the goal, directly or through each other."""
    variables, kept = find(Var, goal), list[Expr]()
    while more := [p for p in premises if p not in kept and not set(variables).isdisjoint(find(Var, p))]:
        kept += more
        variables = find(Var, goal, *kept)
    return variables, kept


def _random_points(variables: Sequence[Var]) -> Iterator[dict[Expr, Any]]:
    if math.prod(var.extent for var in variables) > _CHUNK:
        rng = np.random.default_rng(0)
        yield {var: rng.integers(var.extent, size=_SAMPLE) for var in variables}


def all_points(variables: Sequence[Var]) -> Iterator[dict[Expr, Any]]:
    shape = [var.extent for var in variables] or [1]
    total = math.prod(shape)
    for start in range(0, total, _CHUNK):
        columns = np.unravel_index(np.arange(start, min(start + _CHUNK, total)), shape)
        yield dict(zip(variables, columns, strict=False))


def _first_failure(premise: Expr, goal: Expr, values: dict[Expr, Any]) -> Point | None:
    variables = [var for var in values if isinstance(var, Var)]
    failures: NDArray[np.intp] = np.flatnonzero(evaluate_at(premise, values) & ~evaluate_at(goal, values))
    return {var: int(values[var][failures[0]]) for var in variables} if failures.size else None


def evaluate_at(expr: Expr, values: dict[Expr, Any]) -> Any:
    if isinstance(expr, Const):
        return np.asarray(expr.value)
    if expr not in values:
        assert isinstance(expr, Call)
        with np.errstate(divide="ignore"):
            values[expr] = _FUNCTIONS[expr.function](*(evaluate_at(arg, values) for arg in expr.args))
    return values[expr]
