"""How deeply a tensor can be inlined, what stops it there, and whether the resulting loop nest is sound.

`Limits` is nvFuser's `MaxPosCalculator`, with a reason kept for each limit.

>>> f = wb.Fusion()
>>> total = wb.sum(f.input("x", (4, 6)), [1], name="total")
>>> y = f.output(wb.neg(total))
>>> stop = Limits(f._state).stop(f._state.named("total"))
>>> stop.position, describe_stop(f._state, stop)
(1, 'axis 1 (rS3) of total is a reduction, which must finish before anything reads the result')
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from workbench.analysis.dataflow import in_use, readers, siblings
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.inlining.best_effort_replay import (
    Pairing,
    ancestry,
    descendants,
    has_borrowed_loops,
    pairing,
)
from workbench.analysis.inlining.transform_replay import clash_message
from workbench.analysis.inlining.unmappable import Unmappable, unmappable_axes
from workbench.analysis.promotion.loop_promotion import loop_promotion
from workbench.arith.expr import ONE
from workbench.ids import AxisId, TensorId
from workbench.ir.constraints import constrained_loops
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.op import OpKind
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Resize


class Rule(StrEnum):
    """Where several stop a tensor at one axis, the first listed is reported."""

    CUT = "cut"
    PLACED = "placed"
    CONSTRAINED = "constrained"
    REDUCTION = "reduction"
    COMPUTED_INDEX = "computed-index"
    PERSISTENT = "persistent"
    RESOLVED_TWICE = "resolved-twice"
    EXCLUDED = "excluded"
    VECTORIZED = "vectorized"
    BULK = "bulk"
    GROUPED = "grouped"
    UNROLLED = "unrolled"
    SQUEEZED = "squeezed"
    RESIZED = "resized"
    MISMATCH = "mismatch"


@dataclass(frozen=True, slots=True)
class Stop:
    """Loop `position` of `tensor` cannot be shared. `cause` is the reduction that makes a tensor persist."""

    tensor: TensorId
    position: int
    rule: Rule
    consumer: TensorId | None = None
    cause: TensorId | None = None


@dataclass(frozen=True, slots=True)
class Limits:
    """The rules of inlining, for one state."""

    state: State
    best_effort: bool = True  # an Unroll axis stops it too
    keeps_buffer: bool = False  # as in computeWith, where unmappable axes do no harm
    over_squeezed: bool = False  # step over squeezed axes; the caller must check the loop nest
    uninlinable: frozenset[AxisId] = frozenset()

    def deepest(self, tensor: Tensor) -> int:
        """The greatest inline position that the tensor may have."""
        return stop.position if (stop := self.stop(tensor)) else len(tensor.loop)

    def stop(self, tensor: Tensor) -> Stop | None:
        """The outermost obstacle to the tensor or a sibling, or None if all its loops can be shared."""
        return next(iter(self.stops(tensor)), None)

    def stops(self, tensor: Tensor) -> list[Stop]:
        stops = [
            stop
            for id_ in (tensor.id, *siblings(self.state, tensor))
            for stop in self._stops(self.state[id_])
        ]
        return sorted(stops, key=lambda stop: (stop.position, list(Rule).index(stop.rule)))

    def _stops(self, tensor: Tensor) -> Iterator[Stop]:
        if tensor.is_cut and tensor.loop:
            yield Stop(tensor.id, 0, Rule.CUT)
            return
        if tensor.placement and tensor.loop:
            yield Stop(tensor.id, 0, Rule.PLACED)
        for position, axis in enumerate(tensor.domain(tensor.loop)):
            if rule := Rule.REDUCTION if axis.is_reduction else self._axis_rule(axis):
                yield Stop(tensor.id, position, rule)
        yield from _constraints(tensor)
        pairings = [pairing(self.state, tensor.id, consumer) for consumer in readers(self.state, tensor)]
        if not self.keeps_buffer:
            yield from self._unmappable(tensor, pairings)
        for pair in pairings:
            yield from self._against(pair)

    def _axis_rule(self, axis: IterDomain) -> Rule | None:
        if axis.id in self.uninlinable:
            return Rule.EXCLUDED
        if axis.parallel is ParallelType.VECTORIZE:
            return Rule.VECTORIZED
        if axis.parallel is ParallelType.BULK:
            return Rule.BULK
        if axis.parallel is ParallelType.GROUP:
            return Rule.GROUPED
        return Rule.UNROLLED if axis.parallel is ParallelType.UNROLL and self.best_effort else None

    def _unmappable(self, tensor: Tensor, pairings: list[Pairing]) -> Iterator[Stop]:
        unmappable = unmappable_axes(self.state)
        for axis in tensor.visible:
            if axis not in unmappable:
                continue
            lacking = [pair for pair in pairings if axis not in dict(pair.pairs)]
            squeezers = [pair.consumer.id for pair in lacking if pair.is_squeeze]
            # One squeeze excuses the axis in nvFuser, whatever the other consumers do with it.
            if squeezers and not self.over_squeezed:
                continue
            affected = descendants(tensor, [axis]) | ancestry(tensor, [axis])
            position = next((k for k, loop in enumerate(tensor.loop) if loop in affected), None)
            for found in unmappable[axis]:
                if position is not None and found.consumer not in squeezers:
                    rule = _unmappable_rule(found, any(x.consumer.id == found.consumer for x in lacking))
                    yield Stop(tensor.id, position, rule, found.consumer, found.reduction)

    def _against(self, pair: Pairing) -> Iterator[Stop]:
        tensor, consumer = pair.producer, pair.consumer
        if consumer.placement and tensor.loop:
            yield Stop(tensor.id, 0, Rule.PLACED, consumer.id)
        matched = len(pair.consumer_positions(over_squeezed=self.over_squeezed)) - 1
        if matched < len(tensor.loop):
            yield Stop(tensor.id, matched, _mismatch_rule(pair, matched), consumer.id)
        if any(self._axis_rule(axis) for axis in consumer.axes.values()):
            is_borrowed = has_borrowed_loops(tensor) or has_borrowed_loops(consumer)
            facing = pair.partners() if is_borrowed else pair.following_producer(_unreduced(tensor)).pairs
            for position, axis in enumerate(tensor.loop[:matched]):
                if axis in facing and (rule := self._axis_rule(consumer.axes[facing[axis]])):
                    yield Stop(tensor.id, position, rule, consumer.id)


def _constraints(tensor: Tensor) -> Iterator[Stop]:
    """Threads scan or sort a row together, so their loops can be shared, unless the row gets shorter."""
    rows = constrained_loops(tensor) if tensor.op and tensor.op.ordered else None
    for position, axis in enumerate(tensor.domain(tensor.loop) if rows is not None else ()):
        is_shared = axis.parallel.is_thread and tensor.root == tensor.logical
        if axis.is_reduction or (rows and axis.id in rows and not is_shared):
            yield Stop(tensor.id, position, Rule.CONSTRAINED)


def _unreduced(tensor: Tensor) -> list[AxisId]:
    return [axis for axis in tensor.loop if not tensor.axes[axis].is_reduction]


def _unmappable_rule(found: Unmappable, is_unpaired: bool) -> Rule:
    if is_unpaired:
        return Rule.COMPUTED_INDEX
    return Rule.RESOLVED_TWICE if found.reduction is None else Rule.PERSISTENT


def _mismatch_rule(pair: Pairing, position: int) -> Rule:
    if pair.producer.loop[position] in pair.squeezed:
        return Rule.SQUEEZED
    if len(pair.consumer_positions(over_resizes=True)) > position + 1:
        return Rule.RESIZED
    op = pair.consumer.op
    is_stage = op is not None and op.kind in (OpKind.COMPUTE, OpKind.ORDERED)
    return Rule.COMPUTED_INDEX if is_stage and len(pair.pairs) < len(pair.producer.visible) else Rule.MISMATCH


def clash(state: State, tensor: Tensor) -> str | None:
    """Why the tensor's loops cannot even be compared with those of a reshape or rfactor that reads it."""
    for consumer in (state[id_] for id_ in readers(state, tensor) if not tensor.is_cut):
        if has_borrowed_loops(tensor) or has_borrowed_loops(consumer):
            continue
        if any(not isinstance(transform, Resize) for transform in consumer.history(consumer.logical)):
            axis = pairing(state, tensor.id, consumer.id).following_producer(_unreduced(tensor)).clash
            if axis is not None:
                return clash_message(tensor, consumer, axis)
    return None


