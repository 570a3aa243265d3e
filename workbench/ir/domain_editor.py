"""A scratch pad on which a step transforms one tensor's axes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE, Expr
from workbench.ir.domain import (
    AxisId,
    AxisKind,
    IterDomain,
    Merge,
    ParallelType,
    Resize,
    Split,
    Tail,
    Transform,
)
from workbench.ir.tensor import Tensor


class DomainEditor:
    """Makes axes with fresh ids, and the transforms between them. It checks nothing: steps do."""

    def __init__(self, next_axis: AxisId, tensor: Tensor | None = None) -> None:
        self.next_axis = next_axis
        self.axes: dict[AxisId, IterDomain] = dict(tensor.axes) if tensor else {}
        self.transforms: list[Transform] = list(tensor.transforms) if tensor else []

    def new(
        self,
        extent: Expr,
        kind: AxisKind = AxisKind.ITERATION,
        parallel: ParallelType = ParallelType.SERIAL,
        expanded: Expr | None = None,
    ) -> AxisId:
        axis = IterDomain(self.next_axis, extent, kind, parallel, expanded)
        self.axes[axis.id] = axis
        self.next_axis = AxisId(self.next_axis + 1)
        return axis.id

    def update(self, axis: AxisId, **changes: Any) -> None:
        self.axes[axis] = replace(self.axes[axis], **changes)

    def split(
        self, source: AxisId, factor: Expr, factor_is_inner: bool = True, tail: Tail = Tail.GUARD
    ) -> tuple[AxisId, AxisId]:
        axis = self.axes[source]
        rest = fold("ceildiv", axis.extent, factor), axis.expanded and fold("ceildiv", axis.expanded, factor)
        halves = (rest, (factor, None)) if factor_is_inner else ((factor, None), rest)
        outer, inner = (self.new(extent, axis.kind, axis.parallel, expanded) for extent, expanded in halves)
        self.transforms.append(Split(source, outer, inner, factor, factor_is_inner, tail))
        return outer, inner

    def merge(self, outer: AxisId, inner: AxisId) -> AxisId:
        a, b = self.axes[outer], self.axes[inner]
        expanded = fold("mul", a.size, b.size) if a.expanded or b.expanded else None
        kind = b.kind if a.is_broadcast else a.kind
        merged = self.new(fold("mul", a.extent, b.extent), kind, a.parallel, expanded)
        self.transforms.append(Merge(outer, inner, merged))
        return merged

    def resize(self, source: AxisId, left: Expr, right: Expr) -> AxisId:
        extent = fold("add", fold("add", self.axes[source].size, left), right)
        resized = self.new(extent, AxisKind.BROADCAST if extent == ONE else AxisKind.ITERATION)
        self.transforms.append(Resize(source, resized, left, right))
        return resized

    def replay(self, transform: Transform, inputs: tuple[AxisId, ...]) -> tuple[AxisId, ...]:
        """Do to `inputs` what `transform` does to its own."""
        if isinstance(transform, Split):
            return self.split(inputs[0], transform.factor, transform.factor_is_inner, transform.tail)
        if isinstance(transform, Merge):
            return (self.merge(*inputs),)
        return (self.resize(inputs[0], transform.left, transform.right),)

    def follow(self, model: Tensor, twins: Mapping[AxisId, AxisId]) -> list[AxisId]:
        """The loops of `model` that can be made from the twins of some of its axes, in its order."""
        made = dict(twins)
        for transform in model.transforms:
            if all(axis in made for axis in transform.inputs) and transform.outputs[0] not in made:
                outputs = self.replay(transform, tuple(made[axis] for axis in transform.inputs))
                made.update(zip(transform.outputs, outputs, strict=True))
        for old, new in made.items():
            self.update(new, parallel=model.axes[old].parallel if old in model.loop else ParallelType.SERIAL)
        return [made[axis] for axis in model.loop if axis in made]

    def finish(self, tensor: Tensor, loop: Iterable[AxisId]) -> Tensor:
        """`tensor` with this loop domain, less the transforms that lead to neither it nor the logical one."""
        loop = tuple(loop)
        edited = replace(tensor, axes=self.axes, transforms=tuple(self.transforms), loop=loop)
        transforms = edited.history((*tensor.logical, *loop))
        kept = (*tensor.root, *(axis for transform in transforms for axis in transform.outputs))
        return replace(edited, axes={axis: self.axes[axis] for axis in kept}, transforms=transforms)
