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
from workbench.frontend.interp.python.values import (
    Class,
    Distinct,
    Function,
    Instance,
    Jump,
    Scope,
    name_of,
    spoiled,
    variables,
)
from workbench.frontend.interp.values import Unknown, not_understood, too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.text.sentences import excerpt

PROSE = "This line looks like prose rather than code."
_ASSIGNMENT = re.compile(r"(\w+) *[-+*/]?= ")
_STARTS_AS_CODE = re.compile(r"(?:[\w., ()]{1,200}= *)?[\w.]+\(|\w+ *= ")


def follow(py: Interpreter, statement: Statement) -> None:
    dialect = py.dialect
    match node := statement.node:
        case None:
            _damaged(py, statement)
        case ast.Expr():
            if py.evaluate(node.value) is ...:
                dialect.note("The `...` here stands for omitted code.")
        case ast.Assign():
            _assignment(py, node.targets, py.evaluate(node.value))
        case ast.AnnAssign(value=ast.expr() as given):
            _assignment(py, [node.target], py.evaluate(given))
        case ast.AugAssign():
            _augment(py, node)
        case ast.If():
            _branch(py, [statement, *statement.clauses])
        case ast.For() | ast.While():
            _loop(py, statement, node)
        case ast.With():
            _with(py, statement, node)
        case ast.Try():
            _try(py, statement)
        case ast.FunctionDef():
            py.store(node.name, dialect.decorated(statement, define_function(py, node.args, statement.body)))
        case ast.ClassDef():
            py.store(node.name, dialect.decorated(statement, _class(py, statement, node)))
        case ast.Raise() if dialect.is_building and not py.unknown_condition:
            raise not_understood("The script raises an exception here, before its fusion is run.")
        case ast.Raise() if py.tries:
            raise Jump(ast.Raise)
        case ast.Return() | ast.Break() | ast.Continue() | ast.Raise() if len(py.stack) > 1 or py.loops:
            returned = py.evaluate(node.value) if isinstance(node, ast.Return) and node.value else None
            raise Jump(type(node), returned)
        case ast.Import() | ast.ImportFrom():
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package = alias.name.partition(".")[0]
                path = prefix + alias.name if alias.asname or prefix else package
                py.scope.names[alias.asname or package] = dialect.named(path)
        case ast.Global() | ast.Nonlocal() if parent := py.scope.parent:
            for name in node.names:
                holder = parent.holder(name) if isinstance(node, ast.Nonlocal) else None
                py.scope.outer[name] = holder or parent.module
        case ast.Assert():
            record_assertion(py, py.truth(node.test))
        case ast.Delete():
            for target in node.targets:
                _delete(py, target)
        case _ if statement.body:
            py.perhaps(py.unknown_here(), statement.body)


def record_assertion(py: Interpreter, holds: bool | Unknown) -> None:
    if py.recording:
        outcome = None if py.unknown_condition or isinstance(holds, Unknown) else holds
        py.recording.assertion(excerpt(py.here.text), outcome)


def _call_method(py: Interpreter, owner: Any, name: str, *arguments: Any) -> Any:
    return py.dialect.apply(py.dialect.attribute(owner, name), list(arguments), {})


def _with(py: Interpreter, statement: Statement, node: ast.With) -> None:
    """Only the text's own classes do anything as they are entered and left."""
    entered = []
    for item in node.items:
        if isinstance(value := py.evaluate(item.context_expr), Instance) and "__enter__" in value.members:
            entered.append(value)
            value = _call_method(py, value, "__enter__")
        if item.optional_vars:
            py.dialect.assign(item.optional_vars, value)
    jump = None
    try:
        py.follow(statement.body)
    except Jump as left:
        jump = left
    for manager in reversed(entered):
        _call_method(py, manager, "__exit__", None, None, None)
    if jump:
        raise jump


def _delete(py: Interpreter, target: ast.expr) -> None:
    match target:
        case ast.Tuple(parts) | ast.List(parts):
            for part in parts:
                _delete(py, part)
        case ast.Subscript(value, ast.Slice()):
            py.dialect.set_item(py.evaluate(value), py.evaluate(target.slice), [])
        case ast.Subscript(value, key):
            _call_method(py, py.evaluate(value), "pop", py.evaluate(key))
        case ast.Attribute(value, name):
            owner = py.evaluate(value)
            py.dialect.set_attribute(owner, name, py.unknown_here())
            if isinstance(owner, Instance) and not py.unknown_condition:
                del owner.attributes[name]  # which uncovers that of its class


def _augment(py: Interpreter, node: ast.AugAssign) -> None:
    """A container changes in place, so that all its names see the change."""
    old, value = py.evaluate(node.target), py.evaluate(node.value)
    if isinstance(old, list) and isinstance(node.op, ast.Add):
        _call_method(py, old, "extend", value)
    elif isinstance(old, dict) and isinstance(node.op, ast.BitOr):
        _call_method(py, old, "update", value)
    elif isinstance(old, Distinct) or (isinstance(old, list) and isinstance(value, int)):
        py.dialect.set_item(old, slice(None), py.dialect.operate(node.op, old, value))
    else:
        if isinstance(old, Unknown) and not isinstance(value, int | float):
            py.spoil_aliases(old)
        _assignment(py, [node.target], py.dialect.operate(node.op, old, value))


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


def _follow_clause(py: Interpreter, statement: Statement, keyword: str) -> None:
    py.follow(part for clause in statement.clauses if clause.clause == keyword for part in clause.body)


