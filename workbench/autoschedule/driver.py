"""The way into the autoscheduler: it plans a schedule, and adds it to the history as a new branch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.analysis.sizes import check_sizes
from workbench.arith.expr import Number
from workbench.autoschedule.planner import TARGETS, Planner, check_knobs
from workbench.autoschedule.report import AutoSchedule
from workbench.autoschedule.size_hints import Hints
from workbench.autoschedule.unschedule import unscheduled
from workbench.backends.runners import resolve_backend
from workbench.backends.runtime.call import make_call
from workbench.diagnostics import Diagnostic, Error, Kind, one_of, refusal, shown
from workbench.ir.history import History
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.lower.binding import Binding
from workbench.lower.pipeline import lower
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.policies.allocation_order import InferAllocationOrder
from workbench.schedule.primitives.loops import ClearSchedule, SetAllocationOrder

Knobs = Mapping[str, int] | Sequence[Mapping[str, int]]
# These are faults of the definition or the sizes, which no schedule mends.
_NOT_OF_THE_SCHEDULE = (Kind.OUT_OF_BOUNDS, Kind.SHAPE_MISMATCH, Kind.UNKNOWN_SIZE, Kind.NAME_TAKEN)


def auto_schedule(
    history: History, target: str | None, inputs: Sequence[Any] | None, knobs: Knobs | None
) -> AutoSchedule:
    """Go back to the definition, and schedule it on a new branch. `Fusion.auto_schedule` has the arguments.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.exp(f.input("x", (1 << 20,))))
    >>> [kernel.scheduler for kernel in f.auto_schedule("cuda").kernels]
    ['pointwise']
    """
    target = (
        resolve_backend("auto") if target is None else one_of(target, TARGETS, "target", Kind.UNKNOWN_TARGET)
    )
    given = _knobs(knobs)
    base, draft = unscheduled(history)
    sizes, notes = ({}, []) if inputs is None else _follow_examples(draft, inputs)
    draft.do(InferAllocationOrder(), "Each output lies in memory as the inputs that it follows do.")
    hints = Hints(draft.state, sizes)
    draft, kernels = Planner(draft, target, hints, lambda state: _faults(state, hints.trial)).plan(given)
    check_knobs(given, kernels)
    if not draft.transitions:
        draft.do(ClearSchedule(), "The outputs are inputs, so there is nothing to compute.")

    before, first = history.current.id, len(history.nodes)
    history.goto(base)
    history.extend(draft.transitions[:-1])
    numbered = (replace(k, steps=range(first + k.steps.start, first + k.steps.stop)) for k in kernels)
    steps = range(first, first + len(draft.transitions))
    report = AutoSchedule(target, tuple(numbered), steps, before, (*notes, *_notes(hints.assumed)))
    history.append(draft.transitions[-1], replaces=before, report=repr(report))
    return report


def _knobs(knobs: Any) -> Knobs:
    if knobs is None or isinstance(knobs, Mapping):
        return knobs or {}
    if not isinstance(knobs, list | tuple) or not all(isinstance(item, Mapping) for item in knobs):
        message = (
            f'The knobs are a dict, as in {{"threads": 128}}, or one for each kernel; not {shown(knobs)}.'
        )
        raise refusal(Kind.BAD_KNOB, message)
    return knobs


def _follow_examples(draft: ScheduleBuilder, inputs: Any) -> tuple[dict[str, int], list[str]]:
    """Give each input that declares no order that of its example. Gives their sizes, and any notes."""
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
