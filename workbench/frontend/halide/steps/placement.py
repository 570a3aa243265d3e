"""Where each Func is computed and stored."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from workbench.analysis.dataflow import reachable
from workbench.arith.expr import find
from workbench.diagnostics import Error
from workbench.frontend import stage_schedule
from workbench.frontend.halide.language import OUTERMOST, Definition, Directive, Func, Level, Origin, invalid
from workbench.frontend.halide.model import Model
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import Load
from workbench.ir.step import Step
from workbench.ir.tensor import AttachPoint, Memory
from workbench.schedule.primitives.compute_at import ComputeAt, ComputeRoot, StoreAt, StoreRoot
from workbench.schedule.primitives.fuse_loops import FuseLoops
from workbench.schedule.primitives.loops import (
    MergeAxes,
    Parallelize,
    Reorder,
    SetAllocationOrder,
    SetMemory,
    SplitAxis,
)

Name = str | int  # a loop that Halide does not have goes by a number
_MEMORIES = {"GPUShared": Memory.SHARED, "Register": Memory.LOCAL, "Stack": Memory.LOCAL}


@dataclass(eq=False)
class Nest(stage_schedule.Stage[Name]):
    """The loops of one definition, with what `parallel`, `vectorize` and their kin said of each."""

    update: int = -1  # its number among the Func's updates
    marks: dict[Name, Directive | None] = field(default_factory=dict)
    is_marked: bool = False  # once the marks are steps
    others: tuple[TensorId, ...] = ()  # the further values of a tuple, which have the same loops

    @property
    def tensors(self) -> tuple[TensorId, ...]:
        return () if self.tensor is None else (self.tensor, *self.others)

    def require(self, m: Model, *names: str) -> None:
        for name in (name for name in names if name not in self.loops):
            known = ", ".join(m.label(x) for x in reversed(self.loops) if isinstance(x, str)) or "none"
            which = f"update {self.update} of " if self.update >= 0 else ""
            raise invalid(f"There is no loop {m.label(name)} in {which}{self.name}. Its loops are: {known}.")


class NestSchedule(stage_schedule.StageSchedule[Nest]):
    def do(self, step: Step, reason: str | None = None) -> None:
        """A change to the loops of a tuple's first value is made to the others too."""
        super().do(step, reason)
        if isinstance(step, SplitAxis | MergeAxes | Reorder | Parallelize):
            for other in (id_ for nest in self.stages if nest.tensor == step.tensor for id_ in nest.others):
                super().do(replace(step, tensor=other), reason)


@dataclass(frozen=True, eq=False)
class _Deferred(stage_schedule.Directive):
    action: Callable[[], None] = field(kw_only=True)

    def take(self, schedule: Any, stage: Any) -> None:
        self.action()


