"""Products: a tile of results in a block's registers, and slabs of the operands in shared memory."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.autoschedule.accesses import Access, in_memory
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.patterns import Product, product
from workbench.autoschedule.recipes.knobs import Knob, Values, power_of_two
from workbench.autoschedule.recipes.loops import Label, Loops
from workbench.autoschedule.recipes.matmul import blocks, can_be_staged, stage
from workbench.autoschedule.recipes.nest import Nest
from workbench.autoschedule.segmenter.iteration_space import Dim, real
from workbench.ir.domain import ParallelType
from workbench.ir.op import TensorId
from workbench.ir.tensor import Memory
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.loops import SetAllocationOrder

_THREADS_X, _THREADS_Y = 32, 8
_SECTOR_BYTES = 32


def _tiled(kernel: Kernel, operand: Access, dims: tuple[Dim, ...]) -> tuple[Dim, ...] | None:
    """Those of `dims` that make its rows or columns, if a tile of them needs just a tile of it."""
    if can_be_staged(kernel, operand):
        return dims[-1:]
    groups = blocks(kernel, operand) or []
    own = [group for group in groups if dims[-1] in group]
    is_regular = len(own) == 1 and set(own[0]) <= set(dims)
    terms = [group for group in groups if not set(group).isdisjoint(kernel.reduced)]
    return own[0] if is_regular and all(len(group) == 1 for group in terms) else None


def can_stage_both(kernel: Kernel) -> bool:
    found = product(kernel)
    return bool(
        found and _tiled(kernel, found.left, found.rows) and _tiled(kernel, found.right, found.columns)
    )


def _sides(kernel: Kernel, found: Product) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
    return (
        _tiled(kernel, found.left, found.rows) or found.rows[-1:],
        _tiled(kernel, found.right, found.columns) or found.columns[-1:],
    )


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    found = product(kernel)
    assert found
    rows, columns = map(kernel.size, _sides(kernel, found))
    return {
        "rows_per_thread": power_of_two(min(rows / _THREADS_Y, 8), 1, 8),
        "columns_per_thread": power_of_two(min(columns / _THREADS_X, 4), 1, 4),
        "depth": power_of_two(min(kernel.size(kernel.reduced[-1:]), 16), 4, 16),
    }


def schedule(nest: Nest, values: Values) -> None:
    kernel, found = nest.kernel, product(nest.kernel)
    assert found
    (down, across), term = _sides(kernel, found), kernel.reduced[-1]
    row, column = "row", "column"
    outer = [dim for dim in kernel.kept if dim not in (*down, *across)]
    height, width, depth = (values[name] for name in ("rows_per_thread", "columns_per_thread", "depth"))
    sides = (found.left, found.rows), (found.right, found.columns)
    operands = [access for access, dims in sides if _tiled(kernel, access, dims)]
    slabs = [stage(nest, x, Memory.SHARED, "A block's threads share each element of it.") for x in operands]

    def shape(loops: Loops) -> None:
        loops.merge(down, row, "Together these count through the rows of the left operand.")
        loops.merge(across, column, "Together these count through the columns of the right operand.")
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
        _load_together(
            nest, slab, access, term if access is found.right and access.order[-1] not in across else None
        )


def _load_together(nest: Nest, slab: TensorId, access: Access, term: Dim | None) -> None:
    """With a `term`, the slab is turned round, so that this dimension goes outside its columns."""
    state = nest.draft.state
    places = in_memory(state[access.tensor], nest.kernel.layouts.get(access.tensor))
    loops = Loops(nest.draft, slab, range(len(state[slab].loop)))
    if access.dims and term in real(access.dims):
        depth = access.dims.index(term)
        others = [place for place in places if place != depth]
        order = (*(place for place in range(len(loops.labels)) if place not in places), depth, *others)
        reason = "Its columns lie side by side in shared memory, so a warp reads them from different banks."
        nest.draft.do(SetAllocationOrder(slab, order), reason)
        loops.split(
            depth, _SECTOR_BYTES // access.itemsize, "sector", "Neighbouring threads load neighbouring terms."
        )
        loops.order([depth, *others, "sector"], "The rest of a warp takes other columns.")
        loops.merge([depth, *others, "sector"], "elements", "One loop over the slab.")
    else:
        loops.group("The slab is read in the order of memory.", elements=places)
    loops.split("elements", _THREADS_X, "x", "A warp loads neighbours.")
    loops.split("elements", _THREADS_Y, "y", "All the block's threads help.")
    loops.bind("y", ParallelType.TIDY, "Each row of threads loads its share.")
    loops.bind("x", ParallelType.TIDX, "Neighbouring threads read neighbouring memory.")
    loops.parallelize()
