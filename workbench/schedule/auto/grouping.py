"""Parting a fusion into kernels. From the outputs back, each tensor joins its readers if it can."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from workbench.ir.diagnostics import Error
from workbench.ir.ops import Load, TensorId
from workbench.ir.scalars import find
from workbench.ir.tensors import Memory, Tensor
from workbench.schedule.auto.draft import Draft, listed
from workbench.schedule.auto.hints import Hints
from workbench.schedule.auto.recomputing import Costs, must_be_stored, own_cost
from workbench.schedule.auto.spaces import (
    Dim,
    Dims,
    Space,
    is_plain,
    loaded_dims,
    only_load,
    real,
    unmatched_dims,
)
from workbench.schedule.stage_caching import CacheRead
from workbench.schedule.substituting import ComputeInline


@dataclass
class Rulings:
    """What earlier attempts showed. Each reason completes a sentence that starts with the tensor's name."""

    stored: dict[TensorId, str] = field(default_factory=dict)
    apart: dict[TensorId, str] = field(default_factory=dict)  # stored or recomputed, whichever is cheaper
    products: set[TensorId] = field(default_factory=set)  # reductions that read their operands from memory

    def __len__(self) -> int:
        return len(self.stored) + len(self.apart) + len(self.products)


class _MisfitError(Exception):
    """Why a tensor cannot join its readers."""


