"""Spreading one tensor's loops, and the way that they run, over the fusion."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.analysis.dataflow import in_use
from workbench.analysis.inlining.best_effort_replay import loop_likeness, pairing
from workbench.analysis.inlining.transform_replay import (
    Hop,
    Replay,
    Toward,
    replay_consumer,
    replay_producer,
    replay_sibling,
    spanning_tree,
)
from workbench.analysis.segments import beyond_cuts
from workbench.ir.domain import ParallelType
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.step import Composite, Step
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.loops import Parallelize
from workbench.schedule.primitives.set_loops import SetLoops


@dataclass(frozen=True, slots=True)
class Propagate(Composite):
    """Give every tensor, or the `selected` ones, the first `position` loops of `tensor`."""

    kind = "propagate"
    tensor: TensorId
    position: int = -1
    selected: tuple[TensorId, ...] | None = None

    def expand(self, state: State) -> list[Step]:
        reference, builder = state[self.tensor], ScheduleBuilder(state)
        chosen = None if self.selected is None else {state[id_].id for id_ in self.selected}
        hops = spanning_tree(state, reference, allows=lambda hop: chosen is None or hop.target in chosen)
        replay_along(builder, hops, {reference.id: reference.loop_boundary(self.position)})
        return builder.primitives


def replay_along(
    builder: ScheduleBuilder, hops: Iterable[Hop], positions: dict[TensorId, int] | None
) -> None:
    """`positions` has the reference's, and gains the others'. Without it each hop carries all loops."""
    for hop in hops:
        state = builder.state
        position = len(state[hop.source].loop) if positions is None else positions[hop.source]
        replay = _replay(state, hop, position)
        if replay.loop != state[hop.target].loop:
            builder.do(SetLoops(hop.target, replay.transforms, replay.loop))
        if positions is not None:
            positions[hop.target] = replay.position


def _replay(state: State, hop: Hop, position: int) -> Replay:
    source, target = state[hop.source], state[hop.target]
    if hop.toward is Toward.SIBLING:
        return replay_sibling(source, target, state.next_axis)._replace(position=position)
    if hop.toward is Toward.PRODUCER:
        pair, replay = pairing(state, target.id, source.id), replay_producer
        matched = pair.producer_positions(over_resizes=True)
    else:
        pair, replay = pairing(state, source.id, target.id), replay_consumer
        matched = pair.consumer_positions(over_resizes=True)
    if position < len(matched):  # it is left alone, with whatever it does further in
        return Replay((), target.loop, matched[position])
    return replay(pair, position, state.next_axis)


@dataclass(frozen=True, slots=True)
class ParallelizeLike(Composite):
    """Copy the parallel types of the first `position` loops, Serial included, or only those in `types`."""

    kind = "parallelize_like"
    on_fusion = True
    tensor: TensorId
    position: int = -1
    selected: tuple[TensorId, ...] | None = None
    types: tuple[ParallelType, ...] | None = None

    def expand(self, state: State) -> list[Step]:
        reference, group = state[self.tensor], loop_likeness(state)
        loops = reference.domain(reference.loop[: reference.loop_boundary(self.position)])
        wanted = {group(axis.id): axis.parallel for axis in loops}
        elsewhere = beyond_cuts(state, reference.id)
        near = (tensor for tensor in in_use(state) if tensor.id not in elsewhere)
        tensors = near if self.selected is None else [state[id_] for id_ in self.selected]
        return [
            Parallelize(tensor.id, place, parallel)
            for tensor in tensors
            if not tensor.is_input
            for place, axis in enumerate(tensor.domain(tensor.loop))
            if (parallel := wanted.get(group(axis.id), axis.parallel)) is not axis.parallel
            and (self.types is None or parallel in self.types)
        ]
