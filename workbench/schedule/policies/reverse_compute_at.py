"""Moving a consumer under the loops of its producer, as TensorIR does.

A consumer that reads element by element simply shares those loops. A stencil, a pooling or a reshape cannot.
It takes the loops over instead: it gets loops that move over the producer as the producer's own outer loops
do, and the producer is then attached to them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import assert_never

from workbench.analysis.dataflow import in_use
from workbench.analysis.inlining.best_effort_replay import ancestry
from workbench.analysis.inlining.max_inline_position import nest_faults
from workbench.analysis.inlining.transform_replay import Hop, Toward
from workbench.arith.expr import ONE, Call, Const, Expr, as_int, find, rewrite
from workbench.arith.simplify import linear
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.op import Load, Mapped, Position
from workbench.ir.python_syntax import format_argument
from workbench.ir.state import State
from workbench.ir.step import Composite, Step, apply_all, working
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Additional, Merge, Resize, Split, Swizzle
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.policies.propagate import replay_along
from workbench.schedule.primitives import inline_position, loops
from workbench.schedule.primitives.compute_at import ComputeAt

_LoopStep = loops.SplitAxis | loops.MergeAxes | loops.Reorder


class ReverseComputeAt(Composite):
    """Inside the first `position` loops of `producer`, compute the part of `tensor` that is ready there.

    The tensor takes those loops. The producer is inlined in them if it is read element by element, and is
    otherwise attached to them, so that its region is inferred.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> t.split(0, 4), y
    (t[iS6{2}, iS7{4}, iS3{16}], y[iS4{8}, iS5{16}])
    >>> _ = y.reverse_compute_at(t, 1)
    >>> t, y
    (t[iS6{2}, iS7{4}, iS3{16}] inlined at 1, y[iS8{2}, iS9{4}, iS5{16}])
    """

    kind = "reverse_compute_at"
    tensor: TensorId
    producer: TensorId
    position: int

    def expand(self, state: State) -> Sequence[Step]:
        steps = self._steps(state)
        after = apply_all(state, steps)
        for fault in (fault for fault in _faults(after) if fault not in set(_faults(state))):
            raise self._refusal(state, fault)
        return steps

    def _steps(self, state: State) -> Sequence[Step]:
        tensor, producer, builder = state[self.tensor], state[self.producer], ScheduleBuilder(state)
        position = producer.loop_boundary(self.position)
        self._require_ready(state, tensor, producer, position)
        if position and (producer.placement or not is_in_step(tensor, producer, position)):
            return self._taking_over(state, position)
        if tensor.placement:
            builder.do(ComputeAt(tensor.id, tensor.placement.consumer, 0))
        if position < producer.shared_position:
            builder.do(inline_position.Uninline(producer.id, position))
        if not position:
            return builder.primitives
        replay_along(builder, [Hop(producer.id, tensor.id, Toward.CONSUMER)], {producer.id: position})
        return [*builder.primitives, *self._sharing(builder.state, position)]

    def _sharing(self, state: State, position: int) -> list[Step]:
        producer = state[self.producer]
        together = (producer.id, *producer.siblings)
        first, *later = (t for t in in_use(state) if producer.id in t.producers)
        is_first_inside = first.id == self.tensor or producer.compute_with_position >= position
        if is_first_inside and all(reader.id == self.tensor for reader in later):
            return [inline_position.SetInlinePositions(tuple((id_, position) for id_ in together))]
        if first.id == self.tensor:  # the others come after the loops, and read all of it
            whole = [] if producer.is_memory_chosen else [loops.SetMemory(producer.id, Memory.GLOBAL)]
            return [*whole, *(inline_position.SetComputeWith(id_, position) for id_ in together)]
        other = next(reader for reader in (*later, first) if reader.id != self.tensor)
        rule = "Only the first consumer, or both consumers if there are two, can be moved into those loops"
        raise self._refusal(state, f"{other.name} reads {producer.name} too. {rule}")

    def _require_ready(self, state: State, tensor: Tensor, producer: Tensor, position: int) -> None:
        if producer.is_input:
            raise self._refusal(state, f"{producer.name} is an input, so no loop computes it")
        if producer.id not in tensor.producers or tensor not in in_use(state):
            raise self._refusal(
                state, f"it is not a consumer of {producer.name} that contributes to an output"
            )
        for output in (state[id_] for id_ in (producer.id, *producer.siblings)):
            if output.is_cut:
                raise self._refusal(state, f"{output.name} is at a segment boundary. Undo the segment step")
        if (place := producer.placement) and (place.consumer == tensor.id or not position):
            reason = (
                f"{producer.name} is placed in the loops of {state[place.consumer].name}. Move it out of "
                "those loops first"
            )
            raise self._refusal(state, reason, ComputeAt(producer.id, place.consumer, 0))
        for at, axis in enumerate(producer.domain(producer.loop[:position])):
            if axis.is_reduction:
                reason = f"axis {at} is a reduction, so the result is not complete inside that loop"
                raise self._refusal(state, reason, ReverseComputeAt(tensor.id, producer.id, at))

    def _taking_over(self, state: State, position: int) -> Sequence[Step]:
        """The tensor runs the loops in the producer's stead, and the producer is placed in them."""
        tensor, producer, builder = state[self.tensor], state[self.producer], ScheduleBuilder(state)
        place = producer.placement
        if inline_position.shared_loops(state, tensor):
            builder.do(inline_position.Uninline(tensor.id))
        for step in plain_loops(tensor):
            builder.do(step)
        steps, followed = self.following(builder.state, position)
        for step in steps:
            builder.do(step)
        if place:
            builder.do(ComputeAt(tensor.id, place.consumer, place.position))
        elif tensor.placement:
            builder.do(ComputeAt(tensor.id, tensor.placement.consumer, 0))
        for at, axis in enumerate(producer.domain(producer.loop[:position])):
            if axis.parallel is not ParallelType.SERIAL:
                builder.do(loops.Parallelize(producer.id, at, ParallelType.SERIAL))
                if at in followed:
                    builder.do(loops.Parallelize(tensor.id, followed.index(at), axis.parallel))
        if followed:
            builder.do(ComputeAt(producer.id, tensor.id, len(followed)))
        attached = state.attached_to(producer.id)
        for stage in reversed(state.order):
            if stage.id in attached and attached[stage.id] <= position:
                builder.do(ComputeAt(stage.id, tensor.id, sum(at < attached[stage.id] for at in followed)))
        return builder.primitives

    def following(self, state: State, position: int) -> tuple[list[_LoopStep], list[int]]:
        """The steps that give a `tensor` with plain loops the producer's first ones, and which it then has.

        A loop over an axis of one element needs no counterpart.
        """
        tensor, producer = state[self.tensor], state[self.producer]
        self._require_ready(state, tensor, producer, position)
        paces: dict[AxisId, _Pace] = {}
        for at in (at for at in _tiled(producer, position) if producer.shape[at] != ONE):
            axis, taken = producer.visible[at], {pace.at for pace in paces.values()}
            for load in tensor.loads_of(producer.id):
                pace = None if tensor.history(tensor.logical) else _pace(tensor, load.indices[at])
                if pace is None or pace != paces.setdefault(axis, pace) or pace.at in taken:
                    reason = (
                        f"it reads {format_argument(state, load)}, so none of its own axes corresponds to "
                        f"those loops. Tile {tensor.name} instead, and place {producer.name} in its loops "
                        "with compute_at"
                    )
                    raise self._refusal(state, reason)
        return _follow(state, tensor, producer, position, paces)

    def _refusal(self, state: State, reason: str, *fixes: Step) -> Error:
        names = state[self.tensor].name, state[self.producer].name
        message = f"Cannot compute {names[0]} at position {self.position} of {names[1]}: {reason}."
        tensors = self.tensor, self.producer
        return refusal(Kind.CANNOT_COMPUTE_AT, message, tensors=tensors, fixes=working(state, fixes))


