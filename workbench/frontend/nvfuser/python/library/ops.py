"""Pointwise ops, reductions and products."""

from __future__ import annotations

from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, as_expr, cast
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.nvfuser.cpp.library import composites, ops
from workbench.frontend.nvfuser.cpp.library.ops import Operand
from workbench.frontend.nvfuser.python.building import Building
from workbench.frontend.nvfuser.python.library.overloads import entry
from workbench.frontend.nvfuser.table_entries import plain
from workbench.ir.python_syntax import TensorRef
from workbench.ir_text.op_table import pointwise_names
from workbench.ops.arguments import array_axes
from workbench.ops.formulas import FORMULAS
from workbench.ops.reductions import count
from workbench.schedule.primitives.in_place import AliasOutput

_SPELLINGS = pointwise_names("python")


def apply(c: Building, name: str, *operands: Any) -> Any:
    if any(isinstance(x, TensorRef) for x in operands):
        return ops.on_tensors(c, name, *map(plain, operands))
    return ops.apply(c, name, *map(as_expr, operands))


@entry(*(f"ops.{name}" for name in _SPELLINGS))
def pointwise(c: Building, *operands: Operand, name: str) -> Any:
    if len(operands) != FORMULAS[_SPELLINGS[name]].arity:
        raise Mismatch
    return apply(c, _SPELLINGS[name], *operands)


@entry("ops.clamp")
def clamp(c: Building, arg: Operand, low: Expr | None = None, high: Expr | None = None) -> Any:
    if low is not None and high is not None:
        return apply(c, "clamp", arg, low, high)
    return ops.clamp(c, arg, low, high)


@entry("ops.cast")
def cast_op(c: Building, arg: Operand, dtype: DType) -> Operand:
    return cast(arg, dtype) if isinstance(arg, Expr) else c.define("cast", arg, dtype.value)


@entry("ops.isreal")
def is_real(c: Building, arg: Operand) -> Any:
    return apply(c, "logical_or", apply(c, "eq", arg, arg), True)


_REDUCTIONS = [f"ops.{name}" for name in ("sum", "prod", "max", "min")]


@entry(*_REDUCTIONS)
def reduction(
    c: Building,
    arg: TensorRef,
    dims: list[int] | int | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
    *,
    name: str,
) -> TensorRef:
    axes = list(range(len(c[arg].visible))) if dims is None else [dims] if isinstance(dims, int) else dims
    if name in ("max", "min") and dtype:
        arg, dtype = arg if c[arg].dtype is dtype else c.define("cast", arg, dtype.value), None
    return ops.reduction(c, arg, axes, keepdim, dtype, name=name)


@entry(*_REDUCTIONS)
def full_reduction(c: Building, arg: TensorRef, dtype: DType, *, name: str) -> TensorRef:
    return reduction(c, arg, dtype=dtype, name=name)


@entry("ops.var_mean")
def var_mean(
    c: Building, arg: TensorRef, dims: list[int], correction: int = 1, keepdim: bool = False
) -> list[TensorRef]:
    return ops.moments(c, "var_mean", arg, dims, correction, **({"keep_dim": True} if keepdim else {}))


@entry("ops.var")
def variance(c: Building, arg: TensorRef, dims: list[int], correction: int = 1, keepdim: bool = False) -> Any:
    return composites.variance(c, arg, dims, correction, keepdim, name="variance")


@entry("ops.welford")
def welford(c: Building, arg: TensorRef, dims: list[int]) -> list[TensorRef]:
    return ops.moments(c, "welford", arg, dims)


@entry("ops.batch_norm")
def batch_norm(
    c: Building,
    arg: TensorRef,
    weight: TensorRef | None,
    bias: TensorRef | None,
    running_mean: TensorRef | None,
    running_var: TensorRef | None,
    momentum: Expr,
    eps: Expr,
    training: bool,
    channels_last: bool = False,
) -> list[TensorRef]:
    """The output, the mean, and the inverse of the deviation."""
    [channel] = array_axes(c[arg], [-1 if channels_last else 1], "normalise")
    flags = [axis != channel for axis in range(len(c[arg].visible))]
    if training or running_mean is None or running_var is None:
        spread, mean = var_mean(c, arg, [axis for axis, flag in enumerate(flags) if flag], 0)
        mean = c.define("cast", mean, c[arg].dtype.value) if c[arg].dtype.is_narrow_float else mean
        if running_mean and running_var:
            terms = cast(count(c[arg], [axis for axis, flag in enumerate(flags) if flag]), DType.FLOAT64)
            _update_average(c, running_mean, mean, momentum)
            _update_average(c, running_var, apply(c, "mul", spread, terms / (terms - 1)), momentum)
    else:
        spread, mean = running_var, running_mean
    scale = apply(c, "rsqrt", apply(c, "add", spread, eps))
    output = arg
    for name, operand in (("sub", mean), ("mul", scale), ("mul", weight), ("add", bias)):
        output = c.define(name, output, c.define("broadcast", operand, flags)) if operand else output
    return [output, mean, scale]


def _update_average(c: Building, average: TensorRef, latest: TensorRef, momentum: Expr) -> None:
    """Overwrite a running statistic. Where it is the cast of an input, that input takes the new values."""
    kept = apply(c, "mul", average, apply(c, "sub", 1.0, momentum))
    new, held = apply(c, "add", kept, apply(c, "mul", latest, momentum)), c[average]
    held = c.state[held.producers[0]] if held.op and held.op.name == "cast" else held
    new = new if c[new].dtype is held.dtype else c.define("cast", new, held.dtype.value)
    c.take(AliasOutput(new.id, held.id, hidden=True))
