"""The tables of nvFuser's C++ functions and methods, and the conversions of their arguments."""

from __future__ import annotations

from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, const
from workbench.frontend.interp.binder import Library
from workbench.frontend.interp.cpp.standard import implicit
from workbench.frontend.interp.cpp.values import Enumerator
from workbench.frontend.interp.values import out_of_scope
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.values import Array, AxisClone, AxisRef, FreeScalar
from workbench.frontend.nvfuser.views import View
from workbench.ir_text.spellings import ENUMERATIONS


def convert(c: Context, value: Any, wanted: Any) -> Any:
    if wanted is Expr and isinstance(value, int | float | FreeScalar):
        return c.inputs.symbol(value) if isinstance(value, FreeScalar) else const(value)
    if wanted is View and isinstance(value, Array) and value.shape is not None:
        return value.view
    if wanted is AxisRef and isinstance(value, AxisClone) and value.axis:
        return value.axis
    if isinstance(value, Enumerator) and value.name == "Null" and wanted == DType | None:
        return None
    if isinstance(value, Enumerator) and wanted in ENUMERATIONS:
        enumeration, known = ENUMERATIONS[wanted]
        if value.enumeration == enumeration and value.name not in known:
            raise out_of_scope(f"{enumeration}::{value.name}")
        if value.enumeration == enumeration:
            return known[value.name]  # None for a member such as `CacheOp::Unspecified`
    return implicit(convert, c, c.resolved(value, wanted), wanted)


FUNCTIONS, METHODS = Library(convert), Library(convert)  # the object is a method's first argument
function, method = FUNCTIONS.entry, METHODS.entry
