"""A normalisation whose rows are then sliced, rotated or reshaped, while each is still in the cache."""

from workbench.autoschedule.cpu.reductions import reduction
from workbench.autoschedule.kernel import EpilogueKind
from workbench.autoschedule.nest import Nest
from workbench.diagnostics import plural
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
            reason = "The epilogue reads the row in a different order, so the row goes in shared memory."
            nest.builder.do(SetMemory(id_, Memory.SHARED), reason)
        within = [dim for dim in epilogue.kernel.order if dim not in epilogue.rows]
        for loops in nest.references():
            loops.group(
                "The row axes go outermost, so that each task continues with the rows that it normalised.",
                results=epilogue.rows,
            )
            loops.split("results", rows, "rows", f"Each task handles {plural(rows, 'row')}.")
            reason = f"{lanes} adjacent elements are computed at once, in SIMD lanes."
            loops.split(within[-1], lanes, "lanes", reason)
            loops.order(["results", "rows", *within, "lanes"], "The inner loops follow the memory order.")
            loops.bind("lanes", ParallelType.TIDX, "On a CPU, the TIDx loop runs in SIMD lanes.")
            loops.bind("results", ParallelType.BIDX, "The rows are distributed over the CPU cores.")
        nest.inline()
