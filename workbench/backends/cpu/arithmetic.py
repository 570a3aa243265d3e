"""The primitives of `ARITY`, other than `cast` and `where`, on scalars and vectors alike."""

from __future__ import annotations

from workbench.arith.dtypes import DType
from workbench.backends.cpu.builder import Builder, Value, constant
from workbench.backends.cpu.functions import float_function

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
