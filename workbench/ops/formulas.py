"""What each pointwise op computes from scalars, and in which type.

>>> from workbench.arith.expr import Symbol
>>> from workbench.arith.printer import format_expr
>>> [dtype] = operand_types("sigmoid", [DType.INT32], ranks=[0])
>>> print(dtype, format_expr(body("sigmoid", [Symbol("x", dtype)])))
float32 1.0 / (1.0 + exp(neg(x)))
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

import numpy as np

from workbench.arith.dtypes import DType, common_dtype
from workbench.arith.expr import (
    FLOAT_FUNCTIONS,
    NARROW,
    Call,
    Const,
    Expr,
    as_expr,
    as_int,
    call,
    cast,
    const,
    rewrite,
    shift_left,
    shift_right,
)
from workbench.arith.primitives import PRIMITIVES
from workbench.diagnostics import Kind, plural, refusal
from workbench.ir.limits import fits
from workbench.ir.op import Load, Position, ReduceIndex


class Typing(Enum):
    """The type that the operands are brought to."""

    KEEP = auto()  # their common type
    ARITHMETIC = auto()  # the same, but float32 for 16-bit floats
    FLOAT = auto()  # the same, but float32 for integers and bools too
    DOUBLE = auto()  # as ARITHMETIC, but float64 for integers and bools
    FIRST = auto()  # that of the first; another integer beside an integer, or float beside a float, stays
    LOGICAL = auto()  # bool
    BITWISE = auto()  # their common type, which must not be a float
    INTEGER = auto()  # the same, but int32 for bools


@dataclass(frozen=True, slots=True)
class Formula:
    arity: int
    typing: Typing
    body: Callable[..., Expr]


def _primitive(function: str, typing: Typing) -> Formula:
    return Formula(PRIMITIVES[function].arity, typing, partial(call, function))


def _rounding(function: str) -> Formula:
    return Formula(1, Typing.KEEP, lambda x: call(function, x) if x.dtype.is_float else x)


def _sigmoid(x: Expr) -> Expr:
    return 1 / (1 + call("exp", -x))


def _sign(x: Expr) -> Expr:
    return call("where", x > 0, const(1, x.dtype), call("where", x < 0, -1, x))


def _lerp(start: Expr, end: Expr, weight: Expr) -> Expr:
    """It measures from the nearer end, so that the weights 0 and 1 give the ends exactly."""
    return call("where", weight < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight))


def _power(x: Expr, y: Expr) -> Expr:
    if x.dtype.is_float:
        return call("pow", x, y)
    if not 1 <= (exponent := as_int(y) or 0) <= 8:
        message = "pow on integers needs a constant exponent from 1 to 8. Cast to a float first."
        raise refusal(Kind.BAD_DTYPE, message)
    return math.prod([x] * (exponent - 1), start=x)


def _signbit(x: Expr) -> Expr:
    """The reciprocal tells -0.0 from 0.0. NaN counts as having no sign."""
    return call("or", x < 0, 1 / x < 0) if x.dtype.is_float else x < 0


def _nextafter(x: Expr, toward: Expr) -> Expr:
    """By Rump, Zimmermann, Boldo and Melquiond's method: just over half a unit rounds to a whole one."""
    info = np.finfo(x.dtype.numpy)
    unit, least, most = float(info.eps) / 2, float(info.smallest_subnormal), float(info.max)
    sign = call("where", x < toward, const(1, x.dtype), -1)

    def moved(value: Expr) -> Expr:
        return value + sign * (call("abs", value) * (unit * (1 + 2 * unit)))

    size = call("abs", x)
    near_zero = call("where", size < least / unit, x + sign * least, moved(x * (1 / unit)) * unit)
    finite = call("where", size < least / unit**2 / 2, near_zero, moved(x))
    stepped = call("where", size <= most, finite, call("max", call("min", x, most), -most))
    is_apart = call("or", x < toward, toward < x)
    return call("where", is_apart, stepped, call("where", call("eq", x, toward), toward, x + toward))


