"""Halide's functions and methods. Importing a module enters its own in the tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.diagnostics import Error, plural
from workbench.frontend.halide.language import Datum, Func
from workbench.frontend.halide.library import buffers, expressions, funcs, pipelines, targets
from workbench.frontend.halide.library.table import LIBRARY
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import is_host_number, is_symbolic, is_undeclared
from workbench.frontend.interp import values
from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.values import Unknown, not_understood

__all__ = ["buffers", "expressions", "funcs", "pipelines", "targets"]

LACKED = {
    **dict.fromkeys(("scatter", "gather"), "stores to several locations in one update"),
    "define_extern": "extern stages",
    "fast_integer_divide_round_to_zero": "this arithmetic function",
    "propagate_adjoints": "derivatives",
}


def has_function(name: str) -> bool:
    return name in LIBRARY


def makes_expression(symbol: str, left: Any, right: Any) -> bool:
    """Whether an operator is Halide's. Arithmetic on a name that the text does not define is, too."""
    sides = (left, right)
    if any(isinstance(x, str | None) for x in sides):
        return False
    if any(is_symbolic(x) for x in sides):
        is_data = any(isinstance(x, Unknown) and not is_undeclared(x) for x in sides)
        is_printed = symbol == "<<" and isinstance(left, Unknown) and not isinstance(left, Datum)
        return not is_printed and not (is_data and any(map(is_host_number, sides)))
    if any(isinstance(x, Func) for x in sides):
        return not any(isinstance(x, Unknown) for x in sides)
    is_arithmetic = symbol in ("+", "-", "*", "/", "%") and any(map(is_undeclared, sides))
    return is_arithmetic and all(is_undeclared(x) or isinstance(x, int) for x in sides)


def has_method(kind: type, name: str) -> bool:
    return LIBRARY.method_name(kind, name) is not None


def call(m: Model, name: str, arguments: Sequence[Any], *owner: Any) -> Any:
    """Of a function, or with an `owner` of its method."""
    if (entry := LIBRARY.method_name(type(*owner), name) or "" if owner else name) not in LIBRARY:
        raise unknown_call(name)
    try:
        return LIBRARY.call(m, entry, [*owner, *arguments])
    except Mismatch:
        count = plural(len(arguments), "argument")
        raise not_understood(
            f"The workbench does not recognize {name} with {count}. Check the call."
        ) from None


def unknown_call(name: str) -> Error:
    return values.unknown_call(name, LACKED.get(name))