@dataclass
class Placer:
    """All the stages of a Func go to one place, once the Funcs that read it have been placed."""

    s: stage_schedule.StageSchedule[Nest]
    m: Model
    nests: Mapping[Definition, Nest]
    outputs: Collection[Func]
    moved_out: set[TensorId]  # left at root, though the text has them inside a loop

    def place(self, directives: Sequence[Directive]) -> dict[int, str]:
        """Returns the text of each line that places something."""
        texts, last = {}, self.s.stopped and self.s.stopped.line
        pending: list[tuple[Nest, Origin, Callable[[], None]]] = []
        for func in dict.fromkeys(stage.func for stage in self.nests):
            stages = self._stages(func)
            if tensors := [id_ for id_ in reversed(stages) if id_ not in self.moved_out]:
                pending += [(stages[tensors[0]], *each) for each in self._placements(func, tensors)]
        pending += [(x, stage.origin, partial(self._join, x)) for stage, x in self.nests.items() if x.others]
        latest = {each.stage: each for each in directives if each.partner and each.stage in self.nests}
        pending += filter(None, map(self._fusion, latest.values()))
        for nest, origin, action in pending:
            if not last or origin.line <= last:
                texts[origin.line] = origin.text
                self.s.defer(nest, _Deferred(origin.line, action=action))
        self.s.resolve()
        return texts

    def _stages(self, func: Func) -> dict[TensorId, Nest]:
        """Producers first."""
        own = {id_: nest for stage, nest in self.nests.items() if stage.func is func for id_ in nest.tensors}
        return dict(sorted(own.items()))

    def _readers(self, tensors: Collection[TensorId]) -> list[TensorId]:
        found = (id_ for tensor in tensors for id_ in self.s.state[tensor].consumers if id_ not in tensors)
        return list(dict.fromkeys(found))

    def _join(self, nest: Nest) -> None:
        """The values of a tuple are computed in the same loops. Those of an update are siblings already."""
        first, *others = map(self.s.state.__getitem__, nest.tensors)
        for other in others:
            if first.loop and not first.siblings and other.placement == first.placement:
                self.s.do(FuseLoops(other.id, first.id, len(first.loop)))

    def _fusion(self, directive: Directive) -> tuple[Nest, Origin, Callable[[], None]] | None:
        """`compute_with` waits for whichever of its two stages is placed last."""
        nest, level, origin = self.nests[directive.stage], directive.partner, directive.origin
        host = self.nests.get(level.definition) if level and level.definition else None
        if level is None or host is None or nest.tensor is None or host.tensor is None:
            reason = "One of the two stages has no loops in this pipeline, so compute_with is ignored."
            self.m.skip(reason, origin)
            return None
        last = nest if nest.tensor < host.tensor else host
        return last, origin, partial(self._fuse, nest, host, level.var, origin)

    def _fuse(self, nest: Nest, host: Nest, loop: str, origin: Origin) -> None:
        for each in (nest, host) if loop != OUTERMOST.name else ():
            each.require(self.m, loop)
        own, other = (
            [x for x in each.through(loop) if x in each.axes] if loop in each.loops else []
            for each in (nest, host)
        )
        if own != other or not own:
            reason = (
                f"{nest.name} and {host.name} do not have the same loops down to that level, "
                "so compute_with is ignored."
            )
            self.m.skip(reason, origin)
            return
        try:
            self.s.do(FuseLoops(nest.tensors[0], host.tensors[0], len(own)))
        except Error as error:
            self.m.skip(error.diagnostic.message, origin)

    def _placements(self, func: Func, tensors: list[TensorId]) -> Iterator[tuple[Origin, Callable[[], None]]]:
        if func in self.outputs:
            placed = filter(None, (func.computed, func.stored))
            yield from ((origin, partial(_refuse_output, func)) for level, origin in placed if level.func)
        elif func.computed and not func.is_inline:
            yield func.computed[1], partial(self._compute, func, tensors, *func.computed)
            if func.stored:
                yield func.stored[1], partial(self._store, func, tensors, *func.stored)
        else:
            yield func.definitions[-1].origin, partial(self._at_each_use, func, tensors)
        if func.memory:
            yield func.memory[1], partial(self._keep_in, func, tensors, *func.memory)
        if func.layout:
            yield func.layout[1], partial(self._lay_out, func, tensors, *func.layout)

    def _compute(self, func: Func, tensors: list[TensorId], level: Level, origin: Origin) -> None:
        point, vector = self._point(func, tensors, level, origin), ParallelType.VECTORIZE
        is_in_vector = any(axis.parallel is vector for axis in self.s.state.enclosing_axes(point))
        for tensor in (self.s.state[id_] for id_ in tensors):
            if tensor.id > max(tensor.siblings, default=-1):  # which moves its siblings too
                self.s.do(
                    ComputeAt(tensor.id, point.consumer, point.position) if point else ComputeRoot(tensor.id)
                )
            for at, axis in enumerate(tensor.domain(tensor.loop)):
                if is_in_vector and axis.parallel is vector:
                    self.s.do(Parallelize(tensor.id, at, ParallelType.UNROLL))
                    reason = (
                        f"{tensor.name} is computed inside a vectorized loop, "
                        "so its own vectorized loop is unrolled instead."
                    )
                    self.m.skip(reason, origin)

    def _point(self, func: Func, tensors: list[TensorId], level: Level, origin: Origin) -> AttachPoint | None:
        if level.func is None:
            return None
        stages, state, host = self._stages(level.func), self.s.state, level.func.name
        readers = reachable(self._readers(tensors), lambda id_: () if id_ in stages else state[id_].consumers)
        fused = [id_ for id_ in stages if not readers.keys().isdisjoint(state.loop_partners(id_))]
        hosts = list(dict.fromkeys(stages[id_] for id_ in [x for x in stages if x in readers] or fused))
        if hosts[1:] or any(id_ in self.moved_out for id_ in readers if id_ not in stages):
            why = (
                f"several stages of {host} read it"
                if hosts[1:]
                else "one of its consumers is computed at root"
            )
            self.m.skip(f"{func.name} is computed at root, since {why}.", origin)
            self.moved_out.update(tensors)
            return None
        if not hosts:
            why = f"{host} does not use it" if stages or not level.func.is_inline else f"{host} is inlined"
            raise invalid(
                f"Cannot compute or store {func.name} at that loop: {why}. "
                f"Choose a consumer of {func.name} that is not inlined."
            )
        if level.var == OUTERMOST.name and level.var not in hosts[0].loops:
            return state[hosts[0].tensors[0]].placement
        hosts[0].require(self.m, level.var)
        return self.s.attach_point(hosts[0], level.var)

    def _last_values(self, func: Func, tensors: list[TensorId]) -> tuple[TensorId, ...]:
        """Those of the last stage, which hold the Func's results."""
        return self._stages(func)[tensors[0]].tensors

    def _store(self, func: Func, tensors: list[TensorId], level: Level, origin: Origin) -> None:
        if (last := self.s.state[tensors[0]]).placement is None:
            if level.func and func.computed and not func.computed[0].func:
                raise invalid(f"{func.name} is computed at root, so it cannot be stored inside a loop.")
        elif (point := self._point(func, tensors, level, origin)) == last.placement:
            return
        elif last.siblings:
            self.m.skip("A Tuple-valued Func with an update is always stored where it is computed.", origin)
        else:
            for tensor in self._last_values(func, tensors):
                self.s.do(StoreAt(tensor, point.consumer, point.position) if point else StoreRoot(tensor))

    def _at_each_use(self, func: Func, tensors: list[TensorId]) -> None:
        """Halide computes an inlined Func that has updates in the innermost loop that uses it."""
        for host, position in self._innermost(tensors):
            with suppress(Error), self.s.trial():
                for tensor in (id_ for id_ in tensors if id_ > max(self.s.state[id_].siblings, default=-1)):
                    self.s.do(ComputeAt(tensor, host, position))
                return
        if func.args:
            reason = f"{func.name} is computed at root, although Halide would compute it at each use."
            self.m.assume(reason, func.definitions[-1].origin)
        self.moved_out.update(tensors)

    def _innermost(self, tensors: list[TensorId]) -> Iterator[tuple[TensorId, int]]:
        readers = [self.s.state[id_] for id_ in self._readers(tensors)]
        loads = [load for reader in readers for id_ in tensors for load in reader.loads_of(id_)]
        if any(find(Load, *load.indices) for load in loads):
            return  # all of it might be needed at each use
        for reader in reversed(readers):
            kinds = [*(axis.parallel for axis in reader.domain(reader.loop)), ParallelType.VECTORIZE]
            yield from (
                (reader.id, position) for position in range(kinds.index(ParallelType.VECTORIZE), 0, -1)
            )
        points = dict.fromkeys(reader.placement for reader in readers)
        yield from ((point.consumer, point.position) for point in points if point)

    def _keep_in(self, func: Func, tensors: list[TensorId], memory: str, origin: Origin) -> None:
        marks = (mark for nest in self._stages(func).values() for mark in nest.marks.values())
        if memory == "Register" and any(mark and mark.kind == "lane" for mark in marks):
            reason = f"The lanes exchange {func.name} through shared memory instead of warp shuffles."
            self.m.skip(reason, origin)
        elif memory in _MEMORIES and self.s.state[tensors[0]].placement:
            for tensor in tensors:
                self.s.do(SetMemory(tensor, _MEMORIES[memory]))
        elif memory != "Auto":
            reason = f"The workbench chooses this buffer's memory type itself, so {memory} is ignored."
            self.m.skip(reason, origin)

    def _lay_out(self, func: Func, tensors: list[TensorId], order: list[str], origin: Origin) -> None:
        if func.is_factored or func in self.outputs:
            reason = "The storage order of an output or of an rfactor's intermediate Func is not changed."
            self.m.skip(reason, origin)
            return
        axes = [var.name for var in reversed(func.args)]
        for tensor in self._last_values(func, tensors):
            reductions = range(len(axes), len(self.s.state[tensor].logical))
            self.s.do(SetAllocationOrder(tensor, (*map(axes.index, reversed(order)), *reductions)))


def _refuse_output(func: Func) -> None:
    advice = "Apply this directive to one of its producers instead."
    raise invalid(f"{func.name} is an output, so it is computed and stored at root. {advice}")
