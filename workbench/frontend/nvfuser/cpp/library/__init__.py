"""The functions and methods that the reader knows. Importing a module enters its own in the tables."""

import importlib
import pkgutil

from workbench.frontend.nvfuser.cpp.names import canonical
from workbench.frontend.nvfuser.cpp.overloads import FUNCTIONS, METHODS, function, method
from workbench.frontend.nvfuser.table_entries import table_entries

__all__ = ["FUNCTIONS", "METHODS"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

for _spelling, _is_method, _entry in table_entries("cpp"):
    _name = canonical(_spelling)[0]
    if _name not in (METHODS if _is_method else FUNCTIONS):
        (method if _is_method else function)(_name)(_entry)
