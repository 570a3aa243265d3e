"""PyTorch's views of an array, for the readers of both Python scripts and C++ tests.

What PyTorch would refuse raises one of Python's own errors, and the reader then takes the array as unknown.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Self

from workbench.frontend.limits import LIMITS
from workbench.ir.strides import ArrayLayout

# The methods of `View` that take only numbers, and that both languages spell alike.
BY_NUMBERS = (
    *("t", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis", "unsqueeze", "squeeze"),
    *("narrow", "select", "unfold", "diagonal", "flatten"),
)
# These change the array that they are called on, as `x.t_()` does.
IN_PLACE = ("transpose_", "t_", "squeeze_", "unsqueeze_", "as_strided_", "resize_", "resize_as_")
REFUSED = (ArithmeticError, LookupError, TypeError, ValueError)
_MOST_PIECES = 64
_STAND_IN = 2  # for a size that the text leaves open, where strides are computed from it

Size = int | None


def known(sizes: Sequence[Size]) -> list[int]:
    if None in sizes:
        raise ValueError(sizes)
    return [size or 0 for size in sizes]


@dataclass(frozen=True, slots=True)
class View:
    """A size that the text leaves open is None. Strides and the offset count elements."""

    shape: tuple[Size, ...]
    _: KW_ONLY
    strides: tuple[int, ...] | None = None  # None if it is contiguous
    offset: int = 0

    @property
    def layout(self) -> ArrayLayout:
        shape = tuple(_STAND_IN if size is None else size for size in self.shape)
        return ArrayLayout(shape, self.strides or ArrayLayout.dense(shape).strides, self.offset)

    @property
    def _axes(self) -> list[tuple[Size, int]]:
        return list(zip(self.shape, self.layout.strides, strict=True))

    def _with_axes(self, axes: Sequence[tuple[Size, int]], skipped: int = 0) -> Self:
        """A view with these sizes and strides, which starts `skipped` elements further on."""
        shape, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
        numbers = (*(size or 0 for size in shape), *strides, self.offset + skipped)
        if len(axes) > LIMITS.array_axes or not all(0 <= number < 2**63 for number in numbers):
            raise ValueError(axes)
        return replace(self, shape=shape, strides=strides, offset=self.offset + skipped)

    def _place(self, axis: int) -> int:
        return range(len(self.shape))[axis]

    def _dense(self, order: Sequence[int]) -> Self:
        return replace(self, strides=ArrayLayout.dense(self.layout.shape, order).strides, offset=0)

    def _order_of(self, memory_format: str) -> list[int]:
        """For a format as either language spells it: `channels_last`, `ChannelsLast3d`, `Contiguous`."""
        axes = list(range(len(self.shape)))
        return [axes[0], *axes[2:], axes[1]] if memory_format.lower().startswith("channels") else axes

    def copied(self, memory_format: str = "preserve") -> Self:
        """A copy or a pointwise result. It has no gaps, and by default its axes lie in the same order."""
        is_preserved = memory_format.lower().startswith("preserve")
        return self._dense(self.layout.order if is_preserved else self._order_of(memory_format))

    def contiguous(self, memory_format: str = "contiguous") -> Self:
        """An array that is contiguous already is not copied, and so keeps its offset."""
        copy = self.copied(memory_format)
        return self if replace(self.layout, offset=0).lies_as(copy.layout) else copy

    def as_strided(self, shape: Sequence[Size], strides: Sequence[int], offset: int | None = None) -> Self:
        axes = list(zip(shape, strides, strict=True))
        return self._with_axes(axes, 0 if offset is None else offset - self.offset)

    def permute(self, order: Sequence[int]) -> Self:
        if sorted(map(self._place, order)) != list(range(len(self.shape))):
            raise ValueError(order)
        axes = self._axes
        return self._with_axes([axes[axis] for axis in order])

    def t(self) -> Self:
        return self.permute(range(len(self.shape))[::-1])

    def transpose(self, dim0: int, dim1: int) -> Self:
        axes = self._axes
        axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
        return self._with_axes(axes)

    def movedim(self, source: int, destination: int) -> Self:
        axes = self._axes
        axes.insert(self._place(destination), axes.pop(source))
        return self._with_axes(axes)

    swapaxes = swapdims = transpose
    moveaxis = movedim

    def unsqueeze(self, dim: int) -> Self:
        axes, place = self._axes, range(len(self.shape) + 1)[dim]
        span = axes[place][1] * self.layout.shape[place] if place < len(axes) else 1
        return self._with_axes([*axes[:place], (1, span), *axes[place:]])

    def squeeze(self, dim: int | None = None) -> Self:
        chosen = range(len(self.shape)) if dim is None or not self.shape else [self._place(dim)]
        return self._with_axes([x for place, x in enumerate(self._axes) if x[0] != 1 or place not in chosen])

    def expand(self, shape: Sequence[Size]) -> Self:
        axes = [(1, 0)] * (len(shape) - len(self.shape)) + self._axes
        pairs = zip(axes, shape, strict=True)
        return self._with_axes([axis if size in (axis[0], -1) else (size, 0) for axis, size in pairs])

    def slice(self, dim: int = 0, start: Size = None, end: Size = None, step: int = 1) -> Self:
        axes = self._axes
        size, stride = axes[dim]
        if (start, end, step) == (None, None, 1):
            return self
        kept = range(*known([size]))[start:end:step]
        axes[dim] = (len(kept), stride * step)
        return self._with_axes(axes, kept.start * stride)

    def narrow(self, dim: int, start: int, length: int) -> Self:
        return self.slice(dim, start).slice(dim, 0, length)

    def select(self, dim: int, index: int) -> Self:
        axes = self._axes
        size, stride = axes.pop(dim)
        return self._with_axes(axes, range(*known([size]))[index] * stride)

    def unfold(self, dimension: int, size: int, step: int) -> Self:
        axes = self._axes
        length, stride = known(axes[dimension])
        axes[dimension] = ((length - size) // step + 1, stride * step)
        return self._with_axes([*axes, (size, stride)])

    def diagonal(self, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Self:
        axes = self.slice(dim2 if offset >= 0 else dim1, abs(offset))._axes
        (rows, down), (columns, across) = known(axes[dim1]), known(axes[dim2])
        others = [axis for place, axis in enumerate(axes) if place not in map(self._place, (dim1, dim2))]
        skipped = offset * across if offset >= 0 else -offset * down
        return self._with_axes([*others, (min(rows, columns), down + across)], skipped)

    def split(self, split_size: int | Sequence[int], dim: int = 0) -> tuple[Self, ...]:
        """Into pieces of one size, or of each size in a list."""
        size = known(self.shape)[dim]
        starts = (
            range(0, size, split_size) if isinstance(split_size, int) else [0, *accumulate(split_size[:-1])]
        )
        if len(starts) > _MOST_PIECES:
            raise ValueError(split_size)
        return tuple(self.slice(dim, start, end) for start, end in pairwise([*starts, size]))

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Self, ...]:
        return self.split(-(-known(self.shape)[dim] // chunks), dim)

    def unbind(self, dim: int = 0) -> tuple[Self, ...]:
        return tuple(piece.squeeze(dim) for piece in self.split(1, dim))

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Self:
        before, after = self.shape[: self._place(start_dim)], self.shape[self._place(end_dim) + 1 :]
        return self.reshape([*before, -1, *after])

    def index(self, items: Sequence[Any]) -> Self:
        """Each item is an integer, a slice, None for a new axis, or `...` for all the other axes."""
        view, axis = self, 0
        for item in items:
            if item is ...:
                axis += len(self.shape) - sum(x is not None and x is not ... for x in items)
            elif item is None:
                view, axis = view.unsqueeze(axis), axis + 1
            elif isinstance(item, slice):
                step = 1 if item.step is None else item.step
                view, axis = view.slice(axis, item.start, item.stop, step), axis + 1
            else:
                view = view.select(axis, item)
        return view

    def reshape(self, shape: Sequence[Size]) -> Self:
        """A view where the strides allow one, and otherwise a contiguous copy."""
        if -1 in shape:
            rest = math.prod(known(self.shape)) // -math.prod(known(shape))
            shape = [rest if size == -1 else size for size in shape]
        copy = replace(self._with_axes([(size, 0) for size in shape]), strides=None, offset=0)
        if None in (*shape, *self.shape) or 0 in (*shape, *self.shape):
            return copy
        # Each new axis has to lie within one run of evenly spaced elements.
        runs, strides = self._runs(), []
        count, stride = 1, 1
        for size in reversed(known(shape)):
            if count == 1 and size > 1 and runs:
                count, stride = runs.pop()
            if count % size:
                return copy
            strides.append(stride)
            count, stride = count // size, stride * size
        return self.as_strided(shape, strides[::-1])

    def _runs(self) -> list[tuple[int, int]]:
        """The size and the stride of each axis, after merging the neighbours that are contiguous."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.layout.shape, self.layout.strides, strict=True):
            if size > 1:
                outer = runs.pop()[0] if runs and runs[-1][1] == size * stride else 1
                runs.append((outer * size, stride))
        return runs
