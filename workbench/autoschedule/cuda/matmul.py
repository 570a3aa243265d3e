"""Products: a tile of results in a block's registers, and slabs of the operands in shared memory."""

import math
from collections.abc import Sequence

from workbench.arith.expr import as_int
from workbench.arith.simplify import linear
from workbench.autoschedule.iteration_space import Dim, real
from workbench.autoschedule.kernel import Kernel, Read
from workbench.autoschedule.nest import Label, Loops, Nest
from workbench.autoschedule.patterns import Run, product
from workbench.autoschedule.report import among, power_of_two
from workbench.autoschedule.tiles import can_be_staged
from workbench.backends.cuda import toolkit
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.load_store import LoadStoreOpType
from workbench.ir.op import Mapped, Position
from workbench.ir.tensor import Memory
from workbench.lower.device import H100
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.load_store import CircularBuffer, SetOpType, copied
from workbench.schedule.primitives.loops import SetAllocationOrder

_THREADS_X, _THREADS_Y = H100.warp, 8
_MOST_ROWS, _MOST_COLUMNS = 8, 4  # of a thread's results
_DEEPEST = 16  # terms in a slab
_USUAL_STAGES = 3
_NARROWEST_CP_ASYNC = 4  # bytes
_IN_REGISTERS = "The loop is unrolled, because an array stays in registers only if its indices are constants."


def matmul(nest: Nest) -> None:
    """Give a block a tile of results, and a thread 8 x 4 of them. It loads 16 terms at a time, well ahead.

    >>> f = wb.Fusion()
    >>> a = f.input("a", (256, 128))
    >>> b = f.input("b", (128, 256))
    >>> y = f.output(wb.matmul(a, b, name="y"))
    >>> _ = f.auto_schedule("cuda")
    >>> y
    y[iblockIdx.x27{8}, ithreadIdx.y20{8}, ithreadIdx.x22{32}, rS25{8}, rUR26{16}, iUR18{8}, iUR24{4}]
    """
    kernel, found, term = nest.kernel, product(nest.kernel), nest.kernel.reduced[-1]
    assert found
    left, right = _tiled(kernel, found.left, found.rows), _tiled(kernel, found.right, found.columns)
    down, across = left or found.rows[-1:], right or found.columns[-1:]
    height, width, depth = nest.tune(
        rows_per_thread=power_of_two(kernel.size(down) / _THREADS_Y, 1, _MOST_ROWS),
        columns_per_thread=power_of_two(kernel.size(across) / _THREADS_X, 1, _MOST_COLUMNS),
        depth=power_of_two(kernel.size([term]), 4, _DEEPEST),
    )
    operands = [operand for operand, dims in ((found.left, left), (found.right, right)) if dims]
    reason = "The copy is in shared memory, because many threads of a block read each element."
    slabs = [nest.stage(x, Memory.SHARED, reason) for x in operands]
    stages = _tune_stages(nest, operands)
    tiles: list[Label] = [*(dim for dim in kernel.kept if dim not in (*down, *across)), "row", "column"]
    for loops in nest.references():
        reason = "These axes together index the rows of the left operand, so they are merged."
        loops.merge(down, "row", reason)
        reason = "These axes together index the columns of the right operand, so they are merged."
        loops.merge(across, "column", reason)
        reason = f"Each thread computes {height} rows, which reuse each element of the right operand."
        loops.split("row", height, "rows", reason)
        loops.split("row", _THREADS_Y, "y", f"Each block has {_THREADS_Y} threads along TIDy.")
        loops.split("column", _THREADS_X, "x", "The threads of a warp compute adjacent columns.")
        reason = f"Each thread computes {width} columns, which reuse each element of the left operand."
        loops.split("column", width, "columns", reason)
        reason = f"The operands are loaded in tiles that span {depth} elements of the reduction axis."
        loops.split(term, depth, "depth", reason)
        order: list[Label] = [*tiles, "y", "x", *kernel.reduced, "depth", "rows", "columns"]
        loops.order(
            order,
            "The loops over a thread's own outputs go innermost, so that its accumulators stay in registers.",
        )
        loops.merge(tiles, "tiles", "The loops over output tiles are merged into one.")
        loops.bind("tiles", ParallelType.BIDX, "Each block computes one output tile.")
        loops.bind("y", ParallelType.TIDY, "The rows of the tile are distributed over TIDy.")
        reason = "Adjacent threads write adjacent outputs, so the stores are coalesced."
        loops.bind("x", ParallelType.TIDX, reason)
        reason = "Unrolling lets the compiler load four elements from shared memory in one access."
        loops.bind("depth", ParallelType.UNROLL, reason)
        loops.bind("rows", ParallelType.UNROLL, _IN_REGISTERS)
        loops.bind("columns", ParallelType.UNROLL, _IN_REGISTERS)
    nest.inline("Inlining lets the ops after the matmul read each thread's outputs from its registers.")
    total = nest.shaped[0]
    reason = "The block loads one tile of the operand in each iteration of the outer reduction loop."
    for slab, operand in zip(slabs, operands, strict=True):
        nest.builder.do(ComputeAt(slab, total.tensor, total.depth(term)), reason)
        is_transposed = operand is found.right and operand.order[-1] not in across
        _load_together(nest, slab, operand, term if is_transposed else None)
        if stages > 1:
            _load_ahead(nest, slab, stages)


