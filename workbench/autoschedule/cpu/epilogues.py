"""A normalisation whose rows are then sliced, rotated or reshaped, while each is still in the cache."""

from workbench.autoschedule.cpu.reductions import reduction
from workbench.autoschedule.kernel import EpilogueKind
from workbench.autoschedule.nest import Nest
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.schedule.primitives.loops import SetMemory


def normalisation(host: Nest) -> None:
    """Normalise a task's rows, and let the same task go on to the epilogues that read them."""
    reduction(host)
    rows, lanes = host.values.get("rows", 1), host.values.get("lanes", 1)
    for epilogue in host.kernel.epilogues_of(EpilogueKind.ROWS):
        nest = Nest(host.builder, epilogue.kernel, {})
        for id_ in (id_ for id_ in epilogue.sources if nest.builder.state[id_].memory is not Memory.SHARED):
            nest.builder.do(SetMemory(id_, Memory.SHARED), "The task reads the row in another order.")
        within = [dim for dim in epilogue.kernel.order if dim not in epilogue.rows]
        for loops in nest.references():
            loops.group("A task takes the rows that it has normalised.", results=epilogue.rows)
            loops.split("results", rows, "rows", f"It has {rows} of them.")
            loops.split(within[-1], lanes, "lanes", f"{lanes} neighbours are computed side by side.")
            loops.order(["results", "rows", *within, "lanes"], "The inner loops follow memory.")
            loops.bind("lanes", ParallelType.TIDX, "On a CPU, threads become vector lanes.")
            loops.bind("results", ParallelType.BIDX, "The cores share out the rows.")
        nest.inline()
