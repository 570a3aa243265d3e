"""Products: a small tile of results in registers, over packed panels of the right operand."""

from collections.abc import Sequence

from workbench.autoschedule.cpu.pointwise import ENOUGH_TASKS
from workbench.autoschedule.cpu.processor import processor
from workbench.autoschedule.iteration_space import Dim
from workbench.autoschedule.kernel import Kernel, Read
from workbench.autoschedule.nest import Label, Loops, Nest
from workbench.autoschedule.patterns import Product, product
from workbench.autoschedule.report import Knob, among, power_of_two
from workbench.autoschedule.tiles import can_be_staged
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Memory
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.loops import SetAllocationOrder

_HEIGHTS = (1, 2, 3, 4, 6, 8, 12)
_PANEL_BYTES = 1 << 17  # of a task's panels together, which stay in the second cache
_FEW_ROWS = 4
_BATCH = 4
_FEWEST_TILES = 16  # that go down a panel, to pay for packing it


def matmul(nest: Nest) -> None:
    """A task packs a few panels of the right operand, and goes down them with a tile of results.

    >>> f = wb.Fusion()
    >>> a = f.input("a", (96, 128))
    >>> b = f.input("b", (128, 256))
    >>> y = f.output(wb.matmul(a, b, name="y"))
    >>> _ = f.auto_schedule("cpu", knobs={"height": 6, "width": 16, "panels": 2})
    >>> y
    y[iblockIdx.x19{8}, iS17{16}, iS20{2}, rS11{128}, iUR18{6}, iS16{16}]
    """
    kernel, found = nest.kernel, product(nest.kernel)
    assert found
    column, rows = found.columns[-1], kernel.size(found.rows)
    # With so few rows, packing does not pay. A wide tile in the cache reads the right operand in order.
    is_wide = kernel.innermost(found.right.order) == column and kernel.size([column]) >= 512
    if is_streamed := is_wide and rows <= _FEW_ROWS:
        widths = power_of_two(min(kernel.size([column]) / 2, 2048), 64, 2048)
        (height, width), panels, bands = nest.tune(height=Knob(rows, (rows,)), width=widths), 1, 1
    else:
        height, width, panels, bands = nest.tune(**_knobs(kernel, found))
    right = left = None
    if not is_streamed and (can_be_staged(kernel, found.right) or _is_rearranged(kernel, found.right)):
        right = nest.stage(
            found.right,
            Memory.LOCAL,
            "Packing makes each panel of columns contiguous, so it stays in the cache.",
        )
    if can_be_staged(kernel, found.left) and _is_awkward(kernel, found.left) and panels > 1:
        reason = "The rows of a tile are then loaded once and reused for all panels."
        left = nest.stage(found.left, Memory.LOCAL, reason)

    tasks: list[Label] = [*found.batches, "columns", "bands"]
    for loops in nest.references():
        loops.merge(found.rows, "rows", "The row axes are merged into one loop.")
        reason = f"Each output tile is {width} columns wide, and its columns run in SIMD lanes."
        loops.split(column, width, "across", reason)
        reason = (
            f"Each output tile is {height} rows high, and its rows reuse each vector of the right operand."
        )
        loops.split("rows", height, "down", reason)
        loops.merge(found.columns, "columns", "The loops over column panels are merged into one.")
        reason = f"Each task handles {panels} column panels, which reuse the same rows of the left operand."
        loops.split("columns", panels, "panels", reason)
        reason = (
            f"The columns alone give too few parallel tasks, so the rows are divided among {bands} tasks."
        )
        loops.split("rows", bands, "bands", reason, inner=False)
        if is_streamed:
            reason = f"Each accumulator adds {_BATCH} products between its load and its store."
            loops.split(kernel.reduced[-1], _BATCH, "batch", reason)
        order: list[Label] = [*tasks, "rows", "panels", *kernel.reduced, "down", "across", "batch"]
        reason = "The tile's loops go innermost, so that its accumulators stay in registers or in the cache."
        loops.order(order, reason)
        loops.merge(tasks, "tasks", "The outer loops are merged into one loop over parallel tasks.")
        loops.bind("tasks", ParallelType.BIDX, "The tasks are distributed over the CPU cores.")
        reason = (
            "The loop is unrolled, because an array stays in registers only if its indices are constants."
        )
        loops.bind("down", ParallelType.UNROLL, reason)
    nest.inline("Inlining lets the ops after the matmul use each output tile before it is stored.")

    total = nest.shaped[0]
    if left is not None:
        reason = "The rows of the left operand are copied just before they are used."
        nest.builder.do(ComputeAt(left, total.tensor, total.depth("rows")), reason)
        _pack(nest, left, found.left, found.left.order, "The copy has the same memory order as the operand.")
    if right is not None:
        reason = "Each task packs its panels once and reuses them for all of its rows."
        nest.builder.do(ComputeAt(right, total.tensor, total.depth("tasks")), reason)
        packed = sorted(found.right.order, key=lambda dim: dim in found.columns)
        _pack(nest, right, found.right, packed, "The columns of a packed panel are adjacent in memory.")


