"""Finding the cell that a load reads, with a proof that it holds the wanted element by then.

This is what keeps a schedule from running silently wrong: a read without a proof is refused.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from workbench.arith.expr import FALSE, Expr, Var, call, substitute
from workbench.arith.prover import Point, counterexample, is_never, unproven, witness
from workbench.arith.simplify import simplify
from workbench.ir.domain import AxisId, ParallelType
from workbench.ir.op import Position
from workbench.ir.tensor import Tensor
from workbench.lower.kernel_ir import BLOCK_TYPES, LAUNCH_NAMES
from workbench.lower.plan.axis_space import AxisSpace
from workbench.lower.plan.indexing import backward, forward, within
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Loop, Stage
from workbench.lower.regions.region import Region


class SyncScope(IntEnum):
    """How far from the reader the writer of an element may be."""

    THREAD = 0
    BLOCK = 1
    GRID = 2

    @property
    def shared_types(self) -> tuple[ParallelType, ...]:
        return (tuple(LAUNCH_NAMES), BLOCK_TYPES, ())[self]


class ReaderIndices:
    """The index that a stage has along any axis of the fusion, where its loops determine one."""

    def __init__(self, stage: Stage, space: AxisSpace) -> None:
        self._space = space
        self._values: dict[int, Expr | None] = {}
        self._pending = deque(
            (node.axis, value) for node, value in stage.indices.values.items() if not stage.attach_loops
        )

    def _undo_transforms_until(self, key: int) -> None:
        """Work back from the stage's axes, but no further than needed: reshapes lead back to the inputs."""
        space = self._space
        while self._pending and key not in self._values:
            axis, value = self._pending.popleft()
            if self._values.setdefault(space.key(axis), simplify(value)) != simplify(value):
                continue
            for transform in space.makers(axis):
                outputs = [index for out in transform.outputs if (index := self._values.get(space.key(out)))]
                if len(outputs) == len(transform.outputs):
                    found = zip(transform.inputs, backward(transform, outputs, space.extents), strict=True)
                    self._pending += [pair for pair in found if space.key(pair[0]) not in self._values]

    def __call__(self, axis: AxisId) -> Expr | None:
        key = self._space.key(axis)
        self._undo_transforms_until(key)
        if key not in self._values:
            self._values[key] = None  # which also ends a cycle
            for transform in self._space.makers(axis):
                inputs = [value for source in transform.inputs if (value := self(source))]
                if len(inputs) == len(transform.inputs):
                    found = forward(transform, inputs, self._space.extents)
                    self._values[key] = found[list(map(self._space.key, transform.outputs)).index(key)]
        return self._values[key]


@dataclass(frozen=True)
class Read:
    """`reader` wants `element` of `tensor`, wherever `premise` holds."""

    plan: Plan
    reader: Stage
    known: ReaderIndices
    tensor: Tensor
    element: Sequence[Expr]
    premise: Expr

    @property
    def producer(self) -> Stage:
        return self.plan.nest.stage_of[self.tensor.id]

    def guess(self, shared_types: Sequence[ParallelType]) -> dict[Var, Expr]:
        return next(self._writers(shared_types))

    def proven_writer(self, shared_types: Sequence[ParallelType]) -> dict[Var, Expr] | None:
        tried = []
        if self.producer.region and is_never(self.premise):
            return self.guess(shared_types)
        for writer in self._writers(shared_types):
            if not unproven(self.premise, goals := self._goals(writer, shared_types)):
                return writer
            tried.append((writer, goals))
        return next((writer for writer, goals in tried if counterexample(self.premise, goals) is None), None)

    def _writers(self, shared_types: Sequence[ParallelType]) -> Iterator[dict[Var, Expr]]:
        """Candidates for the producer's iteration, which agree with the reader's on their shared loops."""
        producer, nest, threads = (
            self.producer,
            self.plan.nest,
            self.plan.thread_predicates[self.reader].compute,
        )
        shared = nest.loops_around(producer)[: nest.shared_depth(producer, self.reader)]
        fixed: dict[Var, Expr] = {}
        for loop in producer.result_loops:
            if loop.parallel in shared_types or (loop.parallel.is_launch and loop in producer.attach_loops):
                fixed[loop.var] = threads.index(loop.parallel)
            elif loop in shared and not loop.parallel.is_launch:
                fixed[loop.var] = loop.var
        previous = None
        for trusting in (False,) if producer.attach_loops else (True, False):
            writer = {loop.var: index for loop, index in self._solved(fixed, trusting).items()} | fixed
            if writer != previous:
                yield writer
            previous = writer

    def _solved(self, fixed: Mapping[Var, Expr], trusting: bool) -> dict[Loop, Expr]:
        """Where the producer's own loops stand when it computes the element."""
        producer = self.producer
        local = dict(producer.logical)
        for axis, index in zip(producer.tensor.visible, self.element, strict=True):
            start = producer.region_starts.get(axis)
            local[axis] = simplify(index - substitute(start, fixed)) if start else index
        # A placed stage shares no axis with its reader, so it stands at 0 along those that no element tells.
        known = (lambda axis: None) if producer.attach_loops else self.known
        pairs = zip(producer.loops, producer.index_map.solve(local, known, trusting), strict=True)
        return {loop: index for loop, index in pairs if loop in producer.result_loops}

    def _held(self, writer: Mapping[Var, Expr]) -> list[Expr]:
        return [substitute(index, writer) for index in self.producer.element]

    def _goals(self, writer: Mapping[Var, Expr], shared_types: Sequence[ParallelType]) -> list[Expr]:
        """That iteration exists, ran where the reader can see it, and made the wanted element."""
        predicates = self.plan.thread_predicates
        first_only = predicates[self.producer].write[self.plan.state.memory(self.tensor)].first_only
        is_first = [
            call("eq", predicates[self.reader].compute.index(p), 0) for p in shared_types if p in first_only
        ]
        if self.producer.region:
            return [*self._region_goals(self.producer.region, writer, shared_types), *is_first]
        goals = [
            call("eq", held, wanted) for held, wanted in zip(self._held(writer), self.element, strict=True)
        ]
        goals += [test for var, index in writer.items() for test in within(index, var.extent)]
        return [*goals, *is_first, substitute(self.producer.write_predicate, writer)]

    def _region_goals(
        self, region: Region, writer: Mapping[Var, Expr], shared_types: Sequence[ParallelType]
    ) -> Iterator[Expr]:
        """A placed stage's loops cover its region, so only which thread takes the element is in doubt."""
        producer = self.producer
        attached = {
            loop.var: writer[loop.var] for loop in producer.result_loops if loop in producer.attach_loops
        }
        yield from (test for var, index in attached.items() for test in within(index, var.extent))
        places = {Position(axis): index for axis, index in enumerate(self.element)}
        yield substitute(region.holds(list(places)), {**attached, **places})
        for loop, index in self._solved(attached, trusting=False).items():
            if loop.parallel in shared_types:  # in a window that slides, any thread may have computed it
                yield FALSE if region.slides else call("eq", index, writer[loop.var])

    def witness(self, shared_types: Sequence[ParallelType]) -> Point:
        """An iteration of the reader at which the nearest guess at a writer fails."""
        return witness(self.premise, self._goals(self.guess(shared_types), shared_types))
