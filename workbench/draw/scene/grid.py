"""A tensor's transforms as rows of axes: a merge spans its inputs, and a split divides its input.

A span can only join neighbours. Where that is not enough, a row repeats the axes in a new order.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import count, pairwise
from typing import NamedTuple

from workbench.ids import AxisId
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Transform

LEFT, RIGHT = 0, 1


class Span(NamedTuple):
    """An axis between two numbered vertical lines, from row `top` to row `bottom` inclusive."""

    axis: AxisId
    left: int
    right: int
    top: int
    bottom: int


class Row(NamedTuple):
    change: str  # what leads here from the row above: split, merge, resize, swizzle or reorder
    domain: str = ""  # the name of the domain that the axes across this row form, if it has one
    is_fresh: bool = False  # its cells do not line up with those above


class Grid(NamedTuple):
    """Spans tile every row from `LEFT` to `RIGHT`. The last row is the loop domain."""

    rows: tuple[Row, ...]
    spans: tuple[Span, ...]
    loop: tuple[int, ...]  # places in `spans`


@lru_cache(maxsize=2048)  # a step leaves most tensors as the same objects
def grid_of(tensor: Tensor) -> Grid:
    """The rows that lead from a tensor's root domain to its loop domain.

    >>> f = wb.Fusion()
    >>> y = wb.neg(f.input("x", (8, 6))).merge(0).split(0, 4)
    >>> grid = grid_of(y._ir)
    >>> for number, row in enumerate(grid.rows):
    ...     print(row.change or row.domain, [span.axis for span in grid.spans if span.top == number])
    logical [2, 3]
    merge [4]
    split [5, 6]
    """
    builder = _Builder()
    builder.restart(tensor.root, "")
    builder.name_row("root")
    builder.reach(tensor.logical, tensor.history(tensor.logical, since=tensor.root))
    builder.name_row("logical")
    builder.reach(tensor.loop, tensor.history(tensor.loop, since=tensor.logical))
    return Grid(tuple(builder.rows), tuple(builder.spans), tuple(builder.front))


@lru_cache(maxsize=256)
def allocation_grid(tensor: Tensor) -> Grid:
    """The rows that lead to the allocation domain instead."""
    grid = grid_of(tensor.with_domains(loop=tensor.allocation_domain))
    return grid._replace(rows=(*grid.rows[:-1], grid.rows[-1]._replace(domain="memory")))


def row_of(loops: Sequence[AxisId]) -> Grid:
    """A grid of the loop domain alone."""
    builder = _Builder()
    builder.restart(loops, "")
    return Grid(tuple(builder.rows), tuple(builder.spans), tuple(builder.front))


class _Builder:
    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.spans: list[Span] = []
        self.front: list[int] = []  # the spans across the last row, left to right
        self._lines = count(RIGHT + 1)

    @property
    def axes(self) -> list[AxisId]:
        return [self.spans[place].axis for place in self.front]

    def name_row(self, domain: str) -> None:
        self.rows[-1] = self.rows[-1]._replace(domain=domain)

    def restart(self, axes: Sequence[AxisId], change: str) -> None:
        self.rows.append(Row(change, is_fresh=True))
        self.front = self._divide(axes, LEFT, RIGHT)

    def reach(self, goal: Sequence[AxisId], transforms: Sequence[Transform]) -> None:
        pending = [transform for transform in transforms if transform.inputs]
        while pending or self.axes != list(goal):
            if ready := [transform for transform in pending if self._fits(transform)]:
                alike = [transform for transform in ready if type(transform) is type(ready[0])]
                done = self._add_row(alike)
                pending = [transform for transform in pending if transform not in done]
            else:
                wanted = _before(goal, pending)
                self.restart(wanted, "reorder" if set(wanted) == set(self.axes) else "replace")

    def _fits(self, transform: Transform) -> bool:
        axes, inputs = self.axes, list(transform.inputs)
        return inputs[0] in axes and axes[axes.index(inputs[0]) :][: len(inputs)] == inputs

    def _add_row(self, transforms: Sequence[Transform]) -> list[Transform]:
        self.rows.append(Row(type(transforms[0]).__name__.lower()))
        done = []
        for transform in filter(self._fits, transforms):
            start = self.axes.index(transform.inputs[0])
            stop = start + len(transform.inputs)
            left, right = self.spans[self.front[start]].left, self.spans[self.front[stop - 1]].right
            self.front[start:stop] = self._divide(transform.outputs, left, right)
            done.append(transform)
        for place in self.front:
            self.spans[place] = self.spans[place]._replace(bottom=len(self.rows) - 1)
        return done

    def _divide(self, axes: Sequence[AxisId], left: int, right: int) -> list[int]:
        row, first = len(self.rows) - 1, len(self.spans)
        lines = pairwise([left, *(next(self._lines) for _ in axes[1:]), right])
        self.spans += [Span(axis, *sides, row, row) for axis, sides in zip(axes, lines, strict=False)]
        return list(range(first, len(self.spans)))


def _before(goal: Sequence[AxisId], transforms: Sequence[Transform]) -> list[AxisId]:
    """The order of axes from which `transforms` come nearest to `goal`, with the next merges side by side."""
    axes = list(goal)
    for transform in reversed(transforms):
        start = min(place for place, axis in enumerate(axes) if axis in transform.outputs)
        touched = (*transform.inputs, *transform.outputs)
        axes = [
            *(axis for axis in axes[:start] if axis not in touched),
            *transform.inputs,
            *(axis for axis in axes[start:] if axis not in touched),
        ]
    return axes
