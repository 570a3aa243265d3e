"""Recipes for pointwise ops and for stencils."""

from workbench.arith.expr import ONE
from workbench.autoschedule.cuda import vectors
from workbench.autoschedule.nest import Label, Loops, Nest
from workbench.autoschedule.report import power_of_two
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.device import H100
from workbench.schedule.primitives.loops import SetMemory

_THREADS = 256  # in a block


def pointwise(nest: Nest) -> None:
    """Merge all loops in the order of memory, and deal the result out to blocks, threads and vectors.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (1024, 1024))
    >>> y = f.output(wb.exp(x, name="y"))
    >>> _ = f.auto_schedule("cuda")
    >>> y
    y[iblockIdx.x11{1024}, ithreadIdx.x12{256}, iV10{4}]
    """
    kernel, found = nest.kernel, vectors.find_vectors(nest.kernel, nest.kernel.order)
    width = vectors.tune_width(nest, found)
    points, usual_width = kernel.size(kernel.order), nest.knobs["vector"].default
    threads, unroll = nest.tune(
        threads=power_of_two(min(points / usual_width, _THREADS), H100.warp, H100.max_threads),
        unroll=power_of_two(min(points // H100.resident_threads, 4) // usual_width, 1, 8),
    )
    factor = vectors.vector_factor(kernel, found, width)
    copies, staged = vectors.add_copies(nest, found, factor)
    run = found.run if factor != ONE else kernel.order
    outer = kernel.order[: len(kernel.order) - len(run)]
    for loops in nest.references():
        loops.group("The loops are reordered to follow the memory order.", rows=outer, elements=run)
        loops.split("elements", factor, "vector", vectors.describe_factor(factor, width))
        reason = "The axes are merged into one loop, so that short rows do not leave threads idle."
        loops.merge(["rows", "elements"], "elements", reason)
        loops.split("elements", threads, "threads", f"Each block has {threads} threads.")
        reason = "Each thread handles several elements, so that it has several loads in flight at once."
        loops.split("elements", unroll, "turns", reason)
        loops.bind("elements", ParallelType.BIDX, "The outermost loop is distributed over the blocks.")
        reason = "Unrolling lets a thread issue its loads without waiting for the earlier ones."
        loops.bind("turns", ParallelType.UNROLL, reason)
        reason = "Adjacent threads access adjacent addresses, so the accesses are coalesced."
        loops.bind("threads", ParallelType.TIDX, reason)
    vectors.vectorize_and_inline(nest, copies, staged)


def stencil(nest: Nest) -> None:
    """Give a block a tile, and a thread a few rows of it. Expensive producers go to shared memory.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (1025, 1025))
    >>> y = f.output(wb.compute((1024, 1024), lambda i, j: x[i, j] + x[i + 1, j + 1], name="y"))
    >>> _ = f.auto_schedule("cuda")
    >>> y
    y[iblockIdx.x10{1024}, ithreadIdx.y9{8}, ithreadIdx.x5{32}, iUR7{4}]
    """
    kernel, has_rows = nest.kernel, len(nest.kernel.order) > 1
    if not (kernel.attached or (has_rows and min(kernel.size([x]) for x in kernel.order[-2:]) >= H100.warp)):
        pointwise(nest)
        return
    if has_rows:
        widths, heights = power_of_two(H100.warp, H100.warp, 2 * H100.warp), power_of_two(4, 1, 4)
        width, height = nest.tune(threads_x=widths, rows_per_thread=heights)
    else:
        [width], height = nest.tune(threads_x=power_of_two(_THREADS, H100.warp, H100.max_threads)), 1
    row: Label = kernel.order[-2] if has_rows else "no row"
    column, threads_y = kernel.order[-1], max(_THREADS // width, 1)
    for loops in nest.references():
        loops.split(column, width, "x", f"Each tile is {width} elements wide.")
        reason = f"Each thread computes {height} adjacent rows, which share some of their loads."
        loops.split(row, height, "rows", reason)
        loops.split(row, threads_y, "y", f"Each block has {threads_y} threads along TIDy.")
        loops.gather_tiles(kernel.order, ["y", "x", "rows"])
        bind_tile(loops)
        reason = "Unrolling keeps the values that the rows share in registers."
        loops.bind("rows", ParallelType.UNROLL, reason)
    nest.inline()
    for loops in nest.attach_producers():
        reason = (
            "The tile goes in shared memory, because each thread reads elements that other threads computed."
        )
        nest.builder.do(SetMemory(loops.tensor, Memory.SHARED), reason)
        reason = (
            "The halo makes the producer's tile wider than the block, "
            "so some threads take an extra iteration."
        )
        loops.split(column, width, "x", reason)
        reason = (
            "The rows of the producer's tile, with their halo, are divided among the threads in the same way."
        )
        loops.split(row, threads_y, "y", reason)
        reason = "This loop order makes the tile row-major in shared memory."
        loops.order([*kernel.order[:-1], "y", column, "x"], reason)
        bind_tile(loops)
        loops.parallelize()


def bind_tile(loops: Loops) -> None:
    """Bind the loops "tiles", "y" and "x" to the blocks and their threads."""
    loops.bind("tiles", ParallelType.BIDX, "Each block computes one tile.")
    loops.bind("y", ParallelType.TIDY, "The rows of the tile are distributed over TIDy.")
    reason = "Adjacent threads access adjacent addresses, so the accesses are coalesced."
    loops.bind("x", ParallelType.TIDX, reason)
