"""Reads a whole text: its statements, then the functions and classes that it defines but never calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from workbench.repro.definition.building import Building
from workbench.repro.definition.parsing import Statement
from workbench.repro.definition.session import too_large
from workbench.repro.definition.statements import Interpreter, Jump
from workbench.repro.definition.values import Class, Definition, Function, Overlong, Scope, Site
from workbench.repro.recording import Recording

STARTS_FUSION = re.compile(r"\.(?:define_tensor|from_pytorch|add_output)\(")
_MAKES_DEFINITION = re.compile(r"\bFusionDefinition\(")


class Reader(Interpreter):
    def __init__(
        self, recording: Recording | None, building: Building | None = None, site: Site = ()
    ) -> None:
        super().__init__(recording, building, site)
        self.scope = Scope()
        self.declared, self.instances, self.input_lists, self.made_arrays = [], [], [], []

    def read(self, statements: Sequence[Statement]) -> None:
        self.stack.append(statements[0])
        try:
            self._follow_all(statements)
            self._call_the_rest()
        except RecursionError:
            raise too_large("This statement nests too deeply. Split it into several.") from None
        except Overlong:
            raise too_large("A list here holds too many items, with those of the lists in it.") from None

    def _follow_all(self, statements: Sequence[Statement]) -> None:
        region = None
        for at, statement in enumerate(statements):
            if statement.region != region:
                region, self.doubt = statement.region, None
                self._start_region(statements, at)
            with suppress(Jump):
                self.follow([statement])

    def _start_region(self, statements: Sequence[Statement], at: int) -> None:
        """Bare statements that declare inputs start a new fusion, if the last one has its outputs."""
        names = self.scope.names
        for name in [
            name for name, value in names.items() if isinstance(value, Definition) and value.has_output
        ]:
            for statement in statements[at : at + 200]:
                if statement.region == statements[at].region and f"{name}.define_tensor(" in statement.text:
                    names.pop(name, None)

    def _call_the_rest(self) -> None:
        # Those that make their own definition go first, as they may call the others.
        for pattern in (_MAKES_DEFINITION, STARTS_FUSION):
            for declared in self.declared:  # which grows, as functions define more
                self.doubt = None
                if not declared.was_called and declared.source.mentions(pattern, self.spend):
                    self.at(declared.source)
                    self._call_unused(declared)
        for definition in self.instances:
            self.define(definition)

    def _call_unused(self, declared: Function | Class) -> None:
        if isinstance(declared, Function):
            self._call_unbidden(declared, [Definition()] if declared.takes_definition else [])
            return
        instance = self.instantiate(declared, [], {})
        if isinstance(instance, Definition):
            self.define(instance)
            return
        for member in declared.members.values():
            if isinstance(member, Function) and not member.was_called:
                self.at(member.source)
                if member.source.mentions(STARTS_FUSION, self.spend):
                    self._call_unbidden(member, [instance])

    def _call_unbidden(self, function: Function, arguments: list[Any]) -> None:
        """A parametrised test is read for its first case."""
        case: dict[str, Any] = {}
        for decorator in function.source.decorators:
            if isinstance(decorator, ast.Call) and getattr(decorator.func, "attr", "") == "parametrize":
                case |= self._first_case(*map(self.evaluate, decorator.args[:2]))
        self.invoke(function, arguments, case)

    def _first_case(self, names: Any = None, cases: Any = None) -> dict[str, Any]:
        keys = names.replace(",", " ").split() if isinstance(names, str) else names
        if not isinstance(keys, list | tuple) or not isinstance(cases, list | tuple | range) or not cases:
            return {}
        values = [cases[0]] if len(keys) == 1 else cases[0]
        if not isinstance(values, list | tuple):
            return {}
        pairs = zip(keys, values, strict=False)
        case = {key: value for key, value in pairs if isinstance(key, str) and self.given(key) is None}
        if self.building and case and self.site[:1] == (self.stack[0].line,):
            self.building.assume(f"The test is read for the first case of {', '.join(case)}.")
        return case