def _faults(state: State) -> Iterator[str]:
    """Why lowering would refuse these loops, whatever the sizes."""
    for tensor in (tensor for tensor in in_use(state) if not tensor.is_input):
        kinds = [axis.parallel for axis in tensor.domain(tensor.loop) if axis.parallel.is_launch]
        for kind in (kind for kind in kinds if kinds.count(kind) > 1):
            yield f"two loops of {tensor.name} would be {kind}. Make one of them Serial first"
        if tensor.placement:
            for inlined in (state[id_] for id_ in tensor.producers if state[id_].is_inlined):
                yield (
                    f"{inlined.name} would be inlined into {tensor.name}, which is placed by compute_at. "
                    f"Move {tensor.name} out with compute_root first"
                )
    for fault in sorted(nest_faults(state)):
        names = " and ".join(state[id_].name for id_ in fault.tensors)
        if fault.kind == "nested-twice":
            yield (
                f"two different loops of {names} would have to become the same loop. Choose a position "
                "further out"
            )
        elif fault.kind != "dragged-in":  # which only repeats work
            yield (
                "a loop would read a result that is not complete until that loop ends. Choose a position "
                "further out"
            )


def plain_loops(tensor: Tensor) -> list[Step]:
    """The steps that leave it one serial loop for each axis."""
    plain = tensor.domains.looped(tensor.logical)
    steps: list[Step] = [loops.SetLoops(tensor.id, (), plain)] if tensor.loop != plain else []
    axes = enumerate(tensor.domain(plain))
    serial = ParallelType.SERIAL
    return steps + [
        loops.Parallelize(tensor.id, at, serial) for at, axis in axes if axis.parallel is not serial
    ]


