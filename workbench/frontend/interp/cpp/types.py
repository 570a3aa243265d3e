"""What a declared type does to a value: conversion and construction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench.arith.dtypes import DType
from workbench.frontend.interp.cpp import functions
from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.type_names import number_type, template_parts
from workbench.frontend.interp.cpp.values import (
    Braces,
    Class,
    Cursor,
    Data,
    Map,
    Record,
    Set,
    Vector,
    copied,
    is_key,
    member,
    of_fusion,
    weight,
)
from workbench.frontend.interp.values import Unknown, check_length, first_unknown

_SEQUENCES = {f"std::{name}" for name in ("vector", "array", "deque", "list", "initializer_list")}
_SETS = {"std::unordered_set", "std::set"}
_MAPS = {"std::unordered_map", "std::map"}
_TUPLES = {"std::pair", "std::tuple"}
_CONTAINERS = {*_SEQUENCES, *_SETS, *_MAPS, *_TUPLES, "std::string"}


def is_type(cpp: Interpreter, name: str) -> bool:
    return name in _CONTAINERS or bool(number_type(name)) or isinstance(cpp.held(name), Class)


def converted(cpp: Interpreter, value: Any, type_: str) -> Any:
    name, template = cpp.spelled(type_)
    if dtype := number_type(name):
        return _as_number(cpp, value[0] if isinstance(value, Braces) and len(value) == 1 else value, dtype)
    cpp.spend(check_length(weight(value) - 1))
    if isinstance(made := cpp.held(name), Class) and not isinstance(value, Unknown):
        if not isinstance(value, Record) or value.kind:
            return functions.instance(cpp, made, value if isinstance(value, Braces) else [value], template)
        record = functions.instance(cpp, made, [], template)
        for place, given in ((member(record, key), given) for key, given in value.fields.items()):
            place.put(cpp.dialect.converted(given, place.type))
        return record
    if not isinstance(value, list):
        return copied(value)
    if name in _SEQUENCES:
        item_type = template_parts(template)[0]
        return Vector((cpp.dialect.converted(item, item_type) for item in value), item_type)
    if name in _SETS:
        cpp.spend(len(value) ** 2 // 100)
        distinct = Set(item for at, item in enumerate(value) if item not in value[:at])
        return first_unknown(value) or distinct.settled()
    if name in _MAPS:
        return _as_map(cpp, value, [*template_parts(template), ""][1])
    if isinstance(value, Braces) and name not in _TUPLES and cpp.dialect.is_type(name):
        return cpp.dialect.constructed(type_, value)
    return copied(value)


def constructed(cpp: Interpreter, type_: str, arguments: Sequence[Any]) -> Any:
    (name, template), convert = cpp.spelled(type_), cpp.dialect.converted
    if number_type(name):
        return convert(arguments[0] if arguments else 0, type_)
    if isinstance(made := cpp.held(name), Class):
        return functions.instance(cpp, made, arguments, template)
    if name not in _CONTAINERS:
        return cpp.dialect.call_function(name, arguments, template)
    if name in _TUPLES:
        return convert(arguments[0] if len(arguments) == 1 else list(arguments), "")
    item_type, *length = template_parts(template)
    match arguments:
        case _ if name == "std::string":
            return arguments[0] if arguments else ""
        case [] if name != "std::array":
            return convert(Braces(), type_)
        case [] if length and isinstance(count := cpp.lookup(length[0]), int):
            never_set = [Unknown("this item was never set")] * bool(cpp.dtype(item_type))
            return Vector(filled(cpp, item_type, count, never_set), item_type)
        case [list() | dict() as items]:
            return convert(items, type_)
        case [Cursor() as first, Cursor() as last]:
            return convert(first.until(last), type_)
        case [int(count), *fill] if name in _SEQUENCES and len(fill) < 2:
            return Vector(filled(cpp, item_type, count, fill), item_type)
    return first_unknown(arguments) or Unknown(
        f"the workbench cannot build this {name}", of_fusion(arguments)
    )


def filled(cpp: Interpreter, type_: str, count: int, fill: Sequence[Any] = ()) -> list[Any]:
    """New items for a vector: copies of the one in `fill`, or else each made afresh."""
    cpp.spend(check_length(count * weight(fill[0] if fill else None)))
    if fill or not cpp.dialect.is_type(cpp.spelled(type_)[0]):
        return [cpp.dialect.converted(fill[0], type_) if fill else None for _ in range(count)]
    return [cpp.dialect.constructed(type_, []) for _ in range(count)]


def _as_number(cpp: Interpreter, value: Any, dtype: DType) -> Any:
    """An integer type of 32 bits or fewer keeps only the low bits, so 300 as a `uint8_t` is 44."""
    if isinstance(value, Braces) and not value:
        value = 0
    if isinstance(value, Unknown):
        return replace(value, of_fusion=False)
    if dtype is DType.BOOL and (value is None or of_fusion(value)):
        return value is not None
    if not isinstance(value, int | float):
        return Unknown("it depends on the data" if isinstance(value, Data) else "it is not a number")
    if not dtype.is_integer:
        return cpp.dialect.number(float(value), dtype) if dtype.is_float else bool(value)
    if not abs(value) < 2**64:
        return Unknown(f"{value} is not an integer")
    least, most = dtype.limits
    wrapped = (int(value) - least) % (most + 1 - least) + least
    return cpp.dialect.number(wrapped if dtype.itemsize < 8 else int(value), dtype)


def _as_map(cpp: Interpreter, pairs: list[Any], item_type: str) -> Any:
    if not all(isinstance(pair, list) and len(pair) == 2 and is_key(pair[0]) for pair in pairs):
        return Unknown("the workbench cannot build this map", of_fusion(pairs))
    name = cpp.spelled(item_type)[0]
    is_plain = name in _CONTAINERS or number_type(name)
    made = Map(
        (), item_type, constructed(cpp, item_type, []) if is_plain else Unknown("this item was never set")
    )
    for key, value in pairs:
        made.setdefault(key, cpp.dialect.converted(value, item_type))
    return made
