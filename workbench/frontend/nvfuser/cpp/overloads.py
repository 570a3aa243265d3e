"""The tables of nvFuser's C++ functions and methods, and the conversions of their arguments."""

from __future__ import annotations

from typing import Any

from workbench.arith.expr import Expr, const
from workbench.frontend.interp.binder import Library, Mismatch
from workbench.frontend.interp.cpp.standard import implicit
from workbench.frontend.interp.cpp.values import Enumerator
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.values import FreeScalar
from workbench.ir_text.spellings import ENUMERATIONS


def convert(c: Context, value: Any, wanted: Any) -> Any:
    if wanted is Expr and isinstance(value, int | float | FreeScalar):
        return c.inputs.symbol(value) if isinstance(value, FreeScalar) else const(value)
    if isinstance(value, Enumerator) and wanted in ENUMERATIONS:
        return _convert_enumerator(value, wanted)
    return implicit(convert, c, value, wanted)


FUNCTIONS, METHODS = Library(convert), Library(convert)  # the object is a method's first argument
function, method = FUNCTIONS.entry, METHODS.entry


def _convert_enumerator(value: Enumerator, wanted: Any) -> Any:
    enumeration, known = ENUMERATIONS[wanted]
    if value.enumeration != enumeration:
        raise Mismatch
    if value.name not in known:
        raise out_of_scope(f"{enumeration}::{value.name}")
    return known[value.name]
