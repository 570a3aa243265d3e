"""What a script's names hold, beside Python's own numbers, strings and containers."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.values import Unknown
from workbench.frontend.limits import LIMITS


@dataclass(eq=False)
class Scope:
    parent: Scope | None = None
    names: dict[str, Any] = field(default_factory=dict)
    is_class: bool = False  # its names are not seen by the functions in it
    outer: dict[str, Scope] = field(default_factory=dict)  # where each `global` or `nonlocal` name lives

    def holder(self, name: str) -> Scope | None:
        scope: Scope | None = self
        while scope and name not in scope.names:
            scope = scope.outer.get(name, scope.parent)
        return scope

    def known(self) -> set[tuple[Scope, str]]:
        """The variables, here and further out, that hold a known value."""
        own = {(self, key) for key, x in self.names.items() if not (isinstance(x, Unknown) or spoiled(x))}
        return own | self.parent.known() if self.parent else own

    @property
    def module(self) -> Scope:
        return self.parent.module if self.parent else self


@dataclass(eq=False)
class Function:
    source: Statement
    parameters: ast.arguments
    body: list[Statement]
    scope: Scope
    defaults: dict[str, Any]
    was_called: bool = False
    inherited: dict[str, Any] = field(default_factory=dict)  # for a method, what `super()` has

    @property
    def is_wrapped(self) -> bool:
        """By a decorator that the text defines, which may make it do anything."""
        names = [getattr(getattr(each, "func", each), "id", "") for each in self.source.decorators]
        holders = [(name, self.scope.holder(name)) for name in names]
        return any(scope and isinstance(scope.names[name], Function) for name, scope in holders)

    @cached_property
    def is_generator(self) -> bool:
        return _yields(self.body)

    @property
    def captured(self) -> list[Any]:
        """The values of the outer variables that it uses, and its defaults."""
        used = variables(self.body, ast.Load) - variables(self.body, ast.Store)
        used -= {node.arg for node in ast.walk(self.parameters) if isinstance(node, ast.arg)}
        return [self.defaults, *(scope.names[name] for name in used if (scope := self.scope.holder(name)))]

    def is_marked(self, *decorators: str) -> bool:
        return any(name_of(decorator) in decorators for decorator in self.source.decorators)


def variables(block: list[Statement], use: type[ast.expr_context]) -> set[str]:
    """The names that these statements read, with `ast.Load`, or assign, with `ast.Store`."""
    nodes = (node for each in block for part in each.parts() if part.node for node in ast.walk(part.node))
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _yields(block: list[Statement]) -> bool:
    own = [statement for statement in block if not isinstance(statement.node, ast.FunctionDef)]
    nodes = (node for each in own if each.node and "yield" in each.text for node in ast.walk(each.node))
    is_here = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes)
    return is_here or any(_yields([*each.body, *each.clauses]) for each in own)


@dataclass(eq=False)
class Class:
    source: Statement
    members: dict[str, Any]
    bases: tuple[Any, ...]  # those that the text does not define, its bases' own too
    fields: tuple[str, ...] = ()  # the annotated names, which a dataclass takes as arguments
    was_called: bool = False


@dataclass(eq=False)
class Instance:
    attributes: dict[str, Any] = field(default_factory=dict)
    members: dict[str, Any] = field(default_factory=dict)  # of its class


class Super(Instance):
    """What `super()` gives. Its attributes are the inherited methods, bound to `self`."""


class Distinct(list[Any]):
    """A set, in the order in which a loop meets its items."""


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

    @property
    def captured(self) -> list[Any]:
        return [self.function, self.arguments, self.options]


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


class _Lost(Unknown):
    """Stands for all the items of a container, whose number is not known either."""


def spoil(held: Any, why: Unknown) -> None:
    """Mark a container that was changed in a way that the reader cannot follow."""
    lost = _Lost(why.why, wanted=why.wanted, origin=why.origin)
    if isinstance(held, list):
        held[:] = [lost]
    elif isinstance(held, dict):
        held.clear()
        held[lost] = lost


def spoiled(value: Any) -> Unknown | None:
    """Why nothing is known of a container, if it has been spoiled."""
    first = next(iter(value), None) if isinstance(value, list | dict) else None
    return first.derived() if isinstance(first, _Lost) else None


def name_of(target: ast.expr) -> str | None:
    """The variable or the attribute that an assignment sets."""
    return target.id if isinstance(target, ast.Name) else getattr(target, "attr", None)


def last_name(value: Any) -> str:
    """`randn` for `torch.randn`, which the text does not define."""
    return (value.name or "").rpartition(".")[2] if isinstance(value, Unknown) else ""
