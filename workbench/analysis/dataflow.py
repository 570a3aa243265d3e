"""Which tensors feed which, counting only those that an output needs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from workbench.ir.op import TensorId
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor


def in_use(state: State) -> tuple[Tensor, ...]:
    """The tensors that a schedule covers, producers first: all of them until there is an output."""
    return state.live if state.outputs else state.order


@per_state
def _ids_in_use(state: State) -> frozenset[TensorId]:
    return frozenset(tensor.id for tensor in in_use(state))


def readers(state: State, tensor: Tensor) -> list[TensorId]:
    """The consumers that are in use."""
    used = _ids_in_use(state)
    return [consumer for consumer in tensor.consumers if consumer in used]


def upstream(state: State, tensor: TensorId) -> set[TensorId]:
    """The tensor and all that it is computed from."""
    found, pending = {tensor}, [tensor]
    while pending:
        fresh = set(state[pending.pop()].producers) - found
        found |= fresh
        pending += fresh
    return found


def downstream(state: State, tensor: TensorId) -> set[TensorId]:
    """The tensor and all in use that are computed from it."""
    found, pending = {tensor}, [tensor]
    while pending:
        fresh = set(readers(state, state[pending.pop()])) - found
        found |= fresh
        pending += fresh
    return found


def with_siblings(state: State, tensors: Iterable[TensorId]) -> set[TensorId]:
    return {id_ for tensor in tensors for id_ in (tensor, *state[tensor].siblings)}


@per_state
def guests(state: State) -> Mapping[TensorId, list[Tensor]]:
    """For each tensor, those that `compute_at` placed in its loops."""
    found: dict[TensorId, list[Tensor]] = {}
    for tensor in state:
        if tensor.placement:
            found.setdefault(tensor.placement.consumer, []).append(tensor)
    return found
