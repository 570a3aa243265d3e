"""What a script's names hold, beside Python's own numbers, strings and containers."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from workbench.ir.dtypes import DType
from workbench.ir.scalars import Expr
from workbench.repro.cpp.values import LONGEST, AxisRef, Unknown
from workbench.repro.definition.parsing import Statement
from workbench.schedule.arguments import TensorRef

Site = tuple[int, ...]  # the lines of a statement and of the calls that led to it, outermost first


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
    def takes_definition(self) -> bool:
        first = self.parameters.args[:1]
        return any(x.arg == "fd" or "FusionDefinition" in ast.dump(x) for x in first)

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
    is_definition: bool
    was_called: bool = False


@dataclass(eq=False)
class Instance:
    attributes: dict[str, Any] = field(default_factory=dict)
    members: dict[str, Any] = field(default_factory=dict)  # of its class


@dataclass(eq=False)
class Definition(Instance):
    """A `FusionDefinition`. Its `site` is where it is first built on, which is the same on each reading."""

    site: Site | None = None
    region: int = 0
    tensor_count: int = 0  # of its inputs
    has_output: bool = False
    is_defined: bool = False  # its class's own methods have been called
    arguments: Any = None  # of its first run

    @property
    def is_program(self) -> bool:
        """As opposed to a few quoted lines."""
        return self.has_output or self.tensor_count > 0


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


@dataclass(frozen=True, slots=True)
class Operands:
    """The op that makes a tensor, as far as a script can reach other tensors through it."""

    tensor: TensorRef


@dataclass(frozen=True, slots=True)
class Array:
    """A PyTorch tensor, less its data. A size that the text leaves open is None."""

    shape: tuple[int | None, ...]
    dtype: DType | Unknown = DType.FLOAT32
    strides: tuple[int, ...] | None = None  # None if it is contiguous


class Overlong(Exception):
    """A container holds too much to look through."""


def contents(value: Any) -> Iterator[Any]:
    """The value, or all that is in it. A container may hold itself, or another many times over."""
    pending = [value]
    for _ in range(3 * LONGEST):
        if not pending:
            return
        item = pending.pop()
        if isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list | tuple):
            pending += item
        else:
            yield item
        if len(pending) > 3 * LONGEST:
            break
    raise Overlong


def is_of_fusion(value: Any) -> bool:
    return isinstance(value, TensorRef | Expr | AxisRef | Operands)


def last_name(value: Any) -> str:
    """`randn` for `torch.randn`, which the text does not define."""
    return (value.name or "").rpartition(".")[2] if isinstance(value, Unknown) else ""
