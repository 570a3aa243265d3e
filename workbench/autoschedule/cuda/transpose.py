"""Two orders in memory, which meet in a tile of shared memory or in a thread's registers."""

import math

from workbench.arith.expr import ONE
from workbench.autoschedule.cuda import vectors
from workbench.autoschedule.cuda.pointwise import bind_tile
from workbench.autoschedule.kernel import Kernel, common_run
from workbench.autoschedule.nest import Nest
from workbench.autoschedule.patterns import Crossing, crossing
from workbench.autoschedule.report import Knob, among, power_of_two
from workbench.autoschedule.tiles import OVER_TILES, add_tiles, cut_into_tiles, in_both_orders
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.lower.device import H100
from workbench.schedule.primitives.loops import SetMemory

# By the length of a padded row: the rows of threads, which divide it.
_ROWS_OF_THREADS = {33: 3, 34: 2, 36: 4, 65: 5, 66: 6, 68: 4}
_SIDE = H100.vector_bytes // 4  # of a thread's square, in elements of 4 bytes
_MOST_SQUARES = 2  # that a thread holds
_THREADS_X, _THREADS_Y = 8, 16  # with squares, a warp then uses whole sectors in both orders
_ONE_TILE = (
    "After inlining, a block holds one tile of each transposed tensor, "
    "and a thread holds one element of the others."
)


