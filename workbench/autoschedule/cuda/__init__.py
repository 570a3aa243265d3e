"""Schedules for a GPU: neighbouring threads touch neighbouring memory, at any size."""

from collections.abc import Callable

from workbench.autoschedule import ordered
from workbench.autoschedule.cuda import matmul, pointwise, reductions, transpose
from workbench.autoschedule.nest import Nest

RECIPES: dict[str, Callable[[Nest], None]] = {
    "matmul": matmul.matmul,
    **dict.fromkeys(("normalisation", "inner reduction", "outer reduction"), reductions.reduction),
    "ordered": ordered.on_gpu,
    "transpose": transpose.transpose,
    "gather": pointwise.pointwise,
    "stencil": pointwise.stencil,
    "pointwise": pointwise.pointwise,
}
