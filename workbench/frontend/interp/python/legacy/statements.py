"""Follows a script's statements."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from workbench.diagnostics import Error
from workbench.frontend.interp.python.legacy.binding import Binding
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.values import Class, Function, Jump, Overlong, Scope
from workbench.frontend.interp.values import Unknown, not_understood, too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.recording import Recording
from workbench.frontend.text.sentences import excerpt

PROSE = "It is not code."
_ASSIGNMENT = re.compile(r"(\w+) *[-+*/]?= ")
_STARTS_AS_CODE = re.compile(r"(?:[\w., ()]{1,200}= *)?[\w.]+\(|\w+ *= ")


class Interpreter(Binding):
    culprit: Statement | None = None  # at which a survey went over a limit
    excess: Error | None = None

    def __init__(self, recording: Recording | None) -> None:
        super().__init__(recording)
        self.scope = Scope()
        self.declared = []

    @contextmanager
    def reading(self, first: Statement) -> Iterator[None]:
        """All that follows statements goes inside this."""
        self.stack.append(first)
        try:
            yield
        except RecursionError:
            raise too_large("This statement nests too deeply. Split it into several.") from None
        except Overlong:
            raise too_large("A list here holds too many items, with those of the lists in it.") from None

    def follow(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            self.at(statement)
            if statement is self.culprit and self.excess:
                raise self.excess
            self.spend()
            self.statement(statement)

    def invoke(self, function: Function, arguments: list[Any], options: dict[str, Any]) -> Any:
        if len(self.stack) > LIMITS.call_depth:
            raise too_large(f"Calls nest over {LIMITS.call_depth} deep here. Write them out.")
        function.was_called = True
        outer, doubt, depth = self.scope, self.unknown_condition, len(self.stack)
        self.scope = Scope(function.scope, self.parameters(function, arguments, options))
        self.stack.append(function.source)
        result = None
        try:
            self.follow(function.body)
        except Jump as jump:
            result = jump.value
        if self.unknown_condition is not doubt and self.unknown_condition:
            result = self.unknown_condition.derived()
        del self.stack[depth:]
        self.scope, self.unknown_condition = outer, doubt
        self.at(self.stack[-1])
        return result

    def call_unbidden(self, function: Function, arguments: list[Any]) -> Any:
        """A parametrised test is read for its first case."""
        case: dict[str, Any] = {}
        for decorator in function.source.decorators:
            if isinstance(decorator, ast.Call) and getattr(decorator.func, "attr", "") == "parametrize":
                case |= self._first_case(*map(self.evaluate, decorator.args[:2]))
        return self.invoke(function, arguments, case)

    def _first_case(self, names: Any = None, cases: Any = None) -> dict[str, Any]:
        keys = names.replace(",", " ").split() if isinstance(names, str) else names
        if not isinstance(keys, list | tuple) or not isinstance(cases, list | tuple | range) or not cases:
            return {}
        values = [cases[0]] if len(keys) == 1 else cases[0]
        if not isinstance(values, list | tuple):
            return {}
        pairs = zip(keys, values, strict=False)
        case = {key: value for key, value in pairs if isinstance(key, str) and self.given(key) is None}
        if case:
            self.told_of_case(list(case))
        return case

    def told_of_case(self, names: list[str]) -> None:
        if self.recording:
            reason = f"The test is read for the first case of {', '.join(names)}."
            self.recording.assume(excerpt(self.stack[-1].text), reason)

    def statement(self, statement: Statement) -> None:
        match node := statement.node:
            case None:
                self.damaged(statement)
            case ast.Expr():
                if self.evaluate(node.value) is ...:
                    self.note("The text leaves something out here.")
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
                self.assignment(node)
            case ast.If():
                self._branch([statement, *statement.clauses])
            case ast.For() | ast.While():
                self._loop(statement, node)
            case ast.With():
                for item in node.items:
                    value = self.evaluate(item.context_expr)
                    if item.optional_vars:
                        self.assign(item.optional_vars, value)
                self.follow(statement.body)
            case ast.Try():
                self.follow(statement.body)
                self.follow(
                    s for clause in statement.clauses if clause.clause != "except" for s in clause.body
                )
            case ast.FunctionDef():
                self.store(node.name, self.decorated(statement, self.function(node.args, statement.body)))
            case ast.ClassDef():
                self._class(statement, node)
            case ast.Return() | ast.Break() | ast.Continue() | ast.Raise():
                self._jump(node)
            case ast.Import() | ast.ImportFrom():
                self.imports(node)
            case ast.Global() | ast.Nonlocal():
                self.scope.outer.update(node.names)
            case ast.Assert():
                self.asserted(statement, node)
            case ast.Delete():
                for target in node.targets:
                    self.forget(target)
            case _ if statement.body:
                self.perhaps(self.unknown_here(), statement.body)

    def perhaps(self, why: Unknown, statements: Sequence[Statement]) -> None:
        """Statements that may not run. One that would leave the block puts the rest of the call in doubt."""
        try:
            with self.maybe_run(why):
                self.follow(statements)
        except Jump as jump:
            if jump.kind is ast.Return and jump.value is None and not self.is_building:
                self.note("The text may return here. It is read as if it went on.")
            elif jump.kind is not ast.Raise:
                self.unknown_condition = self.unknown_condition or why

    def _jump(self, node: ast.Return | ast.Break | ast.Continue | ast.Raise) -> None:
        if isinstance(node, ast.Raise) and self.is_building and not self.unknown_condition:
            raise not_understood("The script raises an exception here, before its fusion is run.")
        if len(self.stack) > 1 or self.loops:
            raise Jump(
                type(node), self.evaluate(node.value) if isinstance(node, ast.Return) and node.value else None
            )

    def _branch(self, clauses: Sequence[Statement]) -> None:
        for at, clause in enumerate(clauses):
            self.at(clause)
            holds: bool | Unknown = True
            if clause.clause != "else":
                holds = (
                    self.truth(clause.node.test) if isinstance(clause.node, ast.If) else self.unknown_here()
                )
            if isinstance(holds, Unknown):
                for other in clauses[at:]:
                    self.perhaps(holds, other.body)
            elif holds:
                self.follow(clause.body)
            if holds is not False:
                return

    def _loop(self, statement: Statement, node: ast.For | ast.While) -> None:
        items = self.evaluate(node.iter) if isinstance(node, ast.For) else range(LIMITS.loop_trips + 1)
        is_endless = isinstance(items, range) and len(items[: LIMITS.loop_trips + 1]) > LIMITS.loop_trips
        trips = items[: LIMITS.loop_trips + 1] if is_endless else self.listed(items)
        self.loops.append(statement)
        depth = len(self.loops)
        try:
            if isinstance(trips, Unknown) and isinstance(node, ast.For):
                self.assign(node.target, trips)
                self.perhaps(trips, statement.body)
            elif self._trips(statement, node, trips):
                if is_endless:
                    raise too_large(f"This loop takes over {LIMITS.loop_trips:,} trips. Shorten it.")
                self.follow(s for clause in statement.clauses for s in clause.body)
        except Jump:
            del self.loops[depth - 1 :]
            raise
        del self.loops[depth - 1 :]

    def _trips(self, statement: Statement, node: ast.For | ast.While, trips: Iterable[Any]) -> bool:
        """Whether all were taken. One that runs a fusion is the last, as the others only run it again."""
        runs = self.runs
        for trip in trips:
            self.at(statement)
            self.spend()
            if isinstance(node, ast.For):
                self.assign(node.target, trip)
            elif (holds := self.truth(node.test)) is not True:
                if isinstance(holds, Unknown):
                    self.perhaps(holds, statement.body)
                else:
                    self.follow(s for clause in statement.clauses for s in clause.body)
                return False
            try:
                self.follow(statement.body)
            except Jump as jump:
                if jump.kind is ast.Break:
                    return False
                if jump.kind is not ast.Continue:
                    raise
            if self.runs > runs:
                return False
        return True

    def _class(self, statement: Statement, node: ast.ClassDef) -> None:
        bases = [self.evaluate(base) for base in node.bases]
        outer, self.scope = self.scope, Scope(self.scope, is_class=True)
        with suppress(Jump):
            self.follow(statement.body)
        own, self.scope = self.scope.names, outer
        members = {
            key: x for base in bases[::-1] if isinstance(base, Class) for key, x in base.members.items()
        }
        others = [x for base in bases for x in (base.bases if isinstance(base, Class) else [base])]
        for base in bases:
            if isinstance(base, Class):
                base.was_called = True
        made = Class(statement, members | own, tuple(others[: LIMITS.call_depth]))
        self.declared.append(made)
        self.store(node.name, self.decorated(statement, made))

    def decorated(self, statement: Statement, made: Function | Class) -> Any:
        """What a `def` or a `class` gives its name, in view of `statement.decorators`."""
        return made

    def asserted(self, statement: Statement, node: ast.Assert) -> None:
        holds = self.truth(node.test)
        if self.recording:
            is_known = isinstance(holds, bool) and not self.unknown_condition
            self.recording.assertion(excerpt(statement.text), bool(holds) if is_known else None)

    def damaged(self, statement: Statement) -> None:
        """A line that is not Python. If it is inside the program, `damage.py` stops the paste there."""
        text = statement.text[:2000]
        why = Unknown(f"line {statement.line} is not Python that the reader knows")
        is_code = bool(_STARTS_AS_CODE.match(text))
        if found := _ASSIGNMENT.match(text):
            self.store(found[1], why)
        self.note("It is not complete Python." if is_code else PROSE)
        for part in (statement, *statement.clauses):
            self.perhaps(why, part.body)
