"""The scalar primitives and the casts as LLVM instructions, on scalars and vectors alike."""

from __future__ import annotations

from workbench.arith.dtypes import DType
from workbench.backends.cpu.codegen.builder import (
    F16,
    F32,
    I16,
    I32,
    REGISTER_TYPES,
    Builder,
    Value,
    constant,
    shaped,
)
from workbench.backends.cpu.codegen.math_functions import float_function

DIVISIONS = frozenset({"div", "floordiv", "ceildiv", "mod", "fmod"})
_OPERATORS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_INTEGER_INSTRUCTIONS = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor"}


def primitive(b: Builder, function: str, dtype: DType, *args: Value) -> Value:
    """`dtype` is that of the arguments."""
    if function in _OPERATORS:
        is_unsigned = dtype is DType.BOOL or dtype.is_unsigned
        return (b.icmp_unsigned if is_unsigned else b.compare)(_OPERATORS[function], *args)
    if dtype.is_float:
        return _on_floats(b, function, dtype, *args)
    if function in DIVISIONS:
        return b.lane_by_lane(lambda x, y: _divide_by_any(b, function, dtype, x, y), dtype, *args)
    x = args[0]
    match function:
        case "not":
            return b.invert(x)
        case "neg":
            return b.sub(constant(x.type, 0), x)
        case "abs":
            return (
                x if dtype.is_unsigned else b.select(b.compare("<", x, 0), b.sub(constant(x.type, 0), x), x)
            )
        case "min" | "max":
            return b.intrinsic(("u" if dtype.is_unsigned else "s") + function, *args)
        case "shl" | "shr":
            return _shift(b, function, dtype, *args)
    return getattr(b, _INTEGER_INSTRUCTIONS[function])(*args)


def add_term(b: Builder, total: Value, term: Value) -> Value:
    """The step of a reduction that sums floats, which alone may become a fused multiply-add."""
    return b.fadd(total, term, flags=("contract",))


def _shift(b: Builder, function: str, dtype: DType, x: Value, count: Value) -> Value:
    """LLVM leaves a count of the width or more undefined."""
    last = constant(x.type, 8 * dtype.itemsize - 1)
    fitted = b.intrinsic("umin", count, last)
    if function == "shr" and not dtype.is_unsigned:
        return b.ashr(x, fitted)
    shifted = (b.shl if function == "shl" else b.lshr)(x, fitted)
    return b.select(b.compare("==", fitted, count), shifted, constant(x.type, 0))


def divide(b: Builder, function: str, dtype: DType, x: Value, y: Value) -> Value:
    """One of `DIVISIONS` on integers, by anything but 0 and -1."""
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
    result = divide(b, function, dtype, x, b.select(traps, constant(y.type, 1), y))
    return result if function in ("mod", "fmod") else b.select(traps, b.mul(x, y), result)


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
        case "abs":
            return b.intrinsic("fabs", x)
        case "min" | "max":
            # The inner choice is one instruction on x86, and gives `y` if either is NaN.
            chosen = b.select(b.compare("<" if function == "min" else ">", x, y), x, y)
            return b.select(b.compare("!=", x, x), x, chosen)
        case "floordiv" | "mod":
            return _floor_divide(b, dtype, x, y)[function == "mod"]
        case "ceildiv":
            return b.fneg(_floor_divide(b, dtype, b.fneg(x), y)[0])
    return float_function(b, function, dtype, *args)


def _floor_divide(b: Builder, dtype: DType, x: Value, y: Value) -> tuple[Value, Value]:
    """The quotient and remainder, from the exact `fmod`: `floor(x / y)` makes `1 // 0.1` ten, not nine."""
    zero, one = constant(x.type, 0.0), constant(x.type, 1.0)
    rest = float_function(b, "fmod", dtype, x, y)
    is_exact = b.compare("==", rest, 0.0)
    rounded_up = b.and_(b.invert(is_exact), b.xor(b.compare("<", rest, 0.0), b.compare("<", y, 0.0)))
    remainder = b.select(rounded_up, b.fadd(rest, y), rest)
    nearly = b.fsub(b.fdiv(b.fsub(x, rest), y), b.select(rounded_up, one, zero))
    below = b.intrinsic("floor", nearly)
    whole = b.select(b.compare(">", b.fsub(nearly, below), 0.5), b.fadd(below, one), below)
    ratio = b.fdiv(x, y)
    quotient = b.select(b.compare("==", y, 0.0), ratio, b.intrinsic("copysign", whole, ratio))
    return quotient, b.select(is_exact, b.intrinsic("copysign", zero, y), remainder)


_FLOAT32_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23  # between the exponents of float16 and float32


def convert(b: Builder, value: Value, source: DType, target: DType, native_float16: bool) -> Value:
    if source is target:
        return value
    if source.is_half:
        widened = _from_half(b, value, source, native_float16)
        return convert(b, widened, DType.FLOAT32, target, native_float16)
    if target.is_half and (source is DType.FLOAT64 or (source.is_integer and target is DType.BFLOAT16)):
        exact = _with_sticky_bit(b, value, source) if source in (DType.INT64, DType.UINT64) else value
        wide = _convert_plain(b, exact, source, DType.FLOAT64)
        return _to_half(b, _narrow_to_odd(b, wide), target, native_float16)
    if target.is_half:
        return _to_half(b, _convert_plain(b, value, source, DType.FLOAT32), target, native_float16)
    return _convert_plain(b, value, source, target)


