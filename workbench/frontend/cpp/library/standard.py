"""The standard library: containers, ranges and arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.frontend.cpp import arithmetic
from workbench.frontend.cpp.context import Context
from workbench.frontend.cpp.overloads import Mismatch, function, method
from workbench.frontend.cpp.values import Array, Closure, Cursor, Place, Set, copied, item, weight
from workbench.frontend.interp.values import Unknown, check_length, first_unknown

_MATH: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "pow": math.pow,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "log": math.log,
    "log2": math.log2,
    "floor": lambda x: float(math.floor(x)),
    "ceil": lambda x: float(math.ceil(x)),
    "gcd": math.gcd,
    "lcm": math.lcm,
    "bit_ceil": lambda n: 1 << max(n - 1, 0).bit_length(),
}
_LIMITS: dict[str, Any] = {
    "float": np.finfo("f"),
    "double": np.finfo("d"),
    "int": np.iinfo("i"),
    "int32_t": np.iinfo("i"),
    "int64_t": np.iinfo("q"),
}


@function(*_MATH, *(f"std::{name}" for name in _MATH))
def on_numbers(c: Context, *numbers: int | float, name: str) -> Any:
    try:
        return arithmetic.in_range(_MATH[name.removeprefix("std::")](*numbers))
    except (ArithmeticError, TypeError, ValueError):
        raise Mismatch from None


@function(*(f"std::numeric_limits::{limit}" for limit in ("max", "lowest", "infinity")))
def limit(c: Context, *, name: str, template: str) -> Any:
    if template not in _LIMITS:
        raise Mismatch
    limits = _LIMITS[template]
    value = math.inf if name.endswith("infinity") else limits.max if name.endswith("max") else limits.min
    return value if isinstance(value, int) else float(value)


@function("std::move", "std::forward", "std::ref", "std::cref", "std::optional", "std::make_optional")
def itself(c: Context, value: Any) -> Any:
    return value


@method("as", "value", "vector", "vec")
def held(c: Context, value: Any) -> Any:
    return value


@function("std::make_pair", "std::make_tuple", "std::tie")
def tuple_(c: Context, *items: Any) -> list[Any]:
    return list(items)


@function("std::get")
def get(c: Context, items: Any, *, template: str) -> Place:
    if not template.isdecimal():
        raise Mismatch
    return item(items, int(template[:9]))


@function("arange", "at::irange", "std::views::iota")
def counting(c: Context, first: int, second: int | None = None, step: int = 1) -> list[int]:
    numbers = range(first) if second is None else range(first, second, step or 1)
    c.spend(check_length(len(numbers[:1_000_000])))
    return list(numbers)


@function("enumerate")
def numbered(c: Context, items: list[Any]) -> list[Any]:
    c.spend(len(items))
    return [list(pair) for pair in enumerate(items)]


@function("zip")
def zipped(c: Context, first: list[Any], second: list[Any]) -> list[Any]:
    c.spend(len(first))
    return [list(pair) for pair in zip(first, second, strict=False)]


@method("size")
@function("std::size", "std::ssize")
def size(c: Context, items: list[Any] | dict[Any, Any]) -> int:
    return len(items)


@method("empty")
def is_empty(c: Context, items: list[Any] | dict[Any, Any]) -> bool:
    return not items


@method("at")
def at(c: Context, items: list[Any] | dict[Any, Any], key: Any) -> Place:
    return item(items, key)


@method("front", "back")
def end_item(c: Context, items: list[Any], *, name: str) -> Place:
    return item(items, 0 if name == "front" else len(items) - 1)


@method("count", "contains", "has")
def count(c: Context, items: list[Any] | dict[Any, Any], key: Any) -> Any:
    c.spend(len(items))
    return first_unknown([key, *items]) or int(key in list(items))


@method("begin", "end", "cbegin", "cend")
@function("std::begin", "std::end")
def cursor(c: Context, items: list[Any], *, name: str) -> Cursor:
    return Cursor(items, 0 if name.endswith("begin") else len(items))


@method("rbegin", "rend")
def reverse_cursor(c: Context, items: list[Any], *, name: str) -> Cursor:
    """For reading only."""
    c.spend(len(items))
    return Cursor(tuple(items[::-1]), 0 if name == "rbegin" else len(items))


def _splice(c: Context, items: Any, start: int, stop: int, new: list[Any]) -> None:
    """Every change to a container's length or order goes through here."""
    if not isinstance(items, list) or not 0 <= start <= stop <= len(items):
        raise Mismatch
    c.require_certain()
    c.spend(check_length(weight(new)))
    if isinstance(items, Set):
        c.spend(len(items) * len(new))
        new = [x for at, x in enumerate(new) if x not in items and x not in new[:at]]
    items[start:stop] = copied(new)
    check_length(len(items))
    if isinstance(items, Set):
        items.settled()


@method("push_back", "emplace_back", "push", "pushBack", "insert", "emplace")
def append(c: Context, items: list[Any], value: Any) -> None:
    is_arguments = isinstance(value, list) and any(isinstance(x, Array) for x in value)
    _splice(c, items, len(items), len(items), value if is_arguments else [value])


@method("insert")
def insert_range(c: Context, items: list[Any], where: Cursor, first: Cursor, last: Cursor) -> None:
    _splice(c, items, where.index, where.index, list(first.items[first.index : last.index]))


@method("insert")
def extend(c: Context, items: Set, first: Cursor, last: Cursor) -> None:
    insert_range(c, items, Cursor(items, len(items)), first, last)


@method("insert")
def insert(c: Context, items: list[Any], where: Cursor, value: Any) -> None:
    _splice(c, items, where.index, where.index, value if isinstance(value, list) else [value])


@method("emplace")
def emplace(c: Context, entries: dict[Any, Any], key: int, value: Any) -> None:
    c.require_certain()
    entries.setdefault(key, copied(value))


@method("insert")
def insert_pair(c: Context, entries: dict[Any, Any], pair: tuple[int, Any]) -> None:
    emplace(c, entries, *pair)


@method("pop_back", "clear")
def shorten(c: Context, items: list[Any], *, name: str) -> None:
    _splice(c, items, 0 if name == "clear" else len(items) - 1, len(items), [])


@method("erase")
def erase(c: Context, items: list[Any], first: Cursor, last: Cursor | None = None) -> None:
    _splice(c, items, first.index, last.index if last else first.index + 1, [])


@method("erase")
def discard(c: Context, items: Set, value: Any) -> None:
    if isinstance(present := count(c, items, value), Unknown):
        raise Mismatch
    if present:
        _splice(c, items, items.index(value), items.index(value) + 1, [])


@method("reserve")
def reserve(c: Context, items: list[Any], length: Any) -> None:
    return None


@function("std::iota")
def iota(c: Context, first: Cursor, last: Cursor, start: int) -> None:
    _splice(c, first.items, first.index, last.index, counting(c, start, start + last.index - first.index))


@function("std::reverse")
def reverse(c: Context, first: Cursor, last: Cursor) -> None:
    _splice(c, first.items, first.index, last.index, list(first.items[first.index : last.index][::-1]))


@function("std::find")
def find(c: Context, first: Cursor, last: Cursor, value: Any) -> Any:
    among = list(first.items[first.index : last.index])
    c.spend(len(among))
    found = Cursor(first.items, first.index + among.index(value)) if value in among else last
    return first_unknown([value, among]) or found


@function("std::for_each")
def for_each(c: Context, first: Cursor, last: Cursor, action: Closure) -> None:
    for index in range(first.index, last.index):
        c.invoke(action, [item(first.items, index)])
