"""What Halide's C++ types do to values: conversion and construction."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from workbench.arith.dtypes import DType
from workbench.frontend.halide import arithmetic, library, operands
from workbench.frontend.halide.language import Datum, Func, Image, Param, RDom, RVar, Var, checked_rank
from workbench.frontend.halide.library import buffers
from workbench.frontend.halide.library.expressions import given_name
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.type_names import split_template, template_parts
from workbench.frontend.interp.cpp.values import Braces, copied
from workbench.frontend.interp.values import Unknown

_NAMESPACES = re.compile(
    r"^\s*::|\b(?:Halide|Runtime|ConciseCasts|BoundaryConditions|Tools|Internal)::|\bGenerator(?=(?:In|Out)put\b)"
)
_HANDLES: dict[str, Any] = {
    "Func": Func,
    "Var": Var,
    "RVar": RVar,
    "RDom": RDom,
    "ImageParam": Image,
    "Param": Param,
}
_BUFFERS = ("Buffer", "Image")
CLASSES = {
    *_HANDLES,
    *_BUFFERS,
    "Expr",
    "Tuple",
    "Realization",
    "Pipeline",
    "Target",
    "LoopLevel",
    "Range",
    "Region",
    "Type",
    "VarOrRVar",
}


class TypedInt(int):
    """A number whose C++ type `Expr(…)` keeps."""

    dtype: DType


class TypedFloat(float):
    dtype: DType


class NoExpr(Unknown):
    """What `Expr()` gives."""


NO_EXPR = NoExpr("an Expr here is never given a value")


def typed(value: float, dtype: DType) -> TypedInt | TypedFloat:
    made = TypedFloat(value) if dtype.is_float else TypedInt(arithmetic.constant(value, dtype).value)
    made.dtype = dtype
    return made


def _sizes(given: list[Any]) -> list[Any] | None:
    """Those among a Buffer's arguments, unless they cannot be told from its data."""
    first = given[0] if given else None
    is_pointer = isinstance(first, Unknown) and first.why == buffers.POINTER
    if isinstance(first, Braces):
        return list(operands.flat(first))
    if isinstance(first, list) and not given[1:] and any(isinstance(x, float) for x in first):
        return [len(first)]
    if is_pointer or isinstance(first, list | None):
        return given[1:] if given[1:] and not any(isinstance(x, list) for x in given[1:]) else None
    return None if isinstance(first, Unknown) and not operands.is_undeclared(first) else given


@lru_cache(4096)
def canonical(spelling: str) -> tuple[str, str]:
    return split_template(_NAMESPACES.sub("", spelling))


def converted(cpp: Interpreter, m: Model, value: Any, name: str, template: str) -> Any:
    if name in _BUFFERS and type(value) is list and len(value) == 1:  # a Realization
        return converted(cpp, m, value[0], name, template)
    if name in _BUFFERS and isinstance(value, Image):
        value.dtype = value.dtype or cpp.dtype(template_parts(template)[0])
    elif name in _BUFFERS:
        return _buffer(cpp, m, template, value if isinstance(value, Braces) else [])
    elif name == "Expr":
        is_kept = isinstance(value, Unknown) and not (
            operands.is_undeclared(value) or isinstance(value, Datum)
        )
        return value if is_kept else NO_EXPR if value == [] else operands.expression(m, value)
    elif name == "Region":
        return copied(value)
    elif name == "Tuple" and not isinstance(value, Unknown):
        return operands.values(m, value)
    elif isinstance(value, Braces):
        return constructed(cpp, m, name, template, value)
    elif type(value) is str or (name == "Func" and isinstance(value, Image)):
        return constructed(cpp, m, name, template, [value])
    return value


def constructed(cpp: Interpreter, m: Model, name: str, template: str, arguments: Sequence[Any]) -> Any:
    if name in _BUFFERS:
        return _buffer(cpp, m, template, arguments)
    match arguments:
        case [TypedInt() | TypedFloat() as number] if name == "Expr":
            return arithmetic.constant(number, number.dtype)
        case [str() as text] if name == "Expr" and not isinstance(text, DType):
            return NoExpr("strings are not supported in expressions")
        case [] | [int()] if name == "Region":  # each dimension has no bounds until it is given some
            return [[None, None] for _ in range(checked_rank(arguments[0] if arguments else 0) or 0)]
        case [] | [_] if name == "Expr":
            return converted(cpp, m, arguments[0], name, "") if arguments else NO_EXPR
        case [handle] if isinstance(handle, _HANDLES.get(name, ())):
            return handle
        case [] if name in ("ImageParam", "Type", "Tuple"):
            return Unknown(f"this {name} is never set")
    first = [dtype] if (dtype := cpp.dtype(template)) else []
    return library.call(m, name, [*first, *arguments])


def _buffer(cpp: Interpreter, m: Model, template: str, arguments: Sequence[Any]) -> Image:
    element, *dimensions = template_parts(template)
    dtype = next((x for x in arguments if isinstance(x, DType)), cpp.dtype(element))
    given = [x for x in arguments if not isinstance(x, str)]
    if len(given) == 1 and isinstance(given[0], Image):
        return given[0]
    made = buffers.new_buffer(m, dtype, _sizes(given), given_name(tuple(arguments)) or "buffer")
    if made.rank is None and dimensions and dimensions[0].isdecimal():
        made.rank = int(dimensions[0][:2])
    return made