def transpose(nest: Nest) -> None:
    """Keep both orders coalesced. If vectors divide the sizes, each thread transposes a square of 4 x 4.

    >>> f = wb.Fusion()
    >>> a = f.input("a", (512, 512))
    >>> b = f.input("b", (512, 512))
    >>> y = f.output(wb.add(a, wb.transpose(b), name="y"))
    >>> _ = f.auto_schedule("cuda")
    >>> y
    y[iblockIdx.x20{128}, ithreadIdx.y19{16}, ithreadIdx.x17{8}, iS15{4}, iV13{4}]
    """
    kernel, crossed = nest.kernel, crossing(nest.kernel)
    assert crossed
    if crossed.is_narrow:
        return _in_strips(nest, crossed)
    sizes, fits = (crossed.height, crossed.width), _tiles_that_fit(crossed, 64) >= len(crossed.others)
    [side] = nest.tune(tile=among(min(sizes) // 2, (32, 64) if fits else (32,)))
    if _can_use_registers(kernel, crossed):
        # At a size that the vectors do not divide, only the tile keeps both sides coalesced.
        divides = kernel.is_known((*crossed.along, *crossed.across)) and math.gcd(_SIDE, *sizes) == _SIDE
        if nest.tune(vector=Knob(_SIDE if divides else 1, (1, _SIDE))) == [_SIDE]:
            return _in_registers(nest, crossed)
    return _in_padded_tiles(nest, crossed, side)


def _tiles_that_fit(crossed: Crossing, side: int) -> int:
    return H100.shared_bytes // (side * (side + H100.bank_bytes) * max(x.itemsize for x in crossed.others))


def _add_shared_tiles(nest: Nest, crossed: Crossing, side: int) -> list[TensorId]:
    """Add as many tiles as fit. Returns the tensors that run in the other order."""
    tiles, transposed = add_tiles(nest, crossed.others[: _tiles_that_fit(crossed, side)])
    reason = "The tile goes in shared memory, because different threads write and read each element."
    for tile in tiles:
        nest.builder.do(SetMemory(tile, Memory.SHARED), reason)
    return transposed


def _in_padded_tiles(nest: Nest, crossed: Crossing, side: int) -> None:
    """A split that overruns pads each row of the tile, so that a column lies in different banks."""
    narrowest = min(access.itemsize for access in crossed.others[: _tiles_that_fit(crossed, side)])
    for loops, slow, fast in in_both_orders(nest, crossed, _add_shared_tiles(nest, crossed, side)):
        tensor = nest.builder.state[loops.tensor]
        itemsize = tensor.dtype.itemsize if tensor.memory is Memory.SHARED else narrowest
        pitch = side + max(H100.bank_bytes // itemsize, 1)
        rows, turns = _ROWS_OF_THREADS[pitch], pitch // _ROWS_OF_THREADS[pitch]
        cut_into_tiles(loops, side, side)
        loops.order(["tiles", fast, slow], "The threads follow the axis that is contiguous in this tensor.")
        reason = (
            f"This split pads each row of the tile to {rows} x {turns} = {pitch} elements, "
            "which avoids bank conflicts."
        )
        loops.split(slow, turns, "turns", reason)
        loops.bind("tiles", ParallelType.BIDX, "Each block transposes one tile.")
        reason = "Adjacent threads access adjacent addresses, so the accesses are coalesced."
        loops.bind(fast, ParallelType.TIDX, reason)
        loops.bind(slow, ParallelType.TIDY, "The rows of the tile are distributed over TIDy.")
    nest.inline(_ONE_TILE)


def _in_strips(nest: Nest, crossed: Crossing) -> None:
    """A tile is all of the short axis, and a thread for each element of the long one."""
    [threads] = nest.tune(threads=power_of_two(128, H100.warp, 128))
    is_flat = crossed.height < crossed.width
    long, short = ("along", "across") if is_flat else ("across", "along")
    height, width = (crossed.height, threads) if is_flat else (threads, crossed.width)
    for loops, _, fast in in_both_orders(nest, crossed, _add_shared_tiles(nest, crossed, 32)):
        cut_into_tiles(loops, height, width)
        reason = "This loop order makes the tile's short axis innermost in shared memory."
        loops.order(["tiles", long, short], reason)
        if fast == short:
            reason = "The tile is contiguous in this tensor, so its two axes are merged."
            loops.merge([long, short], "turns", reason)
            reason = f"The threads go through the tile {threads} adjacent elements at a time."
            loops.split("turns", threads, long, reason)
        loops.rename(long, "x")
        bind_tile(loops)
    nest.inline(_ONE_TILE)


def _can_use_registers(kernel: Kernel, crossed: Crossing) -> bool:
    """Whether every access can be a vector, along one order or the other."""
    for access in kernel.accesses:
        run = crossed.across if access in crossed.others else crossed.along
        is_plain = access.dims is not None and access.is_sole and not access.is_repeated
        is_whole = kernel.spans(access) and common_run(run, access.order) == run
        if not (is_plain and is_whole and access.itemsize == 4):
            return False
    has_all_dims = all(len(access.order) == len(kernel.order) for access in crossed.others)
    return has_all_dims and len(crossed.others) <= _MOST_SQUARES


def _in_registers(nest: Nest, crossed: Crossing) -> None:
    kernel = nest.kernel
    height = vectors.vector_factor(kernel, vectors.Vectors(crossed.across), _SIDE)
    width = vectors.vector_factor(kernel, vectors.Vectors(crossed.along), _SIDE)
    reads = vectors.Vectors(crossed.along, tuple(x for x in kernel.reads if x not in crossed.others))
    writes = vectors.Vectors(crossed.along, tuple(x for x in kernel.writes if x not in crossed.others))
    copies = vectors.add_copies(nest, reads, width)[0]
    transposed = add_tiles(nest, crossed.others)[1]
    copies += vectors.add_copies(nest, writes, width)[0] + (transposed if height != ONE else [])
    for loops, slow, fast in in_both_orders(nest, crossed, transposed):
        loops.split("columns", width, "along", vectors.describe_factor(width, _SIDE))
        reason = "The other axis is split too, so that both the loads and the stores are vectorized."
        loops.split("rows", height, "across", reason)
        reason = f"{_THREADS_X} threads handle adjacent vectors along the tile's columns."
        loops.split("columns", _THREADS_X, "x", reason)
        reason = f"{_THREADS_Y} threads handle adjacent vectors along the tile's rows."
        loops.split("rows", _THREADS_Y, "y", reason)
        reason = (
            "The loops over a thread's square of elements go innermost, "
            "with this tensor's contiguous axis last."
        )
        loops.gather_tiles(OVER_TILES, ["y", "x", slow, fast], reason)
        bind_tile(loops)
    reason = "After inlining, each thread transposes its square in registers, so no sync is needed."
    vectors.vectorize_and_inline(nest, copies, {}, reason)
