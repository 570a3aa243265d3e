"""Build the stages of a state: their loops from the loop ID graph, and their regions by bounds inference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from workbench.analysis.dataflow import readers
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.segments import segment_numbers
from workbench.arith.expr import Var
from workbench.arith.prover import volume
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.constraints import check_collective_loops, check_update_loops
from workbench.ir.domain import ParallelType
from workbench.ir.limits import MOST_POINTS
from workbench.ir.op import Sort
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Resize, Split, Tail
from workbench.lower.kernel_ir import LAUNCH_NAMES
from workbench.lower.plan.axis_space import AxisSpace, Extents, SymbolicExtents
from workbench.lower.plan.indexing import index_map
from workbench.lower.plan.stage import Loop, Stage
from workbench.lower.regions.bounds_inference import RegionInference, fixed_loops
from workbench.schedule.primitives.compute_at import require_placed_soundly
from workbench.schedule.primitives.fuse_loops import require_fused_soundly
from workbench.schedule.primitives.loops import Parallelize, SetMemory

_GUARDS = (Tail.GUARD, Tail.PREDICATE)


def make_stages(state: State, space: AxisSpace) -> list[Stage]:
    """A stage for each live op, producers first. It refuses loops that no kernel could run."""
    _require_no_tensor_cores(state)
    builder = _StageBuilder(state, space)
    # Consumers are built first, since a region is what they read.
    for tensor in reversed(state.live):
        if tensor.op and tensor.op.outputs[0] == tensor.id:
            builder.add(tensor.id)
    return list(dict.fromkeys(builder.stages[tensor.id] for tensor in state.live if tensor.op))


def _require_no_tensor_cores(state: State) -> None:
    for tensor in state.live:
        axes = [axis for axis in tensor.domain(tensor.loop) if axis.parallel is ParallelType.MMA]
        if tensor.op and axes:
            what = f"axis {tensor.loop.index(axes[0].id)} of {tensor.name} is Mma"
        elif state.memory(tensor) is Memory.TENSOR:
            what = f"{tensor.name} is in tensor memory"
        elif tensor.op_type.feeds_tensor_cores:
            what = f"{tensor.name} is copied with {tensor.op_type}"
        else:
            continue
        message = (
            f"This schedule can be drawn and stepped through, but not lowered or run: {what}, and tensor "
            'cores are not modelled. To compute the values, use backend="reference", or replace the '
            "schedule with f.auto_schedule()."
        )
        raise refusal(Kind.NEEDS_TENSOR_CORES, message, tensors=[tensor.id], axes=[axis.id for axis in axes])


class _StageBuilder:
    def __init__(self, state: State, space: AxisSpace) -> None:
        self._state, self._space, self._graph = state, space, id_graph(state, Mode.LOOP)
        self._members: dict[AxisId, list[tuple[Tensor, int]]] = {}  # of each loop group
        for tensor in state.live:
            for position, axis in enumerate(tensor.loop if tensor.op else ()):
                self._members.setdefault(self._graph.group(axis), []).append((tensor, position))
        self._loops: dict[AxisId, Loop] = {}
        self._names: set[tuple[int, str]] = set()  # those of the loops so far, each with its kernel
        self.stages: dict[TensorId, Stage] = {}

    def add(self, tensor: TensorId) -> None:
        """Stages that share loops are built together, since a fused loop is as long as their longest."""
        if tensor in self.stages:
            return
        state, partners = self._state, self._state.loop_partners(tensor)
        for id_ in partners.keys() & state.fused.keys():
            require_fused_soundly(state, state[id_])
        group = [x for x in state.live if x.id in partners] if len(partners) > 1 else [state[tensor]]
        ops = list({x.op.outputs: [state[id_] for id_ in x.op.outputs] for x in group if x.op}.values())
        sized = [(siblings, *self._sized(siblings)) for siblings in ops]
        self._fuse({siblings[0].id: extents for siblings, extents, _ in sized})
        for siblings, extents, placed in sized:
            self._add(siblings, extents, placed)

    def _fuse(self, extents: Mapping[TensorId, Extents]) -> None:
        state = self._state
        for id_ in extents if len(extents) > 1 else ():
            shared = state.loop_partners(id_)
            for at, axis in enumerate(state[id_].loop):
                axes = {
                    state[x].loop[at]: sizes[state[x].loop[at]]
                    for x, sizes in extents.items()
                    if shared[x] > at
                }
                if len(axes) > 1 and self._graph.group(axis) not in self._loops:
                    groups = list(map(self._graph.group, axes))
                    members = [member for group in groups for member in self._members[group]]
                    self._loops |= dict.fromkeys(groups, self._new_loop(axis, members, max(axes.values())))

    def _add(self, siblings: Sequence[Tensor], extents: Extents, placed: Callable[[Stage], Stage]) -> None:
        first = siblings[0]
        for other in siblings[1:]:
            if list(map(self._graph.group, other.loop)) != list(map(self._graph.group, first.loop)):
                message = (
                    f"{first.name} and {other.name} are outputs of one op, but their loops differ. Schedule "
                    "one of them, and propagate from it."
                )
                raise refusal(Kind.SIBLINGS_DIFFER, message, tensors=[first.id, other.id])
        stage = placed(self._stage(siblings, extents))
        if shared := self._fused_depth(first):
            trips = ((at, extents[axis]) for at, axis in enumerate(first.loop[:shared]))
            stage = replace(stage, fewer_trips={at: n for at, n in trips if n < stage.loops[at].var.extent})
        _check_loops(stage)
        _check_constraints(stage)
        _require_whole(self._state, stage)
        self.stages |= {tensor.id: stage for tensor in siblings}

    def _fused_depth(self, tensor: Tensor) -> int:
        shared = self._state.loop_partners(tensor.id)
        return max(
            (depth for id_, depth in shared.items() if id_ not in (tensor.id, *tensor.siblings)), default=0
        )

    def _stage(self, siblings: Sequence[Tensor], extents: Extents) -> Stage:
        tensor = siblings[0]
        loops = tuple(self._loop(axis, extents) for axis in tensor.loop)
        path, notes = index_map(tensor, self._space, extents), tuple(_guarded_tails(tensor, extents))
        unlooped = {axis: Var(self._name(axis), extents[axis]) for axis in tensor.domains.unlooped}
        return Stage(
            tuple(siblings), loops, path, extents, self._space.extents, notes=notes, unlooped=unlooped
        )

    def _extents(self, siblings: Sequence[Tensor]) -> Extents:
        """The loops of a topk run over the whole of its operand, since they read that before they write."""
        extents, op = self._space.extents, siblings[0].op
        if op is None or not isinstance(op.ordered, Sort) or siblings[0].root == siblings[0].logical:
            return extents
        at = op.ordered.axis
        return extents.within({tensor.logical[at]: extents.extent(tensor.root[at]) for tensor in siblings})

    def _sized(self, siblings: Sequence[Tensor]) -> tuple[Extents, Callable[[Stage], Stage]]:
        """The extents of a stage's loops, and what puts the stage in its place once it has those loops."""
        state, tensor, binding = self._state, siblings[0], self._space.extents.binding
        if (point := tensor.placement) is None:
            return self._extents(siblings), lambda stage: stage
        for each in siblings:
            require_placed_soundly(state, each)
            _require_one_memory(state, tensor, each)
        reading = [id_ for each in siblings for id_ in readers(state, each)]
        for id_ in (point.consumer, *reading):
            self.add(id_)
        consumer = self.stages[point.consumer]
        outer = (*consumer.attach_loops, *consumer.loops[: point.position])
        if isinstance(self._space.extents, SymbolicExtents):  # a region is inferred only at a call's sizes
            return self._space.extents, lambda stage: replace(stage, attach_loops=outer)
        users = list(dict.fromkeys(self.stages[id_] for id_ in reading))
        inferred = RegionInference(state, binding, tensor, outer, users)
        region = inferred.region
        spans = (pair for each in siblings for pair in zip(each.visible, region.spans, strict=True))
        launched = (loop for loop in fixed_loops(state, tensor, outer) if loop.parallel.is_launch)
        spread = tuple(loop for loop in launched if all(loop in user.used_loops for user in users))

        def placed(stage: Stage) -> Stage:
            notes = (*stage.notes, *inferred.notes)
            return replace(stage, attach_loops=outer, region=region, spread_over=spread, notes=notes)

        return Extents(state, binding, {axis: max(span.extent, 1) for axis, span in spans}), placed

    def _loop(self, axis: AxisId, extents: Extents) -> Loop:
        if (group := self._graph.group(axis)) not in self._loops:
            members, promotion = self._members[group], self._space.promotion
            promoted = promotion.promoted(axis)
            # As in nvFuser, a broadcast that nothing resolves is no loop: each iteration would do the same.
            is_idle = promotion.axes[promoted].is_broadcast and _parallel_type(members) is ParallelType.SERIAL
            self._loops[group] = self._new_loop(axis, members, 1 if is_idle else extents[promoted])
        return self._loops[group]

    def _new_loop(self, axis: AxisId, members: Sequence[tuple[Tensor, int]], extent: int) -> Loop:
        parallel = _parallel_type(members)
        var = Var(LAUNCH_NAMES.get(parallel, self._name(axis)), extent)
        return Loop(var, parallel, tuple(tensor.loop[at] for tensor, at in members))

    def _name(self, axis: AxisId) -> str:
        """The loop of `iS72` is `i72`. Pasted kernels that were joined may have one number twice."""
        state = self._state
        kernel, name = segment_numbers(state)[state.owners[axis]], f"i{state.axes[axis].shown_number}"
        name += f"_{axis}" * ((kernel, name) in self._names)
        self._names.add((kernel, name))
        return name


