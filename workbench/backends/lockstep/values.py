"""The values of an expression in many threads at once, and which of them are undefined."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from workbench.arith.dtypes import converted
from workbench.arith.expr import Call, Const, Expr, Symbol, Var
from workbench.arith.primitives import PRIMITIVES
from workbench.lower.kernel_ir import Cell

Mask = Any  # a bool for each thread, or None for all of them


class Value(NamedTuple):
    """Each part is one number for all the threads, or an array with one for each.

    `taint` is None if the value is defined everywhere. Elsewhere it numbers the read of nothing that the
    value comes from, or is 0.
    """

    data: Any
    taint: Any = None


def narrowed(mask: Mask, condition: Any) -> Mask:
    return condition if mask is None else mask & condition


def chosen(condition: Any, a: Value, b: Value) -> Value:
    data = np.where(condition, a.data, b.data)
    if a.taint is None and b.taint is None:
        return Value(data)
    taint = np.where(condition, *(np.int32(0) if x.taint is None else x.taint for x in (a, b)))
    return Value(data, taint if taint.any() else None)


def _tainted(data: Any, *sources: Value) -> Value:
    taints = [source.taint for source in sources if source.taint is not None]
    return Value(data, reduce(np.maximum, taints) if taints else None)


def _elementwise(function: Callable[[float], float]) -> Callable[[Any], Any]:
    return lambda x: np.asarray(np.frompyfunc(function, 1, 1)(x), x.dtype)


def _divide(a: Any, b: Any) -> Any:
    if a.dtype.kind == "f":
        return a / b
    return a // b if a.min() >= 0 and b.min() >= 0 else (a - np.fmod(a, b)) // b


_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **{name: primitive.numpy for name, primitive in PRIMITIVES.items() if primitive.numpy},
    "div": _divide,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "erf": _elementwise(math.erf),
    "erfc": _elementwise(math.erfc),
}


class Evaluator:
    """`named` has the variables. `load` reads a cell for the threads of a mask."""

    def __init__(self, named: dict[str, Value], load: Callable[[Cell, Mask], Value]) -> None:
        self.named, self._load = named, load

    def __call__(self, expr: Expr, mask: Mask) -> Value:
        if isinstance(expr, Cell):
            return self._load(expr, mask)
        if isinstance(expr, Const):
            return Value(expr.dtype.numpy.type(expr.value))
        if isinstance(expr, Var | Symbol):
            return self.named[expr.name]
        assert isinstance(expr, Call)
        if expr.function == "where":
            return self._where(expr, mask)
        args = [self(arg, mask) for arg in expr.args]
        if expr.function == "cast":
            return Value(converted(args[0].data, expr.dtype)[()], args[0].taint)
        return _tainted(_FUNCTIONS[expr.function](*(arg.data for arg in args)), *args)

    def _where(self, expr: Call, mask: Mask) -> Value:
        """Each side is read only by the threads that pick it."""
        condition = self(expr.args[0], mask)
        picks = condition.data
        if picks.all() or not picks.any():
            value = self(expr.args[1 if picks.all() else 2], mask)
        else:
            a, b = self(expr.args[1], narrowed(mask, picks)), self(expr.args[2], narrowed(mask, ~picks))
            value = chosen(picks, a, b)
        return _tainted(value.data, value, condition)
