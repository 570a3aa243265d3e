"""Arithmetic on extents. Constants fold, but symbolic ones keep the shape that transforms gave them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

from workbench.arith.dtypes import DType
from workbench.arith.expr import Call, Const, Expr, Number, Symbol, as_int, call, walk

_INTEGER_FUNCTIONS: Mapping[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "min": min,
    "max": max,
    "fmod": lambda a, b: a - _INTEGER_FUNCTIONS["div"](a, b) * b if b else 0,
    "cast": int,
    "abs": abs,
    "floordiv": lambda a, b: a // b if b else 0,
    "ceildiv": lambda a, b: -(-a // b) if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "div": lambda a, b: (abs(a) // abs(b)) * (1 if (a < 0) == (b < 0) else -1) if b else 0,
}


def fold(function: str, a: Expr, b: Expr) -> Expr:
    """`call`, computed at once where both sides are constants."""
    x, y = as_int(a), as_int(b)
    if x is not None and y is not None:
        return Const(_INTEGER_FUNCTIONS[function](x, y))
    return a if y == 0 and function in ("add", "sub") else call(function, a, b)


def is_extent(expr: Expr) -> bool:
    """Whether `evaluate` can compute it from the values of its symbols."""
    wide = (DType.INT32, DType.INT64)  # arithmetic in the narrow and unsigned types wraps
    return expr.dtype in wide and all(
        part.function in _INTEGER_FUNCTIONS and part.dtype in wide
        if isinstance(part, Call)
        else isinstance(part, Const | Symbol) and part.dtype.is_integer
        for part in walk(expr)
    )


def evaluate(extent: Expr, sizes: Mapping[str, Number]) -> int | None:
    """The value of an integer expression, or None if it needs a symbol that `sizes` lacks."""
    if isinstance(extent, Symbol):
        return int(sizes[extent.name]) if extent.name in sizes else None
    if isinstance(extent, Call) and extent.function in _INTEGER_FUNCTIONS:
        args = [evaluate(arg, sizes) for arg in extent.args]
        return None if None in args else _INTEGER_FUNCTIONS[extent.function](*args)
    return as_int(extent)
