"""How far the loops of a producer and a consumer already agree: nvFuser's `BestEffortReplay`.

Here the outer loop matches, and the next does not, since the two are split by different factors:

>>> f = wb.Fusion()
>>> t = wb.exp(f.input("x", (4, 12)))
>>> y = f.output(wb.neg(t))
>>> _ = t.split(1, 4), y.split(1, 3)
>>> pairing(f._state, TensorId(1), TensorId(2)).consumer_positions()
[0, 1]
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from workbench.analysis.dataflow import in_use, readers, siblings
from workbench.analysis.id_model.graphs import Mode, id_graph
from workbench.analysis.id_model.mapping_rules import Forwarded, axis_pairs, forwarded_merges, indexed_pairs
from workbench.analysis.union_find import UnionFind
from workbench.ids import AxisId, TensorId
from workbench.ir.op import OpKind
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Resize, Transform


def ancestry(tensor: Tensor, axes: Iterable[AxisId]) -> set[AxisId]:
    """`axes` and all that they are made from, back to the root."""
    found = set(axes)
    return found.union(*(transform.inputs for transform in tensor.history(found)))


def descendants(tensor: Tensor, axes: Iterable[AxisId]) -> set[AxisId]:
    """`axes` and all that are made, even in part, from them."""
    found = set(axes)
    for transform in tensor.transforms:
        if not found.isdisjoint(transform.inputs):
            found.update(transform.outputs)
    return found


def recipes(tensor: Tensor) -> dict[AxisId, Hashable]:
    """How each axis is made from the root. Two versions of a tensor, or two siblings, compare by these."""
    made: dict[AxisId, Hashable] = {axis: place for place, axis in enumerate(tensor.root)}
    for transform in tensor.transforms:
        inputs = tuple(made[axis] for axis in transform.inputs)
        made.update((axis, (transform.signature, inputs, k)) for k, axis in enumerate(transform.outputs))
    return made


class Side:
    """One of two tensors being matched, with the merges of its own that the other skips."""

    def __init__(self, tensor: Tensor, skipped: Iterable[Forwarded] = ()) -> None:
        self.tensor = tensor
        self.skipped = {merge.kept: merge for merge in skipped}

    def merges_after(self, axis: AxisId) -> list[Forwarded]:
        chain = []
        while axis in self.skipped:
            chain.append(self.skipped[axis])
            axis = chain[-1].merged
        return chain

    def forward(self, axis: AxisId) -> AxisId:
        """What the axis has become after all the skipped merges."""
        return self.merges_after(axis)[-1].merged if axis in self.skipped else axis


class Match:
    """Follows the transforms that lead to `wanted` in `model`, for as long as `other` has the same ones.

    `pairs` takes each axis of the model that was reached to the other's. `ends` has the other's axes at which
    the likeness stops. `clash` is an axis that the other needs for its logical domain, where the model does
    something else.
    """

    def __init__(
        self,
        model: Side,
        other: Side,
        wanted: Sequence[AxisId],
        starts: Iterable[tuple[AxisId, AxisId]],
        over_resizes: bool = False,
    ) -> None:
        self._model, self._other = model, other
        history = model.tensor.history(wanted)
        self._uses = {x: t for t in other.tensor.history(other.tensor.loop) for x in t.inputs}
        self.pairs = dict(starts)
        if over_resizes:
            ours, theirs = _resized(history), _resized(self._uses.values())
            self.pairs = {ours.get(a, a): theirs.get(b, b) for a, b in self.pairs.items()}
        self.ends = dict.fromkeys(self.pairs.values())
        self.clash: AxisId | None = None
        self._passed: list[Forwarded] = []
        self._met_broadcast = False
        for transform in history:
            self._follow(transform)

    def _follow(self, transform: Transform) -> None:
        model = self._model
        if kept := [axis for axis in transform.inputs if axis in model.skipped]:
            if kept[0] in self.pairs:
                self.pairs[model.forward(kept[0])] = self.pairs.pop(kept[0])
            return
        self._met_broadcast |= any(model.tensor.axes[axis].is_broadcast for axis in transform.inputs)
        paired = [self.pairs[axis] for axis in transform.inputs if axis in self.pairs]
        if not paired:
            return
        inputs = tuple(map(self._other.forward, paired))
        twin = self._uses.get(inputs[0])
        if twin and twin.inputs == inputs and twin.signature == transform.signature:
            for axis in paired:
                self.ends.pop(axis, None)
                self._passed += self._other.merges_after(axis)
            self.pairs.update(zip(transform.outputs, twin.outputs, strict=True))
            self.ends.update(dict.fromkeys(twin.outputs))
        elif self.clash is None and (len(paired) == len(transform.inputs) or not self._met_broadcast):
            fixed = self._other.tensor.history(self._other.tensor.logical)
            self.clash = next((axis for axis in inputs if self._uses.get(axis) in fixed), None)

    def offcuts(self) -> list[AxisId]:
        """What is left of the other's skipped broadcasts, where only a piece of one was merged in."""
        merged_in = [merge.absent for merge in self._passed]
        history = self._other.tensor.history(merged_in)
        spent = {axis for transform in history for axis in transform.inputs}.union(merged_in)
        return [axis for transform in history for axis in transform.outputs if axis not in spent]


