"""ATen's convolutions and pools, and their gradients, as stages with a reduce axis for each window axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from operator import and_
from typing import Any

from workbench.api import ops
from workbench.api import pointwise as wb
from workbench.api.tensor import Tensor
from workbench.api.values import Scalar
from workbench.arith.dtypes import DType
from workbench.pytorch.call import Call, Results, is_number, over, stage

Indices = Sequence[Any]


@dataclass(frozen=True, slots=True)
class Window:
    """Offset `k` of the window at `place` covers the element `place * stride + k * dilation - padding`."""

    sizes: Sequence[Any]
    strides: Sequence[int]
    paddings: Sequence[int]
    dilations: Sequence[int]

    @classmethod
    def of(cls, rank: int, *lists: Sequence[Any]) -> Window:
        """ATen lets one number stand for every axis."""
        return cls(*(list(numbers) * (rank // len(numbers)) for numbers in lists))

    def offsets(self) -> list[Any]:
        return [over(size, f"k{axis}") for axis, size in enumerate(self.sizes)]

    def element(self, place: Indices, offsets: Indices) -> list[Any]:
        axes = zip(place, offsets, self.strides, self.paddings, self.dilations, strict=True)
        return [_scalar(p * stride + k * dilation - padding) for p, k, stride, padding, dilation in axes]

    def place(self, element: Indices, offsets: Indices, places: Sequence[Any]) -> tuple[list[Any], Scalar]:
        """The window that has `element` at these offsets, and whether there is one among `places`."""
        axes = zip(element, offsets, self.paddings, self.dilations, strict=True)
        starts = [
            (_scalar(e + padding - k * dilation), s)
            for (e, k, padding, dilation), s in zip(axes, self.strides, strict=True)
        ]
        place = [start // stride for start, stride in starts]
        is_start = [wb.eq(start % stride, 0) for start, stride in starts if stride > 1]
        return place, reduce(and_, is_start, _is_inside(place, places))


@dataclass(frozen=True, slots=True)
class AdaptiveWindow:
    """Of `m` windows over `n` elements, that at `place` is from `place * n / m` to `(place + 1) * n / m`.

    The ends are rounded outwards. The windows that cover an element follow the same rule with `n` and `m`
    exchanged, so `reversed` serves the gradients.
    """

    elements: Sequence[Any]
    places: Sequence[Any]

    def reversed(self) -> AdaptiveWindow:
        return AdaptiveWindow(self.places, self.elements)

    def offsets(self) -> list[Any]:
        """Enough for the longest window."""
        sizes = (
            n if is_number(m, 1) else (n + m - 1) // m + (not is_number(n % m, 0))
            for n, m in zip(self.elements, self.places, strict=True)
        )
        return [over(size, f"k{axis}") for axis, size in enumerate(sizes)]

    def element(self, place: Indices, offsets: Indices) -> list[Any]:
        """An offset past the end of its window repeats the last element."""
        axes = zip(self._bounds(place), offsets, strict=True)
        return [wb.minimum(start + k, stop - 1) for (start, stop), k in axes]

    def total(self, place: Indices, term: Callable[[Indices], Any]) -> Any:
        """The sum of `term(element)` over the window."""
        axes = zip(self._bounds(place), offsets := self.offsets(), strict=True)
        is_inside = reduce(and_, (start + k < stop for (start, stop), k in axes))
        return _reduced(ops.sum, wb.where(is_inside, term(self.element(place, offsets)), 0), offsets)

    def count(self, place: Indices) -> Any:
        return math.prod(stop - start for start, stop in self._bounds(place))

    def _bounds(self, place: Indices) -> list[tuple[Scalar, Scalar]]:
        axes = zip(map(_scalar, place), self.elements, self.places, strict=True)
        return [(p * n // m, ((p + 1) * n + m - 1) // m) for p, n, m in axes]


def _scalar(index: Any) -> Scalar:
    scalar: Scalar = ops.cast(index, "int64")
    return scalar


def _reduced(reduction: Callable[..., Any], term: Any, axes: Indices) -> Any:
    real = [axis for axis in axes if isinstance(axis, Scalar)]
    return reduction(term, real) if real else term


def _is_inside(indices: Indices, shape: Sequence[Any]) -> Scalar:
    tests: list[Scalar] = [(index >= 0) & (index < size) for index, size in zip(indices, shape, strict=True)]
    return reduce(and_, tests)


def _channel(channel: Any, per_group: Any, groups: int, within: Any, others_per_group: Any) -> Any:
    """The channel of the other tensor that is number `within` in the same group as `channel`."""
    return within if groups == 1 else channel // per_group * others_per_group + within


def _padded(x: Tensor, indices: Indices, window: Window) -> Scalar:
    return x.load(tuple(indices), "fill" if any(window.paddings) else "error")


def _convolved(call: Call, x: Tensor, weight: Tensor, window: Window, groups: int, shape: Indices) -> Tensor:
    outputs, inputs = weight.shape[0] // groups, weight.shape[1]
    c, offsets = over(inputs, "c"), window.offsets()

    def element(n: Any, o: Any, *place: Any) -> Any:
        at = (n, _channel(o, outputs, groups, c, inputs), *window.element(place, offsets))
        return _reduced(ops.sum, _padded(x, at, window) * weight[(o, c, *offsets)], [c, *offsets])

    return stage(shape, element, call.fusion)


def _transposed(call: Call, y: Tensor, weight: Tensor, window: Window, groups: int, shape: Indices) -> Tensor:
    """The gradient of `_convolved` with respect to `x`, given that of its result."""
    outputs, inputs = weight.shape[0] // groups, weight.shape[1]
    within, offsets = over(outputs, "o"), window.offsets()

    def element(n: Any, c: Any, *at: Any) -> Any:
        o = _channel(c, inputs, groups, within, outputs)
        place, exists = window.place(at, offsets, y.shape[2:])
        term = y[(n, o, *place)] * weight[(o, c if groups == 1 else c % inputs, *offsets)]
        return _reduced(ops.sum, wb.where(exists, term, 0), [within, *offsets])

    return stage(shape, element, call.fusion)


def _weight_gradient(call: Call, x: Tensor, y: Tensor, window: Window, groups: int, shape: Indices) -> Tensor:
    """The gradient of `_convolved` with respect to its weight, given that of its result."""
    n, place = over(x.shape[0], "n"), [over(size, f"p{axis}") for axis, size in enumerate(y.shape[2:])]

    def element(o: Any, c: Any, *offsets: Any) -> Any:
        at = (n, _channel(o, shape[0] // groups, groups, c, shape[1]), *window.element(place, offsets))
        return _reduced(ops.sum, _padded(x, at, window) * y[(n, o, *place)], [n, *place])

    return stage(shape, element, call.fusion)


def _convolution(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    strides, paddings, dilations, is_transposed, _, groups = options
    window = Window.of(len(x.shape) - 2, weight.shape[2:], strides, paddings, dilations)
    result = (_transposed if is_transposed else _convolved)(call, x, weight, window, groups, call.shape)
    return result if bias is None else result + ops.broadcast(bias, [k != 1 for k in range(len(x.shape))])


def _convolution_backward(call: Call, gradient: Tensor, x: Tensor, weight: Tensor, *options: Any) -> Results:
    _, strides, paddings, dilations, is_transposed, _, groups, _ = options
    window = Window.of(len(x.shape) - 2, weight.shape[2:], strides, paddings, dilations)
    large, small = (gradient, x) if is_transposed else (x, gradient)
    return (
        partial(
            _convolved if is_transposed else _transposed, call, gradient, weight, window, groups, x.shape
        ),
        partial(_weight_gradient, call, large, small, window, groups, weight.shape),
        partial(ops.sum, gradient, [axis for axis in range(len(x.shape)) if axis != 1]),
    )


def _flat(indices: Indices, shape: Sequence[Any]) -> Any:
    """The place of an element in its plane, which is how PyTorch says where a maximum is."""
    return reduce(lambda flat, axis: flat * shape[axis] + indices[axis], range(1, len(shape)), indices[0])


def _max_pool(
    rank: int,
    call: Call,
    x: Tensor,
    sizes: Any,
    stride: Any = (),
    padding: Any = (0,),
    dilation: Any = (1,),
    *_: Any,
) -> Results:
    return _maxima(rank, call, x, Window.of(rank, sizes, stride or sizes, padding, dilation))


def _adaptive_max_pool(rank: int, call: Call, x: Tensor, *_: Any) -> Results:
    return _maxima(rank, call, x, AdaptiveWindow(x.shape[-rank:], call.shape[-rank:]))


def _maxima(rank: int, call: Call, x: Tensor, window: Window | AdaptiveWindow) -> Results:
    """The maximum of each window, and its place."""
    plane = x.shape[-rank:]
    offsets, lowest = window.offsets(), -math.inf if DType(x.dtype).is_float else DType(x.dtype).limits[0]

    def greatest(*i: Any) -> Any:
        at = (*i[:-rank], *window.element(i[-rank:], offsets))
        return _reduced(ops.max, x.load(at, "fill", value=lowest), offsets)

    values = cache(partial(stage, call.shape, greatest, call.fusion))

    def place(*i: Any) -> Any:
        """That of the last NaN, which is counted down from -1, or else that of the first maximum."""
        at = window.element(i[-rank:], offsets)
        value, flat, nowhere = x[(*i[:-rank], *at)], _flat(at, plane), math.prod(plane)
        key = wb.where(wb.isnan(value), -1 - flat, wb.where(wb.eq(value, values()[i]), flat, nowhere))
        least = _reduced(ops.min, wb.where(_is_inside(at, plane), key, nowhere), offsets)
        return wb.where(least < 0, -1 - least, least)

    return values, partial(stage, call.shape, place, call.fusion)


def _spread(call: Call, window: Window, gradient: Tensor, share: Callable[[Indices, Indices], Any]) -> Tensor:
    """For each element, the sum of its `share(element, place)` in each window that covers it."""
    rank, offsets = len(window.sizes), window.offsets()

    def element(*i: Any) -> Any:
        place, exists = window.place(i[-rank:], offsets, gradient.shape[-rank:])
        return _reduced(ops.sum, wb.where(exists, share(i[-rank:], (*i[:-rank], *place)), 0), offsets)

    return stage(call.shape, element, call.fusion)


def _max_pool_backward(rank: int, call: Call, gradient: Tensor, x: Tensor, *options: Any) -> Tensor:
    sizes, strides, paddings, dilations, _, maxima = options

    def share(element: Indices, place: Indices) -> Any:
        return wb.where(
            wb.eq(maxima[tuple(place)], _flat(element, x.shape[-rank:])), gradient[tuple(place)], 0
        )

    return _spread(call, Window.of(rank, sizes, strides or sizes, paddings, dilations), gradient, share)


def _averaging(
    rank: int,
    x: Tensor,
    sizes: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> tuple[Window, Callable[[Indices], Any]]:
    """The window of an average pool, and what the sum at a place is divided by."""
    window = Window.of(rank, sizes, stride or sizes, padding, [1])

    def divisor(place: Indices) -> Any:
        margins = window.paddings if count_include_pad else [0] * rank
        axes = zip(
            window.element(place[-rank:], [0] * rank), window.sizes, x.shape[-rank:], margins, strict=True
        )
        lengths = (
            wb.minimum(at + k, size + margin) - wb.maximum(at, -margin) for at, k, size, margin in axes
        )
        return divisor_override or math.prod(lengths)

    return window, divisor


def _average_pool(rank: int, call: Call, x: Tensor, *options: Any) -> Tensor:
    window, divisor = _averaging(rank, x, *options)
    offsets = window.offsets()

    def element(*i: Any) -> Any:
        term = x.load((*i[:-rank], *window.element(i[-rank:], offsets)), "fill")
        return _reduced(ops.sum, ops.cast(term, DType(x.dtype).arithmetic), offsets) / divisor(i)

    return stage(call.shape, element, call.fusion)


def _average_pool_backward(rank: int, call: Call, gradient: Tensor, x: Tensor, *options: Any) -> Tensor:
    window, divisor = _averaging(rank, x, *options)
    return _spread(call, window, gradient, lambda _, place: gradient[tuple(place)] / divisor(place))


def _adaptive_average_pool(rank: int, call: Call, x: Tensor, *_: Any) -> Tensor:
    window, dtype = AdaptiveWindow(x.shape[-rank:], call.shape[-rank:]), DType(x.dtype).arithmetic

    def element(*i: Any) -> Any:
        total = window.total(i[-rank:], lambda at: ops.cast(x[(*i[:-rank], *at)], dtype))
        return total / window.count(i[-rank:])

    return stage(call.shape, element, call.fusion)


def _adaptive_pool_backward(
    rank: int, call: Call, gradient: Tensor, x: Tensor, maxima: Tensor | None = None
) -> Tensor:
    """The gradient of a max pool if the places of the `maxima` are given, and else of an average pool."""
    window = AdaptiveWindow(x.shape[-rank:], gradient.shape[-rank:])

    def element(*i: Any) -> Any:
        def share(place: Indices) -> Any:
            at = (*i[:-rank], *place)
            whole = ops.cast(gradient[at], DType(x.dtype).arithmetic)
            if maxima is None:
                return whole / window.count(place)
            return wb.where(wb.eq(maxima[at], _flat(i[-rank:], window.elements)), whole, 0)

        return window.reversed().total(i[-rank:], share)

    return stage(call.shape, element, call.fusion)


TABLE: dict[str, Callable[..., Any]] = {
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    **{f"max_pool{rank}d_with_indices": partial(_max_pool, rank) for rank in (2, 3)},
    **{f"max_pool{rank}d_with_indices_backward": partial(_max_pool_backward, rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d": partial(_average_pool, rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d_backward": partial(_average_pool_backward, rank) for rank in (2, 3)},
    **{f"adaptive_max_pool{rank}d": partial(_adaptive_max_pool, rank) for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d": partial(_adaptive_average_pool, rank) for rank in (2, 3)},
    **{
        f"{pool}_pool{rank}d_backward": partial(_adaptive_pool_backward, rank)
        for pool in ("adaptive_max", "_adaptive_avg")
        for rank in (2, 3)
    },
}
