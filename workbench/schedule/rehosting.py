"""Handing the stages that are placed in one tensor's loops to another that takes those loops over."""

from __future__ import annotations

from dataclasses import replace

from workbench.ir.ops import TensorId
from workbench.ir.state import State
from workbench.ir.tensors import Placement


def rehosted(state: State, old: TensorId, new: TensorId) -> State:
    def moved(place: Placement | None) -> Placement | None:
        return replace(place, consumer=new) if place and place.position and place.consumer == old else place

    places = ((tensor, moved(tensor.placement), moved(tensor.stored_at)) for tensor in state)
    changed = [
        replace(t, placement=at, stored_at=kept)
        for t, at, kept in places
        if (at, kept) != (t.placement, t.stored_at)
    ]
    state = state.with_tensors(*changed)
    reach = max(
        (t.placement.position for t in changed if t.placement and t.placement.consumer == new), default=0
    )
    return state.with_tensors(
        replace(state[new], max_producer_position=max(reach, state[new].max_producer_position))
    )