@dataclass(frozen=True, slots=True)
class _Pace:
    """The consumer's root axis `at` moves `stride` elements of the producer every `period` iterations."""

    at: int
    stride: int = 1
    period: int = 1


def _tiled(producer: Tensor, position: int) -> list[int]:
    """The axes of the array along which its first loops move."""
    moving = ancestry(producer, producer.loop[:position])
    axes = enumerate(producer.domain(producer.visible))
    return [at for at, axis in axes if axis.id in moving and not axis.is_broadcast]


def is_in_step(tensor: Tensor, producer: Tensor, position: int) -> bool:
    """Whether the two can simply share those loops."""
    tiled = _tiled(producer, position)
    return all(isinstance(load.indices[at], Mapped) for load in tensor.loads_of(producer.id) for at in tiled)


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


def _follow(
    state: State, tensor: Tensor, producer: Tensor, position: int, paces: Mapping[AxisId, _Pace]
) -> tuple[list[_LoopStep], list[int]]:
    """Split and merge the tensor's axes as the producer's were, with each tile scaled by its pace."""
    builder = ScheduleBuilder(state)
    twins: dict[AxisId, AxisId] = {}
    strides: dict[AxisId, int] = {}  # for each axis, and for the innermost piece that is split from it

    def place(axis: AxisId) -> int:
        return builder.state[tensor.id].loop.index(axis)

    def split(axis: AxisId, factor: Expr, is_inner: bool) -> tuple[AxisId, ...]:
        builder.do(loops.SplitAxis(tensor.id, at := place(axis), factor, is_inner))
        return builder.state[tensor.id].loop[at : at + 2]

    for axis, pace in paces.items():
        own = tensor.root[pace.at]
        twins[axis] = split(own, Const(pace.period), True)[0] if pace.period > 1 else own
        strides[axis] = pace.stride
    for transform in producer.history(producer.loop[:position], producer.logical):
        given = [twins[axis] for axis in transform.inputs if axis in twins]
        if not given:
            continue
        match transform:
            case Split(source, _, inner, factor, factor_is_inner):
                strides[inner] = strides.get(source, 1)
                if factor_is_inner and (size := as_int(factor)):
                    factor = Const(max(size // strides[inner], 1))
                twins |= zip(transform.outputs, split(given[0], factor, factor_is_inner), strict=True)
            case Merge(merged=merged):
                places = [place(axis) for axis in given]
                if given[1:]:
                    builder.do(loops.MergeAxes(tensor.id, *places))
                twins[merged] = builder.state[tensor.id].loop[min(places)]
            case Resize() | Swizzle() | Additional():
                pass  # the tensor gets no counterpart of a resized or swizzled loop
            case _:
                assert_never(transform)
    followed = [at for at, axis in enumerate(producer.loop[:position]) if axis in twins]
    moves = tuple((place(twins[producer.loop[at]]), new) for new, at in enumerate(followed))
    if any(old != new for old, new in moves):
        builder.do(loops.Reorder(tensor.id, moves))
    return [step for step in builder.primitives if isinstance(step, _LoopStep)], followed
