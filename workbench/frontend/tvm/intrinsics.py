"""The functions on scalars, which are the same under `tvm`, `te`, `tir` and TVMScript's `T`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import is_extent
from workbench.arith.expr import FLOAT_FUNCTIONS, as_int, const, find, shift_left, shift_right
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.tvm.values import (
    GREATEST,
    Read,
    Value,
    apply,
    constant,
    dtype_of,
    matched,
    select,
    sized,
    value_of,
)
from workbench.ops.formulas import body

_KINDS: dict[str, Callable[[DType], bool]] = {
    "floats": lambda dtype: dtype.is_float,
    "integers": lambda dtype: dtype.is_integer,
    "bools": lambda dtype: dtype is DType.BOOL,
    "signed numbers": lambda dtype: not dtype.is_unsigned,
}


def _require(kind: str, name: str, *operands: Any) -> None:
    for dtype in (value.dtype for value in map(value_of, operands) if not _KINDS[kind](value.dtype)):
        advice = "Use a comparison to get a bool" if kind == "bools" else "Cast the operand"
        raise refusal(Kind.BAD_DTYPE, f"TVM's {name} takes {kind}, not {dtype}. {advice}.")


def _of(kind: str, function: str, name: str | None = None) -> Callable[..., Value]:
    """A primitive that TVM has only for one kind of type."""

    def checked(*operands: Any) -> Value:
        _require(kind, name or function, *operands)
        return apply(function, *operands)

    return checked


def _float_function(name: str, x: Any) -> Value:
    is_whole = name in ("floor", "ceil", "trunc", "round") and not value_of(x).dtype.is_float
    return value_of(x) if is_whole else _of("floats", name)(x)


def _composite(name: str, formula: Callable[..., Value], first: Any, *others: Any) -> Value:
    """The result has the first operand's type. For a 16-bit float, it is computed in float32."""
    _require("floats", name, first)
    dtype = value_of(first).dtype
    return formula(*(value_of(x).astype(dtype.arithmetic) for x in (first, *others))).astype(dtype)


def _core(name: str, x: Any) -> Value:
    """One that TVM defines as the workbench does."""
    if not name.startswith("is"):
        _require("floats", name, x)
    return sized(result := body(name, [value_of(x).stored]), result.dtype, x, x)


def _hypot(x: Value, y: Value) -> Value:
    """The shorter side is divided by the longer, so that no square overflows."""
    short, long = (apply(end, apply("abs", x), apply("abs", y)) for end in ("min", "max"))
    ratio = select(short.equal(long), 1, short / long)
    return long * apply("sqrt", ratio * ratio + 1)


def _power(x: Any, y: Any) -> Value:
    _require("floats", "power", result := apply("pow", x, y))
    return result


def _ceildiv(a: Any, b: Any) -> Value:
    """TVM's formula rounds up only if the divisor is positive and the sum does not wrap, as with sizes."""
    _require("integers", "ceildiv", a, b)
    x, y, dtype = matched(a, b)
    if x.dtype is DType.INT64 and not find(Read, x) and is_extent(y) and (as_int(y) or 0) >= 0:
        return apply("ceildiv", a, b)
    return apply("floordiv", apply("add", a, b) - constant(1, dtype), b)


def _bitwise(operation: Callable[[Any, Any], Value], a: Any, b: Any) -> Value:
    """Unlike in arithmetic, a Python int takes the other side's type. TVM first cuts it to 32 bits."""
    if type(a) is int and type(b) is not int:
        a = constant(const(a, DType.INT32).value, value_of(b).dtype)
    elif type(b) is int and type(a) is not int:
        b = constant(const(b, DType.INT32).value, value_of(a).dtype)
    return operation(a, b)


def _shift(how: Callable[..., Any], value: Any, count: Any) -> Value:
    _require("integers", "shift", value, count)
    a, b, dtype = matched(value, count)
    return sized(how(a, b), dtype, value, count)


def _fold(function: str, *operands: Any) -> Value:
    return reduce(_of("bools", function, f"logical {function}"), map(value_of, operands))


def _limit(is_greatest: bool, dtype: Any) -> Value:
    kind = dtype_of(dtype)
    if not kind.is_float:
        return constant(kind.limits[is_greatest], kind)
    return constant(GREATEST[kind] * (1 if is_greatest else -1), kind)


