"""What Python's statements mean inside a `prim_func`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import call, find
from workbench.diagnostics import Error
from workbench.frontend.interp.python.damage import unreadable
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.parsing import parse
from workbench.frontend.interp.python.values import Class, Function, Jump, Scope, last_name, name_of
from workbench.frontend.interp.values import Unknown, not_understood, out_of_scope
from workbench.frontend.text.markup import Region
from workbench.frontend.text.sentences import excerpt
from workbench.frontend.tvm.calls import Calls
from workbench.frontend.tvm.modules import Module
from workbench.frontend.tvm.script import stores
from workbench.frontend.tvm.script.extremes import separate_extremes
from workbench.frontend.tvm.script.following import INERT, Body, Handle, Loops, Opening, Place
from workbench.frontend.tvm.script.nests import plan_of
from workbench.frontend.tvm.script.stores import Buffer
from workbench.frontend.tvm.values import (
    Nameless,
    Read,
    Value,
    apply,
    constant,
    dtype_of,
    mistaken,
    plain,
    select,
    value_of,
)

_LOWERED = re.compile(
    r"from_legacy_te_schedule|data=\w+\.data|\.(?:allocate|launch_thread|preflattened_buffer)\("
)
_SCRIPT = ("prim_func", "ir_module", "tir", "script")


class Script(Calls):
    def decorated(self, statement: Statement, made: Function | Class) -> Any:
        paths = [self.evaluate(x.func if isinstance(x, ast.Call) else x) for x in statement.decorators]
        if any("hybrid" in (getattr(path, "name", None) or "") for path in paths):
            made.was_called = True
            return self.failed(out_of_scope("hybrid script"))
        if isinstance(made, Function) and "template" in map(last_name, paths):
            names = [
                x.value for d in statement.decorators for x in ast.walk(d) if isinstance(x, ast.Constant)
            ]
            self.templates |= dict.fromkeys(names, made)
        if not any(last_name(path) in _SCRIPT for path in paths):
            return made
        if isinstance(made, Function):
            return self._prim_func(statement, made)
        made.was_called = True
        members = {
            name: self._prim_func(x.source, x) if _is_bare(x) else x for name, x in made.members.items()
        }
        return Module({name: x.functions["main"] for name, x in members.items() if isinstance(x, Module)})

    def _prim_func(self, statement: Statement, made: Function) -> Module:
        made.was_called = True
        function = stores.Function(getattr(statement.node, "name", "main"), (*self.site[:-1], statement.line))
        before = self.scope, self.unknown_condition, self.body, len(self.stack), len(self.loops)
        self.scope, self.unknown_condition, self.body = Scope(made.scope), None, Body(self, function)
        self.own_scope = self.scope
        self.stack.append(statement)
        self.at(statement)
        self.own_depth = len(self.stack)
        try:
            for parameter in made.parameters.args:
                self._parameter(self.body, parameter)
            with suppress(Jump):
                self.follow(made.body)
            if any(isinstance(x, Handle) for x in function.parameters):
                raise not_understood("A parameter is a handle that no match_buffer gives a shape.")
        except Error as error:
            function.stopped = self.cause(error)
        separate_extremes(function)
        function.parameters = [x for x in function.parameters if not isinstance(x, Handle)]
        function.is_excerpt = not function.stores or statement.mentions(_LOWERED, lambda: None)
        self.scope, self.unknown_condition, self.body, depth, loops = before
        del self.stack[depth:], self.loops[loops:]
        return self.module(
            function.site,
            partial(plan_of, self, function),
            f"the TVMScript function {function.name}",
            function.is_excerpt,
        )

    def _parameter(self, body: Body, parameter: ast.arg) -> None:
        kind = self.evaluate(parameter.annotation) if parameter.annotation else None
        kind = getattr(kind, "name", kind) if not isinstance(kind, Buffer) else kind
        name = kind.rpartition(".")[2] if isinstance(kind, str) else "handle"
        made: Any = kind
        if isinstance(kind, Buffer):
            made = replace(kind, is_parameter=True, name=parameter.arg, stores=[])
        elif name in ("handle", "Ptr"):
            made = Handle(len(body.function.parameters))
        else:
            made = body.declared(parameter.arg, self.symbol(parameter.arg, dtype_of(name)))
        body.function.parameters.append(made)
        self.scope.names[parameter.arg] = made

    def size(self, given: Any) -> Any:
        """A parameter's shape may use a size that the body declares."""
        is_in_signature = self.body is not None and self.stack[-1].line == self.body.function.site[-1]
        if self.body and isinstance(given, str):
            return self._quoted_size(self.body, given)
        if self.body and is_in_signature and isinstance(given, Unknown) and (given.name or "").isidentifier():
            return self.scope.names.setdefault(str(given.name), self.body.named_size(str(given.name)))
        return super().size(given)

    def _quoted_size(self, body: Body, text: str) -> Any:
        match [statement.node for statement in parse(Region(self.line, text))]:
            case [ast.Expr(value=formula)]:
                for name in {node.id for node in ast.walk(formula) if isinstance(node, ast.Name)} - {"T"}:
                    if not isinstance(self.evaluate(ast.Name(name)), Value):
                        self.scope.names[name] = body.named_size(name)
                return self.evaluate(formula)
        raise not_understood(f"The size {text[:40]!r} is not an expression.")

    @contextmanager
    def _inside(self, body: Body) -> Iterator[None]:
        outer, self.scope = self.scope, Scope(self.scope)
        with body.inside():
            yield
        self.scope = outer

    def statement(self, statement: Statement) -> None:
        body, node = self.body, statement.node
        if body is None or isinstance(node, ast.Pass | ast.FunctionDef):
            super().statement(statement)
        elif isinstance(node, ast.For):
            with self._inside(body):
                self._enter_loops(body, node.target, self.evaluate(node.iter))
                self.follow(statement.body)
        elif isinstance(node, ast.With):
            with self._inside(body):
                for item in node.items:
                    value = self._entered(self.evaluate(item.context_expr))
                    if item.optional_vars:
                        self.assign(item.optional_vars, value)
                self.follow(statement.body)
        elif isinstance(node, ast.If):
            with body.inside():
                self._branches(body, [statement, *statement.clauses])
        elif isinstance(node, ast.Expr):
            if (value := self._entered(self.evaluate(node.value))) is ...:
                raise not_understood("The text leaves something out here.")
            if isinstance(value, Unknown):
                raise mistaken(value, "done")
        elif isinstance(node, ast.Assert):
            self.note("It is checked when the function is called.")
        elif isinstance(node, ast.Return) and self._is_own() and body.place != Place():
            raise out_of_scope("a return from inside a loop or a branch")
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return | None):
            self._require_fresh(node)
            super().statement(statement)
        else:
            raise out_of_scope(f"`{excerpt(statement.text, 40)}` in TVMScript")

    def _is_own(self) -> bool:
        """Whether the present statement is the `prim_func`'s, and not a helper's."""
        return len(self.stack) == self.own_depth

    def _require_fresh(self, node: ast.stmt | None) -> None:
        """A name that holds a number is a constant: only a buffer can carry one from trip to trip."""
        targets = getattr(node, "targets", [getattr(node, "target", None)])
        is_axis = isinstance(node, ast.Assign) and "axis" in ast.dump(getattr(node.value, "func", ast.Pass()))
        for name in (target.id for target in targets if isinstance(target, ast.Name) and not is_axis):
            scope: Scope | None = self.scope
            while scope and scope is not self.own_scope and name not in scope.names:
                scope = scope.parent
            if scope and scope is not self.scope and isinstance(scope.names.get(name), Value | int | float):
                raise out_of_scope(f"a scalar that a loop or a branch changes, as {name} is here")

    def _entered(self, value: Any) -> Any:
        return value.enter() if isinstance(value, Opening) else value

    def _enter_loops(self, body: Body, target: ast.expr, over: Any) -> None:
        if not isinstance(over, Loops):
            raise mistaken(over, "the range of the loop")
        parts = target.elts if isinstance(target, ast.Tuple | ast.List) else [target] * len(over.ranges)
        names = [name_of(part) or "i" for part in parts] + ["i"] * len(over.ranges)
        values = [
            body.enter_loop(name, *ends, over.how, over.step)
            for name, ends in zip(names, over.ranges, strict=False)
        ]
        self.assign(target, values[0] if len(values) == 1 and isinstance(target, ast.Name) else values)

    def _branches(self, body: Body, clauses: Sequence[Statement]) -> None:
        for clause in clauses:
            self.at(clause)
            is_tested = clause.clause != "else" and isinstance(clause.node, ast.If)
            test = value_of(self.evaluate(clause.node.test) if is_tested else True).astype("bool")  # type: ignore[union-attr]
            if plain(test) is False:
                continue
            with self._inside(body):
                body.require(test.expr)
                self.follow(clause.body)
            if plain(test) is True:
                return
            body.require(_negated(test))

    def evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.BoolOp() if self.body:
                first, *others = (value_of(self.evaluate(part)).astype("bool") for part in node.values)
                for other in others:
                    first = _joined(isinstance(node.op, ast.And), first, other)
                return first
            case ast.UnaryOp(op=ast.Not()) if self.body:
                operand = self.evaluate(node.operand)
                return (
                    not operand
                    if isinstance(operand, int)
                    else apply("not", value_of(operand).astype("bool"))
                )
            case ast.IfExp() if self.body:
                if isinstance(test := plain(self.evaluate(node.test)), int):
                    return self.evaluate(node.body if test else node.orelse)
                return select(test, self.evaluate(node.body), self.evaluate(node.orelse))
        return super().evaluate(node)

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        """In TVMScript's comparisons, a bare number takes the type of what is beside it."""
        like = next((x.dtype for x in operands if isinstance(x, Value)), None)
        if self.body and like not in (None, DType.INT32) and isinstance(op, ast.cmpop):
            kinds = int | float if like and like.is_float else int
            operands = tuple(constant(x, like) if isinstance(x, kinds) else x for x in operands)
        return super().operate(op, *operands)

    def assignment(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> None:
        """A scalar variable has the type that it is annotated with, and `n = 4` declares an int32."""
        match node:
            case ast.AnnAssign(target, ast.Attribute(attr=dtype), ast.expr() as given) if (
                self.body and dtype in list(DType)
            ):
                value = self.evaluate(given)
                self.assign(target, value if isinstance(value, Nameless) else value_of(value).astype(dtype))
            case ast.Assign([ast.Name() as target], ast.Constant(int(number))) if (
                self.body and self._is_own()
            ):
                self.assign(target, constant(number))
            case _:
                super().assignment(node)

    def assign(self, target: ast.expr, value: Any) -> None:
        if self.body and isinstance(target, ast.Name):
            value = self._entered(value)
            if isinstance(value, Buffer) and not value.data.name:
                value.data.name = target.id
            if isinstance(value, Buffer):
                value.name = value.name or target.id
        if isinstance(value, Nameless) and isinstance(target, ast.Name):
            made = self.symbol(target.id, value.dtype)
            value = self.body.declared(target.id, made) if self.body else made
        super().assign(target, value)

    def set_item(self, held: Any, key: Any, value: Any) -> None:
        if self.body is None:
            super().set_item(held, key, value)
        elif isinstance(held, Buffer):
            self.require_certain()
            self.guarded(self.body.store, held, key, value)
        else:
            raise mistaken(held, "the buffer")

    def damaged(self, statement: Statement) -> None:
        if self.body is not None:  # which may stand in a string, where nothing else looks for damage
            raise Error(unreadable(statement))
        super().damaged(statement)

    def item(self, owner: Any, key: Any) -> Any:
        if last_name(owner) == "Buffer":
            return self.call_named(
                owner.name, list(key) if isinstance(key, tuple) and _has_shape(key) else [key], {}
            )
        return super().item(owner, key)

    def call(self, node: ast.Call) -> Any:
        """The regions that a block lists are inferred again. Only the order of its reads counts."""
        name = getattr(node.func, "attr", "")
        if name == "from_source" and len(node.args) == 1 and self.body is None:
            return self._from_source(self.evaluate(node.args[0]))
        if self.body and name in INERT:  # its arguments may be anything
            return Opening(lambda: None)
        if self.body is None or name not in ("reads", "writes"):
            return super().call(node)
        first = next((x for x in ast.walk(node) if isinstance(x, ast.Subscript)), None)
        if name == "reads" and first and self.body.place.blocks:
            self.body.place.blocks[-1].first_read = self.evaluate(first.value)
        return None

    def _from_source(self, source: Any) -> Any:
        """The last function or module of the TVMScript in a string, whose lines are those of the text."""
        holders = (x for x in self.statements.values() if isinstance(source, str) and source in x.text)
        if (holder := next(holders, None)) is None:
            return self.failed(mistaken(source if isinstance(source, Unknown) else None, "the script"))
        line = holder.line + holder.text.partition(source)[0].count("\n")
        here, outer, self.scope = self.stack[-1], self.scope, Scope(self.scope)
        self.spend(len(source) // 8)
        self.follow(parse(Region(line, source)))
        made = [x for x in self.scope.names.values() if isinstance(x, Module)]
        self.scope = outer
        self.at(here)
        return made[-1] if made else self.failed(not_understood("This string holds no TVMScript."))


def _joined(is_and: bool, first: Value, other: Value) -> Value:
    """The first test may be what keeps a read of the other in bounds."""
    if find(Read, other.expr):
        return select(first, other, False) if is_and else select(first, True, other)
    return apply("and" if is_and else "or", first, other)


def _has_shape(key: tuple[Any, ...]) -> bool:
    return isinstance(key[0], tuple | list) or (len(key) == 2 and not isinstance(key[1], int | Value))


def _is_bare(member: Any) -> bool:
    """The oldest modules do not mark their functions."""
    return isinstance(member, Function) and not member.source.decorators


def _negated(test: Value) -> Any:
    function, sides = getattr(test.expr, "function", ""), test.expr.children
    if function in ("lt", "le") and not sides[0].dtype.is_float:
        return call("le" if function == "lt" else "lt", *sides[::-1])
    return call("not", test.expr)
