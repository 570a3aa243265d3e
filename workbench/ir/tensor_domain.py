"""All the axes of one tensor, and the domains that they form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.ids import AxisId
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.transforms import Transform


@dataclass(frozen=True, eq=False)
class TensorDomain:
    """A domain is a list of axes that covers each element once. `transforms` make the others from `root`.

    The op's indices refer to the root domain. Consumers see the logical domain, less its reductions. The
    loop domain has an axis for each loop, and the allocation domain lists the axes as they lie in memory,
    outermost first. `axes` holds the root, and every axis that a transform makes.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.reshape(f.input("x", (4, 6)), (24,))).split(0, 8)
    >>> domains = y._ir.domains
    >>> for domain in (domains.root, domains.logical, domains.loop):
    ...     print([domains.axes[axis].extent.value for axis in domain])
    [4, 6]
    [24]
    [3, 8]
    """

    axes: Mapping[AxisId, IterDomain]
    root: tuple[AxisId, ...]
    logical: tuple[AxisId, ...]
    loop: tuple[AxisId, ...]
    transforms: tuple[Transform, ...] = ()  # each comes after those that make its inputs
    allocation: tuple[AxisId, ...] | None = None  # by default, the logical domain
    noncontiguous: frozenset[AxisId] = frozenset()  # the allocation axes whose strides may leave gaps
    is_allocation_chosen: bool = False  # rather than declared with an input, or copied from a cache's source
    needed_order: tuple[AxisId, ...] | None = None  # the array's axes as a scheduler needs them in memory
    loose: tuple[AxisId, ...] = ()  # made by hand, and kept although no domain has taken them up yet
    unlooped: tuple[AxisId, ...] = ()  # those along which an update stores at computed indices, with no loop

    @cached_property
    def visible(self) -> tuple[AxisId, ...]:
        """The axes of the array: the logical domain without its reductions."""
        return tuple(axis for axis in self.logical if not self.axes[axis].is_reduction)

    def looped(self, axes: Iterable[AxisId]) -> tuple[AxisId, ...]:
        """Those of these axes that can be loops."""
        return tuple(axis for axis in axes if axis not in self.unlooped)

    @cached_property
    def definitions(self) -> Mapping[AxisId, Transform]:
        """The transform that makes each axis."""
        return {axis: transform for transform in self.transforms for axis in transform.outputs}

    def history(self, axes: Iterable[AxisId], since: Iterable[AxisId] = ()) -> tuple[Transform, ...]:
        """The transforms that lead to `axes`, in order, from the root or from the axes in `since`."""
        start = set(since)
        wanted, found = set(axes) - start, []
        for transform in reversed(self.transforms):
            if not wanted.isdisjoint(transform.outputs):
                found.append(transform)
                wanted.update(axis for axis in transform.inputs if axis not in start)
        return tuple(reversed(found))

    def route(self, axes: Iterable[AxisId]) -> tuple[tuple[Transform, ...], tuple[Transform, ...]]:
        """From the logical domain to another: the transforms to undo, in turn, and then those to do."""
        behind, ahead = self.history(self.logical), self.history(axes)
        return tuple(t for t in reversed(behind) if t not in ahead), tuple(
            t for t in ahead if t not in behind
        )

    @cached_property
    def is_allocation_transformed(self) -> bool:
        """Whether the allocation domain is anything but the logical axes in some order."""
        return self.allocation is not None and set(self.allocation) != set(self.logical)

    @cached_property
    def in_memory(self) -> tuple[AxisId, ...]:
        """The logical axes, outermost in memory first. One that lies in pieces goes by its innermost."""
        if not self.is_allocation_transformed:
            return self.allocation or self.logical
        order = list(self.allocation or ())
        back, onward = self.route(order)
        moves = [(each.outputs, each.inputs) for each in reversed(onward)]
        for old, new in [*moves, *((each.inputs, each.outputs) for each in reversed(back))]:
            # A swizzle leaves each axis in its place.
            for olds, news in zip(zip(old), zip(new), strict=True) if len(old) == len(new) else [(old, new)]:
                at = max((order.index(axis) for axis in olds if axis in order), default=0)
                order = [axis for axis in (*order[:at], *news, *order[at:]) if axis not in olds]
        return (*(axis for axis in self.logical if axis not in order), *order)

    def is_domain(self, axes: Sequence[AxisId]) -> bool:
        """Whether these axes cover each element once: each axis on the way to them is used exactly once.

        As in nvFuser, a broadcast may go unused, since it has one element.
        """
        history = self.history(axes)
        made = [*self.root, *(axis for transform in history for axis in transform.outputs)]
        used = [*axes, *(axis for transform in history for axis in transform.inputs)]
        unused = [x for x in {*made}.difference(used) if self.axes[x].is_broadcast]
        return sorted(made) == sorted(used + unused)

    def pruned(self) -> TensorDomain:
        """Without the transforms and axes that lead to none of the domains."""
        ends = (*self.logical, *self.loop, *(self.allocation or ()))
        transforms, loose = self.history(ends), self.loose
        if loose := tuple(axis for axis in loose if self.definitions[axis] not in transforms):
            transforms = self.history((*ends, *loose))
        kept = (*self.root, *(axis for transform in transforms for axis in transform.outputs))
        return replace(
            self, axes={axis: self.axes[axis] for axis in kept}, transforms=transforms, loose=loose
        )

    def with_axes(self, *changed: IterDomain) -> TensorDomain:
        return replace(self, axes={**self.axes, **{axis.id: axis for axis in changed}})

    def unscheduled(self) -> TensorDomain:
        """With one serial loop for each logical axis."""
        serial = (replace(axis, parallel=ParallelType.SERIAL) for axis in self.axes.values())
        return replace(self.with_axes(*serial), loop=self.looped(self.logical), loose=()).pruned()