def _resized(transforms: Iterable[Transform]) -> dict[AxisId, AxisId]:
    return {t.source: t.resized for t in transforms if isinstance(t, Resize)}


class Pairing:
    """A producer and one of its consumers."""

    def __init__(
        self,
        producer: Tensor,
        consumer: Tensor,
        partners: Mapping[AxisId, AxisId] | None = None,
        over_indexed: bool = False,
    ) -> None:
        self.producer, self.consumer = producer, consumer
        self.pairs = axis_pairs(producer, consumer) + (
            indexed_pairs(producer, consumer) if over_indexed else []
        )
        self.forwarded = forwarded_merges(producer, consumer)
        self.is_squeeze = consumer.op is not None and consumer.op.kind is OpKind.SQUEEZE
        self.producer_side = Side(producer, self.forwarded if self.is_squeeze else ())
        self.consumer_side = Side(consumer, () if self.is_squeeze else self.forwarded)
        self.resizes = list(_resized(consumer.transforms).items())
        self._partners = {} if partners is None else dict.fromkeys((False, True), partners)

    def following_consumer(self, wanted: Sequence[AxisId], over_resizes: bool = True) -> Match:
        needed = ancestry(self.consumer, wanted)
        starts = [(c, p) for p, c in self.pairs if c in needed]
        return Match(self.consumer_side, self.producer_side, wanted, starts, over_resizes)

    def following_producer(self, wanted: Sequence[AxisId]) -> Match:
        needed = ancestry(self.producer, wanted)
        starts = [(p, c) for p, c in self.pairs if p in needed]
        return Match(self.producer_side, self.consumer_side, wanted, starts, over_resizes=True)

    def partners(self, over_resizes: bool = False) -> Mapping[AxisId, AxisId]:
        """The consumer's axis for each of the producer's that has one, past any skipped merges."""
        over_resizes &= bool(self.resizes)
        if over_resizes not in self._partners:
            pairs = self.following_consumer(self.consumer.loop, over_resizes).pairs
            self._partners[over_resizes] = {
                self.producer_side.forward(p): self.consumer_side.forward(c) for c, p in pairs.items()
            }
        return self._partners[over_resizes]

    @cached_property
    def added(self) -> set[AxisId]:
        """The consumer's loops that are made of new broadcasts alone."""
        old = descendants(self.consumer, (c for _, c in self.pairs))
        return {x for x in self.consumer.loop if x not in old and self.consumer.axes[x].is_broadcast}

    @cached_property
    def squeezed(self) -> set[AxisId]:
        """The producer's loops that are made of squeezed axes alone."""
        if not self.is_squeeze:
            return set()
        kept = descendants(self.producer, (p for p, _ in self.pairs))
        return {x for x in self.producer.loop if x not in kept and self.producer.axes[x].is_broadcast}

    def consumer_positions(self, over_resizes: bool = False, over_squeezed: bool = False) -> list[int]:
        """Item `k` is the consumer's position that matches the producer's position `k`, as far as one does.

        The consumer's new broadcasts are stepped over, and the producer's reductions.
        """
        partners, positions = self.partners(over_resizes), [0]
        ahead = ((place, axis) for place, axis in enumerate(self.consumer.loop) if axis not in self.added)
        for axis in self.producer.loop:
            if self.producer.axes[axis].is_reduction or (over_squeezed and axis in self.squeezed):
                positions.append(positions[-1])
                continue
            place, facing = next(ahead, (0, None))
            if facing is None or partners.get(axis) != facing:
                break
            positions.append(place + 1)
        return positions

    def producer_positions(self, over_resizes: bool = False) -> list[int]:
        """Item `k` is the producer's position that matches the consumer's `k`, as far as one does."""
        partners, positions = self.partners(over_resizes), [0]
        for axis in self.consumer.loop:
            at = positions[-1]
            if axis in self.added:
                positions.append(at)
            elif at < len(self.producer.loop) and partners.get(self.producer.loop[at]) == axis:
                positions.append(at + 1)
            else:
                break
        return positions

    def reach(self, position: int) -> int:
        """How many of the consumer's loops enclose the producer, if that is inlined at `position`."""
        if position == 0:
            return 0
        partners = self.partners(over_resizes=True)
        shared = {partners.get(axis) for axis in self.producer.loop[:position]}
        return max((place + 1 for place, x in enumerate(self.consumer.loop) if x in shared), default=0)


