"""Schedules for a CPU: tasks for the cores outside, and inside them loops that run along memory."""

from workbench.autoschedule.cpu import matmul, pointwise, reductions

RECIPES = {
    "matmul": matmul.matmul,
    **dict.fromkeys(("normalisation", "inner reduction", "outer reduction"), reductions.reduction),
    "transpose": pointwise.transpose,
    "gather": pointwise.pointwise,
    "stencil": pointwise.stencil,
    "pointwise": pointwise.pointwise,
}
