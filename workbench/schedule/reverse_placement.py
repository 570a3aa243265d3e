"""Moving a consumer under the loops of its producer, as TensorIR does."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.analysis.dataflow import in_use
from workbench.analysis.matching import ancestry
from workbench.analysis.spanning import Hop, Toward
from workbench.ir.diagnostics import Error, refusal
from workbench.ir.ops import Mapped, TensorId
from workbench.ir.state import State
from workbench.ir.step import Composite, Recorder, Step, working
from workbench.ir.tensors import Memory, Tensor
from workbench.schedule.arguments import spell, variable
from workbench.schedule.placement import ComputeAt
from workbench.schedule.positions import SetComputeWith, SetInlinePositions, Uninline
from workbench.schedule.propagation import replay_along
from workbench.schedule.transforms import SetMemory


@dataclass(frozen=True, slots=True)
class ReverseComputeAt(Composite):
    """Inside the first `position` loops of `producer`, compute the part of `tensor` that is ready there.

    The tensor takes those loops, and the producer is inlined in them.
    """

    kind = "reverse_compute_at"
    tensor: TensorId
    producer: TensorId
    position: int

    def expand(self, state: State) -> list[Step]:
        tensor, producer, recorder = state[self.tensor], state[self.producer], Recorder(state)
        position = producer.loop_boundary(self.position)
        self._require_ready(state, tensor, producer, position)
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
        if place := producer.placement:
            reason = (
                f"{producer.name} is placed by compute_at, so its loops cover only a region. Take it back "
                f"out, or tile {tensor.name} and place {producer.name} in that"
            )
            raise self._refusal(state, reason, ComputeAt(producer.id, place.consumer, 0))
        for at, axis in enumerate(producer.domain(producer.loop[:position])):
            if axis.is_reduction:
                reason = f"axis {at} is a reduction, so nothing is ready inside it"
                raise self._refusal(state, reason, ReverseComputeAt(tensor.id, producer.id, at))
        assert tensor.op
        tiled = ancestry(producer, producer.loop[:position])
        for load in (load for load in tensor.op.loads if load.tensor == producer.id):
            for axis, index in zip(producer.domain(producer.visible), load.indices, strict=True):
                if axis.id in tiled and not axis.is_broadcast and not isinstance(index, Mapped):
                    reason = (
                        f"it reads {spell(state, load)}, and so does not run in step with those loops. "
                        f"Tile {tensor.name}, and place {producer.name} in it with compute_at"
                    )
                    raise self._refusal(state, reason)

    def _refusal(self, state: State, reason: str, *fixes: Step) -> Error:
        names = state[self.tensor].name, state[self.producer].name
        message = f"Cannot compute {names[0]} at position {self.position} of {names[1]}: {reason}."
        return refusal(
            "cannot-compute-at", message, tensors=[self.tensor, self.producer], fixes=working(state, fixes)
        )

    def summary(self, state: State) -> str:
        producer = variable(state, self.producer)
        return f"{variable(state, self.tensor)}.reverse_compute_at({producer}, {self.position})"
