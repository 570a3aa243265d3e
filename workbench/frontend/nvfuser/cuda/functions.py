"""The scalar functions of CUDA and of nvFuser's runtime, as formulas."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from workbench.arith.dtypes import DType
from workbench.arith.expr import FLOAT_FUNCTIONS, Const, Expr, call, cast
from workbench.frontend.nvfuser.cuda.values import INDEX, promoted

CONSTANTS: Mapping[str, Expr] = {
    **dict.fromkeys(("POS_INFINITY", "INFINITY"), Const(math.inf, DType.FLOAT32)),
    "NEG_INFINITY": Const(-math.inf, DType.FLOAT32),
    "NAN": Const(math.nan, DType.FLOAT32),
    "nvfuser_zero": Const(0),
}
_CAST = re.compile(r"__(?:to_|(?:float|double|half|bfloat|int|bool)2)(\w+)")
_CAST_TYPES = {dtype.value: dtype for dtype in DType} | {
    **{"half": DType.FLOAT16, "bfloat": DType.BFLOAT16, "float": DType.FLOAT32, "double": DType.FLOAT64},
    **{"index": INDEX, "int": DType.INT64, "uint": DType.UINT64},
}


def _sigmoid(x: Expr) -> Expr:
    return 1 / (1 + call("exp", -x))


def _lerp(start: Expr, end: Expr, weight: Expr) -> Expr:
    return call("where", weight < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight))


def _pow(base: Expr, exponent: Expr) -> Expr:
    if base.dtype.is_float:
        return call("pow", base, exponent)
    # Squaring, since a power in floats would round. A negative power is 0 unless the base is 1 or -1.
    result, square, count = call("where", call("eq", exponent % 2, 1), base, 1), base, call("abs", exponent)
    for bit in range(1, 7):
        square = square * square
        result = result * call("where", call("eq", count // (1 << bit) % 2, 1), square, 1)
    return call("where", call("and", exponent < 0, call("ne", call("abs", base), 1)), 0, result)


def _without_nan(function: str, a: Expr, b: Expr) -> Expr:
    return call("where", call("ne", a, a), b, call("where", call("ne", b, b), a, call(function, a, b)))


def _is_infinite(x: Expr) -> Expr:
    return call("eq", call("abs", x), math.inf)


# Each has its arity. The arguments have one type by then.
_ON_FLOATS: Mapping[str, tuple[int, Callable[..., Expr]]] = {
    **{name: (1, partial(call, name)) for name in FLOAT_FUNCTIONS},
    **dict.fromkeys(("nearbyint", "rint"), (1, partial(call, "round"))),
    "atan2": (2, partial(call, "atan2")),
    "rsqrt": (1, lambda x: 1 / call("sqrt", x)),
    "reciprocal": (1, lambda x: 1 / x),
    "sigmoid": (1, _sigmoid),
    "silu": (1, lambda x: x * _sigmoid(x)),
    "frac": (1, lambda x: x - call("trunc", x)),
    "lerp": (3, _lerp),
    "signbit": (1, lambda x: call("or", x < 0, 1 / x < 0)),
    "isnan": (1, lambda x: call("ne", x, x)),
    "isinf": (1, _is_infinite),
    "isfinite": (1, lambda x: call("abs", x) < math.inf),
    "isposinf": (1, lambda x: call("eq", x, math.inf)),
    "isneginf": (1, lambda x: call("eq", x, -math.inf)),
    "isreal": (1, lambda x: Const(True, DType.BOOL)),
}
_ON_NUMBERS: Mapping[str, tuple[int, Callable[..., Expr]]] = {
    **dict.fromkeys(("abs", "fabs"), (1, partial(call, "abs"))),
    # Releases differ on whether `fmax` keeps a NaN. It drops one only where no output shows that.
    **dict.fromkeys(("max", "fmax"), (2, partial(call, "max"))),
    **dict.fromkeys(("min", "fmin"), (2, partial(call, "min"))),
    "fmod": (2, partial(call, "fmod")),
    "remainder": (2, partial(call, "mod")),
    "pow": (2, _pow),
    "ceilDiv": (2, lambda a, b: (a + b - 1) / b),
    "alignBufferSize": (2, lambda size, unit: (size + unit - 1) / unit * unit),
    "relu": (1, lambda x: call("where", x <= 0, 0, x)),
    "clamp": (3, lambda x, low, high: call("min", call("max", x, low), high)),
    "threshold": (3, lambda x, limit, other: call("where", x <= limit, other, x)),
}
_KEEP_THEIR_TYPE = ("clamp", "threshold", "lerp")


def scalar_function(name: str, count: int) -> Callable[[Sequence[Expr]], Expr] | None:
    """The function of `count` arguments that has this name, if there is one.

    >>> from workbench.arith.printer import format_expr
    >>> from workbench.arith.expr import Symbol
    >>> format_expr(scalar_function("rsqrtf", 1)([Symbol("x", DType.FLOAT32)]))
    '1.0 / sqrt(x)'
    """
    if (found := _CAST.fullmatch(name)) and found[1] in _CAST_TYPES and count == 1:
        return lambda args: cast(args[0], _CAST_TYPES[found[1]])
    if name == "where" and count == 3:
        return lambda args: select(*args)
    if name in ("fmaxf", "fminf") and count == 2:
        return lambda args: _without_nan(name[1:4], *(cast(x, DType.FLOAT32) for x in args))
    known = {**_ON_FLOATS, **_ON_NUMBERS}
    stem = name if name in known else name.removeprefix("__").removesuffix("f")
    if stem not in known or known[stem][0] != count:
        return None

    def apply(args: Sequence[Expr]) -> Expr:
        operands = promoted(*args)
        if stem != name or (stem in _ON_FLOATS and not operands[0].dtype.is_float):
            operands = [cast(x, DType.FLOAT32 if stem != name else DType.FLOAT64) for x in args]
        result = known[stem][1](*operands)
        return cast(result, args[0].dtype) if stem in _KEEP_THEIR_TYPE else result

    return apply


def select(condition: Expr, a: Expr, b: Expr) -> Expr:
    return call("where", cast(condition, DType.BOOL), *((a, b) if a.dtype == b.dtype else promoted(a, b)))
