"""The last resort, on any target: a thread for each element, which runs through any terms alone."""

from __future__ import annotations

from workbench.autoschedule.recipes.knobs import Recipe, Values, power_of_two
from workbench.autoschedule.recipes.loops import Loops
from workbench.autoschedule.recipes.nest import Nest
from workbench.ir.domain import ParallelType


def _schedule(nest: Nest, values: Values) -> None:
    def shape(loops: Loops) -> None:
        loops.group("The results go outside any terms.", results=nest.kernel.kept)
        loops.split("results", values["threads"], "threads", f"A block has {values['threads']} threads.")
        loops.bind("results", ParallelType.BIDX, "The blocks share out the results.")
        loops.bind("threads", ParallelType.TIDX, "A thread computes one result.")

    nest.spread(shape)
    nest.inline()


PLAIN = Recipe(lambda kernel: {"threads": power_of_two(128, 32, 1024)}, _schedule)
