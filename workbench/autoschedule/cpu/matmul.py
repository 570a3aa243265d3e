"""Products: a small tile of results in registers, over packed panels of the right operand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from workbench.autoschedule.accesses import Access
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.patterns import Product, product
from workbench.autoschedule.recipes.knobs import Knob, Values, among, power_of_two
from workbench.autoschedule.recipes.loops import Label, Loops
from workbench.autoschedule.recipes.matmul import can_be_staged, stage
from workbench.autoschedule.recipes.nest import Nest
from workbench.autoschedule.segmenter.iteration_space import Dim
from workbench.ir.domain import ParallelType
from workbench.ir.op import TensorId
from workbench.ir.tensor import Memory
from workbench.schedule.primitives.compute_at import ComputeAt
from workbench.schedule.primitives.loops import SetAllocationOrder

_ENOUGH_TASKS = 16
_TILE_ROW_BYTES = 64  # two vectors; six such rows leave registers for the operands
_PANEL_BYTES = 1 << 17  # of a task's panels together, which stay in the second cache
_FEW_ROWS = 4
_BATCH = 4
_FEWEST_TILES = 16  # that go down a panel, to pay for packing it


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    found = product(kernel)
    assert found
    itemsize, terms = kernel.reductions[0].dtype.arithmetic.itemsize, kernel.size(kernel.reduced)
    rows, columns = kernel.size(found.rows), kernel.size(found.columns[-1:])
    if _is_streamed(kernel, found):
        return {
            "height": Knob(rows, (rows,)),
            "width": power_of_two(min(columns / 2, 2048), 64, 2048),
        }
    height = among(min(rows, 6), (1, 2, 3, 4, 6, 8, 12))
    width = among(min(columns, _TILE_ROW_BYTES // max(itemsize, 4)), (min(columns, 16), 4, 8, 16, 32, 64))
    strips = kernel.size(found.columns[:-1]) * -(-columns // width.default)
    batches, fitting = kernel.size(found.batches), _PANEL_BYTES // (terms * width.default * max(itemsize, 4))
    least = min(strips, 4) if rows <= height.default or _is_awkward(kernel, found.left) else 1
    most = min(fitting, strips, max(batches * strips // _ENOUGH_TASKS, 2))
    panels = power_of_two(max(most // 2 + 1, least), 1, 32)
    tasks = batches * -(-strips // panels.default)
    bands = power_of_two(min(_ENOUGH_TASKS // tasks, rows // height.default // _FEWEST_TILES), 1, 64)
    return {"height": height, "width": width, "panels": panels, "bands": bands}


def _is_streamed(kernel: Kernel, found: Product) -> bool:
    """With so few rows, packing does not pay. A wide tile in the cache reads the right operand in order."""
    is_wide = (
        kernel.innermost(found.right.order) == found.columns[-1] and kernel.size(found.columns[-1:]) >= 512
    )
    return is_wide and kernel.size(found.rows) <= _FEW_ROWS


def schedule(nest: Nest, values: Values) -> None:
    kernel, found = nest.kernel, product(nest.kernel)
    assert found
    right = left = None
    values = {"panels": 1, "bands": 1, **values}
    can_pack = can_be_staged(kernel, found.right) or _is_rearranged(kernel, found.right)
    if can_pack and not _is_streamed(kernel, found):
        right = stage(
            nest, found.right, Memory.LOCAL, "Packed, a panel is contiguous and stays in the cache."
        )
    if can_be_staged(kernel, found.left) and _is_awkward(kernel, found.left) and values["panels"] > 1:
        left = stage(
            nest, found.left, Memory.LOCAL, "The rows of a tile are then fetched once for all panels."
        )
    total = nest.spread(partial(_tile, kernel, found, values))
    nest.inline("The epilogue takes each tile of results from the registers.")
    if left is not None:
        nest.draft.do(ComputeAt(left, total.tensor, total.depth("rows")), "They are copied just before use.")
        _pack(nest, left, found.left, found.left.order, "The copy lies as the operand does.")
    if right is not None:
        reason = "A task packs its panels once, for all its rows."
        nest.draft.do(ComputeAt(right, total.tensor, total.depth("tasks")), reason)
        order = sorted(found.right.order, key=lambda dim: dim in found.columns)
        _pack(nest, right, found.right, order, "The columns of a panel lie side by side.")


def _is_rearranged(kernel: Kernel, operand: Access) -> bool:
    """Whether the product alone reads it, once, at indices such as those of a blocked layout."""
    reads = [x for x in kernel.reads if x.tensor == operand.tensor]
    is_once = kernel.size(operand.depends) <= kernel.size(kernel.state[operand.tensor].visible)
    return (
        is_once and len(reads) == 1 and not operand.is_indirect and operand.reader == kernel.reductions[0].id
    )


def _is_awkward(kernel: Kernel, left: Access) -> bool:
    """Whether each use would convert an element, or reach for another cache line."""
    return left.itemsize < 4 or kernel.innermost(left.order) not in kernel.reduced


def _tile(kernel: Kernel, found: Product, values: Values, loops: Loops) -> None:
    height, width, panels, bands = (values[knob] for knob in ("height", "width", "panels", "bands"))
    *outer, column = found.columns
    loops.merge(found.rows, "rows", "One loop over all the rows.")
    loops.split(column, width, "across", f"A tile of results is {width} columns wide, in vector lanes.")
    loops.split("rows", height, "down", f"Its {height} rows reuse each vector of the right operand.")
    loops.merge([*outer, column], "columns", "One loop over all the panels of columns.")
    loops.split("columns", panels, "panels", f"{panels} panels reuse the rows of the left operand.")
    loops.split(
        "rows", bands, "bands", f"The columns make few tasks, so {bands} share the rows.", inner=False
    )
    tasks: list[Label] = [*found.batches, "columns", "bands"]
    tile = ["down", "across"]
    if _is_streamed(kernel, found):
        loops.split(
            kernel.reduced[-1], _BATCH, "batch", f"A result takes {_BATCH} terms each time that it is loaded."
        )
        tile.append("batch")
    order: list[Label] = [*tasks, "rows", "panels", *kernel.reduced, *tile]
    loops.order(order, "The tile goes innermost, so that its results stay near at hand.")
    loops.merge(tasks, "tasks", "One loop over all the tasks.")
    loops.bind("tasks", ParallelType.BIDX, "The cores share out the tasks.")
    loops.bind("down", ParallelType.UNROLL, "Only constant indices keep an array in registers.")


def _pack(nest: Nest, copy: TensorId, operand: Access, order: Sequence[Dim], reason: str) -> None:
    """Lay a copy out in this order, and fill it in that order too."""
    if (dims := operand.dims) is None:
        return
    places = sorted(range(len(dims)), key=lambda at: (None, *order).index(dims[at]))
    if places != sorted(places):
        nest.draft.do(SetAllocationOrder(copy, tuple(places)), reason)
    Loops(nest.draft, copy, dims).order(order, "It is filled in the order in which it lies.")
