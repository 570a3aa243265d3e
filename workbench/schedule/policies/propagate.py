"""Spreading one tensor's loops, and the way that they run, over the fusion.

`Propagate` replays transforms from each tensor to its neighbours. `ScheduleLoopDomainsLike` takes them
straight from the ID graph, so it also crosses reshapes, pads and slices.
"""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import NamedTuple

from workbench.analysis.dataflow import in_use, upstream
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.inlining import transform_replay
from workbench.analysis.inlining.best_effort_replay import Match, Side, loop_likeness, pairing
from workbench.analysis.segments import beyond_cuts
from workbench.arith.expr import ONE, ZERO, Expr
from workbench.arith.simplify import bounds, simplify
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.state import State
from workbench.ir.step import Composite, Step
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Merge, Resize, Swizzle, Transform
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.domains import own_axes
from workbench.schedule.primitives.loops import Parallelize, SetLoops


class Propagate(Composite):
    """Give every tensor, or the `selected` ones, the first `position` loops of `tensor`.

    With `over_indexed` the axis that a gather indexes is transformed like the one in its place.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> t, y.merge(0).split(0, 32)
    (t[iS2{8}, iS3{16}], y[iS7{4}, iS8{32}])
    >>> _ = y.propagate()
    >>> t
    t[iS10{4}, iS11{32}]
    """

    kind = "propagate"
    tensor: TensorId
    position: int = -1
    selected: tuple[TensorId, ...] | None = None
    over_indexed: bool = False

    def expand(self, state: State) -> Sequence[Step]:
        reference, builder = state[self.tensor], ScheduleBuilder(state)
        chosen = None if self.selected is None else {state[id_].id for id_ in self.selected}
        hops = transform_replay.spanning_tree(
            state, reference, allows=lambda hop: chosen is None or hop.target in chosen
        )
        replay_along(builder, hops, {reference.id: reference.loop_boundary(self.position)}, self.over_indexed)
        return builder.primitives


class ParallelizeLike(Composite):
    """Copy the parallel types of the first `position` loops of `tensor` to the loops that match them.

    Serial is copied too, unless `types` is given and leaves it out.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> t, y.parallelize(0, "BIDx")
    (t[iS2{8}, iS3{16}], y[iblockIdx.x4{8}, iS5{16}])
    >>> f.parallelize_like(y)
    >>> t
    t[iblockIdx.x2{8}, iS3{16}]
    """

    kind = "parallelize_like"
    on_fusion = True
    tensor: TensorId
    position: int = -1
    selected: tuple[TensorId, ...] | None = None
    types: tuple[ParallelType, ...] | None = None
    over_indexed: bool = False  # as in `Propagate`

    def expand(self, state: State) -> list[Step]:
        reference, group = state[self.tensor], loop_likeness(state, self.over_indexed)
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


class ScheduleLoopDomainsLike(Composite):
    """Start each tensor's loops with the reference's first `position`, made from its own axes.

    A broadcast stays a broadcast, and a loop for which a tensor has no axis is left out. `ids` are other
    axes of the reference to take in place of its loops. With `update_only`, each tensor goes on from the
    loops that it has, and may then lose elements to a slice.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (4, 6)), name="t")
    >>> y = f.output(wb.reshape(t, (24,), name="y"))
    >>> t, y.split(0, 8)
    (t[iS2{4}, iS3{6}], y[iS7{3}, iS8{8}])
    >>> f.schedule_loop_domains_like([t], y)
    >>> t
    t[iS10{3}, iS11{8}]
    """

    kind = "schedule_loop_domains_like"
    tensors: tuple[TensorId, ...]
    reference: TensorId
    position: int = -1
    ids: tuple[AxisId, ...] | None = None
    update_only: bool = False

    def expand(self, state: State) -> Sequence[Step]:
        reference, builder = state[self.reference], ScheduleBuilder(state)
        wanted = reference.loop[: reference.loop_boundary(self.position)]
        wanted = wanted if self.ids is None else tuple(axis.id for axis in own_axes(reference, self.ids))
        routes = _Routes(state, reference, wanted)
        for tensor in (state[id_] for id_ in dict.fromkeys(self.tensors)):
            if not tensor.is_input and routes.groups(tensor.loop[: len(wanted)]) != routes.groups(wanted):
                step = _RouteWalker(routes, tensor, builder.state.next_axis, self.update_only).loops()
                if step.loop != tensor.loop:
                    builder.do(step)
        return builder.primitives


def replay_along(
    builder: ScheduleBuilder,
    hops: Iterable[transform_replay.Hop],
    positions: dict[TensorId, int] | None,
    over_indexed: bool = False,
) -> None:
    """Replay the outer loops of each hop's source on its target.

    `positions` says how many loops of the reference to carry, and gains the matching position of each tensor
    that is reached. Without it, each hop carries all loops.
    """
    for hop in hops:
        state = builder.state
        position = len(state[hop.source].loop) if positions is None else positions[hop.source]
        replay = _replay(state, hop, position, over_indexed)
        if replay.loop != state[hop.target].loop:
            builder.do(SetLoops(hop.target, replay.transforms, replay.loop))
        if positions is not None:
            positions[hop.target] = replay.position


