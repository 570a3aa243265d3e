"""What a declared type does to a value: conversion and construction."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench.frontend.cpp.calls import call_function
from workbench.frontend.cpp.context import Context
from workbench.frontend.cpp.names import canonical
from workbench.frontend.cpp.overloads import FUNCTIONS
from workbench.frontend.cpp.values import Array, Braces, Cursor, Set, copied, of_fusion, weight
from workbench.frontend.interp.values import Unknown, check_length, first_unknown

_INTEGER = re.compile(
    r"(?:std::)?(?:(?:unsigned|signed|long|short|int)+|u?int\d+_t|s?size_t|nvfuser_index_t)"
)
_NARROW = re.compile(r"(?:std::)?u?int(8|16|32)_t|(?:unsigned|signed|short|int)+")
_SEQUENCES = {
    "std::vector",
    "std::array",
    "std::deque",
    "std::list",
    "std::initializer_list",
    "at::IntArrayRef",
    "at::ArrayRef",
}
_SETS = {"std::unordered_set", "std::set", "VectorOfUniqueEntries"}
_MAPS = {"std::unordered_map", "std::map"}
_TUPLES = {"std::pair", "std::tuple"}


def is_number(name: str) -> bool:
    return name in ("bool", "float", "double") or bool(_INTEGER.fullmatch(name))


def is_builtin(name: str) -> bool:
    return is_number(name) or name in _SEQUENCES | _SETS | _MAPS | _TUPLES


def converted(c: Context, value: Any, type_: str) -> Any:
    """A copy of the value, as a variable of this type holds it."""
    name, template = canonical(type_)
    if is_number(name):
        return _as_number(value[0] if isinstance(value, Braces) and len(value) == 1 else value, name)
    if isinstance(value, Unknown) and name.startswith("at::Tensor"):
        return Array()
    c.spend(check_length(weight(value) - 1))
    if not isinstance(value, list):
        return copied(value)
    if name in _SEQUENCES and (is_number(template) or isinstance(value, Braces)):
        return [converted(c, item, template) for item in value]
    if name in _SETS:
        c.spend(len(value) ** 2 // 100)
        distinct = Set(item for at, item in enumerate(value) if item not in value[:at])
        return first_unknown(value) or distinct.settled()
    if name in _MAPS:
        return _as_map(value)
    if isinstance(value, Braces) and name in FUNCTIONS:
        return call_function(c, name, value, template)
    return copied(value)


def constructed(c: Context, type_: str, arguments: Sequence[Any]) -> Any:
    """`Type(arguments)`."""
    name, template = canonical(type_)
    if is_number(name):
        return converted(c, arguments[0] if arguments else 0, type_)
    if name in _TUPLES:
        return converted(c, arguments[0] if len(arguments) == 1 else list(arguments), "")
    if not is_builtin(name):
        return call_function(c, name, arguments, template)
    match arguments:
        case []:
            return converted(c, Braces(), type_) if name != "std::array" else _empty_array(template)
        case [list() | dict() as items]:
            return converted(c, items, type_)
        case [Cursor() as first, Cursor() as last]:
            return converted(c, list(first.items[first.index : last.index]), type_)
        case [int(length), *fill] if name in _SEQUENCES and len(fill) < 2:
            item = (
                fill[0]
                if fill
                else constructed(c, template, [])
                if is_builtin(canonical(template)[0])
                else None
            )
            c.spend(check_length(length * weight(item)))
            return converted(c, [item] * length, type_)
    return first_unknown(arguments) or Unknown(f"the reader cannot build this {name}", of_fusion(arguments))


def _empty_array(template: str) -> Any:
    length = template.rpartition(",")[2]
    if not re.fullmatch(r"[0-9]{1,9}", length):
        return Unknown("the reader does not know the length of this array")
    return [Unknown("this item was never set")] * check_length(int(length))


def _as_number(value: Any, name: str) -> Any:
    if isinstance(value, Braces) and not value:
        value = 0
    if isinstance(value, Unknown):
        return replace(value, of_fusion=False)
    if name == "bool" and (value is None or of_fusion(value)):
        return value is not None
    if not isinstance(value, int | float):
        return Unknown("it depends on the data" if isinstance(value, Array) else "it is not a number")
    if name in ("bool", "float", "double"):
        return bool(value) if name == "bool" else float(value)
    return _wrapped(int(value), name) if abs(value) < 2**64 else Unknown(f"{value} is not an integer")


def _wrapped(value: int, name: str) -> int:
    """An integer type of 32 bits or fewer keeps only the low bits, so 300 as a `uint8_t` is 44."""
    if not (found := _NARROW.fullmatch(name)):
        return value
    bits = int(found[1] or (16 if "short" in name else 32))
    least = 0 if name.removeprefix("std::").startswith("u") else -(1 << (bits - 1))
    return (value - least) % (1 << bits) + least


def _as_map(pairs: list[Any]) -> Any:
    if all(
        isinstance(p, list) and len(p) == 2 and not isinstance(p[0], list | dict | Unknown) for p in pairs
    ):
        entries: dict[Any, Any] = {}
        for key, value in pairs:
            entries.setdefault(key, copied(value))
        return entries
    return Unknown("the reader cannot build this map", of_fusion(pairs))
