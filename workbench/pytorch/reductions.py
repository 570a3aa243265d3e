"""ATen's reductions, normalisations and matrix products."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from workbench.api import ops
from workbench.api import pointwise as wb
from workbench.api.tensor import Tensor
from workbench.arith.dtypes import DType
from workbench.pytorch.call import Call, Results, as_type, is_number


def _axes(x: Tensor, dim: Any) -> list[int]:
    """PyTorch takes an empty list of axes, like none, to mean them all."""
    rank, listed = len(x.shape), [dim] if isinstance(dim, int) else dim
    return [axis % rank for axis in listed] if listed and rank else list(range(rank))


def _widened(x: Tensor, dtype: str) -> Tensor:
    """In the type in which a result of type `dtype` is accumulated."""
    widened: Tensor = as_type(as_type(x, dtype), DType(dtype).arithmetic)
    return widened


def _reduce(
    reduction: Callable[..., Tensor], call: Call, x: Tensor, dim: Any = None, keepdim: bool = False
) -> Tensor:
    x = _widened(x, call.dtype)
    return reduction(x, _axes(x, dim), keepdim) if x.shape else x


def _truth(
    reduction: Callable[..., Tensor], call: Call, x: Tensor, dim: Any = None, keepdim: bool = False
) -> Any:
    """For `any` and `all` alone, an empty list of axes does mean none."""
    x = as_type(x, "bool")
    return x if dim == [] or not x.shape else reduction(x, _axes(x, dim), keepdim)


def _moments(
    call: Call, x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Results:
    """The variance and the mean, in two passes, which suits a kernel that keeps the elements in registers."""
    x, axes = _widened(x, call.dtype), _axes(x, dim)
    freedom = prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    freedom = max(freedom, 0) if isinstance(freedom, int | float) else wb.maximum(freedom, 0)
    if not axes:
        return lambda: (x - x) / freedom, lambda: x
    mean = ops.mean(x, axes, keep_dim=True)

    def variance() -> Any:
        deviation = x - mean
        return ops.sum(deviation * deviation, axes, keepdim) / freedom

    return variance, lambda: mean if keepdim else ops.squeeze(mean, axes)


def _place_of(
    reduction: Callable[..., Tensor], call: Call, x: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor:
    """The index of the first greatest or least element. NaN counts as both."""
    if not x.shape:
        return call.fusion.full([], 0, "int64")
    if dim is None:
        return ops.reshape(_place_of(reduction, call, ops.reshape(x, [-1]), 0), call.shape)
    [axis], rank = _axes(x, dim), len(x.shape)
    if is_number(length := x.shape[axis], 1):
        return call.fusion.full(call.shape, 0, "int64")
    is_extreme = wb.eq(x, reduction(x, axis, keep_dim=True)) | wb.isnan(x)
    places = ops.broadcast(call.fusion.iota(length), [k != axis for k in range(rank)])
    first: Tensor = ops.min(wb.where(is_extreme, places, length), axis, keepdim)
    return first


def _extreme(name: str, call: Call, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor | Results:
    """`max(x)`, `max(x, y)`, or the values and the indices of `max(x, dim)`."""
    reduction, pairwise = (ops.max, wb.maximum) if name == "max" else (ops.min, wb.minimum)
    if isinstance(dim, Tensor):
        result: Tensor = pairwise(as_type(x, call.dtype), as_type(dim, call.dtype))
        return result
    values = partial(_reduce, reduction, call, x, dim, keepdim)
    return values() if dim is None else (values, partial(_place_of, reduction, call, x, dim, keepdim))


def _softmax(call: Call, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    x = _widened(x, call.dtype)
    return ops.softmax(x, dim) if x.shape else wb.exp(x - x)


def _rms_norm(
    call: Call, x: Tensor, shape: list[Any], weight: Tensor | None = None, eps: Any = None
) -> Tensor:
    eps = float(np.finfo(DType(x.dtype).arithmetic.numpy).eps) if eps is None else eps
    return ops.rms_norm(x, weight, eps, list(range(-len(shape), 0)))


TABLE: dict[str, Callable[..., Any]] = {
    **{name: partial(_reduce, getattr(ops, name)) for name in ("sum", "prod", "mean")},
    **{name: partial(_extreme, name) for name in ("max", "min")},
    **dict.fromkeys(("matmul", "mm", "bmm"), lambda call, x, y: ops.matmul(x, y)),
    "prims.sum": partial(_reduce, ops.sum),
    "amax": partial(_reduce, ops.max),
    "amin": partial(_reduce, ops.min),
    "argmax": partial(_place_of, ops.max),
    "argmin": partial(_place_of, ops.min),
    "any": partial(_truth, ops.max),
    "all": partial(_truth, ops.min),
    "prims.var": lambda *arguments, **options: _moments(*arguments, **options)[0](),
    "var_mean": _moments,
    "_softmax": _softmax,
    "rms_norm": _rms_norm,
    "linear": lambda call, *operands: ops.linear(*operands),
}
