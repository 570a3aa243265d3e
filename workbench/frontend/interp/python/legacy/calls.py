"""Calls: of the text's own functions, of Python's, and of all that the reader does not know."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import Any

from workbench.frontend.interp.python import standard
from workbench.frontend.interp.python.legacy.expressions import Expressions
from workbench.frontend.interp.python.values import Bound, Class, Function, Instance, Member, Overlong
from workbench.frontend.interp.values import LONGEST, Unknown

_FOLDS = ("reduce", "functools.reduce")
_BINARY = {"add": ast.Add(), "sub": ast.Sub(), "mul": ast.Mult(), "and_": ast.BitAnd(), "or_": ast.BitOr()}
_TYPES: dict[str | None, type] = {kind.__name__: kind for kind in (int, float, bool, str, list, tuple, dict)}


class Calls(Expressions):
    @abstractmethod
    def invoke(self, function: Function, arguments: list[Any], options: dict[str, Any]) -> Any: ...

    def call(self, node: ast.Call) -> Any:
        callee, arguments = self.evaluate(node.func), self.spread(node.args)
        options: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg or (isinstance(value, dict) and all(isinstance(key, str) for key in value)):
                options |= {keyword.arg: value} if keyword.arg else value
            else:
                options["**"] = value if isinstance(value, Unknown) else self.unknown_here()
        if isinstance(arguments, Unknown):
            return self.apply(callee, [], options | {"**": arguments.derived()})
        return self.called(node, callee, arguments, options)

    def called(self, node: ast.Call, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        """A call as the text writes it."""
        return self.apply(callee, arguments, options)

    def apply(self, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        match callee:
            case Function() if callee.is_wrapped:
                wrapper = Unknown(f"the function on line {callee.source.line} has a decorator from the text")
                return self.apply(wrapper, arguments, options)
            case Function():
                return self.invoke(callee, arguments, options)
            case Bound():
                return self.invoke(callee.function, [*callee.arguments, *arguments], callee.options | options)
            case Class():
                return self.instantiate(callee, arguments, options)
            case Member(owner=list() | tuple() | dict() | str()):
                return self._on_container(callee.owner, callee.name, arguments, options)
        return self.call_named(getattr(callee, "name", None) or "….a call", arguments, options)

    def instantiate(self, made: Class, arguments: list[Any], options: dict[str, Any]) -> Instance:
        made.was_called = True
        instance = self.new_instance(made)
        if isinstance(start := made.members.get("__init__"), Function):
            self.invoke(start, [instance, *arguments], options)
        return instance

    def new_instance(self, made: Class) -> Instance:
        return Instance(members=made.members)

    def _on_container(self, held: Any, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        if name != "append":
            self.looked_through(held, arguments)
        if name in standard.READERS:
            return self.attempt(standard.READERS[name], held, *arguments, **options)
        result = self.unknown_condition or self.unknown_here()
        if name in standard.WRITERS and not self.unknown_condition:
            result = self.attempt(standard.WRITERS[name], held, *arguments, **options)
        if isinstance(result, Unknown) and (name != "pop" or self.unknown_condition):
            spoil(held, result)
        return result

    def call_named(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        name, builtin = path.rpartition(".")[2], standard.builtin_name(path)
        if builtin in standard.ON_CONTAINERS:
            if builtin != "len":
                self.looked_through(arguments)
            return self.attempt(standard.ON_CONTAINERS[builtin], *arguments, **options)
        items = self.looked_through(arguments, options)
        if builtin in standard.ON_NUMBERS and all(map(standard.is_plain, items)):
            return self.attempt(standard.ON_NUMBERS[builtin], *arguments, **options)
        if (
            (path == "sum" or path in _FOLDS)
            and not options
            and (folded := self._folded(path, *arguments[:3]))
        ):
            return folded[0]
        if path == "isinstance" and len(arguments) == 2:
            return self.is_instance(*arguments)
        if path.startswith("operator.") and name in _BINARY and len(arguments) == 2:
            return self.operate(_BINARY[name], *arguments)
        if builtin == "complex":
            return 1j
        if name == "partial" and arguments and isinstance(arguments[0], Function):
            return Bound(arguments[0], tuple(arguments[1:]), options)
        if builtin == "getattr" and len(arguments) == 2 and isinstance(arguments[1], str):
            return self.attribute(*arguments)
        if (
            builtin in ("map", "filter")
            and len(arguments) == 2
            and isinstance(arguments[1], list | tuple | range)
        ):
            return self._mapped(builtin, arguments[0], arguments[1][: LONGEST + 1])
        return self.foreign(path, arguments, options)

    def _folded(self, how: str, *arguments: Any) -> list[Any]:
        """The result of `sum` or `reduce`, in a list that is empty if there is none."""
        if how == "sum" and arguments:
            arguments = (self.named("operator.add"), arguments[0], arguments[1] if arguments[1:] else 0)
        if len(arguments) < 2 or not isinstance(items := self.listed(arguments[1]), list):
            return []
        items = [*arguments[2:], *items]
        self.spend(len(items))
        return [reduce(lambda a, b: self.apply(arguments[0], [a, b], {}), items)] if items else []

    def is_instance(self, value: Any, kinds: Any) -> bool | Unknown:
        """Known for Python's own values and types."""
        names = [getattr(kind, "name", None) for kind in (kinds if isinstance(kinds, tuple) else [kinds])]
        types = tuple(_TYPES[name] for name in names if name in _TYPES)
        if isinstance(value, types):
            return True
        return False if len(types) == len(names) and not isinstance(value, Unknown) else self.unknown_here()

    def _mapped(self, how: str, callee: Any, items: Sequence[Any]) -> Any:
        if len(items) > LONGEST:
            raise Overlong
        self.spend(len(items))
        results = [self.apply(callee, [item], {}) for item in items]
        if how == "map":
            return results
        is_known = all(isinstance(result, bool) for result in results)
        return (
            [x for x, kept in zip(items, results, strict=False) if kept] if is_known else self.unknown_here()
        )

    def foreign(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        """A call that the reader cannot see into."""
        if path.rpartition(".")[2] == "shuffle":
            for held in arguments:
                spoil(held, self.unknown_here())
        return self.passed_over(path)

    def passed_over(self, path: str) -> Unknown:
        self.note("It does not bear on the fusion.")
        return Unknown(f"the reader does not know {path.removeprefix('….')}")


def spoil(held: Any, why: Unknown) -> None:
    """Mark a container that was changed in a way that the reader cannot follow."""
    if isinstance(held, list):
        held[:] = [why.derived()] * (len(held) + 1)
    elif isinstance(held, dict):
        held.update(dict.fromkeys([*held, why], why.derived()))
