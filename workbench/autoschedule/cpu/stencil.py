"""Stencils: a few rows at a time, which share loads, or tiles that compute dear producers once."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from workbench.autoschedule.cpu import pointwise
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.recipes.knobs import Knob, Values, power_of_two
from workbench.autoschedule.recipes.loops import Label, Loops
from workbench.autoschedule.recipes.nest import Nest
from workbench.ir.domain import ParallelType

_HEIGHT = 32
_TILE_BYTES = 80_000  # of all the producers; rounded up and with halos, they still fit the second cache
_FEW_READS = 12  # with more, several rows would not fit in the registers


def _has_rows(kernel: Kernel) -> bool:
    return len(kernel.order) > 1 and kernel.size(kernel.order[-1:]) >= 32


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    if kernel.guests:
        column_bytes = sum(kernel.state[guest].dtype.itemsize for guest in kernel.guests) * _HEIGHT
        width = power_of_two(min(kernel.size(kernel.order[-1:]), _TILE_BYTES / column_bytes), 32, 4096)
        return (
            {"width": width, "height": power_of_two(_HEIGHT, 8, 128)}
            if kernel.order[1:]
            else {"width": width}
        )
    if not _has_rows(kernel):
        return pointwise.knobs(kernel)
    return {"rows": power_of_two(4 if len(kernel.reads) <= _FEW_READS else 1, 1, 8)}


def schedule(nest: Nest, values: Values) -> None:
    if "task" in values:
        pointwise.schedule(nest, values)
        return
    nest.spread(partial(_in_tiles if nest.kernel.guests else _in_rows, nest.kernel, values))
    nest.inline()
    nest.place_guests(1)


def _in_rows(kernel: Kernel, values: Values, loops: Loops) -> None:
    *outer, row, column = kernel.order
    loops.split(row, values["rows"], "rows", f"{values['rows']} rows share what they load.")
    loops.order([*outer, row, column, "rows"], "They go inside the columns, which become vector lanes.")
    loops.merge([*outer, row], "tasks", "One loop over all the tasks.")
    loops.bind("tasks", ParallelType.BIDX, "The cores share out the tasks.")
    loops.bind("rows", ParallelType.UNROLL, "Written out, the rows can share their sums.")


def _in_tiles(kernel: Kernel, values: Values, loops: Loops) -> None:
    dims: list[Label] = ["no row", *kernel.order]
    row, column = dims[-2:]
    width, height = values["width"], values.get("height", 1)
    loops.split(column, width, "across", f"A tile is {width} elements wide, so that it stays in the cache.")
    loops.split(row, height, "down", f"It is {height} rows high, so that little of it is halo.")
    loops.order([*kernel.order, "down", "across"], "The loops over tiles go outside those within one.")
    loops.merge(kernel.order, "tiles", "One loop over all the tiles.")
    loops.bind("tiles", ParallelType.BIDX, "The cores share out the tiles.")
