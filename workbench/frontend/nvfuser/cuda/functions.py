"""The scalar functions of CUDA and of nvFuser's runtime, as formulas. Most are rows of the op table."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from workbench.arith.dtypes import DType
from workbench.arith.expr import TRUE, Const, Expr, call, cast
from workbench.frontend.nvfuser.cuda.values import promoted
from workbench.ir_text.op_table import ROWS, pointwise_names
from workbench.ir_text.spellings import DTYPES, cast_types, pointwise_op
from workbench.ops.formulas import FORMULAS, Typing, body, operand_types

CONSTANTS: Mapping[str, Expr] = {
    **dict.fromkeys(("POS_INFINITY", "INFINITY"), Const(math.inf, DType.FLOAT32)),
    "NEG_INFINITY": Const(-math.inf, DType.FLOAT32),
    "NAN": Const(math.nan, DType.FLOAT32),
    "nvfuser_zero": Const(0),
}


def _without_nan(function: str, *operands: Expr) -> Expr:
    a, b = (cast(x, DType.FLOAT32) for x in operands)
    return call("where", call("ne", a, a), b, call("where", call("ne", b, b), a, call(function, a, b)))


def _rounded_up(*operands: Expr) -> Expr:
    size, unit = promoted(*operands)
    return (size + unit - 1) / unit * unit


def select(condition: Expr, a: Expr, b: Expr) -> Expr:
    return call("where", cast(condition, DType.BOOL), *((a, b) if a.dtype == b.dtype else promoted(a, b)))


# These have a form for integers. The others convert an integer to a double first.
_ON_INTEGERS = (Typing.ARITHMETIC, Typing.INTEGER)
_KEEP_INTEGERS = ("abs", "clamp", "threshold")
_KEEP_THEIR_TYPE = ("clamp", "threshold", "lerp")
# The helpers that are no op of the table, or whose formula here is plainer, by name and arity.
_HELPERS: Mapping[tuple[str, int], Callable[..., Expr]] = {
    ("where", 3): select,
    ("fmaxf", 2): partial(_without_nan, "max"),
    ("fminf", 2): partial(_without_nan, "min"),
    ("isreal", 1): lambda x: TRUE,
    ("relu", 1): lambda x: call("where", promoted(x)[0] <= 0, 0, *promoted(x)),
    ("alignBufferSize", 2): _rounded_up,
}


def scalar_function(name: str, count: int) -> Callable[[Sequence[Expr]], Expr] | None:
    """The function of `count` arguments that has this name, if there is one.

    >>> from workbench.arith.printer import format_expr
    >>> from workbench.arith.expr import Symbol
    >>> format_expr(scalar_function("rsqrtf", 1)([Symbol("x", DType.FLOAT32)]))
    '1.0 / sqrt(x)'
    """
    if (types := cast_types(name)) and (dtype := DTYPES.get(types[1])) and count == 1:
        return lambda args: cast(args[0], dtype)
    if helper := _HELPERS.get((name, count)):
        return lambda args: helper(*args)
    # Releases differ on whether `fmax` keeps a NaN. It drops one only where no output shows that.
    known = pointwise_names("printed")
    op = known.get(name) or pointwise_op(name.removeprefix("__"))
    if not op or FORMULAS[op].arity != count or (ROWS[op].sign and op != "fmod"):
        return None

    def apply(args: Sequence[Expr]) -> Expr:
        operands, typing = promoted(*args), FORMULAS[op].typing
        takes_integers = typing in _ON_INTEGERS or op in _KEEP_INTEGERS
        if name not in known or not (operands[0].dtype.is_float or takes_integers):
            operands = [cast(x, DType.FLOAT64 if name in known else DType.FLOAT32) for x in args]
        operand_types(op, [x.dtype for x in operands], [0] * count)  # which refuses a float where none fits
        result = body(op, operands, nvfuser=True)
        return cast(result, args[0].dtype) if op in _KEEP_THEIR_TYPE else result

    return apply
