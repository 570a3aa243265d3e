"""What each pointwise op computes from scalars, and in which type."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from workbench.ir.diagnostics import plural, refusal
from workbench.ir.dtypes import DType, common_dtype
from workbench.ir.integers import shift_left, shift_right
from workbench.ir.ops import Load
from workbench.ir.scalars import ARITY, FLOAT_FUNCTIONS, Const, Expr, as_int, call, cast, const, find


class Typing(Enum):
    """The type that the operands are brought to."""

    KEEP = auto()  # their common type
    ARITHMETIC = auto()  # the same, but float32 for 16-bit floats
    FLOAT = auto()  # the same, but float32 for integers and bools too
    LOGICAL = auto()  # bool
    BITWISE = auto()  # their common type, which must not be a float
    INTEGER = auto()  # the same, but int32 for bools


@dataclass(frozen=True, slots=True)
class Formula:
    arity: int
    typing: Typing
    body: Callable[..., Expr]


def _primitive(function: str, typing: Typing) -> Formula:
    return Formula(ARITY[function], typing, partial(call, function))


def _rounding(function: str) -> Formula:
    return Formula(1, Typing.KEEP, lambda x: call(function, x) if x.dtype.is_float else x)


def _sigmoid(x: Expr) -> Expr:
    return 1 / (1 + call("exp", -x))


def _sign(x: Expr) -> Expr:
    return call("where", x > 0, const(1, x.dtype), call("where", x < 0, -1, x))


def _power(x: Expr, y: Expr) -> Expr:
    if x.dtype.is_float:
        return call("pow", x, y)
    if y not in [const(exponent, y.dtype) for exponent in range(1, 9)]:
        raise refusal(
            "bad-dtype", "pow on integers needs a constant exponent from 1 to 8. Cast to a float first."
        )
    return math.prod([x] * (int(y.value) - 1), start=x)  # type: ignore[attr-defined]


def _float_test(test: Callable[[Expr], Expr], otherwise: bool) -> Formula:
    # Comparing x with itself keeps the operand in the op, where the answer is the same for every integer.
    return Formula(
        1, Typing.KEEP, lambda x: test(x) if x.dtype.is_float else call("eq" if otherwise else "ne", x, x)
    )


FORMULAS: dict[str, Formula] = {
    **{name: _primitive(name, Typing.FLOAT) for name in (*sorted(FLOAT_FUNCTIONS), "atan2")},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc", "round")},
    **{name: _primitive(name, Typing.KEEP) for name in ("neg", "abs")},
    **{name: _primitive(name, Typing.ARITHMETIC) for name in ("add", "sub", "mul", "div", "fmod")},
    **{name: _primitive(name, Typing.ARITHMETIC) for name in ("lt", "le", "eq", "ne")},
    **{f"logical_{name}": _primitive(name, Typing.LOGICAL) for name in ("and", "or", "not")},
    **{f"bitwise_{name}": _primitive(name, Typing.BITWISE) for name in ("and", "or", "xor", "not")},
    "bitwise_left_shift": Formula(2, Typing.INTEGER, shift_left),
    "bitwise_right_shift": Formula(2, Typing.INTEGER, shift_right),
    "gt": Formula(2, Typing.ARITHMETIC, lambda x, y: x > y),
    "ge": Formula(2, Typing.ARITHMETIC, lambda x, y: x >= y),
    "truediv": _primitive("div", Typing.FLOAT),
    "floordiv": _primitive("floordiv", Typing.ARITHMETIC),
    "ceil_div": Formula(
        2, Typing.ARITHMETIC, lambda x, y: -(-x // y) if x.dtype.is_float else call("ceildiv", x, y)
    ),
    "remainder": _primitive("mod", Typing.ARITHMETIC),
    "minimum": _primitive("min", Typing.ARITHMETIC),
    "maximum": _primitive("max", Typing.ARITHMETIC),
    "pow": Formula(2, Typing.ARITHMETIC, _power),
    "relu": Formula(1, Typing.KEEP, lambda x: call("max", x, 0)),
    "sign": Formula(1, Typing.KEEP, _sign),
    "frac": Formula(1, Typing.KEEP, lambda x: x - call("trunc", x) if x.dtype.is_float else x * 0),
    "reciprocal": Formula(1, Typing.FLOAT, lambda x: 1 / x),
    "rsqrt": Formula(1, Typing.FLOAT, lambda x: 1 / call("sqrt", x)),
    "sigmoid": Formula(1, Typing.FLOAT, _sigmoid),
    "silu": Formula(1, Typing.FLOAT, lambda x: x * _sigmoid(x)),
    "gelu": Formula(1, Typing.FLOAT, lambda x: x * 0.5 * call("erfc", x * -math.sqrt(0.5))),
    "isnan": _float_test(lambda x: call("ne", x, x), False),
    "isinf": _float_test(lambda x: call("eq", call("abs", x), math.inf), False),
    "isfinite": _float_test(lambda x: call("abs", x) < math.inf, True),
    "clamp": Formula(3, Typing.KEEP, lambda x, low, high: call("min", call("max", x, low), high)),
    "threshold": Formula(3, Typing.KEEP, lambda x, limit, value: call("where", x <= limit, value, x)),
    "lerp": Formula(3, Typing.FLOAT, lambda start, end, weight: start + weight * (end - start)),
    "where": _primitive("where", Typing.KEEP),
}


def operand_types(name: str, dtypes: Sequence[DType], ranks: Sequence[int]) -> list[DType]:
    """The type that each operand is cast to. A rank is 0 for a tensor, 1 for a 0-d one and 2 for a scalar."""
    formula = FORMULAS[name]
    if len(dtypes) != formula.arity:
        raise refusal("bad-argument", f"{name} takes {plural(formula.arity, 'operand')}, not {len(dtypes)}.")
    skipped = int(name == "where")
    if skipped and dtypes[0] is not DType.BOOL:
        raise refusal(
            "bad-dtype", f"The condition of where must be bool, not {dtypes[0]}. Compare it with 0."
        )
    operands = list(zip(dtypes, ranks, strict=True))[skipped:]
    common = common_dtype(*([dtype for dtype, at in operands if at == rank] for rank in range(3)))
    match formula.typing:
        case Typing.ARITHMETIC:
            common = common.arithmetic
        case Typing.FLOAT:
            common = common.arithmetic if common.is_float else DType.FLOAT32
        case Typing.LOGICAL:
            common = DType.BOOL
        case Typing.BITWISE | Typing.INTEGER if common.is_float:
            raise refusal("bad-dtype", f"{name} needs integers or bools, not {common}. Cast first.")
        case Typing.INTEGER if common is DType.BOOL:
            common = DType.INT32
    return [DType.BOOL] * skipped + [common] * len(operands)


def converted(operand: Expr, dtype: DType) -> Expr:
    """An operand in its `operand_types` type. A literal that does not fit is refused, not wrapped."""
    if (number := as_int(operand)) is not None and dtype.is_integer and const(number, dtype).value != number:
        wider = "int64" if number < 2**63 else "uint64"
        raise refusal(
            "bad-dtype", f"{number} does not fit in {dtype}. Cast the other operand to {wider} first."
        )
    return cast(operand, dtype)


def body(name: str, operands: Sequence[Expr]) -> Expr:
    """The op on operands that have their `operand_types`."""
    formula, dtype = FORMULAS[name], operands[-1].dtype
    if name == "where" or formula.typing in (Typing.LOGICAL, Typing.BITWISE):
        return formula.body(*operands)
    working = DType.INT32 if dtype is DType.BOOL else dtype.arithmetic
    value = formula.body(*(cast(operand, working) for operand in operands))
    return value if value.dtype is DType.BOOL else cast(value, dtype)


def on_scalars(name: str, operands: Sequence[Expr]) -> Expr:
    """The op on expressions. An element of a tensor counts for more than a scalar, as the tensor would."""
    ranks = [0 if find(Load, operand) else 2 for operand in operands]
    if any(x.dtype.is_unsigned or (x.dtype.is_integer and x.dtype.itemsize < 4) for x in operands):
        # Beside a byte an index is as an array in NumPy: it widens the byte, where a number would wrap.
        pairs = zip(operands, ranks, strict=True)
        ranks = [0 if x.dtype.is_integer and not isinstance(x, Const) else rank for x, rank in pairs]
    types = operand_types(name, [operand.dtype for operand in operands], ranks)
    return body(name, [converted(operand, dtype) for operand, dtype in zip(operands, types, strict=True)])