def _replay(
    state: State, hop: transform_replay.Hop, position: int, over_indexed: bool
) -> transform_replay.Replay:
    source, target = state[hop.source], state[hop.target]
    if hop.toward is transform_replay.Toward.SIBLING:
        return transform_replay.replay_sibling(source, target, state.next_axis)._replace(position=position)
    if hop.toward is transform_replay.Toward.PRODUCER:
        pair, replay = pairing(state, target.id, source.id, over_indexed), transform_replay.replay_producer
        matched = pair.producer_positions(over_resizes=True)
    else:
        pair, replay = pairing(state, source.id, target.id, over_indexed), transform_replay.replay_consumer
        matched = pair.consumer_positions(over_resizes=True)
    if position < len(matched):  # it is left alone, with whatever it does further in
        return transform_replay.Replay((), target.loop, matched[position])
    return replay(pair, position, state.next_axis)


class _Routes:
    """The transforms that lead from any tensor's logical axes to the wanted loops.

    Undoing those in `back` takes a tensor out of views that lead away from the loops. Those in `onward`
    then make the loops.
    """

    def __init__(self, state: State, reference: Tensor, wanted: Sequence[AxisId]) -> None:
        self.reference, self.wanted, self.axes = reference, wanted, state.axes
        self.group = id_graph(state, Mode.BROADCAST).group
        feeding = (state[id_] for id_ in sorted(upstream(state, reference.id)))
        self._before = [made for each in feeding for made in each.history((*each.logical, *each.loop))]
        views = [(view, transform) for view in in_use(state) for transform in view.history(view.logical)]
        own = reference.history(wanted, since=reference.logical)
        own = tuple(transform for transform in own if self.axes[transform.outputs[0]].twin is None)
        sources, self.onward = set(self.groups(wanted)), list[Transform]()
        for transform in reversed((*(transform for _, transform in views), *own)):
            if not sources.isdisjoint(self.groups(transform.outputs)):
                sources.update(self.groups(transform.inputs))
                self.onward.insert(0, transform)
        reached, self.back = set(sources), list[Transform]()
        for tensor, transform in views:
            is_rfactor = tensor.op is not None and tensor.op.reducer is not None
            leads_off = not sources.issuperset(self.groups(transform.outputs))
            if leads_off and not is_rfactor and not reached.isdisjoint(self.groups(transform.inputs)):
                reached.update(self.groups(transform.outputs))
                self.back.insert(0, transform)

    def groups(self, axes: Iterable[AxisId]) -> list[int]:
        return [self.group(axis) for axis in axes]

    def shortest_from(self, loops: Iterable[AxisId]) -> list[Transform]:
        """The fewest transforms that lead on from these loops. A rotation's slices and pads form a cycle."""
        known, found = set(self.groups(loops)), dict[Transform, set[int]]()
        while not known.issuperset(self.groups(self.wanted)):
            new = [each for each in self._before if known.isdisjoint(self.groups(each.outputs))]
            begun = [each for each in new if not known.isdisjoint(self.groups(each.inputs))]
            if not (ready := [each for each in begun if known.issuperset(self.groups(each.inputs))] or begun):
                break
            for transform in ready:
                found[transform] = set(self.groups(transform.outputs)) - known
                known |= found[transform]
        needed, route = set(self.groups(self.wanted)), list[Transform]()
        for transform, made in reversed(found.items()):
            if not needed.isdisjoint(made):
                needed.update(self.groups(transform.inputs))
                route.insert(0, transform)
        return route


class _End(NamedTuple):
    """An axis of the tensor. With `like`, it has yet to be resized into that one.

    Resizes in a row are added up, since a slice between two pads would lose elements.
    """

    axis: AxisId
    like: AxisId | None = None
    left: Expr = ZERO
    right: Expr = ZERO


