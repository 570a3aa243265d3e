"""Stencils: a tile to a block, with the producers that are too dear to repeat in shared memory."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.autoschedule.cuda import pointwise
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.recipes.knobs import Knob, Values, power_of_two
from workbench.autoschedule.recipes.loops import Label, Loops
from workbench.autoschedule.recipes.nest import Nest
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.schedule.primitives.loops import SetMemory

_WARP, _THREADS = 32, 256


def _is_tiled(kernel: Kernel) -> bool:
    is_wide = len(kernel.order) > 1 and min(kernel.size([dim]) for dim in kernel.order[-2:]) >= _WARP
    return is_wide or bool(kernel.guests)


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    if not _is_tiled(kernel):
        return pointwise.knobs(kernel)
    if len(kernel.order) == 1:
        return {"threads_x": power_of_two(_THREADS, _WARP, 1024)}
    return {"threads_x": power_of_two(_WARP, _WARP, 64), "rows_per_thread": power_of_two(4, 1, 4)}


def schedule(nest: Nest, values: Values) -> None:
    kernel = nest.kernel
    if not _is_tiled(kernel):
        pointwise.schedule(nest, values)
        return
    row: Label = kernel.order[-2] if len(kernel.order) > 1 else "no row"
    column = kernel.order[-1]
    width, height = values["threads_x"], values.get("rows_per_thread", 1)
    rows_of_threads = max(_THREADS // width, 1)

    def spread_over_threads(loops: Loops) -> None:
        loops.bind("y", ParallelType.TIDY, "Rows of threads share the tile's rows.")
        loops.bind("x", ParallelType.TIDX, "Neighbouring threads touch neighbouring memory.")

    def shape(loops: Loops) -> None:
        loops.split(column, width, "x", f"A tile is {width} elements wide.")
        loops.split(
            row, height, "rows", f"A thread takes {height} rows, which share their neighbours' loads."
        )
        loops.split(row, rows_of_threads, "y", f"A block has {rows_of_threads} rows of threads.")
        loops.order([*kernel.order, "y", "x", "rows"], "The loops over tiles go outside those within one.")
        loops.merge(kernel.order, "tiles", "One loop over all the tiles.")
        loops.bind("tiles", ParallelType.BIDX, "A block takes a tile.")
        spread_over_threads(loops)
        loops.bind("rows", ParallelType.UNROLL, "Unrolled, the rows keep what they share in registers.")

    nest.spread(shape)
    nest.inline()
    for loops in nest.place_guests(1):
        nest.draft.do(
            SetMemory(loops.tensor, Memory.SHARED), "Each thread reads what its neighbours computed."
        )
        loops.split(column, width, "x", "The tile's threads cover the halo in a further turn.")
        loops.split(row, rows_of_threads, "y", "So do its rows of threads.")
        loops.order([*kernel.order[:-1], "y", column, "x"], "It lies in shared memory row by row.")
        spread_over_threads(loops)
        loops.parallelize()
