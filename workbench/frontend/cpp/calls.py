"""Calls of the library, and the rule for those that it lacks: pass over only what cannot touch the fusion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.frontend.cpp import library
from workbench.frontend.cpp.context import Context
from workbench.frontend.cpp.overloads import FUNCTIONS, METHODS, Mismatch, Overload
from workbench.frontend.cpp.values import Array, Cursor, of_fusion, weight
from workbench.frontend.interp.values import Unknown, first_unknown, not_understood, out_of_scope
from workbench.ir_text.op_table import unsupported

_MISSED = object()


def call_function(c: Context, name: str, arguments: Sequence[Any], template: str = "") -> Any:
    if (result := _first_fit(c, FUNCTIONS.get(name, ()), arguments, name, template)) is not _MISSED:
        return result
    c.spend(weight(list(arguments)))
    is_on_arrays = any(isinstance(x, Array) for x in arguments) and not of_fusion(arguments)
    if name.startswith("at::") or is_on_arrays:
        return _on_data(c)
    is_pure = name.startswith("std::") and not any(map(_is_mutable, arguments))
    return _unknown_call(c, name, arguments, is_pure or library.function_only_looks(name), name in FUNCTIONS)


def call_method(c: Context, name: str, arguments: Sequence[Any], template: str = "") -> Any:
    """The object is the first of the arguments."""
    if (result := _first_fit(c, METHODS.get(name, ()), arguments, name, template)) is not _MISSED:
        return result
    c.spend(weight(list(arguments)))
    if isinstance(arguments[0], Array):
        return _on_data(c)
    is_apart = isinstance(arguments[0], Unknown) and not of_fusion(arguments)
    return _unknown_call(c, name, arguments, is_apart or library.method_only_looks(name), name in METHODS)


def _first_fit(
    c: Context, overloads: Sequence[Overload], given: Sequence[Any], name: str, template: str
) -> Any:
    for overload in overloads:
        try:
            return overload(c, given, name=name, template=template)
        except Mismatch:
            continue
    return _MISSED


def _on_data(c: Context) -> Array:
    c.passed_over = "It works on data, not on the fusion."
    return Array()


def _is_mutable(value: Any) -> bool:
    return isinstance(value, list | dict | Cursor) or (of_fusion(value) and not isinstance(value, Unknown))


def _unknown_call(
    c: Context, name: str, arguments: Sequence[Any], is_harmless: bool, is_known: bool
) -> Unknown:
    unknown = first_unknown(arguments)
    if is_harmless:
        c.passed_over = "It does not change the fusion."
        return (unknown or Unknown(f"the reader does not evaluate {name}")).derived(of_fusion(arguments))
    if feature := unsupported(name, "cpp"):
        raise out_of_scope(f"{feature} ({name})")
    if not is_known:
        raise not_understood(
            f"The reader does not know {name}, which may change the fusion. Write out what it does."
        )
    if unknown:
        raise not_understood(f"Cannot call {name}: {unknown.why}.", unknown.wanted)
    raise not_understood(
        f"The reader does not know {name} with these arguments. Check their number and types."
    )