def _float_test(test: Callable[[Expr], Expr], otherwise: bool) -> Formula:
    # Comparing x with itself keeps the operand in the op, where the answer is the same for every integer.
    comparison = "eq" if otherwise else "ne"
    return Formula(1, Typing.KEEP, lambda x: test(x) if x.dtype.is_float else call(comparison, x, x))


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
    "isposinf": _float_test(lambda x: call("eq", x, math.inf), False),
    "isneginf": _float_test(lambda x: call("eq", x, -math.inf), False),
    "signbit": Formula(1, Typing.KEEP, _signbit),
    "nextafter": Formula(2, Typing.FLOAT, _nextafter),
    "gcd": _primitive("gcd", Typing.INTEGER),
    "clamp": Formula(3, Typing.KEEP, lambda x, low, high: call("min", call("max", x, low), high)),
    "threshold": Formula(3, Typing.KEEP, lambda x, limit, value: call("where", x <= limit, value, x)),
    "lerp": Formula(3, Typing.FLOAT, _lerp),
    "where": _primitive("where", Typing.KEEP),
}


_OPS_OF_PRIMITIVES = {
    **{"ceildiv": "ceil_div", "mod": "remainder", "min": "minimum", "max": "maximum"},
    **{"shl": "bitwise_left_shift", "shr": "bitwise_right_shift"},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor", "not")},
}


def op_of_primitive(function: str) -> str:
    """The pointwise op that comes down to a scalar primitive."""
    return _OPS_OF_PRIMITIVES.get(function, function)


def _nvfuser_ceil_div(x: Expr, y: Expr) -> Expr:
    """On integers it is the ceiling only where neither operand is negative."""
    if x.dtype.is_float:
        return cast(call("ceil", cast(x, DType.FLOAT64) / cast(y, DType.FLOAT64)), x.dtype)
    return (x + y - 1) / y


def _nvfuser_sign(x: Expr) -> Expr:
    """The sign of NaN is 0."""
    if not x.dtype.is_float:
        return _sign(x)
    return call("where", x > 0, 1, call("where", x < 0, const(-1, x.dtype), 0))


