"""Evaluates Python's expressions."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from workbench.frontend.interp.python import standard
from workbench.frontend.interp.python.calls import define_function
from workbench.frontend.interp.python.interpreter import Interpreter
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.values import Scope, spoiled
from workbench.frontend.interp.values import Unknown, first_unknown


def evaluate(py: Interpreter, node: ast.expr) -> Any:
    py.spend()
    dialect = py.dialect
    match node:
        case ast.Constant():
            return node.value
        case ast.Name(name):
            return scope.names[name] if (scope := py.scope.holder(name)) else py.undefined_value(name)
        case ast.Attribute():
            return dialect.attribute(dialect.owner(node), node.attr)
        case ast.Call():
            return dialect.call(node)
        case ast.Subscript():
            return dialect.item(py.evaluate(node.value), py.evaluate(node.slice))
        case ast.BinOp():
            return dialect.operate(node.op, py.evaluate(node.left), py.evaluate(node.right))
        case ast.UnaryOp(op=ast.Not()):
            return holds if isinstance(holds := py.truth(node.operand), Unknown) else not holds
        case ast.UnaryOp():
            return dialect.operate(node.op, py.evaluate(node.operand))
        case ast.List() | ast.Tuple():
            items = _spread(py, node.elts)
            return tuple(items) if isinstance(node, ast.Tuple) and isinstance(items, list) else items
        case ast.Compare():
            return _compare(py, node)
        case ast.BoolOp():
            return _short_circuit(py, node)
        case ast.IfExp():
            if isinstance(holds := py.truth(node.test), Unknown):
                return _perhaps(py, holds, [node.body, node.orelse])
            return py.evaluate(node.body if holds else node.orelse)
        case ast.ListComp() | ast.GeneratorExp():
            return _comprehension(py, node.elt, node.generators)
        case ast.Set():
            return _hashed(py, standard.distinct, _spread(py, node.elts))
        case ast.SetComp():
            return _hashed(py, standard.distinct, _comprehension(py, node.elt, node.generators))
        case ast.Dict():
            return _hashed(py, dict, _pairs(py, node))
        case ast.DictComp():
            return _hashed(py, dict, _comprehension(py, ast.Tuple([node.key, node.value]), node.generators))
        case ast.JoinedStr():
            return py.attempt(standard.formatted, "{}" * len(node.values), *map(py.evaluate, node.values))
        case ast.FormattedValue(conversion=-1, format_spec=None):
            return py.evaluate(node.value)
        case ast.Slice():
            return slice(*(part and py.evaluate(part) for part in (node.lower, node.upper, node.step)))
        case ast.NamedExpr():
            dialect.assign(node.target, value := py.evaluate(node.value))
            return value
        case ast.Yield() | ast.YieldFrom():
            method = "append" if isinstance(node, ast.Yield) else "extend"
            add = dialect.attribute(py.scope.names.get("yield"), method)
            return dialect.apply(add, [node.value and py.evaluate(node.value)], {})
        case ast.Lambda():
            body = Statement(py.here.line, py.here.text, py.here.region, 0, ast.Return(node.body))
            return define_function(py, node.args, [body])
    return _perhaps(py, py.unknown_here(), (x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr)))


def call(py: Interpreter, node: ast.Call) -> Any:
    callee, arguments = py.evaluate(node.func), _spread(py, node.args)
    options: dict[str, Any] = {}
    for keyword in node.keywords:
        value = py.evaluate(keyword.value)
        if keyword.arg:
            options[keyword.arg] = spoiled(value) or value
        elif isinstance(value, dict) and all(isinstance(key, str) for key in value):
            options |= value
        else:
            options["**"] = value if isinstance(value, Unknown) else py.unknown_here()
    if isinstance(arguments, Unknown):
        return py.dialect.apply(callee, [], options | {"**": arguments.derived()})
    return py.dialect.apply(callee, [spoiled(x) or x for x in arguments], options)


def _spread(py: Interpreter, nodes: Sequence[ast.expr]) -> list[Any] | Unknown:
    items: list[Any] | Unknown = []
    for node in nodes:
        more = py.listed(py.evaluate(node.value)) if isinstance(node, ast.Starred) else [py.evaluate(node)]
        if isinstance(more, Unknown):
            items = more
        elif isinstance(items, list):
            items += more
    return items


def _compare(py: Interpreter, node: ast.Compare) -> Any:
    def outcome(op: ast.cmpop, left: Any, right: Any) -> Any:
        if not isinstance(op, ast.Is | ast.IsNot):
            return py.dialect.operate(op, left, right)
        if unknown := next((x for x in (left, right) if isinstance(x, Unknown)), None):
            return unknown.derived()
        return py.dialect.is_same(left, right) == isinstance(op, ast.Is)

    values = [py.evaluate(part) for part in (node.left, *node.comparators)]
    first, *others = [x for x in map(outcome, node.ops, values, values[1:]) if x is not True] or [True]
    for other in () if isinstance(first, bool | Unknown) else others:  # a dialect's own values
        first = py.dialect.operate(ast.BitAnd(), first, other)
    return first


def _short_circuit(py: Interpreter, node: ast.BoolOp) -> Any:
    for at, part in enumerate(node.values[:-1]):
        holds = py.dialect.truth_of(value := py.evaluate(part))
        if isinstance(holds, Unknown):
            return _perhaps(py, holds, node.values[at + 1 :])
        if holds == isinstance(node.op, ast.Or):
            return value
    return py.evaluate(node.values[-1])


def _perhaps(py: Interpreter, why: Unknown, nodes: Iterable[ast.expr]) -> Unknown:
    with py.maybe_run(why):
        return py.one_of(why, *map(py.evaluate, nodes))


def _hashed(py: Interpreter, container: Any, items: Any) -> Any:
    py.looked_through(items)
    return py.attempt(container, items)


def _pairs(py: Interpreter, node: ast.Dict) -> Any:
    pairs: Any = []
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            pairs = py.attempt(lambda known, more: [*known, *more.items()], pairs, py.evaluate(value))
        else:
            pairs = py.attempt(list.__add__, pairs, [(py.evaluate(key), py.evaluate(value))])
    return pairs


def _comprehension(py: Interpreter, element: ast.expr, loops: Sequence[ast.comprehension]) -> Any:
    unknowns: list[Unknown] = []

    def iterations(loops: Sequence[ast.comprehension]) -> Iterator[None]:
        if not loops:
            yield
            return
        items = py.listed(py.evaluate(loops[0].iter))
        for item in [items] if isinstance(items, Unknown) else items:
            py.dialect.assign(loops[0].target, item)
            tests = list(takewhile(lambda holds: holds is not False, map(py.truth, loops[0].ifs)))
            if len(tests) < len(loops[0].ifs):
                continue
            if why := items if isinstance(items, Unknown) else first_unknown(tests):
                unknowns.append(why)
                with py.maybe_run(why):
                    yield from iterations(loops[1:])
            else:
                yield from iterations(loops[1:])

    # An assignment expression binds its name outside the comprehension.
    nodes = (x for part in (element, *loops) for x in ast.walk(part)) if ":=" in py.here.text else ()
    names = [node.target.id for node in nodes if isinstance(node, ast.NamedExpr)]
    outer = py.scope
    py.scope = Scope(outer, outer={name: outer.outer.get(name, outer) for name in names})
    try:
        results = [py.evaluate(element) for _ in iterations(loops)]
    finally:
        py.scope = outer
    return unknowns[0].derived() if unknowns else py.attempt(list, results)
