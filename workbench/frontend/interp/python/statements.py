"""Follows Python's statements."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from workbench.diagnostics import plural
from workbench.frontend.interp.python.calls import define_function
from workbench.frontend.interp.python.interpreter import Interpreter
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.values import Class, Jump, Scope
from workbench.frontend.interp.values import Unknown, not_understood, too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.text.sentences import excerpt

PROSE = "It is not code."
_ASSIGNMENT = re.compile(r"(\w+) *[-+*/]?= ")
_STARTS_AS_CODE = re.compile(r"(?:[\w., ()]{1,200}= *)?[\w.]+\(|\w+ *= ")


def follow(py: Interpreter, statement: Statement) -> None:
    dialect = py.dialect
    match node := statement.node:
        case None:
            _damaged(py, statement)
        case ast.Expr():
            if py.evaluate(node.value) is ...:
                dialect.note("The text leaves something out here.")
        case ast.Assign():
            _assignment(py, node.targets, py.evaluate(node.value))
        case ast.AnnAssign(value=ast.expr() as given):
            _assignment(py, [node.target], py.evaluate(given))
        case ast.AugAssign():
            value, old = py.evaluate(node.value), py.evaluate(node.target)
            if isinstance(old, list) and isinstance(node.op, ast.Add):
                _call_method(py, old, "extend", value)
            else:
                _assignment(py, [node.target], dialect.operate(node.op, old, value))
        case ast.If():
            _branch(py, [statement, *statement.clauses])
        case ast.For() | ast.While():
            _loop(py, statement, node)
        case ast.With():
            for item in node.items:
                value = py.evaluate(item.context_expr)
                if item.optional_vars:
                    dialect.assign(item.optional_vars, value)
            py.follow(statement.body)
        case ast.Try():
            py.follow(statement.body)
            _follow_clauses(py, statement)
        case ast.FunctionDef():
            py.store(node.name, dialect.decorated(statement, define_function(py, node.args, statement.body)))
        case ast.ClassDef():
            py.store(node.name, dialect.decorated(statement, _class(py, statement, node)))
        case ast.Raise() if dialect.is_building and not py.unknown_condition:
            raise not_understood("The script raises an exception here, before its fusion is run.")
        case ast.Return() | ast.Break() | ast.Continue() | ast.Raise() if len(py.stack) > 1 or py.loops:
            raise Jump(
                type(node), py.evaluate(node.value) if isinstance(node, ast.Return) and node.value else None
            )
        case ast.Import() | ast.ImportFrom():
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package = alias.name.partition(".")[0]
                path = prefix + alias.name if alias.asname or prefix else package
                py.scope.names[alias.asname or package] = dialect.named(path)
        case ast.Global() | ast.Nonlocal():
            py.scope.outer.update(node.names)
        case ast.Assert():
            record_assertion(py, py.truth(node.test))
        case ast.Delete():
            for target in (target for target in node.targets if isinstance(target, ast.Subscript)):
                _call_method(py, py.evaluate(target.value), "pop", py.evaluate(target.slice))
        case _ if statement.body:
            py.perhaps(py.unknown_here(), statement.body)


def record_assertion(py: Interpreter, holds: bool | Unknown) -> None:
    if py.recording:
        outcome = None if py.unknown_condition or isinstance(holds, Unknown) else holds
        py.recording.assertion(excerpt(py.here.text), outcome)


def _call_method(py: Interpreter, owner: Any, name: str, argument: Any) -> None:
    py.dialect.apply(py.dialect.attribute(owner, name), [argument], {})


def _assignment(py: Interpreter, targets: Sequence[ast.expr], value: Any) -> None:
    py.dialect.assigned(value)
    for target in targets:
        py.dialect.assign(target, value)


def assign(py: Interpreter, target: ast.expr, value: Any) -> None:
    match target:
        case ast.Name():
            py.store(target.id, value)
        case ast.Tuple() | ast.List():
            for part, item in zip(target.elts, _unpacked(py, target.elts, value), strict=True):
                py.dialect.assign(part.value if isinstance(part, ast.Starred) else part, item)
        case ast.Attribute():
            py.dialect.set_attribute(py.evaluate(target.value), target.attr, value)
        case ast.Subscript():
            py.dialect.set_item(py.evaluate(target.value), py.evaluate(target.slice), value)


def _unpacked(py: Interpreter, targets: list[ast.expr], value: Any) -> list[Any]:
    if not isinstance(items := py.listed(value), list):
        return [items] * len(targets)
    star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
    if star is not None and len(items) >= len(targets) - 1:
        end = len(items) - (len(targets) - star - 1)
        items[star:end] = [items[star:end]]
    if len(items) == len(targets):
        return items
    counts = f"{plural(len(items), 'value')} into {plural(len(targets), 'name')}"
    return [Unknown(f"line {py.here.line} unpacks {counts}")] * len(targets)


def _branch(py: Interpreter, clauses: Sequence[Statement]) -> None:
    for at, clause in enumerate(clauses):
        py.at(clause)
        holds: bool | Unknown = True
        if clause.clause != "else":
            holds = py.truth(clause.node.test) if isinstance(clause.node, ast.If) else py.unknown_here()
        if isinstance(holds, Unknown):
            for other in clauses[at:]:
                py.perhaps(holds, other.body)
        elif holds:
            py.follow(clause.body)
        if holds is not False:
            return


def _follow_clauses(py: Interpreter, statement: Statement) -> None:
    """The `else` of a loop or a `try`, and its `finally`."""
    py.follow(part for clause in statement.clauses if clause.clause != "except" for part in clause.body)


def _loop(py: Interpreter, statement: Statement, node: ast.For | ast.While) -> None:
    most = LIMITS.loop_trips
    items = py.evaluate(node.iter) if isinstance(node, ast.For) else range(most + 1)
    is_endless = isinstance(items, range) and len(items[: most + 1]) > most
    trips = items[: most + 1] if is_endless else py.listed(items)
    depth = len(py.loops)
    py.loops.append(statement)
    try:
        if isinstance(trips, Unknown) and isinstance(node, ast.For):
            py.dialect.assign(node.target, trips)
            py.perhaps(trips, statement.body)
        elif _take_trips(py, statement, node, trips):
            if is_endless:
                raise too_large(f"This loop takes over {most:,} trips. Shorten it.")
            _follow_clauses(py, statement)
    except Jump:
        del py.loops[depth:]
        raise
    del py.loops[depth:]  # but after an error they stay, to show which loop went over a limit


def _take_trips(
    py: Interpreter, statement: Statement, node: ast.For | ast.While, trips: Iterable[Any]
) -> bool:
    """Whether all were taken. One that runs a fusion is the last, as the others only run it again."""
    runs = py.runs
    for trip in trips:
        py.at(statement)
        py.spend()
        if isinstance(node, ast.For):
            py.dialect.assign(node.target, trip)
        elif (holds := py.truth(node.test)) is not True:
            if isinstance(holds, Unknown):
                py.perhaps(holds, statement.body)
            else:
                _follow_clauses(py, statement)
            return False
        try:
            py.follow(statement.body)
        except Jump as jump:
            if jump.kind is ast.Break:
                return False
            if jump.kind is not ast.Continue:
                raise
        if py.runs > runs:
            return False
    return True


def _class(py: Interpreter, statement: Statement, node: ast.ClassDef) -> Class:
    bases = [py.evaluate(base) for base in node.bases]
    outer, py.scope = py.scope, Scope(py.scope, is_class=True)
    with suppress(Jump):
        py.follow(statement.body)
    members, py.scope = py.scope.names, outer
    for base in (base for base in bases if isinstance(base, Class)):
        members, base.was_called = base.members | members, True
    others = [x for base in bases for x in (base.bases if isinstance(base, Class) else [base])]
    py.declared.append(made := Class(statement, members, tuple(others[: LIMITS.call_depth])))
    return made


def _damaged(py: Interpreter, statement: Statement) -> None:
    """A line that is not Python. If it is inside the program, `damage.py` stops the paste there."""
    text = statement.text[:2000]
    why = Unknown(f"line {statement.line} is not Python that the reader knows")
    if found := _ASSIGNMENT.match(text):
        py.store(found[1], why)
    py.dialect.note("It is not complete Python." if _STARTS_AS_CODE.match(text) else PROSE)
    for part in (statement, *statement.clauses):
        py.perhaps(why, part.body)
