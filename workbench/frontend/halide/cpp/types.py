"""What Halide's C++ types do to values: conversion and construction."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr
from workbench.frontend.cpp.names import canonical
from workbench.frontend.cpp.statements import Interpreter
from workbench.frontend.cpp.syntax import Syntax
from workbench.frontend.cpp.typed import is_builtin
from workbench.frontend.cpp.values import Braces
from workbench.frontend.halide import arithmetic, library, operands
from workbench.frontend.halide.language import Datum, Func, Image, Param, RDom, RVar, Var
from workbench.frontend.halide.library import buffers
from workbench.frontend.halide.library.expressions import given_name
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.values import Unknown, check_length, not_understood

_NAMESPACES = re.compile(r"\b(?:Halide|Runtime|ConciseCasts|BoundaryConditions|Tools|Internal)::")
_SCALARS = {
    **{f"{dtype}_t": dtype for dtype in DType},
    "bool": DType.BOOL,
    "int": DType.INT32,
    "float": DType.FLOAT32,
    "double": DType.FLOAT64,
    "char": DType.INT8,
    "short": DType.INT16,
    "long": DType.INT64,
    "longlong": DType.INT64,
    "size_t": DType.UINT64,
    "unsigned": DType.UINT32,
    "unsignedint": DType.UINT32,
    "unsignedchar": DType.UINT8,
    "unsignedshort": DType.UINT16,
}
_HANDLES: dict[str, Any] = {
    "Func": Func,
    "Var": Var,
    "RVar": RVar,
    "RDom": RDom,
    "ImageParam": Image,
    "Param": Param,
}
_MADE = {*_HANDLES, "Expr", "Tuple", "Pipeline", "Target", "LoopLevel", "Range", "Type", "VarOrRVar"}
_SYNONYMS = {
    **{name: f"std::{name}" for name in ("vector", "array", "map", "pair", "string")},
    **{f"Generator{name}": name for name in ("Input", "Output")},
}
_BUFFERS = ("Buffer", "Image")
_SEQUENCES = ("std::vector", "std::array")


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


def template_parts(template: str) -> list[str]:
    parts, depth = [""], 0
    for character in template:
        depth += (character in "<(") - (character in ">)")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts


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
def _plainly(spelling: str) -> tuple[str, str]:
    name, template = canonical(_NAMESPACES.sub("", spelling))
    return _SYNONYMS.get(name, name), template


class Typing(Interpreter):
    def __init__(self, m: Model) -> None:
        self.m, m.reader = m, self
        self.aliases: dict[str, str] = {}  # of types, and the parameters of templates
        super().__init__(m.recording)

    def spelled(self, spelling: str) -> tuple[str, str]:
        """A name and its template arguments, without aliases and Halide's namespaces."""
        if self.aliases:
            spelling = re.sub(r"(?<![\w:])\w+", lambda word: self.aliases.get(word[0], word[0]), spelling)
        return _plainly(spelling)

    def dtype(self, spelling: str) -> DType | None:
        return _SCALARS.get(self.spelled(spelling)[0].removeprefix("std::"))

    def converted(self, value: Any, type_: str) -> Any:
        name, template = self.spelled(type_)
        if name != "bool" and (dtype := self.dtype(name)):
            return self._as_number(value, dtype)
        if name in _BUFFERS:
            return self._as_buffer(value, template)
        if name in _SEQUENCES and isinstance(value, list) and self._is_halide_type(template):
            return [self.converted(item, template_parts(template)[0]) for item in value]
        if name == "Expr":
            is_kept = isinstance(value, Unknown) and not (
                operands.is_undeclared(value) or isinstance(value, Datum)
            )
            return value if is_kept else NO_EXPR if value == [] else operands.expression(self.m, value)
        if name in _MADE and isinstance(value, Braces | str) and not isinstance(value, DType):
            return self.constructed(type_, value if isinstance(value, Braces) else [value])
        if name == "Func" and isinstance(value, Image):
            return self.constructed(name, [value])
        if name in _MADE:
            return value
        return super().converted(value, f"{name}<{template}>" if template else name)

    def _is_halide_type(self, template: str) -> bool:
        return self.spelled(template_parts(template)[0])[0] in (*_MADE, *_BUFFERS)

    def _as_number(self, value: Any, dtype: DType) -> Any:
        if isinstance(value, Expr):
            return arithmetic.cast(value, DType.FLOAT32 if dtype.is_float else DType.INT32)
        if isinstance(value, Datum):
            return value.derived()
        number = super().converted(value, "double" if dtype.is_float else "int64_t")
        if isinstance(number, Unknown):
            return number
        if dtype.is_half:
            return arithmetic.constant(number, dtype)
        return number if dtype in (DType.INT32, DType.FLOAT32) else typed(number, dtype)

    def _as_buffer(self, value: Any, template: str) -> Any:
        if isinstance(value, Braces):
            return self._buffer(template, value)
        if not isinstance(value, Image):
            return self._buffer(template, [])
        value.dtype = value.dtype or self.dtype(template_parts(template)[0])
        return value

    def _buffer(self, template: str, arguments: Sequence[Any]) -> Image:
        element, *dimensions = template_parts(template)
        dtype = next((x for x in arguments if isinstance(x, DType)), self.dtype(element))
        given = [x for x in arguments if not isinstance(x, str)]
        if len(given) == 1 and isinstance(given[0], Image):
            return given[0]
        made = buffers.new_buffer(self.m, dtype, _sizes(given), given_name(tuple(arguments)) or "buffer")
        if made.rank is None and dimensions and dimensions[0].isdecimal():
            made.rank = int(dimensions[0][:2])
        return made

    def constructed(self, type_: str, arguments: Sequence[Any]) -> Any:
        name, template = self.spelled(type_)
        if self.dtype(name):
            return self.converted(arguments[0] if arguments else 0, name)
        if name in _BUFFERS:
            return self._buffer(template, arguments)
        if name == "Expr" and len(arguments) < 2:
            dtype = getattr(arguments[0], "dtype", None) if arguments else None
            if isinstance(dtype, DType) and isinstance(arguments[0], int | float):
                return arithmetic.constant(arguments[0], dtype)
            return self.converted(arguments[0] if arguments else NO_EXPR, name)
        if name in _HANDLES and len(arguments) == 1 and isinstance(arguments[0], _HANDLES[name]):
            return arguments[0]
        if name in _MADE:
            if name in ("ImageParam", "Type", "Tuple") and not arguments:
                return Unknown(f"this {name} is never set")
            first = [dtype] if (dtype := self.dtype(template)) else []
            return library.call_function(self.m, name, [*first, *arguments])
        if name in _SEQUENCES and self._is_halide_type(template):
            item, *length = template_parts(template)
            count = arguments[0] if len(arguments) == 1 else self.length(length) if not arguments else None
            if isinstance(count, int):
                return [self.constructed(item, []) for _ in range(check_length(count))]
        if name == "std::string":
            return arguments[0] if arguments else ""
        if is_builtin(name):
            return super().constructed(f"{name}<{template}>", arguments)
        return self.call_function(name, arguments, template)

    def length(self, spelled: list[str]) -> Any:
        return (
            0 if not spelled else int(spelled[0][:9]) if spelled[0].isdecimal() else self.lookup(spelled[0])
        )

    def is_type(self, name: str) -> bool:
        return name in (*_MADE, *_BUFFERS, "std::string") or is_builtin(name) or self.dtype(name) is not None

    def default(self, declarator: Syntax, type_: str) -> Any:
        name = self.spelled(type_)[0]
        if declarator.kind == "array_declarator":
            if self._is_halide_type(type_):
                return self._array(declarator, type_)
            if declarator["declarator"].kind == "array_declarator":
                return Unknown(buffers.POINTER)
        if declarator.kind == "identifier" and self.is_type(name) and not self.dtype(name):
            return self.constructed(type_, [])
        unset = super().default(declarator, "int")
        return Unknown(buffers.POINTER) if declarator.kind == "pointer_declarator" else unset

    def _array(self, declarator: Syntax, type_: str) -> Any:
        lengths = []
        while declarator.kind == "array_declarator":
            lengths.append(operands.integer(self.evaluate(declarator["size"]), "the length of this array"))
            declarator = declarator["declarator"]
        if len(lengths) > 1:
            raise not_understood(
                "The reader does not know arrays of arrays of Funcs. Use a vector of vectors."
            )
        return [self.constructed(type_, []) for _ in range(check_length(lengths[0]))]