class _RouteWalker:
    """Takes one tensor's axes along the routes. `ends` has the axis reached so far in each group."""

    def __init__(self, routes: _Routes, tensor: Tensor, next_axis: AxisId, from_loops: bool) -> None:
        self.routes, self.tensor, self.from_loops = routes, tensor, from_loops
        self.editor = DomainEditor(next_axis, tensor)
        self.twins: list[tuple[AxisId, AxisId]] = []
        self.ends: dict[int, _End] = {}
        # An axis that the graph cannot tell from an earlier one goes with the rest.
        start = tensor.loop if from_loops else tensor.logical
        self.spare = [x for x in start if self.ends.setdefault(routes.group(x), _End(x)).axis != x]

    def loops(self) -> SetLoops:
        tensor, routes = self.tensor, self.routes
        for transform in () if self.from_loops else routes.back:
            self._undo(transform)
        for transform in routes.shortest_from(tensor.loop) if self.from_loops else routes.onward:
            self._follow(transform)
        outer = self._take(routes.wanted)
        free = [*self.spare, *(end.axis for end in self.ends.values())]
        rest = Match(Side(tensor), Side(tensor), tensor.loop, [(axis, axis) for axis in free]).ends
        inner = dict.fromkeys(axis for axis in (*tensor.loop, *rest) if axis in rest)
        added = tuple(self.editor.transforms[len(tensor.transforms) :])
        return SetLoops(tensor.id, added, (*outer, *inner), tuple(self.twins))

    def _undo(self, transform: Transform) -> None:
        ends = [self.ends.get(group) for group in self.routes.groups(transform.outputs)]
        if not all(end and not self.editor.axes[end.axis].is_broadcast for end in ends):
            return
        if isinstance(transform, Resize):
            self._resize(transform.resized, transform.source, -transform.left, -transform.right)
            return
        outputs = self._of_one_kind(self._take(transform.outputs))
        made = self.editor.undo(transform, outputs, self.routes.axes[transform.inputs[-1]].extent)
        self.twins += zip(made, transform.inputs, strict=True)
        self._put(transform.inputs, made)

    def _follow(self, transform: Transform) -> None:
        if self.ends.keys().isdisjoint(self.routes.groups(transform.inputs)):
            return
        if isinstance(transform, Resize):
            self._resize(transform.source, transform.resized, transform.left, transform.right)
            return
        others = (self.ends[x].axis for x in self.routes.groups(transform.inputs) if x in self.ends)
        if isinstance(transform, Merge) and not any(self.editor.axes[x].is_reduction for x in others):
            self._add_broadcasts(transform)
        present = [group in self.ends for group in self.routes.groups(transform.inputs)]
        inputs = self._take(transform.inputs)
        if isinstance(swizzle := transform, Swizzle) and (
            not all(present) or self.editor.swizzle_obstacle(inputs[0], inputs[1], swizzle.kind)
        ):
            self._put(compress(swizzle.outputs, present), inputs)
            return
        inputs = self._of_one_kind(inputs)
        if len(inputs) < len(transform.inputs):  # a merge with a missing axis is forwarded, as in propagation
            self._put(transform.outputs, inputs)
            return
        self._put(transform.outputs, self.editor.replay_once(transform, inputs))

    def _add_broadcasts(self, merge: Merge) -> None:
        """As in nvFuser, a broadcast that the reference merges in is cloned if the tensor lacks it."""
        for axis in (self.routes.axes[id_] for id_ in merge.inputs):
            if axis.is_broadcast and not axis.expanded and self.routes.group(axis.id) not in self.ends:
                self._put([axis.id], [clone := self.editor.additional(ONE)])
                self.twins.append((clone, axis.id))

    def _resize(self, source: AxisId, like: AxisId, left: Expr, right: Expr) -> None:
        end = self.ends.pop(self.routes.group(source))
        resized = _End(end.axis, like, simplify(end.left + left), simplify(end.right + right))
        self.ends[self.routes.group(like)] = resized

    def _take(self, axes: Iterable[AxisId]) -> tuple[AxisId, ...]:
        """The tensor's own axes for those of these that it has."""
        return tuple(self._settled(self.ends.pop(x)) for x in self.routes.groups(axes) if x in self.ends)

    def _put(self, axes: Iterable[AxisId], made: Iterable[AxisId]) -> None:
        self.ends.update(zip(self.routes.groups(axes), map(_End, made), strict=True))

    def _settled(self, end: _End) -> AxisId:
        axis = self.editor.axes[end.axis]
        if end.like is None or axis.is_broadcast:
            return end.axis
        if axis.is_reduction:
            raise self._refusal(f"that would resize its reduction axis {axis.name}")
        if not self.from_loops and min(bounds(end.left)[0], bounds(end.right)[0]) < 0:
            raise self._refusal(f"those loops may not cover every element along {axis.name}")
        resized = self.editor.resize(end.axis, end.left, end.right)
        self.twins.append((resized, end.like))
        return resized

    def _of_one_kind(self, axes: tuple[AxisId, ...]) -> tuple[AxisId, ...]:
        if len({self.editor.axes[axis].is_reduction for axis in axes}) > 1:
            raise self._refusal("that would merge a reduction axis with a non-reduction axis")
        return axes

    def _refusal(self, reason: str) -> Error:
        reference = self.routes.reference
        message = (
            f"Cannot give {self.tensor.name} the loops of {reference.name}: {reason}. Leave "
            f"{self.tensor.name} out, or choose another reference tensor."
        )
        return refusal(Kind.CANNOT_REPLAY, message, tensors=[self.tensor.id, reference.id])
