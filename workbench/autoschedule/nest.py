"""What a recipe works with. A recipe is a function that schedules one kernel for one target.

It declares its knobs, caches what it must, shapes the loops of a reference tensor, and inlines. `plain`, at
the end of this module, is the shortest.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from workbench.analysis.dataflow import reachable, with_siblings
from workbench.arith.expr import ONE, Expr, as_expr
from workbench.autoschedule.iteration_space import Dim, is_ordered, is_reduction, real
from workbench.autoschedule.kernel import Access, EpilogueKind, Kernel, Read, array_dims
from workbench.autoschedule.report import Knob, power_of_two
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import Load, OpKind
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.lower.device import H100
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.cursor import NamedLoops
from workbench.schedule.policies.inline import InlineMost
from workbench.schedule.policies.propagate import ParallelizeLike, Propagate
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.loops import Parallelize
from workbench.schedule.rewrites.cache import CacheAfter, CacheBefore, CacheFork, CacheRead
from workbench.schedule.rewrites.compute_inline import ComputeInline

Label = str | int  # what a recipe calls a loop: at first its dimension, or its place


class Loops:
    """Cursors to one tensor's loops. A label that the tensor lacks is skipped, so a recipe fits any rank.

    No recipe names a broadcast, so those end up innermost.
    """

    def __init__(self, builder: ScheduleBuilder, tensor: TensorId, labels: Iterable[Label | None]) -> None:
        names: list[Label] = [f"broadcast {at}" if x is None else x for at, x in enumerate(labels)]
        self.tensor, self._loops = tensor, NamedLoops(builder, tensor, names)
        self._bindings: list[tuple[Label, ParallelType, str]] = []

    def _present(self, labels: Iterable[Label]) -> list[Label]:
        return [label for label in labels if label in self._loops.cursors]

    def order(self, labels: Iterable[Label], reason: str) -> None:
        """Put these loops first, and the others after them."""
        order = dict.fromkeys([*self._present(labels), *self._loops.names])
        self._loops.reorder(list(order), reason, by_source=True)

    def merge(self, labels: Iterable[Label], name: str, reason: str) -> None:
        if present := self._present(labels):
            for label in present[1:]:
                self._loops.merge(present[0], label, present[0], reason)
            self._loops.rename(present[0], name)

    def group(self, reason: str, **groups: Sequence[Label]) -> None:
        """Make one loop of each group of dimensions, in the order given."""
        self.order((dim for dims in groups.values() for dim in dims), reason)
        for name, dims in groups.items():
            why = "Adjacent axes are merged, so that later steps can treat them as one loop."
            self.merge(dims, name, why)

    def split(self, label: Label, factor: int | Expr, name: str, reason: str, *, inner: bool = True) -> None:
        """The half that has `factor` iterations takes the new name. A factor of 1 makes no loop."""
        if label in self._loops.cursors and as_expr(factor) != ONE:
            halves = (label, name) if inner else (name, label)
            self._loops.split(label, as_expr(factor), halves, inner, reason=reason)

    def gather_tiles(self, over: Sequence[Label], within: Sequence[Label], reason: str | None = None) -> None:
        """Make one loop, "tiles", of the loops `over` tiles, and put those `within` a tile inside it."""
        self.order([*over, *within], reason or "The loops over tiles go outside the loops within a tile.")
        self.merge(over, "tiles", "The loops over tiles are merged into one.")

    def rename(self, old: Label, new: str) -> None:
        if old in self._loops.cursors:
            self._loops.rename(old, new)

    def bind(self, label: Label, parallel: ParallelType, reason: str) -> None:
        """Choose a loop's parallel type. It takes effect once the loops have been propagated."""
        self._bindings.append((label, parallel, reason))

    def parallelize(self) -> bool:
        """Carry out the bindings. Returns whether any loop was bound."""
        bound = [binding for binding in self._bindings if binding[0] in self._loops.cursors]
        for label, parallel, reason in bound:
            self._loops.builder.do(Parallelize(self.tensor, self._loops.position(label), parallel), reason)
        return bool(bound)

    def depth(self, *labels: Label) -> int:
        """The position just inside the last of these."""
        return max(map(self._loops.depth, self._present(labels)), default=0)


