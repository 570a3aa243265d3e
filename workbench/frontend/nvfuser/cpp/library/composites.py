"""Normalisations and other helpers, as the ops that nvFuser makes them of. Each op is a step of its own."""

from __future__ import annotations

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, Expr, call, cast
from workbench.diagnostics import Kind, plural, refusal
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.values import Record
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.library.ops import apply, mean, moments, reduction
from workbench.frontend.nvfuser.cpp.overloads import function
from workbench.ir.python_syntax import TensorRef
from workbench.ops.arguments import array_axes
from workbench.ops.reductions import count


def _kept_sum(c: Context, x: TensorRef, axes: list[int]) -> TensorRef:
    return reduction(c, x, axes, True, name="sum")


def _reciprocal(c: Context, count: Expr) -> TensorRef | Expr:
    return apply(c, "reciprocal", cast(count, DType.FLOAT64))


@function("variance", "standard_deviation")
def variance(
    c: Context, x: TensorRef, axes: list[int], correction: int, keep_dim: bool, *, name: str
) -> TensorRef:
    total = count(c[x], array_axes(c[x], axes, "reduce"))
    deviation = c.define("sub", x, mean(c, x, axes, True))
    squares = reduction(c, c.define("mul", deviation, deviation), axes, keep_dim, name="sum")
    freedom = call("max", total - correction, 0)
    result = c.define("mul", squares, _reciprocal(c, freedom))
    return result if name == "variance" else c.define("sqrt", result)


@function("log_softmax")
def log_softmax(c: Context, x: TensorRef, axis: int) -> TensorRef:
    shifted = c.define("sub", x, reduction(c, x, [axis], True, name="max"))
    return c.define("sub", shifted, c.define("log", _kept_sum(c, c.define("exp", shifted), [axis])))


def _last_axes(c: Context, x: TensorRef, normalised: list[int] | int) -> list[int]:
    rank, length = len(c[x].visible), len(normalised) if isinstance(normalised, list) else normalised
    if not 0 < length <= rank:
        message = f"Cannot normalise {plural(length, 'axis', 'axes')} of {c[x].name}, which has {rank}."
        raise refusal(Kind.SHAPE_MISMATCH, message, tensors=[x.id])
    return list(range(rank - length, rank))


def _inverse_deviation(c: Context, squares: TensorRef, total: Expr, epsilon: Expr) -> TensorRef:
    return c.define("rsqrt", c.define("add", c.define("mul", squares, _reciprocal(c, total)), epsilon))


@function("layer_norm")
def layer_norm(
    c: Context,
    x: TensorRef,
    shape: list[int] | int,
    weight: TensorRef | None,
    bias: TensorRef | None,
    epsilon: Expr,
) -> Record:
    axes = _last_axes(c, x, shape)
    flags = [axis in axes for axis in range(len(c[x].visible))]
    average, squares, _ = moments(c, "welford", x, axes)
    centre = c.define("broadcast", average, flags)
    centred = c.define("sub", x, centre)
    scale = _inverse_deviation(c, c.define("broadcast", squares, flags), count(c[x], axes), epsilon)
    output = c.define("mul", centred, scale)
    output = c.define("mul", output, weight) if weight else output
    output = c.define("add", output, bias) if bias else output
    return Record("ForwardNormResult", {"output": output, "mean": centre, "invstd": scale})


@function("rms_norm")
def rms_norm(
    c: Context, x: TensorRef, shape: list[int] | int, weight: TensorRef | None, epsilon: Expr
) -> Record:
    axes = _last_axes(c, x, shape)
    scale = _inverse_deviation(c, _kept_sum(c, c.define("mul", x, x), axes), count(c[x], axes), epsilon)
    output = c.define("mul", x, scale)
    output = c.define("mul", output, weight) if weight else output
    return Record("ForwardRMSNormResult", {"output": output, "invstd": scale})


@function("sum_to")
def sum_to(c: Context, x: TensorRef, shape: list[Expr]) -> TensorRef:
    leading = len(c[x].shape) - len(shape)
    if leading < 0:
        raise Mismatch
    shrinks = [new == ONE and old != ONE for old, new in zip(c[x].shape[leading:], shape, strict=True)]
    axes = [axis for axis, is_summed in enumerate([True] * leading + shrinks) if is_summed]
    return c.define("broadcast", c.define("sum", x, axes), shrinks) if axes else x


@function("biasEpilogue")
def bias_epilogue(c: Context, x: TensorRef, bias: TensorRef) -> TensorRef:
    """One bias for each row of a matrix, or of a batch of them."""
    batches = len(c[x].visible) - len(c[bias].visible) - 1
    flags = [True] * batches + [False] * len(c[bias].visible) + [True]
    return c.define("add", x, c.define("broadcast", bias, flags))
