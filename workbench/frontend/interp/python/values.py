"""What a script's names hold, beside Python's own numbers, strings and containers."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.values import Unknown
from workbench.frontend.limits import LIMITS


@dataclass(eq=False)
class Scope:
    parent: Scope | None = None
    names: dict[str, Any] = field(default_factory=dict)
    is_class: bool = False  # its names are not seen by the functions in it
    outer: set[str] = field(default_factory=set)  # declared global or nonlocal

    def holder(self, name: str) -> Scope | None:
        scope: Scope | None = self
        while scope and name not in scope.names:
            scope = scope.parent
        return scope


@dataclass(eq=False)
class Function:
    source: Statement
    parameters: ast.arguments
    body: list[Statement]
    scope: Scope
    defaults: dict[str, Any]
    was_called: bool = False

    @property
    def is_wrapped(self) -> bool:
        """By a decorator that the text defines, which may make it do anything."""
        names = [getattr(getattr(each, "func", each), "id", "") for each in self.source.decorators]
        holders = [(name, self.scope.holder(name)) for name in names]
        return any(scope and isinstance(scope.names[name], Function) for name, scope in holders)

    @property
    def is_static(self) -> bool:
        return any(getattr(decorator, "id", "") == "staticmethod" for decorator in self.source.decorators)


@dataclass(eq=False)
class Class:
    source: Statement
    members: dict[str, Any]
    bases: tuple[Any, ...]  # those that the text does not define, its bases' own too
    was_called: bool = False


@dataclass(eq=False)
class Instance:
    attributes: dict[str, Any] = field(default_factory=dict)
    members: dict[str, Any] = field(default_factory=dict)  # of its class


@dataclass(frozen=True, slots=True)
class Member:
    """A method, or a group of them such as `fd.ops`, of a value that the reader models."""

    owner: Any
    name: str


@dataclass(frozen=True, slots=True)
class Bound:
    """A method of an instance, or what `functools.partial` gives."""

    function: Function
    arguments: tuple[Any, ...]
    options: dict[str, Any] = field(default_factory=dict)


class Jump(Exception):
    """`return`, `break`, `continue` or `raise`."""

    def __init__(self, kind: type[ast.stmt], value: Any = None) -> None:
        self.kind, self.value = kind, value


class Opaque:
    """A value of which too little is known to compare it, or to take it as a condition."""

    __slots__ = ()


class Overlong(Exception):
    """A container holds too much to look through."""


def contents(value: Any) -> Iterator[Any]:
    """The value, or all that is in it. A container may hold itself, or another many times over."""
    pending = [value]
    for _ in range(3 * LIMITS.container_items):
        if not pending:
            return
        item = pending.pop()
        if isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list | tuple):
            pending += item
        else:
            yield item
        if len(pending) > 3 * LIMITS.container_items:
            break
    raise Overlong


def spoil(held: Any, why: Unknown) -> None:
    """Mark a container that was changed in a way that the reader cannot follow."""
    if isinstance(held, list):
        held[:] = [why.derived()] * (len(held) + 1)
    elif isinstance(held, dict):
        held.update(dict.fromkeys([*held, why], why.derived()))


def name_of(target: ast.expr) -> str | None:
    """The variable or the attribute that an assignment sets."""
    return target.id if isinstance(target, ast.Name) else getattr(target, "attr", None)


def last_name(value: Any) -> str:
    """`randn` for `torch.randn`, which the text does not define."""
    return (value.name or "").rpartition(".")[2] if isinstance(value, Unknown) else ""
