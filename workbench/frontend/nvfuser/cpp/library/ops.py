"""Pointwise ops, reductions, and the ops made of them."""

from __future__ import annotations

import math
import re
from functools import reduce
from typing import Any

from workbench.arith.dtypes import DType, common_dtype, wider
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ONE, ZERO, Const, Expr, as_expr, call, cast, const
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.arithmetic import binary
from workbench.frontend.interp.cpp.values import Enumerator, Record
from workbench.frontend.interp.values import check_size, not_understood
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.library.scheduling import rfactor_siblings
from workbench.frontend.nvfuser.cpp.overloads import FUNCTIONS, convert, function, method
from workbench.ir.limits import fits
from workbench.ir.python_syntax import TensorRef
from workbench.ir_text.op_table import pointwise_names
from workbench.ops.arguments import array_axes
from workbench.ops.formulas import FORMULAS, converted_by_nvfuser, on_nvfuser_scalars
from workbench.ops.pointwise import differs_in_nvfuser
from workbench.ops.reductions import count

Operand = TensorRef | Expr

_SPELLINGS = pointwise_names("cpp")
# The names in UnaryOpType and its kin, and in IrBuilder, in lower case and with no underscores.
_OP_TYPES = {
    **{spelling.lower().replace("_", ""): name for spelling, name in _SPELLINGS.items()},
    **{"max": "maximum", "min": "minimum"},
    **{"and": "bitwise_and", "or": "bitwise_or", "not": "bitwise_not"},
}
_LOGICAL = ("lt", "le", "gt", "ge", "eq", "ne", "logical_and", "logical_or")
_REDUCERS = {"Add": ("sum", 0), "Mul": ("prod", 1), "Max": ("max", -math.inf), "Min": ("min", math.inf)}
_SCALAR_OPS = "add sub mul div ceilDiv mod neg max min lt le gt ge eq ne where"


def dtype_of(c: Context, x: Operand) -> DType:
    return c[x].dtype if isinstance(x, TensorRef) else x.dtype


def on_tensors(c: Context, name: str, *operands: Operand | float) -> TensorRef:
    """A pointwise op, with the type and the values that nvFuser gives it."""
    resolved = [c[x] if isinstance(x, TensorRef) else as_expr(x) for x in operands]
    return c.define(name, *operands, **({"nvfuser": True} if differs_in_nvfuser(name, resolved) else {}))


def stored(value: Expr, dtype: DType) -> Expr:
    """The value of a full, a pad or an iota. nvFuser converts it, where the workbench's op would refuse."""
    if isinstance(value, Const) and fits(value.value, dtype):
        return value
    return converted_by_nvfuser(value, dtype)


def apply(c: Context, name: str, *operands: Operand) -> Operand:
    scalars = [x for x in operands if isinstance(x, Expr)]
    if len(scalars) < len(operands):
        return on_tensors(c, name, *operands)
    if len(operands) != FORMULAS[name].arity:
        raise Mismatch
    result = on_nvfuser_scalars(name, scalars)
    check_size(result)
    known = evaluate(result, {}) if result.dtype.is_integer else None
    if known is None:
        return result
    folded = const(known, result.dtype)
    return c.folded.setdefault(id(folded), folded)


@function("ceilDiv")
def ceil_div(c: Context, a: int, b: int) -> int:
    if b <= 0:
        raise Mismatch
    return int(binary("/", a + b - 1, b))


@function("clamp")
def clamp(c: Context, x: Operand, low: Operand | None = None, high: Operand | None = None) -> Operand:
    dtype = dtype_of(c, x)
    least, most = (const(end) for end in ((-math.inf, math.inf) if dtype.is_float else dtype.limits))
    return apply(c, "clamp", x, least if low is None else low, most if high is None else high)


@function(*_SPELLINGS)
def pointwise(c: Context, *operands: Any, name: str) -> Operand:
    if all(isinstance(x, int | float) for x in operands):
        raise Mismatch  # the C library's, then
    operands = tuple(convert(c, x, Operand) for x in operands)
    return apply(c, _SPELLINGS[name], *operands)


@function(*(f"{builder}IrBuilder::{op}Expr" for builder in ("", "Simplifying") for op in _SCALAR_OPS.split()))
def scalar_op(c: Context, *operands: Expr, name: str) -> Operand:
    return apply(c, _OP_TYPES[re.sub(r".*::|Expr$", "", name).lower()], *operands)


