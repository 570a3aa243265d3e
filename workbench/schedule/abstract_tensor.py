"""nvFuser's `AbstractTensor`: a list of dimensions that is scheduled like a tensor, but belongs to none.

A dimension is one axis, a batch of axes that are all transformed alike, or None for a placeholder. Each
transform comes down to the steps that make axes by hand, so no domain changes until one is set to them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from workbench.arith.expr import Expr
from workbench.diagnostics import Kind, plural, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.step import Step
from workbench.ir.transforms import SwizzleType
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.domains import MergeIds, ParallelizeId, SplitId, SwizzleIds
from workbench.schedule.primitives.loops import new_order

Dimension: TypeAlias = "AxisId | list[Dimension] | None"


@dataclass
class Dimensions:
    """The dimensions of an abstract tensor. `builder` collects the steps that its transforms take.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> both = Dimensions(ScheduleBuilder(f._state), zipped([t._ir.loop, y._ir.loop]))
    >>> both.merge(0)
    >>> both.items, len(both.builder.transitions)
    ([[6, 7]], 2)
    """

    builder: ScheduleBuilder
    items: list[Dimension]

    def split(self, axis: int, factor: Expr, inner: bool = True) -> None:
        at = self._place(axis)
        halves = self._each(lambda tensor, source: SplitId(tensor, source, factor, inner), 2, self.items[at])
        self.items[at : at + 1] = halves

    def merge(self, outer: int, inner: int | None = None) -> None:
        first, second = self._place(outer), self._place(outer + 1 if inner is None else inner)
        [self.items[min(first, second)]] = self._each(MergeIds, 1, self.items[first], self.items[second])
        del self.items[max(first, second)]

    def flatten(self, start: int = 0, end: int = -1) -> None:
        first = self._place(start)
        for _ in range(first, self._place(end)):
            self.merge(first)

    def swizzle(self, x: int, y: int, kind: SwizzleType) -> None:
        x, y = self._place(x), self._place(y)
        self.items[x], self.items[y] = self._each(
            lambda tensor, row, column: SwizzleIds(tensor, row, column, kind), 2, self.items[x], self.items[y]
        )

    def parallelize(self, axis: int, parallel: ParallelType) -> None:
        self._each(lambda tensor, id_: ParallelizeId(tensor, id_, parallel), 0, self.items[self._place(axis)])

    def reorder(self, moves: Iterable[tuple[int, int]]) -> None:
        places = [(self._place(old), self._place(new)) for old, new in moves]
        if (order := new_order(places, len(self.items))) is None:
            message = (
                f"Cannot reorder the abstract tensor by {places}: name each axis and each new position at "
                "most once."
            )
            raise refusal(Kind.REPEATED_AXIS, message)
        self.items = [self.items[old] for old in order]

    def _place(self, axis: int) -> int:
        if not -len(self.items) <= axis < len(self.items):
            count = plural(len(self.items), "axis", "axes")
            raise refusal(Kind.NO_SUCH_AXIS, f"The abstract tensor has {count}, so it has no axis {axis}.")
        return axis % len(self.items)

    def _each(self, step: Callable[..., Step], outputs: int, *inputs: Dimension) -> list[Dimension]:
        """Take a step for each row of the inputs, and return the dimensions that the steps make."""
        if any(isinstance(each, list) for each in inputs):
            rows = [self._each(step, outputs, *row) for row in unzipped(inputs)]
            return [[row[place] for row in rows] for place in range(outputs)]
        if not (axes := [each for each in inputs if isinstance(each, int)]):
            return [None] * outputs
        if len(axes) < len(inputs):
            raise refusal(
                Kind.BAD_ARGUMENT, "A placeholder can be merged or swizzled only with another placeholder."
            )
        first = self.builder.state.next_axis
        self.builder.do(step(self._owner(axes[0]), *axes))
        return [AxisId(first + place) for place in range(outputs)]

    def _owner(self, axis: AxisId) -> TensorId:
        if axis not in self.builder.state.owners:
            message = (
                "A later step has replaced an axis of the abstract tensor. Create the abstract tensor again."
            )
            raise refusal(Kind.NO_SUCH_AXIS, message)
        return self.builder.state.owners[axis]


def zipped(rows: Sequence[Sequence[Any]]) -> list[Any]:
    """The dimensions that batch the axes of these rows, place by place."""
    if len(lengths := {len(row) for row in rows}) != 1:
        message = (
            f"All rows of an abstract tensor need the same number of axes, but these have {sorted(lengths)} "
            "axes."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    return [list(batch) for batch in zip(*rows, strict=True)]


def unzipped(dimensions: Sequence[Any]) -> list[list[Any]]:
    """The inverse of `zipped`. A dimension that is no batch is in every row."""
    if len(sizes := {len(each) for each in dimensions if isinstance(each, list)}) != 1:
        message = (
            "To be unzipped, all batched axes of an abstract tensor need the same size, but the sizes are "
            f"{sorted(sizes)}."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    rows = range(sizes.pop())
    return [[each[row] if isinstance(each, list) else each for each in dimensions] for row in rows]