def typed(value: Any, dtype: Any = None) -> Value:
    """`tvm.const(1, "int8")`, or `T.int8(1)`."""
    number = float(value) if value in ("inf", "-inf", "nan") else value
    if not isinstance(number, int | float):
        return value_of(number).astype(dtype) if dtype else value_of(number)
    return constant(number, None if dtype is None else dtype_of(dtype))


def _extern(dtype: Any, name: Any, *arguments: Any) -> Value:
    """A function of C's maths library."""
    for known in (name, name.removeprefix("__").removesuffix("f")) if isinstance(name, str) else ():
        if known in FLOAT_FUNCTIONS:
            return _float_function(known, *arguments).astype(dtype)
    raise out_of_scope("calls of external functions")


_SPELLINGS: dict[str, Callable[..., Value]] = {
    "add Add": partial(apply, "add"),
    "sub subtract Sub": partial(apply, "sub"),
    "mul multiply Mul": partial(apply, "mul"),
    "div divide Div": partial(apply, "div"),
    "truncdiv": _of("integers", "div", "integer division"),
    "fmod truncmod Mod": partial(apply, "fmod"),
    "floordiv indexdiv FloorDiv": _of("integers", "floordiv", "integer division"),
    "floormod indexmod FloorMod": _of("integers", "mod", "integer division"),
    "ceildiv": _ceildiv,
    "Min minimum": partial(apply, "min"),
    "Max maximum": partial(apply, "max"),
    "lt less LT": partial(apply, "lt"),
    "le less_equal LE": partial(apply, "le"),
    "gt greater GT": lambda a, b: apply("lt", b, a),
    "ge greater_equal GE": lambda a, b: apply("le", b, a),
    "eq equal EQ": partial(apply, "eq"),
    "ne not_equal NE": partial(apply, "ne"),
    "logical_and And": partial(_fold, "and"),
    "logical_or Or": partial(_fold, "or"),
    "logical_not Not": _of("bools", "not", "logical not"),
    "bitwise_and": partial(_bitwise, partial(apply, "and")),
    "bitwise_or": partial(_bitwise, partial(apply, "or")),
    "bitwise_xor logical_xor": partial(_bitwise, partial(apply, "xor")),
    "bitwise_not": partial(apply, "not"),
    "shift_left left_shift bitwise_left_shift": partial(_bitwise, partial(_shift, shift_left)),
    "shift_right right_shift bitwise_right_shift": partial(_bitwise, partial(_shift, shift_right)),
    "neg negative": _of("signed numbers", "neg", "negation"),
    "abs fabs": partial(apply, "abs"),
    "pow power": _power,
}
ELEMENTWISE: dict[str, Callable[..., Value]] = {
    **{name: function for names, function in _SPELLINGS.items() for name in names.split()},
    **{name: partial(_float_function, name) for name in FLOAT_FUNCTIONS},
    "nearbyint": partial(_float_function, "round"),
    "atan2": partial(_composite, "atan2", partial(apply, "atan2")),
    "hypot": partial(_composite, "hypot", _hypot),
    "exp10": partial(_composite, "exp10", lambda x: apply("pow", 10, x)),
    **{name: partial(_core, name) for name in ("rsqrt", "sigmoid", "isnan", "isinf", "isfinite")},
    "where": select,
}
INTRINSICS: dict[str, Callable[..., Value]] = {
    **ELEMENTWISE,
    **dict.fromkeys(("if_then_else", "select"), lambda cond, t, f: select(cond, t, f)),
    **dict.fromkeys(("IntImm", "FloatImm"), lambda dtype, value: typed(value, dtype)),
    **dict.fromkeys(("call_pure_extern", "call_extern", "call_pure_intrin"), _extern),
    **dict.fromkeys(("likely", "Simplify"), value_of),
    **{dtype.value: partial(typed, dtype=dtype) for dtype in DType if not dtype.is_float8},
    "Cast": lambda dtype, value: value_of(value).astype(dtype),
    "Select": select,
    "const": typed,
    "cast": lambda src, dtype: value_of(src).astype(dtype),
    "all": partial(_fold, "and"),
    "any": partial(_fold, "or"),
    "min_value": partial(_limit, False),
    "max_value": partial(_limit, True),
    "infinity": lambda dtype: constant(math.inf, dtype_of(dtype)),
}
