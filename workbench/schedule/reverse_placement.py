"""Moving a consumer under the loops of its producer, as TensorIR does."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.analysis.dataflow import guests, in_use
from workbench.analysis.spanning import Hop, Toward
from workbench.ir.axes import ParallelType
from workbench.ir.diagnostics import Error, refusal
from workbench.ir.ops import TensorId
from workbench.ir.state import State
from workbench.ir.step import Composite, Recorder, Step, working
from workbench.ir.tensors import Memory, Tensor
from workbench.schedule.arguments import spell, variable
from workbench.schedule.following import OutOfStep, following, is_in_step
from workbench.schedule.loops import SetLoops
from workbench.schedule.placement import ComputeAt
from workbench.schedule.positions import SetComputeWith, SetInlinePositions, Uninline, shared_loops
from workbench.schedule.propagation import replay_along
from workbench.schedule.transforms import MergeAxes, Parallelize, Reorder, SetMemory, SplitAxis


@dataclass(frozen=True, slots=True)
class ReverseComputeAt(Composite):
    """Inside the first `position` loops of `producer`, compute the part of `tensor` that is ready there.

    The tensor takes those loops. The producer is inlined in them if it is read element by element, and is
    otherwise placed in them, so that its region is inferred.
    """

    kind = "reverse_compute_at"
    tensor: TensorId
    producer: TensorId
    position: int

    def expand(self, state: State) -> list[Step]:
        tensor, producer, recorder = state[self.tensor], state[self.producer], Recorder(state)
        position = producer.loop_boundary(self.position)
        self._require_ready(state, tensor, producer, position)
        if position and (producer.placement or not is_in_step(tensor, producer, position)):
            return self._taking_over(state, position)
        if tensor.placement:
            recorder.do(ComputeAt(tensor.id, tensor.placement.consumer, 0))
        if position < max(producer.inline_position, producer.compute_with_position):
            recorder.do(Uninline(producer.id, position))
        if position:
            replay_along(recorder, [Hop(producer.id, tensor.id, Toward.CONSUMER)], {producer.id: position})
            for step in self._sharing(recorder.state, position):
                recorder.do(step)
        return recorder.steps

    def _sharing(self, state: State, position: int) -> list[Step]:
        producer = state[self.producer]
        together = (producer.id, *producer.siblings)
        first, *later = (t for t in in_use(state) if producer.id in t.producers)
        is_first_inside = first.id == self.tensor or producer.compute_with_position >= position
        if is_first_inside and all(reader.id == self.tensor for reader in later):
            return [SetInlinePositions(tuple((id_, position) for id_ in together))]
        if first.id == self.tensor:  # the others come after the loops, and read all of it
            whole = [] if producer.is_memory_chosen else [SetMemory(producer.id, Memory.GLOBAL)]
            return [*whole, *(SetComputeWith(id_, position) for id_ in together)]
        other = next(reader for reader in (*later, first) if reader.id != self.tensor)
        reason = (
            f"{other.name} reads {producer.name} too. Only its first reader, or both of two, can move there"
        )
        raise self._refusal(state, reason)

    def _require_ready(self, state: State, tensor: Tensor, producer: Tensor, position: int) -> None:
        if producer.is_input:
            raise self._refusal(state, f"{producer.name} is an input, so no loop computes it")
        if producer.id not in tensor.producers or tensor not in in_use(state):
            raise self._refusal(state, f"no output needs it as a reader of {producer.name}")
        if producer.is_cut:
            raise self._refusal(state, f"{producer.name} ends its kernel. Undo the segment")
        if (place := producer.placement) and (place.consumer == tensor.id or not position):
            reason = f"{producer.name} is placed in the loops of {state[place.consumer].name}. Take it out"
            raise self._refusal(state, reason, ComputeAt(producer.id, place.consumer, 0))
        for at, axis in enumerate(producer.domain(producer.loop[:position])):
            if axis.is_reduction:
                reason = f"axis {at} is a reduction, so nothing is ready inside it"
                raise self._refusal(state, reason, ReverseComputeAt(tensor.id, producer.id, at))

    def _taking_over(self, state: State, position: int) -> list[Step]:
        """The tensor runs the loops in the producer's stead, and the producer is placed in them."""
        tensor, producer, recorder = state[self.tensor], state[self.producer], Recorder(state)
        place = producer.placement
        if shared_loops(state, tensor):
            recorder.do(Uninline(tensor.id))
        for step in plain_loops(tensor):
            recorder.do(step)
        steps, followed = self.following(recorder.state, position)
        for step in steps:
            recorder.do(step)
        if place:
            recorder.do(ComputeAt(tensor.id, place.consumer, place.position))
        elif tensor.placement:
            recorder.do(ComputeAt(tensor.id, tensor.placement.consumer, 0))
        for at, axis in enumerate(producer.domain(producer.loop[:position])):
            if axis.parallel is not ParallelType.SERIAL:
                recorder.do(Parallelize(producer.id, at, ParallelType.SERIAL))
                if at in followed:
                    recorder.do(Parallelize(tensor.id, followed.index(at), axis.parallel))
        if followed:
            recorder.do(ComputeAt(producer.id, tensor.id, len(followed)))
        for guest in sorted(guests(state).get(producer.id, ()), key=state.order.index, reverse=True):
            if guest.placement and guest.placement.position <= position:
                depth = len([at for at in followed if at < guest.placement.position])
                recorder.do(ComputeAt(guest.id, tensor.id, depth))
        return recorder.steps

    def following(
        self, state: State, position: int
    ) -> tuple[list[SplitAxis | MergeAxes | Reorder], list[int]]:
        """As `following` gives them, or the refusal."""
        tensor, producer = state[self.tensor], state[self.producer]
        self._require_ready(state, tensor, producer, position)
        try:
            return following(state, tensor, producer, position)
        except OutOfStep as fault:
            reason = (
                f"it reads {spell(state, fault.load)}, so none of its own axes moves with those loops. "
                f"Tile {tensor.name}, and place {producer.name} in it with compute_at"
            )
            raise self._refusal(state, reason) from None

    def _refusal(self, state: State, reason: str, *fixes: Step) -> Error:
        names = state[self.tensor].name, state[self.producer].name
        message = f"Cannot compute {names[0]} at position {self.position} of {names[1]}: {reason}."
        return refusal(
            "cannot-compute-at", message, tensors=[self.tensor, self.producer], fixes=working(state, fixes)
        )

    def summary(self, state: State) -> str:
        producer = variable(state, self.producer)
        return f"{variable(state, self.tensor)}.reverse_compute_at({producer}, {self.position})"


def plain_loops(tensor: Tensor) -> list[Step]:
    """The steps that leave it one serial loop for each axis."""
    steps: list[Step] = [SetLoops(tensor.id, (), tensor.logical)] if tensor.loop != tensor.logical else []
    axes = enumerate(tensor.domain(tensor.logical))
    serial = ParallelType.SERIAL
    return steps + [Parallelize(tensor.id, at, serial) for at, axis in axes if axis.parallel is not serial]
