"""Kernels with no reduction: rows that are contiguous in every operand, a few to a task."""

from __future__ import annotations

import math
from collections.abc import Mapping

from workbench.autoschedule.alignment import multiples
from workbench.autoschedule.kernels import Kernel, common_run
from workbench.autoschedule.recipes.knobs import Knob, Values, power_of_two
from workbench.autoschedule.recipes.loops import Loops
from workbench.autoschedule.recipes.nest import Nest
from workbench.autoschedule.segmenter.iteration_space import Dim
from workbench.ir.domain import ParallelType

_SHORTEST_PIECE, _MOST_PIECES = 8, 8


def contiguous_run(kernel: Kernel, loop: tuple[Dim, ...]) -> tuple[Dim, ...]:
    """The end of `loop` that can be merged with no division in any index."""
    run = loop
    for access in kernel.accesses if loop else ():
        if loop[-1] not in access.depends:
            run = kernel.run(run, set(run) - access.depends)
        else:
            run = (common_run(run, access.order) if access.dims is not None else ()) or loop[-1:]
    return run


def _piece(kernel: Kernel, run: tuple[Dim, ...]) -> int | None:
    """The length of the few stretches of a row within which no read starts or ends, if there are such."""
    length = kernel.size(run)
    edges = [multiples(kernel, x, run[-1]) or [] for x in kernel.reads if x.dims is None and len(run) == 1]
    piece = math.gcd(length, *(kernel.value(size) for found in edges for size in found))
    return piece if _SHORTEST_PIECE <= piece < length <= piece * _MOST_PIECES else None


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    return {"task": power_of_two(16384, 1024, 1 << 18)}


def schedule(nest: Nest, values: Values) -> None:
    kernel, task = nest.kernel, values["task"]
    run = contiguous_run(kernel, kernel.order)
    outer, length = kernel.order[: len(kernel.order) - len(run)], kernel.size(run)

    def shape(loops: Loops) -> None:
        loops.group("The loops follow the order in memory.", rows=outer, neighbours=run)
        if length > task or not outer:
            loops.split("neighbours", task, "run", f"A task takes {task:,} neighbours, in vector lanes.")
            loops.merge(["rows", "neighbours"], "rows", "One loop over all the tasks.")
        else:
            band = 1 << (task // length).bit_length() - 1
            loops.split("rows", band, "band", f"A task takes up to {task:,} elements, in whole rows.")
            if piece := _piece(kernel, run):
                loops.split(
                    "neighbours", piece, "piece", f"Each {piece} neighbours come from one part of a cat."
                )
        loops.bind("rows", ParallelType.BIDX, "The cores share out the tasks.")

    nest.spread(shape)
    nest.inline()
