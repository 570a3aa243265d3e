"""The table of the functions and methods that the reader knows.

An entry's annotations say what it takes. As in C++, a name may have several; the first that fits is called.
"""

from __future__ import annotations

import inspect
import types
import typing
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from workbench.arith.expr import Expr, const
from workbench.frontend.cpp.context import Context
from workbench.frontend.cpp.values import Braces, Enumerator, FreeScalar
from workbench.frontend.interp.values import out_of_scope
from workbench.ir_text.spellings import ENUMERATIONS

F = TypeVar("F", bound=Callable[..., Any])


class Mismatch(Exception):
    """An argument does not fit. An entry may raise it too, before it has done anything."""


@dataclass
class Overload:
    """`call` takes the context, then the C++ arguments, then perhaps `name` and `template` by keyword."""

    call: Callable[..., Any]

    @cached_property
    def _parameters(self) -> list[tuple[inspect.Parameter, Any]]:
        hints = typing.get_type_hints(self.call)
        return [(p, hints[p.name]) for p in list(inspect.signature(self.call).parameters.values())[1:]]

    def __call__(self, c: Context, arguments: Sequence[Any], **spelling: str) -> Any:
        given, converted, keywords = list(arguments), [], {}
        for parameter, wanted in self._parameters:
            if parameter.kind is parameter.KEYWORD_ONLY:
                keywords[parameter.name] = spelling[parameter.name]
            elif parameter.kind is parameter.VAR_POSITIONAL:
                converted += [convert(c, value, wanted) for value in given]
                given = []
            elif given:
                converted.append(convert(c, given.pop(0), wanted))
            elif parameter.default is parameter.empty:
                raise Mismatch
        if given:
            raise Mismatch
        return self.call(c, *converted, **keywords)


FUNCTIONS: dict[str, list[Overload]] = defaultdict(list)  # constructors too
METHODS: dict[str, list[Overload]] = defaultdict(list)  # the object is the first argument


def _entry(table: dict[str, list[Overload]], names: Sequence[str]) -> Callable[[F], F]:
    def register(call: F) -> F:
        overload = Overload(call)
        for name in names:
            table[name].append(overload)
        return call

    return register


def function(*names: str) -> Callable[[F], F]:
    return _entry(FUNCTIONS, names)


def method(*names: str) -> Callable[[F], F]:
    return _entry(METHODS, names)


def convert(c: Context, value: Any, wanted: Any) -> Any:
    """C++'s implicit conversions. A `list[Any]` is the caller's own, to change; other lists are copies."""
    if wanted is Any or type(value) is wanted:
        return value
    if origin := typing.get_origin(wanted):
        return _convert_generic(c, value, origin, typing.get_args(wanted))
    if wanted in (int, float, bool):
        return _convert_number(value, wanted)
    if wanted is Expr and isinstance(value, int | float | FreeScalar):
        return c.inputs.symbol(value) if isinstance(value, FreeScalar) else const(value)
    if isinstance(value, Enumerator) and wanted in ENUMERATIONS:
        return _convert_enumerator(value, wanted)
    if not isinstance(value, wanted):
        raise Mismatch
    return value


def _convert_generic(c: Context, value: Any, origin: Any, parts: tuple[Any, ...]) -> Any:
    if origin in (types.UnionType, typing.Union):
        if type(value) in parts:
            return value
        for option in parts[:-1]:
            try:
                return convert(c, value, option)
            except Mismatch:
                continue
        return convert(c, value, parts[-1])
    if origin is dict and isinstance(value, dict):
        return value
    if isinstance(value, dict) and origin is list and parts != (Any,):
        value = [list(pair) for pair in value.items()]
    if not isinstance(value, list) or origin is dict or (origin is tuple and len(value) != len(parts)):
        raise Mismatch
    if isinstance(value, Braces) and len(value) == 1 and isinstance(value[0], Braces) and parts == (int,):
        return convert(c, value[0], list[int])
    if parts != (Any,):
        c.spend(len(value))
    if origin is tuple:
        return tuple(convert(c, item, part) for item, part in zip(value, parts, strict=True))
    return value if parts == (Any,) else [convert(c, item, parts[0]) for item in value]


def _convert_number(value: Any, wanted: Any) -> Any:
    if isinstance(value, Braces) and len(value) == 1 and wanted is int:
        value = value[0]
    if not isinstance(value, int | float) or (isinstance(value, float) and not abs(value) < 2**63):
        raise Mismatch
    return wanted(value)


def _convert_enumerator(value: Enumerator, wanted: Any) -> Any:
    enumeration, known = ENUMERATIONS[wanted]
    if value.enumeration != enumeration:
        raise Mismatch
    if value.name not in known:
        raise out_of_scope(f"{enumeration}::{value.name}")
    return known[value.name]
