"""The scalar primitives and the casts as LLVM instructions, on scalars and vectors alike.

`arith/primitives.py` says what each must compute. The common math functions are written out for float32 as
polynomials, so that they run in vector lanes. The others call libm, once for each lane.
"""

import math
from collections.abc import Callable, Container, Sequence
from functools import cache, partial, reduce
from keyword import iskeyword

import numpy as np

from workbench.arith.dtypes import FLOAT8, DType, Float8
from workbench.arith.expr import COMPARISONS, Call, Const, Expr
from workbench.arith.primitives import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, PHILOX_ROUNDS, PRIMITIVES
from workbench.arith.simplify import bounds
from workbench.backends.cpu.codegen.builder import (
    F16,
    F32,
    F64,
    I16,
    I32,
    REGISTER_TYPES,
    Builder,
    Value,
    constant,
    shaped,
)
from workbench.backends.cpu.queries import is_index

_DIVISIONS = frozenset({"div", "floordiv", "ceildiv", "mod", "fmod"})
# The exponents for which products in float64 give the power with one rounding.
_WHOLE_EXPONENTS = {DType.FLOAT32: range(1, 9), DType.FLOAT64: range(1, 3)}
_FLOAT32_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23  # between the exponents of float16 and float32
_LN2_HIGH = 0.693359375  # so few bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_BIAS = 127  # of a float32's exponent
_ROUNDER = 1.5 * 2**23  # adding it leaves an integer in a float32's low bits
_ERFC_UNDERFLOW = 10.25
_WIDE_ROUNDER = 1.5 * 2**52
_FARTHEST_ANGLE = 2.0**20
_PI_HIGH = round(math.pi * 2**28) / 2**28
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)  # the sine is what `math.pi` itself lacks
_SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]
_EXP_SERIES = [1 / math.factorial(n) for n in range(8)]
# Fitted for the least relative error where |x| <= ln(2) / 2, it is as close as the series with a term less.
_EXP_FIT = [1.0, 1.0, 0.49999994, 0.16666521, 0.041668255, 0.008368663, 0.0013821466]


def primitive(b: Builder, expr: Call, args: Sequence[Value], running_sums: Container[Expr]) -> Value:
    """Emit a primitive other than `cast` and `where`, given the values of its arguments.

    A constant exponent or divisor gets cheaper code. Of all float sums, only the `running_sums` of a
    reduction may become fused multiply-adds.
    """
    function, dtype = expr.function, expr.args[0].dtype
    if function in COMPARISONS and (infix := PRIMITIVES[function].infix):
        return (b.icmp_unsigned if dtype is DType.BOOL or dtype.is_unsigned else b.compare)(infix[0], *args)
    match expr.args:
        case _ if dtype.is_float and expr in running_sums:
            return b.fadd(*args, flags=("contract",))
        case (_, Const(exponent)) if function == "pow" and exponent in _WHOLE_EXPONENTS[dtype]:
            wide = b.fpext(args[0], shaped(F64, args[0]))
            return b.fptrunc(reduce(b.fmul, [wide] * int(exponent)), args[0].type)
        case (dividend, Const(divisor)) if function in _DIVISIONS and dtype.is_integer and divisor > 0:
            is_natural = function != "ceildiv" and is_index(dividend) and bounds(dividend)[0] >= 0
            return _divide(b, function, DType.UINT64 if is_natural else dtype, *args)
    return (_on_floats if dtype.is_float else _on_integers)(b, function, dtype, *args)


def _on_integers(b: Builder, function: str, dtype: DType, *args: Value) -> Value:
    x = args[0]
    match function:
        case "not":
            return b.invert(x)
        case "neg":
            return b.sub(0, x)
        case "abs":
            return x if dtype.is_unsigned else b.select(b.compare("<", x, 0), b.sub(0, x), x)
        case "min" | "max":
            return b.intrinsic(("u" if dtype.is_unsigned else "s") + function, *args)
        case "shl" | "shr":
            return _shift(b, function, dtype, *args)
        case "philox":
            return _philox(b, *args)
        case "gcd":
            return _on_integers(b, "abs", dtype, b.scalarize(partial(_euclid, b, dtype), dtype, *args))
        case _ if function in _DIVISIONS:
            return b.scalarize(partial(_divide_by_any, b, function, dtype), dtype, *args)
    return getattr(b, f"{function}_" if iskeyword(function) else function)(*args)


