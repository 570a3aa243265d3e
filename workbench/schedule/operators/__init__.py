"""The ops, by name. Each makes the tensors that nvFuser's op of that name makes.

Saved files call them by these names and count on the ids of the tensors made, so neither may change.
"""

from workbench.schedule.operators import (
    compute,
    indexing,
    normalisations,
    pointwise,
    products,
    reductions,
    reshaping,
    shapes,
    views,
)
from workbench.schedule.operators.builder import OPERATORS

__all__ = [
    "OPERATORS",
    "compute",
    "indexing",
    "normalisations",
    "pointwise",
    "products",
    "reductions",
    "reshaping",
    "shapes",
    "views",
]
