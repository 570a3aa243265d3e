"""Follows a script's statements."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from workbench.ir.diagnostics import Error, refusal
from workbench.repro.cpp.statements import DEEPEST_CALL, MOST_TRIPS
from workbench.repro.cpp.syntax import excerpt
from workbench.repro.cpp.values import Unknown, unread
from workbench.repro.definition import standard
from workbench.repro.definition.binding import Binding
from workbench.repro.definition.parsing import FUSION_CALL, Statement
from workbench.repro.definition.session import too_large
from workbench.repro.definition.values import Class, Definition, Function, Scope, last_name

_ASSIGNMENT = re.compile(r"(\w+) *[-+*/]?= ")
_CASE = re.compile(r"case [^:]{1,200}: *(?=\S)")  # with its statement on the same line
_SCHEDULING = re.compile(r"(?:\w+ = )?\w+\.(?:axis|split|merge|reorder|rfactor|cache_\w+|set_\w+)\(")
_STARTS_AS_CODE = re.compile(r"(?:[\w., ()]{1,200}= *)?[\w.]+\(|\w+ *= ")


class Jump(Exception):
    """`return`, `break` or `continue`."""

    def __init__(self, kind: type[ast.stmt], value: Any = None) -> None:
        self.kind, self.value = kind, value


class Interpreter(Binding):
    culprit: Statement | None = None  # at which a survey went over a limit
    excess: Error | None = None

    def follow(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            self.at(statement)
            if statement is self.culprit and self.excess:
                raise self.excess
            self.spend()
            self._follow(statement)

    def invoke(self, function: Function, arguments: list[Any], options: dict[str, Any]) -> Any:
        if len(self.stack) > DEEPEST_CALL:
            raise too_large(f"Calls nest over {DEEPEST_CALL} deep here. Write them out.")
        function.was_called = True
        outer, doubt, depth = self.scope, self.doubt, len(self.stack)
        self.scope = Scope(function.scope, self.parameters(function, arguments, options))
        self.stack.append(function.source)
        result = None
        try:
            self.follow(function.body)
        except Jump as jump:
            result = jump.value
        if self.doubt is not doubt and self.doubt:
            result = Unknown(self.doubt.why)
        del self.stack[depth:]
        self.scope, self.doubt = outer, doubt
        self.at(self.stack[-1])
        return result

    def _follow(self, statement: Statement) -> None:
        match node := statement.node:
            case None:
                self._damaged(statement)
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
                self.store(node.name, self.function(node.args, statement.body))
            case ast.ClassDef():
                self._class(statement, node)
            case ast.Return() | ast.Break() | ast.Continue() | ast.Raise():
                self._jump(node)
            case ast.Import() | ast.ImportFrom():
                self.imports(node)
            case ast.Global() | ast.Nonlocal():
                self.scope.outer.update(node.names)
            case ast.Assert():
                self._assertion(statement, node)
            case ast.Delete():
                for target in node.targets:
                    self.forget(target)
            case _ if statement.body:
                self._perhaps(self.unknown_here(), statement.body)

    def _perhaps(self, why: Unknown, statements: Sequence[Statement]) -> None:
        """Statements that may not run. One that would leave the block puts the rest of the call in doubt."""
        try:
            with self.doubting(why):
                self.follow(statements)
        except Jump as jump:
            if jump.kind is ast.Return and jump.value is None and not self.is_building:
                self.note("The text may return here. It is read as if it went on.")
            elif jump.kind is not ast.Raise:
                self.doubt = self.doubt or why

    def _jump(self, node: ast.Return | ast.Break | ast.Continue | ast.Raise) -> None:
        if isinstance(node, ast.Raise) and self.is_building and not self.doubt:
            raise unread("The script raises an exception here, before its fusion is run.")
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
                    self._perhaps(holds, other.body)
            elif holds:
                self.follow(clause.body)
            if holds is not False:
                return

    def _loop(self, statement: Statement, node: ast.For | ast.While) -> None:
        items = self.evaluate(node.iter) if isinstance(node, ast.For) else range(MOST_TRIPS + 1)
        is_endless = isinstance(items, range) and len(items[: MOST_TRIPS + 1]) > MOST_TRIPS
        trips = items[: MOST_TRIPS + 1] if is_endless else self.attempt(standard.items_of, items)
        self.loops.append(statement)
        depth = len(self.loops)
        try:
            if isinstance(trips, Unknown) and isinstance(node, ast.For):
                self.assign(node.target, trips)
                self._perhaps(trips, statement.body)
            elif self._trips(statement, node, trips):
                if is_endless:
                    raise too_large(f"This loop takes over {MOST_TRIPS:,} trips. Shorten it.")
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
                    self._perhaps(holds, statement.body)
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
        is_definition = any(
            base.is_definition if isinstance(base, Class) else "FusionDefinition" in last_name(base)
            for base in bases
        )
        for base in bases:
            if isinstance(base, Class):
                base.was_called = True
        made = Class(statement, members | own, is_definition)
        self.declared.append(made)
        self.store(node.name, made)

    def _assertion(self, statement: Statement, node: ast.Assert) -> None:
        was_building = self.is_building
        holds = self.truth(node.test)
        if self.building and self.target and (was_building or statement.region == self.target.region):
            is_known = isinstance(holds, bool) and not self.doubt
            self.building.recording.assertion(excerpt(statement.text), bool(holds) if is_known else None)

    def _damaged(self, statement: Statement) -> None:
        """A line that is not Python: prose, or code that was cut short."""
        text, why = (
            statement.text[:2000],
            Unknown(f"line {statement.line} is not Python that the reader knows"),
        )
        text = text[found.end() :] if (found := _CASE.match(text)) else text
        is_code = bool(_STARTS_AS_CODE.match(text))
        is_ours = self.is_building and (len(self.stack) > 1 or bool(_SCHEDULING.match(text)))
        is_ours |= self.is_building and statement.opens_block and not statement.body and text.endswith(":")
        if is_code and (found := FUSION_CALL.search(text)):
            owner = self.evaluate(ast.Attribute(ast.Name(found[1]), found[0][len(found[1]) + 1 : -1]))
            if isinstance(definition := getattr(owner, "owner", None), Definition):
                definition.tensor_count += "define_tensor" in text
                is_ours = self.is_target(definition) and self.is_building
        if is_ours:
            message = f"This is not complete Python: `{excerpt(text)}`. Look for a missing bracket or indent."
            raise refusal("syntax-error", message)
        if found := _ASSIGNMENT.match(text):
            self.store(found[1], why)
        self.note("It is not complete Python." if is_code else "It is not code.")
        for part in (statement, *statement.clauses):
            self._perhaps(why, part.body)