def _philox(b: Builder, seed: Value, subsequence: Value, offset: Value, word: Value) -> Value:
    """Each 32-bit half stays in an int64, whose product with a multiplier then holds both halves."""

    def halves(number: Value) -> tuple[Value, Value]:
        return b.and_(number, 0xFFFFFFFF), b.lshr(number, 32)

    key, counter = halves(seed), (*halves(offset), *halves(subsequence))
    for _ in range(PHILOX_ROUNDS):
        (low, high), (other_low, other_high) = (
            halves(b.mul(part, constant(part.type, factor)))
            for part, factor in zip(counter[::2], PHILOX_MULTIPLIERS, strict=True)
        )
        first, third = b.xor(b.xor(other_high, counter[1]), key[0]), b.xor(b.xor(high, counter[3]), key[1])
        counter = first, other_low, third, low
        key = halves(b.add(key[0], PHILOX_KEY_STEPS[0]))[0], halves(b.add(key[1], PHILOX_KEY_STEPS[1]))[0]
    return reduce(
        lambda found, at: b.select(b.compare("==", word, at), counter[at], found), (1, 2, 3), counter[0]
    )


def _shift(b: Builder, function: str, dtype: DType, x: Value, count: Value) -> Value:
    """Clamp the count first, since LLVM leaves a shift by the width or more undefined."""
    fitted = b.intrinsic("umin", count, 8 * dtype.itemsize - 1)
    if function == "shr" and not dtype.is_unsigned:
        return b.ashr(x, fitted)
    shifted = (b.shl if function == "shl" else b.lshr)(x, fitted)
    return b.select(b.compare("==", fitted, count), shifted, 0)


def _divide(b: Builder, function: str, dtype: DType, x: Value, y: Value) -> Value:
    """Emit one of `_DIVISIONS` on integers, for a divisor that is neither 0 nor -1."""
    if dtype.is_unsigned:
        if function == "ceildiv":
            return b.add(b.udiv(x, y), b.zext(b.compare("!=", b.urem(x, y), 0), x.type))
        return (b.urem if function in ("mod", "fmod") else b.udiv)(x, y)
    if function == "div":
        return b.sdiv(x, y)
    rest = b.srem(x, y)
    if function == "fmod":
        return rest
    inexact, signs_differ = b.compare("!=", rest, 0), b.compare("<", b.xor(rest, y), 0)
    if function == "ceildiv":
        return b.add(b.sdiv(x, y), b.zext(b.and_(inexact, b.invert(signs_differ)), x.type))
    rounded_up = b.and_(inexact, signs_differ)
    if function == "mod":
        return b.select(rounded_up, b.add(rest, y), rest)
    return b.sub(b.sdiv(x, y), b.zext(rounded_up, x.type))


def _divide_by_any(b: Builder, function: str, dtype: DType, x: Value, y: Value) -> Value:
    """The processor traps on 0, and on the lowest integer over -1. For both, `x * y` is the quotient."""
    traps = b.compare("==", y, 0)
    if not dtype.is_unsigned:
        traps = b.or_(traps, b.compare("==", y, -1))
    result = _divide(b, function, dtype, x, b.select(traps, 1, y))
    return result if function in ("mod", "fmod") else b.select(traps, b.mul(x, y), result)


def _euclid(b: Builder, dtype: DType, x: Value, y: Value) -> Value:
    """The greatest common divisor of two scalars, with either sign."""
    before, body, after = b.block, b.append_basic_block(), b.append_basic_block()
    b.branch(body)
    b.position_at_end(body)
    dividend, divisor = b.phi(x.type), b.phi(x.type)
    rest = _divide_by_any(b, "fmod", dtype, dividend, divisor)
    for phi, first, following in ((dividend, x, divisor), (divisor, y, rest)):
        phi.add_incoming(first, before)
        phi.add_incoming(following, body)
    b.cbranch(b.compare("==", divisor, 0), after, body)
    b.position_at_end(after)
    return dividend


