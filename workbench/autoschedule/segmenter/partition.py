"""The spaces found so far, and the rules by which a tensor may join those of its readers."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from workbench.autoschedule.segmenter.iteration_space import Dim, Dims, Space, loaded_dims, only_load, real
from workbench.autoschedule.size_hints import Hints
from workbench.ir.domain import AxisId
from workbench.ir.op import Load, Mapped, TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

Use = tuple[Tensor, Tensor]  # a tensor and one of its readers


class MisfitError(Exception):
    """Why a tensor cannot join its readers. It completes a sentence that starts with the tensor's name."""


@dataclass
class _View:
    """How the readers in one space see a tensor."""

    dims: Dims  # of its array axes
    resolved: Dims  # those that its broadcast axes are stretched along
    doubts: list[frozenset[Dim]] = field(default_factory=list)


class Partition:
    def __init__(self, state: State, hints: Hints) -> None:
        self.space_of: dict[TensorId, Space] = {}
        self._axes, self._outputs, self._hints = dict(state.axes), state.output_ids, hints
        self._follows_reduction: set[TensorId] = set()
        for tensor in state.live:
            if (tensor.op and tensor.op.reducer) or not self._follows_reduction.isdisjoint(tensor.producers):
                self._follows_reduction.add(tensor.id)

    def in_running_order(self) -> list[Space]:
        needs: dict[Space, list[Space]] = {space: [] for space in reversed(self.space_of.values())}
        for space in needs:
            for reader in space.later_readers:
                needs[self.space_of[reader]].append(space)
        return list(graphlib.TopologicalSorter(needs).static_order())

    def after(self, space: Space) -> set[Space]:
        """Those that must wait for it."""
        found: set[Space] = set()
        pending = [space]
        while pending:
            fresh = {self.space_of[reader] for reader in pending.pop().later_readers} - found
            found |= fresh
            pending += fresh
        return found

    def are_independent(self, spaces: Sequence[Space]) -> bool:
        return all(self.after(space).isdisjoint(spaces) for space in spaces)

    def start(self, outputs: Sequence[Tensor], later_readers: Iterable[TensorId]) -> None:
        """A new space, for the results of one op."""
        axes = outputs[0].domain(outputs[0].logical)
        dims = tuple(None if axis.is_broadcast else axis.id for axis in axes)
        space = Space(real(dims), tuple(axis.id for axis in axes if axis.is_reduction))
        space.later_readers += later_readers
        self._axes.update(outputs[0].axes)
        self.add(space, outputs, dims)

    def add(self, space: Space, outputs: Iterable[Tensor], dims: Dims) -> None:
        for tensor in outputs:
            space.members[tensor.id], self.space_of[tensor.id] = dims, space

    def join(self, outputs: Sequence[Tensor], uses: Iterable[Use]) -> None:
        """Put an op's results with their readers, whose spaces become one. Or raise, changing nothing."""
        first, views = outputs[0], self._views(uses)
        host = max(views, key=lambda space: (len(space.dims), len(space.reduced)))
        others = {space: self._renaming(first, space, host, views) for space in views if space is not host}
        reduced = {frozenset(renaming[dim] for dim in space.reduced) for space, renaming in others.items()}
        reduced = (reduced | {frozenset(host.reduced)}) - {frozenset[Dim]()}
        if len(reduced) > 1 or (others and not self.are_independent(list(views))):
            raise MisfitError("is read by kernels that cannot be one")
        dims = self._logical_dims(first, host, views[host].dims, next(iter(reduced), None))
        for space, view in views.items():
            space.doubts += [(first.id, lacking) for lacking in view.doubts]
        for space, renaming in others.items():
            host.absorb(space, renaming)
            self.space_of.update(dict.fromkeys(space.members, host))
        if first.op and first.op.reducer:
            host.reduce(
                real(d for d, axis in zip(dims, first.logical, strict=True) if axis not in first.visible)
            )
        elif others or first.id in self._outputs:
            host.doubts.append((first.id, frozenset(host.dims) - set(dims)))
        self.add(host, outputs, dims)
        for tensor in outputs:
            host.resolved.update(zip(tensor.visible, views[host].resolved, strict=True))

    def _views(self, uses: Iterable[Use]) -> dict[Space, _View]:
        views: dict[Space, _View] = {}
        for tensor, reader in uses:
            space = self.space_of[reader.id]
            if reader.id in space.guests or (load := only_load(tensor, reader)) is None:
                raise MisfitError(f"is read by {reader.name} at other indices than its kernel's own")
            dims = loaded_dims(load, tensor, reader, space.members[reader.id])
            resolved = _resolved(load, tensor, reader, space)
            view = views.setdefault(space, _View(dims, resolved))
            if view.dims != dims:
                raise MisfitError("is read along different axes in one kernel")
            lacking = frozenset(space.dims) - set(dims)
            if view.resolved != resolved:
                self._doubt(tensor, space, view, lacking, "is broadcast in two ways in one kernel")
            if space.repeats(load, reader):
                self._doubt(tensor, space, view, lacking, f"has fewer axes than its reader {reader.name}")
        return views

    def _doubt(self, tensor: Tensor, space: Space, view: _View, lacking: frozenset[Dim], reason: str) -> None:
        """Such a tensor shares only loops that it has whole, so it may lack none but the reduced ones."""
        if not self._may_lack(tensor, space, lacking):
            raise MisfitError(reason)
        view.doubts.append(lacking)

    def _may_lack(self, tensor: Tensor, space: Space, lacking: Iterable[Dim]) -> bool:
        if space.reduced:
            return set(lacking) == set(space.reduced)
        return tensor.id in self._follows_reduction  # which may yet join, and reduce just those

    def _renaming(
        self, tensor: Tensor, space: Space, host: Space, views: Mapping[Space, _View]
    ) -> dict[Dim, Dim]:
        """The host's dimension for each of another space that reads the tensor."""
        renaming = dict(zip(real(views[space].dims), real(views[host].dims), strict=True))
        theirs = [dim for dim in space.dims if dim not in renaming]
        ours = [dim for dim in host.dims if dim not in renaming.values()]
        if (
            (ours and not self._may_lack(tensor, host, ours))
            or (theirs and not self._are_alike(theirs, ours))
            or (space.reduced and len(space.dims) < len(host.dims))
        ):
            raise MisfitError("is read by kernels of different shapes")
        return renaming | dict(zip(theirs, ours, strict=False))

    def _are_alike(self, a: Sequence[AxisId], b: Sequence[AxisId]) -> bool:
        pairs = zip(a, b, strict=False)
        return len(a) == len(b) and all(
            self._hints.are_equal(self._axes[x].extent, self._axes[y].extent) for x, y in pairs
        )

    def _logical_dims(self, tensor: Tensor, host: Space, view: Dims, reduced: frozenset[Dim] | None) -> Dims:
        """A reduction brings its own dimensions, or reduces those that its readers broadcast it along."""
        own = [axis for axis in tensor.logical if axis not in tensor.visible]
        lacking = [dim for dim in host.dims if dim not in view]
        if own and reduced is not None and reduced != set(lacking):
            raise MisfitError("is a reduction whose reader's kernel reduces other axes")
        if own and lacking and not self._are_alike(own, lacking):
            raise MisfitError("is a reduction that is broadcast along other axes than it reduces")
        of_axis = dict(zip(tensor.visible, view, strict=True)) | dict(zip(own, lacking or own, strict=False))
        return tuple(of_axis[axis] for axis in tensor.logical)


def _resolved(load: Load, tensor: Tensor, reader: Tensor, space: Space) -> Dims:
    of_axis = dict(zip(reader.logical, space.members[reader.id], strict=True))
    facing = (
        reader.root[index.axis] if isinstance(index, Mapped) and axis.is_broadcast else None
        for index, axis in zip(load.indices, tensor.domain(tensor.visible), strict=True)
    )
    return tuple(
        None if axis is None else space.resolved.get(axis) if of_axis[axis] is None else of_axis[axis]
        for axis in facing
    )
