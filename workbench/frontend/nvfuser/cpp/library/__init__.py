"""The functions and methods that the reader knows. Importing a module enters its own in the tables."""

from workbench.frontend.nvfuser.cpp.library import (
    aten,
    composites,
    copies,
    device,
    graphs,
    making,
    ops,
    queries,
    runs,
    scheduler_utils,
    scheduling,
    views,
)
from workbench.frontend.nvfuser.cpp.library.limits import function_only_looks, method_only_looks
from workbench.frontend.nvfuser.cpp.overloads import FUNCTIONS, METHODS, function, method
from workbench.frontend.nvfuser.table_entries import table_entries

__all__ = [
    "aten",
    "composites",
    "copies",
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
    "views",
]

for _name, _is_method, _entry in table_entries("cpp"):
    if _name not in (METHODS if _is_method else FUNCTIONS):
        (method if _is_method else function)(_name)(_entry)
