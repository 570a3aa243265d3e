"""nvFuser cannot undo inlining, so an export for it leaves out the inlining that a later step undoes."""

from collections.abc import Sequence
from contextlib import suppress

from workbench.diagnostics import Error
from workbench.ir.step import Transition, take_step
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.inline_position import (
    SetComputeWith,
    SetInlinePositions,
    Uninline,
    UninlineAll,
)
from workbench.schedule.replay import same_tensors


def without_uninlining(transitions: Sequence[Transition]) -> list[Transition] | None:
    """Steps that reach the same state and never uninline. None if there is no need, or there are none.

    Nothing is inlined before the last uninlining. In its place stands the inlining that it left.

    >>> f = wb.Fusion()
    >>> t = wb.neg(f.input("x", (8, 16)), name="t")
    >>> y = f.output(wb.exp(t, name="y"))
    >>> _ = t.inline_at(2).uninline(1).split(1, 4)
    >>> [taken.summary for taken in without_uninlining(f._history.transitions())[4:]]
    ['t.inline_at(1)', 't.split(1, 4)']
    """
    undoing = (
        at for at, taken in enumerate(transitions, 1) if isinstance(taken.step, Uninline | UninlineAll)
    )
    if not (count := max(undoing, default=0)):
        return None
    new, reached = ScheduleBuilder(transitions[0].before), transitions[count - 1].after
    with suppress(Error):
        for old in transitions[:count]:
            _take_without_inlining(new, old)
        inlined = [tensor for tensor in reached if tensor.is_inlined]
        if positions := tuple((x.id, x.inline_position) for x in inlined if x.inline_position):
            new.do(SetInlinePositions(positions))
        for tensor in (x for x in inlined if x.compute_with_position):
            new.do(SetComputeWith(tensor.id, tensor.compute_with_position))
        if same_tensors(new.state, reached):
            return [*new.transitions, *transitions[count:]]
    return None


def _take_without_inlining(new: ScheduleBuilder, old: Transition) -> None:
    """A policy such as `propagate` may do more when nothing is inlined. Its primitives then stand for it."""
    kept = tuple(x for x in old.primitives if not isinstance(x, SetInlinePositions | SetComputeWith))
    if kept and kept == old.primitives:
        with suppress(Error):
            again = old if old.before is new.state else take_step(old.step, new.state, old.line)
            if again.primitives == kept:
                new.append(again)
                return
    for primitive in kept:
        new.append(take_step(primitive, new.state, old.line))
