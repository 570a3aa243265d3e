"""The functions on scalars, which are the same under `tvm`, `te`, `tir` and TVMScript's `T`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from workbench.ir.dtypes import DType
from workbench.ir.integers import shift_left, shift_right
from workbench.ir.scalars import FLOAT_FUNCTIONS
from workbench.repro.cpp.values import out_of_scope
from workbench.repro.tvm.values import (
    GREATEST,
    Value,
    apply,
    constant,
    dtype_of,
    matched,
    plain,
    select,
    sized,
    value_of,
)


def _floating(x: Any) -> Value:
    value = value_of(x)
    return value if value.dtype.is_float else value.astype("float32")


def _float_function(name: str, x: Any) -> Value:
    if name in ("floor", "ceil", "trunc", "round") and not value_of(x).dtype.is_float:
        return value_of(x)
    return apply(name, _floating(x))


def _in_float32(formula: Callable[[Value], Value], x: Any) -> Value:
    value = _floating(x)
    return formula(value.astype(value.dtype.arithmetic)).astype(value.dtype)


def _shift(how: Callable[..., Any], value: Any, count: Any) -> Value:
    a, b, dtype = matched(value, count)
    if not dtype.is_integer:
        raise out_of_scope(f"shifts of {dtype}")
    return sized(how(a, b), dtype, value, count)


def _fold(function: str, *operands: Any) -> Value:
    return reduce(partial(apply, function), map(value_of, operands))


def _limit(is_greatest: bool, dtype: Any) -> Value:
    kind = dtype_of(dtype)
    if not kind.is_float:
        return constant(kind.limits[is_greatest], kind)
    return constant(GREATEST[kind] * (1 if is_greatest else -1), kind)


def typed(value: Any, dtype: Any = None) -> Value:
    """`tvm.const(1, "int8")`, or `T.int8(1)`."""
    number = float(value) if value in ("inf", "-inf", "nan") else plain(value)
    if isinstance(number, Value):
        return number.astype(dtype) if dtype else number
    return constant(number, None if dtype is None else dtype_of(dtype))


def _extern(dtype: Any, name: Any, *arguments: Any) -> Value:
    """A function of C's maths library."""
    for known in (name, name.removeprefix("__").removesuffix("f")) if isinstance(name, str) else ():
        if known in FLOAT_FUNCTIONS:
            return _float_function(known, *arguments).astype(dtype)
    raise out_of_scope("calls of external functions")


def _is_infinite(x: Any) -> Value:
    value = _floating(x)
    return apply("eq", apply("abs", value), constant(math.inf, value.dtype))


_SPELLINGS = {
    "add": "add Add",
    "sub": "sub subtract Sub",
    "mul": "mul multiply Mul",
    "div": "div divide truncdiv Div",
    "fmod": "fmod truncmod Mod",
    "floordiv": "floordiv indexdiv floor_divide FloorDiv",
    "mod": "floormod indexmod floor_mod FloorMod",
    "ceildiv": "ceildiv",
    "min": "Min minimum",
    "max": "Max maximum",
    "lt": "lt less LT",
    "le": "le less_equal LE",
    "eq": "eq equal EQ",
    "ne": "ne not_equal NE",
    "and": "bitwise_and logical_and And",
    "or": "bitwise_or logical_or Or",
    "xor": "bitwise_xor logical_xor",
    "not": "bitwise_not logical_not Not",
    "neg": "neg negative",
    "abs": "abs fabs",
}
ELEMENTWISE: dict[str, Callable[..., Value]] = {
    **{name: partial(apply, function) for function, names in _SPELLINGS.items() for name in names.split()},
    **{name: partial(_float_function, name) for name in FLOAT_FUNCTIONS},
    **dict.fromkeys(("gt", "greater", "GT"), lambda a, b: apply("lt", b, a)),
    **dict.fromkeys(("ge", "greater_equal", "GE"), lambda a, b: apply("le", b, a)),
    **dict.fromkeys(("pow", "power"), lambda x, y: apply("pow", _floating(x), y)),
    **dict.fromkeys(("shift_left", "left_shift", "bitwise_left_shift"), partial(_shift, shift_left)),
    **dict.fromkeys(("shift_right", "right_shift", "bitwise_right_shift"), partial(_shift, shift_right)),
    "nearbyint": partial(_float_function, "round"),
    "atan2": lambda x, y: apply("atan2", _floating(x), y),
    "hypot": lambda x, y: apply("sqrt", _floating(x) * x + _floating(y) * y),
    "exp10": partial(_in_float32, lambda x: apply("pow", 10, x)),
    "rsqrt": partial(_in_float32, lambda x: apply("div", 1, apply("sqrt", x))),
    "sigmoid": partial(_in_float32, lambda x: apply("div", 1, apply("exp", apply("neg", x)) + 1)),
    "isnan": lambda x: apply("ne", x, x),
    "isinf": _is_infinite,
    "isfinite": lambda x: apply("and", apply("eq", x, x), apply("not", _is_infinite(x))),
    "where": select,
}
INTRINSICS: dict[str, Callable[..., Value]] = {
    **ELEMENTWISE,
    **dict.fromkeys(("if_then_else", "select"), lambda cond, t, f: select(cond, t, f)),
    **dict.fromkeys(("Cast", "IntImm", "FloatImm"), lambda dtype, value: typed(value, dtype)),
    **dict.fromkeys(("call_pure_extern", "call_extern", "call_pure_intrin"), _extern),
    **dict.fromkeys(("likely", "Simplify"), value_of),
    **{dtype.value: partial(typed, dtype=dtype) for dtype in DType},
    "Select": select,
    "const": typed,
    "cast": lambda src, dtype: value_of(src).astype(dtype),
    "all": partial(_fold, "and"),
    "any": partial(_fold, "or"),
    "min_value": partial(_limit, False),
    "max_value": partial(_limit, True),
    "infinity": lambda dtype: constant(math.inf, dtype_of(dtype)),
}
