"""Ops made of reductions and the pointwise ops round them."""

from __future__ import annotations

from typing import Any

from workbench.ir.dtypes import DType
from workbench.ir.ops import Reducer
from workbench.ir.scalars import call
from workbench.ir.tensors import Tensor
from workbench.schedule.arguments import integer
from workbench.schedule.operators.builder import Builder, operator
from workbench.schedule.operators.pointwise import cast, pointwise
from workbench.schedule.operators.reductions import count, reduced_axes, reduction, welford
from workbench.schedule.operators.shapes import broadcast


def _in_float(b: Builder, x: Tensor) -> Tensor:
    return x if b.tensor(x).dtype in (DType.FLOAT32, DType.FLOAT64) else cast(b, x, DType.FLOAT32)


@operator
def mean(b: Builder, x: Tensor, axes: Any = None, keep_dim: bool = False) -> Tensor:
    total = reduction(Reducer.SUM, b, _in_float(b, x), axes, keep_dim)
    return pointwise("truediv", b, total, count(x, reduced_axes(b, x, axes)))


@operator
def var_mean(
    b: Builder, x: Tensor, axes: Any = None, correction: int = 1, keep_dim: bool = False
) -> list[Tensor]:
    chosen = reduced_axes(b, x, axes)
    average, squares, _ = welford(b, x, axes)
    freedom = call("max", count(x, chosen) - integer(correction, "The correction"), 0)
    results = [pointwise("truediv", b, squares, freedom), average]
    flags = [axis in chosen for axis in range(len(x.visible))]
    return [broadcast(b, result, flags) for result in results] if keep_dim else results


@operator
def softmax(b: Builder, x: Tensor, axis: int = -1) -> Tensor:
    shifted = pointwise("sub", b, x, reduction(Reducer.MAX, b, x, axis, keep_dim=True))
    weights = pointwise("exp", b, shifted)
    scale = pointwise("reciprocal", b, reduction(Reducer.SUM, b, weights, axis, keep_dim=True))
    return pointwise("mul", b, weights, scale)
