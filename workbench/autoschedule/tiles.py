"""What the recipes of both targets do with tiles: stage a product's operands, and transpose."""

from collections.abc import Iterator, Sequence

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE
from workbench.autoschedule.iteration_space import real
from workbench.autoschedule.kernel import Access, Kernel, Read
from workbench.autoschedule.nest import Loops, Nest
from workbench.autoschedule.patterns import Crossing
from workbench.ids import TensorId

OVER_TILES = ("other_axes", "rows", "columns")


def can_be_staged(kernel: Kernel, operand: Read) -> bool:
    """Whether a tile of results needs just a tile of it: the reduction reads it plainly, and in one way."""
    return operand.dims is not None and operand.is_sole and operand.reader == kernel.reductions[0].id


def add_tiles(nest: Nest, accesses: Sequence[Access]) -> tuple[list[TensorId], list[TensorId]]:
    """Give a tile to each access that lies in another order than the kernel.

    Returns the tiles, and the tensors whose loops must run in the order of those accesses.
    """
    kernel, tiles = nest.kernel, list[TensorId]()
    reads = [x for x in accesses if isinstance(x, Read) and len(x.order) == len(kernel.order)]
    while reads:
        first = reads[0]
        alike = [x for x in reads if (x.tensor, x.dims) == (first.tensor, first.dims)]
        own = [x for x in kernel.reads if x.reader == first.reader]
        if first.dims is not None and all(x.is_sole for x in alike):
            why = "has a different memory order, so it is loaded into a tile by loops that follow that order."
            tiles.append(nest.cache_read(alike, f"{nest.name(first.tensor)} {why}"))
        elif _can_be_a_tile(nest, first.reader) and set(filter(kernel.spans, own)) <= set(accesses):
            store = next((access for access in kernel.writes if access.tensor == first.reader), None)
            if store is None:
                tiles.append(first.reader)
            elif store not in accesses:  # it is stored in the kernel's own order, so a tile takes over its op
                why = (
                    "reads its inputs in a different order from its own memory order, "
                    "so it goes through a tile."
                )
                tiles.append(nest.cache_write(store, f"{nest.name(first.reader)} {why}")[0])
            alike = own
        else:
            alike = [x for x in alike if x.reader == first.reader]
        reads = [x for x in reads if x not in alike]
    why = "has a different memory order, so it is stored from a tile by loops that follow that order."
    writes = [nest.cache_write(x, f"{nest.name(x.tensor)} {why}") for x in accesses if x in kernel.writes]
    return [*tiles, *(tile for tile, _ in writes)], [*tiles, *(copy for _, copy in writes)]


def _can_be_a_tile(nest: Nest, id_: TensorId) -> bool:
    """Whether it reads global memory alone, as a reshape of an input does."""
    is_whole = len(real(nest.dims_of[id_])) == len(nest.kernel.order)
    return is_whole and nest.dims_of.keys().isdisjoint(nest.builder.state[id_].producers)


def in_both_orders(
    nest: Nest, crossed: Crossing, transposed: Sequence[TensorId]
) -> Iterator[tuple[Loops, str, str]]:
    """The references of the kernel's own order, and then of the other, with the loops `OVER_TILES`.

    Each comes with the names of a tile's two loops, the one that runs along its memory last.
    """
    rest = [dim for dim in nest.kernel.order if dim not in (*crossed.along, *crossed.across)]
    own = [id_ for id_ in nest.dims_of if id_ not in transposed]
    for tensors, slow, fast in ((own, "across", "along"), (transposed, "along", "across")):
        for loops in nest.references(tensors):
            reason = "The two axes that are transposed go innermost."
            loops.group(reason, other_axes=rest, rows=crossed.across, columns=crossed.along)
            if crossed.divisor:
                reason = "This split separates the two axes that a reshape merged."
                loops.split("columns", fold("max", crossed.divisor, ONE), "inner", reason)
                loops.rename("columns", "rows")
                loops.rename("inner", "columns")
            yield loops, slow, fast


def cut_into_tiles(loops: Loops, height: int, width: int) -> None:
    """Turn the loops `OVER_TILES` into "tiles", "across" and "along"."""
    reason = (
        f"Each tile spans {width} elements of the axis that is contiguous in the kernel's main memory order."
    )
    loops.split("columns", width, "along", reason)
    reason = f"Each tile spans {height} elements of the axis that is contiguous in the transposed tensors."
    loops.split("rows", height, "across", reason)
    loops.gather_tiles(OVER_TILES, ())
