"""Recipes for kernels with no reduction: pointwise ops, stencils and transposes."""

import math

from workbench.autoschedule.kernel import Kernel, common_run, inner_run
from workbench.autoschedule.nest import Nest
from workbench.autoschedule.patterns import Run, crossing
from workbench.autoschedule.report import Knob, power_of_two
from workbench.autoschedule.tiles import add_tiles, cut_into_tiles, in_both_orders
from workbench.ir.domain import ParallelType

ENOUGH_TASKS = 16  # to keep the cores busy
_SHORTEST_PIECE, _MOST_PIECES = 8, 8
_TILE_HEIGHT = 32
_TILE_BYTES = 80_000  # of all the producers; rounded up and with halos, they still fit the second cache
_FEW_READS = 12  # with more, several rows would not fit in the registers


def contiguous_run(kernel: Kernel, loop: Run) -> Run:
    """The end of `loop` that can be merged with no division in any index."""
    run = loop
    for access in kernel.accesses if loop else ():
        if loop[-1] not in access.depends:
            run = inner_run(run, set(run) - access.depends)
        else:
            run = (common_run(run, access.order) if access.dims is not None else ()) or loop[-1:]
    return run


def _piece(kernel: Kernel, run: Run) -> int | None:
    """The length of the few stretches of a row within which no read starts or ends, if there are such."""
    length = kernel.size(run)
    edges = [kernel.alignment(x, run[-1]) for x in kernel.reads if x.dims is None and len(run) == 1]
    piece = math.gcd(length, *(kernel.hints.value(size) for found in edges for size in found))
    return piece if _SHORTEST_PIECE <= piece < length <= piece * _MOST_PIECES else None


def _are_channels(kernel: Kernel, run: Run) -> bool:
    """Whether the run is so short that a vector also spans the axis around it, as with an image's colours.

    If a read shifts along that axis, as a pad does, it keeps a loop of its own, so that no index divides.
    """
    around = kernel.order[: -len(run)]
    is_shifted = any(read.dims is None and not read.is_indirect for read in kernel.reads)
    return is_shifted and len(around) > 1 and kernel.size(run) < _SHORTEST_PIECE <= kernel.size(around[-1:])


