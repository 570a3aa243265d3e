"""The ops, by name. Each makes the tensors that nvFuser's op of that name makes.

Saved files call them by these names and count on the ids of the tensors made, so neither may change.
"""

from workbench.ops import broadcast, compute, indexing, pointwise, reductions, reshape, views
from workbench.ops.builder import OPERATORS

__all__ = [
    "OPERATORS",
    "broadcast",
    "compute",
    "indexing",
    "pointwise",
    "reductions",
    "reshape",
    "views",
]
