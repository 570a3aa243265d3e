"""Schedules for an update, a scatter, a scan or a sort, each of which is a kernel of its own.

The rows run in parallel, and the steps of an update stay in order. On a GPU, a block works on each row of a
scan or a sort, if the row has a constant length that fits in shared memory:

>>> f = wb.Fusion()
>>> y = f.output(wb.cumsum(f.input("x", (64, 1000)), 1, name="y"))
>>> _ = f.auto_schedule("cuda")
>>> y
y[iblockIdx.x2{64}, iS4{8}, ithreadIdx.x5{128}]
"""

from collections.abc import Iterator

from workbench.arith.expr import as_int
from workbench.autoschedule.nest import Loops, Nest
from workbench.autoschedule.report import power_of_two
from workbench.ir.domain import ParallelType
from workbench.lower.device import H100

_LONGEST_ROW = 2048  # of float64 keys and their positions, in 32 KiB


def _rows(nest: Nest) -> Iterator[Loops]:
    """The loops of each result of the op, with one loop over all its rows, and the rest as they were."""
    for tensor in nest.kernel.tensors:
        loops = Loops(nest.builder, tensor.id, tensor.loop)
        free = [axis for axis in tensor.visible if axis not in tensor.constrained]
        reason = "The rows are independent of each other, so their axes go outermost."
        loops.group(reason, rows=[x for x in free if not tensor.axes[x].is_broadcast])
        yield loops
        loops.parallelize()


def on_cpu(nest: Nest) -> None:
    for loops in _rows(nest):
        loops.bind("rows", ParallelType.BIDX, "The rows are distributed over the CPU cores.")


def on_gpu(nest: Nest) -> None:
    [threads] = nest.tune(threads=power_of_two(128, H100.warp, H100.max_threads))
    first = nest.kernel.tensors[0]
    along = [first.root[first.logical.index(axis)] for axis in first.constrained]
    length = None if first.op and first.op.update else as_int(first.axes[along[0]].extent)
    for tensor, loops in zip(nest.kernel.tensors, _rows(nest), strict=True):
        if length and H100.warp <= length <= _LONGEST_ROW:
            loops.split(
                tensor.constrained[0], threads, "threads", f"{threads} threads cooperate on each row."
            )
        else:
            loops.split("rows", threads, "threads", "Each thread processes one row serially.")
        loops.bind("rows", ParallelType.BIDX, "The rows are distributed over the blocks.")
        loops.bind("threads", ParallelType.TIDX, f"Each block has {threads} threads.")
