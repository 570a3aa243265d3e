"""Making the stages of a state: its loops from the loop graph, and its regions from interval analysis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

from workbench.analysis.dataflow import readers
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.arith.expr import Var
from workbench.arith.prover import volume
from workbench.diagnostics import Error, Kind, refusal
from workbench.ir.domain import AxisId, ParallelType
from workbench.ir.limits import MOST_POINTS
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Resize, Split, Tail, Transform
from workbench.lower.kernel_ir import LAUNCH_NAMES
from workbench.lower.plan.axis_space import AxisSpace, Extents
from workbench.lower.plan.indexing import IndexMap, continue_map, find_map
from workbench.lower.plan.stage import Loop, Stage
from workbench.lower.regions.bounds_inference import RegionInference, fixed_loops
from workbench.schedule.primitives.compute_at import require_placed_soundly
from workbench.schedule.primitives.loops import Parallelize


def make_stages(state: State, space: AxisSpace) -> list[Stage]:
    """Producers first."""
    maker = _StageMaker(state, space)
    # Consumers go first here, since a region is what they read.
    stages = [
        maker.stage(tensor)
        for tensor in reversed(state.live)
        if tensor.op and tensor.op.outputs[0] == tensor.id
    ]
    place = {tensor.id: number for number, tensor in enumerate(state.live)}
    return sorted(stages, key=lambda stage: min(place[tensor.id] for tensor in stage.tensors))


class _StageMaker:
    def __init__(self, state: State, space: AxisSpace) -> None:
        self.state = state
        self.space = space
        self.graph = id_graph(state, Mode.LOOP)
        self.members: dict[int, list[tuple[Tensor, int]]] = {}
        for tensor in state.live:
            for position, axis in enumerate(tensor.loop if tensor.op else ()):
                self.members.setdefault(self.graph.group(axis), []).append((tensor, position))
        self.loops: dict[int, Loop] = {}
        self.stages: dict[TensorId, Stage] = {}

    def stage(self, tensor: Tensor) -> Stage:
        assert tensor.op
        siblings = tuple(self.state[id_] for id_ in tensor.op.outputs)
        self._check_siblings(siblings)
        stage = self._placed(tensor) if tensor.placement else self._stage_over(siblings, self.space.extents)
        _check_loops(stage)
        self.stages.update(dict.fromkeys(tensor.op.outputs, stage))
        return stage

    def _loop(self, axis: AxisId, extents: Extents) -> Loop:
        group = self.graph.group(axis)
        if group not in self.loops:
            members = self.members[group]
            promoted = self.space.promotion.promoted(axis)
            parallel = _parallel_type(members)
            # As in nvFuser, a broadcast that nothing resolves is no loop: each turn would do the same.
            is_idle = self.space.promotion.axes[promoted].is_broadcast and parallel is ParallelType.SERIAL
            var = Var(
                LAUNCH_NAMES.get(parallel, f"i{axis}"),
                min(extents[promoted], 1) if is_idle else extents[promoted],
            )
            self.loops[group] = Loop(var, parallel, tuple(tensor.loop[at] for tensor, at in members))
        return self.loops[group]

    def _index_map(self, tensor: Tensor, extents: Extents) -> IndexMap:
        promotion = self.space.promotion
        ahead = _still_to_apply(tensor, extents)
        made = {axis for transform in ahead for axis in transform.outputs}
        starts = dict.fromkeys((*tensor.logical, *(axis for transform in ahead for axis in transform.inputs)))
        logical = [
            a.id
            for a in tensor.domain(starts)
            if a.id not in made and not a.is_broadcast and extents[a.id] > 1
        ]

        def own_makers(axis: AxisId) -> Sequence[Transform]:
            return [tensor.definitions[axis]] if axis in tensor.definitions else []

        if any(map(promotion.is_promoted, tensor.loop)):
            promoted = [promotion.promoted(axis) for axis in tensor.loop]
            found = find_map(promoted, logical, self.space.key, self.space.makers, extents)
        else:
            found = find_map(tensor.loop, logical, int, own_makers, extents)
        if found is None:
            message = (
                f"{tensor.name} cannot be indexed: its loops are promoted to axes from "
                "which its own cannot be "
                "worked out, so no iteration would know its element. Inline it, or its "
                "producers, less deeply."
            )
            raise refusal(Kind.CANNOT_INDEX, message, tensors=[tensor.id], axes=tensor.loop)
        return continue_map(found, ahead)

    def _placed(self, tensor: Tensor) -> Stage:
        assert tensor.placement
        require_placed_soundly(self.state, tensor)
        consumer, binding = self.stages[tensor.placement.consumer], self.space.extents.binding
        outer = (*consumer.attach_loops, *consumer.loops[: tensor.placement.position])
        users = list(dict.fromkeys(self.stages[id_] for id_ in readers(self.state, tensor)))
        inference = RegionInference(self.state, binding, tensor, outer, users)
        spans = zip(tensor.visible, inference.region.spans, strict=True)
        extents = Extents(self.state, binding, {axis: max(span.extent, 1) for axis, span in spans})
        stage = self._stage_over((tensor,), extents)
        launched = (loop for loop in fixed_loops(self.state, tensor, outer) if loop.parallel.is_launch)
        spread = tuple(loop for loop in launched if all(loop in user.used_loops for user in users))
        notes = (*stage.notes, *inference.notes)
        return replace(stage, attach_loops=outer, region=inference.region, spread_over=spread, notes=notes)

    def _stage_over(self, siblings: tuple[Tensor, ...], extents: Extents) -> Stage:
        tensor = siblings[0]
        loops = tuple(self._loop(axis, extents) for axis in tensor.loop)
        notes = tuple(_guarded_tails(tensor, extents))
        return Stage(siblings, loops, self._index_map(tensor, extents), self.space.extents, notes=notes)

    def _check_siblings(self, siblings: Sequence[Tensor]) -> None:
        first = siblings[0]
        for other in siblings[1:]:
            if list(map(self.graph.group, other.loop)) != list(map(self.graph.group, first.loop)):
                message = (
                    f"{first.name} and {other.name} come from one op, but their loops differ. "
                    "Schedule one of them, and propagate it."
                )
                raise refusal(Kind.SIBLINGS_DIFFER, message, tensors=[first.id, other.id])


def _guarded_tails(tensor: Tensor, extents: Extents) -> Iterator[str]:
    """A note for each split that asks for no guard, and gets one."""
    for split in tensor.history(tensor.loop):
        if not isinstance(split, Split) or split.tail is Tail.GUARD or not split.overruns(extents):
            continue
        size, tile = extents[split.source], extents[split.inner]
        opening = f"A loop of {size} in {tensor.name} is split into tiles of {tile}, and the last is guarded"
        if split.tail is Tail.ROUND_UP:
            yield f"{opening}, not rounded up: there is no element beyond the edge to compute."
        elif extents.last_tile(split) is None:
            reason = "the loop is shorter than one tile" if size < tile else "it would take terms twice"
            yield f"{opening}, not shifted inwards: {reason}."


def _still_to_apply(tensor: Tensor, extents: Extents) -> list[Transform]:
    """The transforms from root to logical that the loops bypass, once propagated into a reshape."""
    behind = set(tensor.history(tensor.loop))
    ahead = [transform for transform in tensor.history(tensor.logical) if transform not in behind]
    evaluate = extents.binding.evaluate
    if any(isinstance(t, Resize) and max(evaluate(t.left), evaluate(t.right)) > 0 for t in ahead):
        message = (
            f"The loops of {tensor.name} run over its axes before the pad, so the padding "
            "would never be written. "
            f"Propagate from {tensor.name} or a later tensor instead."
        )
        raise refusal(Kind.CANNOT_INDEX, message, tensors=[tensor.id], axes=tensor.loop)
    return ahead


def _parallel_type(members: Sequence[tuple[Tensor, int]]) -> ParallelType:
    """A type set on any axis of a loop holds for all of them."""
    marked = [(t, at, t.axes[t.loop[at]].parallel) for t, at in members]
    marked = [mark for mark in marked if mark[2] is not ParallelType.SERIAL]
    for tensor, at, parallel in marked[1:]:
        first, first_at, chosen = marked[0]
        if parallel is not chosen and (parallel.is_launch or chosen.is_launch):
            raise refusal(
                Kind.INCONSISTENT_PARALLELIZATION,
                f"Axis {first_at} of {first.name} is {chosen} and axis {at} of {tensor.name} is {parallel}, "
                "but inlining makes them one loop. Give them one type.",
                tensors=[first.id, tensor.id],
                axes=[first.loop[first_at], tensor.loop[at]],
                fixes=[Parallelize(tensor.id, at, chosen), Parallelize(first.id, first_at, parallel)],
            )
    return marked[0][2] if marked else ParallelType.SERIAL


def _check_loops(stage: Stage) -> None:
    tensor = stage.tensor

    def failure(kind: Kind, message: str, *loops: Loop) -> Error:
        axes = [axis for loop in loops for axis in loop.axes if axis in tensor.loop]
        return refusal(kind, message, tensors=[tensor.id], axes=axes)

    if (points := volume({loop.var for loop in (*stage.attach_loops, *stage.loops)})) > MOST_POINTS:
        message = (
            f"The loops of {tensor.name} make {Decimal(points):.3g} iterations, and a 64-bit index "
            f"counts at most {MOST_POINTS:.3g}. Use smaller sizes or split factors."
        )
        raise failure(Kind.TOO_LARGE, message, *stage.loops)
    for position, loop in enumerate(stage.loops):
        if loop in stage.loops[:position] and loop.var.extent > 1:
            message = (
                f"Inlining makes axes {stage.loops.index(loop)} and {position} of {tensor.name} one loop, "
                "so only a diagonal of it would be computed. Inline it, or its producers, less deeply."
            )
            raise failure(Kind.SELF_MAPPING, message, loop)
    launched: dict[ParallelType, Loop] = {}
    for loop in stage.used_loops:
        if loop.parallel.is_launch and launched.setdefault(loop.parallel, loop) is not loop:
            message = (
                f"Two loops of {tensor.name} are {loop.parallel}, so only a diagonal of "
                "it would be computed. "
                "Give one of them another type, or merge them first."
            )
            raise failure(Kind.REPEATED_PARALLEL_TYPE, message, loop, launched[loop.parallel])
    for axis, node in stage.index_map.coordinates.items():
        if stage.is_reduced(node.loops) - {tensor.axes[axis].is_reduction}:
            message = (
                f"Promotion mixes the reduction loops of {tensor.name} with its other "
                "axes, so terms would go to "
                "the wrong element. Inline its producers less deeply."
            )
            raise failure(Kind.CANNOT_INDEX, message, *stage.reduction_loops)
