"""`<algorithm>`, `<numeric>` and `<ranges>`. Importing this module enters them in the standard library.

>>> from workbench.frontend.interp.cpp.dialect import Dialect
>>> from workbench.frontend.interp.cpp.source.syntax import parse
>>> from workbench.frontend.recording import Recording
>>> cpp = Dialect(Recording("classic", {}, {})).cpp
>>> cpp.in_turn(parse("std::vector<int> v{3, 1, 2}; std::ranges::sort(v, std::greater<>());", 1))
>>> cpp.lookup("v")
[3, 2, 1]
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cmp_to_key
from typing import Any

from workbench.frontend.interp.binder import Mismatch
from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.standard import FUNCTIONS, append, counting, function, splice, visited
from workbench.frontend.interp.cpp.values import Cursor, Function, OfFusion, Place, Set, View, item
from workbench.frontend.interp.values import Unknown, blocked, first_unknown

_OPERATORS = {"plus": "+", "minus": "-", "multiplies": "*", "less": "<", "greater": ">", "equal_to": "=="}
_SEARCHES = ("any_of", "all_of", "none_of", "find_if", "find_if_not", "count_if", "find", "count")
_CHANGES = ("for_each", "transform", "copy", "copy_if", "fill", "iota", "reverse", "sort", "stable_sort")
_EXTREMES = ("min_element", "max_element")


@dataclass(frozen=True, slots=True)
class Operator:
    """`std::plus<>()` or one of its kin."""

    symbol: str


@dataclass(frozen=True, slots=True)
class Inserter(OfFusion):
    items: list[Any]


@dataclass(frozen=True, slots=True)
class Adaptor:
    """What follows the bar in `items | std::views::reverse`. It is applied at once, and not lazily."""

    select: Callable[[Interpreter, list[Place]], list[Place]]

    def apply(self, cpp: Interpreter, items: list[Any]) -> View:
        return View(self.select(cpp, [item(items, at) for at in range(len(visited(cpp, items)))]))


@dataclass(frozen=True, slots=True)
class Collector:
    """`std::ranges::to<Container>()`."""

    type: str

    def apply(self, cpp: Interpreter, items: list[Any]) -> Any:
        return cpp.dialect.converted(list(items), self.type)


REVERSE = Adaptor(lambda cpp, places: places[::-1])
Action = Function | Operator


def _std(*names: str) -> list[str]:
    return [f"std::{name}" for name in names]


def _call(cpp: Interpreter, action: Action, *arguments: Any) -> Any:
    if isinstance(action, Function):
        result = cpp.call(action, arguments)
        return result.value if isinstance(result, Place) else result
    if len(arguments) != 2:
        raise Mismatch
    cpp.spend()
    return cpp.dialect.operate(action.symbol, *(x.value if isinstance(x, Place) else x for x in arguments))


def _holds(cpp: Interpreter, test: Action, *arguments: Any) -> bool:
    """For a call that changes a container, and so cannot go on without the answer."""
    if isinstance(holds := cpp.dialect.truth(_call(cpp, test, *arguments)), Unknown):
        raise blocked("Cannot tell which items this algorithm keeps, or in which order", holds)
    return holds


def _places(first: Cursor, last: Cursor) -> Iterator[Place]:
    return (item(first.items, index) for index in range(first.index, last.index))


@function(*_std(*_OPERATORS), "std::ranges::less", "std::ranges::greater")
def operator(cpp: Interpreter, *, name: str) -> Operator:
    return Operator(_OPERATORS[name.rpartition(":")[2]])


@function(*(f"std::ranges::{name}" for name in (*_SEARCHES, *_CHANGES, *_EXTREMES, "distance")))
def on_range(cpp: Interpreter, items: list[Any] | Unknown, *rest: Any, name: str) -> Any:
    ends = [items, items] if isinstance(items, Unknown) else [Cursor(items, 0), Cursor(items, len(items))]
    return FUNCTIONS.call(cpp, name.replace("ranges::", ""), [*ends, *rest])


# Searching


@function(*_std(*_SEARCHES))
def search(cpp: Interpreter, first: Cursor, last: Cursor, wanted: Any, *, name: str) -> Any:
    name = name.removeprefix("std::")
    if name not in ("find", "count") and not isinstance(wanted, Function):
        raise Mismatch
    found = []
    for place in _places(first, last):
        is_value = name in ("find", "count")
        answer = _call(cpp, Operator("=="), place, wanted) if is_value else _call(cpp, wanted, place)
        if isinstance(holds := cpp.dialect.truth(answer), Unknown):
            return search_unknown(cpp, holds, holds, wanted)
        if holds != (name in ("all_of", "find_if_not")):
            found.append(place.key)
            if not name.startswith("count"):
                break
    if name.startswith("find"):
        return Cursor(first.items, found[0]) if found else last
    return len(found) if name.startswith("count") else bool(found) == (name == "any_of")


@function(*_std(*_SEARCHES, "for_each"))
def search_unknown(cpp: Interpreter, first: Unknown, last: Unknown, wanted: Any) -> Unknown:
    """The test is read once, as code that may not run, since it could do more than look."""
    if isinstance(wanted, Function):
        with cpp.maybe_run(first):
            cpp.call(wanted, [first.derived(True)])
    return first.derived(True)


@function(*_std(*_EXTREMES))
def extreme(cpp: Interpreter, first: Cursor, last: Cursor, less: Action | None = None, *, name: str) -> Any:
    if unknown := first_unknown(first.until(last)):
        return unknown
    best = first
    for place in _places(first, last):
        pair = (item(best.items, best.index), place)[:: 1 if "max" in name else -1]
        best = Cursor(first.items, place.key) if _holds(cpp, less or Operator("<"), *pair) else best
    return best


@function("std::accumulate", "std::reduce")
def accumulate(cpp: Interpreter, first: Cursor, last: Cursor, total: Any, add: Action | None = None) -> Any:
    """The total has the type of its first value, so a sum of floats that starts from 0 is an integer."""
    type_ = "int64_t" if type(total) is int else "double" if isinstance(total, float) else ""
    for place in _places(first, last):
        total = cpp.dialect.converted(_call(cpp, add or Operator("+"), total, place), type_)
    return total


@function("std::distance")
def distance(cpp: Interpreter, first: Cursor, last: Cursor) -> int:
    return last.index - first.index


@function("std::next", "std::prev")
def advanced(cpp: Interpreter, start: Cursor, count: int = 1, *, name: str) -> Cursor:
    return Cursor(start.items, start.index + (count if name == "std::next" else -count))


# Changing


@function("std::for_each")
def for_each(cpp: Interpreter, first: Cursor, last: Cursor, action: Function) -> None:
    for place in _places(first, last):
        cpp.call(action, [place])


@function("std::back_inserter", "std::inserter")
def inserter(cpp: Interpreter, items: list[Any], where: Cursor | None = None) -> Inserter:
    if where and not isinstance(items, Set) and where.index != len(items):
        raise Mismatch
    return Inserter(items)


def _write(cpp: Interpreter, target: Cursor | Inserter, values: list[Any]) -> None:
    if isinstance(target, Cursor):
        splice(cpp, target.items, target.index, target.index + len(values), values)
    else:
        for value in values:
            append(cpp, target.items, value)


@function("std::transform")
def transform(cpp: Interpreter, first: Cursor, last: Cursor, to: Cursor | Inserter, change: Function) -> None:
    _write(cpp, to, [_call(cpp, change, place) for place in _places(first, last)])


@function("std::copy", "std::copy_if")
def copy(
    cpp: Interpreter, first: Cursor, last: Cursor, to: Cursor | Inserter, test: Function | None = None
) -> None:
    _write(cpp, to, [place.value for place in _places(first, last) if not test or _holds(cpp, test, place)])


@function("std::fill")
def fill(cpp: Interpreter, first: Cursor, last: Cursor, value: Any) -> None:
    _write(cpp, first, [value for _ in _places(first, last)])


@function("std::iota")
def iota(cpp: Interpreter, first: Cursor, last: Cursor, start: int) -> None:
    _write(cpp, first, counting(cpp, start, start + last.index - first.index))


@function("std::reverse")
def reverse(cpp: Interpreter, first: Cursor, last: Cursor) -> None:
    _write(cpp, first, first.until(last)[::-1])


@function("std::sort", "std::stable_sort")
def sort(cpp: Interpreter, first: Cursor, last: Cursor, less: Action | None = None) -> None:
    order = cmp_to_key(lambda a, b: -_holds(cpp, less or Operator("<"), a, b))
    _write(cpp, first, sorted(first.until(last), key=order))


@function("std::erase", "std::erase_if")
def erase(cpp: Interpreter, items: list[Any], unwanted: Any, *, name: str) -> None:
    if name == "std::erase_if" and not isinstance(unwanted, Function):
        raise Mismatch
    test, others = (Operator("=="), [unwanted]) if name == "std::erase" else (unwanted, [])
    splice(cpp, items, 0, len(items), [each for each in list(items) if not _holds(cpp, test, each, *others)])


# Views


@function("std::views::filter")
def filtered(cpp: Interpreter, test: Function) -> Adaptor:
    return Adaptor(lambda cpp, places: [each for each in places if _holds(cpp, test, each)])


@function("std::views::transform")
def transformed(cpp: Interpreter, change: Function) -> Adaptor:
    return Adaptor(lambda cpp, places: [Place([_call(cpp, change, each)]) for each in places])


@function("std::views::take", "std::views::drop")
def cut(cpp: Interpreter, count: int, *, name: str) -> Adaptor:
    if count < 0:
        raise Mismatch
    return Adaptor(lambda cpp, places: places[:count] if name.endswith("take") else places[count:])


@function("std::ranges::to")
def to_container(cpp: Interpreter, *, template: str) -> Collector:
    return Collector(template)
