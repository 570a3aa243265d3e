"""Schedules for a CPU: tasks for the cores outside, and inside them loops that run along memory."""

from collections.abc import Callable

from workbench.autoschedule import ordered
from workbench.autoschedule.cpu import epilogues, matmul, pointwise, reductions
from workbench.autoschedule.nest import Nest

RECIPES: dict[str, Callable[[Nest], None]] = {
    "matmul": matmul.matmul,
    "normalisation": epilogues.normalisation,
    **dict.fromkeys(("inner reduction", "outer reduction"), reductions.reduction),
    "ordered": ordered.on_cpu,
    "transpose": pointwise.transpose,
    "gather": pointwise.pointwise,
    "stencil": pointwise.stencil,
    "pointwise": pointwise.pointwise,
}
