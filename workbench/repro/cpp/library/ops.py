"""Pointwise ops, reductions, and the ops made of them."""

from __future__ import annotations

import math
import re
from typing import Any

from workbench.ir.dtypes import DType
from workbench.ir.extents import evaluate
from workbench.ir.scalars import ONE, ZERO, Const, Expr, cast, const
from workbench.repro.cpp.context import Context
from workbench.repro.cpp.library.scheduling import rfactor_siblings
from workbench.repro.cpp.overloads import Mismatch, convert, function, method
from workbench.repro.cpp.values import Enumerator, Record, check_size, out_of_scope, unread
from workbench.schedule.arguments import TensorRef, array_axes
from workbench.schedule.operators.formulas import FORMULAS, on_scalars

Operand = TensorRef | Expr

_SPELLINGS = {
    **{name: name for name in FORMULAS},
    "ceilDiv": "ceil_div",
    "mod": "fmod",
    "andOp": "bitwise_and",
    "orOp": "bitwise_or",
    "notOp": "bitwise_not",
    "xorOp": "bitwise_xor",
}
# The names in UnaryOpType and its kin, and in IrBuilder, in lower case and with no underscores.
_OP_TYPES = {
    **{spelling.lower().replace("_", ""): name for spelling, name in _SPELLINGS.items()},
    **{"max": "maximum", "min": "minimum"},
    **{"and": "bitwise_and", "or": "bitwise_or", "not": "bitwise_not"},
}
_REDUCERS = {"Add": ("sum", 0), "Mul": ("prod", 1), "Max": ("max", -math.inf), "Min": ("min", math.inf)}
_SCALAR_OPS = (
    "add",
    "sub",
    "mul",
    "div",
    "ceilDiv",
    "mod",
    "neg",
    "max",
    "min",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "where",
)


def apply(c: Context, name: str, *operands: Operand) -> Operand:
    scalars = [x for x in operands if isinstance(x, Expr)]
    if len(scalars) < len(operands):
        return c.define(name, *operands)
    if len(operands) != FORMULAS[name].arity:
        raise Mismatch
    result = on_scalars(name, scalars)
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
    return -(-a // b)


@function(*_SPELLINGS)
def pointwise(c: Context, *operands: Any, name: str) -> Operand:
    if all(isinstance(x, int | float) for x in operands):
        raise Mismatch  # the C library's, then
    operands = tuple(convert(c, x, Operand) for x in operands)
    return apply(c, _SPELLINGS[name], *operands)


@function(*(f"{builder}IrBuilder::{op}Expr" for builder in ("", "Simplifying") for op in _SCALAR_OPS))
def scalar_op(c: Context, *operands: Expr, name: str) -> Operand:
    return apply(c, _OP_TYPES[re.sub(r".*::|Expr$", "", name).lower()], *operands)


@function("unaryOp", "binaryOp", "ternaryOp")
def by_type(c: Context, op: Enumerator, *operands: Operand) -> Operand:
    if op.name == "Set":
        return c.define("set", *operands)
    if op.name == "RandLike":
        raise out_of_scope("random numbers (RandLike)")
    if op.name.lower() not in _OP_TYPES:
        raise unread(f"The reader does not know {op.enumeration}::{op.name}. Write out what it does.")
    return apply(c, _OP_TYPES[op.name.lower()], *operands)


@function("set", "segment_set")
def set_(c: Context, x: Operand) -> Operand:
    return c.define("set", x) if isinstance(x, TensorRef) else x


@function("castOp", "maybeCastOp", "IrBuilder::maybeCastExpr", "SimplifyingIrBuilder::maybeCastExpr")
def cast_op(c: Context, dtype: DType, x: Operand, *, name: str) -> Operand:
    if isinstance(x, Expr):
        return cast(x, dtype)
    return x if name != "castOp" and c[x].dtype is dtype else c.define("cast", x, dtype.value)


@function("add_alpha", "sub_alpha")
def with_alpha(c: Context, x: Operand, y: Operand, alpha: Expr, *, name: str) -> Operand:
    return apply(c, name[:3], x, apply(c, "mul", y, alpha))


@function("addcmul")
def addcmul(c: Context, x: Operand, y: Operand, z: Operand, scale: Expr) -> Operand:
    return apply(c, "add", x, apply(c, "mul", y, apply(c, "mul", z, scale)))


@function("sum", "prod", "max", "min", "mean")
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


@function("reductionOp")
def reduction_op(
    c: Context, op: Enumerator, axes: list[int], start: Const, x: TensorRef, keep_dim: bool = False
) -> TensorRef:
    if op.name not in _REDUCERS:
        raise unread(f"The reader does not know a reduction by {op.name}. Use Add, Mul, Max or Min.")
    name, identity = _REDUCERS[op.name]
    is_extreme = math.isinf(identity) and start.value * math.copysign(1, identity) >= 2**31 - 1
    if start.value != identity and not is_extreme:
        raise unread(f"A {name} that starts from {start.value} is not modelled. Start it from {identity}.")
    keeps_type = c[x].dtype if name in ("sum", "prod") and not c[x].dtype.is_float else None
    return reduction(c, x, axes, keep_dim, keeps_type, name=name)


@function("reductionOpRaw")
def raw_reduction(c: Context, op: Enumerator, axes: list[int], start: Const, x: TensorRef) -> TensorRef:
    if any(c[x].axes[c[x].visible[axis]].is_broadcast for axis in array_axes(c[x], axes, "reduce")):
        raise unread("A reduction that keeps a broadcast axis in its loops is not modelled. Use reductionOp.")
    return reduction_op(c, op, axes, start, x)


@function("Welford")
def welford(c: Context, x: TensorRef, axes: list[int]) -> Record:
    return _welford_result(c.define_several("welford", x, axes))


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
    variance, mean = c.define_several("var_mean", x, axes, correction, keep_dim=keep_dim)
    return Record("VarMeanResult", {"var": variance, "mean": mean})


@function("softmax")
def softmax(c: Context, x: TensorRef, axis: int) -> TensorRef:
    return c.define("softmax", x, axis)


@function("fusedMultiplySum")
def fused_multiply_sum(c: Context, x: TensorRef, y: TensorRef, axes: list[int]) -> TensorRef:
    return c.define("fused_multiply_sum", x, y, axes)


@function("full")
def full(c: Context, shape: list[Expr], value: Expr, dtype: DType) -> TensorRef:
    return c.define("full", shape, value, dtype.value)


@function("full_like")
def full_like(c: Context, like: TensorRef, value: Expr, dtype: DType | None = None) -> TensorRef:
    return full(c, list(c[like].shape), value, dtype or c[like].dtype)


@function("zeros", "ones")
def filled(c: Context, shape: list[Expr], dtype: DType, *, name: str) -> TensorRef:
    return full(c, shape, ONE if name == "ones" else ZERO, dtype)


@function("zeros_like", "ones_like")
def filled_like(c: Context, like: TensorRef, *, name: str) -> TensorRef:
    return full_like(c, like, ONE if name == "ones_like" else ZERO)


@function("iota")
def iota(
    c: Context, length: Expr, start: Expr | None = None, step: Expr | None = None, dtype: DType = DType.INT64
) -> TensorRef:
    return c.define("iota", length, start or ZERO, step or ONE, dtype.value)


@function("arange")
def arange(c: Context, end: Any, dtype: DType = DType.INT64) -> TensorRef:
    if isinstance(end, int):
        raise Mismatch  # a range to loop over
    return iota(c, convert(c, end, Expr), dtype=dtype)