def without_trailing_broadcasts(tensor: Tensor, position: int) -> int:
    """Sharing an innermost broadcast would only repeat the tensor's work."""
    while position and tensor.axes[tensor.loop[position - 1]].is_broadcast:
        position -= 1
    return position


def describe_stop(state: State, stop: Stop) -> str:
    """A clause for people, which names the axis and the consumer."""
    tensor = state[stop.tensor]
    axis = f"axis {stop.position} ({tensor.axes[tensor.loop[stop.position]].name}) of {tensor.name}"
    consumer = "" if stop.consumer is None else state[stop.consumer].name
    cause = "" if stop.cause is None else state[stop.cause].name
    where, op = f" in its consumer {consumer}" if consumer else "", tensor.op and tensor.op.name
    return {
        Rule.PLACED: (
            f"{consumer or tensor.name} is placed by compute_at, which cannot be combined with inlining"
        ),
        Rule.CUT: (
            f"{tensor.name} is at a segment boundary, so all of it is stored before a later kernel reads it"
        ),
        Rule.CONSTRAINED: (
            f"{axis} is an axis that its {op} works along, and the {op} must finish before anything "
            "reads the result"
        ),
        Rule.REDUCTION: f"{axis} is a reduction, which must finish before anything reads the result",
        Rule.COMPUTED_INDEX: f"{axis} has no counterpart in {consumer}, which reads it at computed indices",
        Rule.PERSISTENT: (
            f"{axis} is needed both before and after the reduction {cause}, so {tensor.name} is a "
            f"persistent buffer along that axis and cannot share the loop with {consumer}"
        ),
        Rule.RESOLVED_TWICE: (
            f"{axis} is a broadcast that is resolved to one axis in {consumer} and to a different axis "
            "elsewhere"
        ),
        Rule.EXCLUDED: f"{axis} is listed as uninlinable{where}",
        Rule.VECTORIZED: (
            f"{axis} is vectorized{where}, and a vector is loaded or stored by a single instruction"
        ),
        Rule.BULK: f"{axis} is Bulk{where}, and TMA copies a whole tile with a single instruction",
        Rule.GROUPED: f"{axis} is Group{where}, and all its iterations are reduced in one call",
        Rule.UNROLLED: f"{axis} is unrolled{where}, and best-effort inlining stays outside unrolled loops",
        Rule.SQUEEZED: f"{axis} is squeezed by its consumer {consumer}, which has no loop to match it",
        Rule.RESIZED: f"{axis} is padded or sliced by its consumer {consumer}, so the two loops differ",
        Rule.MISMATCH: f"{axis} is not mapped to the loop that its consumer {consumer} has at that position",
    }[stop.rule]


