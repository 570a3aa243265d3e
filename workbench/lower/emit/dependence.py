"""Dependence analysis: find the iteration that wrote the element that a load reads, and prove it.

A candidate comes from solving the producer's index map for the element. The proof shows that this iteration
exists, ran where the reader can see it, and computed that element. A read with no proof is refused, which is
what keeps a schedule from running silently wrong.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from workbench.arith.expr import FALSE, Expr, Var, call, substitute
from workbench.arith.prover import Point, counterexample, is_never, unproven, witness
from workbench.arith.simplify import simplify
from workbench.ir.domain import ParallelType
from workbench.ir.op import Position
from workbench.ir.tensor import Tensor
from workbench.lower.kernel_ir import BLOCK_TYPES, LAUNCH_NAMES
from workbench.lower.plan.indexing import KnownIndices, within
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Loop, Stage
from workbench.lower.regions.region import Region

Writer = Mapping[Var, Expr]
_Types = Sequence[ParallelType]


class SyncScope(IntEnum):
    """How far from the reader the writer of an element may be, and so which sync the read needs."""

    THREAD = 0
    BLOCK = 1
    GRID = 2

    @property
    def shared_types(self) -> tuple[ParallelType, ...]:
        """The parallel types along which the two have the same index."""
        return (tuple(LAUNCH_NAMES), BLOCK_TYPES, ())[self]


@dataclass(frozen=True)
class Read:
    """The stage `reader` reads `element` of `tensor`, wherever `premise` holds.

    `known` has the reader's index along other axes. A writer is an index for each of the producer's loops.
    """

    plan: Plan
    reader: Stage
    known: KnownIndices
    tensor: Tensor
    element: Sequence[Expr]
    premise: Expr

    @property
    def producer(self) -> Stage:
        return self.plan.nest.stage_of[self.tensor.id]

    def guess(self, shared_types: _Types) -> Writer:
        """The likeliest writer, with no proof."""
        return next(self._writers(shared_types))

    def proven_writer(self, shared_types: _Types) -> Writer | None:
        tried = []
        if self.producer.region and is_never(self.premise):
            return self.guess(shared_types)
        for writer in self._writers(shared_types):
            if not unproven(self.premise, goals := self._goals(writer, shared_types)):
                return writer
            tried.append((writer, goals))
        return next((writer for writer, goals in tried if counterexample(self.premise, goals) is None), None)

    def any_writer(self) -> Writer | None:
        """The iteration that computes the element, wherever and whenever it runs."""
        for prefer_known in (True, False):
            writer = {loop.var: index for loop, index in self._solved({}, prefer_known).items()}
            if counterexample(self.premise, self._goals(writer, ())) is None:
                return writer
        return None

    def _writers(self, shared_types: _Types) -> Iterator[Writer]:
        """Candidates for the producer's iteration, which agree with the reader's on their shared loops."""
        producer, nest = self.producer, self.plan.nest
        threads = self.plan.thread_predicates[self.reader].compute
        shared = nest.loops_around(producer)[: nest.shared_depth(producer, self.reader)]
        fixed: dict[Var, Expr] = {}
        for loop in producer.result_loops:
            if loop.parallel in shared_types or (loop.parallel.is_launch and loop in producer.attach_loops):
                fixed[loop.var] = threads.index(loop.parallel)
            elif loop in shared and not loop.parallel.is_launch:
                fixed[loop.var] = loop.var
        previous = None
        for prefer_known in (False,) if producer.attach_loops else (True, False):
            writer = {loop.var: index for loop, index in self._solved(fixed, prefer_known).items()} | fixed
            if writer != previous:
                yield writer
            previous = writer

    def _solved(self, fixed: Writer, prefer_known: bool) -> dict[Loop, Expr]:
        """Where the producer's own loops stand when it computes the element."""
        producer = self.producer
        local = dict(producer.logical)
        for axis, index in zip(producer.tensor.visible, self.element, strict=True):
            start = producer.region_starts.get(axis)
            local[axis] = simplify(index - substitute(start, fixed)) if start else index
        # An attached stage shares no axis with its reader, so it stands at 0 along its redundant axes.
        known = KnownIndices(self.plan.space, {}) if producer.attach_loops else self.known
        indices = producer.index_map.solve(local, producer.extents, known, prefer_known)
        pairs = zip(producer.loops, indices, strict=True)
        return {loop: index for loop, index in pairs if loop in producer.result_loops}

    def _goals(self, writer: Writer, shared_types: _Types) -> list[Expr]:
        """That iteration exists, ran where the reader can see it, and made the wanted element."""
        predicates = self.plan.thread_predicates
        first_only = predicates[self.producer].write[self.plan.state.memory(self.tensor)].first_only
        threads = predicates[self.reader].compute
        is_first = [call("eq", threads.index(p), 0) for p in shared_types if p in first_only]
        if self.producer.op.update:  # any of the threads that share its steps may have stored the element
            steps = (loop for loop in self.producer.reduction_loops if loop in self.producer.used_loops)
            is_first += [FALSE for loop in steps if loop.parallel in shared_types]
        if self.producer.region:
            return [*self._region_goals(self.producer.region, writer, shared_types), *is_first]
        axes = dict(zip(self.producer.tensor.visible, self.element, strict=True))
        writer = {**writer, **{var: axes[axis] for axis, var in self.producer.unlooped.items()}}
        pairs = zip(self.producer.element, self.element, strict=True)
        goals = [call("eq", substitute(computed, writer), wanted) for computed, wanted in pairs]
        goals += [test for var, index in writer.items() for test in within(index, var.extent)]
        return [*goals, *is_first, substitute(self.producer.write_predicate, writer)]

    def _region_goals(self, region: Region, writer: Writer, shared_types: _Types) -> Iterator[Expr]:
        """An attached stage's loops cover its region, so only the thread that computes it is in doubt."""
        producer = self.producer
        outer = {
            loop.var: writer[loop.var] for loop in producer.result_loops if loop in producer.attach_loops
        }
        yield from (test for var, index in outer.items() for test in within(index, var.extent))
        places = {Position(axis): index for axis, index in enumerate(self.element)}
        yield substitute(region.holds(list(places)), {**outer, **places})
        for loop, index in self._solved(outer, prefer_known=False).items():
            if loop.parallel in shared_types:  # in a window that slides, any thread may have computed it
                yield FALSE if region.slides else call("eq", index, writer[loop.var])

    def witness(self, shared_types: _Types) -> Point:
        """An iteration of the reader at which the nearest guess at a writer fails."""
        return witness(self.premise, self._goals(self.guess(shared_types), shared_types))
