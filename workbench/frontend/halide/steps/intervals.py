"""Halide's coordinates as the core's 64-bit indices, and the intervals of its leaves and types."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Self

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.expr import COMPARISONS, ONE, ZERO, Call, Const, Expr, call, cast
from workbench.arith.interval import Interval, Intervals
from workbench.arith.primitives import PRIMITIVES, UNBOUNDED, Bounds, hull
from workbench.arith.simplify import simplify
from workbench.frontend.halide.arithmetic import UNWRAPPED
from workbench.frontend.halide.language import Access, Measure, Param, Promise, RVar, Var, is_small, is_static
from workbench.frontend.interp.values import too_large

Held = Interval | Callable[[Sequence[Expr]], Expr]  # anywhere, or as a formula at given coordinates

_ON_INDICES = {"add", "sub", "mul", "neg", "abs", "floordiv", "ceildiv", "mod", "div", "fmod", "min", "max"}
_LARGEST = 2**30  # a limit that is further out than this is as good as none
_RISING = ("floor", "ceil", "trunc", "round", "sqrt")


def require_small(interval: Interval) -> Interval:
    if not all(is_small(end) for end in interval if end):
        raise too_large(
            "The inferred bounds of this stage are too complex. "
            "Pass the output's sizes to wb.paste as numbers."
        )
    return interval


def _near(low: float, high: float) -> Interval:
    low, high = low if abs(low) < _LARGEST else -math.inf, high if abs(high) < _LARGEST else math.inf
    return Interval.between(low, high)


def _uncast(value: Expr) -> Expr:
    return value.args[0] if isinstance(value, Call) and value.function == "cast" else value


class FuncIntervals(Intervals):
    """`scope` has the interval of each Var, and `held` what each value of each stage may be."""

    exact_types = UNWRAPPED

    def __init__(self, scope: Mapping[Expr, Interval], held: Mapping[object, Held]) -> None:
        super().__init__(scope)
        self._held = held

    def of_type(self, dtype: DType) -> Interval:
        return _near(*dtype.limits)

    def of_leaf(self, leaf: Expr) -> Interval:
        match leaf:
            case Access():
                held = self._held.get((leaf.source, leaf.component), Interval())
                return held if isinstance(held, Interval) else self.of(held(leaf.args))
            case Promise((value, low, high)):
                return self.of(value).intersection(Interval(self.of(low).low, self.of(high).high))
            case Const(number) if number >= 2**63:
                return Interval()
        return super().of_leaf(leaf)

    def of_call(self, expr: Call) -> Interval:
        match expr:
            case Call("cast", (x,)) if x.dtype.is_float and expr.dtype.is_integer:
                return _near(*self._numbers(x, {}))
            case Call("sub", sides):
                match list(map(_uncast, sides)):
                    case [Call("max", (a, b)), Call("min", others)] if others == (a, b):  # absd
                        return Interval(ZERO, self.of(a).minus(self.of(b)).magnitude)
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


class Widener:
    """Halide's coordinates are int32. Indices and tests on them go to int64, for the simplifier."""

    def __init__(self, resolve: Callable[[Measure | Param], Expr]) -> None:
        self._resolve = resolve
        self.value = cache(self._value)
        self.index = cache(self._index)

    def _value(self, expr: Expr) -> Expr:
        match expr:
            case Var() | RVar() | Measure():
                return cast(self.index(expr), expr.dtype)
            case Param():
                return cast(self._resolve(expr), expr.dtype)
            case Access():
                return expr.with_children(tuple(map(self.index, expr.args)))
            case Call(function, (a, b)) if (
                function in COMPARISONS and a.dtype in UNWRAPPED and is_static(expr)
            ):
                return call(function, self.index(a), self.index(b))
        return expr.with_children(tuple(map(self.value, expr.children)))

    def _index(self, expr: Expr) -> Expr:
        match expr:
            case Var() | RVar():
                return replace(expr, dtype=DType.INT64)
            case Measure() | Param():
                return cast(self._resolve(expr), DType.INT64)
            case Promise() if expr.dtype in UNWRAPPED:
                return Promise(tuple(map(self.index, expr.args)), DType.INT64)
            case Call() if expr.dtype in UNWRAPPED:
                return self._arithmetic(expr)
        return cast(self.value(expr), DType.INT64)

    def _arithmetic(self, expr: Call) -> Expr:
        match expr.function, expr.args:
            case function, args if function in _ON_INDICES:
                return call(function, *map(self.index, args))
            case "where", (test, chosen, other):
                return call("where", self.value(test), self.index(chosen), self.index(other))
            case "cast", (Call("cast", (Call("abs", (x,), DType.INT32),), DType.UINT32),):
                return call("max", self.index(x), -self.index(x))
            case "cast", (x,) if x.dtype is DType.INT32 or (isinstance(x, Param) and x.dtype is DType.INT64):
                return self.index(x)
        return cast(self.value(expr), DType.INT64)