def _nvfuser_power(x: Expr, y: Expr) -> Expr:
    """Integers are raised by squaring. From the 64th power on, all but 0, 1 and -1 overflow anyway."""
    if x.dtype.is_float or 1 <= (as_int(y) or 0) <= 8:
        return _power(x, y)
    if (base := as_int(x)) is not None and (exponent := as_int(y)) is not None and exponent >= 0:
        return const(pow(base, exponent, 2**64), x.dtype)
    count = call("where", call("and", y >= 0, y < 64), y, y % 2 + 62)
    power, square = as_expr(const(1, x.dtype)), x
    for bit in range(6):
        power, square = power * call("where", call("eq", count // 2**bit % 2, 1), square, 1), square * square
    return call("where", call("and", y < 0, call("ne", call("abs", x), 1)), 0, power)


def _through_float(name: str) -> Formula:
    """The operand keeps its type, but nvFuser's kernel has the function only for floats."""

    def body(x: Expr) -> Expr:
        return FORMULAS[name].body(x if x.dtype.is_float else cast(x, DType.FLOAT32))

    return Formula(1, Typing.KEEP, body)


def _with_wide_bounds(name: str) -> Formula:
    """nvFuser's kernel compares in 64 bits. That is left out where the result is the same without it."""

    def body(x: Expr, *bounds: Expr) -> Expr:
        compared = bounds[:1] if name == "threshold" else () if x.dtype.is_float else bounds
        if all(_is_exact_in(bound, x.dtype) for bound in compared):
            return _body(FORMULAS[name], [cast(operand, x.dtype) for operand in (x, *bounds)])
        wide = DType.FLOAT64 if x.dtype.is_float else DType.INT64
        return cast(FORMULAS[name].body(*(cast(operand, wide) for operand in (x, *bounds))), x.dtype)

    return Formula(3, Typing.FIRST, body)


def _is_exact_in(value: Expr, dtype: DType) -> bool:
    if not isinstance(value, Const) or not fits(value.value, dtype):
        return value.dtype is dtype
    return not dtype.is_float or float(dtype.numpy.type(value.value)) == value.value


# The ops to which nvFuser gives another type or other values. `nvfuser=True` chooses these.
_NVFUSER_FORMULAS: dict[str, Formula] = FORMULAS | {
    "neg": _primitive("neg", Typing.ARITHMETIC),
    "sign": Formula(1, Typing.KEEP, _nvfuser_sign),
    "ceil_div": Formula(2, Typing.ARITHMETIC, _nvfuser_ceil_div),
    "pow": Formula(2, Typing.ARITHMETIC, _nvfuser_power),
    "gelu": Formula(1, Typing.DOUBLE, FORMULAS["gelu"].body),
    "lerp": Formula(3, Typing.ARITHMETIC, _lerp),
    **{name: _through_float(name) for name in ("relu", "silu")},
    **{name: _with_wide_bounds(name) for name in ("clamp", "threshold")},
}
# Wrapping an operand of these first gives the same as wrapping the result.
_MODULAR = ("add", "sub", "mul", "bitwise_and", "bitwise_or", "bitwise_xor", "where")


def _formula(name: str, nvfuser: bool) -> Formula:
    return (_NVFUSER_FORMULAS if nvfuser else FORMULAS)[name]


def operand_types(
    name: str, dtypes: Sequence[DType], ranks: Sequence[int], nvfuser: bool = False
) -> list[DType]:
    """The type that each operand is cast to. A rank is 0 for a tensor, 1 for a 0-d one and 2 for a scalar."""
    formula = _formula(name, nvfuser)
    if len(dtypes) != formula.arity:
        message = f"{name} takes {plural(formula.arity, 'operand')}, not {len(dtypes)}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    if formula.typing is Typing.FIRST:
        kind = dtypes[0].is_float, dtypes[0].is_integer
        return [dtype if (dtype.is_float, dtype.is_integer) == kind else dtypes[0] for dtype in dtypes]
    skipped = int(name == "where")
    if skipped and dtypes[0] is not DType.BOOL:
        message = f"The condition of where must be bool, not {dtypes[0]}. Compare it with 0."
        raise refusal(Kind.BAD_DTYPE, message)
    operands = list(zip(dtypes, ranks, strict=True))[skipped:]
    if nvfuser and len(set(dtypes[skipped:])) > 1:
        operands = [(dtype.arithmetic if rank == 2 else dtype, rank) for dtype, rank in operands]
    common = common_dtype(*([dtype for dtype, at in operands if at == rank] for rank in range(3)))
    match formula.typing:
        case Typing.FLOAT if not common.is_float:
            common = DType.FLOAT32
        case Typing.DOUBLE if not common.is_float:
            common = DType.FLOAT64
        case Typing.ARITHMETIC | Typing.FLOAT | Typing.DOUBLE:
            common = common.arithmetic
        case Typing.LOGICAL:
            common = DType.BOOL
        case Typing.BITWISE | Typing.INTEGER if common.is_float:
            raise refusal(Kind.BAD_DTYPE, f"{name} needs integers or bools, not {common}. Cast first.")
        case Typing.INTEGER if common is DType.BOOL:
            common = DType.INT32
    return [DType.BOOL] * skipped + [common] * len(operands)


def converted(operand: Expr, dtype: DType) -> Expr:
    """An operand in its `operand_types` type. An integer that does not fit is refused, not wrapped.

    A literal is refused now, and a size or a scalar input by the call in which it does not fit.
    """
    if (number := as_int(operand)) is not None and dtype.is_integer and not fits(number, dtype):
        wider = "int64" if number < 2**63 else "uint64"
        message = f"{number} does not fit in {dtype}. Cast the other operand to {wider} first."
        raise refusal(Kind.BAD_DTYPE, message)
    if may_wrap(operand.dtype, dtype) and number is None and not _varies(operand):
        return Call(NARROW, (operand,), dtype)
    return cast(operand, dtype)


def converted_by_nvfuser(scalar: Expr, dtype: DType) -> Expr:
    """A scalar operand as nvFuser's kernel computes it: it wraps, and no literal has fewer than 32 bits."""

    def rule(expr: Expr) -> Expr:
        is_ceil_div = isinstance(expr, Call) and expr.function == "ceildiv"
        return _nvfuser_ceil_div(*expr.children) if is_ceil_div else expr

    if (
        isinstance(scalar, Const)
        and scalar.dtype.is_narrow_float
        and dtype.is_float
        and not dtype.is_narrow_float
    ):
        scalar = const(scalar.value, DType.FLOAT32)
    return cast(rewrite(scalar, rule), dtype)


def may_wrap(source: DType, target: DType) -> bool:
    return source.is_integer and target.is_integer and not all(fits(end, target) for end in source.limits)


def body(name: str, operands: Sequence[Expr], nvfuser: bool = False) -> Expr:
    """The op on operands that have their `operand_types`."""
    formula = _formula(name, nvfuser)
    if name == "where" or formula.typing in (Typing.LOGICAL, Typing.BITWISE, Typing.FIRST):
        return formula.body(*operands)
    return _body(formula, operands)


def _body(formula: Formula, operands: Sequence[Expr]) -> Expr:
    """The primitives do no arithmetic on bools or 16-bit floats."""
    dtype = operands[-1].dtype
    working = DType.INT32 if dtype is DType.BOOL else dtype.arithmetic
    value = formula.body(*(cast(operand, working) for operand in operands))
    return value if value.dtype is DType.BOOL else cast(value, dtype)


def on_scalars(name: str, operands: Sequence[Expr]) -> Expr:
    """The op on expressions. An element of a tensor counts for more than a scalar, as the tensor would.

    Sizes, indices and integer inputs behave as Python's integers do, so `1 / n` is a float64.
    """
    ranks = [0 if _holds(operand, Load) else 2 for operand in operands]
    is_of_numbers = 0 not in ranks and not any(x.dtype.is_float for x in operands)
    if any(x.dtype.is_unsigned or (x.dtype.is_integer and x.dtype.itemsize < 4) for x in operands):
        # Beside a byte an index is as an array in NumPy: it widens the byte, where a number would wrap.
        pairs = zip(operands, ranks, strict=True)
        ranks = [0 if x.dtype.is_integer and not isinstance(x, Const) else rank for x, rank in pairs]
    types = operand_types(name, [operand.dtype for operand in operands], ranks)
    if is_of_numbers and types[-1].is_float:
        types = [DType.FLOAT64] * len(types)
    elif types[-1] is DType.BOOL and name in ("add", "sub", "neg") and not any(map(_varies, operands)):
        types = [DType.INT64] * len(types)
    elif name not in _MODULAR and any(may_wrap(x.dtype, types[-1]) and _varies(x) for x in operands):
        # No call can check an index, so it must not wrap before it is compared or divided by.
        exact = body(name, [cast(operand, DType.INT64) for operand in operands])
        return exact if exact.dtype is DType.BOOL else cast(exact, types[-1])
    return body(name, [converted(operand, dtype) for operand, dtype in zip(operands, types, strict=True)])


def on_nvfuser_scalars(name: str, operands: Sequence[Expr]) -> Expr:
    """The op as nvFuser has it on scalars.

    `ceilDiv` and `relu` of integers stay integer arithmetic of the usual form, since they may be extents.
    """
    types = operand_types(name, [x.dtype for x in operands], [2] * len(operands), nvfuser=True)
    values = [cast(operand, dtype) for operand, dtype in zip(operands, types, strict=True)]
    is_open = not all(isinstance(value, Const) for value in values)
    may_be_extent = types[0].is_integer and (name == "relu" or (name == "ceil_div" and is_open))
    return body(name, values, nvfuser=not may_be_extent)


def _varies(expr: Expr) -> bool:
    """Whether it can differ from one element of a stage to the next."""
    return _holds(expr, Load, Position, ReduceIndex)


def _holds(expr: Expr, *kinds: type[Expr]) -> bool:
    """It looks at the nearest parts first, so that adding a term to a long sum does not visit them all."""
    pending, seen = deque([expr]), set()
    while pending:
        if isinstance(part := pending.popleft(), kinds):
            return True
        if id(part) not in seen:
            seen.add(id(part))
            pending.extend(part.children)
    return False