def _on_floats(b: Builder, function: str, dtype: DType, *args: Value) -> Value:
    x, y = args[0], args[-1]
    match function:
        case "mul":
            return b.fmul(x, y, flags=("contract",))
        case "add" | "sub" | "div":
            # Fused with its product, `x * s - max(x * s)` would be that product's rounding error, not 0.
            return getattr(b, "f" + function)(x, y)
        case "neg":
            return b.fneg(x)
        case "abs" | "round" | "sqrt" | "floor" | "ceil" | "trunc":
            return b.intrinsic({"abs": "fabs", "round": "rint"}.get(function, function), x)
        case "min" | "max":
            # The inner choice is one instruction on x86, and gives `y` if either is NaN.
            chosen = b.select(b.compare("<" if function == "min" else ">", x, y), x, y)
            return b.select(b.compare("!=", x, x), x, chosen)
        case "floordiv" | "mod":
            return _floor_divide(b, dtype, x, y)[function == "mod"]
        case "ceildiv":
            return b.fneg(_floor_divide(b, dtype, b.fneg(x), y)[0])
        case "sin" | "cos" if dtype is DType.FLOAT32:
            return _sine_or_cosine(b, function, x)
        case _ if dtype is DType.FLOAT32 and function in _WRITTEN_OUT:
            return _WRITTEN_OUT[function](b, x)
    return _from_libm(b, function, dtype, *args)


def _floor_divide(b: Builder, dtype: DType, x: Value, y: Value) -> tuple[Value, Value]:
    """The quotient and remainder, from the exact `fmod`: `floor(x / y)` makes `1 // 0.1` ten, not nine."""
    rest = _from_libm(b, "fmod", dtype, x, y)
    is_exact = b.compare("==", rest, 0.0)
    rounded_up = b.and_(b.invert(is_exact), b.xor(b.compare("<", rest, 0.0), b.compare("<", y, 0.0)))
    remainder = b.select(rounded_up, b.fadd(rest, y), rest)
    nearly = b.fsub(b.fdiv(b.fsub(x, rest), y), b.select(rounded_up, constant(x.type, 1.0), 0.0))
    below = b.intrinsic("floor", nearly)
    whole = b.select(b.compare(">", b.fsub(nearly, below), 0.5), b.fadd(below, 1.0), below)
    ratio = b.fdiv(x, y)
    quotient = b.select(b.compare("==", y, 0.0), ratio, b.intrinsic("copysign", whole, ratio))
    return quotient, b.select(is_exact, b.intrinsic("copysign", 0.0, y), remainder)


def convert(b: Builder, value: Value, source: DType, target: DType, native_float16: bool) -> Value:
    """Emit a cast. It rounds once, and converts float16 by integer arithmetic unless `native_float16`."""
    if source is target:
        return value
    if source.is_narrow_float:
        value, source = _from_narrow(b, value, source, native_float16), DType.FLOAT32
    if target.is_narrow_float and (
        source is DType.FLOAT64 or (source.is_integer and target is DType.BFLOAT16)
    ):
        exact = _with_sticky_bit(b, value, source) if source in (DType.INT64, DType.UINT64) else value
        value, source = _narrow_to_odd(b, _convert_plain(b, exact, source, DType.FLOAT64)), DType.FLOAT32
    value = _convert_plain(b, value, source, target.arithmetic)
    return _to_narrow(b, value, target, native_float16) if target.is_narrow_float else value


def _convert_plain(b: Builder, value: Value, source: DType, target: DType) -> Value:
    """Emit a cast between types that the processor computes in, which 16-bit floats are not."""
    result, widens = shaped(REGISTER_TYPES[target], value), target.itemsize > source.itemsize
    if result == value.type:
        return value
    if target is DType.BOOL:
        return b.compare("!=", value, 0)
    if source is DType.BOOL:
        return (b.uitofp if target.is_float else b.zext)(value, result)
    if source.is_integer:
        to_float, extend = (b.uitofp, b.zext) if source.is_unsigned else (b.sitofp, b.sext)
        return (to_float if target.is_float else extend if widens else b.trunc)(value, result)
    if target.is_float:
        return (b.fpext if widens else b.fptrunc)(value, result)
    if target.after_float is not target:
        return b.trunc(_convert_plain(b, value, source, target.after_float), result)
    if target is DType.UINT64:
        high = b.select(b.compare("<", value, 2.0**64), b.fptoui(value, result), -1)
        is_high = b.compare(">=", value, 2.0**63)
        return b.select(is_high, high, _convert_plain(b, value, source, DType.INT64))
    # LLVM leaves what does not fit undefined, and its saturating intrinsic goes lane by lane on x86.
    limit = 1 << (8 * target.itemsize - 1)
    low = b.select(b.compare("<", value, 0.0), constant(result, -limit), 0)
    outside = b.select(b.compare(">", value, 0.0), limit - 1, low)
    fits = b.compare("<", b.intrinsic("fabs", value), float(limit))
    return b.select(fits, b.fptosi(value, result), outside)