_Path = tuple[int, ...]  # loop groups, outermost first


class Fault(NamedTuple):
    """A way in which the loop nest is wrong. Callers compare the faults before and after a change."""

    kind: str
    tensors: tuple[TensorId, ...] = ()


@per_state
def nest_faults(state: State) -> frozenset[Fault]:
    """What would fail in lowering, or repeat a tensor's work in a loop that does not need it."""
    nest = _Nest(state)
    unpromoted = (Fault(problem.kind) for problem in loop_promotion(state).problems)
    return frozenset((*nest.faults, *nest.order_faults(), *unpromoted))


class _Nest:
    """A tensor stands in every loop around its innermost one, whether or not it has an axis for each."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.group = id_graph(state, Mode.LOOP).group
        self.loops_around: dict[int, _Path] = {}
        self.nests: dict[TensorId, _Path] = {}
        self.faults: list[Fault] = []
        for tensor in reversed(in_use(state)):
            if not tensor.is_input:
                self._place(tensor)

    def _place(self, tensor: Tensor) -> None:
        promotion = loop_promotion(self.state)
        is_read = any(
            readers(self.state, self.state[id_]) for id_ in (tensor.id, *siblings(self.state, tensor))
        )
        shared = max(tensor.inline_position, tensor.compute_with_position) if is_read else 0
        path: _Path = ()
        for position, axis in enumerate(tensor.loop):
            runs_as, loop = promotion.axes[promotion.promoted(axis)], self.group(axis)
            if runs_as.is_broadcast and runs_as.extent == ONE:
                continue
            outside = self.loops_around.setdefault(loop, path)
            if loop in path or outside[: len(path)] != path:
                self.faults.append(Fault("nested-twice", (tensor.id,)))
            elif position >= shared and outside != path:
                self.faults.append(Fault("dragged-in", (tensor.id,)))
            path = (*outside, loop)
        self.nests[tensor.id] = path

    def order_faults(self) -> Iterator[Fault]:
        # A node is a loop, or a tensor's own statement, which gets a negative number.
        needs: dict[int, set[int]] = defaultdict(set)
        for consumer, path in self.nests.items():
            for producer in filter(self.nests.__contains__, self.state[consumer].producers):
                ours, theirs = (*self.nests[producer], ~producer), (*path, ~consumer)
                depth = next(k for k, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
                needs[theirs[depth]].add(ours[depth])
                if self._is_read_early(self.state[producer], consumer, path[:depth]):
                    yield Fault("read-early", (producer, consumer))
        try:
            TopologicalSorter(needs).prepare()
        except CycleError:
            yield Fault("cycle")

    def _is_read_early(self, producer: Tensor, consumer: TensorId, common: _Path) -> bool:
        partners = pairing(self.state, producer.id, consumer).partners()
        return any(
            loop in common and (axis.id not in partners or self.group(partners[axis.id]) != loop)
            for axis, loop in zip(producer.domain(producer.loop), map(self.group, producer.loop), strict=True)
            if not axis.is_broadcast
        )
