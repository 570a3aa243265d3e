"""The table of Halide's functions and methods, which C++ and Python share. Each takes the model first."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from workbench.frontend.halide.model import Model
from workbench.frontend.interp.binder import Library
from workbench.frontend.interp.values import Unknown

LIBRARY = Library()
function, method = LIBRARY.entry, LIBRARY.method
Owners = type | tuple[type, ...] | None


def entries(owners: Owners, rows: Mapping[str, Callable[..., Any]]) -> None:
    """List short methods of these classes, or with None functions. A key may hold several names."""
    for names, entry in rows.items():
        (partial(method, owners) if owners else function)(*names.split())(entry)


def skipped(owners: Owners, names: str, reason: str) -> None:
    """List methods that change nothing here. Each gives its object back, so that calls can be chained."""

    def skip(m: Model, owner: Any, *arguments: Any) -> Any:
        m.skip(reason)
        return owner

    entries(owners, {names: skip})


def unknown(why: str) -> Callable[..., Unknown]:
    """An entry that takes any arguments, and whose result the reader cannot know."""
    return lambda m, *arguments: Unknown(why)
