"""Gives a copy kernel to each update in place that the planned schedule would race with.

>>> f = wb.Fusion()
>>> x = f.input("x", (512, 512))
>>> f.alias_output(wb.permute(x, [1, 0]), x)
>>> [kernel.scheduler for kernel in f.auto_schedule("cuda").kernels]
['transpose', 'copy']
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from workbench.arith.expr import Number
from workbench.autoschedule.report import KernelReport
from workbench.diagnostics import Error, Kind
from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.lower.binding import Binding
from workbench.lower.pipeline import lower
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.in_place import SegmentInplaceUpdate, in_place_hazards


def separate_updates(builder: ScheduleBuilder, sizes: Mapping[str, Number]) -> Iterator[KernelReport]:
    """Take the steps, and report each new kernel."""
    for _ in builder.state.aliases:  # a cut for one update may bring a race to another
        if (output := next(_racing(builder.state, sizes), None)) is None:
            return
        first, name = len(builder.transitions), builder.state[output].name
        place = builder.state.outputs.index(output)
        reason = f"{name} overwrites an input, so a separate kernel writes it after all reads of that input."
        builder.do(SegmentInplaceUpdate(output), reason)
        copy = builder.state[builder.state.outputs[place]]
        yield KernelReport("copy", (copy.name,), {}, {}, range(first, len(builder.transitions)), {})


def _racing(state: State, sizes: Mapping[str, Number]) -> Iterator[TensorId]:
    """A hazard counts even with no race at these sizes, since the schedule must be correct at any size."""
    yield from (hazard.tensors[0] for hazard in in_place_hazards(state))
    with suppress(Error):  # an error in the definition or the sizes, which a run reports
        problems = lower(state, Binding.of(state, sizes)).problems
        yield from (problem.tensors[0] for problem in problems if problem.kind is Kind.IN_PLACE_RACE)
