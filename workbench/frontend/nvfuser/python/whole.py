"""Reads a whole text: its statements, then the functions and classes that it defines but never calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.statements import Jump
from workbench.frontend.interp.python.values import Class, Function
from workbench.frontend.nvfuser.python.statements import Statements
from workbench.frontend.nvfuser.python.values import Definition, takes_definition

STARTS_FUSION = re.compile(r"\.(?:define_tensor|from_pytorch|add_output)\(")
_NAMES_INPUT = re.compile(r"(\w+) = \w+\.define_tensor\(")
_NAMES_TENSOR = re.compile(r"(\w+) = \w+\.(?:define_tensor\(|ops\.)")
_MAKES_DEFINITION = re.compile(r"\bFusionDefinition\(")


class Reader(Statements):
    def read(self, statements: Sequence[Statement]) -> None:
        with self.reading(statements[0]):
            self._follow_all(statements)
            self._call_the_rest()

    def _follow_all(self, statements: Sequence[Statement]) -> None:
        region = None
        for at, statement in enumerate(statements):
            if statement.region != region:
                region, self.unknown_condition = statement.region, None
                self._start_region(statements, at)
            elif not statements[at - 1].is_code and self._declares_again(statements[at : at + 200]):
                self._start_region(statements, at)
            with suppress(Jump):
                self.follow([statement])

    def _declares_again(self, following: Sequence[Statement]) -> bool:
        """Whether the code after a sentence gives a new input to a name that has a value already."""
        code = takewhile(lambda statement: statement.is_code, following)
        inputs = (_NAMES_INPUT.match(statement.text) for statement in code)
        return any(found and found[1] in self.scope.names for found in inputs)

    def _start_region(self, statements: Sequence[Statement], at: int) -> None:
        """Bare statements that declare inputs start a new fusion, if the last one has its outputs.

        They are more of the same fusion if they also read one of its tensors.
        """
        names = self.scope.names
        if self._reads_earlier_tensor(statements[max(at - 200, 0) : at], statements[at : at + 200]):
            return
        for name in [
            name for name, value in names.items() if isinstance(value, Definition) and value.has_output
        ]:
            for statement in statements[at : at + 200]:
                if statement.region == statements[at].region and f"{name}.define_tensor(" in statement.text:
                    names.pop(name, None)

    def _reads_earlier_tensor(self, before: Sequence[Statement], following: Sequence[Statement]) -> bool:
        """Whether they do so before their first output, and before they declare any input again."""
        earlier = {found[1] for statement in before if (found := _NAMES_TENSOR.match(statement.text))}
        for statement in (part for each in following for part in each.parts()):
            if statement.node is None or not statement.is_code:
                continue
            declared = _NAMES_INPUT.match(statement.text)
            if isinstance(statement.node, ast.FunctionDef) or (declared and declared[1] in earlier):
                return False
            names = [node for node in ast.walk(statement.node) if isinstance(node, ast.Name)]
            if any(name.id in earlier and isinstance(name.ctx, ast.Load) for name in names):
                return True
            earlier -= {name.id for name in names}
            if ".add_output(" in statement.text:
                break
        return False

    def _call_the_rest(self) -> None:
        # Those that make their own definition go first, as they may call the others.
        for pattern in (_MAKES_DEFINITION, STARTS_FUSION):
            for declared in self.declared:  # which grows, as functions define more
                self.unknown_condition = None
                if not declared.was_called and declared.source.mentions(pattern, self.spend):
                    self.at(declared.source)
                    self._call_unused(declared)
        for definition in self.instances:
            self.define(definition)

    def _call_unused(self, declared: Function | Class) -> None:
        if isinstance(declared, Function):
            self.call_unbidden(declared, [Definition()] if takes_definition(declared) else [])
            return
        instance = self.instantiate(declared, [], {})
        if isinstance(instance, Definition):
            self.define(instance)
            return
        for member in declared.members.values():
            if isinstance(member, Function) and not member.was_called:
                self.at(member.source)
                if member.source.mentions(STARTS_FUSION, self.spend):
                    self.call_unbidden(member, [instance])

    def told_of_case(self, names: list[str]) -> None:
        if self.building and self.site[:1] == (self.stack[0].line,):
            self.building.assume(f"The test is read for the first case of {', '.join(names)}.")
