"""What one op says about the axes of a producer and a consumer, and the links that each mode makes of it.

The pairs are those of nvFuser's `PairwiseLogicalDomainMap`. An axis read at a computed index has none:

>>> f = wb.Fusion()
>>> x = f.input("x", (4, 6))
>>> y = f.output(wb.compute((4, 5), lambda i, j: x[i, j + 1]))
>>> producer, consumer = f._state
>>> axis_pairs(producer, consumer) == [(producer.logical[0], consumer.root[0])]
True
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import NamedTuple, assert_never

from workbench.analysis.dataflow import in_use, reachable, readers, siblings
from workbench.analysis.id_model.congruence import Edge, Link, Rule, grouped, uses_of
from workbench.analysis.segments import parts_between_cuts
from workbench.arith.expr import ONE, ZERO, Call, Expr, as_int
from workbench.ids import AxisId, TensorId
from workbench.ir.op import Mapped, OpKind, Position
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Additional, Merge, Resize, Split, Swizzle, Transform

AxisPair = tuple[AxisId, AxisId]
Grouping = Callable[[AxisId], AxisId]


class Forwarded(NamedTuple):
    """A merge of `kept` with `absent`, an axis that the tensor across the op lacks."""

    kept: AxisId
    absent: AxisId
    merged: AxisId


def is_lookup(tensor: Tensor) -> bool:
    return tensor.op is not None and tensor.op.name in ("gather", "take_along_axis", "index_select")


def indexed_pairs(producer: Tensor, consumer: Tensor) -> list[AxisPair]:
    """The axis that a lookup indexes, and the one in its place. nvFuser replays transforms across the two."""
    loads = consumer.op.loads if consumer.op and is_lookup(consumer) else ()
    reads = [load.indices for load in loads if load.tensor == producer.id]
    if len(reads) != 1 or len(producer.visible) != len(consumer.root):
        return []
    facing = zip(producer.visible, consumer.root, reads[0], strict=True)
    return [(axis, other) for axis, other, index in facing if not isinstance(index, Mapped | Position)]


def axis_pairs(producer: Tensor, consumer: Tensor) -> list[AxisPair]:
    """The (producer's logical axis, consumer's root axis) pairs on which all the loads of the producer agree.

    A broadcast is paired with the axis that resolves it. An axis read at a computed index, or in two ways
    as in `x[i, j] + x[j, i]`, is paired with nothing. Nor is one that has no loop.
    """
    reads = [load.indices for load in consumer.op.loads if load.tensor == producer.id] if consumer.op else []
    if not reads:
        return []
    return [
        (axis, consumer.root[index.axis])
        for axis, index, *others in zip(producer.visible, *reads, strict=True)
        if isinstance(index, Mapped) and all(other == index for other in others)
        if axis not in producer.domains.unlooped
    ]


def absent_axes(producer: Tensor, consumer: Tensor) -> tuple[Tensor, set[AxisId]]:
    """The logical axes that a broadcast op adds or a squeeze op removes, and the tensor that has them."""
    kind = consumer.op.kind if consumer.op else None
    if kind is OpKind.BROADCAST:
        return consumer, set(consumer.root) - {axis for _, axis in axis_pairs(producer, consumer)}
    if kind is OpKind.SQUEEZE:
        return producer, set(producer.visible) - {axis for axis, _ in axis_pairs(producer, consumer)}
    return consumer, set()


def forwarded_merges(producer: Tensor, consumer: Tensor) -> list[Forwarded]:
    """The merges that the other side skips, in order: a broadcast's consumer's or a squeeze's producer's."""
    tensor, absent = absent_axes(producer, consumer)
    found = []
    for transform in tensor.history((*tensor.logical, *tensor.loop)) if absent else ():
        if transform.inputs and absent.issuperset(transform.inputs):
            absent.update(transform.outputs)
        elif isinstance(transform, Merge) and transform.outer in absent:
            found.append(Forwarded(transform.inner, transform.outer, transform.merged))
        elif isinstance(transform, Merge) and transform.inner in absent:
            found.append(Forwarded(transform.outer, transform.inner, transform.merged))
    return found


def _reads(state: State, consumers: Iterable[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each kernel has graphs of its own, as each segment has in nvFuser.

    So nothing is mapped across a cut, and an input belongs to the first kernel that reads it.
    """
    parts = parts_between_cuts(state)
    for consumer in consumers:
        for producer in map(state.__getitem__, consumer.producers):
            part = parts.get(consumer.id)
            if not producer.is_cut and (part is None or parts[producer.id] == part):
                yield producer, consumer