def _tune_stages(nest: Nest, operands: Sequence[Read]) -> int:
    """The number of slabs in each circular buffer. As many of the largest ones must fit in shared memory."""
    largest = _DEEPEST * (_MOST_ROWS * _THREADS_Y + _MOST_COLUMNS * _THREADS_X)
    most = H100.shared_bytes // (largest * max((x.itemsize for x in operands), default=1))
    slabs = math.ceil(nest.kernel.size(nest.kernel.reduced[-1:]) / nest.knobs["depth"].default)
    return nest.tune(stages=among(min(slabs, _USUAL_STAGES), range(1, most + 1)[:4]))[0] if operands else 1


def _load_ahead(nest: Nest, slab: TensorId, stages: int) -> None:
    tensor = nest.builder.state[slab]
    has_cp_async = tensor.dtype.itemsize >= _NARROWEST_CP_ASYNC and toolkit.capability() >= (8, 0)
    if has_cp_async and copied(nest.builder.state, tensor):
        reason = "cp.async copies to shared memory while the thread continues to compute."
        nest.builder.do(SetOpType(slab, LoadStoreOpType.CP_ASYNC), reason)
    reason = (
        f"A circular buffer of {stages} stages lets the block load later tiles while it uses the current one."
    )
    nest.builder.do(CircularBuffer(slab, stages), reason)


def can_stage_both(kernel: Kernel) -> bool:
    """Whether both operands of the kernel's product can go through shared memory."""
    found = product(kernel)
    sides = [(found.left, found.rows), (found.right, found.columns)] if found else []
    return bool(sides) and all(_tiled(kernel, *side) for side in sides)


def _tiled(kernel: Kernel, operand: Read, dims: Run) -> Run | None:
    """Those of `dims` that make its rows or columns, if a tile of them needs just a tile of it."""
    if can_be_staged(kernel, operand):
        return dims[-1:]
    groups = _blocks(kernel, operand)
    own = [group for group in groups if dims[-1] in group]
    is_regular = len(own) == 1 and set(own[0]) <= set(dims)
    terms = [group for group in groups if not set(group).isdisjoint(kernel.reduced)]
    return own[0] if is_regular and all(len(group) == 1 for group in terms) else None


def _blocks(kernel: Kernel, operand: Read) -> list[Run]:
    """For each axis of an operand read as `a[outer * 16 + inner, k]`, the dimensions that run through it."""
    total = kernel.reductions[0]
    if operand.reader != total.id or not operand.is_sole or total.root != total.logical:
        return []
    groups = []
    for form in map(linear, operand.load.indices):
        group: list[Dim] = []
        stride: int | None = 1
        for atom, factor in sorted(form.terms.items(), key=lambda term: term[1]):
            if not isinstance(atom, Position | Mapped) or factor != stride or form.constant:
                return []
            group[:0] = real([kernel.dims_of[total.id][atom.axis]])
            size = as_int(total.axes[total.root[atom.axis]].extent)
            stride = size and factor * size
        groups.append(tuple(group))
    return groups


def _load_together(nest: Nest, slab: TensorId, access: Read, term: Dim | None) -> None:
    """All threads load the slab. With a `term`, it is transposed to put that outside its columns."""
    places, rank = access.places, len(nest.builder.state[slab].loop)
    loops = Loops(nest.builder, slab, range(rank))
    if access.dims and term in real(access.dims):
        depth = access.dims.index(term)
        others = [place for place in places if place != depth]
        order = (*(place for place in range(rank) if place not in places), depth, *others)
        reason = (
            "The tile is transposed in shared memory, "
            "so that a warp reads its columns without bank conflicts."
        )
        nest.builder.do(SetAllocationOrder(slab, order), reason)
        sector = H100.sector_bytes // access.itemsize
        reason = "Adjacent threads load adjacent elements along the reduction axis."
        loops.split(depth, sector, "sector", reason)
        loops.order([depth, *others, "sector"], "The remaining threads of a warp load other columns.")
        loops.merge([depth, *others, "sector"], "elements", "The tile's axes are merged into one loop.")
    else:
        loops.group("The loops that load the tile follow the operand's memory order.", elements=places)
    loops.split("elements", _THREADS_X, "x", "The threads of a warp load adjacent elements.")
    loops.split("elements", _THREADS_Y, "y", "All the threads of the block cooperate to load the tile.")
    loops.bind("y", ParallelType.TIDY, "The tile's elements are also distributed over TIDy.")
    reason = "Adjacent threads read adjacent addresses, so the loads are coalesced."
    loops.bind("x", ParallelType.TIDX, reason)
    loops.parallelize()
