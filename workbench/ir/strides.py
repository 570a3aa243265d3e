"""Where the elements of an input's example array lie in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

# The widest vector has 16 elements, so two strides that are equal modulo this allow the same vectors.
_ALIGNMENT = 16


@dataclass(frozen=True, slots=True)
class ArrayLayout:
    """An array without its data. As in PyTorch, `strides` and `offset` count elements.

    `offset` is the distance from the aligned start of the storage to the first element.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(
        shape: Sequence[int], order: Sequence[int] | None = None, expanded: Sequence[int] = ()
    ) -> ArrayLayout:
        """With no gaps. `order` lists the axes, outermost first."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            if axis not in expanded:
                strides[axis] = step
                step *= max(shape[axis], 1)
        return ArrayLayout(tuple(shape), tuple(strides))

    @property
    def storage_size(self) -> int:
        """The number of elements in the smallest storage that holds the array."""
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + (0 if 0 in self.shape else last + 1)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes by falling stride. An axis of stride 0 has no place in memory, so it stays where it is."""
        stored = [axis for axis, stride in enumerate(self.strides) if stride]
        by_stride = iter(sorted(stored, key=lambda axis: -self.strides[axis]))
        return tuple(next(by_stride) if stride else axis for axis, stride in enumerate(self.strides))

    def with_expanded(self, expanded: Sequence[int]) -> ArrayLayout:
        """With stride 0 along these axes."""
        strides = tuple(0 if axis in expanded else stride for axis, stride in enumerate(self.strides))
        return ArrayLayout(self.shape, strides, self.offset)

    def lies_as(self, other: ArrayLayout) -> bool:
        """Whether each element of this shape is at the same place in both."""
        axes = zip(self.shape, self.strides, other.strides, strict=True)
        return 0 in self.shape or (self.offset == other.offset and all(n == 1 or a == b for n, a, b in axes))

    def contiguous_strides(self, order: Sequence[int], expanded: Sequence[int] = ()) -> dict[int, int]:
        """The stride at which nvFuser calls an axis contiguous: the span of the next axis inward.

        Expanded axes and axes of one element are left out, as any stride suits them.
        """
        strides, span = {}, 1
        for axis in reversed(order):
            if self.shape[axis] > 1 and axis not in expanded:
                strides[axis], span = span, self.strides[axis] * self.shape[axis]
        return strides

    def contiguity(self, order: Sequence[int], expanded: Sequence[int] = ()) -> tuple[bool, ...]:
        """Whether each axis in `order` is contiguous."""
        wanted = self.contiguous_strides(order, expanded)
        return tuple(self.strides[axis] == wanted.get(axis, self.strides[axis]) for axis in order)

    def resized(self, shape: tuple[int, ...]) -> ArrayLayout:
        """The same kind of layout for another shape.

        The order of the axes stays, and so do zero strides and overlaps. An axis that was contiguous still
        is, and any other keeps a gap and its alignment: (5, 1024) at (1027, 1) becomes (5, 8) at (19, 1).
        """
        if shape == self.shape:
            return self
        strides, old_span, span = list(self.strides), 1, 1
        for axis in reversed(self.order):
            if not (stride := self.strides[axis]):
                continue
            if stride == old_span or self.shape[axis] <= 1:
                strides[axis] = span
            elif stride < old_span:
                strides[axis] = max(min(stride, span - 1), 1)
            else:
                strides[axis] = span + 1 + (stride - span - 1) % _ALIGNMENT
            old_span = stride * self.shape[axis] if self.shape[axis] > 1 else old_span
            span = strides[axis] * max(shape[axis], 1)
        return ArrayLayout(shape, tuple(strides), self.offset % _ALIGNMENT)
