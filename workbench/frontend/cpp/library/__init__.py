"""The functions and methods that the reader knows. Importing a module enters its own in the tables."""

from workbench.frontend.cpp.library import (
    aten,
    composites,
    device,
    graphs,
    making,
    ops,
    queries,
    runs,
    scheduler_utils,
    scheduling,
    standard,
    views,
)
from workbench.frontend.cpp.library.limits import OUT_OF_SCOPE, function_only_looks, method_only_looks

__all__ = [
    "OUT_OF_SCOPE",
    "aten",
    "composites",
    "device",
    "function_only_looks",
    "graphs",
    "making",
    "method_only_looks",
    "ops",
    "queries",
    "runs",
    "scheduler_utils",
    "scheduling",
    "standard",
    "views",
]
