"""Kernels with no reduction: one flat loop in the order of memory, dealt out to threads."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.arith.expr import ONE
from workbench.autoschedule.cuda.vectors import (
    add_copies,
    describe_factor,
    find_vectors,
    place_staged,
    vector_factor,
    vectorize,
    width_knob,
)
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.recipes.knobs import Knob, Values, power_of_two
from workbench.autoschedule.recipes.loops import Loops
from workbench.autoschedule.recipes.nest import Nest
from workbench.ir.domain import ParallelType

FULL_GPU = 1 << 18  # threads


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    width, points = width_knob(kernel, find_vectors(kernel, kernel.order)), kernel.size(kernel.order)
    return {
        "vector": width,
        "threads": power_of_two(min(points / width.default, 256), 32, 1024),
        "unroll": power_of_two(min(points // FULL_GPU, 4) // width.default, 1, 8),
    }


def schedule(nest: Nest, values: Values) -> None:
    kernel, vectors = nest.kernel, find_vectors(nest.kernel, nest.kernel.order)
    factor = vector_factor(kernel, vectors, values["vector"])
    copies = add_copies(nest, vectors, factor)
    run = vectors.run if factor != ONE else kernel.order
    outer = kernel.order[: len(kernel.order) - len(run)]

    def shape(loops: Loops) -> None:
        loops.group("The loops follow the order in memory.", rows=outer, elements=run)
        loops.split("elements", factor, "vector", describe_factor(factor, values["vector"]))
        loops.merge(
            ["rows", "elements"], "elements", "One loop over all, so that short rows leave no thread idle."
        )
        loops.split("elements", values["threads"], "threads", f"A block has {values['threads']} threads.")
        loops.split("elements", values["unroll"], "turns", "A thread has several loads in flight at once.")
        loops.bind("elements", ParallelType.BIDX, "The blocks share out the rest.")
        loops.bind("turns", ParallelType.UNROLL, "Unrolled, the loads need not wait for each other.")
        loops.bind("threads", ParallelType.TIDX, "Neighbouring threads touch neighbouring memory.")

    nest.spread(shape)
    vectorize(nest, copies.in_step)
    nest.inline()
    place_staged(nest, copies)