def _with_sticky_bit(b: Builder, value: Value, dtype: DType) -> Value:
    """A float64 has no room for the lowest 11 bits of a large integer, so one bit stands for them all."""
    mask = constant(value.type, 0x7FF)
    sticky = b.and_(b.or_(value, b.add(b.and_(value, mask), mask)), b.invert(mask))
    size = b.intrinsic("fabs", _convert_plain(b, value, dtype, DType.FLOAT64))
    return b.select(b.compare("<", size, 2.0**53), value, sticky)


def _from_narrow(b: Builder, bits: Value, dtype: DType, native_float16: bool) -> Value:
    floats, words = shaped(F32, bits), shaped(I32, bits)
    if dtype.is_float8:
        return _from_float8(b, b.sext(bits, words), FLOAT8[dtype])
    if dtype is DType.BFLOAT16:
        return b.bitcast(b.shl(b.zext(bits, words), 16), floats)
    if native_float16:
        return b.fpext(b.bitcast(bits, shaped(F16, bits)), floats)
    word = b.sext(bits, words)
    magnitude = b.and_(word, 0x7FFF)
    shifted = b.shl(magnitude, 13)
    subnormal = b.bits(b.fmul(b.sitofp(magnitude, floats), 2.0**-24))
    finite = b.select(b.compare("<", magnitude, 0x400), subnormal, b.add(shifted, _REBIAS))
    special = b.or_(shifted, _FLOAT32_INFINITY)
    unsigned = b.select(b.compare("<", magnitude, 0x7C00), finite, special)
    return b.bitcast(b.or_(unsigned, b.and_(word, -(1 << 31))), floats)


def _to_narrow(b: Builder, value: Value, dtype: DType, native_float16: bool) -> Value:
    if dtype.is_float8:
        return b.trunc(_to_float8(b, value, FLOAT8[dtype]), shaped(REGISTER_TYPES[dtype], value))
    halves = shaped(I16, value)
    if dtype is DType.FLOAT16 and native_float16:
        return b.bitcast(b.fptrunc(value, shaped(F16, value)), halves)
    word, is_nan = b.bits(value), b.compare("!=", value, value)
    if dtype is DType.BFLOAT16:
        # With the choice made first, a value that is widened again at once never leaves its 32-bit lane.
        return b.trunc(_drop_bits(b, b.select(is_nan, 0x7FC00000, word), 16), halves)
    size = b.intrinsic("fabs", value)
    normal = _drop_bits(b, b.sub(b.bits(size), _REBIAS), 13)
    # Beside 0.5, a float32's last bit is worth as much as a subnormal float16's.
    subnormal = b.sub(b.bits(b.fadd(size, 0.5)), 0x3F000000)
    finite = b.select(b.compare("<", size, 2.0**-14), subnormal, normal)
    special = b.select(is_nan, constant(word.type, 0x7E00), 0x7C00)
    unsigned = b.select(b.compare("<", size, 2.0**16), finite, special)
    sign = b.and_(b.lshr(word, 16), 0x8000)
    return b.trunc(b.or_(unsigned, sign), halves)


def _from_float8(b: Builder, word: Value, layout: Float8) -> Value:
    floats, magnitude = shaped(F32, word), b.and_(word, 0x7F)
    normal = b.add(b.shl(magnitude, 23 - layout.mantissa_bits), (127 - layout.bias) << 23)
    subnormal = b.bits(b.fmul(b.sitofp(magnitude, floats), 2.0 ** (1 - layout.bias - layout.mantissa_bits)))
    finite = b.select(b.compare("<", magnitude, 1 << layout.mantissa_bits), subnormal, normal)
    special = b.or_(b.shl(b.and_(magnitude, 3), 21), _FLOAT32_INFINITY)
    unsigned = b.select(b.compare("<", magnitude, layout.first_special), finite, special)
    return b.bitcast(b.or_(unsigned, b.and_(word, -(1 << 31))), floats)


