"""Two orders in memory, which meet in a tile that stays in the cache."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from workbench.autoschedule.cpu import pointwise
from workbench.autoschedule.kernels import Kernel
from workbench.autoschedule.patterns import crossing
from workbench.autoschedule.recipes.knobs import Knob, Values, power_of_two
from workbench.autoschedule.recipes.loops import Loops
from workbench.autoschedule.recipes.nest import Nest
from workbench.autoschedule.recipes.transpose import cut_into_tiles, turn_round
from workbench.ir.domain import ParallelType


def knobs(kernel: Kernel) -> Mapping[str, Knob]:
    crossed = crossing(kernel)
    assert crossed
    if crossed.is_narrow:
        return pointwise.knobs(kernel)
    return {
        "height": power_of_two(min(crossed.height, 64), 8, 512),
        "width": power_of_two(min(crossed.width, 256), 8, 512),
        "buffered": Knob(1, (0, 1)),
    }


def schedule(nest: Nest, values: Values) -> None:
    crossed = crossing(nest.kernel)
    assert crossed
    if crossed.is_narrow:  # the few rows that are open at once stay in the cache
        pointwise.schedule(nest, values)
        return
    turned = turn_round(nest, crossed.others)[1] if values["buffered"] else []

    def shape(loops: Loops, slow: str, fast: str) -> None:
        cut_into_tiles(loops, nest.kernel, crossed, values["height"], values["width"])
        loops.order(["tiles", slow, fast], "The innermost loop goes along this tensor's own innermost axis.")
        loops.bind("tiles", ParallelType.BIDX, "The cores share out the tiles.")

    nest.spread(partial(shape, slow="across", fast="along"), [x for x in nest.dims_of if x not in turned])
    if turned:
        nest.spread(partial(shape, slow="along", fast="across"), turned)
    nest.inline("A task keeps one tile at a time, and one element of the rest.")
