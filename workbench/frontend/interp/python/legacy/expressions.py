"""Evaluates expressions. What cannot be worked out is `Unknown`, and harmless until a step needs it."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from workbench.frontend.interp.python import standard
from workbench.frontend.interp.python.legacy.session import Session
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.values import (
    Bound,
    Class,
    Function,
    Instance,
    Member,
    Opaque,
    Scope,
    contents,
)
from workbench.frontend.interp.values import LONGEST, Unknown
from workbench.frontend.text.sentences import excerpt

_LONGEST_PATH = 200


class Expressions(Session, ABC):
    scope: Scope

    @abstractmethod
    def call(self, node: ast.Call) -> Any: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    @abstractmethod
    def function(self, parameters: ast.arguments, body: list[Statement]) -> Function: ...

    def evaluate(self, node: ast.expr) -> Any:
        self.spend()
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return self._look_up(node.id)
            case ast.Attribute():
                return self.attribute(self.owner(node), node.attr)
            case ast.Call():
                return self.call(node)
            case ast.Set() | ast.SetComp():
                members = self.spread(node.elts) if isinstance(node, ast.Set) else self._comprehension(node)
                self.looked_through(members)
                return self.attempt(standard.distinct, members)
            case ast.List() | ast.Tuple():
                items = self.spread(node.elts)
                return tuple(items) if isinstance(node, ast.Tuple) and isinstance(items, list) else items
            case ast.Dict():
                return self._dictionary(node)
            case ast.Subscript():
                return self.item(self.evaluate(node.value), self.evaluate(node.slice))
            case ast.JoinedStr():
                parts = [self.evaluate(part) for part in node.values]
                return self.attempt(standard.formatted, "{}" * len(parts), *parts)
            case ast.FormattedValue(conversion=-1, format_spec=None):
                return self.evaluate(node.value)
            case ast.Slice():
                return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))
            case ast.NamedExpr():
                self.assign(node.target, value := self.evaluate(node.value))
                return value
            case ast.Lambda():
                here = self.stack[-1]
                return self.function(
                    node.args, [Statement(here.line, here.text, here.region, 0, ast.Return(node.body))]
                )
            case ast.ListComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node)
        return self._operation(node)

    def _operation(self, node: ast.expr) -> Any:
        match node:
            case ast.UnaryOp(op=ast.Not()):
                holds = self.truth(node.operand)
                return holds if isinstance(holds, Unknown) else not holds
            case ast.UnaryOp():
                return self.operate(node.op, self.evaluate(node.operand))
            case ast.BinOp():
                return self.operate(node.op, self.evaluate(node.left), self.evaluate(node.right))
            case ast.Compare():
                values = [self.evaluate(part) for part in (node.left, *node.comparators)]
                outcomes = list(map(self._compare, node.ops, values, values[1:]))
                first, *others = [outcome for outcome in outcomes if outcome is not True] or [True]
                for other in () if isinstance(first, bool | Unknown) else others:  # a dialect's own values
                    first = self.operate(ast.BitAnd(), first, other)
                return first
            case ast.BoolOp():
                return self._short_circuit(node)
            case ast.IfExp():
                if isinstance(holds := self.truth(node.test), Unknown):
                    return self._uncertain(holds, [node.body, node.orelse])
                return self.evaluate(node.body if holds else node.orelse)
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        return self._uncertain(self.unknown_here(), parts)

    def unknown_here(self) -> Unknown:
        here = self.stack[-1]
        return Unknown(f"the reader cannot work out `{excerpt(here.text, 60)}` on line {here.line}")

    def attempt(self, operation: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """An operation on plain values, whose mistakes give an unknown."""
        try:
            result = standard.bounded(operation(*arguments, **options))
        except standard.MISTAKES:
            doubtful = (x for x in contents([arguments, options]) if isinstance(x, Unknown))
            return next((x.derived() for x in doubtful), None) or self.unknown_here()
        self.spend(len(result) // 8 if isinstance(result, list | tuple | dict) else 0)
        return result

    def looked_through(self, *values: Any) -> list[Any]:
        items = list(contents(values))
        self.spend(len(items) // 2 + sum(len(x[:LONGEST]) for x in items if isinstance(x, range)) // 16)
        return items

    def truth(self, node: ast.expr) -> bool | Unknown:
        return self.truth_of(self.evaluate(node))

    def truth_of(self, value: Any) -> bool | Unknown:
        if isinstance(value, Unknown):
            return value
        return self.unknown_here() if isinstance(value, Opaque | Member) else bool(value)

    def listed(self, value: Any) -> Any:
        """The items that iterating over it gives, as a list, or an unknown."""
        return self.attempt(standard.items_of, value)

    def spread(self, nodes: Sequence[ast.expr]) -> list[Any] | Unknown:
        items: list[Any] | Unknown = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                more = self.listed(self.evaluate(node.value))
            else:
                more = [self.evaluate(node)]
            if isinstance(items, list) and isinstance(more, list):
                items += more
            elif isinstance(more, Unknown):
                items = more
        return items

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        operation, _ = standard.OPERATORS[type(op)]
        is_arithmetic = isinstance(op, ast.operator | ast.unaryop)
        items = operands if is_arithmetic else self.looked_through(*operands)
        if odd := next((x for x in items if isinstance(x, Unknown | Opaque | Member)), None):
            return odd.derived() if isinstance(odd, Unknown) else self.unknown_here()
        return self.attempt(operation, *operands)

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if not isinstance(op, ast.Is | ast.IsNot):
            return self.operate(op, left, right)
        if unknown := next((x for x in (left, right) if isinstance(x, Unknown)), None):
            return unknown.derived()
        return self.is_same(left, right) == isinstance(op, ast.Is)

    def is_same(self, left: Any, right: Any) -> bool:
        return left is right

    def _short_circuit(self, node: ast.BoolOp) -> Any:
        for at, part in enumerate(node.values[:-1]):
            holds = self.truth_of(value := self.evaluate(part))
            if isinstance(holds, Unknown):
                return self._uncertain(holds, node.values[at + 1 :])
            if holds == isinstance(node.op, ast.Or):
                return value
        return self.evaluate(node.values[-1])

    def _uncertain(self, why: Unknown, nodes: Sequence[ast.expr]) -> Unknown:
        with self.maybe_run(why):
            for node in nodes:
                self.evaluate(node)
        return why.derived()

    def _look_up(self, name: str) -> Any:
        if scope := self.scope.holder(name):
            return scope.names[name]
        given = self.given(name)
        return self.named(name) if given is None else given

    def named(self, path: str) -> Any:
        """The value of a dotted name that the text does not define."""
        return standard.named(path)

    def owner(self, node: ast.Attribute) -> Any:
        return self.evaluate(node.value)

    def attribute(self, owner: Any, name: str) -> Any:
        match owner:
            case Unknown():
                is_path = owner.name is not None and len(owner.name) < _LONGEST_PATH
                return self.named(f"{owner.name}.{name}") if is_path else owner.derived(name=f"….{name}")
            case Instance() if name in owner.attributes:
                return owner.attributes[name]
            case Instance() | Class() if name in owner.members:
                member = owner.members[name]
                if isinstance(member, Function) and isinstance(owner, Instance) and not member.is_static:
                    return Bound(member, (owner,))
                return member
        if isinstance(owner, list | tuple | dict | str):
            return Member(owner, name)
        return self.unknown_here().derived(name=f"….{name}")

    def item(self, owner: Any, key: Any) -> Any:
        self.looked_through(key)
        return self.attempt(lambda held, at: held[at], owner, key)

    def _dictionary(self, node: ast.Dict) -> Any:
        pairs: Any = []
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                pairs = self.attempt(lambda known, more: [*known, *more.items()], pairs, self.evaluate(value))
            else:
                pairs = self.attempt(list.__add__, pairs, [(self.evaluate(key), self.evaluate(value))])
        self.looked_through(pairs)
        return self.attempt(dict, pairs)

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Any:
        element = ast.Tuple([node.key, node.value]) if isinstance(node, ast.DictComp) else node.elt
        outer, self.scope = self.scope, Scope(self.scope)
        doubts: list[Unknown] = []
        try:
            items = [self.evaluate(element) for _ in self._rounds(node.generators, doubts)]
        finally:
            self.scope = outer
        if doubts:
            return doubts[0].derived()
        if isinstance(node, ast.DictComp):
            self.looked_through(items)
        return self.attempt(dict if isinstance(node, ast.DictComp) else list, items)

    def _rounds(self, loops: Sequence[ast.comprehension], doubts: list[Unknown]) -> Iterator[None]:
        if not loops:
            yield
            return
        items = self.listed(self.evaluate(loops[0].iter))
        for item in [items] if isinstance(items, Unknown) else items:
            self.assign(loops[0].target, item)
            tests = [self.truth(test) for test in loops[0].ifs]
            if False in tests:
                continue
            if doubt := next((x for x in (items, *tests) if isinstance(x, Unknown)), None):
                doubts.append(doubt)
                with self.maybe_run(doubt):
                    yield from self._rounds(loops[1:], doubts)
            else:
                yield from self._rounds(loops[1:], doubts)