def _to_float8(b: Builder, value: Value, layout: Float8) -> Value:
    size = _limited(b, b.intrinsic("fabs", value), ">", layout.largest)
    normal = _drop_bits(b, b.sub(b.bits(size), (127 - layout.bias) << 23), 23 - layout.mantissa_bits)
    steps = b.intrinsic("rint", b.fmul(size, 2.0 ** (layout.bias + layout.mantissa_bits - 1)))
    finite = b.select(b.compare("<", size, 2.0 ** (1 - layout.bias)), b.fptosi(steps, normal.type), normal)
    return b.select(
        b.compare("!=", value, value), 0x7F, b.or_(finite, b.and_(b.lshr(b.bits(value), 24), 0x80))
    )


def _drop_bits(b: Builder, word: Value, count: int) -> Value:
    """Shift right, rounding to nearest with ties to even."""
    is_odd = b.and_(b.lshr(word, count), 1)
    return b.lshr(b.add(b.add(word, (1 << (count - 1)) - 1), is_odd), count)


def _narrow_to_odd(b: Builder, value: Value) -> Value:
    """Round to float32 toward zero, setting the last bit if inexact, so rounding again does no harm."""
    words, nearest = shaped(I32, value), b.fptrunc(value, shaped(F32, value))
    back = b.fpext(nearest, value.type)
    grew = b.compare(">", b.intrinsic("fabs", back), b.intrinsic("fabs", value))
    toward_zero = b.sub(b.bits(nearest), b.zext(grew, words))
    return b.bitcast(b.or_(toward_zero, b.zext(b.compare("!=", back, value), words)), nearest.type)


def _from_libm(b: Builder, name: str, dtype: DType, *args: Value) -> Value:
    symbol = f"{name}f" if dtype is DType.FLOAT32 else name
    return b.scalarize(partial(b.call_named, symbol, REGISTER_TYPES[dtype]), dtype, *args)


