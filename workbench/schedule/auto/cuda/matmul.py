"""Products: a tile of results in a block's registers, and slabs of the operands in shared memory."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.ir.axes import ParallelType
from workbench.ir.tensors import Memory
from workbench.schedule.auto.accesses import Access, in_memory
from workbench.schedule.auto.kernels import Kernel
from workbench.schedule.auto.knobs import Knob, Values, power_of_two
from workbench.schedule.auto.loops import Label, Loops
from workbench.schedule.auto.nest import Nest
from workbench.schedule.auto.patterns import product
from workbench.schedule.auto.products import can_be_staged, stage
from workbench.schedule.placement import ComputeAt

_THREADS_X, _THREADS_Y = 32, 8


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    found = product(kernel)
    assert found
    return {
        "rows_per_thread": power_of_two(min(kernel.size(found.rows[-1:]) / _THREADS_Y, 8), 1, 8),
        "columns_per_thread": power_of_two(min(kernel.size(found.columns[-1:]) / _THREADS_X, 4), 1, 4),
        "depth": power_of_two(min(kernel.size(kernel.reduced[-1:]), 16), 4, 16),
    }


def schedule(nest: Nest, values: Values) -> None:
    kernel, found = nest.kernel, product(nest.kernel)
    assert found
    row, column, term = found.rows[-1], found.columns[-1], kernel.reduced[-1]
    outer = [dim for dim in kernel.kept if dim not in (row, column)]
    height, width, depth = (values[name] for name in ("rows_per_thread", "columns_per_thread", "depth"))
    operands = [access for access in (found.left, found.right) if can_be_staged(kernel, access)]
    slabs = [stage(nest, x, Memory.SHARED, "A block's threads share each element of it.") for x in operands]

    def shape(loops: Loops) -> None:
        loops.split(
            row,
            height,
            "rows",
            f"A thread computes {height} rows, and reuses each element of the right operand for all.",
        )
        loops.split(row, _THREADS_Y, "y", f"A block has {_THREADS_Y} rows of threads.")
        loops.split(column, _THREADS_X, "x", "A warp takes neighbouring columns.")
        loops.split(
            column,
            width,
            "columns",
            f"A thread computes {width} columns, and reuses each element of the left operand for all.",
        )
        loops.split(term, depth, "depth", f"The operands come in slabs of {depth} terms.")
        order: list[Label] = [*outer, row, column, "y", "x", *kernel.reduced, "depth", "rows", "columns"]
        loops.order(order, "A thread's own results go innermost, so that they stay in registers.")
        loops.merge([*outer, row, column], "tiles", "One loop over all the tiles of results.")
        loops.bind("tiles", ParallelType.BIDX, "A block takes a tile.")
        loops.bind("y", ParallelType.TIDY, "Its rows of threads share the tile's rows.")
        loops.bind("x", ParallelType.TIDX, "Neighbouring threads store neighbouring results.")
        loops.bind(
            "depth", ParallelType.UNROLL, "Unrolled, four terms come from shared memory in one access."
        )
        loops.bind("rows", ParallelType.UNROLL, "Only constant indices keep an array in registers.")
        loops.bind("columns", ParallelType.UNROLL, "Only constant indices keep an array in registers.")

    total = nest.spread(shape)
    nest.inline("The epilogue takes each thread's results from its registers.")
    for slab, access in zip(slabs, operands, strict=True):
        reason = "The block loads one slab at a time."
        nest.draft.do(ComputeAt(slab, total.tensor, total.depth(term)), reason)
        _load_together(nest, slab, access)


def _load_together(nest: Nest, slab: int, access: Access) -> None:
    state = nest.draft.state
    places = in_memory(state[access.tensor], None)
    loops = Loops(nest.draft, slab, range(len(state[slab].loop)))
    loops.group("The slab is read in the order of memory.", elements=places)
    loops.split("elements", _THREADS_X, "x", "A warp loads neighbours.")
    loops.split("elements", _THREADS_Y, "y", "All the block's threads help.")
    loops.bind("y", ParallelType.TIDY, "Each row of threads loads its share.")
    loops.bind("x", ParallelType.TIDX, "Neighbouring threads read neighbouring memory.")
    loops.parallelize()
