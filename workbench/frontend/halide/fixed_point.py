"""Halide's functions on integers that widen, saturate, round or count bits."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, as_int, call
from workbench.frontend.halide import arithmetic
from workbench.frontend.halide.arithmetic import (
    binary,
    bits,
    cast,
    constant,
    dtype_of,
    matched,
    select,
    unsigned,
)
from workbench.frontend.halide.language import invalid


def lerp(zero: Expr, one: Expr, weight: Expr) -> Expr:
    """In fixed point, where the largest unsigned value stands for 1, rounded to the nearest."""
    dtype, wide = zero.dtype, DType.UINT64
    whole, bias = unsigned(dtype).limits[1], constant(dtype.limits[0], wide)
    if weight.dtype.is_float:
        working = DType.FLOAT64 if bits(dtype) == 32 else weight.dtype
        share = cast(binary("*", cast(weight, working), constant(whole, working)), wide)
    elif (full := weight.dtype.limits[1]) <= whole:
        share = cast(weight, wide) * (whole // full)
    else:
        share = cast(weight, wide) // (full // whole)
    total = (cast(zero, wide) - bias) * (whole - share) + (cast(one, wide) - bias) * share
    return cast((total + whole // 2) // whole + bias, dtype)


def saturating_cast(dtype: DType, x: Expr) -> Expr:
    if dtype.is_float:
        return cast(x, dtype)
    (low, high), (lowest, highest) = arithmetic.limits(dtype), arithmetic.limits(x.dtype)
    if x.dtype.is_float:  # the limits themselves may not be floats
        x = cast(x, x.dtype.arithmetic)
        inside = call("where", call("eq", x, x), cast(x, dtype), constant(0, dtype))
        above = call("where", x >= constant(high, x.dtype), constant(high, dtype), inside)
        return call("where", x <= constant(low, x.dtype), constant(low, dtype), above)
    x = binary("min", x, constant(high, x.dtype)) if high < highest else x
    return cast(binary("max", x, constant(low, x.dtype)) if low > lowest else x, dtype)


def _widened(x: Expr, code: str | None = None) -> Expr:
    wide = arithmetic.with_bits(x.dtype, max(2 * bits(x.dtype), 8))
    return cast(x, dtype_of(code, bits(wide)) if code and wide.is_integer else wide)


def _widening(symbol: str, a: Expr, b: Expr) -> Expr:
    """Only a product lets each side keep its signedness."""
    if symbol == "*" and a.dtype.is_float != b.dtype.is_float:
        raise invalid(f"widening_mul does not take a {a.dtype} and a {b.dtype}. Cast one.")
    a, b = (_as_wide_as(a, b), _as_wide_as(b, a)) if symbol == "*" else matched(a, b)
    code = "int" if symbol == "-" else None
    return binary(symbol, _widened(a, code), _widened(b, code))


def _as_wide_as(x: Expr, other: Expr) -> Expr:
    return (
        cast(x, arithmetic.with_bits(x.dtype, bits(other.dtype))) if bits(other.dtype) > bits(x.dtype) else x
    )


def matched_integers(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    a, b = matched(a, b)
    if not a.dtype.is_integer:
        raise invalid(f"This function takes integers, not a {a.dtype}. Cast it.")
    return a, b


def _saturating(symbol: str, a: Expr, b: Expr) -> Expr:
    a, b = matched_integers(a, b)
    return saturating_cast(a.dtype, _widening(symbol, a, b))


def _halving(symbol: str, rounding: int, a: Expr, b: Expr) -> Expr:
    a, b = matched_integers(a, b)
    return cast(binary("/", binary("+", _widening(symbol, a, b), rounding), 2), a.dtype)


def _widen_right(symbol: str, a: Expr, b: Expr) -> Expr:
    if not a.dtype.is_integer or (wide := _widened(b)).dtype is not a.dtype:
        raise invalid(
            f"The left side must be an integer twice as wide as the {b.dtype} on the right. Cast one."
        )
    return binary(symbol, a, wide)


def _for_count(x: Expr, count: Expr) -> Expr:
    """A value is made as wide as its shift count, unless the count is a plain `int`."""
    return x if as_int(count) is not None and count.dtype is DType.INT32 else _as_wide_as(x, count)


def _shifted(symbol: str, x: Expr, count: Expr) -> Expr:
    return binary(symbol, x, count if (known := as_int(count)) is None else known)


def _widening_shift(symbol: str, x: Expr, count: Expr) -> Expr:
    return _shifted(symbol, _widened(_for_count(x, count)), count)


def _rounding_right(x: Expr, count: Expr) -> Expr:
    """The last bit to be shifted out is added back."""
    x = _for_count(x, count)
    kept = _shifted(">>", x, count)
    last = binary("&", _shifted(">>", x, binary("-", count, 1)), 1)
    return binary("+", kept, select(binary(">", count, 0), last, 0))


def _rounding_left(x: Expr, count: Expr) -> Expr:
    x = _for_count(x, count)
    return _shifted("<<", x, count) if count.dtype.is_unsigned else _rounding_right(x, binary("-", 0, count))


def _scaled_product(shift: Callable[[Expr, Expr], Expr], a: Expr, b: Expr, count: Expr) -> Expr:
    if not count.dtype.is_unsigned and (as_int(count) is None or count.dtype is not DType.INT32):
        raise invalid(f"The shift of a product must be unsigned, not a {count.dtype}. Cast it.")
    a, b = (_for_count(x, count) for x in matched_integers(a, b))
    return saturating_cast(a.dtype, shift(_widening("*", a, b), count))


def _by_byte(symbol: str, x: Expr, divisor: Expr) -> Expr:
    if not x.dtype.is_integer or bits(x.dtype) > 32:
        raise invalid(f"A fast division takes an integer of up to 32 bits, not a {x.dtype}. Cast it.")
    wide = DType.INT64
    return cast(binary(symbol, cast(x, wide), cast(divisor, wide)), x.dtype)


def _as_bits(x: Expr) -> Expr:
    if not x.dtype.is_integer:
        raise invalid(f"Only an integer's bits can be counted, not a {x.dtype}'s. Cast it.")
    return cast(x, unsigned(x.dtype))


def _ones(x: Expr) -> Expr:
    """Counted in pairs, then in fours, then in bytes, which a product adds up in its top byte."""
    n = _as_bits(x)
    pairs, fours, eights, each = (constant(n.dtype.limits[1] // k, n.dtype) for k in (3, 5, 17, 255))
    n = n - call("and", n // 2, pairs)
    n = call("and", n, fours) + call("and", n // 4, fours)
    return cast(binary(">>", call("and", n + n // 16, eights) * each, bits(n.dtype) - 8), x.dtype)


def _leading_zeros(x: Expr) -> Expr:
    n = _as_bits(x)
    tests = [cast(n < constant(1 << k, n.dtype), x.dtype) for k in range(bits(n.dtype))]
    while tests[1:]:
        tests = [a + b for a, b in zip(tests[::2], tests[1::2], strict=True)]
    return tests[0]


def _trailing_zeros(x: Expr) -> Expr:
    n = _as_bits(x)
    return cast(_ones(call("and", call("not", n), n - 1)), x.dtype)


_RING = {"add": "+", "sub": "-", "mul": "*"}
INTRINSICS: dict[str, Callable[..., Expr]] = {
    **{f"widening_{name}": partial(_widening, symbol) for name, symbol in _RING.items()},
    **{f"widen_right_{name}": partial(_widen_right, symbol) for name, symbol in _RING.items()},
    "saturating_add": partial(_saturating, "+"),
    "saturating_sub": partial(_saturating, "-"),
    "halving_add": partial(_halving, "+", 0),
    "halving_sub": partial(_halving, "-", 0),
    "rounding_halving_add": partial(_halving, "+", 1),
    "widening_shift_left": partial(_widening_shift, "<<"),
    "widening_shift_right": partial(_widening_shift, ">>"),
    "rounding_shift_left": _rounding_left,
    "rounding_shift_right": _rounding_right,
    "mul_shift_right": partial(_scaled_product, partial(_shifted, ">>")),
    "rounding_mul_shift_right": partial(_scaled_product, _rounding_right),
    "fast_integer_divide": partial(_by_byte, "/"),
    "fast_integer_modulo": partial(_by_byte, "%"),
    "popcount": _ones,
    "count_leading_zeros": _leading_zeros,
    "count_trailing_zeros": _trailing_zeros,
}
