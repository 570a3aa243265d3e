"""Iteration spaces: sets of tensors that can run in one loop nest, and the rules for joining one.

The axes of a space's tensors stand for its dimensions. In `x + broadcast(sum(x, [1]))` there are two, rows
and columns: the sum reduces the columns, and the broadcast has only the rows.
"""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from workbench.analysis.dataflow import reachable
from workbench.autoschedule.cost import SizeHints
from workbench.ids import AxisId, TensorId
from workbench.ir.op import Load, Mapped, OpKind
from workbench.ir.state import State
from workbench.ir.tensor import Tensor

Dim = AxisId  # a dimension is named after the first axis that stood for it
Dims = tuple[Dim | None, ...]  # one for each logical axis of a tensor; None for a broadcast
Use = tuple[Tensor, Tensor]  # a tensor and one of its readers


def real(dims: Iterable[Dim | None]) -> tuple[Dim, ...]:
    return tuple(dim for dim in dims if dim is not None)


def is_reduction(tensor: Tensor) -> bool:
    return bool(tensor.op and tensor.op.reducer)


def is_ordered(tensor: Tensor) -> bool:
    """Whether it is an update, a scan or a sort, each of which gets a kernel of its own."""
    return bool(tensor.op and tensor.op.ordered)


def loads_of(producer: Tensor, reader: Tensor) -> list[Load]:
    return [load for load in (reader.op.loads if reader.op else ()) if load.tensor == producer.id]


def is_plain(load: Load, producer: Tensor, reader: Tensor) -> bool:
    """Whether the load needs no arithmetic: each index is an axis of the reader, or a broadcast's 0."""
    mapped = [index for index in load.indices if isinstance(index, Mapped)]
    axes = enumerate(producer.domain(producer.visible))
    is_in_step = all(load.is_in_step(at, axis.is_broadcast) for at, axis in axes)
    is_view = reader.history(reader.logical) or is_ordered(reader)
    return is_in_step and len(set(mapped)) == len(mapped) and not is_view


def only_load(producer: Tensor, reader: Tensor) -> Load | None:
    """The reader's load of the producer, if it is plain and there is no other."""
    first, *others = loads_of(producer, reader)
    return first if not others and is_plain(first, producer, reader) else None


@dataclass
class View:
    """How the readers in one space see a tensor."""

    dims: Dims  # of its array axes
    resolved: Dims  # those that its broadcast axes are stretched along
    missing_dims: list[frozenset[Dim]] = field(default_factory=list)


@dataclass(eq=False)
class IterationSpace:
    """The tensors of one kernel. Each of its reductions spans all of `dims`, and reduces the same ones."""

    dims: tuple[Dim, ...]
    reduced: tuple[Dim, ...] = ()
    members: dict[TensorId, Dims] = field(default_factory=dict)
    later_readers: list[TensorId] = field(default_factory=list)  # of what it stores
    # Tensors that fit only if they lack no dimension, or just the reduced ones, with those that they lack.
    missing_dims: list[tuple[TensorId, frozenset[Dim]]] = field(default_factory=list)
    resolved: dict[AxisId, Dim | None] = field(default_factory=dict)  # what each broadcast is stretched along
    attached: dict[TensorId, TensorId] = field(default_factory=dict)  # computed per tile of these consumers
    halo: frozenset[Dim] = frozenset()  # along which they need more than that tile
    passes: dict[TensorId, int] = field(default_factory=dict)  # if it reads its terms more than once

    def add_twin(self, twin: Tensor, model: Tensor) -> None:
        """Add a tensor that computes the same as a member, for some of that member's readers."""
        self.members[twin.id] = self.members[model.id]
        self.resolved.update(zip(twin.logical, map(self.resolved.get, model.logical), strict=True))

    def dim_of(self, tensor: Tensor, axis: AxisId) -> Dim | None:
        """The dimension of a member's logical axis. That of a broadcast is the one it is stretched along."""
        dim = self.members[tensor.id][tensor.logical.index(axis)]
        return self.resolved.get(axis) if dim is None else dim

    def view(self, load: Load, producer: Tensor, reader: Tensor) -> View:
        """The dimensions of the producer's array axes, given a member's plain load of it."""
        of_axis = dict(zip(reader.logical, self.members[reader.id], strict=True))
        dims, resolved = list[Dim | None](), list[Dim | None]()
        for index, axis in zip(load.indices, producer.domain(producer.visible), strict=True):
            facing = reader.root[index.axis] if isinstance(index, Mapped) else None
            dims.append(None if facing is None or axis.is_broadcast else of_axis[facing])
            resolved.append(self.dim_of(reader, facing) if facing is not None and axis.is_broadcast else None)
        return View(tuple(dims), tuple(resolved))

    def repeats(self, load: Load, reader: Tensor) -> bool:
        """Whether the reader runs along a dimension for which the producer has no axis, as a formula allows.

        Loops that merge such a dimension cannot be carried to the producer, as they can past a `broadcast`.
        """
        if reader.op and reader.op.kind is OpKind.BROADCAST:
            return False
        matched = {reader.root[index.axis] for index in load.indices if isinstance(index, Mapped)}
        return any(self.dim_of(reader, axis) is not None for axis in reader.logical if axis not in matched)

    def reduce(self, dims: tuple[Dim, ...]) -> None:
        added = [dim for dim in dims if dim not in self.dims]
        self.dims, self.reduced = (*self.dims, *added), dims
        self.missing_dims = [(id_, lacking.union(added)) for id_, lacking in self.missing_dims]

    def absorb(self, other: IterationSpace, renaming: Mapping[Dim, Dim]) -> None:
        """Take in another space. `renaming` has the dimension here for each of its own."""
        added = frozenset(self.dims) - set(renaming.values())
        self.reduced = self.reduced or tuple(renaming[dim] for dim in other.reduced)
        translate: dict[Dim | None, Dim | None] = {None: None} | dict(renaming)
        self.members |= {id_: tuple(translate[dim] for dim in dims) for id_, dims in other.members.items()}
        self.resolved |= {axis: translate[dim] for axis, dim in other.resolved.items()}
        self.attached |= other.attached
        self.halo |= {renaming[dim] for dim in other.halo}
        self.later_readers += other.later_readers
        for id_, lacking in other.missing_dims:
            self.missing_dims.append((id_, added | {renaming[dim] for dim in lacking}))

    def incompatible_tensors(self) -> list[TensorId]:
        """The members that lack dimensions other than exactly those that the space ended up reducing."""
        return [id_ for id_, lacking in self.missing_dims if lacking and lacking != set(self.reduced)]


