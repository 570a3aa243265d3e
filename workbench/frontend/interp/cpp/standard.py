"""The standard library: containers, ranges and arithmetic."""

from __future__ import annotations

import math
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.frontend.interp.binder import Conversion, Library, Mismatch, convert_union
from workbench.frontend.interp.cpp import arithmetic
from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.types import filled
from workbench.frontend.interp.cpp.values import (
    Braces,
    Cursor,
    Place,
    Record,
    Set,
    Vector,
    Window,
    entries,
    is_key,
    item,
    weight,
)
from workbench.frontend.interp.values import Unknown, check_length, first_unknown

CONSTANTS = {
    "M_PI": math.pi,
    "M_E": math.e,
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "INFINITY": math.inf,
    "NAN": math.nan,
    "FLT_MAX": float(np.finfo("f").max),
    "RAND_MAX": 2**31 - 1,
    "INT_MAX": 2**31 - 1,
    "INT_MIN": -(2**31),
    "std::nullopt": None,
    "__LINE__": Unknown("it is a line number"),
    "__FILE__": Unknown("it is a file name"),
}
_ON_FLOATS = (
    *(name for base in ("sin", "cos", "tan") for name in (base, f"a{base}", f"{base}h", f"a{base}h")),
    *("atan2", "sqrt", "exp", "log", "log2", "pow", "fabs", "floor", "ceil", "trunc", "erf"),
)
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "gcd": math.gcd,
    "lcm": math.lcm,
    # Unlike Python's and Halide's, these take a half away from zero.
    **dict.fromkeys(("round", "roundf"), lambda x: math.copysign(math.floor(abs(x) + 0.5), x)),
    "lround": lambda x: int(_ON_NUMBERS["round"](x)),
    "bit_ceil": lambda n: 1 << max(n - 1, 0).bit_length(),
}
MATH = {*_ON_NUMBERS, *_ON_FLOATS, *(f"{name}f" for name in _ON_FLOATS)}


def implicit(convert: Conversion, context: Any, value: Any, wanted: Any) -> Any:
    """C++'s implicit conversions to an annotation, with `convert` for its parts.

    A `list[Any]` is the caller's own, to change; other lists are copies.
    """
    if wanted is Any or type(value) is wanted:
        return value
    origin, parts = typing.get_origin(wanted), typing.get_args(wanted)
    if origin in (types.UnionType, typing.Union):
        return value if _base(value) in parts else convert_union(convert, context, value, parts)
    if origin in (list, tuple):
        return _listed(convert, context, value, origin, parts)
    if wanted in (int, float, bool):
        value = value[0] if isinstance(value, Braces) and len(value) == 1 and wanted is int else value
        if isinstance(value, int) or (isinstance(value, float) and abs(value) < 2**63):
            return wanted(value)
    elif isinstance(origin or wanted, type) and isinstance(value, origin or wanted):
        return value
    raise Mismatch


def _base(value: Any) -> type:
    """A dialect may keep its numbers in classes of its own."""
    return next((kind for kind in (bool, int, float) if isinstance(value, kind)), type(value))


def _listed(convert: Conversion, context: Any, value: Any, origin: type, parts: tuple[Any, ...]) -> Any:
    if isinstance(value, dict) and origin is list and parts != (Any,):
        value = [list(pair) for pair in value.items()]
    if not isinstance(value, list) or (origin is tuple and len(value) != len(parts)):
        raise Mismatch
    if parts == (Any,):
        return value
    if (
        isinstance(value, Braces)
        and len(value) == 1
        and isinstance(value[0], Braces)
        and parts in ((int,), (bool,))
    ):
        value = value[0]
    context.spend(len(value))
    kinds = parts if origin is tuple else parts * len(value)
    return origin(convert(context, each, kind) for each, kind in zip(value, kinds, strict=True))


def _convert(cpp: Interpreter, value: Any, wanted: Any) -> Any:
    return implicit(_convert, cpp, value, wanted)


FUNCTIONS, METHODS = Library(_convert), Library(_convert)  # the object is a method's first argument
function, method = FUNCTIONS.entry, METHODS.entry


def call(library: Library, context: Any, name: str, arguments: Sequence[Any], template: str) -> Any:
    """The result of the first overload that fits, or `NotImplemented`."""
    try:
        return library.call(context, name, arguments, template=template)
    except Mismatch:
        return NotImplemented


