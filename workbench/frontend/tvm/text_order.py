"""Moves the steps of placements and parallel loops from the end of a schedule back towards their own lines.

What these steps are is known only once the whole text is read. Someone who steps through the paste still
expects to meet each at its line, so it is taken there, or else as soon afterwards as it can be.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import Error
from workbench.ir.state import State
from workbench.ir.step import Transition, take_step
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.loops import Parallelize
from workbench.schedule.replay import same_tensors


def in_text_order(resolved: ScheduleBuilder, given_after: Mapping[Transition, int]) -> ScheduleBuilder:
    """The same steps, leading to the same state. `given_after` counts the steps before each deferred one."""
    direct = [taken for taken in resolved.transitions if taken not in given_after]
    deferred = {taken: given_after[taken] for taken in resolved.transitions[len(direct) :]}
    # A cache or an rfactor may be refused, or do something else, once stages are placed.
    last_rewrite = max((count for count, taken in enumerate(direct, 1) if taken.made), default=0)
    for first in sorted({0, last_rewrite}) if direct and deferred else ():
        with suppress(Error):
            builder = _interleaved(direct, {taken: max(at, first) for taken, at in deferred.items()})
            if same_tensors(builder.state, resolved.state):
                return builder
        raise_if_cancelled()
    return resolved


def _interleaved(direct: Sequence[Transition], due: Mapping[Transition, int]) -> ScheduleBuilder:
    builder, waiting = ScheduleBuilder(direct[0].before), dict(due)
    refused: set[Transition] = set()

    def take(old: Transition) -> None:
        raise_if_cancelled()
        builder.append(old if old.before is builder.state else take_step(old.step, builder.state, old.line))

    for count in range(len(direct) + 1):
        later = direct[count:]
        while ready := [
            x
            for x, at in waiting.items()
            if at <= count and x not in refused and _fits(x, builder.state, later)
        ]:
            deferred = min(ready, key=lambda taken: (waiting[taken], taken.line or 0))
            try:
                take(deferred)
            except Error:  # as for a stage whose readers have yet to be placed
                refused.add(deferred)
            else:
                del waiting[deferred]
                refused.clear()
        for old in later[:1]:
            take(old)
            if old.made or not later[1:]:
                refused.clear()
    for deferred in waiting:
        take(deferred)
    return builder


def _fits(deferred: Transition, state: State, later: Sequence[Transition]) -> bool:
    """Whether the step means here what it meant at the end, with the `later` steps still to come."""
    match step := deferred.step:
        case ComputeAt(consumer=host, position=depth):
            loops = slice(depth)
        case Parallelize(tensor=host, axis=axis):
            loops = slice(axis, axis + 1)
        case _:
            named, makes_axes = set(step.tensor_ids()), deferred.after.next_axis > deferred.before.next_axis
            return not any(makes_axes or x.made or named.intersection(x.step.tensor_ids()) for x in later)
    return host in state and state[host].loop[loops] == deferred.before[host].loop[loops]
