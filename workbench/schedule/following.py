"""Gives a consumer loops that move over a producer as the producer's own outer loops do.

This is for a consumer that does not read element by element, such as a stencil, a pooling or a reshape. It
cannot share those loops, so it takes them over, and the producer is then placed in them.
"""

from __future__ import annotations

from dataclasses import dataclass

from workbench.analysis.matching import ancestry
from workbench.ir.axes import AxisId, Merge, Split
from workbench.ir.ops import Load, Mapped, Position
from workbench.ir.scalars import ONE, Call, Const, Expr, as_int, find, rewrite
from workbench.ir.simplify import linear
from workbench.ir.state import State
from workbench.ir.step import Recorder
from workbench.ir.tensors import Tensor
from workbench.schedule.transforms import MergeAxes, Reorder, SplitAxis


class OutOfStep(Exception):
    """No axis of the consumer moves along one of the producer's, in this load."""

    def __init__(self, load: Load) -> None:
        self.load = load


@dataclass(frozen=True, slots=True)
class _Pace:
    """Root axis `at` of the consumer moves `stride` elements of the producer in every `period` trips."""

    at: int
    stride: int = 1
    period: int = 1


def _reads(tensor: Tensor, producer: Tensor) -> list[Load]:
    assert tensor.op
    return [load for load in tensor.op.loads if load.tensor == producer.id]


def _tiled(producer: Tensor, position: int) -> list[int]:
    """The axes of the array along which its first loops move."""
    moving = ancestry(producer, producer.loop[:position])
    axes = enumerate(producer.domain(producer.visible))
    return [at for at, axis in axes if axis.id in moving and not axis.is_broadcast]


def is_in_step(tensor: Tensor, producer: Tensor, position: int) -> bool:
    """Whether the two can simply share those loops."""
    tiled = _tiled(producer, position)
    return all(isinstance(load.indices[at], Mapped) for load in _reads(tensor, producer) for at in tiled)


def _pace(tensor: Tensor, index: Expr) -> _Pace | None:
    index = rewrite(index, lambda part: Position(part.axis) if isinstance(part, Mapped) else part)
    own = [x for x in find(Position, index) if tensor.root[x.axis] in tensor.visible]
    if not own or find(Load, index):
        return None
    if isinstance(index, Call) and index.function == "floordiv" and index.args[0] == own[0]:
        return _Pace(own[0].axis, period=max(as_int(index.args[1]) or 1, 1))
    terms = linear(index).terms
    widest = max(own, key=lambda position: abs(terms.get(position, 1)))
    return _Pace(widest.axis, stride=abs(terms.get(widest, 1)))


def following(
    state: State, tensor: Tensor, producer: Tensor, position: int
) -> tuple[list[SplitAxis | MergeAxes | Reorder], list[int]]:
    """The steps, for a `tensor` with plain loops, and which of the producer's loops are then its first ones.

    A loop over an axis of one element needs no counterpart.
    """
    recorder = Recorder(state)
    twins: dict[AxisId, AxisId] = {}
    strides: dict[AxisId, int] = {}  # of the pieces that hold an axis's fastest digit

    def place(axis: AxisId) -> int:
        return recorder.state[tensor.id].loop.index(axis)

    def split(axis: AxisId, factor: Expr, is_inner: bool) -> tuple[AxisId, ...]:
        recorder.do(SplitAxis(tensor.id, at := place(axis), factor, is_inner))
        return recorder.state[tensor.id].loop[at : at + 2]

    reads, taken = _reads(tensor, producer), set[int]()
    for at in (at for at in _tiled(producer, position) if producer.shape[at] != ONE):
        paces = [_pace(tensor, load.indices[at]) for load in reads]
        for load, each in zip(reads, paces, strict=True):
            if each is None or each != paces[0] or each.at in taken or tensor.history(tensor.logical):
                raise OutOfStep(load)
        pace = paces[0]
        assert pace
        taken.add(pace.at)
        own = tensor.root[pace.at]
        twins[producer.visible[at]] = split(own, Const(pace.period), True)[0] if pace.period > 1 else own
        strides[producer.visible[at]] = pace.stride
    for transform in producer.history(producer.loop[:position], producer.logical):
        given = [twins[axis] for axis in transform.inputs if axis in twins]
        if isinstance(transform, Split) and given:
            factor, stride = transform.factor, strides.get(transform.source, 1)
            if transform.factor_is_inner and (size := as_int(factor)):
                factor = Const(max(size // stride, 1))
            twins |= zip(transform.outputs, split(given[0], factor, transform.factor_is_inner), strict=True)
            strides[transform.inner] = stride
        elif isinstance(transform, Merge) and given:
            places = [place(axis) for axis in given]
            if given[1:]:
                recorder.do(MergeAxes(tensor.id, *places))
            twins[transform.merged] = recorder.state[tensor.id].loop[min(places)]
    followed = [at for at, axis in enumerate(producer.loop[:position]) if axis in twins]
    moves = tuple((place(twins[producer.loop[at]]), new) for new, at in enumerate(followed))
    if any(old != new for old, new in moves):
        recorder.do(Reorder(tensor.id, moves))
    return [step for step in recorder.steps if isinstance(step, SplitAxis | MergeAxes | Reorder)], followed