@function(*MATH, *(f"std::{name}" for name in MATH))
def on_numbers(cpp: Interpreter, *numbers: int | float, name: str) -> Any:
    name = name.removeprefix("std::")
    try:
        if name in _ON_NUMBERS:
            return arithmetic.in_range(_ON_NUMBERS[name](*numbers))
        return float(getattr(math, name if name in _ON_FLOATS else name[:-1])(*numbers))
    except (ArithmeticError, TypeError, ValueError):
        raise Mismatch from None


@function(*(f"std::numeric_limits::{limit}" for limit in ("max", "min", "lowest", "infinity")))
def limit(cpp: Interpreter, *, name: str, template: str) -> Any:
    if (dtype := cpp.dtype(template)) is None or dtype.is_narrow_float:
        raise Mismatch
    if not dtype.is_float:
        return cpp.dialect.number(dtype.limits[name.endswith("max")], dtype)
    info = np.finfo(dtype.numpy)
    limits = {"max": info.max, "min": info.tiny, "lowest": info.min, "infinity": math.inf}
    return cpp.dialect.number(float(limits[name.rpartition(":")[2]]), dtype)


_ANY: Any = Any
_CONTAINER: Any = list[Any] | dict[Any, Any]

METHODS.table(_ANY, {"as value vector vec c_str": lambda cpp, value: value})
FUNCTIONS.table(_ANY, {"std::move std::forward std::ref std::cref": lambda cpp, value: value})
FUNCTIONS.table(_ANY, {"std::optional std::make_optional": lambda cpp, value: value})
METHODS.table(_CONTAINER, {"size": lambda cpp, items: len(items), "empty": lambda cpp, items: not items})
FUNCTIONS.table(_CONTAINER, {"std::size std::ssize": lambda cpp, items: len(items)})
METHODS.table(
    list[Any],
    {
        "front": lambda cpp, items: item(items, 0),
        "back": lambda cpp, items: item(items, len(items) - 1),
        "begin cbegin": lambda cpp, items: Cursor(items, 0),
        "end cend": lambda cpp, items: Cursor(items, len(items)),
        # A tuple cannot be written to, so these two are for reading only.
        "rbegin": lambda cpp, items: Cursor(tuple(visited(cpp, items)[::-1]), 0),
        "rend": lambda cpp, items: Cursor(tuple(visited(cpp, items)[::-1]), len(items)),
        "pop_back": lambda cpp, items: splice(cpp, items, len(items) - 1, len(items), []),
        "pop_front": lambda cpp, items: splice(cpp, items, 0, 1, []),
        "clear": lambda cpp, items: splice(cpp, items, 0, len(items), []),
    },
)
FUNCTIONS.table(
    list[Any],
    {
        "std::begin": lambda cpp, items: Cursor(items, 0),
        "std::end": lambda cpp, items: Cursor(items, len(items)),
        "enumerate": lambda cpp, items: [list(pair) for pair in enumerate(visited(cpp, items))],
    },
)


METHODS.table(
    dict[Any, Any],
    {
        "begin cbegin": lambda cpp, of: Cursor(visited(cpp, entries(of)), 0),
        "end cend": lambda cpp, of: Cursor(visited(cpp, entries(of)), len(of)),
    },
)


def visited(cpp: Interpreter, items: list[Any]) -> list[Any]:
    cpp.spend(len(items))
    return items


@function("std::to_string")
def to_string(cpp: Interpreter, number: int | float) -> Any:
    return str(int(number)) if isinstance(number, int) else Unknown("it is a float converted to a string")


@function("std::make_pair", "std::make_tuple", "std::tie")
def tuple_(cpp: Interpreter, *items: Any) -> list[Any]:
    return list(items)


@function("std::get")
def get(cpp: Interpreter, items: Any, *, template: str) -> Place:
    if not template.isdecimal():
        raise Mismatch
    return item(list(items.fields.values()) if isinstance(items, Record) else items, int(template[:9]))


@function("arange", "at::irange", "std::views::iota")
def counting(cpp: Interpreter, first: int, second: int | None = None, step: int = 1) -> list[int]:
    numbers = range(first) if second is None else range(first, second, step or 1)
    cpp.spend(check_length(len(numbers[:1_000_000])))
    return list(numbers)


@function("zip")
def zipped(cpp: Interpreter, first: list[Any], second: list[Any]) -> list[Any]:
    return [list(pair) for pair in zip(visited(cpp, first), second, strict=False)]


