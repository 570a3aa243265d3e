"""What one op says about the axes of a producer and a consumer."""

from __future__ import annotations

from typing import NamedTuple

from workbench.ir.domain import AxisId
from workbench.ir.op import Load, Mapped, OpKind
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Merge

AxisPair = tuple[AxisId, AxisId]


class Forwarded(NamedTuple):
    """A merge of `kept` with `absent`, an axis that the tensor across the op lacks."""

    kept: AxisId
    absent: AxisId
    merged: AxisId


def load_pairs(load: Load, producer: Tensor, consumer: Tensor) -> list[AxisPair]:
    """The (producer's logical axis, consumer's root axis) pairs that one load ties together."""
    return [
        (axis, consumer.root[index.axis])
        for axis, index in zip(producer.visible, load.indices, strict=True)
        if isinstance(index, Mapped)
    ]


def axis_pairs(producer: Tensor, consumer: Tensor) -> list[AxisPair]:
    """The pairs on which all of the consumer's loads of the producer agree.

    A broadcast is paired with the axis that resolves it. An axis read at a computed index, or in two ways
    as in `x[i, j] + x[j, i]`, is paired with nothing.
    """
    loads = consumer.op.loads if consumer.op else ()
    first, *others = [load_pairs(x, producer, consumer) for x in loads if x.tensor == producer.id] or [[]]
    return [pair for pair in first if all(pair in other for other in others)] if others else first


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
    for transform in tensor.transforms if absent else ():
        if absent.issuperset(transform.inputs):
            absent.update(transform.outputs)
        elif isinstance(transform, Merge) and transform.outer in absent:
            found.append(Forwarded(transform.inner, transform.outer, transform.merged))
        elif isinstance(transform, Merge) and transform.inner in absent:
            found.append(Forwarded(transform.outer, transform.inner, transform.merged))
    return found
