"""Placing a stage inside a consumer's loops, as TVM and Halide do."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.analysis.matching import producers_reach
from workbench.ir.diagnostics import refusal
from workbench.ir.ops import TensorId
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensors import Placement, Tensor
from workbench.schedule.arguments import variable


@dataclass(frozen=True, slots=True)
class ComputeAt(Step):
    """Inside the first `position` loops of `consumer`, compute just the region that is needed there.

    Position 0 puts the stage back outside all loops.
    """

    kind = "compute_at"
    tensor: TensorId
    consumer: TensorId
    position: int

    def apply(self, state: State) -> State:
        tensor, consumer = state[self.tensor], state[self.consumer]
        position = consumer.loop_boundary(self.position)
        if position and (reason := _obstacle(state, tensor, consumer, position)):
            message = f"Cannot compute {tensor.name} at position {position} of {consumer.name}: {reason}."
            raise refusal("cannot-compute-at", message, tensors=[tensor.id, consumer.id])
        state = state.with_tensors(
            replace(tensor, placement=Placement(consumer.id, position) if position else None)
        )
        hosts = dict.fromkeys([consumer.id, *([tensor.placement.consumer] if tensor.placement else [])])
        return state.with_tensors(
            *(replace(state[host], max_producer_position=producers_reach(state, host, {})) for host in hosts)
        )

    def summary(self, state: State) -> str:
        return f"{variable(state, self.tensor)}.compute_at({variable(state, self.consumer)}, {self.position})"


def _obstacle(state: State, tensor: Tensor, consumer: Tensor, position: int) -> str | None:
    if tensor.is_input:
        return "it is an input. Place its cache_after() instead"
    if tensor.id in state.output_ids:
        return "it is an output, so all of it is needed. Place its cache_before() instead"
    if tensor.siblings:
        return "it has siblings, which are computed with it. Use inline_at"
    if tensor.inline_position or tensor.compute_with_position:
        return "it is inlined. A tensor is placed by inline_at or by compute_at, not both"
    if inlined := [state[p].name for p in tensor.producers if state[p].inline_position]:
        return f"{inlined[0]} is inlined into it. Place {inlined[0]} with compute_at too"
    if not tensor.consumers:
        return "nothing reads it"
    for reader in (state[id_] for id_ in tensor.consumers):
        if not runs_inside(state, reader, consumer, position):
            return (
                f"{reader.name} reads it outside those loops. "
                f"Compute {reader.name} there first, or choose a position that holds every use"
            )
    return None


def runs_inside(state: State, tensor: Tensor, host: Tensor, position: int) -> bool:
    """Whether `tensor` is `host`, or is placed, perhaps through others, inside `position` of its loops."""
    depth = position
    while tensor.id != host.id:
        if tensor.placement is None:
            return False
        depth, tensor = tensor.placement.position, state[tensor.placement.consumer]
    return depth >= position