@method("at")
def at(cpp: Interpreter, items: list[Any] | dict[Any, Any], key: Any) -> Place:
    return item(items, key)


@method("find")
def find(cpp: Interpreter, items: Set | dict[Any, Any], key: Any) -> Any:
    keys = visited(cpp, items if isinstance(items, Set) else Set(items).settled())
    found = Cursor(items if isinstance(items, Set) else entries(items), [*keys, key].index(key))
    return first_unknown([key, *keys]) or found


@method("has_value")
def has_value(cpp: Interpreter, optional: Any) -> Any:
    return optional.derived() if isinstance(optional, Unknown) else optional is not None


@method("value_or")
def value_or(cpp: Interpreter, optional: Any, otherwise: Any) -> Any:
    return otherwise if optional is None else optional


@method("push_front")
def prepend(cpp: Interpreter, items: list[Any], value: Any) -> None:
    splice(cpp, items, 0, 0, [value])


@method("count", "contains", "has")
def count(cpp: Interpreter, items: list[Any] | dict[Any, Any], key: Any, *, name: str = "count") -> Any:
    is_there = key in visited(cpp, list(items))
    return first_unknown([key, *items]) or (int(is_there) if name == "count" else is_there)


def splice(cpp: Interpreter, items: Any, start: int, stop: int, new: list[Any]) -> None:
    """Every change to a container's length or order goes through here."""
    if not isinstance(items, list) or isinstance(items, Window) or not 0 <= start <= stop <= len(items):
        raise Mismatch
    cpp.require_certain()
    cpp.spend(check_length(weight(new)))
    if isinstance(items, Set):
        cpp.spend(len(items) * len(new))
        new = [x for at, x in enumerate(new) if x not in items and x not in new[:at]]
    item_type = items.item_type if isinstance(items, Vector) else ""
    items[start:stop] = [cpp.dialect.converted(each, item_type) for each in new]
    check_length(len(items))
    if isinstance(items, Set):
        items.settled()


@method("push_back", "push", "pushBack", "insert", "emplace")
def append(cpp: Interpreter, items: list[Any], value: Any) -> None:
    splice(cpp, items, len(items), len(items), [value])


@method("emplace_back")
def construct_last(cpp: Interpreter, items: list[Any], *arguments: Any) -> None:
    if isinstance(items, Vector) and cpp.dialect.is_type(cpp.spelled(items.item_type)[0]):
        arguments = (cpp.dialect.constructed(items.item_type, arguments),)
    if len(arguments) != 1:
        raise Mismatch
    append(cpp, items, *arguments)


@method("resize")
def resize(cpp: Interpreter, items: Vector, length: int, *fill: Any) -> None:
    added = filled(cpp, items.item_type, max(check_length(length) - len(items), 0), fill)
    splice(cpp, items, min(length, len(items)), len(items), added)


@method("insert")
def insert_range(cpp: Interpreter, items: list[Any], where: Cursor, first: Cursor, last: Cursor) -> None:
    splice(cpp, items, where.index, where.index, first.until(last))


@method("insert")
def extend(cpp: Interpreter, items: Set, first: Cursor, last: Cursor) -> None:
    insert_range(cpp, items, Cursor(items, len(items)), first, last)


@method("insert")
def insert(cpp: Interpreter, items: list[Any], where: Cursor, value: Any) -> None:
    splice(cpp, items, where.index, where.index, value if isinstance(value, list) else [value])


@method("emplace")
def emplace(cpp: Interpreter, into: dict[Any, Any], key: Any, value: Any) -> None:
    if not is_key(key):
        raise Mismatch
    cpp.require_certain()
    if key not in into:
        place = item(into, key)
        place.put(cpp.dialect.converted(value, place.type))


@method("insert")
def insert_pair(cpp: Interpreter, into: dict[Any, Any], pair: tuple[Any, Any]) -> None:
    emplace(cpp, into, *pair)


@method("erase")
def erase(cpp: Interpreter, items: list[Any], first: Cursor, last: Cursor | None = None) -> None:
    splice(cpp, items, first.index, last.index if last else first.index + 1, [])


@method("erase")
def discard(cpp: Interpreter, items: Set, value: Any) -> None:
    if isinstance(present := count(cpp, items, value), Unknown):
        raise Mismatch
    if present:
        splice(cpp, items, items.index(value), items.index(value) + 1, [])


@method("reserve")
def reserve(cpp: Interpreter, items: list[Any], length: Any) -> None:
    return None
