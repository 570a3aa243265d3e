"""Stencils: a few rows at a time, so that they share what they load and add."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.ir.axes import ParallelType
from workbench.schedule.auto.cpu import pointwise
from workbench.schedule.auto.kernels import Kernel
from workbench.schedule.auto.knobs import Knob, Values, power_of_two
from workbench.schedule.auto.loops import Loops
from workbench.schedule.auto.nest import Nest


def _has_rows(kernel: Kernel) -> bool:
    return len(kernel.order) > 1 and kernel.size(kernel.order[-1:]) >= 32


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    if not _has_rows(kernel):
        return pointwise.knobs(kernel)
    return {"rows": power_of_two(4 if len(kernel.reads) <= 12 else 1, 1, 8)}


def schedule(nest: Nest, values: Values) -> None:
    if not _has_rows(nest.kernel):
        return pointwise.schedule(nest, values)
    *outer, row, column = nest.kernel.order

    def shape(loops: Loops) -> None:
        loops.split(row, values["rows"], "rows", f"{values['rows']} rows share what they load.")
        loops.order([*outer, row, column, "rows"], "They go inside the columns, which become vector lanes.")
        loops.merge([*outer, row], "tasks", "One loop over all the tasks.")
        loops.bind("tasks", ParallelType.BIDX, "The cores share out the tasks.")
        loops.bind("rows", ParallelType.UNROLL, "Written out, the rows can share their sums.")

    nest.spread(shape)
    return nest.inline()