@function("unaryOp", "binaryOp", "ternaryOp")
def by_type(c: Context, op: Enumerator, *operands: Operand) -> Operand:
    if op.name == "Set":
        return c.define("set", *operands)
    if op.name == "RandLike" and isinstance(like := operands[0], TensorRef):
        return c.define("uniform", c[like].shape, 0.0, 1.0, c[like].dtype.value)
    if op.name.lower() not in _OP_TYPES:
        raise not_understood(
            f"The workbench does not recognize {op.enumeration}::{op.name}. Express it with other ops."
        )
    name = _OP_TYPES[op.name.lower()]
    if name == "neg" and len(operands) == 1 and isinstance(operands[0], TensorRef):
        return c.define(name, *operands)
    result = apply(c, name, *operands)
    if op.enumeration == "TernaryOpType" or name in _LOGICAL:
        return result
    # These functions do not promote as `add` or `sin` do: the result has the widest type of the operands.
    return cast_op(c, reduce(wider, (dtype_of(c, x) for x in operands)), result, name="maybeCastOp")


@function("set", "segment_set")
def set_(c: Context, x: Operand) -> Operand:
    return c.define("set", x) if isinstance(x, TensorRef) else x


@function("castOp", "maybeCastOp", "IrBuilder::maybeCastExpr", "SimplifyingIrBuilder::maybeCastExpr")
def cast_op(c: Context, dtype: DType, x: Operand, *, name: str) -> Operand:
    if isinstance(x, Expr):
        return cast(x, dtype)
    return x if name != "castOp" and c[x].dtype is dtype else c.define("cast", x, dtype.value)


def _promoted(c: Context, operands: list[Operand], scale: Expr) -> list[Operand]:
    """The operands and the scale in the common type of the operands, for which the scale does not count."""
    ranks = [int(not c[x].logical) if isinstance(x, TensorRef) else 2 for x in operands]
    pairs = list(zip(operands, ranks, strict=True))
    dtype = common_dtype(*([dtype_of(c, x) for x, at in pairs if at == rank] for rank in range(3))).arithmetic
    kind = dtype.is_float, dtype.is_integer
    return [
        x
        if isinstance(x, Expr) and (x.dtype.is_float, x.dtype.is_integer) == kind
        else cast_op(c, dtype, x, name="maybeCastOp")
        for x in (*operands, scale)
    ]


@function("add_alpha", "sub_alpha")
def with_alpha(c: Context, x: Operand, y: Operand, alpha: Expr, *, name: str) -> Operand:
    first, *factors = _promoted(c, [x, y], alpha)
    return apply(c, name[:3], first, apply(c, "mul", *factors))


@function("addcmul")
def addcmul(c: Context, x: Operand, y: Operand, z: Operand, scale: Expr) -> Operand:
    x, y, *factors = _promoted(c, [x, y, z], scale)
    return apply(c, "add", x, apply(c, "mul", y, apply(c, "mul", *factors)))


@function("sum", "prod", "max", "min")
def reduction(
    c: Context,
    x: TensorRef,
    axes: list[int],
    keep_dim: bool = False,
    dtype: DType | None = None,
    *,
    name: str,
) -> TensorRef:
    options: dict[str, Any] = {"keep_dim": True} if keep_dim else {}
    return c.define(name, x, axes, **options, **({"dtype": dtype.value} if dtype else {}))


@function("mean")
def mean(c: Context, x: TensorRef, axes: list[int], keep_dim: bool = False) -> TensorRef:
    """nvFuser sums in the operand's own type, or in int64, and divides by a double."""
    if c[x].dtype in (DType.FLOAT32, DType.FLOAT64):
        return reduction(c, x, axes, keep_dim, name="mean")
    total = reduction(c, x, axes, keep_dim, name="sum")
    terms = count(c[x], array_axes(c[x], axes, "reduce") if c[x].visible else ())
    return on_tensors(c, "div", total, cast(terms, DType.FLOAT64))


def is_neutral(reducer: str, start: float, dtype: DType) -> bool:
    """Whether a reduction that starts from this value gives what the workbench's does."""
    if reducer in ("sum", "prod"):
        return start == (reducer == "prod")
    least, most = (-3.4e38, 3.4e38) if dtype.is_float else dtype.limits  # any float's limit will do
    return start <= least if reducer == "max" else start >= most


@function("reductionOp")
def reduction_op(
    c: Context, op: Enumerator, axes: list[int], start: Const, x: TensorRef, keep_dim: bool = False
) -> TensorRef:
    if op.name not in _REDUCERS:
        raise not_understood(
            f"The workbench does not recognize a reduction by {op.name}. Use Add, Mul, Max or Min."
        )
    name, identity = _REDUCERS[op.name]
    if not is_neutral(name, start.value, c[x].dtype):
        raise not_understood(
            f"A {name} with the initial value {start.value} is not modelled. "
            f"Use the initial value {identity}."
        )
    keeps_type = c[x].dtype if name in ("sum", "prod") and not c[x].dtype.is_float else None
    return reduction(c, x, axes, keep_dim, keeps_type, name=name)


