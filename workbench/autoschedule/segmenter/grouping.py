"""Parting a fusion into kernels. From the outputs back, each tensor joins its readers if it can."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from workbench.arith.expr import find
from workbench.autoschedule.insert_transposes import Turns, add_turns
from workbench.autoschedule.segmenter.halos import halo
from workbench.autoschedule.segmenter.iteration_space import (
    Dim,
    Space,
    is_plain,
    loaded_dims,
    only_load,
    real,
)
from workbench.autoschedule.segmenter.partition import MisfitError, Partition
from workbench.autoschedule.segmenter.recompute_cost import Costs, must_be_stored, own_cost
from workbench.autoschedule.size_hints import Hints
from workbench.diagnostics import Error, listed
from workbench.ir.op import Load, TensorId
from workbench.ir.tensor import Tensor
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.rewrites.cache import CacheAfter
from workbench.schedule.rewrites.compute_inline import ComputeInline

_MOST_GUESTS = 4  # of one kernel: their halos add up


@dataclass
class Rulings:
    """What earlier attempts showed. Each reason completes a sentence that starts with the tensor's name."""

    stored: dict[TensorId, str] = field(default_factory=dict)
    apart: dict[TensorId, str] = field(default_factory=dict)  # stored or recomputed, whichever is cheaper
    products: set[TensorId] = field(default_factory=set)  # reductions that read their operands from memory
    folded: dict[TensorId, TensorId] = field(default_factory=dict)  # by the op that lays each product out
    untiled: set[TensorId] = field(default_factory=set)  # not to be guests
    turned: Turns = field(default_factory=dict)
    is_pairing: bool = True  # whether kernels that only read the same tensor become one