class Grouping:
    """Takes the steps that substitute and copy tensors, and leaves `cuts` to be made."""

    def __init__(self, draft: Draft, hints: Hints, costs: Costs, rulings: Rulings) -> None:
        self._draft, self._hints, self._costs, self._rulings = draft, hints, costs, rulings
        self._space_of: dict[TensorId, Space] = {}
        self._follows_reduction: set[TensorId] = set()
        self.cuts: dict[TensorId, str] = {}
        ops = {}
        for tensor in draft.state.live:
            if tensor.op:
                ops[tensor.op.outputs] = None
                if tensor.op.reducer or not self._follows_reduction.isdisjoint(tensor.producers):
                    self._follows_reduction.add(tensor.id)
        for outputs in reversed(ops):
            self._place([draft.state[id_] for id_ in outputs])

    def spaces(self) -> list[Space]:
        """In running order."""
        needs: dict[Space, list[Space]] = {space: [] for space in reversed(self._space_of.values())}
        for space in needs:
            for reader in space.later_readers:
                needs[self._space_of[reader]].append(space)
        return list(graphlib.TopologicalSorter(needs).static_order())

    def _readers(self, tensor: Tensor) -> list[Tensor]:
        state = self._draft.state
        return [state[id_] for id_ in state[tensor.id].consumers if id_ in self._space_of]

    def _place(self, outputs: Sequence[Tensor]) -> None:
        first = outputs[0]
        stored = next((self._rulings.stored[t.id] for t in outputs if t.id in self._rulings.stored), None)
        if stored or any(t.is_cut for t in outputs) or not any(map(self._readers, outputs)):
            self._start(outputs, stored or "is stored")
            return
        try:
            self._join(outputs)
        except _MisfitError as misfit:
            if not (self._recompute(first, str(misfit)) or self._hand_over(first)):
                self._start(outputs, str(misfit))

    def _start(self, outputs: Sequence[Tensor], reason: str) -> None:
        axes = outputs[0].domain(outputs[0].logical)
        dims = tuple(None if axis.is_broadcast else axis.id for axis in axes)
        space = Space(real(dims), tuple(axis.id for axis in axes if axis.is_reduction))
        for tensor in outputs:
            if readers := self._readers(tensor):
                self.cuts[tensor.id] = reason
                space.later_readers += [reader.id for reader in readers]
        self._add(space, outputs, dims)

    def _add(self, space: Space, outputs: Iterable[Tensor], dims: Dims) -> None:
        for tensor in outputs:
            space.members[tensor.id], self._space_of[tensor.id] = dims, space

    def _join(self, outputs: Sequence[Tensor]) -> None:
        """Changes nothing if it raises."""
        first = outputs[0]
        views, unmatched = self._views(outputs)
        host = max(views, key=lambda space: (len(space.dims), len(space.reduced)))
        others = {space: self._renaming(first, space, host, views) for space in views if space is not host}
        reduced = {frozenset(r[dim] for dim in space.reduced) for space, r in others.items()}
        reduced = (reduced | {frozenset(host.reduced)}) - {frozenset[Dim]()}
        if len(reduced) > 1 or (others and self._have_a_path(list(views))):
            raise _MisfitError("is read by kernels that cannot be one")
        dims = self._logical_dims(first, host, views[host], next(iter(reduced), None))
        lacking = frozenset(host.dims) - set(dims)
        for space, doubt in unmatched:
            space.doubts.append((first.id, doubt | (set(space.dims) - set(views[space]))))
        for space, renaming in others.items():
            host.absorb(space, renaming)
            self._space_of.update(dict.fromkeys(space.members, host))
        if first.op and first.op.reducer:
            self._reduce_in(host, dims, first)
        elif others or first.id in self._draft.state.output_ids:
            host.doubts.append((first.id, lacking))
        self._add(host, outputs, dims)

    def _views(
        self, outputs: Sequence[Tensor]
    ) -> tuple[dict[Space, Dims], list[tuple[Space, frozenset[Dim]]]]:
        """The array's dimensions in each reader's space, and those that a formula repeats it along."""
        views: dict[Space, Dims] = {}
        unmatched = []
        for tensor, reader in ((t, reader) for t in outputs for reader in self._readers(t)):
            if tensor.id in self._rulings.apart:
                raise _MisfitError(self._rulings.apart[tensor.id])
            if (load := only_load(tensor, reader)) is None:
                raise _MisfitError(f"is read by {reader.name} at other indices than its own")
            space = self._space_of[reader.id]
            dims = loaded_dims(load, tensor, reader, space.members[reader.id])
            if reader.id in self._rulings.products and load in _terms(reader):
                raise _MisfitError(f"goes into the product {reader.name}, which reads its operands by tiles")
            if views.setdefault(space, dims) != dims:
                raise _MisfitError("is read along different axes in one kernel")
            if missing := unmatched_dims(load, reader, space.members[reader.id]):
                if missing != set(space.reduced) and (
                    space.reduced or tensor.id not in self._follows_reduction
                ):
                    raise _MisfitError(f"has fewer axes than its reader {reader.name}")
                unmatched.append((space, missing))
        return views, unmatched

    def _renaming(
        self, tensor: Tensor, space: Space, host: Space, views: dict[Space, Dims]
    ) -> dict[Dim, Dim]:
        """The host's dimension for each of another space that reads the tensor."""
        renaming = dict(zip(real(views[space]), real(views[host]), strict=True))
        theirs = [dim for dim in space.dims if dim not in renaming]
        ours = [dim for dim in host.dims if dim not in renaming.values()]
        may_be_partial = tensor.id in self._follows_reduction or set(ours) == set(host.reduced)
        if (
            (ours and not may_be_partial)
            or (theirs and not self._are_alike(theirs, ours))
            or (space.reduced and len(space.dims) < len(host.dims))
        ):
            raise _MisfitError("is read by kernels of different shapes")
        return renaming | dict(zip(theirs, ours, strict=False))

    def _are_alike(self, a: Sequence[Dim], b: Sequence[Dim]) -> bool:
        axes = self._draft.state.axes
        return len(a) == len(b) and all(
            self._hints.are_equal(axes[x].extent, axes[y].extent) for x, y in zip(a, b, strict=True)
        )

    def _logical_dims(self, tensor: Tensor, host: Space, view: Dims, reduced: frozenset[Dim] | None) -> Dims:
        """A reduction brings its own dimensions, or reduces those that its readers broadcast it along."""
        own = [axis for axis in tensor.logical if tensor.axes[axis].is_reduction]
        lacking = [dim for dim in host.dims if dim not in view]
        if own and reduced is not None and reduced != set(lacking):
            raise _MisfitError("is a reduction whose reader's kernel reduces other axes")
        if own and lacking and not self._are_alike(own, lacking):
            raise _MisfitError("is a reduction that is broadcast along other axes than it reduces")
        of_axis = dict(zip(tensor.visible, view, strict=True)) | dict(zip(own, lacking or own, strict=False))
        return tuple(of_axis[axis] for axis in tensor.logical)

    def _reduce_in(self, host: Space, dims: Dims, tensor: Tensor) -> None:
        axes = tensor.domain(tensor.logical)
        host.reduced = real(dim for dim, axis in zip(dims, axes, strict=True) if axis.is_reduction)
        if added := [dim for dim in host.reduced if dim not in host.dims]:
            host.dims += tuple(added)
            host.doubts = [(id_, lacking.union(added)) for id_, lacking in host.doubts]

    def _after(self, space: Space) -> set[Space]:
        found: set[Space] = set()
        pending = [space]
        while pending:
            fresh = {self._space_of[reader] for reader in pending.pop().later_readers} - found
            found |= fresh
            pending += fresh
        return found

    def _have_a_path(self, spaces: Sequence[Space]) -> bool:
        return any(not self._after(space).isdisjoint(spaces) for space in spaces)

    def _recompute(self, tensor: Tensor, reason: str) -> bool:
        readers = self._readers(tensor)
        if must_be_stored(self._draft.state, tensor) or not self._is_worth_recomputing(tensor, readers):
            return False
        into = listed(reader.name for reader in readers)
        try:
            self._draft.do(
                ComputeInline(tensor.id),
                f"{tensor.name} {reason}; computing it within {into} costs less than storing it.",
            )
        except Error:
            return False
        return True

    def _is_worth_recomputing(self, tensor: Tensor, readers: Sequence[Tensor]) -> bool:
        assert tensor.op
        state, hints = self._draft.state, self._hints
        for reader in (reader for reader in readers if reader.id in self._rulings.products):
            is_view = all(is_plain(load, state[load.tensor], tensor) for load in tensor.op.loads)
            is_term = hints.elements(tensor) >= hints.volume(reader.domain(reader.logical))
            is_operand = any(load.tensor == tensor.id for load in _terms(reader))
            if is_operand and not is_term and (own_cost(tensor) or not is_view):
                return False
        kernels = len({self._space_of[reader.id] for reader in readers})
        return self._costs.favour_recomputing(tensor, readers, kernels)

    def _hand_over(self, tensor: Tensor) -> bool:
        """Let the first kernel that reads the tensor compute it, and store a copy for the later ones."""
        readers = self._readers(tensor)
        spaces = dict.fromkeys(self._space_of[reader.id] for reader in readers)
        if len(spaces) < 2 or must_be_stored(self._draft.state, tensor) or tensor.id in self._rulings.apart:
            return False
        later = set[Space]().union(*map(self._after, spaces))
        home = next((s for s in spaces if s not in later and self._spans(tensor, s, readers)), None)
        if home is None:
            return False
        others = tuple(reader.id for reader in readers if self._space_of[reader.id] is not home)
        reason = (
            f"{tensor.name} is computed in the first kernel that needs it, and later ones read this copy."
        )
        copy = self._draft.make(CacheRead(tensor.id, Memory.GLOBAL, others), reason)
        self._start([self._draft.state[copy]], "is read by later kernels")
        self._join([self._draft.state[tensor.id]])
        return True

    def _spans(self, tensor: Tensor, space: Space, readers: Iterable[Tensor]) -> bool:
        """Whether the space reads it in one way, along all its dimensions."""
        views = set()
        for reader in (reader for reader in readers if reader.id in space.members):
            load = None if reader.id in self._rulings.products else only_load(tensor, reader)
            views.add(load and real(loaded_dims(load, tensor, reader, space.members[reader.id])))
        return len(views) == 1 and (view := views.pop()) is not None and len(view) == len(space.dims)


def _terms(reduction: Tensor) -> list[Load]:
    assert reduction.op
    return find(Load, *reduction.op.values)