def pointwise(nest: Nest) -> None:
    """Give each task a run of neighbours in memory, or a few whole rows if the rows are short.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (1024, 1024))
    >>> y = f.output(wb.exp(x, name="y"))
    >>> _ = f.auto_schedule("cpu")
    >>> y
    y[iblockIdx.x5{64}, iS6{16384}]
    """
    kernel = nest.kernel
    [task] = nest.tune(task=power_of_two(16384, 1024, 1 << 18))
    run = contiguous_run(kernel, kernel.order)
    outer, length = kernel.order[: len(kernel.order) - len(run)], kernel.size(run)
    pixels = outer[-1:] if _are_channels(kernel, run) and kernel.size(outer[-1:]) * length <= task else ()
    outer, length = outer[: len(outer) - len(pixels)], length * kernel.size(pixels)
    for loops in nest.references():
        reason = "The loops are reordered to follow the memory order."
        loops.group(reason, rows=outer, pixels=pixels, neighbours=run)
        if length > task or not outer:
            reason = f"Each task handles {task:,} contiguous elements, in SIMD lanes."
            loops.split("neighbours", task, "run", reason)
            reason = "The outer loops are merged into one loop over parallel tasks."
            loops.merge(["rows", "neighbours"], "rows", reason)
        else:
            band = 1 << (task // length).bit_length() - 1
            reason = f"Each task handles whole rows, up to {task:,} elements in all."
            loops.split("rows", band, "band", reason)
            if piece := _piece(kernel, run):
                reason = f"Each group of {piece} elements falls within one piece of a cat or a pad."
                loops.split("neighbours", piece, "piece", reason)
        loops.bind("rows", ParallelType.BIDX, "The tasks are distributed over the CPU cores.")
    nest.inline()


def stencil(nest: Nest) -> None:
    """Compute a few rows at a time, so that they share their loads. Expensive producers call for tiles.

    >>> f = wb.Fusion()
    >>> x = f.input("x", (1025, 1025))
    >>> y = f.output(wb.compute((1024, 1024), lambda i, j: x[i, j] + x[i + 1, j + 1], name="y"))
    >>> _ = f.auto_schedule("cpu")
    >>> y
    y[iblockIdx.x4{256}, iS3{1024}, iUR5{4}]
    """
    if nest.kernel.attached:
        _stencil_in_tiles(nest)
    elif len(nest.kernel.order) > 1 and nest.kernel.size(nest.kernel.order[-1:]) >= 32:
        _stencil_in_rows(nest)
    else:
        pointwise(nest)


def _stencil_in_rows(nest: Nest) -> None:
    [rows] = nest.tune(rows=power_of_two(4 if len(nest.kernel.reads) <= _FEW_READS else 1, 1, 8))
    *outer, row, column = nest.kernel.order
    for loops in nest.references():
        loops.split(row, rows, "rows", f"{rows} rows are computed together, so that they share their loads.")
        reason = "The loop over a group's rows goes inside the column loop, which runs in SIMD lanes."
        loops.order([*outer, row, column, "rows"], reason)
        loops.merge([*outer, row], "tasks", "The outer loops are merged into one loop over parallel tasks.")
        loops.bind("tasks", ParallelType.BIDX, "The tasks are distributed over the CPU cores.")
        reason = "Unrolling lets the rows share common loads and subexpressions."
        loops.bind("rows", ParallelType.UNROLL, reason)
    nest.inline()


def _stencil_in_tiles(nest: Nest) -> None:
    kernel, (*outer, column) = nest.kernel, nest.kernel.order
    column_bytes = sum(kernel.state[id_].dtype.itemsize for id_ in kernel.attached) * _TILE_HEIGHT
    [width] = nest.tune(width=power_of_two(min(kernel.size([column]), _TILE_BYTES / column_bytes), 32, 4096))
    [height] = nest.tune(height=power_of_two(_TILE_HEIGHT, 8, 128)) if outer else [1]
    for loops in nest.references():
        reason = f"Each tile is {width} elements wide, so that it fits in the cache."
        loops.split(column, width, "across", reason)
        for row in outer[-1:]:
            reason = f"Each tile is {height} rows high, so that its halo is a small part of it."
            loops.split(row, height, "down", reason)
        loops.gather_tiles(kernel.order, ["down", "across"])
        loops.bind("tiles", ParallelType.BIDX, "The tiles are distributed over the CPU cores.")
    nest.inline()
    nest.attach_producers()


def transpose(nest: Nest) -> None:
    """Let the two orders meet in a tile that stays in the cache. Each tensor runs along its own memory.

    >>> f = wb.Fusion()
    >>> a = f.input("a", (512, 512))
    >>> b = f.input("b", (512, 512))
    >>> y = f.output(wb.add(a, wb.transpose(b), name="y"))
    >>> _ = f.auto_schedule("cpu")
    >>> y
    y[iblockIdx.x12{16}, iS11{64}, iS9{256}]
    """
    crossed = crossing(nest.kernel)
    assert crossed
    if crossed.is_narrow:  # the few rows that are open at once stay in the cache
        pointwise(nest)
        return
    height, width, is_buffered = nest.tune(
        height=power_of_two(min(crossed.height, 64), 8, 512),
        width=power_of_two(min(crossed.width, 256), 8, 512),
        buffered=Knob(1, (0, 1)),
    )
    transposed = add_tiles(nest, crossed.others)[1] if is_buffered else []
    for loops, slow, fast in in_both_orders(nest, crossed, transposed):
        cut_into_tiles(loops, height, width)
        reason = "The innermost loop follows the axis that is contiguous in this tensor."
        loops.order(["tiles", slow, fast], reason)
        loops.bind("tiles", ParallelType.BIDX, "The tiles are distributed over the CPU cores.")
    nest.inline(
        "After inlining, a task holds one tile of each transposed tensor and one element of the others."
    )
