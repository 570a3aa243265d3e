"""A scratch pad on which a step transforms one tensor's axes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from workbench.arith.expr import Expr
from workbench.ir.domain import AxisId, AxisKind, IterDomain, ParallelType
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Merge, Resize, Split, Tail, Transform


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
        axis = IterDomain(self._fresh(), extent, kind, parallel, expanded)
        self.axes[axis.id] = axis
        return axis.id

    def update(self, axis: AxisId, **changes: Any) -> None:
        self.axes[axis] = replace(self.axes[axis], **changes)

    def split(
        self, source: AxisId, factor: Expr, factor_is_inner: bool = True, tail: Tail = Tail.GUARD
    ) -> tuple[AxisId, AxisId]:
        split = Split(source, self._fresh(), self._fresh(), factor, factor_is_inner, tail)
        self._add(split)
        return split.outer, split.inner

    def merge(self, outer: AxisId, inner: AxisId) -> AxisId:
        return self._add(Merge(outer, inner, self._fresh()))[0]

    def resize(self, source: AxisId, left: Expr, right: Expr) -> AxisId:
        return self._add(Resize(source, self._fresh(), left, right))[0]

    def replay(self, transform: Transform, inputs: tuple[AxisId, ...]) -> tuple[AxisId, ...]:
        """Do to `inputs` what `transform` does to its own."""
        return self._add(transform.replayed(inputs, [self._fresh() for _ in transform.outputs]))

    def _fresh(self) -> AxisId:
        self.next_axis = AxisId(self.next_axis + 1)
        return AxisId(self.next_axis - 1)

    def _add(self, transform: Transform) -> tuple[AxisId, ...]:
        made = transform.output_axes([self.axes[axis] for axis in transform.inputs])
        self.axes.update({axis.id: axis for axis in made})
        self.transforms.append(transform)
        return transform.outputs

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