class CannotJoinError(Exception):
    """Why a tensor cannot join its readers. It completes a sentence that starts with the tensor's name."""


class BroadcastInTwoWaysError(CannotJoinError):
    """One reader stretches a broadcast axis along another dimension than the next does, or squeezes it."""


class Partition:
    """The iteration spaces that the segmenter has found so far, and the order in which they must run."""

    def __init__(self, state: State, hints: SizeHints) -> None:
        self.space_of: dict[TensorId, IterationSpace] = {}
        self._axes, self._outputs, self._hints = dict(state.axes), state.output_ids, hints
        self._follows_reduction: set[TensorId] = set()
        for tensor in state.live:
            if is_reduction(tensor) or not self._follows_reduction.isdisjoint(tensor.producers):
                self._follows_reduction.add(tensor.id)

    def in_running_order(self) -> list[IterationSpace]:
        needs: dict[IterationSpace, list[IterationSpace]] = {
            space: [] for space in reversed(self.space_of.values())
        }
        for space in needs:
            for reader in space.later_readers:
                needs[self.space_of[reader]].append(space)
        return list(graphlib.TopologicalSorter(needs).static_order())

    def after(self, space: IterationSpace) -> set[IterationSpace]:
        """The spaces that must wait for this one."""

        def readers(each: IterationSpace) -> list[IterationSpace]:
            return [self.space_of[reader] for reader in each.later_readers]

        return set(reachable(readers(space), readers))

    def are_independent(self, spaces: Sequence[IterationSpace]) -> bool:
        return all(self.after(space).isdisjoint(spaces) for space in spaces)

    def start(self, outputs: Sequence[Tensor], later_readers: Iterable[TensorId]) -> None:
        """Start a new space with the results of one op."""
        axes = outputs[0].domain(outputs[0].logical)
        dims = tuple(None if axis.is_broadcast else axis.id for axis in axes)
        space = IterationSpace(real(dims), tuple(axis.id for axis in axes if axis.is_reduction))
        space.later_readers += later_readers
        self._axes.update(outputs[0].axes)
        self.add(space, outputs, dims)

    def add(self, space: IterationSpace, outputs: Iterable[Tensor], dims: Dims) -> None:
        for tensor in outputs:
            space.members[tensor.id], self.space_of[tensor.id] = dims, space

    def join(self, outputs: Sequence[Tensor], uses: Iterable[Use]) -> None:
        """Put an op's results with their readers, whose spaces become one. Or raise, changing nothing."""
        first, views = outputs[0], self._views(uses)
        widest = max(views, key=lambda space: (len(space.dims), len(space.reduced)))
        others = {
            space: self._renaming(first, space, widest, views) for space in views if space is not widest
        }
        reduced = {frozenset(renaming[dim] for dim in space.reduced) for space, renaming in others.items()}
        reduced = (reduced | {frozenset(widest.reduced)}) - {frozenset[Dim]()}
        if len(reduced) > 1 or (others and not self.are_independent(list(views))):
            raise CannotJoinError("has consumers in kernels that cannot be fused")
        dims = self._logical_dims(first, widest, views[widest].dims, next(iter(reduced), None))
        for space, view in views.items():
            space.missing_dims += [(first.id, lacking) for lacking in view.missing_dims]
        for space, renaming in others.items():
            widest.absorb(space, renaming)
            self.space_of.update(dict.fromkeys(space.members, widest))
        if is_reduction(first):
            widest.reduce(real(dim for dim in dims if dim not in views[widest].dims))
        elif others or first.id in self._outputs:
            widest.missing_dims.append((first.id, frozenset(widest.dims) - set(dims)))
        self.add(widest, outputs, dims)
        for tensor in outputs:
            widest.resolved.update(zip(tensor.visible, views[widest].resolved, strict=True))

    def _views(self, uses: Iterable[Use]) -> dict[IterationSpace, View]:
        views: dict[IterationSpace, View] = {}
        for tensor, reader in uses:
            space = self.space_of[reader.id]
            if reader.id in space.attached or (load := only_load(tensor, reader)) is None:
                raise CannotJoinError(
                    f"is read by {reader.name} at indices that do not map one-to-one to the kernel's loops"
                )
            own = space.view(load, tensor, reader)
            view = views.setdefault(space, own)
            if view.dims != own.dims:
                raise CannotJoinError("is read with different axis mappings by consumers in one kernel")
            lacking = frozenset(space.dims) - set(own.dims)
            if view.resolved == own.resolved and not space.repeats(load, reader):
                continue
            # Such a tensor shares only loops that it has whole, so it may lack none but the reduced ones.
            if self.may_lack(tensor, space, lacking):
                view.missing_dims.append(lacking)
            elif view.resolved != own.resolved:
                raise BroadcastInTwoWaysError(
                    "has a broadcast that is resolved in two different ways in one kernel"
                )
            else:
                raise CannotJoinError(f"has fewer axes than its consumer {reader.name}")
        return views

    def may_lack(self, tensor: Tensor, space: IterationSpace, lacking: Iterable[Dim]) -> bool:
        """Whether a member can do without these dimensions, as the result of a reduction over them does."""
        if space.reduced:
            return set(lacking) == set(space.reduced)
        return tensor.id in self._follows_reduction  # which may yet join, and reduce just those

    def _renaming(
        self,
        tensor: Tensor,
        space: IterationSpace,
        widest: IterationSpace,
        views: Mapping[IterationSpace, View],
    ) -> dict[Dim, Dim]:
        """The dimension of the widest space for each of another space that reads the tensor."""
        renaming = dict(zip(real(views[space].dims), real(views[widest].dims), strict=True))
        theirs = [dim for dim in space.dims if dim not in renaming]
        ours = [dim for dim in widest.dims if dim not in renaming.values()]
        if (
            (ours and not self.may_lack(tensor, widest, ours))
            or (theirs and not self._are_alike(theirs, ours))
            or (space.reduced and len(space.dims) < len(widest.dims))
        ):
            raise CannotJoinError("has consumers in kernels with different iteration spaces")
        return renaming | dict(zip(theirs, ours, strict=False))

    def _are_alike(self, a: Sequence[AxisId], b: Sequence[AxisId]) -> bool:
        extents = ([self._axes[axis].extent for axis in axes] for axes in (a, b))
        return len(a) == len(b) and all(map(self._hints.are_equal, *extents))

    def _logical_dims(
        self, tensor: Tensor, widest: IterationSpace, view: Dims, reduced: frozenset[Dim] | None
    ) -> Dims:
        """A reduction brings its own dimensions, or reduces those that its readers broadcast it along."""
        own = [axis for axis in tensor.logical if axis not in tensor.visible]
        lacking = [dim for dim in widest.dims if dim not in view]
        if own and reduced is not None and reduced != set(lacking):
            raise CannotJoinError("is a reduction, and its consumer's kernel reduces different axes")
        if own and lacking and not self._are_alike(own, lacking):
            raise CannotJoinError(
                "is a reduction, and its result is broadcast along axes that do not match the reduced ones"
            )
        of_axis = dict(zip(tensor.visible, view, strict=True)) | dict(zip(own, lacking or own, strict=False))
        return tuple(of_axis[axis] for axis in tensor.logical)
