"""What the transposes of both targets share."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE
from workbench.autoschedule.accesses import Access
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.patterns import Crossing
from workbench.autoschedule.recipes.loops import Loops
from workbench.autoschedule.recipes.nest import Nest
from workbench.autoschedule.segmenter.iteration_space import real
from workbench.ir.op import TensorId


def turn_round(nest: Nest, accesses: Sequence[Access]) -> tuple[list[TensorId], list[TensorId]]:
    """Give each access a tile of its own. The tiles, and the tensors that run in the accesses' order."""
    kernel = nest.kernel
    tiles: list[TensorId] = []
    reads = [x for x in accesses if x.reader is not None and len(x.order) == len(kernel.order)]
    while reads:
        first = reads[0]
        assert first.reader is not None
        alike = [x for x in reads if (x.tensor, x.dims) == (first.tensor, first.dims)]
        own = [x for x in kernel.reads if x.reader == first.reader]
        if first.dims is not None and all(_is_alone(kernel, x) for x in alike):
            reason = (
                f"{nest.name(first.tensor)} lies in another order, so it is read into a tile, in its own."
            )
            tiles.append(nest.cache_read(alike, reason))
        elif _can_be_a_tile(nest, first.reader) and set(filter(kernel.spans, own)) <= set(accesses):
            tiles += _as_tile(nest, first.reader, accesses)
            alike = own
        else:
            alike = [x for x in alike if x.reader == first.reader]
        reads = [x for x in reads if x not in alike]
    turned = list(tiles)
    for access in (access for access in accesses if access.reader is None):
        reason = (
            f"{nest.name(access.tensor)} lies in another order, so it is written from a tile, in its own."
        )
        tile, copy = nest.cache_write(access, reason)
        tiles.append(tile)
        turned.append(copy)
    return tiles, turned


def _is_alone(kernel: Kernel, access: Access) -> bool:
    return sum((x.tensor, x.reader) == (access.tensor, access.reader) for x in kernel.reads) == 1


def _can_be_a_tile(nest: Nest, id_: TensorId) -> bool:
    """Whether it reads global memory alone, as a reshape of an input does."""
    is_whole = len(real(nest.dims_of[id_])) == len(nest.kernel.order)
    return is_whole and nest.dims_of.keys().isdisjoint(nest.draft.state[id_].producers)


def _as_tile(nest: Nest, id_: TensorId, turned: Sequence[Access]) -> list[TensorId]:
    """The tensor itself or, if it is stored in the kernel's own order, one that takes over its op."""
    store = next((access for access in nest.kernel.writes if access.tensor == id_), None)
    if store is None:
        return [id_]
    reason = f"{nest.name(id_)} reads in another order than it is stored in, so it goes through a tile."
    return [] if store in turned else [nest.cache_write(store, reason)[0]]


def cut_into_tiles(loops: Loops, kernel: Kernel, crossed: Crossing, height: int, width: int) -> None:
    """Leaves the loops "tiles", "across" and "along"."""
    rest = [dim for dim in kernel.order if dim not in (*crossed.along, *crossed.across)]
    loops.group(
        "The two innermost axes go inside.", other_axes=rest, rows=crossed.across, columns=crossed.along
    )
    if crossed.divisor:
        reason = "This parts the two axes that a reshape merged."
        loops.split("columns", fold("max", crossed.divisor, ONE), "inner", reason)
        loops.rename(columns="rows", inner="columns")
    loops.split("columns", width, "along", f"A tile spans {width} neighbours in the order of the result.")
    loops.split("rows", height, "across", f"It spans {height} neighbours in the other order.")
    loops.order(["other_axes", "rows", "columns"], "The loops over tiles go outside those within one.")
    loops.merge(["other_axes", "rows", "columns"], "tiles", "One loop over all the tiles.")
