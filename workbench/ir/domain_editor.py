"""A scratch pad on which a step transforms one tensor's axes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, assert_never

from workbench.arith.evaluate import fold
from workbench.arith.expr import ZERO, Expr, as_int
from workbench.diagnostics import Kind, refusal
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind, IterDomain, ParallelType
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Additional, Merge, Resize, Split, Swizzle, SwizzleType, Tail, Transform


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

    def swizzle(self, x: AxisId, y: AxisId, kind: SwizzleType) -> tuple[AxisId, ...]:
        return self._add(Swizzle(x, y, self._fresh(), self._fresh(), kind))

    def swizzle_obstacle(self, x: AxisId, y: AxisId, kind: SwizzleType) -> str | None:
        """Why nvFuser would refuse that swizzle. Promotion may lengthen an axis with a broadcast in it."""
        sources = {x, y}
        for transform in reversed(self.transforms):
            sources.update(() if sources.isdisjoint(transform.outputs) else transform.inputs)
        if self.axes[x].is_reduction or self.axes[y].is_reduction:
            return "a reduction axis cannot be swizzled. Swizzle the reduction's input instead"
        if any(self.axes[axis].is_broadcast for axis in sources):
            return (
                "an axis that is derived from a broadcast cannot be swizzled. Swizzle before merging with "
                "the broadcast"
            )
        return kind.obstacle(as_int(self.axes[x].extent), as_int(self.axes[y].extent))

    def additional(self, extent: Expr) -> AxisId:
        return self._add(Additional(self._fresh(), extent))[0]

    def replay(self, transform: Transform, inputs: tuple[AxisId, ...]) -> tuple[AxisId, ...]:
        """Do to `inputs` what `transform` does to its own."""
        return self._add(transform.replayed(inputs, [self._fresh() for _ in transform.outputs]))

    def replay_once(self, transform: Transform, inputs: tuple[AxisId, ...]) -> tuple[AxisId, ...]:
        """The same, unless that has been done to them already."""
        same = (
            each for each in self.transforms if (each.signature, each.inputs) == (transform.signature, inputs)
        )
        return done.outputs if (done := next(same, None)) else self.replay(transform, inputs)

    def undo(self, transform: Transform, outputs: Sequence[AxisId], inner: Expr) -> tuple[AxisId, ...]:
        """Make axes like the inputs of `transform` from some like its outputs. The last has size `inner`."""
        match transform:
            case Split():
                return (self.merge(*outputs),)
            case Merge():
                return self.split(outputs[0], inner)
            case Resize(left=left, right=right):
                return (self.resize(outputs[0], fold("sub", ZERO, left), fold("sub", ZERO, right)),)
            case Swizzle(kind=SwizzleType.CYCLIC_SHIFT):
                raise refusal(
                    Kind.CANNOT_REPLAY, "A cyclic shift cannot be undone. Replay it forward instead."
                )
            case Swizzle(kind=kind):
                return self.swizzle(outputs[0], outputs[1], kind)
            case Additional():
                return ()
        assert_never(transform)

    def allocation_like(self, model: Tensor, twins: Mapping[AxisId, AxisId]) -> tuple[AxisId, ...] | None:
        """The allocation domain of `model`, made from the twins of its logical axes, if it has one.

        Axes with no twin are left out. Where that breaks the path, the logical axes keep just their order.
        """
        if model.allocation is None:
            return None
        if not (model.domains.is_allocation_transformed and twins.keys() >= set(model.visible)):
            return twins_of(model.in_memory, twins)
        made = {axis: twins[axis] for axis in model.visible}
        stored = [axis.id for axis in model.domain(model.allocation) if not axis.is_reduction]
        back, onward = model.domains.route(stored)
        for transform in (each for each in back if made.keys() >= set(each.outputs)):
            inner = model.axes[transform.inputs[-1]].extent
            undone = self.undo(transform, twins_of(transform.outputs, made), inner)
            made.update(zip(transform.inputs, undone, strict=True))
        for transform in onward:
            outputs = self.replay_once(transform, twins_of(transform.inputs, made))
            made.update(zip(transform.outputs, outputs, strict=True))
        return twins_of(stored, made)

    def _fresh(self) -> AxisId:
        self.next_axis = AxisId(self.next_axis + 1)
        return AxisId(self.next_axis - 1)

    def _add(self, transform: Transform) -> tuple[AxisId, ...]:
        made = transform.output_axes([self.axes[axis] for axis in transform.inputs])
        self.axes.update({axis.id: axis for axis in made})
        self.transforms.append(transform)
        return transform.outputs

    def follow(self, model: Tensor, twins: Mapping[AxisId, AxisId]) -> dict[AxisId, AxisId]:
        """Replay the transforms of `model` on the twins of some of its axes, as far as they reach.

        Returns the twin of each axis that was reached. The twin of a loop gets the loop's parallel type.
        """
        made = dict(twins)
        for transform in model.history((*model.logical, *model.loop)):
            if all(axis in made for axis in transform.inputs) and transform.outputs[0] not in made:
                outputs = self.replay(transform, twins_of(transform.inputs, made))
                made.update(zip(transform.outputs, outputs, strict=True))
        for old, new in made.items():
            self.update(new, parallel=model.axes[old].parallel if old in model.loop else ParallelType.SERIAL)
        return made

    def finish(self, tensor: Tensor, loop: Iterable[AxisId]) -> Tensor:
        """`tensor` with this loop domain, and without the transforms that lead to none of its domains."""
        loop = tensor.domains.looped(loop)
        edited = replace(tensor.domains, axes=self.axes, transforms=tuple(self.transforms), loop=loop)
        return replace(tensor, domains=edited.pruned())


def twins_of(axes: Iterable[AxisId], twins: Mapping[AxisId, AxisId]) -> tuple[AxisId, ...]:
    """The twins of those of the axes that have one, in order."""
    return tuple(twins[axis] for axis in axes if axis in twins)