def _try(py: Interpreter, statement: Statement) -> None:
    """A `raise` or a missing item leads to an `except`. Imports and foreign calls are taken to succeed."""
    handlers, jump = [clause for clause in statement.clauses if clause.clause == "except"], None
    py.tries += bool(handlers)
    try:
        py.follow(statement.body)
    except Jump as left:
        jump = left
    finally:
        py.tries -= bool(handlers)
    try:
        if jump is None:
            _follow_clause(py, statement, "else")
        elif jump.kind is not ast.Raise or not handlers:
            raise jump
        elif len(handlers) == 1:
            py.follow(handlers[0].body)
        else:
            why = Unknown(f"the workbench cannot tell which `except` clause of line {statement.line} runs")
            for handler in handlers:
                py.perhaps(why, handler.body)
    except Jump:
        _follow_clause(py, statement, "finally")
        raise
    _follow_clause(py, statement, "finally")


def any_number_of_iterations(py: Interpreter, statement: Statement, why: Unknown) -> None:
    """An iteration sees what earlier ones changed, so the body is read until no more becomes unknown."""
    before = py.unknown_condition
    if isinstance(statement.node, ast.For):
        py.dialect.assign(statement.node.target, why)
    while True:
        known = py.scope.known()
        py.spend(len(known) // 8)
        py.perhaps(why, statement.body)
        if known <= py.scope.known():
            break
    for clause in statement.clauses:
        py.perhaps(why, clause.body)
    _rejoin(py, statement, before)


def _rejoin(py: Interpreter, loop: Statement, before: Unknown | None) -> None:
    """What follows a loop runs whether or not a `break` or a `continue` in it is taken."""
    if py.unknown_condition is before:
        return
    may_return = any(isinstance(part.node, ast.Return) for part in loop.parts())
    if not may_return and not loop.clauses:  # a `break` in an `else` is that of an outer loop
        py.unknown_condition = before


def cut_short(py: Interpreter, loop: Statement) -> Jump:
    """Raise this to skip a loop's remaining iterations. The numbers that they change become unknown."""
    why = Unknown(f"the loop on line {loop.line} was not read to its last iteration")
    for name in variables([loop], ast.Store):
        if (scope := py.scope.holder(name)) and isinstance(scope.names[name], int | float):
            scope.names[name] = why
    return Jump(ast.Break)


def _loop(py: Interpreter, statement: Statement, node: ast.For | ast.While) -> None:
    most = LIMITS.loop_trips
    items = py.evaluate(node.iter) if isinstance(node, ast.For) else range(most + 1)
    is_endless = isinstance(items, range) and len(items[: most + 1]) > most
    iterations = items[: most + 1] if is_endless else py.listed(items)
    depth, before = len(py.loops), py.unknown_condition
    py.loops.append(statement)
    try:
        if isinstance(iterations, Unknown) and isinstance(node, ast.For):
            any_number_of_iterations(py, statement, iterations)
        elif _take_iterations(
            py, statement, node, items if isinstance(items, list) else iterations
        ):  # it may grow
            if lost := spoiled(items):
                any_number_of_iterations(py, statement, lost)
            if is_endless:
                raise too_large(f"This loop runs for over {most:,} iterations. Reduce its trip count.")
            _follow_clause(py, statement, "else")
    except Jump:
        del py.loops[depth:]
        raise
    del py.loops[depth:]  # but after an error they stay, to show which loop went over a limit
    _rejoin(py, statement, before)


def _take_iterations(
    py: Interpreter, statement: Statement, node: ast.For | ast.While, iterations: Iterable[Any]
) -> bool:
    """Whether all were taken."""
    try:
        for iteration in py.dialect.iterations(statement, iterations):
            py.at(statement)
            py.spend()
            if isinstance(node, ast.For):
                py.dialect.assign(node.target, iteration)
            elif (holds := py.truth(node.test)) is not True:
                break
            try:
                py.follow(statement.body)
            except Jump as jump:
                if jump.kind is not ast.Continue:
                    raise
        else:
            return True
    except Jump as jump:
        if jump.kind is ast.Break:
            return False
        raise
    if isinstance(holds, Unknown):
        any_number_of_iterations(py, statement, holds)
    else:
        _follow_clause(py, statement, "else")
    return False


def _class(py: Interpreter, statement: Statement, node: ast.ClassDef) -> Class:
    bases = [py.evaluate(base) for base in node.bases]
    outer, py.scope = py.scope, Scope(py.scope, is_class=True)
    with suppress(Jump):
        py.follow(statement.body)
    own, py.scope = py.scope.names, outer
    inherited: dict[str, Any] = {}
    fields = [name_of(x.node.target) or "" for x in statement.body if isinstance(x.node, ast.AnnAssign)]
    for base in (base for base in bases if isinstance(base, Class)):
        inherited, fields, base.was_called = base.members | inherited, [*base.fields, *fields], True
    for method in (member for member in own.values() if isinstance(member, Function)):
        method.inherited = inherited
    others = [x for base in bases for x in (base.bases if isinstance(base, Class) else [base])]
    made = Class(statement, inherited | own, tuple(others[: LIMITS.call_depth]), tuple(dict.fromkeys(fields)))
    py.declared.append(made)
    return made


def _damaged(py: Interpreter, statement: Statement) -> None:
    """A line that is not Python. If it is inside the program, `damage.py` stops the paste there."""
    text = statement.text[:2000]
    why = Unknown(f"the workbench cannot parse line {statement.line} as Python")
    if found := _ASSIGNMENT.match(text):
        py.store(found[1], why)
    py.dialect.note("It is not complete Python." if _STARTS_AS_CODE.match(text) else PROSE)
    for part in (statement, *statement.clauses):
        py.perhaps(why, part.body)
