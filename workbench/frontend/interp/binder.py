"""Binds a call in a text to one of the reader's own functions, in any language.

A library lists functions under the names that a text calls them by. Each takes the reader's context first,
and its annotations say what the other arguments may be. As in C++, a name may have several overloads, and
the first that fits is called:

>>> def convert(context, value, wanted):
...     if not isinstance(value, wanted):
...         raise Mismatch
...     return value
>>> library = Library(convert)
>>> @library.entry("split", "outer_split")
... def split(context: object, axis: int, factor: int = 2, *, name: str) -> str:
...     return f"{name} of axis {axis} by {factor}"
>>> library.call(None, "outer_split", [0], {"factor": 4})
'outer_split of axis 0 by 4'
>>> library.forms("split")
'(axis, factor)'
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from inspect import BoundArguments, Parameter, Signature
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Conversion = Callable[[Any, Any, Any], Any]  # of the context, a value and an annotation; may raise Mismatch

# Keyword-only parameters of these names are told how the call was spelt. A text cannot pass them.
_SPELLING = ("name", "template")


class Mismatch(Exception):
    """The arguments do not fit. A function may raise it too, before it has done anything."""


class Call(NamedTuple):
    """A call that has been made: its arguments as the text gave them, and as the function got them."""

    given: dict[str, Any]
    converted: dict[str, Any]
    result: Any


@dataclass(frozen=True)
class Overload:
    """Another language's binding of a function has `keywords` of its own, and tells it the original `name`.

    The parameters after the last keyword keep their defaults.
    """

    function: Callable[..., Any]
    keywords: Sequence[str] = ()
    name: str | None = None

    @cached_property
    def _all(self) -> list[Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]

    @cached_property
    def told(self) -> list[str]:
        return [p.name for p in self._all if p.kind is Parameter.KEYWORD_ONLY and p.name in _SPELLING]

    @cached_property
    def signature(self) -> Signature:
        """Of the parameters that the text gives."""
        own = [p for p in self._all if p.name not in self.told]
        return Signature([p.replace(name=key) for key, p in zip(self.keywords, own, strict=False)] or own)

    @cached_property
    def hints(self) -> dict[str, Any]:
        hints = typing.get_type_hints(self.function)
        return hints | {key: hints[p.name] for key, p in zip(self.keywords, self._all, strict=False)}

    def call(self, context: Any, bound: BoundArguments, convert: Conversion | None, **spelling: str) -> Call:
        """Defaults and `**others` are not converted."""
        given = dict(bound.arguments)
        for key, value in given.items():
            kind = self.signature.parameters[key].kind
            if convert and kind is Parameter.VAR_POSITIONAL:
                bound.arguments[key] = tuple(convert(context, item, self.hints[key]) for item in value)
            elif convert and kind is not Parameter.VAR_KEYWORD:
                bound.arguments[key] = convert(context, value, self.hints[key])
        bound.apply_defaults()
        told = {key: spelling[key] for key in self.told}
        return Call(given, bound.arguments, self.function(context, *bound.args, **bound.kwargs | told))


@dataclass(eq=False)
class Library:
    """Without `convert`, only the number and the keywords of the arguments count.

    Each group of `synonyms` holds keywords that stand for one another.
    """

    convert: Conversion | None = None
    synonyms: Sequence[Sequence[str]] = ()
    overloads: dict[str, list[Overload]] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.overloads

    def entry(self, *names: str) -> Callable[[F], F]:
        """A decorator that lists a function under these names, or else under its own."""

        def listed(function: F) -> F:
            overload = Overload(function)
            for name in names or [function.__name__]:
                self.overloads.setdefault(name, []).append(overload)
            return function

        return listed

    def method(self, owners: type | tuple[type, ...], *names: str) -> Callable[[F], F]:
        """The same for methods of the reader's own classes. The object is the first argument."""
        kinds = owners if isinstance(owners, tuple) else (owners,)
        return self.entry(*(f"{kind.__name__}.{name}" for kind in kinds for name in names))

    def table(self, first: type[T], rows: Mapping[str, Callable[[Any, T], Any]]) -> None:
        """List lambdas that take one argument of this type. A key holds names, with spaces between them."""
        for names, function in rows.items():
            function.__annotations__[list(inspect.signature(function).parameters)[1]] = first
            self.entry(*names.split())(function)

    def method_name(self, owner: type, name: str) -> str | None:
        """The name under which a class, or its nearest base, lists a method."""
        return next((key for kind in owner.__mro__ if (key := f"{kind.__name__}.{name}") in self), None)

    def call(
        self,
        context: Any,
        name: str,
        arguments: Sequence[Any],
        options: Mapping[str, Any] | None = None,
        template: str = "",
    ) -> Any:
        """Call the first overload that fits, or raise `Mismatch`. It is told the last part of `name`."""
        return self.resolve(context, name, arguments, options, template).result

    def resolve(
        self,
        context: Any,
        name: str,
        arguments: Sequence[Any],
        options: Mapping[str, Any] | None = None,
        template: str = "",
    ) -> Call:
        """As `call`, but it also gives the arguments as they were bound."""
        for overload in self.overloads.get(name, ()):
            keywords = {self._keyword(overload, key): value for key, value in (options or {}).items()}
            try:
                bound = overload.signature.bind(*arguments, **keywords)
            except TypeError:
                continue
            with suppress(Mismatch):
                spelt = overload.name or name.rpartition(".")[2]
                return overload.call(context, bound, self.convert, name=spelt, template=template)
        raise Mismatch

    def forms(self, name: str) -> str:
        """What the overloads take, for a message."""
        return " or ".join(f"({', '.join(each.signature.parameters)})" for each in self.overloads[name])

    def accepted(
        self, name: str, arguments: Sequence[Any], options: Mapping[str, Any], value: Any
    ) -> set[Any]:
        """The types that any overload allows where a call has `value`, alone or as an item of a list."""
        found = set[Any]()
        for overload in self.overloads.get(name, ()):
            keywords = {self._keyword(overload, key): given for key, given in options.items()}
            with suppress(TypeError):
                for key, given in overload.signature.bind(*arguments, **keywords).arguments.items():
                    if _contains(given, value):
                        found |= _item_types(overload.hints.get(key, Any))
        return found - {type(None)}

    def _keyword(self, overload: Overload, key: str) -> str:
        spellings = (key, *(other for group in self.synonyms if key in group for other in group))
        return next((spelling for spelling in spellings if spelling in overload.signature.parameters), key)


def _contains(given: Any, value: Any) -> bool:
    return given is value or (isinstance(given, list | tuple) and any(item is value for item in given))


def _item_types(hint: Any) -> set[Any]:
    return set().union(*map(_item_types, parts)) if (parts := typing.get_args(hint)) else {hint}


def convert_union(convert: Conversion, context: Any, value: Any, kinds: Iterable[Any]) -> Any:
    """The value as the first of these kinds that it fits."""
    for kind in kinds:
        with suppress(Mismatch):
            return convert(context, value, kind)
    raise Mismatch