def _register_tile(columns: int, itemsize: int) -> tuple[int, int]:
    """The height and width of a tile of results that takes three quarters of the vector registers.

    In float32 that is 6 x 16 with AVX2, and 6 x 64 with AVX-512. A tile that overhangs the last column is
    slow, so where that would be a large part of the work, the tile is narrower and higher.
    """
    lanes, results = processor().register_lanes * 4 // itemsize, processor().registers * 3 // 4
    width = results // 6 * lanes
    while width * itemsize > 64 and columns % width > columns // 8:
        width //= 2
    return results * lanes // width, width


def _knobs(kernel: Kernel, found: Product) -> dict[str, Knob]:
    itemsize, terms = max(kernel.reductions[0].dtype.arithmetic.itemsize, 4), kernel.size(kernel.reduced)
    rows, columns = kernel.size(found.rows), kernel.size(found.columns[-1:])
    highest, widest = _register_tile(columns, itemsize)
    height = among(min(rows, highest), _HEIGHTS)
    width = among(min(columns, widest), (min(columns, 16), 4, 8, 16, 32, 64))
    strips = kernel.size(found.columns[:-1]) * -(-columns // width.default)
    batches, fitting = kernel.size(found.batches), _PANEL_BYTES // (terms * width.default * itemsize)
    least = min(strips, 4) if rows <= height.default or _is_awkward(kernel, found.left) else 1
    most = min(fitting, strips, max(batches * strips // ENOUGH_TASKS, 2))
    panels = power_of_two(max(most // 2 + 1, least), 1, 32)
    tasks = batches * -(-strips // panels.default)
    bands = power_of_two(min(ENOUGH_TASKS // tasks, rows // height.default // _FEWEST_TILES), 1, 64)
    return {"height": height, "width": width, "panels": panels, "bands": bands}


def _is_rearranged(kernel: Kernel, operand: Read) -> bool:
    """Whether the product alone reads it, once, at indices such as those of a blocked layout."""
    is_once = sum(x.tensor == operand.tensor for x in kernel.reads) == 1 and not kernel.rereads(operand)
    return is_once and not operand.is_indirect and operand.reader == kernel.reductions[0].id


def _is_awkward(kernel: Kernel, left: Read) -> bool:
    """Whether each use would convert an element, or reach for another cache line."""
    return left.itemsize < 4 or kernel.innermost(left.order) not in kernel.reduced


def _pack(nest: Nest, copy: TensorId, operand: Read, order: Sequence[Dim], reason: str) -> None:
    """Lay a copy out in this order, and fill it in that order too."""
    if (dims := operand.dims) is None:
        return
    places = sorted(range(len(dims)), key=lambda at: (None, *order).index(dims[at]))
    if places != sorted(places):
        nest.builder.do(SetAllocationOrder(copy, tuple(places)), reason)
    Loops(nest.builder, copy, dims).order(order, "The loops that fill the copy follow its memory order.")
