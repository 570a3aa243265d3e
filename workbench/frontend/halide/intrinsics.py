"""Halide's functions on expressions: maths, and arithmetic that widens, saturates or counts bits."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, as_int, call
from workbench.frontend.halide import arithmetic
from workbench.frontend.halide.arithmetic import (
    apply,
    binary,
    bits,
    cast,
    constant,
    dtype_of,
    limit_for,
    matched,
    select,
    unsigned,
)
from workbench.frontend.halide.language import Promise, invalid
from workbench.frontend.interp.values import out_of_scope

_LARGEST_POWER = 1024
_ON_FLOATS = (
    "sqrt exp log erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh floor ceil trunc round"
)
_SHORT_TYPES = {f"{code[0]}{n}": dtype_of(code, n) for code in ("int", "uint") for n in (8, 16, 32, 64)}
_SHORT_TYPES |= {"f16": DType.FLOAT16, "f32": DType.FLOAT32, "f64": DType.FLOAT64, "bf16": DType.BFLOAT16}
_RING = {"add": "+", "sub": "-", "mul": "*"}


def _floating(x: Expr) -> Expr:
    return x if x.dtype in (DType.FLOAT64, DType.FLOAT16) else cast(x, DType.FLOAT32)


def _on_float(function: str, x: Expr) -> Expr:
    return apply(function, _floating(x))


def _on_floats(function: str, x: Expr, y: Expr) -> Expr:
    return apply(function, _floating(x), cast(y, _floating(x).dtype))


def absolute(x: Expr) -> Expr:
    """That of a signed integer is unsigned."""
    if x.dtype.is_float:
        return apply("abs", x)
    return x if arithmetic.is_unsigned(x.dtype) else cast(call("abs", x), unsigned(x.dtype))


def _distance(a: Expr, b: Expr) -> Expr:
    a, b = matched(a, b)
    if a.dtype.is_float:
        return absolute(binary("-", a, b))
    low, high = (cast(binary(end, a, b), unsigned(a.dtype)) for end in ("min", "max"))
    return binary("-", high, low)


def power(x: Expr, y: Expr) -> Expr:
    exponent = as_int(y)
    if exponent is None or y.dtype.is_unsigned:
        return _on_floats("pow", x, y)
    if abs(exponent) > _LARGEST_POWER:
        raise invalid(f"The integer exponent {exponent} is too large. Write it as a float.")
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
    return _on_float(function, matched(x, 1.0)[0])


def _select(condition: Expr, chosen: Expr, *rest: Expr) -> Expr:
    if len(rest) % 2 == 0:
        raise invalid("select takes pairs of a condition and a value, followed by a default value.")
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
    if dtype is DType.BOOL:
        half = 0.5 if weight.dtype.is_float else constant(weight.dtype.limits[1] // 2, weight.dtype)
        return select(binary(">", weight, half), one, zero)
    if bits(dtype) not in (8, 16, 32):
        raise invalid(f"lerp does not take {dtype}. Cast it.")
    return _fixed_lerp(zero, one, weight)


def _fixed_lerp(zero: Expr, one: Expr, weight: Expr) -> Expr:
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
        raise invalid(f"widening_mul does not take {a.dtype} and {b.dtype}. Cast one of them.")
    a, b = (_as_wide_as(a, b), _as_wide_as(b, a)) if symbol == "*" else matched(a, b)
    code = "int" if symbol == "-" else None
    return binary(symbol, _widened(a, code), _widened(b, code))


def _as_wide_as(x: Expr, other: Expr) -> Expr:
    is_narrower = bits(x.dtype) < bits(other.dtype)
    return cast(x, arithmetic.with_bits(x.dtype, bits(other.dtype))) if is_narrower else x


def _matched_integers(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    a, b = matched(a, b)
    if not a.dtype.is_integer:
        raise invalid(f"This function takes integers, not {a.dtype}. Cast it.")
    return a, b


def _saturating(symbol: str, a: Expr, b: Expr) -> Expr:
    a, b = _matched_integers(a, b)
    return saturating_cast(a.dtype, _widening(symbol, a, b))


def _halving(symbol: str, rounding: int, a: Expr, b: Expr) -> Expr:
    a, b = _matched_integers(a, b)
    return cast(binary("/", binary("+", _widening(symbol, a, b), rounding), 2), a.dtype)


def _widen_right(symbol: str, a: Expr, b: Expr) -> Expr:
    if not a.dtype.is_integer or (wide := _widened(b)).dtype is not a.dtype:
        raise invalid(
            f"The left side must be an integer twice as wide as the {b.dtype} on the right. Cast one of them."
        )
    return binary(symbol, a, wide)


def _for_count(x: Expr, count: Expr) -> Expr:
    """A value is made as wide as its shift count, unless the count is a plain `int`."""
    return x if as_int(count) is not None and count.dtype is DType.INT32 else _as_wide_as(x, count)


def _shifted(symbol: str, x: Expr, count: Expr) -> Expr:
    return binary(symbol, x, count if (known := as_int(count)) is None else known)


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
        raise invalid(f"The shift of a product must be unsigned, not {count.dtype}. Cast it.")
    a, b = (_for_count(x, count) for x in _matched_integers(a, b))
    return saturating_cast(a.dtype, shift(_widening("*", a, b), count))


def _by_byte(symbol: str, x: Expr, divisor: Expr) -> Expr:
    if not x.dtype.is_integer or bits(x.dtype) > 32:
        raise invalid(f"A fast division takes an integer of up to 32 bits, not {x.dtype}. Cast it.")
    wide = DType.INT64
    return cast(binary(symbol, cast(x, wide), cast(divisor, wide)), x.dtype)


def _as_bits(x: Expr) -> Expr:
    if not x.dtype.is_integer:
        raise invalid(f"Counting bits needs an integer, not {x.dtype}. Cast it.")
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


def _unsigned_bits(x: Expr, *others: DType) -> Expr:
    if not all(dtype.is_integer for dtype in (x.dtype, *others)):
        raise out_of_scope("bit operations on a float or a bool")
    return cast(x, unsigned(x.dtype))


def reinterpreted(dtype: DType, x: Expr) -> Expr:
    if bits(dtype) != bits(x.dtype):
        raise invalid(
            f"Cannot reinterpret {x.dtype} as {dtype}, because they have different numbers of bits."
        )
    return x if x.dtype is dtype else cast(_unsigned_bits(x, dtype), dtype)


def extracted(dtype: DType, x: Expr, first: Expr) -> Expr:
    """The bits from number `first` on. Those beyond either end of the value are 0."""
    whole = _unsigned_bits(x, dtype)
    wide = _as_wide_as(whole, constant(0, dtype))
    return cast(_shifted(">>", wide, first), dtype)


def concatenated(parts: list[Expr]) -> Expr:
    """The first part has the lowest bits."""
    width, first = bits(parts[0].dtype), parts[0]
    if any(part.dtype is not first.dtype for part in parts):
        raise invalid("concat_bits takes values of one type. Cast them.")
    wide = dtype_of("uint", width * len(parts))
    shifted = [binary("<<", cast(_unsigned_bits(part), wide), at * width) for at, part in enumerate(parts)]
    return cast(arithmetic.fold("|", [*shifted]), arithmetic.with_bits(first.dtype, bits(wide)))


INTRINSICS: dict[str, Callable[..., Any]] = {
    **{name: partial(_on_float, name) for name in _ON_FLOATS.split()},
    **{f"fast_{name}": partial(_fast, name) for name in ("exp", "log", "sin", "cos")},
    **{name: partial(cast, dtype=dtype) for name, dtype in _SHORT_TYPES.items()},
    **{f"{name}_sat": partial(saturating_cast, dtype) for name, dtype in _SHORT_TYPES.items()},
    **dict.fromkeys(["likely", "likely_if_innermost", "strict_float", "memoize_tag"], lambda x, *others: x),
    **{f"widening_{name}": partial(_widening, symbol) for name, symbol in _RING.items()},
    **{f"widen_right_{name}": partial(_widen_right, symbol) for name, symbol in _RING.items()},
    "saturating_add": partial(_saturating, "+"),
    "saturating_sub": partial(_saturating, "-"),
    "halving_add": partial(_halving, "+", 0),
    "halving_sub": partial(_halving, "-", 0),
    "rounding_halving_add": partial(_halving, "+", 1),
    "widening_shift_left": lambda x, count: _shifted("<<", _widened(_for_count(x, count)), count),
    "widening_shift_right": lambda x, count: _shifted(">>", _widened(_for_count(x, count)), count),
    "rounding_shift_left": _rounding_left,
    "rounding_shift_right": _rounding_right,
    "mul_shift_right": partial(_scaled_product, partial(_shifted, ">>")),
    "rounding_mul_shift_right": partial(_scaled_product, _rounding_right),
    "fast_integer_divide": partial(_by_byte, "/"),
    "fast_integer_modulo": partial(_by_byte, "%"),
    "popcount": _ones,
    "count_leading_zeros": _leading_zeros,
    "count_trailing_zeros": _trailing_zeros,
    "abs": absolute,
    "absd": _distance,
    "atan2": partial(_on_floats, "atan2"),
    "clamp": arithmetic.clamp,
    "div_round_to_zero": lambda a, b: apply("div", *_matched_integers(a, b)),
    "mod_round_to_zero": lambda a, b: apply("fmod", *_matched_integers(a, b)),
    "fast_inverse": lambda x: binary("/", 1, _floating(x)),
    "fast_inverse_sqrt": lambda x: binary("/", 1, _on_float("sqrt", x)),
    "fast_pow": _fast_power,
    "fma": lambda a, b, c: binary("+", binary("*", a, b), c),
    "fract": lambda x: binary("-", x, _on_float("trunc", x)),
    "hypot": lambda x, y: _on_float("sqrt", binary("+", binary("*", x, x), binary("*", y, y))),
    "is_nan": lambda x: binary("!=", x, x),
    "is_inf": lambda x: binary("==", absolute(x), math.inf),
    "is_finite": lambda x: binary("<", absolute(x), math.inf),
    "lerp": _lerp,
    "logical_not": partial(arithmetic.unary, "!"),
    "mux": _mux,
    "pow": power,
    "select": _select,
    "unsafe_promise_clamped": lambda x, a, b: Promise((x, limit_for(x, a), limit_for(x, b)), x.dtype),
}
