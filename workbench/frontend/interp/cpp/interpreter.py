"""The state of one reading of a C++ program.

The interpreter knows plain C++, and asks its `Dialect` for all that a library adds. With none added:

>>> from workbench.frontend.interp.cpp.dialect import Dialect
>>> from workbench.frontend.interp.cpp.source.syntax import parse
>>> cpp = Dialect(Recording("classic", {}, {})).cpp
>>> cpp.in_turn(parse("int total = 0; for (int n : {3, 4}) total += n * n;", 1))
>>> cpp.lookup("total")
25
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from workbench.arith.dtypes import DType
from workbench.frontend.interp.budget import Budget
from workbench.frontend.interp.cpp.source.syntax import Syntax
from workbench.frontend.interp.cpp.type_names import LONGEST_TYPE, number_type
from workbench.frontend.interp.cpp.values import Function, Jump, Place, Scope, further
from workbench.frontend.interp.values import Reachability
from workbench.frontend.recording import Recording

if TYPE_CHECKING:
    from workbench.frontend.interp.cpp.dialect import Dialect


class Interpreter(Reachability):
    def __init__(self, recording: Recording, dialect: Dialect) -> None:
        self.recording = recording
        self.dialect = dialect
        self.budget = Budget()
        self.spend = self.budget.spend
        self.scope: Scope = ChainMap()
        self.aliases: dict[str, str] = {}  # of types, and the parameters of templates
        self.statement: Syntax | None = None
        self.passed_over: str | None = None  # why that statement is skipped, if it takes no step
        self.call_depth = 0

    def evaluate(self, node: Syntax) -> Any:
        self.spend()
        return self.dialect.evaluate(node)

    def arguments(self, listed: Syntax) -> list[Any]:
        return [self.evaluate(child) for child in listed.children]

    def place(self, node: Syntax) -> Place:
        """Where the value of an expression is kept; a temporary, unless it can be assigned to."""
        return self.dialect.place(node)

    def call(self, function: Function, arguments: Sequence[Any], template: str = "") -> Any:
        """An argument that is a `Place` can be taken by reference, and the result may be one."""
        return self.dialect.call_defined(function, arguments, template)

    def execute(self, node: Syntax) -> Jump | None:
        """After an error, the recording's line is still that of the innermost statement."""
        outer = self.statement, self.recording.line, self.passed_over
        self.statement, self.recording.line, self.passed_over = node, node.line, None
        jump = self.dialect.execute(node)
        self.statement, self.recording.line, self.passed_over = outer
        return jump

    def in_turn(self, nodes: Iterable[Syntax]) -> Jump | None:
        before, possible = self.unknown_condition, None
        try:
            for node in nodes:
                if jump := self.execute(node):
                    possible = further(possible, jump)
                    if not jump.condition:
                        break
                    self.unknown_condition = self.unknown_condition or jump.condition
        finally:
            self.unknown_condition = before
        return possible

    @contextmanager
    def scoped(self, outer: Scope) -> Iterator[None]:
        before, self.scope = self.scope, outer.new_child()
        try:
            yield
        finally:
            self.scope = before

    def held(self, name: str) -> Any:
        """The value of a variable, or None if there is no such variable."""
        return place.value if (place := self.scope.get(name)) else None

    def lookup(self, name: str) -> Any:
        if place := self.scope.get(name):
            return place.value
        if (given := self.given(name)) is not None:
            return given
        name = self.spelled(name)[0]
        return int(name[:18]) if name.isdecimal() else self.dialect.predefined(name)

    def given(self, name: str) -> Any:
        """What the user gave for a variable that the text leaves open, if anything."""
        value = self.recording.given_value(name)
        return self.dialect.type_value(value) if isinstance(value, DType) else value

    def spelled(self, spelling: str) -> tuple[str, str]:
        """A name and its template arguments, without aliases and the dialect's namespaces."""
        if self.aliases:
            spelling = re.sub(r"(?<![\w:])\w+", lambda word: self.aliases.get(word[0], word[0]), spelling)
        return self.dialect.canonical(spelling[:LONGEST_TYPE])

    def dtype(self, spelling: str) -> DType | None:
        """The type that this spells, if it is a type of number."""
        return number_type(self.spelled(spelling)[0])

    def note(self, reason: str) -> None:
        """List the present statement as skipped, in whole or in part."""
        self.recording.skip(self.statement.excerpt if self.statement else "", reason)
