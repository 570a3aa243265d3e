"""The address of an element: from its logical indices to its allocation indices, and then by strides.

Here the columns are stored in groups of four, with the group outermost:

>>> from workbench.arith.expr import Var
>>> from workbench.arith.printer import format_expr
>>> f = wb.Fusion()
>>> x = f.input("x", (5, 12))
>>> group, lane = x.split_id(1, 4)
>>> tiled = Addressing(x.set_allocation_domain([group, 0, lane])._ir)
>>> format_expr(tiled.address([Var("i", 5), Var("j", 12)])), tiled.size.value
('j // 4 * 20 + i * 4 + j % 4', 60)
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from workbench.arith.expr import ONE, ZERO, Expr
from workbench.arith.simplify import simplify
from workbench.ids import AxisId
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Sizes, Split, Transform


class AllocationIndex(NamedTuple):
    """The index along `axis`, as `transform` gives it from those along `sources`, and simplified."""

    axis: AxisId
    transform: Transform
    sources: tuple[AxisId, ...]
    raw: Expr
    value: Expr


@dataclass(frozen=True, eq=False)
class Addressing:
    """A tensor's allocation domain with dense strides. It is the `Sizes` of the transforms on the way there.

    `evaluated` gives what a size stands for. `shape` has other extents for the logical axes, if a buffer
    holds only a region.
    """

    tensor: Tensor
    evaluated: Callable[[Expr], Expr] = simplify
    shape: Mapping[AxisId, Expr] = field(default_factory=dict)

    @cached_property
    def axes(self) -> tuple[AxisId, ...]:
        """The allocation axes that take room, which broadcasts and reductions do not."""
        listed = self.tensor.domain(self.tensor.allocation_domain)
        return tuple(axis.id for axis in listed if not (axis.is_broadcast or axis.is_reduction))

    @cached_property
    def strides(self) -> Mapping[AxisId, Expr]:
        strides, step = dict[AxisId, Expr](), ONE + 0
        for axis in reversed(self.axes):
            strides[axis], step = simplify(step), step * self.extent(axis)
        return dict(reversed(strides.items()))

    @property
    def size(self) -> Expr:
        """The number of cells. An indivisible split or a resize leaves some that hold no element."""
        return simplify(self.strides[self.axes[0]] * self.extent(self.axes[0])) if self.axes else ONE

    def extent(self, axis: AxisId) -> Expr:
        back, onward = self._route
        if back or not self.shape:  # the axes before a reshape have no part that stands for a region
            return self.value(self.tensor.axes[axis].extent)
        if (made := self.tensor.definitions.get(axis)) and made in onward:
            return self.value(made.extents(list(map(self.extent, made.inputs)))[made.outputs.index(axis)])
        return self.shape.get(axis) or self.value(self.tensor.axes[axis].extent)

    def value(self, size: Expr) -> Expr:
        return self.evaluated(size)

    def last_tile(self, split: Split) -> None:
        """Only loops shift their last tile."""

    def path(self, known: Mapping[AxisId, Expr]) -> Iterator[AllocationIndex]:
        """Each index on the way from the logical axes, which are among the `known`, to the allocation's."""
        indices, (back, onward) = dict(known), self._route
        for transform, sources, targets, move in _moves(undone=back, done=onward):
            for axis, raw in zip(targets, move([indices.get(x, ZERO) for x in sources], self), strict=True):
                if axis not in indices:
                    indices[axis] = simplify(raw)
                    yield AllocationIndex(axis, transform, sources, raw, indices[axis])

    def indices(self, known: Mapping[AxisId, Expr]) -> dict[AxisId, Expr]:
        """The index along each allocation axis that takes room."""
        found = {**known, **{each.axis: each.value for each in self.path(known)}}
        return {axis: found[axis] for axis in self.axes}

    def address(self, element: Sequence[Expr]) -> Expr:
        """The offset of the element that has these indices along the array's axes."""
        indices = self.indices(dict(zip(self.tensor.visible, element, strict=True)))
        return simplify(sum((indices[axis] * stride for axis, stride in self.strides.items()), ZERO))

    def element(self, address: Expr) -> list[Expr]:
        """The inverse of `address`."""
        back, onward = self._route
        indices = {axis: address // stride % self.extent(axis) for axis, stride in self.strides.items()}
        for _, sources, targets, move in _moves(undone=onward[::-1], done=back[::-1]):
            indices.update(zip(targets, move([indices.get(x, ZERO) for x in sources], self), strict=True))
        return [simplify(indices.get(axis, ZERO)) for axis in self.tensor.visible]

    @cached_property
    def _route(self) -> tuple[tuple[Transform, ...], tuple[Transform, ...]]:
        return self.tensor.domains.route(self.tensor.allocation_domain)


class _Move(NamedTuple):
    """A transform in one direction. `indices` gives those along `targets` from those along `sources`."""

    transform: Transform
    sources: tuple[AxisId, ...]
    targets: tuple[AxisId, ...]
    indices: Callable[[Sequence[Expr], Sizes], tuple[Expr, ...]]


def _moves(undone: Sequence[Transform], done: Sequence[Transform]) -> Iterator[_Move]:
    yield from (_Move(each, each.outputs, each.inputs, each.backward) for each in undone)
    yield from (_Move(each, each.inputs, each.outputs, each.forward) for each in done)
