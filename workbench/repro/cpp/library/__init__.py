"""The functions and methods that the reader knows. Importing a module enters its own in the tables."""

from workbench.repro.cpp.library import aten, making, ops, queries, runs, scheduling, standard, views
from workbench.repro.cpp.library.limits import OUT_OF_SCOPE, only_looks

__all__ = [
    "OUT_OF_SCOPE",
    "aten",
    "making",
    "only_looks",
    "ops",
    "queries",
    "runs",
    "scheduling",
    "standard",
    "views",
]
