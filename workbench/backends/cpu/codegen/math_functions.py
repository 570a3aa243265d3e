"""The float functions. The common ones are written out for float32, so that they run in vector lanes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np

from workbench.arith.dtypes import DType
from workbench.backends.cpu.codegen.builder import (
    F64,
    I32,
    I64,
    Builder,
    Value,
    constant,
    element_type,
    shaped,
)

_INSTRUCTIONS = {"sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "rint"}
_LN2_HIGH = 0.693359375  # so few bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000  # adding it leaves an integer in a float32's low bits
_ERFC_UNDERFLOW = 10.25
_WIDE_ROUNDER = 1.5 * 2**52
_FARTHEST_ANGLE = 2.0**20
_PI_HIGH = round(math.pi * 2**28) / 2**28
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)  # the sine is what `math.pi` itself lacks
_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]
_EXP_SERIES = [1 / math.factorial(n) for n in range(8)]


def float_function(b: Builder, name: str, dtype: DType, *args: Value) -> Value:
    if name in _INSTRUCTIONS:
        return b.intrinsic(_INSTRUCTIONS[name], *args)
    if dtype is DType.FLOAT32 and name in _WRITTEN_OUT:
        return _WRITTEN_OUT[name](b, *args)
    if dtype is DType.FLOAT32 and name in ("sin", "cos"):
        # Each lane chooses for itself, so that an element computed twice comes out the same.
        is_near, near = b.compare("<", b.intrinsic("fabs", *args), _FARTHEST_ANGLE), _wave(b, name, *args)
        return b.choose(
            b.any(b.invert(is_near)),
            lambda: b.select(is_near, near, _from_libm(b, name, dtype, *args)),
            lambda: near,
        )
    return _from_libm(b, name, dtype, *args)


def whole_power(b: Builder, x: Value, exponent: int) -> Value:
    """By products in float64."""
    wide = b.fpext(x, shaped(F64, x))
    return b.fptrunc(reduce(b.fmul, [wide] * exponent), x.type)


def _from_libm(b: Builder, name: str, dtype: DType, *args: Value) -> Value:
    scalar = element_type(args[0])
    libm = b.declared(name + "f" * (dtype is DType.FLOAT32), scalar, [scalar] * len(args))
    return b.lane_by_lane(lambda *scalars: b.call(libm, scalars), dtype, *args)


def _multiply_add(b: Builder, *args: Value | float) -> Value:
    like = next(arg for arg in args if not isinstance(arg, float))
    return b.intrinsic("fmuladd", *(constant(like.type, a) if isinstance(a, float) else a for a in args))


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _multiply_add(b, total, x, coefficient)
    return total


def _limited(b: Builder, x: Value, operator: str, limit: float) -> Value:
    """`limit` where `x` is beyond it. NaN stays."""
    return b.select(b.compare(operator, x, limit), constant(x.type, limit), x)


def _reduce(b: Builder, x: Value) -> tuple[Value, Value]:
    """The integer `n` and the small `r` of `x = n ln 2 + r`."""
    words = shaped(I32, x)
    shifted = _multiply_add(b, x, 1 / math.log(2), _ROUNDER)
    n = b.fsub(shifted, constant(x.type, _ROUNDER))
    rest = _multiply_add(b, n, -_LN2_LOW, _multiply_add(b, n, -_LN2_HIGH, x))
    return b.sub(b.bitcast(shifted, words), constant(words, _ROUNDER_BITS)), rest


def _power_of_two(b: Builder, n: Value, like: Value) -> Value:
    return b.bitcast(b.shl(b.add(n, constant(n.type, 127)), constant(n.type, 23)), like.type)


def _exp(b: Builder, x: Value) -> Value:
    n, rest = _reduce(b, _limited(b, _limited(b, x, "<", -104.0), ">", 89.0))
    # Scaling in two halves reaches the subnormals and infinity.
    half = b.ashr(n, constant(n.type, 1))
    scaled = b.fmul(_polynomial(b, rest, _EXP_SERIES), _power_of_two(b, half, x))
    return b.fmul(scaled, _power_of_two(b, b.sub(n, half), x))


def _tanh(b: Builder, x: Value) -> Value:
    """`e / (e + 2)` for `e = expm1(2x)`, which keeps its precision near 0."""
    size = _limited(b, b.intrinsic("fabs", x), ">", 10.0)
    n, rest = _reduce(b, b.fadd(size, size))
    small = _multiply_add(b, b.fmul(rest, rest), _polynomial(b, rest, _EXP_SERIES[2:]), rest)
    scale = _power_of_two(b, n, x)
    grown = _multiply_add(b, scale, small, b.fsub(scale, constant(x.type, 1.0)))
    return b.intrinsic("copysign", b.fdiv(grown, b.fadd(grown, constant(x.type, 2.0))), x)


def _log(b: Builder, x: Value) -> Value:
    """`n ln 2 + 2 atanh(f / (2 + f))` for `x = 2^n (1 + f)`, with `1 + f` within a factor √2 of 1."""
    words = shaped(I32, x)
    is_subnormal = b.compare("<", x, 2.0**-126)
    bits = b.bitcast(b.select(is_subnormal, b.fmul(x, constant(x.type, 2.0**24)), x), words)
    root_of_half = int(np.float32(math.sqrt(0.5)).view(np.int32))
    exponent = b.ashr(b.sub(bits, constant(words, root_of_half)), constant(words, 23))
    mantissa = b.bitcast(b.sub(bits, b.shl(exponent, constant(words, 23))), x.type)
    n = b.sitofp(b.select(is_subnormal, b.sub(exponent, constant(words, 24)), exponent), x.type)
    f = b.fsub(mantissa, constant(x.type, 1.0))
    s = b.fdiv(f, b.fadd(f, constant(x.type, 2.0)))
    square = b.fmul(s, s)
    tail = _multiply_add(b, square, _polynomial(b, square, [2 / 3, 2 / 5, 2 / 7, 2 / 9]), b.fneg(f))
    result = _multiply_add(b, n, _LN2_HIGH, _multiply_add(b, n, _LN2_LOW, _multiply_add(b, s, tail, f)))
    outside = b.select(b.compare("==", x, 0.0), constant(x.type, -math.inf), constant(x.type, math.nan))
    return b.select(b.compare("<=", x, 0.0), outside, b.select(b.compare("<", x, math.inf), result, x))


def _wave(b: Builder, name: str, x: Value) -> Value:
    """`±sin(r)` for `x = n π + r`, less a quarter turn for the cosine. In float64, to be exact near zeros."""
    angle, shift = b.fpext(x, shaped(F64, x)), 0.5 * (name == "cos")
    shifted = b.fadd(_multiply_add(b, angle, 1 / math.pi, shift), constant(angle.type, _WIDE_ROUNDER))
    n = b.fsub(b.fsub(shifted, constant(angle.type, _WIDE_ROUNDER)), constant(angle.type, shift))
    rest = _multiply_add(b, n, -_PI_LOW, _multiply_add(b, n, -_PI_HIGH, angle))
    sine = b.fmul(rest, _polynomial(b, b.fmul(rest, rest), _SINE_SERIES))
    words = shaped(I64, x)
    sign = b.shl(b.bitcast(shifted, words), constant(words, 63))
    return b.fptrunc(b.bitcast(b.xor(b.bitcast(sine, words), sign), angle.type), x.type)


@cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return [float(term) for term in series.convert(kind=np.polynomial.Polynomial).coef]


def _erf_over_x(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _scaled_erfc(shifted: float) -> float:
    """What is left of `erfc(x)` without its factors `exp(-x²)` and `t = 2 / (2 + x)`, by `t - 1/2`."""
    t = shifted + 0.5
    x = 2 / t - 2
    return math.erfc(x) * math.exp(x * x) / t


def _erfc(b: Builder, x: Value) -> Value:
    two, size = constant(x.type, 2.0), _limited(b, b.intrinsic("fabs", x), ">", _ERFC_UNDERFLOW)
    t = b.fdiv(two, b.fadd(two, size))
    series = _fit(_scaled_erfc, 2 / (2 + _ERFC_UNDERFLOW) - 0.5, 0.5, 10)
    factor = b.fmul(t, _polynomial(b, b.fsub(t, constant(x.type, 0.5)), series))
    # The exponential would magnify the rounding of x², so square only so many bits as come out exact.
    words = shaped(I32, x)
    high = b.bitcast(b.and_(b.bitcast(size, words), constant(words, -(1 << 12))), x.type)
    correction = _polynomial(b, b.fmul(b.fsub(high, size), b.fadd(high, size)), _EXP_SERIES[:6])
    tail = b.fmul(b.fmul(factor, correction), _exp(b, b.fneg(b.fmul(high, high))))
    return b.select(b.compare("<", x, 0.0), b.fsub(two, tail), tail)


def _erf(b: Builder, x: Value) -> Value:
    size = b.intrinsic("fabs", x)
    near = b.fmul(size, _polynomial(b, b.fmul(size, size), _fit(_erf_over_x, 0, 1, 6)))
    far = b.fsub(constant(x.type, 1.0), _erfc(b, size))
    return b.intrinsic("copysign", b.select(b.compare("<", size, 1.0), near, far), x)


_WRITTEN_OUT = {"exp": _exp, "tanh": _tanh, "log": _log, "erf": _erf, "erfc": _erfc}
