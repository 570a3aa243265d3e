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

    @cached_property
    def visible(self) -> tuple[AxisId, ...]:
        """The axes of the array: the logical domain without its reductions."""
        return tuple(axis for axis in self.logical if not self.axes[axis].is_reduction)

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
        transforms = self.history((*self.logical, *self.loop, *(self.allocation or ())))
        kept = (*self.root, *(axis for transform in transforms for axis in transform.outputs))
        return replace(self, axes={axis: self.axes[axis] for axis in kept}, transforms=transforms)

    def with_axes(self, *changed: IterDomain) -> TensorDomain:
        return replace(self, axes={**self.axes, **{axis.id: axis for axis in changed}})

    def unscheduled(self) -> TensorDomain:
        """With one serial loop for each logical axis."""
        serial = (replace(axis, parallel=ParallelType.SERIAL) for axis in self.axes.values())
        return replace(self.with_axes(*serial), loop=self.logical).pruned()
