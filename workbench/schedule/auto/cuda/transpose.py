"""Two orders in memory, which meet in a tile of shared memory."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial

from workbench.ir.axes import ParallelType
from workbench.ir.tensors import Memory
from workbench.schedule.auto.cuda.register_transpose import SIDE, can_turn_in_registers, turn_in_registers
from workbench.schedule.auto.kernels import Kernel
from workbench.schedule.auto.knobs import Knob, Values, among
from workbench.schedule.auto.loops import Loops
from workbench.schedule.auto.nest import Nest
from workbench.schedule.auto.patterns import crossing
from workbench.schedule.auto.tiles import cut_into_tiles, turn_round
from workbench.schedule.transforms import SetMemory

_BANK_BYTES = 4
_SHARED_BYTES = 48 * 1024  # that any GPU gives a block
# By the length of a padded row: the rows of threads, which divide it.
_ROWS_OF_THREADS = {33: 3, 34: 2, 36: 4, 65: 5, 66: 6, 68: 4}


def _tiles_that_fit(kernel: Kernel, side: int) -> int:
    crossed = crossing(kernel)
    assert crossed
    return _SHARED_BYTES // (side * (side + _BANK_BYTES) * max(x.itemsize for x in crossed.others))


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    crossed = crossing(kernel)
    assert crossed
    fits = _tiles_that_fit(kernel, 64) >= len(crossed.others)
    sizes = [kernel.size(run) for run in (crossed.along, crossed.across)]
    found = {"tile": among(min(sizes) // 2, (32, 64) if fits else (32,))}
    if can_turn_in_registers(kernel, crossed):
        # At a size that the vectors do not divide, only the tile keeps both sides coalesced.
        divides = kernel.is_known((*crossed.along, *crossed.across)) and math.gcd(SIDE, *sizes) == SIDE
        found["vector"] = Knob(SIDE if divides else 1, (1, SIDE))
    return found


def schedule(nest: Nest, values: Values) -> None:
    crossed, side = crossing(nest.kernel), values["tile"]
    assert crossed
    if values.get("vector") == SIDE:
        turn_in_registers(nest, crossed)
        return
    chosen = crossed.others[: _tiles_that_fit(nest.kernel, side)]
    tiles, turned = turn_round(nest, chosen)
    for tile in tiles:
        nest.draft.do(SetMemory(tile, Memory.SHARED), "Other threads read the tile than those that write it.")
    pitch = side + max(_BANK_BYTES // min(access.itemsize for access in chosen), 1)
    rows = _ROWS_OF_THREADS[pitch]

    def shape(loops: Loops, fast: str, slow: str) -> None:
        cut_into_tiles(loops, nest.kernel, crossed, side, side)
        loops.order(["tiles", fast, slow], "The threads go along this tensor's own innermost axis.")
        reason = (
            f"A pitch of {rows} x {pitch // rows} = {pitch} puts a column of the tile in different banks."
        )
        loops.split(slow, pitch // rows, "turns", reason)
        loops.bind("tiles", ParallelType.BIDX, "A block takes a tile.")
        loops.bind(fast, ParallelType.TIDX, "Neighbouring threads touch neighbouring memory.")
        loops.bind(slow, ParallelType.TIDY, "Rows of threads share the tile's rows.")

    nest.spread(partial(shape, fast="along", slow="across"), [x for x in nest.dims_of if x not in turned])
    if turned:
        nest.spread(partial(shape, fast="across", slow="along"), turned)
    nest.inline("A block keeps one tile at a time, and a thread one element of the rest.")