class Grouping:
    """Takes the steps that substitute and copy tensors, and leaves `cuts` to be made."""

    def __init__(self, draft: ScheduleBuilder, hints: Hints, costs: Costs, rulings: Rulings) -> None:
        self._draft, self._hints, self._costs, self._rulings = draft, hints, costs, rulings
        self.cuts: dict[TensorId, str] = {}
        for tensor in (draft.state[id_] for id_ in sorted(rulings.folded.values())):
            reader = draft.state[tensor.consumers[0]].name
            reason = f"{reader} only lays {tensor.name} out anew, so it takes over the product."
            draft.do(ComputeInline(tensor.id), reason)
        self._stored = dict(add_turns(draft, rulings.turned)) | rulings.stored
        self._partition = Partition(draft.state, hints)
        self._space_of = self._partition.space_of
        live = draft.state.live
        for outputs in reversed(dict.fromkeys(tensor.op.outputs for tensor in live if tensor.op)):
            self._place([draft.state[id_] for id_ in outputs])
        for id_ in [*(tensor.id for tensor in live if tensor.is_input), *self.cuts] * rulings.is_pairing:
            self._read_once(draft.state[id_])
        self.spaces = self._partition.in_running_order()

    def _readers(self, tensor: Tensor) -> list[Tensor]:
        state = self._draft.state
        return [state[id_] for id_ in state[tensor.id].consumers if id_ in self._space_of]

    def _place(self, outputs: Sequence[Tensor]) -> None:
        first = outputs[0]
        stored = next((self._stored[t.id] for t in outputs if t.id in self._stored), None)
        if stored or any(t.is_cut for t in outputs) or not any(map(self._readers, outputs)):
            self._store(outputs, stored or "is stored")
            return
        try:
            self._join(outputs)
        except MisfitError as misfit:
            is_free = not must_be_stored(self._draft.state, first)
            is_placed = is_free and (self._recompute(first, str(misfit)) or self._lodge(first))
            if not (is_placed or self._hand_over(outputs)):
                self._store(outputs, str(misfit))

    def _store(self, outputs: Sequence[Tensor], reason: str) -> None:
        self.cuts.update((tensor.id, reason) for tensor in outputs if self._readers(tensor))
        self._partition.start(outputs, [reader.id for t in outputs for reader in self._readers(t)])

    def _join(self, outputs: Sequence[Tensor]) -> None:
        uses = [(tensor, reader) for tensor in outputs for reader in self._readers(tensor)]
        for tensor, reader in uses:
            if tensor.id in self._rulings.apart:
                raise MisfitError(self._rulings.apart[tensor.id])
            if self._is_operand(tensor, reader):
                raise MisfitError(f"goes into the product {reader.name}, which reads its operands by tiles")
        self._partition.join(outputs, uses)

    def _is_operand(self, tensor: Tensor, reader: Tensor) -> bool:
        assert reader.op
        is_product = reader.id in self._rulings.products
        return is_product and any(load.tensor == tensor.id for load in find(Load, *reader.op.values))

    def _recompute(self, tensor: Tensor, reason: str) -> bool:
        readers = self._readers(tensor)
        kernels = len({self._space_of[reader.id] for reader in readers})
        if any(self._is_better_packed(tensor, reader) for reader in readers):
            return False
        if not self._costs.favour_recomputing(tensor, readers, kernels):
            return False
        into = listed(reader.name for reader in readers)
        reason = f"{tensor.name} {reason}; computing it within {into} costs less than storing it."
        try:
            self._draft.do(ComputeInline(tensor.id), reason)
        except Error:
            return False
        return True

    def _is_better_packed(self, tensor: Tensor, reader: Tensor) -> bool:
        """A product reads each element of an operand many times, so it should find it ready in memory."""
        assert tensor.op
        if not self._is_operand(tensor, reader):
            return False
        is_view = all(is_plain(load, self._draft.state[load.tensor], tensor) for load in tensor.op.loads)
        is_reused = self._hints.elements(tensor) < self._hints.volume(reader.domain(reader.logical))
        is_both_operands = not set(tensor.producers).isdisjoint(reader.producers)
        return is_reused and bool(own_cost(tensor) or not is_view or is_both_operands)

    def _lodge(self, tensor: Tensor) -> bool:
        """Make it a guest of a stencil, which will compute as much of it as each tile needs."""
        readers = self._readers(tensor)
        space = self._space_of[readers[0].id]
        hosts = {space.guests.get(reader.id, reader.id) for reader in readers}
        if (
            tensor.id in self._rulings.untiled
            or len(hosts) > 1
            or len(space.guests) >= _MOST_GUESTS
            or len(self._draft.state[tensor.id].consumers) > len(readers)
            or (found := halo(tensor, readers, space.members)) is None
            or len(found[0]) < len(space.dims)
        ):
            return False
        self._partition.add(space, [tensor], found[0])
        space.guests[tensor.id], space.halo = hosts.pop(), space.halo | found[1]
        return True

    def _hand_over(self, outputs: Sequence[Tensor]) -> bool:
        """Let the first kernel that reads an op's results compute them, and store copies for later ones."""
        readers = {tensor.id: self._readers(tensor) for tensor in outputs}
        spaces = dict.fromkeys(self._space_of[reader.id] for found in readers.values() for reader in found)
        if len(spaces) < 2 or any(tensor.id in self._rulings.apart for tensor in outputs):
            return False
        later = set[Space]().union(*map(self._partition.after, spaces))
        home = next((s for s in spaces if s not in later and self._could_store(outputs, s)), None)
        if home is None:
            return False
        for tensor in outputs:
            if others := tuple(reader.id for reader in readers[tensor.id] if reader.id not in home.members):
                reason = (
                    f"The first kernel that needs {tensor.name} computes it, and later ones read this copy."
                )
                copy = self._draft.make(CacheAfter(tensor.id, (), others), reason)
                self._store([self._draft.state[copy]], "is read by later kernels")
        try:
            self._join([self._draft.state[tensor.id] for tensor in outputs])
        except MisfitError as misfit:
            self._rulings.stored[outputs[0].id] = str(misfit)  # so the next attempt makes no copy
            return False
        return True

    def _could_store(self, outputs: Sequence[Tensor], space: Space) -> bool:
        """Whether the space has an element of each for each point, or for each result of its reductions."""
        read = [t for t in outputs if any(reader.id in space.members for reader in self._readers(t))]
        views = {self._view(tensor, space, self._readers(tensor)) for tensor in read}
        if len(views) > 1:
            return False
        if lacking := set(space.dims) - set(views.pop()):
            return lacking == set(space.reduced) and len(lacking) < len(space.dims)
        op = outputs[0].op
        return not space.reduced if op and op.reducer else not must_be_stored(self._draft.state, outputs[0])

    def _view(self, tensor: Tensor, space: Space, readers: Iterable[Tensor]) -> tuple[Dim, ...]:
        """The tensor's dimensions, if the space reads it plainly and in one way; else none."""
        views = set()
        for reader in (reader for reader in readers if reader.id in space.members):
            is_apart = reader.id in self._rulings.products or reader.id in space.guests
            load = None if is_apart else only_load(tensor, reader)
            views.add(real(loaded_dims(load, tensor, reader, space.members[reader.id])) if load else ())
        return views.pop() if len(views) == 1 else ()

    def _read_once(self, tensor: Tensor) -> None:
        """Make one kernel of those that run over a stored tensor in the same way."""
        readers = self._readers(tensor)
        alike: dict[tuple[bool, ...], list[Space]] = {}
        for space in dict.fromkeys(self._space_of[reader.id] for reader in readers):
            view = self._view(tensor, space, readers)
            if view and len(view) == len(space.dims) and not space.guests:
                spaces = alike.setdefault(tuple(dim in space.reduced for dim in view), [])
                spaces += [space] if not spaces or self._partition.are_independent([*spaces, space]) else []
        for spaces in alike.values():
            if len(spaces) > 1 and self._partition.are_independent(spaces):
                chosen = tuple(r.id for r in readers if self._space_of[r.id] in spaces)
                step = CacheAfter(tensor.id, (), None if len(chosen) == len(tensor.consumers) else chosen)
                copy = self._draft.make(
                    step, f"Through one copy, one kernel reads {tensor.name} once for all."
                )
                self._join([self._draft.state[copy]])
                if not tensor.is_input:
                    self._space_of[tensor.id].later_readers.append(copy)
