"""Evaluates expressions. What cannot be worked out is `Unknown`, and harmless until a step needs it."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from workbench.ir.scalars import Expr
from workbench.repro.cpp.syntax import excerpt
from workbench.repro.cpp.values import LONGEST, Unknown
from workbench.repro.definition import arrays, standard
from workbench.repro.definition.parsing import Statement
from workbench.repro.definition.session import Session
from workbench.repro.definition.values import (
    Array,
    Bound,
    Class,
    Definition,
    Function,
    Instance,
    Member,
    Scope,
    contents,
    is_of_fusion,
)
from workbench.schedule.arguments import TensorRef

_STARTS_FUSION = ("define_tensor", "from_pytorch")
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
                return self.attribute(self._owner(node), node.attr)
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
                return self._item(self.evaluate(node.value), self.evaluate(node.slice))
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
                return next((outcome for outcome in outcomes if outcome is not True), True)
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
            return next((Unknown(x.why) for x in doubtful), None) or self.unknown_here()
        self.spend(len(result) // 8 if isinstance(result, list | tuple | dict) else 0)
        return result

    def looked_through(self, *values: Any) -> list[Any]:
        items = list(contents(values))
        self.spend(len(items) // 2 + sum(len(x[:LONGEST]) for x in items if isinstance(x, range)) // 16)
        return items

    def truth(self, node: ast.expr) -> bool | Unknown:
        return self._truth_of(self.evaluate(node))

    def _truth_of(self, value: Any) -> bool | Unknown:
        if isinstance(value, Unknown):
            return value
        return self.unknown_here() if isinstance(value, Array | Member) else bool(value)

    def spread(self, nodes: Sequence[ast.expr]) -> list[Any] | Unknown:
        items: list[Any] | Unknown = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                more = self.attempt(standard.items_of, self.evaluate(node.value))
            else:
                more = [self.evaluate(node)]
            if isinstance(items, list) and isinstance(more, list):
                items += more
            elif isinstance(more, Unknown):
                items = more
        return items

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        operation, name = standard.OPERATORS[type(op)]
        if self.target and any(isinstance(operand, TensorRef | Expr) for operand in operands):
            if name in ("eq", "ne", "in", "not in") and (name.endswith("in") or not self.is_building):
                return self.attempt(operation, *operands)
            return self.build(self.target, f"ops.{name}", list(operands), {})
        is_arithmetic = isinstance(op, ast.operator | ast.unaryop)
        shaped = [operand for operand in operands if isinstance(operand, Array)]
        if shaped and is_arithmetic and all(isinstance(x, int | float) or x == shaped[0] for x in operands):
            stays = shaped[0].dtype in arrays.FLOATS or not any(isinstance(x, float) for x in operands)
            return (
                shaped[0]
                if stays and name not in ("div", "@")
                else Array(shaped[0].shape, self.unknown_here())
            )
        items = operands if is_arithmetic else self.looked_through(*operands)
        if odd := next((x for x in items if isinstance(x, Unknown | Array | Member)), None):
            return Unknown(odd.why) if isinstance(odd, Unknown) else self.unknown_here()
        return self.attempt(operation, *operands)

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if not isinstance(op, ast.Is | ast.IsNot):
            return self.operate(op, left, right)
        if unknown := next((x for x in (left, right) if isinstance(x, Unknown)), None):
            return Unknown(unknown.why)
        is_same = left is right or (is_of_fusion(left) and left == right)
        return is_same == isinstance(op, ast.Is)

    def _short_circuit(self, node: ast.BoolOp) -> Any:
        for at, part in enumerate(node.values[:-1]):
            holds = self._truth_of(value := self.evaluate(part))
            if isinstance(holds, Unknown):
                return self._uncertain(holds, node.values[at + 1 :])
            if holds == isinstance(node.op, ast.Or):
                return value
        return self.evaluate(node.values[-1])

    def _uncertain(self, why: Unknown, nodes: Sequence[ast.expr]) -> Unknown:
        with self.doubting(why):
            for node in nodes:
                self.evaluate(node)
        return Unknown(why.why)

    def _look_up(self, name: str) -> Any:
        if scope := self.scope.holder(name):
            return scope.names[name]
        given = self.given(name)
        return standard.named(name) if given is None else given

    def _owner(self, node: ast.Attribute) -> Any:
        """A fragment may build on a definition that it never makes."""
        if isinstance(node.value, ast.Name) and not self.scope.holder(name := node.value.id):
            is_known_name = name in ("fd", "self") and node.attr.startswith(("ops", "define_", "add_output"))
            if is_known_name or node.attr in _STARTS_FUSION:
                self.scope.names[name] = Definition()
        return self.evaluate(node.value)

    def attribute(self, owner: Any, name: str) -> Any:
        match owner:
            case Unknown():
                is_path = owner.name is not None and len(owner.name) < _LONGEST_PATH
                return (
                    standard.named(f"{owner.name}.{name}")
                    if is_path
                    else Unknown(owner.why, name=f"….{name}")
                )
            case Instance() if name in owner.attributes:
                return owner.attributes[name]
            case Instance() | Class() if name in owner.members:
                member = owner.members[name]
                if isinstance(member, Function) and isinstance(owner, Instance) and not member.is_static:
                    return Bound(member, (owner,))
                return member
            case Member(owner=Definition(), name="ops" | "Ops" | "sched" | "fusion"):
                return Member(owner.owner, f"{owner.name.lower()}.{name}")
            case TensorRef() if name == "ndim" and self.building:
                return len(self.building[owner].visible)
            case Array() if (value := arrays.attribute(owner, name)) is not None:
                return value
        if isinstance(owner, Definition | Array | list | tuple | dict | str) or is_of_fusion(owner):
            return Member(owner, name)
        return Unknown(self.unknown_here().why, name=f"….{name}")

    def _item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Array):
            return self.attempt(arrays.indexed, owner, key)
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
            return Unknown(doubts[0].why)
        if isinstance(node, ast.DictComp):
            self.looked_through(items)
        return self.attempt(dict if isinstance(node, ast.DictComp) else list, items)

    def _rounds(self, loops: Sequence[ast.comprehension], doubts: list[Unknown]) -> Iterator[None]:
        if not loops:
            yield
            return
        items = self.attempt(standard.items_of, self.evaluate(loops[0].iter))
        for item in [items] if isinstance(items, Unknown) else items:
            self.assign(loops[0].target, item)
            tests = [self.truth(test) for test in loops[0].ifs]
            if False in tests:
                continue
            if doubt := next((x for x in (items, *tests) if isinstance(x, Unknown)), None):
                doubts.append(doubt)
                with self.doubting(doubt):
                    yield from self._rounds(loops[1:], doubts)
            else:
                yield from self._rounds(loops[1:], doubts)
