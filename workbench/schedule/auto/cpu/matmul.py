"""Products: a small tile of results in registers, over a packed panel of the right operand."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.ir.axes import ParallelType
from workbench.ir.tensors import Memory
from workbench.schedule.auto.kernels import Kernel
from workbench.schedule.auto.knobs import Knob, Values, among, power_of_two
from workbench.schedule.auto.loops import Loops
from workbench.schedule.auto.nest import Nest
from workbench.schedule.auto.patterns import product
from workbench.schedule.auto.products import can_be_staged, stage
from workbench.schedule.placement import ComputeAt


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    found = product(kernel)
    assert found
    return {
        "height": among(min(kernel.size(found.rows[-1:]), 6), (1, 2, 4, 6, 8, 12)),
        "width": power_of_two(min(kernel.size(found.columns[-1:]), 16), 4, 64),
    }


def schedule(nest: Nest, values: Values) -> None:
    kernel, found = nest.kernel, product(nest.kernel)
    assert found
    row, column, height, width = found.rows[-1], found.columns[-1], values["height"], values["width"]
    outer = [*found.batches, *found.columns]
    why = "Packed, a panel of its columns is contiguous and stays in the cache."
    panel = stage(nest, found.right, Memory.LOCAL, why) if can_be_staged(kernel, found.right) else None

    def shape(loops: Loops) -> None:
        loops.split(column, width, "columns", f"A tile of results is {width} columns wide: a few vectors.")
        loops.split(row, height, "rows", f"Its {height} rows reuse each vector of the right operand.")
        order = [*outer, *found.rows, *kernel.reduced, "rows", "columns"]
        loops.order(order, "The tile goes innermost, so that it stays in registers.")
        loops.merge(outer, "panels", "One loop over all the panels of columns.")
        loops.bind("panels", ParallelType.BIDX, "The cores share out the panels.")
        loops.bind("rows", ParallelType.UNROLL, "Only constant indices keep an array in registers.")

    total = nest.spread(shape)
    nest.inline("The epilogue takes each tile of results from the registers.")
    if panel is not None:
        nest.draft.do(ComputeAt(panel, total.tensor, 1), "A task packs its panel once, for all the rows.")
        assert found.right.dims is not None
        packing = Loops(nest.draft, panel, found.right.dims)
        packing.order(
            [*(dim for dim in found.right.order if dim != column), column], "Its columns lie side by side."
        )
