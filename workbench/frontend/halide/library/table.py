"""The tables of Halide's functions and methods, which C++ and Python share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from workbench.diagnostics import plural
from workbench.frontend.interp.values import not_understood

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}  # each takes the model first
METHODS: dict[tuple[type, str], Callable[..., Any]] = {}  # and then the object

_signature = cache(inspect.signature)


def function(*names: str) -> Callable[[F], F]:
    def register(call: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, call))
        return call

    return register


def method(owners: type | tuple[type, ...], *names: str) -> Callable[[F], F]:
    def register(call: F) -> F:
        for owner in owners if isinstance(owners, tuple) else (owners,):
            METHODS.update({(owner, name): call for name in names})
        return call

    return register


def method_of(owner: type, name: str) -> Callable[..., Any] | None:
    return next((METHODS[kind, name] for kind in owner.__mro__ if (kind, name) in METHODS), None)


def called(call: Callable[..., Any], name: str, arguments: Sequence[Any], hidden: int) -> Any:
    """The text did not write the first `hidden` arguments. An entry may ask for its `name` by keyword."""
    signature = _signature(call)
    wanted = signature.parameters.get("name")
    options = {"name": name} if wanted and wanted.kind is wanted.KEYWORD_ONLY else {}
    try:
        signature.bind(*arguments, **options)
    except TypeError:
        count = plural(len(arguments) - hidden, "argument")
        raise not_understood(f"The reader does not know {name} with {count}. Check the call.") from None
    return call(*arguments, **options)