def _convert_plain(b: Builder, value: Value, source: DType, target: DType) -> Value:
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
        high = b.select(b.compare("<", value, 2.0**64), b.fptoui(value, result), constant(result, -1))
        is_high = b.compare(">=", value, 2.0**63)
        return b.select(is_high, high, _convert_plain(b, value, source, DType.INT64))
    # LLVM leaves what does not fit undefined, and its saturating intrinsic goes lane by lane on x86.
    limit = 1 << (8 * target.itemsize - 1)
    low = b.select(b.compare("<", value, 0.0), constant(result, -limit), constant(result, 0))
    outside = b.select(b.compare(">", value, 0.0), constant(result, limit - 1), low)
    fits = b.compare("<", b.intrinsic("fabs", value), float(limit))
    return b.select(fits, b.fptosi(value, result), outside)


def _with_sticky_bit(b: Builder, value: Value, dtype: DType) -> Value:
    """A float64 has no room for the lowest 11 bits of a large integer, so one bit stands for them all."""
    mask = constant(value.type, 0x7FF)
    sticky = b.and_(b.or_(value, b.add(b.and_(value, mask), mask)), b.invert(mask))
    size = b.intrinsic("fabs", _convert_plain(b, value, dtype, DType.FLOAT64))
    return b.select(b.compare("<", size, 2.0**53), value, sticky)


def _from_half(b: Builder, bits: Value, dtype: DType, native_float16: bool) -> Value:
    floats, words = shaped(F32, bits), shaped(I32, bits)
    if dtype is DType.BFLOAT16:
        return b.bitcast(b.shl(b.zext(bits, words), constant(words, 16)), floats)
    if native_float16:
        return b.fpext(b.bitcast(bits, shaped(F16, bits)), floats)
    word = b.sext(bits, words)
    magnitude = b.and_(word, constant(words, 0x7FFF))
    shifted = b.shl(magnitude, constant(words, 13))
    subnormal = b.bitcast(b.fmul(b.sitofp(magnitude, floats), constant(floats, 2.0**-24)), words)
    finite = b.select(b.compare("<", magnitude, 0x400), subnormal, b.add(shifted, constant(words, _REBIAS)))
    special = b.or_(shifted, constant(words, _FLOAT32_INFINITY))
    unsigned = b.select(b.compare("<", magnitude, 0x7C00), finite, special)
    return b.bitcast(b.or_(unsigned, b.and_(word, constant(words, -(1 << 31)))), floats)


def _to_half(b: Builder, value: Value, dtype: DType, native_float16: bool) -> Value:
    halves, words = shaped(I16, value), shaped(I32, value)
    if dtype is DType.FLOAT16 and native_float16:
        return b.bitcast(b.fptrunc(value, shaped(F16, value)), halves)
    word, is_nan = b.bitcast(value, words), b.compare("!=", value, value)
    if dtype is DType.BFLOAT16:
        return b.trunc(b.select(is_nan, constant(words, 0x7FC0), _drop_bits(b, word, 16)), halves)
    size = b.intrinsic("fabs", value)
    normal = _drop_bits(b, b.sub(b.bitcast(size, words), constant(words, _REBIAS)), 13)
    # Beside 0.5, a float32's last bit is worth as much as a subnormal float16's.
    beside_half = b.bitcast(b.fadd(size, constant(value.type, 0.5)), words)
    subnormal = b.sub(beside_half, constant(words, 0x3F000000))
    finite = b.select(b.compare("<", size, 2.0**-14), subnormal, normal)
    special = b.select(is_nan, constant(words, 0x7E00), constant(words, 0x7C00))
    unsigned = b.select(b.compare("<", size, 2.0**16), finite, special)
    sign = b.and_(b.lshr(word, constant(words, 16)), constant(words, 0x8000))
    return b.trunc(b.or_(unsigned, sign), halves)


def _drop_bits(b: Builder, word: Value, count: int) -> Value:
    """Shift right, rounding to nearest with ties to even."""
    shift = constant(word.type, count)
    is_odd = b.and_(b.lshr(word, shift), constant(word.type, 1))
    return b.lshr(b.add(b.add(word, constant(word.type, (1 << (count - 1)) - 1)), is_odd), shift)


def _narrow_to_odd(b: Builder, value: Value) -> Value:
    """To float32, toward zero and with the last bit set if inexact, so that rounding again does no harm."""
    words = shaped(I32, value)
    nearest = b.fptrunc(value, shaped(F32, value))
    back = b.fpext(nearest, value.type)
    grew = b.compare(">", b.intrinsic("fabs", back), b.intrinsic("fabs", value))
    toward_zero = b.sub(b.bitcast(nearest, words), b.zext(grew, words))
    return b.bitcast(b.or_(toward_zero, b.zext(b.compare("!=", back, value), words)), nearest.type)