def _polynomial(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate a polynomial by Horner's rule. The constant term comes first."""
    return reduce(lambda total, coefficient: b.fmuladd(total, x, coefficient), reversed(coefficients))


def _limited(b: Builder, x: Value, operator: str, limit: float) -> Value:
    """Clamp `x` on one side, and keep a NaN."""
    return b.select(b.compare(operator, x, limit), limit, x)


def _reduce(b: Builder, x: Value, bias: int) -> tuple[Value, Value]:
    """Range reduction to `x = n ln 2 + r`: a word whose lowest 22 bits are `n + bias`, and the small `r`."""
    shifted = b.fmuladd(x, 1 / math.log(2), _ROUNDER + bias)
    n = b.fsub(shifted, _ROUNDER + bias)
    return b.bits(shifted), b.fmuladd(n, -_LN2_LOW, b.fmuladd(n, -_LN2_HIGH, x))


def _with_exponent(b: Builder, word: Value) -> Value:
    """The power of two whose biased exponent is in the lowest 9 bits of the word."""
    return b.bitcast(b.shl(word, 23), shaped(F32, word))


def _exp(b: Builder, x: Value) -> Value:
    both, rest = _reduce(b, _limited(b, _limited(b, x, "<", -104.0), ">", 89.0), 2 * _BIAS)
    # Scaling in two halves reaches the subnormals and infinity. Their exponents are biased before they part.
    half = b.lshr(both, 1)
    scaled = b.fmul(_polynomial(b, rest, _EXP_FIT), _with_exponent(b, half))
    return b.fmul(scaled, _with_exponent(b, b.sub(both, half)))


def _tanh(b: Builder, x: Value) -> Value:
    """Compute it as `e / (e + 2)` for `e = expm1(2x)`, which keeps its precision near 0."""
    size = _limited(b, b.intrinsic("fabs", x), ">", 10.0)
    exponent, rest = _reduce(b, b.fadd(size, size), _BIAS)
    small = b.fmuladd(b.fmul(rest, rest), _polynomial(b, rest, _EXP_SERIES[2:]), rest)
    scale = _with_exponent(b, exponent)
    grown = b.fmuladd(scale, small, b.fsub(scale, 1.0))
    return b.intrinsic("copysign", b.fdiv(grown, b.fadd(grown, 2.0)), x)


def _log(b: Builder, x: Value) -> Value:
    """Compute it as `n ln 2 + 2 atanh(f / (2 + f))` for `x = 2^n (1 + f)`, with `1 + f` between √½ and √2."""
    is_subnormal = b.compare("<", x, 2.0**-126)
    bits = b.bits(b.select(is_subnormal, b.fmul(x, 2.0**24), x))
    root_of_half = int(np.float32(math.sqrt(0.5)).view(np.int32))
    exponent = b.ashr(b.sub(bits, root_of_half), 23)
    mantissa = b.bitcast(b.sub(bits, b.shl(exponent, 23)), x.type)
    n = b.sitofp(b.select(is_subnormal, b.sub(exponent, 24), exponent), x.type)
    f = b.fsub(mantissa, 1.0)
    s = b.fdiv(f, b.fadd(f, 2.0))
    square = b.fmul(s, s)
    tail = b.fmuladd(square, _polynomial(b, square, [2 / 3, 2 / 5, 2 / 7, 2 / 9]), b.fneg(f))
    result = b.fmuladd(n, _LN2_HIGH, b.fmuladd(n, _LN2_LOW, b.fmuladd(s, tail, f)))
    outside = b.select(b.compare("==", x, 0.0), constant(x.type, -math.inf), math.nan)
    return b.select(b.compare("<=", x, 0.0), outside, b.select(b.compare("<", x, math.inf), result, x))


def _sine_or_cosine(b: Builder, name: str, x: Value) -> Value:
    """Use libm for large angles. Each lane chooses alone, so an element computed twice comes out the same."""
    is_near, near = b.compare("<", b.intrinsic("fabs", x), _FARTHEST_ANGLE), _wave(b, name, x)
    far = partial(_from_libm, b, name, DType.FLOAT32, x)
    return b.choose(b.any(b.invert(is_near)), lambda: b.select(is_near, near, far()), lambda: near)


def _wave(b: Builder, name: str, x: Value) -> Value:
    """`±sin(r)` for `x = n π + r`, less a quarter turn for the cosine. In float64, to be exact near zeros."""
    angle, shift = b.fpext(x, shaped(F64, x)), 0.5 * (name == "cos")
    shifted = b.fadd(b.fmuladd(angle, 1 / math.pi, shift), _WIDE_ROUNDER)
    n = b.fsub(b.fsub(shifted, _WIDE_ROUNDER), shift)
    rest = b.fmuladd(n, -_PI_LOW, b.fmuladd(n, -_PI_HIGH, angle))
    sine = b.fmul(rest, _polynomial(b, b.fmul(rest, rest), _SINE_SERIES))
    sign = b.shl(b.bits(shifted), 63)
    return b.fptrunc(b.bitcast(b.xor(b.bits(sine), sign), angle.type), x.type)


@cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """The coefficients of a polynomial that approximates the function between two limits."""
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
    size = _limited(b, b.intrinsic("fabs", x), ">", _ERFC_UNDERFLOW)
    t = b.fdiv(2.0, b.fadd(2.0, size))
    series = _fit(_scaled_erfc, 2 / (2 + _ERFC_UNDERFLOW) - 0.5, 0.5, 10)
    factor = b.fmul(t, _polynomial(b, b.fsub(t, 0.5), series))
    # The exponential would magnify the rounding of x², so square only so many bits as come out exact.
    high = b.bitcast(b.and_(b.bits(size), -(1 << 12)), x.type)
    correction = _polynomial(b, b.fmul(b.fsub(high, size), b.fadd(high, size)), _EXP_SERIES[:6])
    tail = b.fmul(b.fmul(factor, correction), _exp(b, b.fneg(b.fmul(high, high))))
    return b.select(b.compare("<", x, 0.0), b.fsub(2.0, tail), tail)


def _erf(b: Builder, x: Value) -> Value:
    size = b.intrinsic("fabs", x)
    near = b.fmul(size, _polynomial(b, b.fmul(size, size), _fit(_erf_over_x, 0, 1, 6)))
    far = b.fsub(1.0, _erfc(b, size))
    return b.intrinsic("copysign", b.select(b.compare("<", size, 1.0), near, far), x)


_WRITTEN_OUT = {"exp": _exp, "tanh": _tanh, "log": _log, "erf": _erf, "erfc": _erfc}
