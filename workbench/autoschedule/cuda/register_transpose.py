"""Two orders in memory, which meet in a thread's registers: it turns a square of vectors round."""

from __future__ import annotations

from collections import Counter
from functools import partial

from workbench.arith.expr import ONE
from workbench.autoschedule.cuda.vectors import (
    Vectors,
    add_copies,
    describe_factor,
    vector_factor,
    vectorize,
)
from workbench.autoschedule.kernels import Kernel, common_run
from workbench.autoschedule.patterns import Crossing
from workbench.autoschedule.recipes.loops import Loops
from workbench.autoschedule.recipes.nest import Nest
from workbench.autoschedule.recipes.transpose import turn_round
from workbench.ir.domain import ParallelType

SIDE = 4  # elements of 4 bytes
_MOST_SQUARES = 2  # that a thread holds
_THREADS_X, _THREADS_Y = 8, 16  # a warp then uses whole sectors in both orders


def can_turn_in_registers(kernel: Kernel, crossed: Crossing) -> bool:
    """Whether every access that moves can be a vector, along one order or the other."""
    ways = Counter((access.tensor, access.reader) for access in kernel.accesses)
    for access in kernel.accesses:
        run = crossed.across if access in crossed.others else crossed.along
        is_plain = (
            access.dims is not None and not access.is_repeated and ways[access.tensor, access.reader] == 1
        )
        if not (
            is_plain
            and access.itemsize == 4
            and kernel.spans(access)
            and common_run(run, access.order) == run
        ):
            return False
    return len(crossed.others) <= _MOST_SQUARES and all(
        len(x.order) == len(kernel.order) for x in crossed.others
    )


def turn_in_registers(nest: Nest, crossed: Crossing) -> None:
    kernel = nest.kernel
    height, width = (vector_factor(kernel, Vectors(run), SIDE) for run in (crossed.across, crossed.along))
    own = [access for access in kernel.accesses if access not in crossed.others]
    reads, writes = (
        Vectors(crossed.along, tuple(x for x in own if (x.reader is None) == w)) for w in (False, True)
    )
    copies = add_copies(nest, reads, width).in_step
    turned = turn_round(nest, crossed.others)[1]
    copies += add_copies(nest, writes, width).in_step

    def shape(loops: Loops, slow: str, fast: str) -> None:
        rest = [dim for dim in kernel.order if dim not in (*crossed.along, *crossed.across)]
        loops.group(
            "The two innermost axes go inside.", other_axes=rest, rows=crossed.across, columns=crossed.along
        )
        loops.split("columns", width, "along", describe_factor(width, SIDE))
        loops.split(
            "rows", height, "across", "It takes as many in the other order, so that both are vectors."
        )
        loops.split("columns", _THREADS_X, "x", f"{_THREADS_X} threads store neighbouring vectors.")
        loops.split("rows", _THREADS_Y, "y", f"{_THREADS_Y} rows of threads load neighbouring vectors.")
        order = ["other_axes", "rows", "columns", "y", "x", slow, fast]
        loops.order(order, "A thread's square goes innermost, ending in this tensor's own innermost axis.")
        loops.merge(order[:3], "tiles", "One loop over all the tiles.")
        loops.bind("tiles", ParallelType.BIDX, "A block takes a tile.")
        loops.bind("y", ParallelType.TIDY, "Rows of threads share the tile's rows.")
        loops.bind("x", ParallelType.TIDX, "Neighbouring threads touch neighbouring memory.")

    nest.spread(partial(shape, slow="across", fast="along"), [x for x in nest.dims_of if x not in turned])
    nest.spread(partial(shape, slow="along", fast="across"), turned)
    vectorize(nest, [*copies, *(turned if height != ONE else ())])
    nest.inline("The square stays in registers, so no thread waits for another.")
