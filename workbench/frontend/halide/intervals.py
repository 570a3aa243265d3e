"""The intervals of Halide's expressions: its leaves and types, and the floats that an index is cast from."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import islice, product
from typing import Self

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.expr import COMPARISONS, ONE, ZERO, Call, Const, Expr, call
from workbench.arith.interval import Interval, Intervals
from workbench.arith.primitives import PRIMITIVES, UNBOUNDED, Bounds, hull
from workbench.arith.simplify import simplify
from workbench.diagnostics import Kind, refusal
from workbench.frontend.halide.language import Access, Promise, RVar, Var

MOST_TERMS = 600
_LARGEST = 2**30  # a limit that is further out than this is as good as none
_RISING = ("floor", "ceil", "trunc", "round", "sqrt")


def is_small(expr: Expr, most: int = MOST_TERMS) -> bool:
    """Shared parts count each time."""
    pending = [expr]
    for part in islice(pending, most):
        pending += part.children
    return len(pending) <= most


def require_small(interval: Interval) -> Interval:
    if not all(is_small(end) for end in interval if end):
        message = "The bounds of this stage grow too intricate. Give the output's sizes to paste as numbers."
        raise refusal(Kind.TOO_LARGE, message)
    return interval


def _near(low: float, high: float) -> Interval:
    return Interval.between(
        low if abs(low) < _LARGEST else -math.inf, high if abs(high) < _LARGEST else math.inf
    )


def _absd_operands(difference: Call) -> tuple[Expr, ...]:
    """The operands of `absd`, if it is one."""
    match [
        side.args[0] if isinstance(side, Call) and side.function == "cast" else side
        for side in difference.args
    ]:
        case [Call("max", ends), Call("min", others)] if ends == others:
            return ends
    return ()


class FuncIntervals(Intervals):
    """`scope` has the interval of each Var, and `held` the values that each stage may hold."""

    exact_types = (DType.INT32, DType.INT64)  # as in Halide, where their overflow is undefined

    def __init__(self, scope: Mapping[Expr, Interval], held: Mapping[object, Interval]) -> None:
        super().__init__(scope)
        self._held = held

    def of_type(self, dtype: DType) -> Interval:
        return _near(*dtype.limits)

    def of_leaf(self, leaf: Expr) -> Interval:
        match leaf:
            case Access():
                return self._held.get(leaf.source) or Interval()
            case Promise():
                promised = Interval(self.of(leaf.low).low, self.of(leaf.high).high)
                return self.of(leaf.value).intersection(promised)
            case Const(value) if value >= 2**63:
                return Interval()
            case Var() | RVar():
                return Interval()
        return super().of_leaf(leaf)

    def of_call(self, expr: Call) -> Interval:
        match expr:
            case Call("cast", (x,)) if x.dtype.is_float and expr.dtype.is_integer:
                return _near(*self._numbers(x, {}))
            case Call("sub") if ends := _absd_operands(expr):
                return Interval(ZERO, self.of(ends[0]).minus(self.of(ends[1])).magnitude)
            case Call("where", (test, chosen, other)):
                if is_small(test) and isinstance(known := simplify(test), Const):
                    return self.of(chosen if known.value else other)
                return require_small(self._chosen_by_size(expr) or super().of_call(expr))
        return require_small(super().of_call(expr))

    def assume(self, condition: Expr, holds: bool = True) -> Self | None:
        """Only a test of coordinates narrows a box. A test of data does not."""
        if isinstance(condition, Call) and condition.function in COMPARISONS:
            is_of_coordinates = condition.args[0].dtype is DType.INT64 and is_small(condition)
            return super().assume(condition, holds) if is_of_coordinates else self
        return super().assume(condition, holds)

    def _chosen_by_size(self, choice: Call) -> Interval | None:
        """A choice that only sizes decide. An extent cannot hold a `where`, so 0 or 1 weights the sides."""
        match choice.args[0]:
            case Call("lt" | "le" as function, (a, b)) if a.dtype.is_integer:
                lead = self.of(b).minus(self.of(a)).point
            case _:
                return None
        sides = [values.of(side) for values, side in self.branches(choice)] if lead else []
        if lead is None or len(sides) < 2:
            return None
        holds = call("max", call("min", lead + int(function == "le"), ONE), ZERO)
        return Interval(*(x and y and simplify(y + (x - y) * holds) for x, y in zip(*sides, strict=True)))

    def _numbers(self, expr: Expr, done: dict[Expr, Bounds]) -> Bounds:
        """Constant limits. Those of a float are rounded as its values are."""
        if expr not in done:
            if expr.dtype.is_float:
                with np.errstate(all="ignore"):
                    low, high = (float(expr.dtype.numpy.type(end)) for end in self._of_float(expr, done))
            else:
                low, high = self.of(expr).bounds
                low, high = low if low > -_LARGEST else -math.inf, high if high < _LARGEST else math.inf
            done[expr] = (low, high) if low <= high else UNBOUNDED
        return done[expr]

    def _of_float(self, expr: Expr, done: dict[Expr, Bounds]) -> Bounds:
        if not isinstance(expr, Call):
            return (expr.value, expr.value) if isinstance(expr, Const) else UNBOUNDED
        function, sides = expr.function, [self._numbers(arg, done) for arg in expr.args[-2:]]
        primitive = PRIMITIVES[function]
        if function in ("cast", "where"):
            return hull(sides)
        if function in _RISING and primitive.numpy:
            low, high = primitive.numpy(np.maximum(sides[0], 0) if function == "sqrt" else sides[0])
            return low, high
        if function in ("add", "sub", "mul", "min", "max", "abs"):
            return primitive.bounds(*sides)
        if function == "div" and not sides[1][0] <= 0 <= sides[1][1]:
            corners = np.array([a / b for a, b in product(*sides)])
            return corners.min(), corners.max()
        return (-1, 1) if function in ("sin", "cos", "tanh") else UNBOUNDED