def _first_sibling(state: State, tensor: Tensor) -> Tensor | None:
    outputs = (state[id_] for id_ in state.op_outputs(tensor.id))
    if state.reduction_groups:  # whose members need not all be in use
        outputs = (x for x in outputs if x.id in _places(state) and len(x.root) == len(tensor.root))
    return first if (first := next(outputs, tensor)).id != tensor.id else None


def exact_links(state: State, tensors: Iterable[Tensor]) -> Iterator[Link]:
    """Axes that have the same index and extent: across an op, between siblings, and between twins."""
    axes, used = state.axes, _places(state)
    for tensor in tensors:
        for axis in tensor.axes.values():
            if axis.twin is not None and state.owners.get(axis.twin) in used:
                yield Link(axis.twin, axis.id, Rule.TWIN, tensor.id)
        if first := _first_sibling(state, tensor):
            for a, b in zip(first.root, tensor.root, strict=True):
                yield Link(a, b, Rule.SIBLING, tensor.id)
        for producer, _ in _reads(state, [tensor]):
            for a, b in axis_pairs(producer, tensor):
                if axes[a].is_broadcast == axes[b].is_broadcast:
                    yield Link(a, b, Rule.OP, tensor.id)


def broadcast_links(state: State, tensors: Iterable[Tensor]) -> Iterator[Link]:
    """Each broadcast with the axis that an op stretches it to."""
    axes = state.axes
    for producer, consumer in _reads(state, tensors):
        for a, b in axis_pairs(producer, consumer):
            if axes[a].is_broadcast != axes[b].is_broadcast:
                yield Link(a, b, Rule.RESOLVED, consumer.id)


def forwarding_links(state: State, tensors: Iterable[Tensor]) -> Iterator[Link]:
    """The three axes of each merge with a broadcast that only one side of an op has."""
    for producer, consumer in _reads(state, tensors):
        merges = forwarded_merges(producer, consumer)
        yield from (Link(merge.kept, merge.merged, Rule.FORWARDED, consumer.id) for merge in merges)
        yield from (Link(merge.kept, merge.absent, Rule.FORWARDED, consumer.id) for merge in merges)


def trivial_links(state: State, edges: Iterable[Edge]) -> Iterator[Link]:
    """The two ends of each split or merge that changes no index, such as a split by 1."""
    for edge in edges:
        for a, b in _unchanged(state, edge.transform):
            yield Link(a, b, Rule.TRIVIAL, None, (edge.transform,))


def _unchanged(state: State, transform: Transform) -> list[AxisPair]:
    """The (input, output) pairs of a transform that always have the same index."""
    axes = state.axes
    match transform:
        case Merge(outer, inner, merged):
            return [(a, merged) for a, b in ((outer, inner), (inner, outer)) if axes[b].extent == ONE]
        case Split(source, outer, inner, factor) if factor == ONE:
            return [(source, outer if transform.factor_is_inner else inner)]
        case Split(source):
            halves = () if axes[source].extent in (ZERO, ONE) else transform.outputs
            return [(source, half) for half in halves if axes[half].extent == axes[source].extent]
        case Resize() | Swizzle() | Additional():
            return []
    assert_never(transform)


