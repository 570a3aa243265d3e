"""Transform propagation: the route from a reference to each tensor, and the replay of loops at each hop.

The route is nvFuser's `MaxLogicalDomainInfoSpanningTree`, which loses as few of the reference's axes as it
can. A replay is its `TransformReplay`, which makes a tensor's outer loops like those of a neighbour.

>>> f = wb.Fusion()
>>> y = f.output(wb.exp(f.input("x", (4, 12))))
>>> _ = y.split(1, 4)
>>> producer, consumer = f._state
>>> [(hop.source, hop.target, hop.toward.value) for hop in spanning_tree(f._state, consumer)]
[(1, 0, 'producer')]
>>> replay = replay_producer(Pairing(producer, consumer), 3, f._state.next_axis)
>>> [type(transform).__name__ for transform in replay.transforms], len(replay.loop)
(['Split'], 3)
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from itertools import count
from typing import NamedTuple

from workbench.analysis.dataflow import readers, siblings
from workbench.analysis.id_model.mapping_rules import axis_pairs
from workbench.analysis.inlining.best_effort_replay import (
    Match,
    Pairing,
    Side,
    ancestry,
    descendants,
    recipes,
)
from workbench.analysis.segments import beyond_cuts
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Resize, Swizzle, Transform


class Toward(Enum):
    SIBLING = "sibling"
    CONSUMER = "consumer"
    PRODUCER = "producer"


class Hop(NamedTuple):
    source: TensorId
    target: TensorId
    toward: Toward


class _Trace(NamedTuple):
    """The axes of some tensor that hold one axis of the reference, and whether they hold all of it."""

    axes: frozenset[AxisId]
    is_whole: bool = True


class _Knowledge(NamedTuple):
    traces: list[_Trace]
    is_logical: bool  # the traces are in the logical domain, not the root

    @property
    def worth(self) -> tuple[int, int]:
        return len(self.traces), sum(trace.is_whole for trace in self.traces)


def spanning_tree(
    state: State,
    reference: Tensor,
    position: int | None = None,
    allows: Callable[[Hop], bool] = lambda _: True,
    over_resizes: bool = True,
) -> Iterator[Hop]:
    """Hops that reach each tensor once. With a `position`, only the axes of the loops before it count."""
    axes: Iterable[AxisId] = reference.root
    if position is not None:
        used = ancestry(reference, reference.loop[:position])
        axes = [axis for axis in reference.logical if axis in used]
    known = {reference.id: _Knowledge([_Trace(frozenset([axis])) for axis in axes], position is not None)}
    closed, tensor, ticket = {reference.id, *beyond_cuts(state, reference.id)}, reference, count()
    queue: list[tuple[int, int, int, Hop]] = []
    while True:
        for hop in _hops(state, tensor) if known[tensor.id].traces else ():
            if hop.target in closed or not (hop.toward is Toward.SIBLING or allows(hop)):
                continue
            carried = _carry(known[tensor.id], tensor, state[hop.target], hop.toward, over_resizes)
            if hop.target not in known or known[hop.target].worth < carried.worth:
                known[hop.target] = carried
                # Of equally good hops, the latest goes first.
                heapq.heappush(queue, (-carried.worth[0], -carried.worth[1], -next(ticket), hop))
        while queue and queue[0][-1].target in closed:
            heapq.heappop(queue)
        if not queue:
            return
        yield (best := heapq.heappop(queue)[-1])
        closed.add(best.target)
        tensor = state[best.target]


def _hops(state: State, tensor: Tensor) -> list[Hop]:
    return [
        *(Hop(tensor.id, other, Toward.SIBLING) for other in siblings(state, tensor)),
        *(Hop(tensor.id, other, Toward.CONSUMER) for other in readers(state, tensor)),
        *(Hop(tensor.id, other, Toward.PRODUCER) for other in tensor.producers),
    ]


def _carry(
    known: _Knowledge, source: Tensor, target: Tensor, toward: Toward, over_resizes: bool
) -> _Knowledge:
    if toward is Toward.SIBLING:
        twins = zip((*source.root, *source.logical), (*target.root, *target.logical), strict=True)
        return _Knowledge(_across(known.traces, dict(twins)), known.is_logical)
    traces, forward = known.traces, toward is Toward.CONSUMER
    if known.is_logical != forward and source.root != source.logical:
        related = _root_to_logical(source, over_resizes)
        related = related if forward else [(logical, root) for root, logical in related]
        traces = [t._replace(axes=frozenset(b for a, b in related if a in t.axes)) for t in traces]
    pairs = axis_pairs(source, target) if forward else [(c, p) for p, c in axis_pairs(target, source)]
    return _Knowledge(_across(traces, dict(pairs)), is_logical=not forward)


def _across(traces: Iterable[_Trace], pairs: Mapping[AxisId, AxisId]) -> list[_Trace]:
    return [
        _Trace(axes, trace.is_whole and len(axes) == len(trace.axes))
        for trace in traces
        if (axes := frozenset(pairs[axis] for axis in trace.axes if axis in pairs))
    ]


def _root_to_logical(tensor: Tensor, over_resizes: bool) -> list[tuple[AxisId, AxisId]]:
    return [
        (root, logical)
        for logical in tensor.logical
        if over_resizes or not isinstance(tensor.definitions.get(logical), Resize)
        for root in ancestry(tensor, [logical]).intersection(tensor.root)
    ]


class Replay(NamedTuple):
    """The transforms to add, the new loop domain, and how many of its axes follow the model."""

    transforms: tuple[Transform, ...]
    loop: tuple[AxisId, ...]
    position: int


def replay_producer(pair: Pairing, position: int, next_axis: AxisId) -> Replay:
    """Give the producer the first `position` loops of the consumer."""
    model, tensor = pair.consumer, pair.producer
    wanted = model.loop[:position]
    lacking = set(model.root) - {c for _, c in pair.pairs}
    replayer = _Replayer(model, tensor, next_axis, pair.following_consumer(wanted))
    return replayer.run(wanted, lacking, tensor.logical)


def replay_consumer(pair: Pairing, position: int, next_axis: AxisId) -> Replay:
    """Give the consumer the first `position` loops of the producer, less its reductions."""
    model, tensor = pair.producer, pair.consumer
    wanted = [axis for axis in model.loop[:position] if not model.axes[axis].is_reduction]
    lacking = set(model.logical) - {p for p, _ in pair.pairs}
    replayer = _Replayer(model, tensor, next_axis, pair.following_producer(wanted))
    return replayer.run(wanted, lacking, tensor.root)


def replay_sibling(model: Tensor, tensor: Tensor, next_axis: AxisId) -> Replay:
    """Give a tensor all the loops of another with a root of the same form."""
    editor = DomainEditor(next_axis, tensor)
    ours, theirs = {recipe: axis for axis, recipe in recipes(tensor).items()}, recipes(model)
    for transform in model.history(model.loop):
        if theirs[transform.outputs[0]] not in ours:
            made = editor.replay(transform, tuple(ours[theirs[axis]] for axis in transform.inputs))
            ours.update(zip((theirs[axis] for axis in transform.outputs), made, strict=True))
    loop = tuple(ours[theirs[axis]] for axis in model.loop)
    return Replay(tuple(editor.transforms[len(tensor.transforms) :]), loop, len(loop))


def clash_message(model: Tensor, tensor: Tensor, axis: AxisId) -> str:
    op = tensor.op.name if tensor.op else "input"
    return (
        f"{tensor.name} ({op}) transforms {tensor.axes[axis].name} to produce its logical domain, and the "
        f"loop domain of {model.name} transforms that axis differently"
    )


class _Replayer:
    def __init__(self, model: Tensor, tensor: Tensor, next_axis: AxisId, match: Match) -> None:
        self.model, self.tensor, self.match = model, tensor, match
        self.editor = DomainEditor(next_axis, tensor)
        self.copies = {ours: theirs for ours, theirs in match.pairs.items() if theirs in match.ends}
        self.ends = dict.fromkeys(self.copies.values())

    def run(self, wanted: Sequence[AxisId], lacking: set[AxisId], start: Sequence[AxisId]) -> Replay:
        self._require_no_clash(self.match)
        for transform in self.model.history(wanted):
            self._copy(transform)
        excused = descendants(self.model, lacking)
        if lost := [axis for axis in wanted if axis not in self.copies and axis not in excused]:
            name = self.model.axes[lost[0]].name
            raise self._refusal(f"none of its axes corresponds to {name}")
        outer = [self.copies[axis] for axis in wanted if axis in self.copies]
        rest = self._rest(outer, start)
        # Loops that the model has too come first, then those that the tensor had, then the odd ends.
        preferred = [*(self.copies.get(axis) for axis in self.model.loop), *self.tensor.loop, *rest]
        inner = dict.fromkeys(axis for axis in preferred if axis is not None and axis in rest)
        added = tuple(self.editor.transforms[len(self.tensor.transforms) :])
        return Replay(added, (*outer, *inner), len(outer))

    def _copy(self, transform: Transform) -> None:
        inputs = tuple(self.copies[axis] for axis in transform.inputs if axis in self.copies)
        if not inputs:
            return
        absent = [axis for axis in transform.inputs if axis not in self.copies]
        if isinstance(transform, Swizzle) and not self._can_swizzle(transform, inputs):
            pairs = zip(transform.inputs, transform.outputs, strict=True)
            self.copies |= {made: self.copies[axis] for axis, made in pairs if axis in self.copies}
            return
        if absent or isinstance(transform, Resize):
            if all(self.model.axes[axis].is_broadcast for axis in absent):
                self.copies[transform.outputs[0]] = inputs[0]
            return
        kinds = {self.editor.axes[axis].is_reduction for axis in inputs}
        if len(kinds) > 1:
            raise self._refusal("that would merge a reduction axis with a non-reduction axis")
        made = self.editor.replay(transform, inputs)
        self.copies.update(zip(transform.outputs, made, strict=True))
        for axis in inputs:
            del self.ends[axis]
        self.ends.update(dict.fromkeys(made))

    def _can_swizzle(self, swizzle: Swizzle, inputs: Sequence[AxisId]) -> bool:
        """A tensor that lacks one of the axes, or has it as a broadcast or a reduction, keeps plain loops."""
        return len(inputs) == 2 and not self.editor.swizzle_obstacle(inputs[0], inputs[1], swizzle.kind)

    def _rest(self, outer: Sequence[AxisId], start: Sequence[AxisId]) -> dict[AxisId, None]:
        """The axes that the outer loops leave, with as many of their old transforms as still apply."""
        tensor = self.tensor
        touched = ancestry(self.editor.finish(tensor, self.ends), self.ends)
        untouched = [axis for axis in reversed(start) if axis not in touched]
        free: Iterable[AxisId] = (*untouched, *self.match.offcuts(), *self.ends)
        side = Side(tensor)
        resumed = Match(side, side, tensor.loop, [(axis, axis) for axis in free if axis not in outer])
        self._require_no_clash(resumed)
        return resumed.ends

    def _require_no_clash(self, match: Match) -> None:
        if match.clash is not None:
            raise self._refusal(clash_message(self.model, self.tensor, match.clash))

    def _refusal(self, reason: str) -> Error:
        message = (
            f"Cannot replay the loop domain of {self.model.name} on {self.tensor.name}: {reason}. Propagate "
            f"from {self.tensor.name} instead, or leave it out of the `selected` tensors."
        )
        return refusal(Kind.CANNOT_REPLAY, message, tensors=[self.tensor.id, self.model.id])
