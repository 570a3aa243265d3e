"""Halide's operators and typing rules. Nothing is promoted: two uint8 give a uint8, which wraps."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import (
    Call,
    Const,
    Expr,
    Number,
    as_int,
    call,
    const,
    euclidean_div,
    euclidean_mod,
    find,
    shift_left,
    shift_right,
)
from workbench.frontend.halide.language import Access, Measure, invalid

Operand = Expr | Number

UNWRAPPED = (DType.INT32, DType.INT64)  # Halide takes these never to overflow
_RING = {"+": "add", "-": "sub", "*": "mul", "min": "min", "max": "max"}
_ON_BOOLS = {"+": "xor", "-": "xor", "*": "and", "min": "and", "max": "or"}
_BITWISE = {"&": "and", "|": "or", "^": "xor", "&&": "and", "||": "or"}
_RELATIONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne"}
_MIRRORED = {">": "<", ">=": "<="}


def bits(dtype: DType) -> int:
    return 1 if dtype is DType.BOOL else 8 * dtype.itemsize


def is_unsigned(dtype: DType) -> bool:
    return dtype is DType.BOOL or dtype.is_unsigned


def dtype_of(code: str, width: int) -> DType:
    """`code` is int, uint, float or bfloat."""
    name = "bool" if (code, width) == ("uint", 1) else f"{code}{width}"
    if name not in list(DType):
        raise invalid(f"There is no type {name}.")
    return DType(name)


def code_of(dtype: DType) -> str:
    return "uint" if dtype is DType.BOOL else dtype.value.rstrip("0123456789")


def with_bits(dtype: DType, width: int) -> DType:
    return dtype_of("float" if dtype.is_float else code_of(dtype), width)


def unsigned(dtype: DType) -> DType:
    return dtype_of("uint", bits(dtype))


def limits(dtype: DType) -> tuple[Number, Number]:
    if dtype.is_float:
        return -math.inf, math.inf
    return (False, True) if dtype is DType.BOOL else dtype.limits


def constant(value: Number, dtype: DType) -> Const:
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return Const(float(dtype.numpy.type(float(value))), dtype)
    if not math.isfinite(value):
        raise invalid(f"{value} cannot be represented as {dtype}.")
    return const(int(value) & 1 if dtype is DType.BOOL else value, dtype)


def literal(value: Operand) -> Expr:
    """A number on its own is an int32 or a float32."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, bool | float):
        return constant(value, DType.BOOL if isinstance(value, bool) else DType.FLOAT32)
    for dtype in (DType.INT32, DType.INT64, DType.UINT64):
        if fits(value, dtype):
            return const(value, dtype)
    raise invalid("An integer here does not fit in 64 bits.")


def fits(value: int, dtype: DType) -> bool:
    low, high = limits(dtype)
    return low <= value <= high


def cast(value: Operand, dtype: DType) -> Expr:
    value = literal(value)
    if value.dtype is dtype:
        return value
    if isinstance(value, Const):
        return constant(value.value, dtype)
    if value.dtype.is_float and not dtype.is_float and bits(dtype) < 32:  # so that it wraps, as on a CPU
        value = cast(value, DType.INT32)
    if dtype is DType.BOOL and value.dtype.is_integer:  # a bool is an integer of one bit
        return call("ne", call("and", value, 1), 0)
    return Call("cast", (value,), dtype)


def apply(function: str, *args: Expr) -> Expr:
    """A primitive on values of one type. 16-bit floats are rounded after each operation."""
    dtype = args[0].dtype
    if not dtype.is_half:
        return call(function, *args)
    result = call(function, *(cast(arg, DType.FLOAT32) for arg in args))
    return result if result.dtype is DType.BOOL else cast(result, dtype)


def matched(a: Operand, b: Operand) -> tuple[Expr, Expr]:
    """An int literal takes the type of the other side; otherwise both go to the wider type."""
    a, b = _beside(a, b), _beside(b, a)
    if a.dtype is b.dtype:
        return a, b
    if a.dtype.is_float or b.dtype.is_float:
        common = max((t for t in (b.dtype, a.dtype) if t.is_float), key=bits)
    else:
        code = "uint" if is_unsigned(a.dtype) and is_unsigned(b.dtype) else "int"
        common = dtype_of(code, max(bits(a.dtype), bits(b.dtype)))
    return cast(a, common), cast(b, common)


def _beside(value: Operand, other: Operand) -> Expr:
    if not isinstance(value, int) or not isinstance(other, Expr) or not fits(value, DType.INT32):
        return literal(value)
    if constant(value, other.dtype).value != value:
        raise invalid(
            f"The constant {value} does not fit in {other.dtype}, the type of the other operand. "
            "Cast one of them."
        )
    return constant(value, other.dtype)


def binary(symbol: str, left: Operand, right: Operand) -> Expr:
    if symbol in _MIRRORED:
        return binary(_MIRRORED[symbol], right, left)
    if symbol in ("<<", ">>"):
        return _shift(symbol, literal(left), right)
    if symbol in ("&", "|", "^"):
        _require_same_signedness(symbol, _beside(left, right).dtype, _beside(right, left).dtype)
    a, b = matched(left, right)
    if symbol in _RELATIONS:
        if a.dtype is DType.BOOL:
            a, b = cast(a, DType.UINT8), cast(b, DType.UINT8)
        return apply(_RELATIONS[symbol], a, b)
    if symbol in _BITWISE:
        if a.dtype.is_float or (len(symbol) == 2 and a.dtype is not DType.BOOL):
            raise invalid(
                f"{symbol} does not take {a.dtype}. Use a comparison to get a bool, or cast the operand."
            )
        return call(_BITWISE[symbol], a, b)
    if a.dtype is DType.BOOL:
        if symbol not in _ON_BOOLS:
            raise invalid(f"{symbol} does not take bools. Cast them.")
        return call(_ON_BOOLS[symbol], a, b)
    if symbol in _RING:
        return _folded(apply(_RING[symbol], a, b))
    if a.dtype.is_float:
        return apply("div", a, b) if symbol == "/" else _float_remainder(a, b)
    return _folded(_divided(symbol, a, b))


