"""Schedules for a CPU: tasks for the cores outside, and inside them loops that run along memory."""

from workbench.autoschedule import ordered
from workbench.autoschedule.cpu import epilogues, matmul, pointwise, reductions

RECIPES = {
    "matmul": matmul.matmul,
    "normalisation": epilogues.normalisation,
    **dict.fromkeys(("inner reduction", "outer reduction"), reductions.reduction),
    "ordered": ordered.on_cpu,
    "transpose": pointwise.transpose,
    "gather": pointwise.pointwise,
    "stencil": pointwise.stencil,
    "pointwise": pointwise.pointwise,
}
