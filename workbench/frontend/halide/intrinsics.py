"""Halide's functions on expressions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, as_int, call
from workbench.frontend.halide import arithmetic, fixed_point
from workbench.frontend.halide.arithmetic import (
    apply,
    binary,
    bits,
    cast,
    constant,
    dtype_of,
    matched,
    select,
)
from workbench.frontend.halide.language import Promise, invalid

_LARGEST_POWER = 1024
_ON_FLOATS = (
    "sqrt exp log erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh floor ceil trunc round"
)
SHORT_TYPES = {
    f"{letter}{width}": dtype_of(code, width)
    for letter, code, widths in [
        ("i", "int", (8, 16, 32, 64)),
        ("u", "uint", (8, 16, 32, 64)),
        ("f", "float", (16, 32, 64)),
        ("bf", "bfloat", (16,)),
    ]
    for width in widths
}


def _floating(x: Expr) -> Expr:
    return x if x.dtype in (DType.FLOAT64, DType.FLOAT16) else cast(x, DType.FLOAT32)


def _on_floats(function: str, first: Expr, *others: Expr) -> Expr:
    first = _floating(first)
    return apply(function, first, *(cast(other, first.dtype) for other in others))


def _of_one(function: str) -> Callable[[Expr], Expr]:
    return lambda x: _on_floats(function, x)


def absolute(x: Expr) -> Expr:
    """That of a signed integer is unsigned."""
    if x.dtype.is_float:
        return apply("abs", x)
    return x if arithmetic.is_unsigned(x.dtype) else cast(call("abs", x), arithmetic.unsigned(x.dtype))


def _distance(a: Expr, b: Expr) -> Expr:
    a, b = matched(a, b)
    if a.dtype.is_float:
        return absolute(binary("-", a, b))
    low, high = (cast(binary(end, a, b), arithmetic.unsigned(a.dtype)) for end in ("min", "max"))
    return binary("-", high, low)


def power(x: Expr, y: Expr) -> Expr:
    exponent = as_int(y)
    if exponent is None or y.dtype.is_unsigned:
        return _on_floats("pow", x, y)
    if abs(exponent) > _LARGEST_POWER:
        raise invalid(f"The exponent {exponent} is too large. Give it as a float.")
    if exponent < 0:
        return binary("/", 1, power(x, constant(-exponent, y.dtype)))
    if exponent < 2:
        return x if exponent else constant(1, x.dtype)
    half = power(x, constant(exponent // 2, y.dtype))
    square = binary("*", half, half)
    return binary("*", square, x) if exponent % 2 else square


def _fast_power(x: Expr, y: Expr) -> Expr:
    if arithmetic.is_signed_constant(y):
        return power(x, y)
    x = cast(x, DType.FLOAT32)
    return select(binary("==", x, 0), 0, _on_floats("pow", x, y))


def _fast(function: str, x: Expr) -> Expr:
    """Halide's approximations have float32 coefficients, so a narrower argument is promoted."""
    return _on_floats(function, matched(x, 1.0)[0])


def _select(condition: Expr, chosen: Expr, *rest: Expr) -> Expr:
    if len(rest) % 2 == 0:
        raise invalid("select takes pairs of a condition and a value, then one last value.")
    cases, value = [condition, chosen, *rest[:-1]], rest[-1]
    for at in reversed(range(0, len(cases), 2)):
        value = select(cases[at], cases[at + 1], value)
    return value


def _mux(index: Expr, first: Expr, *others: Expr) -> Expr:
    """An index out of range picks the last."""
    *values, result = first, *others
    for at in reversed(range(len(values))):
        result = select(binary("==", index, at), values[at], result)
    return result


def _lerp(zero: Expr, one: Expr, weight: Expr) -> Expr:
    zero = cast(zero, one.dtype) if arithmetic.is_signed_constant(zero) else zero
    one = cast(one, zero.dtype) if arithmetic.is_signed_constant(one) else one
    dtype = zero.dtype
    if dtype is not one.dtype or not (weight.dtype.is_float or weight.dtype.is_unsigned):
        raise invalid("lerp takes two values of one type, and a float or unsigned weight. Cast them.")
    if dtype.is_float:
        if not weight.dtype.is_float:  # the largest weight stands for 1, and may be too large for a float16
            weight = binary("/", weight, constant(weight.dtype.limits[1], dtype.arithmetic))
        share = cast(weight, dtype)
        return binary("+", binary("*", zero, binary("-", 1, share)), binary("*", one, share))
    if bits(dtype) not in (8, 16, 32):
        raise invalid(f"lerp does not take a {dtype}. Cast it.")
    return fixed_point.lerp(zero, one, weight)


def _toward_zero(function: str, a: Expr, b: Expr) -> Expr:
    return apply(function, *fixed_point.matched_integers(a, b))


def _promise(x: Expr, low: Expr, high: Expr) -> Expr:
    return Promise(x, arithmetic.limit_for(x, low), arithmetic.limit_for(x, high), x.dtype)


def _is_nan(x: Expr) -> Expr:
    return binary("!=", x, x)


def _first(x: Expr, *others: Expr) -> Expr:
    return x


def _cast_to(dtype: DType) -> Callable[[Expr], Expr]:
    return lambda x: cast(x, dtype)


INTRINSICS: dict[str, Callable[..., Any]] = {
    **{name: _of_one(name) for name in _ON_FLOATS.split()},
    **{f"fast_{name}": partial(_fast, name) for name in ("exp", "log", "sin", "cos")},
    **{name: _cast_to(dtype) for name, dtype in SHORT_TYPES.items()},
    **{f"{name}_sat": partial(fixed_point.saturating_cast, dtype) for name, dtype in SHORT_TYPES.items()},
    **dict.fromkeys(["likely", "likely_if_innermost", "strict_float", "memoize_tag"], _first),
    **fixed_point.INTRINSICS,
    "abs": absolute,
    "absd": _distance,
    "atan2": lambda y, x: _on_floats("atan2", y, x),
    "clamp": arithmetic.clamp,
    "div_round_to_zero": partial(_toward_zero, "div"),
    "mod_round_to_zero": partial(_toward_zero, "fmod"),
    "fast_inverse": lambda x: binary("/", 1, _floating(x)),
    "fast_inverse_sqrt": lambda x: binary("/", 1, _on_floats("sqrt", x)),
    "fast_pow": _fast_power,
    "fma": lambda a, b, c: binary("+", binary("*", a, b), c),
    "fract": lambda x: binary("-", x, _on_floats("trunc", x)),
    "hypot": lambda x, y: _on_floats("sqrt", binary("+", binary("*", x, x), binary("*", y, y))),
    "is_nan": _is_nan,
    "is_inf": lambda x: binary("==", absolute(x), math.inf),
    "is_finite": lambda x: binary("<", absolute(x), math.inf),
    "lerp": _lerp,
    "logical_not": partial(arithmetic.unary, "!"),
    "mux": _mux,
    "pow": power,
    "select": _select,
    "unsafe_promise_clamped": _promise,
}
