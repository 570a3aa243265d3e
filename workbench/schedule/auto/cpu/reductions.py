"""Reductions and normalisations. Threads become vector lanes, which run along memory."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.ir.axes import ParallelType
from workbench.schedule.auto.kernels import Kernel
from workbench.schedule.auto.knobs import Knob, Values, power_of_two
from workbench.schedule.auto.loops import Loops
from workbench.schedule.auto.nest import Nest

_ENOUGH_TASKS = 32
_SMALLEST_TASK = 1 << 16  # elements, for a further task to pay


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    terms, results = kernel.size(kernel.reduced), kernel.size(kernel.kept)
    if kernel.reduces_innermost:
        lanes, tasks = power_of_two(min(terms / 2, 32), 1, 128), results
    else:
        lanes = power_of_two(min(results, 64 if kernel.broadcast_back else 1024), 1, 1024)
        tasks = -(-results // lanes.default)
    if kernel.broadcast_back:
        return {"lanes": lanes}
    bands = min(_ENOUGH_TASKS // tasks, terms * results // tasks // _SMALLEST_TASK)
    return {"lanes": lanes, "tasks_per_result": power_of_two(bands, 1, 256)}


def schedule(nest: Nest, values: Values) -> None:
    kernel, lanes, bands = nest.kernel, values["lanes"], values.get("tasks_per_result", 1)
    along = "terms" if kernel.reduces_innermost else "results"
    order = (
        ["results", "bands", "terms", "lanes"] if along == "terms" else ["results", "lanes", "bands", "terms"]
    )

    def shape(loops: Loops) -> None:
        loops.group(
            "The results go outside, and the terms of each inside.", results=kernel.kept, terms=kernel.reduced
        )
        loops.split(along, lanes, "lanes", f"{lanes} neighbouring {along} are worked on side by side.")
        reason = f"The results are too few for the cores, so {bands} tasks share the terms of each."
        loops.split("terms", bands, "bands", reason, inner=False)
        loops.order(order, "Each lane keeps its partial result while it runs through its terms.")
        loops.bind("results", ParallelType.BIDX, "The cores share out the results.")
        loops.bind(
            "bands", ParallelType.BIDY, "Each task leaves a partial result, and a last pass combines them."
        )
        loops.bind("lanes", ParallelType.TIDX, "On a CPU, threads become vector lanes.")

    nest.spread(shape)
    if kernel.broadcast_back:
        nest.inline("What is needed again after a reduction is kept for one row, which stays in the cache.")
    else:
        nest.inline()
