"""The part of `Fusion` that schedules it automatically."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from workbench.api.building import Building
from workbench.arith.expr import Number
from workbench.diagnostics import Diagnostic, Error, Kind, one_of, refusal, shown
from workbench.ir.domain import ParallelType
from workbench.ir.history import Node
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.schedule.primitives.clear import ClearSchedule

if TYPE_CHECKING:
    from workbench.autoschedule.draft import Draft
    from workbench.autoschedule.report import AutoSchedule

Knobs = Mapping[str, int] | Sequence[Mapping[str, int]]
# These are faults of the definition or the sizes, which no schedule mends.
_NOT_OF_THE_SCHEDULE = (Kind.OUT_OF_BOUNDS, Kind.SHAPE_MISMATCH, Kind.UNKNOWN_SIZE, Kind.NAME_TAKEN)


class Automatic(Building):
    _has_mentioned_serial = False

    def auto_schedule(
        self, target: str | None = None, *, inputs: Sequence[Any] | None = None, knobs: Knobs | None = None
    ) -> AutoSchedule:
        """Replace the schedule with a good one for "cuda" or "cpu", by default this machine's.

        The steps go on a new branch, each with its reason, and one `undo` goes back. `inputs` are examples
        whose sizes and layouts to tune for. `knobs` overrides parameters, of every kernel or of each in turn.
        """
        from workbench.autoschedule.planner import Planner, check_knobs
        from workbench.autoschedule.report import AutoSchedule
        from workbench.autoschedule.size_hints import Hints
        from workbench.autoschedule.unschedule import unscheduled
        from workbench.schedule.policies.allocation_order import InferAllocationOrder

        target, given = _target(target), _knobs(knobs)
        self._require_outputs("schedule")
        base, draft = unscheduled(self._history)
        sizes, notes = ({}, []) if inputs is None else _follow_examples(draft, inputs)
        draft.do(InferAllocationOrder(), "Each output lies in memory as the inputs that it follows do.")
        hints = Hints(draft.state, sizes)
        draft, kernels = Planner(draft, target, hints, lambda state: _faults(state, hints.trial)).plan(given)
        check_knobs(given, kernels)
        if not draft.entries:
            draft.do(ClearSchedule(), "The outputs are inputs, so there is nothing to compute.")

        before, first = self.step, len(self._history.nodes)
        self._graft(base, draft)
        numbered = (replace(k, steps=range(first + k.steps.start, first + k.steps.stop)) for k in kernels)
        steps = range(first, len(self._history.nodes))
        report = AutoSchedule(target, tuple(numbered), steps, before, (*notes, *_notes(hints.assumed)))
        self._history.current.replaces, self._history.current.report = before, repr(report)
        self._changed()
        return report

    def clear_schedule(self) -> None:
        """Take back every loop transform, placement and cut. Tensors that the schedule added stay."""
        self.apply(ClearSchedule())

    def _mention_serial(self) -> None:
        """Once for each fusion, and only if it has no schedule at all."""
        if self._has_mentioned_serial:
            return
        self._has_mentioned_serial = True
        if not self._has_schedule():
            logging.getLogger("workbench").warning(
                "This fusion has no schedule, so it runs serially. f.auto_schedule() gives it one."
            )

    def _has_schedule(self) -> bool:
        return bool(self._history.current.reason) or not all(map(_is_unscheduled, self._state.live))

    def _require_outputs(self, verb: str) -> None:
        if not self._state.outputs:
            stopped = self.stopped
            cause = f"The paste stopped before one. {stopped}" if stopped else "Mark one with f.output."
            raise refusal(
                Kind.NO_OUTPUTS, f"This fusion has no output, so there is nothing to {verb}. {cause}"
            )

    def _graft(self, base: Node, draft: Draft) -> None:
        history = self._history
        history.goto(base)
        for entry in draft.entries:
            node = history.append(entry.step, entry.primitives, entry.state, entry.line)
            node.reason, node.twins = entry.reason, entry.twins


def _is_unscheduled(tensor: Tensor) -> bool:
    is_serial = all(axis.parallel is ParallelType.SERIAL for axis in tensor.domain(tensor.loop))
    return is_serial and tensor.loop == tensor.logical and not (tensor.inline_position or tensor.placement)


def _target(target: Any) -> str:
    from workbench.autoschedule.planner import TARGETS

    if target is None:
        from workbench.backends.runners import resolve_backend

        return resolve_backend("auto")
    return one_of(target, TARGETS, "target", Kind.UNKNOWN_TARGET)


def _knobs(knobs: Any) -> Knobs:
    if knobs is None or isinstance(knobs, Mapping):
        return knobs or {}
    if not isinstance(knobs, list | tuple) or not all(isinstance(item, Mapping) for item in knobs):
        message = (
            f'The knobs are a dict, as in {{"threads": 128}}, or one for each kernel; not {shown(knobs)}.'
        )
        raise refusal(Kind.BAD_KNOB, message)
    return knobs


def _follow_examples(draft: Draft, inputs: Any) -> tuple[dict[str, int], list[str]]:
    """Give each input that declares no order that of its example. Gives their sizes, and any notes."""
    from workbench.backends.runtime.call import make_call
    from workbench.schedule.primitives.loops import SetAllocationOrder

    if not isinstance(inputs, list | tuple):
        raise refusal(Kind.BAD_ARGUMENT, "The inputs are a list of arrays, as in inputs=[x, y].")
    binding, notes = make_call(draft.state, inputs).binding, []
    for id_, strides in binding.input_strides:
        tensor = draft.state[id_]
        moving = [axis for axis, stride in enumerate(strides) if stride]
        by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
        order = tuple(next(by_stride) if stride else axis for axis, stride in enumerate(strides))
        if tensor.allocation is None and order != tuple(sorted(order)):
            draft.do(SetAllocationOrder(id_, order), f"The example of {tensor.name} lies in this order.")
        elif tensor.allocation and not _lies_as(tensor, order, moving):
            notes.append(
                f"It is tuned for the order that {tensor.name} declares, but its example lies in another, "
                f"which is slower. For that one, use {tensor.name}.set_allocation_order({list(order)})."
            )
    return dict(binding.sizes), notes


def _lies_as(tensor: Tensor, order: Sequence[int], moving: Sequence[int]) -> bool:
    declared = tensor.memory_order
    return [axis for axis in declared if axis in moving] == [axis for axis in order if axis in moving]


def _faults(state: State, sizes: Mapping[str, Number]) -> list[Diagnostic]:
    """Lowering proves each read. The state keeps the result, so a run at these sizes does not pay again."""
    from workbench.analysis.sizes import check_sizes
    from workbench.lower.binding import Binding
    from workbench.lower.pipeline import lower

    try:
        check_sizes(state, sizes)
        binding = Binding.of(state, sizes)
        problems = lower(state, binding).problems
    except Error as error:
        problems = (error.diagnostic,)
    return [problem for problem in problems if problem.kind not in _NOT_OF_THE_SCHEDULE]


def _notes(assumed: Mapping[str, int]) -> tuple[str, ...]:
    if not assumed:
        return ()
    sizes = ", ".join(f"{name} = {size}" for name, size in assumed.items())
    return (f"It is right at any size, and tuned for {sizes}. For others, use f.set_sizes or inputs=.",)
