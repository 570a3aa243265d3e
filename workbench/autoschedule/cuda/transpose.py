"""Two orders in memory, which meet in a tile of shared memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from workbench.autoschedule.accesses import Access
from workbench.autoschedule.cuda.register_transpose import SIDE, can_turn_in_registers, turn_in_registers
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.patterns import Crossing, crossing
from workbench.autoschedule.recipes.knobs import Knob, Values, among, power_of_two
from workbench.autoschedule.recipes.loops import Loops
from workbench.autoschedule.recipes.nest import Nest
from workbench.autoschedule.recipes.transpose import cut_into_tiles, turn_round
from workbench.ir.domain import ParallelType
from workbench.ir.op import TensorId
from workbench.ir.tensor import Memory
from workbench.schedule.primitives.loops import SetMemory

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
    if crossed.is_narrow:
        return {"threads": power_of_two(128, 32, 128)}
    fits = _tiles_that_fit(kernel, 64) >= len(crossed.others)
    sizes = crossed.height, crossed.width
    found = {"tile": among(min(sizes) // 2, (32, 64) if fits else (32,))}
    if can_turn_in_registers(kernel, crossed):
        # At a size that the vectors do not divide, only the tile keeps both sides coalesced.
        divides = kernel.is_known((*crossed.along, *crossed.across)) and math.gcd(SIDE, *sizes) == SIDE
        found["vector"] = Knob(SIDE if divides else 1, (1, SIDE))
    return found


def schedule(nest: Nest, values: Values) -> None:
    crossed = crossing(nest.kernel)
    assert crossed
    if crossed.is_narrow:
        _in_strips(nest, crossed, values["threads"])
        return
    if values.get("vector") == SIDE:
        turn_in_registers(nest, crossed)
        return
    side = values["tile"]
    chosen = crossed.others[: _tiles_that_fit(nest.kernel, side)]
    turned = _through_shared_memory(nest, chosen)
    narrowest = min(access.itemsize for access in chosen)

    def shape(loops: Loops, fast: str, slow: str) -> None:
        tensor = nest.draft.state[loops.tensor]
        itemsize = tensor.dtype.itemsize if tensor.memory is Memory.SHARED else narrowest
        pitch = side + max(_BANK_BYTES // itemsize, 1)
        rows = _ROWS_OF_THREADS[pitch]
        cut_into_tiles(loops, nest.kernel, crossed, side, side)
        loops.order(["tiles", fast, slow], "The threads go along this tensor's own innermost axis.")
        reason = (
            f"A pitch of {rows} x {pitch // rows} = {pitch} puts a column of the tile in different banks."
        )
        loops.split(slow, pitch // rows, "turns", reason)
        loops.bind("tiles", ParallelType.BIDX, "A block takes a tile.")
        loops.bind(fast, ParallelType.TIDX, "Neighbouring threads touch neighbouring memory.")
        loops.bind(slow, ParallelType.TIDY, "Rows of threads share the tile's rows.")

    _spread_both_ways(nest, shape, turned)


def _in_strips(nest: Nest, crossed: Crossing, threads: int) -> None:
    """A tile is all of the short axis, and a thread for each element of the long one."""
    turned = _through_shared_memory(nest, crossed.others[: _tiles_that_fit(nest.kernel, 32)])
    is_flat = crossed.height < crossed.width
    long, short = ("along", "across") if is_flat else ("across", "along")
    height, width = (crossed.height, threads) if is_flat else (threads, crossed.width)

    def shape(loops: Loops, fast: str, slow: str) -> None:
        cut_into_tiles(loops, nest.kernel, crossed, height, width)
        loops.order(["tiles", long, short], "The tile lies in shared memory with its short axis innermost.")
        if fast == short:
            loops.merge([long, short], "turns", "So does this tensor, whose part of it is one run.")
            loops.split("turns", threads, long, "The threads go through that run in turns.")
        loops.bind("tiles", ParallelType.BIDX, "A block takes a tile.")
        loops.bind(long, ParallelType.TIDX, "Neighbouring threads touch neighbouring memory.")

    _spread_both_ways(nest, shape, turned)


def _through_shared_memory(nest: Nest, accesses: Sequence[Access]) -> list[TensorId]:
    """Gives the tensors that run in the order of these accesses."""
    tiles, turned = turn_round(nest, accesses)
    for tile in tiles:
        nest.draft.do(SetMemory(tile, Memory.SHARED), "Other threads read the tile than those that write it.")
    return turned


def _spread_both_ways(nest: Nest, shape: Callable[..., None], turned: Sequence[TensorId]) -> None:
    nest.spread(partial(shape, fast="along", slow="across"), [x for x in nest.dims_of if x not in turned])
    if turned:
        nest.spread(partial(shape, fast="across", slow="along"), turned)
    nest.inline("A block keeps one tile at a time, and a thread one element of the rest.")
