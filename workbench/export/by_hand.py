"""The steps that a person would take in place of what a policy expanded into."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.transforms import Merge, Split
from workbench.schedule.policies.allocation_order import ChooseOrder
from workbench.schedule.policies.inline import POLICIES, ComputeWith, InlineAt, InlineMost
from workbench.schedule.primitives.define import OrderInputs, SetSizes
from workbench.schedule.primitives.inline_position import (
    SetComputeWith,
    SetInlinePositions,
    SetPromotion,
    Uninline,
)
from workbench.schedule.primitives.loops import MergeAxes, Reorder, SetAllocationOrder, SetLoops, SplitAxis
from workbench.schedule.primitives.segment import Cut, Segment


def alternatives(state: State, step: Step) -> Iterator[list[Step]]:
    """Lists of steps that may do what the primitive does. The caller tries them."""
    if isinstance(step, SetLoops) and not step.twins:
        yield _transforms(state, step)
    elif step in (SetSizes(()), SetPromotion(state.promotion)) or step == OrderInputs(
        tuple(range(len(state.inputs)))
    ):
        yield []
    elif isinstance(step, ChooseOrder):
        yield []
        yield [SetAllocationOrder(step.tensor, step.choice.order)]
    elif isinstance(step, Cut):
        yield [Segment(step.tensors)]
    elif isinstance(step, SetComputeWith):
        yield [ComputeWith(step.tensor, step.position)]
    elif isinstance(step, SetInlinePositions):
        for policy in POLICIES:
            yield [
                InlineAt(id_, at, policy=policy) if at > state[id_].inline_position else Uninline(id_, at)
                for id_, at in step.positions
                if at != state[id_].inline_position
            ]
            yield [InlineMost(policy, tuple(id_ for id_, _ in step.positions))]


def _transforms(state: State, step: SetLoops) -> list[Step]:
    loop, steps = list(state[step.tensor].loop), list[Step]()
    for transform in step.transforms:
        if not set(loop) >= set(transform.inputs):
            return []
        places = [loop.index(axis) for axis in transform.inputs]
        if isinstance(transform, Split):
            steps.append(
                SplitAxis(step.tensor, places[0], transform.factor, transform.factor_is_inner, transform.tail)
            )
        elif isinstance(transform, Merge):
            steps.append(MergeAxes(step.tensor, places[0], None if places[1] == places[0] + 1 else places[1]))
        loop = [axis for axis in loop if axis not in transform.inputs]
        loop[min(places) : min(places)] = transform.outputs
    if set(loop) != set(step.loop):
        return []
    moves = tuple((old, new) for old, axis in enumerate(loop) if (new := step.loop.index(axis)) != old)
    return [*steps, Reorder(step.tensor, moves)] if moves else steps
