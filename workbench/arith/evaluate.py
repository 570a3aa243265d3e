"""The values of integer expressions: of extents at given sizes, and of indices at many points at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from workbench.arith.dtypes import DType, converted
from workbench.arith.expr import Call, Const, Expr, Number, Symbol, as_int, call, walk
from workbench.arith.primitives import PRIMITIVES

_Table = Mapping[str, Callable[..., Any]]
_FOLDS = {name: primitive.fold for name, primitive in PRIMITIVES.items() if primitive.fold}
_ON_ARRAYS = {name: primitive.numpy for name, primitive in PRIMITIVES.items() if primitive.numpy}


def fold(function: str, a: Expr, b: Expr) -> Expr:
    """Apply a primitive to two extents. Constants fold, and a symbolic extent keeps the form it is given."""
    x, y = as_int(a), as_int(b)
    if x is not None and y is not None:
        return Const(_FOLDS[function](x, y))
    return a if y == 0 and function in ("add", "sub") else call(function, a, b)


def fold_all(function: Literal["add", "mul"], extents: Iterable[Expr]) -> Expr:
    """The sum or the product of any number of extents."""
    return reduce(partial(fold, function), list(extents) or [Const(int(function == "mul"))])


def is_extent(expr: Expr) -> bool:
    """Whether `evaluate` can compute it from the values of its symbols."""
    wide = (DType.INT32, DType.INT64)  # arithmetic in the narrow and unsigned types wraps
    return expr.dtype in wide and all(
        part.function in _FOLDS and part.dtype in wide
        if isinstance(part, Call)
        else isinstance(part, Const | Symbol) and part.dtype.is_integer
        for part in walk(expr)
    )


def evaluate(extent: Expr, sizes: Mapping[str, Number]) -> int | None:
    """The value of an integer expression, or None if it needs a symbol that `sizes` lacks.

    >>> rows = call("ceildiv", Symbol("M") * Symbol("N"), 128)
    >>> evaluate(rows, {"M": 13, "N": 70}), evaluate(rows, {"M": 13})
    (8, None)
    """

    def leaf(expr: Expr) -> int | None:
        return int(sizes[expr.name]) if isinstance(expr, Symbol) and expr.name in sizes else as_int(expr)

    value: int | None = _evaluate(extent, _FOLDS, leaf, {})
    return value


def evaluate_at(index: Expr, values: dict[Expr, Any]) -> Any:
    """The values of an index or a predicate, given an array for each variable. `values` gains its parts."""
    with np.errstate(divide="ignore"):
        return _evaluate(index, _ON_ARRAYS, lambda constant: np.asarray(constant.value), values)


def holds(condition: Expr, sizes: Mapping[str, Number]) -> bool:
    """Whether a condition is true at these sizes. Unlike an index, it may compute with floats.

    >>> from workbench.arith.expr import cast
    >>> holds(call("lt", 1.0, call("div", cast(Symbol("N"), DType.FLOAT64), 2.0)), {"N": 3})
    True
    """
    table, done = {name: f for name, f in _ON_ARRAYS.items() if name != "div"}, dict[Expr, Any]()

    def typed(expr: Any) -> Any:
        """The value of a leaf, or of a primitive whose meaning depends on its type."""
        if not isinstance(expr, Call):
            return np.asarray(sizes[expr.name] if isinstance(expr, Symbol) else expr.value, expr.dtype.numpy)
        operands = [_evaluate(arg, table, typed, done) for arg in expr.args]
        if expr.function == "cast":
            return converted(np.asarray(operands[0]), expr.dtype)
        return (np.divide if expr.dtype.is_float else _ON_ARRAYS[expr.function])(*operands)

    with np.errstate(all="ignore"):
        return bool(_evaluate(condition, table, typed, done))


def is_condition(expr: Expr) -> bool:
    """Whether `holds` can decide it."""
    return expr.dtype is DType.BOOL and all(
        part.function in ("cast", *_ON_ARRAYS) if isinstance(part, Call) else isinstance(part, Const | Symbol)
        for part in walk(expr)
    )


def _evaluate(expr: Expr, table: _Table, leaf: Callable[[Any], Any], done: dict[Expr, Any]) -> Any:
    """A part that is used several times is computed once, so the time is linear in the distinct parts."""
    if isinstance(expr, Const):
        return leaf(expr)
    if expr not in done:
        if isinstance(expr, Call) and expr.function in table:
            args = [_evaluate(arg, table, leaf, done) for arg in expr.args]
            done[expr] = None if any(arg is None for arg in args) else table[expr.function](*args)
        else:
            done[expr] = leaf(expr)
    return done[expr]