def _require_one_memory(state: State, tensor: Tensor, sibling: Tensor) -> None:
    """Siblings have one region, and which threads share a region depends on its memory."""
    if (memory := state.memory(tensor)) is not state.memory(sibling):
        message = (
            f"{tensor.name} and {sibling.name} are computed together, but only {tensor.name} is in {memory} "
            "memory. Give both the same memory."
        )
        fixes = [SetMemory(sibling.id, memory)]
        raise refusal(Kind.SIBLINGS_DIFFER, message, tensors=[tensor.id, sibling.id], fixes=fixes)


def _guarded_tails(tensor: Tensor, extents: Extents) -> Iterator[str]:
    """A note for each split that asks for no guard, and gets one."""
    for split in tensor.history(tensor.loop):
        if not isinstance(split, Split) or split.tail in _GUARDS or not split.overruns(extents):
            continue
        size, tile = extents[split.source], extents[split.inner]
        opening = (
            f"A loop of {size} iterations in {tensor.name} is split into tiles of {tile}, and the last tile "
            "is guarded"
        )
        if split.tail is Tail.ROUND_UP:
            yield f"{opening}, not rounded up: there is no element beyond the edge to compute."
        elif split.tail is not Tail.SHIFT_INWARDS:
            yield f"{opening} in full, where {split.tail} would load or store beyond the edge."
        elif extents.last_tile(split) is None:
            reason = (
                "the loop is shorter than one tile"
                if size < tile
                else "a reduction would accumulate some terms twice"
            )
            yield f"{opening}, not shifted inwards: {reason}."