def _require_same_signedness(symbol: str, a: DType, b: DType) -> None:
    if not (a.is_float or b.is_float) and is_unsigned(a) != is_unsigned(b):
        raise invalid(
            f"{symbol} takes two signed or two unsigned integers, not {a} and {b}. Cast one of them."
        )


def _divided(symbol: str, a: Expr, b: Expr) -> Expr:
    """A divisor that is a size or a Param gets a form with no choice in it, whose bounds are exact."""
    if isinstance(b, Measure) and b.is_extent:
        return a // b if symbol == "/" else a % b
    if b.dtype in UNWRAPPED and as_int(b) is None and not find(Access, b):
        size = call("abs", b)
        return a // size * call("max", call("min", b, 1), -1) if symbol == "/" else a % size
    return euclidean_div(a, b) if symbol == "/" else euclidean_mod(a, b)


def _folded(expr: Expr) -> Expr:
    """Sizes are often sums of constants."""
    known = evaluate(expr, {}) if all(as_int(child) is not None for child in expr.children) else None
    return expr if known is None else const(known, expr.dtype)


def _float_remainder(a: Expr, b: Expr) -> Expr:
    x, y = cast(a, a.dtype.arithmetic), cast(b, b.dtype.arithmetic)
    return cast(x - y * call("floor", x / y), a.dtype)


def _shift(symbol: str, value: Expr, count: Operand) -> Expr:
    """A negative count shifts the other way."""
    forward, back = (shift_left, shift_right) if symbol == "<<" else (shift_right, shift_left)
    if not value.dtype.is_integer or not literal(count).dtype.is_integer:
        raise invalid(f"{symbol} takes integers. Cast them.")
    if isinstance(count, Expr):
        value = cast(value, with_bits(value.dtype, max(bits(value.dtype), bits(count.dtype))))
    count = literal(count)
    if (known := as_int(count)) is not None:
        return forward(value, known) if known >= 0 else back(value, -known)
    if count.dtype.is_unsigned:
        return forward(value, cast(count, value.dtype))
    return call(
        "where", count < 0, back(value, cast(-count, value.dtype)), forward(value, cast(count, value.dtype))
    )


def unary(symbol: str, value: Expr) -> Expr:
    if symbol == "+":
        return value
    if symbol == "-":
        return binary("-", 0, value)
    if value.dtype.is_float or (symbol == "!" and value.dtype is not DType.BOOL):
        raise invalid(
            f"{symbol} does not take {value.dtype}. Use a comparison to get a bool, or cast the operand."
        )
    return call("not", value)


def select(condition: Operand, chosen: Operand, other: Operand) -> Expr:
    condition, chosen, other = literal(condition), literal(chosen), literal(other)
    if is_signed_constant(condition):
        condition = cast(condition, DType.BOOL)
    if is_signed_constant(chosen):
        chosen = cast(chosen, other.dtype)
    if is_signed_constant(other):
        other = cast(other, chosen.dtype)
    if condition.dtype is not DType.BOOL:
        raise invalid(
            f"The condition of select must be a bool, not {condition.dtype}. Use a comparison, such as != 0."
        )
    if chosen.dtype is not other.dtype:
        raise invalid(
            f"The two values of select have different types, {chosen.dtype} and {other.dtype}. "
            "Cast one of them."
        )
    return call("where", condition, chosen, other)


def is_signed_constant(value: Expr) -> bool:
    return as_int(value) is not None and not value.dtype.is_unsigned


def clamp(value: Operand, low: Operand, high: Operand) -> Expr:
    value = literal(value)
    low, high = limit_for(value, low), limit_for(value, high)
    return binary("max", binary("min", value, high), low)


def limit_for(value: Expr, limit: Operand) -> Expr:
    limit = literal(limit)
    if isinstance(limit, Const) and constant(limit.value, value.dtype).value != limit.value:
        if not value.dtype.is_float:
            raise invalid(
                f"The clamp limit {limit.value} does not fit in {value.dtype}, "
                "the type of the clamped value. Cast one of them."
            )
    elif not isinstance(limit, Const) and not value.dtype.is_float and _may_change(limit, value.dtype):
        raise invalid(f"Cannot clamp {value.dtype} with a limit of type {limit.dtype}. Cast one of them.")
    return cast(limit, value.dtype)


def _may_change(limit: Expr, dtype: DType) -> bool:
    """Whether casting the limit to this integer type may change it. A size or a Param is taken to fit."""
    if limit.dtype.is_float:
        return True
    if not find(Access, limit) or all(fits(int(end), dtype) for end in limits(limit.dtype)):
        return False
    is_cast = isinstance(limit, Call) and limit.function == "cast"
    return not is_cast or _may_change(limit.children[0], dtype)


def fold(symbol: str, operands: list[Operand]) -> Expr:
    """From the right, as `min` and `max` of several are."""
    return literal(reduce(lambda total, operand: binary(symbol, operand, total), reversed(operands)))