def divisible_links(state: State, edges: Iterable[Edge], group: Grouping) -> Iterator[Link]:
    """Map the outermost pieces of one axis, if they are equally many and no split on the way overruns."""
    uses = uses_of(grouped(edges, group))

    def even_splits(axis: AxisId) -> list[Split]:
        splits = [edge.transform for edge in uses.get(group(axis), ()) if isinstance(edge.transform, Split)]
        return [split for split in splits if _divides(split.factor, state.axes[split.source].extent)]

    for source, edges_from in uses.items():
        direct = even_splits(source)
        routes = [second for first in direct for second in even_splits(first.outer)]
        for edge in edges_from:
            if isinstance(merge := edge.transform, Merge) and group(merge.outer) == source:
                for far, near in product(even_splits(merge.merged), direct):
                    if not far.factor_is_inner and far.signature == near.signature:
                        yield Link(far.outer, near.outer, Rule.DIVISIBLE, None, (far, near))
        for far, near in product(routes, direct):
            if state.axes[far.outer].extent == state.axes[near.outer].extent:
                yield Link(far.outer, near.outer, Rule.DIVISIBLE, None, (far, near))


def _divides(factor: Expr, extent: Expr) -> bool:
    divisor, whole = as_int(factor), as_int(extent)
    if divisor and whole is not None:
        return whole % divisor == 0
    parts = extent.args if isinstance(extent, Call) and extent.function == "mul" else ()
    return factor in (ONE, extent) or any(_divides(factor, part) for part in parts)


@per_state
def _places(state: State) -> dict[int, int]:
    return {tensor.id: place for place, tensor in enumerate(in_use(state))}


def shared_position(state: State, producer: Tensor, consumer: Tensor) -> int:
    """How many of the producer's loops are the consumer's. `compute_with` counts for the first consumer."""
    is_beside = producer.compute_with_position > producer.inline_position
    if is_beside and first_consumer(state, producer.id) in (consumer.id, *siblings(state, consumer)):
        return producer.compute_with_position
    return producer.inline_position


@per_state
def first_consumer(state: State, producer: TensorId) -> TensorId | None:
    """The consumer whose loop nest runs first, and so can compute the producer for the others too.

    That is the earliest one, unless it is inlined into a nest that needs the result of another.
    """
    places, outside = _places(state), state[producer].inline_position
    consumers = sorted(state[producer].consumers, key=lambda id_: places.get(id_, len(places)))

    def inlined_into(id_: TensorId) -> list[TensorId]:
        return readers(state, state[id_]) if state[id_].inline_position > outside else []

    def waits(consumer: TensorId) -> bool:
        nest = reachable([consumer], inlined_into).keys()
        needed = reachable(nest, lambda id_: state[id_].producers)
        return any(
            other in needed and nest.isdisjoint(reachable([other], inlined_into)) for other in consumers
        )

    return next((id_ for id_ in consumers if id_ in places and not waits(id_)), next(iter(consumers), None))


def with_ancestors(tensor: Tensor, loops: Iterable[AxisId]) -> list[AxisId]:
    """These loop axes and all that they derive from, back to the logical domain; ancestors first."""
    loops = tuple(loops)
    history = tensor.history(loops, since=tensor.logical)
    return list(dict.fromkeys((*(axis for transform in history for axis in transform.inputs), *loops)))


def loop_links(state: State, tensors: Iterable[Tensor], permissive: Grouping) -> list[Link]:
    """Each inlined axis, and each axis of a sibling, with all of the other tensor's that map to it."""
    inlined: defaultdict[AxisId, list[Link]] = defaultdict(list)
    siblings: list[Link] = []
    for tensor in tensors:
        by_group: defaultdict[int, list[AxisId]] = defaultdict(list)
        for axis in tensor.axes:
            by_group[permissive(axis)].append(axis)
        for producer in map(state.__getitem__, tensor.producers):
            shared = producer.loop[: shared_position(state, producer, tensor)]
            for a in with_ancestors(producer, shared) if shared else ():
                inlined[a] += [Link(a, b, Rule.INLINED, producer.id) for b in by_group[permissive(a)]]
        if first := _first_sibling(state, tensor):
            for a in first.axes:
                siblings += [Link(a, b, Rule.SIBLING, tensor.id) for b in by_group[permissive(a)]]
    return [link for links in inlined.values() for link in links] + siblings