def _check_constraints(stage: Stage) -> None:
    """Inlining can make a loop parallel through another tensor's axis, which no step sees."""
    types = [loop.parallel for loop in stage.loops]
    if stage.op.update:
        check_update_loops(stage.tensor, types)
    elif stage.op.ordered:
        check_collective_loops(stage.tensor, types)


def _parallel_type(members: Sequence[tuple[Tensor, int]]) -> ParallelType:
    """A type set on any axis of a loop holds for all of them."""
    marked = [(t, at, t.axes[t.loop[at]].parallel) for t, at in members]
    marked = [mark for mark in marked if mark[2] is not ParallelType.SERIAL]
    marked.sort(key=lambda mark: mark[2].is_device)  # the devices are simulated, so any other type goes first
    for tensor, at, parallel in marked[1:]:
        first, first_at, chosen = marked[0]
        if parallel is not chosen and (parallel.is_launch or chosen.is_launch):
            raise refusal(
                Kind.INCONSISTENT_PARALLELIZATION,
                f"Axis {first_at} of {first.name} is {chosen} and axis {at} of {tensor.name} is {parallel}, "
                "but inlining makes them one loop. Give both axes the same parallel type.",
                tensors=[first.id, tensor.id],
                axes=[first.loop[first_at], tensor.loop[at]],
                fixes=[Parallelize(tensor.id, at, chosen), Parallelize(first.id, first_at, parallel)],
            )
    return marked[0][2] if marked else ParallelType.SERIAL


def _require_whole(state: State, stage: Stage) -> None:
    """A resize among the loops may leave elements out. That is sound only where each read is proved."""
    evaluate = stage.sizes.binding.evaluate
    for tensor in stage.tensors:
        if not (tensor.id in state.output_ids or tensor.ends_kernel or tensor.placement):
            continue
        margins: dict[AxisId, tuple[int, int]] = {}  # what earlier resizes added to each side of an axis
        for resize in tensor.history(tensor.loop, since=tensor.logical):
            if not isinstance(resize, Resize) or resize in tensor.history(tensor.logical):
                continue
            left, right = margins.get(resize.source, (0, 0))
            margins[resize.resized] = left + evaluate(resize.left), right + evaluate(resize.right)
            if min(margins[resize.resized]) < 0:
                message = (
                    f"The loops of {tensor.name} cover only a slice of it, so its other elements would "
                    "never be written. Give it a loop domain that covers all of its elements."
                )
                raise refusal(Kind.BAD_LOOPS, message, tensors=[tensor.id], axes=[resize.resized])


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
                f"Two loops of {tensor.name} are {loop.parallel}, so they would share one index and only a "
                "diagonal of the tensor would be computed. Give one of them another parallel type, or "
                "merge them first."
            )
            raise failure(Kind.REPEATED_PARALLEL_TYPE, message, loop, launched[loop.parallel])
    for axis, node in stage.index_map.logical.items():
        if stage.is_reduced(node) - {tensor.axes[axis].is_reduction}:
            message = (
                f"Loop promotion mixes the reduction loops of {tensor.name} with its other axes, so terms "
                "would be accumulated into the wrong element. Inline its producers less deeply."
            )
            raise failure(Kind.CANNOT_INDEX, message, *stage.reduction_loops)
