"""The moves that recipes share, on all the tensors of one kernel."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from workbench.analysis.dataflow import with_siblings
from workbench.autoschedule.accesses import Access
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.recipes.loops import Loops
from workbench.autoschedule.segmenter.iteration_space import Dim, real
from workbench.ir.op import Load, OpKind, TensorId
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.policies.inline import InlineMost
from workbench.schedule.policies.propagate import ParallelizeLike, Propagate
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.rewrites.cache import CacheAfter, CacheBefore, CacheFork


class Nest:
    def __init__(self, draft: ScheduleBuilder, kernel: Kernel) -> None:
        self.draft, self.kernel = draft, kernel
        self.dims_of = {
            tensor.id: kernel.dims_of[tensor.id]
            for tensor in kernel.tensors
            if tensor.id not in kernel.guests
        }

    def name(self, tensor: TensorId) -> str:
        return self.draft.state[tensor].name

    def loops(self, tensor: TensorId) -> Loops:
        """Of a tensor that has not been transformed yet."""
        dims = self.kernel.dims_of[tensor] if tensor in self.kernel.guests else self.dims_of[tensor]
        return Loops(self.draft, tensor, dims)

    def cache_read(self, accesses: Sequence[Access], reason: str) -> TensorId:
        """A copy for plain reads of one tensor, all along the same dimensions."""
        source, dims = self.draft.state[accesses[0].tensor], accesses[0].dims
        readers = tuple(dict.fromkeys(x.reader for x in accesses if x.reader is not None))
        if len(readers) == 1 and self._is_a_copy_already(readers[0]):
            return readers[0]
        some = None if set(readers) == set(source.consumers) else readers
        assert dims is not None
        self.dims_of[copy := self.draft.make(CacheAfter(source.id, (), some), reason)] = dims
        return copy

    def _is_a_copy_already(self, id_: TensorId) -> bool:
        op = self.draft.state[id_].op
        is_copy = op is not None and op.kind is OpKind.SET and isinstance(op.values[0], Load)
        return is_copy and all(x.tensor != id_ for x in self.kernel.writes)

    def cache_write(self, access: Access, reason: str) -> tuple[TensorId, TensorId]:
        """The tensor that computes, and the copy that stores. Cache the reads first."""
        tensor = self.draft.state[access.tensor]
        assert access.dims is not None
        if self._readers(tensor):
            self.dims_of[copy := self.draft.make(CacheFork(tensor.id), reason)] = access.dims
            return tensor.id, copy
        cache = self.draft.make(CacheBefore(tensor.id), reason)
        self.dims_of[cache], self.dims_of[tensor.id] = self.dims_of[tensor.id], access.dims
        return cache, tensor.id

    def spread(self, shape: Callable[[Loops], None], tensors: Iterable[TensorId] | None = None) -> Loops:
        """Shape and parallelize a reference, and copy that to the rest. Gives the first reference's loops.

        Propagation cannot carry a dimension past a tensor that lacks it, so there may be several references.
        """
        left = dict.fromkeys(self.dims_of if tensors is None else tensors)
        references = []
        while left:
            reference = max(left, key=self._fitness)
            shape(loops := self.loops(reference))
            family = self._family(reference, left)
            while strays := self._strays(reference, family):
                family = self._family(reference, family - strays)
            left = {id_: None for id_ in left if id_ not in family}
            references.append(loops)
            selected = None if self._is_whole_fusion(family) else tuple(sorted(family))
            name = self.name(reference)
            self._do_within(
                Propagate(reference, selected=selected), f"The tensors round {name} take its loops."
            )
            if loops.parallelize():
                reason = f"They run on the same blocks and threads as {name}."
                self._do_within(ParallelizeLike(reference, selected=selected), reason)
        return references[0]

    def _alone(self) -> State:
        """The kernel as a fusion of its own. A policy's analyses would else cover all, for each kernel."""
        state = self.draft.state
        sources = {p for id_ in self.dims_of for p in state[id_].producers if p not in self.dims_of}
        as_inputs = (replace(state[id_], op=None) for id_ in with_siblings(state, sources) if state[id_].op)
        ends = tuple(id_ for id_ in self.dims_of if id_ in state.output_ids or not self._readers(state[id_]))
        return replace(state.with_tensors(*as_inputs), outputs=ends)

    def _do_within(self, policy: Step, reason: str) -> None:
        self.draft.do(policy, reason, self._alone())

    def _is_whole_fusion(self, tensors: Collection[TensorId]) -> bool:
        """Whether a step needs no selection: it can reach nothing else but inputs that are read in step."""
        state = self.draft.state
        return all(access.dims is not None for access in self.kernel.reads) and all(
            len(tensor.consumers) < 2 if tensor.is_input else tensor.id in tensors for tensor in state
        )

    def _fitness(self, id_: TensorId) -> tuple[int, bool, bool]:
        tensor = self.draft.state[id_]
        return len(real(self.dims_of[id_])), bool(tensor.op and tensor.op.reducer), not self._readers(tensor)

    def _family(self, reference: TensorId, among: Collection[TensorId]) -> set[TensorId]:
        """Those that propagation reaches without losing any of their dimensions on the way."""
        family, pending = {reference}, [reference]
        while pending:
            tensor = self.draft.state[pending.pop()]
            known = set(self.dims_of[tensor.id])
            ahead = [(id_, known) for id_ in tensor.siblings]
            ahead += [(id_, known & self._array_dims(id_)) for id_ in tensor.producers if id_ in among]
            ahead += [(id_, self._array_dims(tensor.id)) for id_ in tensor.consumers]
            for id_, carried in ahead:
                if id_ in among and id_ not in family and carried.issuperset(real(self.dims_of[id_])):
                    family.add(id_)
                    pending.append(id_)
        return family

    def _strays(self, reference: TensorId, family: set[TensorId]) -> set[TensorId]:
        """Those that propagation would reach by a route that trades a dimension for a broadcast."""
        dims = self.dims_of[reference]
        if None not in dims or not self.kernel.reduced:
            return set()
        after = Propagate(reference, selected=tuple(sorted(family))).apply(self._alone())
        counts = {
            id_: sum(not axis.is_broadcast for axis in after[id_].domain(after[id_].loop))
            for id_ in family
            if len(real(self.dims_of[id_])) == len(real(dims))
        }
        return with_siblings(after, (id_ for id_, count in counts.items() if count != counts[reference]))

    def _array_dims(self, id_: TensorId) -> set[Dim | None]:
        tensor = self.draft.state[id_]
        pairs = zip(self.dims_of[id_], tensor.logical, strict=True)
        return {dim for dim, axis in pairs if axis in tensor.visible}

    def _readers(self, tensor: Tensor) -> list[TensorId]:
        return [id_ for id_ in tensor.consumers if id_ in self.dims_of]

    def inline(self, reason: str = "Each value is used as soon as it is made, so little is kept.") -> None:
        state = self.draft.state
        read = [state[id_] for id_ in self.dims_of if self._readers(state[id_])]
        selected = tuple(sorted({id_ for tensor in read for id_ in (tensor.id, *tensor.siblings)}))
        self._do_within(InlineMost(selected=selected), reason)

    def place_guests(self, position: int) -> list[Loops]:
        """Compute each guest inside so many of its host's loops. Call it last; it gives the guests' loops."""
        for guest, host in self.kernel.guests.items():
            reason = (
                f"{self.name(guest)} is too dear to compute for each read, so a tile computes its part once."
            )
            self.draft.do(ComputeAt(guest, host, position), reason)
        return [self.loops(guest) for guest in self.kernel.guests]
