"""Schedules for a GPU: neighbouring threads touch neighbouring memory, at any size."""

from collections.abc import Mapping

from workbench.autoschedule.cuda import matmul, pointwise, reductions, stencil, transpose
from workbench.autoschedule.recipes.knobs import Recipe

RECIPES: Mapping[str, Recipe] = {
    "matmul": Recipe(matmul.knobs, matmul.schedule),
    "normalisation": Recipe(reductions.knobs, reductions.schedule),
    "inner reduction": Recipe(reductions.knobs, reductions.schedule),
    "outer reduction": Recipe(reductions.knobs, reductions.schedule),
    "transpose": Recipe(transpose.knobs, transpose.schedule),
    "gather": Recipe(pointwise.knobs, pointwise.schedule),
    "stencil": Recipe(stencil.knobs, stencil.schedule),
    "pointwise": Recipe(pointwise.knobs, pointwise.schedule),
}