class Nest:
    """The loop nest of one kernel, while a recipe schedules it. `dims_of` gains the copies that it makes."""

    def __init__(self, builder: ScheduleBuilder, kernel: Kernel, given: Mapping[str, int]) -> None:
        self.builder, self.kernel, self._given = builder, kernel, given
        self.dims_of = {t.id: kernel.dims_of[t.id] for t in kernel.tensors if t.id not in kernel.attached}
        self.knobs: dict[str, Knob] = {}
        self.values: dict[str, int] = {}
        self.shaped: list[Loops] = []  # the references so far
        self.followers: list[TensorId] = []  # they have other axes, but the same loops, and are inlined too

    @property
    def tensors(self) -> list[TensorId]:
        return [*self.dims_of, *self.followers]

    def tune(self, **knobs: Knob) -> list[int]:
        """Declare knobs, and return the value of each: the user's if it is legal, and else the default."""
        self.knobs |= knobs
        for name, knob in knobs.items():
            self.values[name] = int(self._given[name]) if knob.allows(self._given.get(name)) else knob.default
        return [self.values[name] for name in knobs]

    def name(self, tensor: TensorId) -> str:
        return self.builder.state[tensor].name

    def cache_read(self, reads: Sequence[Read], reason: str) -> TensorId:
        """A copy for plain reads of one tensor, all along the same dimensions."""
        source, dims = self.builder.state[reads[0].tensor], reads[0].dims
        readers = tuple(dict.fromkeys(read.reader for read in reads))
        if len(readers) == 1 and self._is_a_copy_already(readers[0]):
            return readers[0]
        some = None if set(readers) == set(source.consumers) else readers
        assert dims is not None
        self.dims_of[copy := self.builder.make(CacheAfter(source.id, (), some), reason)] = dims
        return copy

    def _is_a_copy_already(self, id_: TensorId) -> bool:
        op = self.builder.state[id_].op
        is_copy = op is not None and op.kind is OpKind.SET and isinstance(op.values[0], Load)
        return is_copy and all(x.tensor != id_ for x in self.kernel.writes)

    def stage(self, operand: Read, memory: Memory, why: str) -> TensorId:
        """A copy of a product's operand, for `ComputeAt` to place. It takes no part in propagation."""
        reason = f"The matmul reads {self.name(operand.tensor)} through a copy. {why}"
        return self.builder.make(CacheRead(operand.tensor, memory, (operand.reader,)), reason)

    def cache_write(self, access: Access, reason: str) -> tuple[TensorId, TensorId]:
        """Returns the tensor that now computes, and the copy that stores. Cache the reads first."""
        tensor = self.builder.state[access.tensor]
        assert access.dims is not None
        if any(tensor.id in epilogue.sources for epilogue in self.kernel.epilogues):
            return tensor.id, tensor.id  # it is a copy already
        if self._readers(tensor):
            self.dims_of[copy := self.builder.make(CacheFork(tensor.id), reason)] = access.dims
            return tensor.id, copy
        cache = self.builder.make(CacheBefore(tensor.id), reason)
        self.dims_of[cache], self.dims_of[tensor.id] = self.dims_of[tensor.id], access.dims
        return cache, tensor.id

    def references(self, tensors: Iterable[TensorId] | None = None) -> Iterator[Loops]:
        """Yield the loops of a reference tensor for the recipe to shape, and then copy them to the rest.

        Propagation cannot carry a dimension past a tensor that lacks it, so there may be several references.
        """
        left = dict.fromkeys(self.dims_of if tensors is None else tensors)
        while left:
            reference = max(left, key=self._fitness)
            self.shaped.append(loops := Loops(self.builder, reference, self.dims_of[reference]))
            yield loops
            family = self._family(reference, left)
            while lost := self._misrouted(reference, family):
                family = self._family(reference, family - lost)
            left = {id_: None for id_ in left if id_ not in family}
            selected = None if self._is_whole_fusion(family) else tuple(sorted(family))
            reason = (
                f"The transforms of the reference tensor {self.name(reference)} are "
                "propagated to the tensors around it."
            )
            self.builder.do(Propagate(reference, selected=selected), reason, self._alone())
            if loops.parallelize():
                reason = f"The tensors around {self.name(reference)} get its parallel types."
                self.builder.do(ParallelizeLike(reference, selected=selected), reason, self._alone())

    def _alone(self) -> State:
        """The kernel as a fusion of its own. Otherwise each kernel's policies would analyse them all."""
        state, own = self.builder.state, self.tensors
        sources = {p for id_ in own for p in state[id_].producers}.difference(own)
        as_inputs = (replace(state[id_], op=None) for id_ in with_siblings(state, sources) if state[id_].op)
        ends = tuple(id_ for id_ in own if id_ in state.output_ids or not self._readers(state[id_]))
        return replace(state.with_tensors(*as_inputs), outputs=ends, aliases=())

    def _is_whole_fusion(self, tensors: Collection[TensorId]) -> bool:
        """Whether a step needs no selection: it can reach nothing else but inputs that are read in step."""
        covered = (len(t.consumers) < 2 if t.is_input else t.id in tensors for t in self.builder.state)
        return all(read.dims is not None for read in self.kernel.reads) and all(covered)

    def _fitness(self, id_: TensorId) -> tuple[int, bool, bool]:
        """The best reference has the most dimensions, then is a reduction, then comes last."""
        tensor = self.builder.state[id_]
        return len(real(self.dims_of[id_])), is_reduction(tensor), not self._readers(tensor)

    def _family(self, reference: TensorId, among: Collection[TensorId]) -> set[TensorId]:
        """Those that propagation reaches without losing any of their dimensions on the way."""

        def neighbours(id_: TensorId) -> list[TensorId]:
            tensor, known = self.builder.state[id_], set(self.dims_of[id_])
            ahead = [(x, known) for x in tensor.siblings]
            ahead += [(x, known & self._array_dims(x)) for x in tensor.producers if x in among]
            ahead += [(x, self._array_dims(id_)) for x in tensor.consumers]
            return [x for x, carried in ahead if x in among and carried.issuperset(real(self.dims_of[x]))]

        return set(reachable([reference], neighbours))

    def _misrouted(self, reference: TensorId, family: set[TensorId]) -> set[TensorId]:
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
        return set(array_dims(self.builder.state[id_], self.dims_of[id_]))

    def _readers(self, tensor: Tensor) -> list[TensorId]:
        return [id_ for id_ in tensor.consumers if id_ in self.dims_of or id_ in self.followers]

    def inline(self, reason: str | None = None) -> None:
        state = self.builder.state
        read = with_siblings(state, (id_ for id_ in self.tensors if self._readers(state[id_])))
        reason = reason or (
            "Inlining uses each value as soon as it is computed, which keeps the intermediate buffers small."
        )
        self.builder.do(InlineMost(selected=tuple(sorted(read))), reason, self._alone())

    def attach_producers(self) -> list[Loops]:
        """Compute a stencil's expensive producers in its loop over tiles, and return their loops."""
        for id_, consumer in self.kernel.attached.items():
            why = (
                "is too expensive to recompute at every read, "
                "so each tile computes the region that it needs once."
            )
            self.builder.do(ComputeAt(id_, consumer, 1), f"{self.name(id_)} {why}")
        return [Loops(self.builder, id_, self.kernel.dims_of[id_]) for id_ in self.kernel.attached]


