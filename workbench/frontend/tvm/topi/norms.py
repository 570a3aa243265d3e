"""Softmax, and the other normalisations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from workbench.arith.dtypes import DType
from workbench.diagnostics import Kind, refusal
from workbench.frontend.tvm.intrinsics import ELEMENTWISE
from workbench.frontend.tvm.plan import Context
from workbench.frontend.tvm.tensors import Tensor, listed, tensor_of
from workbench.frontend.tvm.topi.basics import axis_of, mapped, reduced_over, staged
from workbench.frontend.tvm.values import Value, apply
from workbench.ir.op import Reducer


def _statistic(
    context: Context, name: str, reducer: Reducer, source: Tensor, axes: Sequence[int]
) -> Callable[..., Value]:
    """A reduction, as a function of all the indices of its source."""
    made = reduced_over(reducer, context, source, list(axes))
    made.name = name
    return lambda *i: made.at(*(index for at, index in enumerate(i) if at not in axes))


def _exponentials(
    context: Context, x: Any, axis: Any
) -> tuple[Callable[..., Value], Tensor, Callable[..., Value]]:
    axes = [axis_of(axis, tensor_of(x).ndim)]
    peak, exp = _statistic(context, "T_softmax_maxelem", Reducer.MAX, x, axes), ELEMENTWISE["exp"]
    powers = staged(context, "T_softmax_exp", x.sizes, lambda *i: exp(x.at(*i) - peak(*i)), "")
    return peak, powers, _statistic(context, "T_softmax_expsum", Reducer.SUM, powers, axes)


def softmax(context: Context, x: Any, axis: Any = -1) -> Tensor:
    _, powers, total = _exponentials(context, x, axis)
    return staged(context, "T_softmax_norm", x.sizes, lambda *i: powers.at(*i) / total(*i), "softmax_output")


def log_softmax(context: Context, x: Any, axis: Any = -1) -> Tensor:
    peak, _, total = _exponentials(context, x, axis)

    def formula(*i: Value) -> Value:
        return tensor_of(x).at(*i) - peak(*i) - apply("log", total(*i))

    return staged(context, "compute", x.sizes, formula, "log_softmax_output")


def _mean(
    context: Context, name: str, x: Tensor, axes: Sequence[int], term: Callable[[Value], Value]
) -> Callable[..., Value]:
    dtype = x.dtype.arithmetic if x.dtype.is_float else DType.FLOAT32
    terms = mapped(context, x, lambda value: term(value.astype(dtype)), name)
    total = _statistic(context, f"{name}_red", Reducer.SUM, terms, axes)

    def mean(*i: Value) -> Value:
        result = total(*i)
        for at in axes:
            result /= Value(x.sizes[at])
        return result

    return mean


def _require_one_type(x: Tensor, *parameters: Any) -> None:
    for other in (tensor_of(each).dtype for each in parameters if each is not None):
        if other is not x.dtype:
            raise refusal(
                Kind.BAD_DTYPE, f"The data is {x.dtype}, but a weight or a bias is {other}. Cast one."
            )


def rms_norm(context: Context, data: Any, weight: Any, axis: Any, epsilon: Any = 1e-5) -> Tensor:
    _require_one_type(x := tensor_of(data), weight)
    axes = sorted(axis_of(each, x.ndim) for each in listed(axis))
    square = _mean(context, "T_multiply", x, axes, lambda value: value * value)

    def formula(*i: Value) -> Value:
        scaled = x.at(*i) * ELEMENTWISE["rsqrt"](square(*i) + epsilon)
        return (scaled * tensor_of(weight).at(*(i[at] for at in axes))).astype(x.dtype)

    return staged(context, "T_rms_norm", x.sizes, formula)


def layer_norm(context: Context, data: Any, gamma: Any, beta: Any, axis: Any, epsilon: Any = 1e-5) -> Tensor:
    _require_one_type(x := tensor_of(data), gamma, beta)
    if not x.dtype.is_float:
        raise refusal(Kind.BAD_DTYPE, f"TVM's layer_norm takes floats, not {x.dtype}. Cast the data first.")
    axes = sorted(axis_of(each, x.ndim) for each in listed(axis))
    mean = _mean(context, "T_cast", x, axes, lambda value: value)
    centred = staged(context, "T_subtract", x.sizes, lambda *i: x.at(*i) - mean(*i))
    variance = _mean(context, "T_multiply", centred, axes, lambda value: value * value)

    def formula(*i: Value) -> Value:
        own = [i[at] for at in axes]
        normal = (centred.at(*i) * ELEMENTWISE["rsqrt"](variance(*i) + epsilon)).astype(x.dtype)
        scaled = normal * tensor_of(gamma).at(*own)
        return scaled if beta is None else scaled + tensor_of(beta).at(*own)

    return staged(context, "T_layer_norm", x.sizes, formula)
