"""Where each Func is computed and stored."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial

from workbench.arith.expr import find
from workbench.diagnostics import Error
from workbench.frontend.halide.directives import OUTERMOST
from workbench.frontend.halide.emitting import Emission
from workbench.frontend.halide.language import Definition, Func, Level, Origin, invalid
from workbench.frontend.halide.loops import Loops
from workbench.ids import TensorId
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.op import Load
from workbench.ir.state import State
from workbench.ir.tensor import AttachPoint, Memory
from workbench.schedule.primitives.compute_at import ComputeAt, ComputeRoot, StoreAt, StoreRoot
from workbench.schedule.primitives.loops import Parallelize, SetAllocationOrder, SetMemory

_MEMORIES = {"GPUShared": Memory.SHARED, "Register": Memory.LOCAL, "Stack": Memory.LOCAL}


class Placer:
    """Funcs are placed consumers first."""

    def __init__(self, emission: Emission, loops: Mapping[Definition, Loops]) -> None:
        self.emission, self.m, self.loops = emission, emission.m, loops
        self._moved_out: set[TensorId] = set()  # left at root, though the text has them inside a loop

    @property
    def state(self) -> State:
        return self.m.recording.state

    def _stages(self, func: Func) -> dict[TensorId, Loops]:
        each = (self.loops.get(stage) for stage in func.definitions)
        return {loops.tensor: loops for loops in each if loops and loops.tensor is not None}

    def placements(
        self, func: Func, at_root: Collection[TensorId]
    ) -> Iterator[tuple[Origin, Callable[[], None]]]:
        self._moved_out.update(at_root)
        if not (tensors := [id_ for id_ in reversed(self._stages(func)) if id_ not in at_root]):
            return
        if func in self.emission.pipeline.outputs:
            for level, origin in filter(None, (func.computed, func.stored)):
                if level.func:
                    yield origin, partial(_refuse_output, func)
        elif func.computed and not func.is_inline:
            yield func.computed[1], partial(self._compute, func, tensors, *func.computed)
            if func.stored:
                yield func.stored[1], partial(self._store, func, tensors[0], *func.stored)
        else:
            yield func.definitions[-1].origin, partial(self._at_each_use, func, tensors)
        if func.memory:
            yield func.memory[1], partial(self._keep_in, func, tensors, *func.memory)
        if func.layout:
            yield func.layout[1], partial(self._lay_out, func, tensors[0], *func.layout)

    def _compute(self, func: Func, tensors: list[TensorId], level: Level, origin: Origin) -> None:
        place = self._place(func, tensors[0], level, origin)
        for tensor in tensors:
            self.emission.take(
                ComputeAt(tensor, place.consumer, place.position) if place else ComputeRoot(tensor), origin
            )
            if place and any(map(_is_vector, self.state.enclosing_axes(place))):
                self._unroll_vector(tensor, origin)

    def _unroll_vector(self, tensor: TensorId, origin: Origin) -> None:
        placed = self.state[tensor]
        for at, axis in enumerate(placed.domain(placed.loop)):
            if _is_vector(axis):
                self.emission.take(Parallelize(tensor, at, ParallelType.UNROLL), origin)
                self.m.skip(f"{placed.name} is inside a vector loop, so its own is unrolled.", origin)

    def _place(self, func: Func, tensor: TensorId, level: Level, origin: Origin) -> AttachPoint | None:
        if level.func is None:
            return None
        stages = self._stages(level.func)
        reached = self._reached(tensor, stages)
        hosts = [id_ for id_ in stages if id_ in reached]
        host = level.func.name
        if len(hosts) > 1 or any(id_ in self._moved_out for id_ in reached if id_ not in stages):
            why = f"several stages of {host} read it" if hosts[1:] else "a Func that reads it is there"
            self.m.skip(f"{func.name} is computed at root, since {why}.", origin)
            self._moved_out.add(tensor)
            return None
        if not hosts:
            why = f"{host} does not use it" if stages or not level.func.is_inline else f"{host} is inlined"
            raise invalid(f"Cannot place {func.name} there: {why}. Name a Func that has loops and reads it.")
        loops = stages[hosts[0]]
        is_outermost = level.var == OUTERMOST.name and not loops.has(level.var)
        position = 0 if is_outermost else loops.depth(level.var)
        return AttachPoint(hosts[0], position) if position else self.state[hosts[0]].placement

    def _reached(self, tensor: TensorId, ends: Collection[TensorId]) -> list[TensorId]:
        """All that read the tensor, directly or not, as far as `ends`."""
        found = dict.fromkeys(self.state[tensor].consumers)
        pending = list(found)
        for reader in pending:
            fresh = (
                [] if reader in ends else [id_ for id_ in self.state[reader].consumers if id_ not in found]
            )
            found.update(dict.fromkeys(fresh))
            pending += fresh
        return pending

    def _store(self, func: Func, tensor: TensorId, level: Level, origin: Origin) -> None:
        placement = self.state[tensor].placement
        if placement is None:
            if level.func and func.computed and not func.computed[0].func:
                raise invalid(f"{func.name} is computed at root, so it cannot be stored inside a loop.")
        elif (place := self._place(func, tensor, level, origin)) != placement:
            self.emission.take(
                StoreAt(tensor, place.consumer, place.position) if place else StoreRoot(tensor), origin
            )

    def _at_each_use(self, func: Func, tensors: list[TensorId]) -> None:
        """Halide computes an inlined Func that has updates in the innermost loop that uses it."""
        origin = func.definitions[-1].origin
        for host, position in self._innermost(tensors[0]):
            with suppress(Error):
                for tensor in tensors:
                    self.emission.take(ComputeAt(tensor, host, position), origin)
                return
        if self.state[tensors[0]].placement is None and func.args:
            self.m.assume(f"{func.name} is computed at root, not at each use.", origin)
        self._moved_out.update(id_ for id_ in tensors if self.state[id_].placement is None)

    def _innermost(self, tensor: TensorId) -> Iterator[tuple[TensorId, int]]:
        readers = [self.state[id_] for id_ in self.state[tensor].consumers]
        loads = [load for r in readers if r.op for load in r.op.loads if load.tensor == tensor]
        if any(find(Load, *load.indices) for load in loads):
            return  # all of it might be needed at each use
        for reader in reversed(readers):
            kinds = [axis.parallel for axis in reader.domain(reader.loop)]
            deepest = kinds.index(ParallelType.VECTORIZE) if ParallelType.VECTORIZE in kinds else len(kinds)
            yield from ((reader.id, position) for position in range(deepest, 0, -1))
        places = dict.fromkeys(reader.placement for reader in readers)
        yield from ((place.consumer, place.position) for place in places if place)

    def _keep_in(self, func: Func, tensors: list[TensorId], memory: str, origin: Origin) -> None:
        if memory == "Register" and any(loops.has_lanes for loops in self._stages(func).values()):
            self.m.skip(f"The lanes pass {func.name} through shared memory, not by warp shuffles.", origin)
        elif memory in _MEMORIES and self.state[tensors[0]].placement:
            for tensor in tensors:
                self.emission.take(SetMemory(tensor, _MEMORIES[memory]), origin)
        elif memory != "Auto":
            self.m.skip(f"The workbench chooses this buffer's memory itself, in place of {memory}.", origin)

    def _lay_out(self, func: Func, tensor: TensorId, order: list[str], origin: Origin) -> None:
        if func.is_factored or func in self.emission.pipeline.outputs:
            self.m.skip("This Func keeps the order of its dimensions in memory.", origin)
            return
        axes = [var.name for var in reversed(func.args)]
        reductions = range(len(axes), len(self.state[tensor].logical))
        self.emission.take(
            SetAllocationOrder(tensor, (*map(axes.index, reversed(order)), *reductions)), origin
        )


def _is_vector(axis: IterDomain) -> bool:
    return axis.parallel is ParallelType.VECTORIZE


def _refuse_output(func: Func) -> None:
    raise invalid(
        f"{func.name} is an output, so it is computed and stored at root. Schedule a Func that it reads."
    )
