"""The methods of a FusionDefinition and of its tensors, each as the steps that it takes."""

from workbench.frontend.nvfuser.python.library import (
    bindings,
    inputs,
    ops,
    queries,
    scheduling,
    special_ops,
    views,
)
from workbench.frontend.nvfuser.python.library.overloads import LIBRARY, call, entry, lacked
from workbench.frontend.nvfuser.table_entries import table_entries

__all__ = [
    "LIBRARY",
    "bindings",
    "call",
    "inputs",
    "lacked",
    "ops",
    "queries",
    "scheduling",
    "special_ops",
    "views",
]

for _name, _is_method, _entry in table_entries("python"):
    # The older bindings have a tensor's methods in `fd.sched`.
    for _key in (f"Tensor.{_name}", f"sched.{_name}") if _is_method else (_name.removeprefix("fd."),):
        if _key not in LIBRARY:
            entry(_key)(_entry)
