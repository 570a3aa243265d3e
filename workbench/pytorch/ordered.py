"""ATen's scans, sorts and scatters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from workbench.api import ops, ordered
from workbench.api import pointwise as wb
from workbench.api.tensor import Tensor
from workbench.arith.dtypes import DType
from workbench.diagnostics import Kind, refusal
from workbench.pytorch.call import Call, Results, as_type, over, stage
from workbench.pytorch.views import AdvancedIndex, broadcast_element

_COMBINERS = {"add": "add", "sum": "add", "multiply": "mul", "prod": "mul", "amax": "max", "amin": "min"}


def _scan(combine: str, call: Call, x: Tensor, dim: int) -> Any:
    x = as_type(as_type(x, call.dtype), DType(call.dtype).arithmetic)
    return ordered.scan(x, dim, combine) if x.shape else x


def _sort(call: Call, x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> Results:
    if not x.shape:
        return lambda: x, partial(call.fusion.full, [], 0, "int64")
    places = cache(partial(ordered.argsort, x, dim, descending))
    return lambda: ops.gather(x, dim, places()), places


def _topk(call: Call, x: Tensor, k: Any, dim: int = -1, largest: bool = True, *_: Any) -> Results:
    if not x.shape:
        return _sort(call, x)
    values, places = ordered.topk(x, k, dim, largest)
    return lambda: values, lambda: places


def _scatter(
    call: Call,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if not include_self or reduce not in (None, *_COMBINERS):
        message = "Only include_self=True with a sum, prod, amax or amin reduction is supported."
        raise refusal(Kind.OUT_OF_SCOPE, message)
    if isinstance(source, Tensor) and list(map(str, source.shape)) != list(map(str, index.shape)):
        larger = source  # of which PyTorch reads the corner
        source = stage(index.shape, lambda *i: larger[i], call.fusion)
    return ordered.scatter(x, dim, index, as_type(source, call.dtype), reduce and _COMBINERS[reduce])


def _index_put(
    call: Call, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Any:
    """`x[indices] = values`, or `+=`. As in PyTorch on a CPU, the last of equal indices wins."""
    values, [mask, *others] = as_type(values, call.dtype), indices
    if mask is not None and mask.dtype == "bool" and not others and not values.shape:
        is_new = [axis >= len(mask.shape) for axis in range(len(x.shape))]
        mask = ops.broadcast(mask, is_new) if any(is_new) else mask
        return wb.where(mask, x + values if accumulate else values, x)
    index = AdvancedIndex(x, indices)
    steps = [over(size, f"r{axis}") for axis, size in enumerate(index.shape)]

    def formula(*i: Any) -> ordered.Store:
        place = index.place(steps, [i[axis] for axis in range(len(i)) if axis not in index.tensors])
        target = index.element(place)
        value = broadcast_element(values, place)
        axes = [step for step in steps if not isinstance(step, int)]
        return ordered.store(target, x[target] + value if accumulate else value, over=axes)

    return ordered.update(x, formula)


TABLE: dict[str, Callable[..., Any]] = {
    "cumsum": partial(_scan, "add"),
    "cumprod": partial(_scan, "mul"),
    "sort": _sort,
    "topk": _topk,
    "scatter": _scatter,
    "scatter_reduce": _scatter,
    "scatter_add": partial(_scatter, reduce="add"),
    **dict.fromkeys(("index_put", "_unsafe_index_put"), _index_put),
}
