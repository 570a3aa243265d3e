"""The way into the autoscheduler: it plans a schedule, and adds it to the history as a new branch."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.analysis.sharding import is_distributed
from workbench.autoschedule.cost import SizeHints
from workbench.autoschedule.in_place import separate_updates
from workbench.autoschedule.kernel import rearranged
from workbench.autoschedule.planner import TARGETS, plan
from workbench.autoschedule.report import AutoSchedule, Knobs, check_knobs
from workbench.autoschedule.unschedule import unscheduled
from workbench.backends.runners import resolve_backend
from workbench.backends.runtime.call import make_call
from workbench.diagnostics import Kind, one_of, refusal, shown
from workbench.ir.history import History
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.policies.allocation_order import InferAllocationOrder
from workbench.schedule.primitives.loops import ClearSchedule, SetAllocationOrder


def auto_schedule(
    history: History,
    target: str | None,
    inputs: Sequence[Any] | None,
    knobs: Knobs | None,
    is_trial: bool = False,
) -> AutoSchedule:
    """Go back to the definition, and schedule it on a new branch. `Fusion.auto_schedule` has the arguments.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.exp(f.input("x", (1 << 20,))))
    >>> [kernel.scheduler for kernel in f.auto_schedule("cuda").kernels]
    ['pointwise']
    """
    target = resolve_backend("auto") if target is None else target
    target = one_of(target, TARGETS, "target", Kind.UNKNOWN_TARGET)
    given = _knobs(knobs)
    base, builder = unscheduled(history)
    sizes, notes = ({}, []) if inputs is None else _follow_examples(builder, inputs)
    if is_distributed(history.state):
        notes.append(
            "The automatic schedule is for a single device, so it removes the device meshes and the "
            f"sharding. f.goto({history.current.id}) restores them."
        )
        if not is_trial:  # a script, f.tune and the command line do not print the report
            logging.getLogger("workbench").warning(notes[-1])
    reason = "Each output gets the memory order of the inputs that it is computed from."
    builder.do(InferAllocationOrder(), reason)
    hints = SizeHints(builder.state, sizes)
    if guess := ", ".join(f"{name} = {size}" for name, size in hints.assumed.items()):
        notes += [
            f"The schedule is correct at any size, but is tuned for {guess}. To tune it for other sizes, "
            "call f.set_sizes first or pass inputs=."
        ]
    builder, kernels = plan(builder, target, hints, given)
    kernels += separate_updates(builder, hints.trial)
    check_knobs(given, kernels)
    if not builder.transitions:
        builder.do(ClearSchedule(), "Every output is also an input, so there is nothing to compute.")

    before, first = history.current.id, len(history.nodes)
    history.goto(base)
    history.extend(builder.transitions[:-1])
    numbered = (replace(k, steps=range(first + k.steps.start, first + k.steps.stop)) for k in kernels)
    steps = range(first, first + len(builder.transitions))
    report = AutoSchedule(target, tuple(numbered), steps, before, tuple(notes))
    history.append(builder.transitions[-1], replaces=before, report=repr(report), target=target)
    return report


def schedule_target(history: History) -> str | None:
    """What the present schedule is for: the target of the automatic one that it comes from, if it does.

    One by hand is for "cuda" if it has threads. With none, it is for no target in particular.
    """
    automatic = next((node.target for node in reversed(history.path()) if node.target), None)
    axes = (axis for tensor in history.state.live for axis in tensor.domain(tensor.loop))
    return automatic or (
        "cuda" if any(x.parallel.is_launch and not x.parallel.is_block for x in axes) else None
    )


def _knobs(knobs: Any) -> Knobs:
    if knobs is None or isinstance(knobs, Mapping):
        return knobs or {}
    if not isinstance(knobs, list | tuple) or not all(isinstance(item, Mapping) for item in knobs):
        message = 'knobs must be a dict, as in {"threads": 128}, or a list with one dict for each kernel'
        raise refusal(Kind.BAD_KNOB, f"{message}, not {shown(knobs)}.")
    return knobs


def _follow_examples(builder: ScheduleBuilder, inputs: Any) -> tuple[dict[str, int], list[str]]:
    """Give each input that declares no order that of its example. Returns their sizes, and any notes."""
    if not isinstance(inputs, list | tuple):
        raise refusal(Kind.BAD_ARGUMENT, "inputs must be a list of arrays, as in inputs=[x, y].")
    binding, notes = make_call(builder.state, inputs).binding, []
    for id_, strides in binding.input_strides:
        tensor = builder.state[id_]
        moving = [axis for axis, stride in enumerate(strides) if stride]
        by_stride = sorted(moving, key=lambda axis: -strides[axis])
        order = rearranged(range(len(strides)), by_stride)
        if tensor.allocation is None and order != tuple(sorted(order)):
            reason = f"The example array for {tensor.name} has this memory order."
            builder.do(SetAllocationOrder(id_, order), reason)
        elif tensor.allocation and [axis for axis in tensor.memory_order if axis in moving] != by_stride:
            notes.append(
                f"The schedule is tuned for the memory order that {tensor.name} declares, but the example "
                "array has a different one and will run more slowly. To tune for the example, call "
                f"f[{tensor.name!r}].set_allocation_order({list(order)}) first."
            )
    return dict(binding.sizes), notes
