"""`wb.AbstractTensor`: one schedule for the axes of several tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Self

from workbench.api.tensor import Axis, Tensor, axis_ids
from workbench.diagnostics import Kind, refusal, shown
from workbench.ir.domain import parse_parallel_type
from workbench.ops.arguments import extent, flag, integer, integers, parse_swizzle, sequence
from workbench.schedule.abstract_tensor import Dimensions, unzipped, zipped
from workbench.schedule.builder import ScheduleBuilder


class AbstractTensor:
    """Applies the same transforms to the axes of several tensors, like nvFuser's `AbstractTensor`.

    Each argument is a row, which is a list of axes of one tensor. The axes at the same position in all rows
    form one dimension. A tensor does not change until you pass its row to `set_loop_domain` or
    `set_allocation_domain`. This example pairs the axes of a tensor with those of its transpose:

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.permute(t, (1, 0), name="y"))
    >>> both = wb.AbstractTensor(t.loop_domain, y.loop_domain[::-1])
    >>> ours, theirs = both.merge(0).split(0, 32).parallelize(1, "TIDx").rows
    >>> t.set_loop_domain(ours), y.set_loop_domain(theirs)
    (t[iS8{4}, ithreadIdx.x9{32}], y[iS10{4}, ithreadIdx.x11{32}])
    """

    def __init__(self, *rows: Sequence[Axis]) -> None:
        self._rows = [_row(row) for row in rows]
        zipped(self._rows)  # which refuses rows of different lengths

    @property
    def rows(self) -> list[list[Axis]]:
        """The current axes of each row. nvFuser calls this `unzip`."""
        return [list(row) for row in self._rows]

    def add_row(self, row: Sequence[Axis]) -> Self:
        """Add a row of another tensor's axes, with one axis for each of the current dimensions."""
        self._rows = AbstractTensor(*self._rows, row)._rows
        return self

    def split(self, axis: int, factor: int | str, inner: bool = True) -> Self:
        """Split a dimension in every row."""
        size = extent(factor, "The factor of a split", least=1)
        return self._transform(lambda each: each.split(_axis(axis), size, flag(inner, "inner")))

    def merge(self, outer: int, inner: int | None = None) -> Self:
        """Merge two dimensions in every row. By default `inner` is the dimension after `outer`."""
        return self._transform(lambda each: each.merge(_axis(outer), None if inner is None else _axis(inner)))

    def swizzle(self, x: int, y: int, swizzle: str = "XOR") -> Self:
        """Swizzle two dimensions in every row."""
        return self._transform(lambda each: each.swizzle(_axis(x), _axis(y), parse_swizzle(swizzle)))

    def reorder(self, old_to_new: Mapping[int, int] | Sequence[int]) -> Self:
        """Reorder the dimensions in every row. The argument is as for `Tensor.reorder`."""
        if not isinstance(old_to_new, Mapping):
            old_to_new = dict(enumerate(integers(old_to_new, "The new places of the dimensions")))
        moves = [(_axis(old), _axis(new)) for old, new in old_to_new.items()]
        return self._transform(lambda each: each.reorder(moves))

    def parallelize(self, axis: int, parallel: str) -> Self:
        """Give a dimension a parallel type in every row."""
        return self._transform(lambda each: each.parallelize(_axis(axis), parse_parallel_type(parallel)))

    def __repr__(self) -> str:
        return f"AbstractTensor({', '.join(map(repr, self._rows))})"

    def _transform(self, change: Callable[[Dimensions], None]) -> Self:
        """The steps are tried aside first, so that a refusal in any row leaves the fusion as it was."""
        fusion = self._rows[0][0]._tensor._fusion
        rows = [axis_ids(fusion, row) for row in self._rows]
        change(dimensions := Dimensions(ScheduleBuilder(fusion._state), zipped(rows)))
        for taken in dimensions.builder.transitions:
            fusion.apply(taken.step)
        owners, made = fusion._state.owners, unzipped(dimensions.items)
        self._rows = [[Axis(Tensor(fusion, owners[axis]), axis) for axis in row] for row in made]
        return self


def _row(row: Sequence[Axis]) -> list[Axis]:
    axes = list(sequence(row, "A row of an abstract tensor"))
    if not axes or not all(isinstance(axis, Axis) for axis in axes):
        message = f"A row of an abstract tensor is a list of axes, such as t.loop_domain, not {shown(row)}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    return axes


def _axis(axis: int) -> int:
    return integer(axis, "The place of a dimension")