@per_state
def pairing(state: State, producer: TensorId, consumer: TensorId, over_indexed: bool = False) -> Pairing:
    """The comparison of the loops of a producer with those of one of its consumers."""
    ours, theirs = state[producer], state[consumer]
    if not (has_borrowed_loops(ours) or has_borrowed_loops(theirs)):
        return Pairing(ours, theirs, None, over_indexed)
    group = id_graph(state, Mode.BROADCAST).group
    facing = {group(axis): axis for axis in theirs.loop}
    return Pairing(ours, theirs, {axis: facing[group(axis)] for axis in ours.loop if group(axis) in facing})


def has_borrowed_loops(tensor: Tensor) -> bool:
    """Whether it runs over another tensor's axes, which only the ID graphs can match."""
    return any(axis.twin is not None for axis in tensor.axes.values())


def max_producer_position(state: State, tensor: Tensor) -> int:
    """How many of the tensor's loops are also run by producers that are inlined in it or attached to it."""
    inlined = (state[id_] for id_ in tensor.producers if state[id_].inline_position)
    used = (producer for producer in inlined if tensor.id in readers(state, producer))
    reaches = (pairing(state, producer.id, tensor.id).reach(producer.inline_position) for producer in used)
    return max((*reaches, *state.attached_to(tensor.id).values()), default=0)


def loop_likeness(state: State, over_indexed: bool = False) -> Callable[[AxisId], int]:
    """Gives the same number for loops that stand for one another when a parallel type is copied.

    Unlike the permissive graph, it pairs the two sides of a pad or a slice.
    """
    sets = UnionFind(state.axes)
    for pair in (*_alike(state, over_indexed), *_alike_views(state)):
        sets.union(*pair)
    return sets.root.__getitem__


def _alike(state: State, over_indexed: bool) -> Iterator[tuple[AxisId, AxisId]]:
    for tensor in in_use(state):
        for producer in tensor.producers:
            pair = pairing(state, producer, tensor.id, over_indexed)
            yield from pair.pairs
            yield from pair.following_consumer(tensor.loop).pairs.items()
            yield from ((merge.kept, merge.merged) for merge in pair.forwarded)
            yield from pair.resizes
            yield from pair.partners().items()
        for sibling in siblings(state, tensor):
            theirs = {recipe: axis for axis, recipe in recipes(state[sibling]).items()}
            yield from ((x, theirs[recipe]) for x, recipe in recipes(tensor).items() if recipe in theirs)


def _alike_views(state: State) -> Iterator[tuple[AxisId, AxisId]]:
    """Two reshapes that do the same have alike axes, though neither reads the other."""
    views = [tensor for tensor in in_use(state) if tensor.history(tensor.logical)]
    if len(views) > 1:
        exact = id_graph(state, Mode.EXACT)
        first: dict[int, AxisId] = {}
        for tensor in views:
            for axis in ancestry(tensor, tensor.logical):
                if tensor.axes[axis].is_rfactor:
                    yield first.setdefault(exact.group(axis), axis), axis