@function("reductionOpRaw")
def raw_reduction(c: Context, op: Enumerator, axes: list[int], start: Const, x: TensorRef) -> TensorRef:
    if any(c[x].axes[c[x].visible[axis]].is_broadcast for axis in array_axes(c[x], axes, "reduce")):
        raise not_understood(
            "A reduction that keeps a broadcast axis in its loops is not modelled. Use reductionOp."
        )
    return reduction_op(c, op, axes, start, x)


@function("Welford")
def welford(c: Context, x: TensorRef, axes: list[int]) -> Record:
    return _welford_result(moments(c, "welford", x, axes))


def moments(c: Context, operator: str, x: TensorRef, *arguments: Any, **options: Any) -> list[TensorRef]:
    """The results of `welford` or `var_mean`. In nvFuser the mean and the squares have the operand's type."""
    dtype = c[x].dtype
    if not dtype.is_float:
        raise not_understood(
            f"A Welford reduction in {dtype} is not modelled. Cast {c[x].name} to a float first."
        )
    results = c.define_several(operator, x, *arguments, **options)
    if dtype.is_narrow_float and operator == "welford":
        results[:2] = [c.define("cast", result, dtype.value) for result in results[:2]]
    return results


def _welford_result(tensors: list[TensorRef]) -> Record:
    return Record("WelfordResult", dict(zip(("avg", "var_sum", "n"), tensors, strict=True)))


@method("rFactor")
def rfactor_welford(c: Context, result: Record, axes: list[int]) -> Record:
    if result.kind != "WelfordResult":
        raise Mismatch
    siblings = list(result.fields.values())
    return _welford_result(rfactor_siblings(c, siblings[0], axes, siblings))


@function("variance_mean")
def variance_mean(c: Context, x: TensorRef, axes: list[int], correction: int, keep_dim: bool) -> Record:
    variance, average = moments(c, "var_mean", x, axes, correction, keep_dim=keep_dim)
    return Record("VarMeanResult", {"var": variance, "mean": average})


@function("full")
def full(c: Context, shape: list[Expr], value: Expr, dtype: DType) -> TensorRef:
    return c.define("full", shape, stored(value, dtype), dtype.value)


@function("full_like")
def full_like(c: Context, like: TensorRef, value: Expr, dtype: DType | None = None) -> TensorRef:
    return full(c, list(c[like].shape), value, dtype or c[like].dtype)


@function("zeros", "ones")
def filled(c: Context, shape: list[Expr], dtype: DType, *, name: str) -> TensorRef:
    return full(c, shape, ONE if name == "ones" else ZERO, dtype)


FUNCTIONS.table(TensorRef, {"zeros_like": lambda c, like: full_like(c, like, ZERO)})
FUNCTIONS.table(TensorRef, {"ones_like": lambda c, like: full_like(c, like, ONE)})


@function("iota")
def iota(
    c: Context, length: Expr, start: Expr | None = None, step: Expr | None = None, dtype: DType = DType.INT64
) -> TensorRef:
    return c.define("iota", length, stored(start or ZERO, dtype), stored(step or ONE, dtype), dtype.value)


@function("arange")
def arange(c: Context, *arguments: Any) -> TensorRef:
    """It takes an end, a start and an end, or those and a step; and then perhaps a type."""
    if not arguments or isinstance(arguments[0], int):
        raise Mismatch  # a range to loop over
    has_type = isinstance(arguments[-1], Enumerator)
    dtype = convert(c, arguments[-1], DType) if has_type else DType.INT64
    bounds = convert(c, list(arguments[: len(arguments) - has_type]), list[Expr])
    if len(bounds) == 1 and bounds[0].dtype.is_integer:
        return iota(c, bounds[0], dtype=dtype)
    if not 1 <= len(bounds) <= 3:
        raise Mismatch
    listed = [*bounds, ONE][:3] if bounds[1:] else [ZERO, *bounds, ONE]
    start, end, step = (cast(each, DType.FLOAT64 if dtype.is_float else DType.INT64) for each in listed)
    if isinstance(step, Const) and not step.value:
        raise refusal(Kind.BAD_ARGUMENT, "The step of arange cannot be 0. Use a non-zero step.")
    length = call("ceildiv", call("abs", end - start), call("abs", step)) if dtype.is_integer else None
    if isinstance(start, Const) and isinstance(end, Const) and isinstance(step, Const):
        steps = abs(end.value - start.value) / abs(step.value)
        length = const(math.ceil(steps)) if steps < 2**53 else length
    if length is None:
        raise not_understood(
            "The workbench needs constant, finite bounds for a floating-point arange. "
            "Use iota with a length instead."
        )
    return iota(c, length, start, step, dtype)