def finish_scalars(nest: Nest) -> None:
    """Make each scalar that shares the kernel one statement, which only the first thread runs."""
    for epilogue in nest.kernel.epilogues_of(EpilogueKind.SCALARS):
        for tensor in (t for t in epilogue.kernel.tensors if t.id not in nest.builder.state.output_ids):
            reason = (
                f"{tensor.name} is a scalar that only the storing thread needs, "
                "so it is substituted into its consumers."
            )
            nest.builder.do(ComputeInline(tensor.id), reason)


def plain(nest: Nest) -> None:
    """The last resort, on any target: a thread for each result, which runs through any terms alone.

    >>> from unittest.mock import patch
    >>> f = wb.Fusion()
    >>> y = f.output(wb.sum(f.input("x", (512, 8)), [1], name="y"))
    >>> with patch.dict("workbench.autoschedule.cuda.RECIPES", clear=True):
    ...     _ = f.auto_schedule("cuda")
    >>> y
    y[iblockIdx.x4{4}, ithreadIdx.x5{128}, rS3{8}]
    """
    if any(map(is_ordered, nest.kernel.tensors)):
        return  # its own recipe was as plain as can be, so only serial loops are left
    [threads] = nest.tune(threads=power_of_two(128, H100.warp, H100.max_threads))
    for loops in nest.references():
        loops.group("The iteration axes go outside any reduction axes.", results=nest.kernel.kept)
        loops.split("results", threads, "threads", f"Each block has {threads} threads.")
        loops.bind("results", ParallelType.BIDX, "The outputs are distributed over the blocks.")
        loops.bind("threads", ParallelType.TIDX, "Each thread computes one output element.")
    nest.inline()
