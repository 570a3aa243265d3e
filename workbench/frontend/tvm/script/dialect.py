"""What Python's statements mean inside a `prim_func`."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, call, find
from workbench.diagnostics import Error
from workbench.frontend.interp.python.damage import unreadable
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.values import Function, Jump, Scope, last_name, name_of
from workbench.frontend.interp.values import Unknown, not_understood, out_of_scope
from workbench.frontend.text.sentences import excerpt
from workbench.frontend.tvm.dialect import TvmDialect, is_of_tvm
from workbench.frontend.tvm.script import stores
from workbench.frontend.tvm.script.argmax import separate_extremes
from workbench.frontend.tvm.script.body import Body, Handle, Loops, Opening, Place
from workbench.frontend.tvm.script.nests import schedule_of
from workbench.frontend.tvm.script.stores import Buffer
from workbench.frontend.tvm.survey import Candidate, Module, Survey
from workbench.frontend.tvm.tir.modules import module_of
from workbench.frontend.tvm.values import (
    Nameless,
    Read,
    Value,
    apply,
    constant,
    mistaken,
    plain,
    select,
    value_of,
)

_LOWERED = re.compile(
    r"from_legacy_te_schedule|data=\w+\.data|\.(?:allocate|launch_thread|preflattened_buffer)\("
)
_INERT = re.compile(
    r"(?:func_|s?block_)?attr|preflattened_buffer|func_name|func_ret|Assert|assume|reads|writes"
)


def prim_func(context: Survey, statement: Statement, made: Function) -> Module:
    """Follow a function's body at once, in TVMScript's dialect."""
    py, site, made.was_called = context.py, (*context.site[:-1], statement.line), True
    function = stores.Function(f"the TVMScript function {getattr(statement.node, 'name', 'main')}", site)
    before = py.scope, py.unknown_condition, py.dialect, len(py.stack), len(py.loops)
    py.scope, py.unknown_condition, context.is_in_script = Scope(made.scope), None, True
    py.stack.append(statement)
    py.use(script := _Script(context, Body(context, function)))
    py.at(statement)
    try:
        for parameter in made.parameters.args:
            script.body.declare(
                parameter.arg, py.evaluate(parameter.annotation) if parameter.annotation else None
            )
        with suppress(Jump):
            py.follow(made.body)
        if any(isinstance(x, Handle) for x in function.parameters):
            raise not_understood(
                "A parameter of this function is a handle with no shape. Give it one with T.match_buffer."
            )
    except Error as error:
        function.stopped = context.cause(error)
    finally:
        (py.scope, py.unknown_condition, host, depth, loops), context.is_in_script = before, False
        del py.stack[depth:], py.loops[loops:]
        py.use(host)
    separate_extremes(function)
    function.parameters = [x for x in function.parameters if not isinstance(x, Handle)]
    function.is_excerpt = not function.stores or statement.mentions(_LOWERED, lambda: None)
    return module_of(
        context, Candidate(site, function.title, partial(schedule_of, context, function), function.is_excerpt)
    )


class _Script(TvmDialect):
    def __init__(self, context: Survey, body: Body) -> None:
        super().__init__(context)
        self.body, self._own_scope, self._own_depth = body, body.context.py.scope, len(body.context.py.stack)

    def size(self, given: Any) -> Any:
        return self.body.size(given)

    def function(self, modules: list[str], name: str, arguments: list[Any]) -> Callable[..., Any] | None:
        is_own = is_of_tvm(modules) or (not modules and name in ("range", "min", "max"))
        own = self.body.offered(name, "".join(modules[-1:])) if is_own else None
        return own or super().function(modules, name, arguments)

    @contextmanager
    def _inside(self, has_scope: bool = True) -> Iterator[None]:
        scope, place = self.py.scope, self.body.place
        self.py.scope = Scope(scope) if has_scope else scope
        try:
            yield
        finally:
            self.py.scope, self.body.place = scope, place

    def statement(self, statement: Statement) -> None:
        is_own = len(self.py.stack) == self._own_depth  # and not a helper's
        match node := statement.node:
            case None:  # it may stand in a string, where nothing else looks for damage
                raise Error(unreadable(statement))
            case ast.For():
                with self._inside():
                    self._enter_loops(node.target, self.evaluate(node.iter))
                    self.py.follow(statement.body)
            case ast.With():
                with self._inside():
                    for item in node.items:
                        value = _entered(self.evaluate(item.context_expr))
                        if item.optional_vars:
                            self.assign(item.optional_vars, value)
                    self.py.follow(statement.body)
            case ast.If():
                with self._inside(has_scope=False):
                    self._branches([statement, *statement.clauses])
            case ast.Expr():
                if (value := _entered(self.evaluate(node.value))) is ...:
                    raise not_understood("The `...` here stands for omitted code. Fill in the missing code.")
                if isinstance(value, Unknown):
                    raise mistaken(value, "done")
            case ast.Assert():
                self.note("This is a run-time assertion, which does not affect the loops.")
            case ast.Return() if is_own and self.body.place != Place():
                raise out_of_scope("a return from inside a loop or a branch")
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign():
                self._require_fresh(node)
                self._assignment(statement, is_own)
            case ast.Pass() | ast.FunctionDef() | ast.Return():
                super().statement(statement)
            case _:
                raise out_of_scope(f"`{excerpt(statement.text, 40)}` in TVMScript")

    def _require_fresh(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> None:
        """A name that holds a number is a constant: only a buffer can carry one across iterations."""
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        is_axis = isinstance(node, ast.Assign) and "axis" in ast.dump(getattr(node.value, "func", ast.Pass()))
        for name in (target.id for target in targets if isinstance(target, ast.Name) and not is_axis):
            scope: Scope | None = self.py.scope
            while scope and scope is not self._own_scope and name not in scope.names:
                scope = scope.parent
            if (
                scope
                and scope is not self.py.scope
                and isinstance(scope.names.get(name), Value | int | float)
            ):
                raise out_of_scope(
                    f"a scalar that is reassigned inside a loop or a branch, as {name} is here"
                )

    def _assignment(self, statement: Statement, is_own: bool) -> None:
        """A scalar variable has the type that it is annotated with, and `n = 4` declares an int32."""
        match statement.node:
            case ast.AnnAssign(target, ast.Attribute(attr=dtype), ast.expr() as given) if dtype in list(
                DType
            ):
                value = self.evaluate(given)
                self.assign(target, value if isinstance(value, Nameless) else value_of(value).astype(dtype))
            case ast.Assign([ast.Name() as target], ast.Constant(int(number))) if is_own:
                self.assign(target, constant(number))
            case _:
                super().statement(statement)

    def _enter_loops(self, target: ast.expr, over: Any) -> None:
        if not isinstance(over, Loops):
            raise mistaken(over, "the range of the loop")
        parts = target.elts if isinstance(target, ast.Tuple | ast.List) else [target] * len(over.ranges)
        names = [name_of(part) or "i" for part in parts] + ["i"] * len(over.ranges)
        values = [
            self.body.enter_loop(names[at], *x, over.how, over.step) for at, x in enumerate(over.ranges)
        ]
        self.assign(target, values[0] if len(values) == 1 and isinstance(target, ast.Name) else values)

    def _branches(self, clauses: Sequence[Statement]) -> None:
        for clause in clauses:
            self.py.at(clause)
            node = None if clause.clause == "else" else clause.node
            test = _condition(self.evaluate(node.test) if isinstance(node, ast.If) else True)
            if plain(test) is False:
                continue
            with self._inside():
                self.body.require(test.expr)
                self.py.follow(clause.body)
            if plain(test) is True:
                return
            self.body.require(_negated(test.expr))

    def evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.BoolOp():
                result, *others = (_condition(self.evaluate(part)) for part in node.values)
                is_and = isinstance(node.op, ast.And)
                for other in others:
                    if find(Read, other.expr):  # the tests before it may be what keeps the read in bounds
                        result = select(result, other, False) if is_and else select(result, True, other)
                    else:
                        result = apply("and" if is_and else "or", result, other)
                return result
            case ast.UnaryOp(op=ast.Not()):
                operand = self.evaluate(node.operand)
                return not operand if isinstance(operand, int) else apply("not", _condition(operand))
            case ast.IfExp():
                if isinstance(test := plain(self.evaluate(node.test)), int):
                    return self.evaluate(node.body if test else node.orelse)
                return select(test, self.evaluate(node.body), self.evaluate(node.orelse))
        return super().evaluate(node)

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        """In TVMScript's comparisons, a bare number takes the type of what is beside it."""
        like = next((x.dtype for x in operands if isinstance(x, Value)), DType.INT32)
        if like is not DType.INT32 and isinstance(op, ast.cmpop):
            kinds = int | float if like.is_float else int
            operands = tuple(constant(x, like) if isinstance(x, kinds) else x for x in operands)
        return super().operate(op, *operands)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            if isinstance(value := _entered(value), Buffer):
                value.data.name, value.name = value.data.name or target.id, value.name or target.id
            if isinstance(value, Nameless):
                value = self.body.named_sizes.get(target.id, value)
        super().assign(target, value)

    def item(self, owner: Any, key: Any) -> Any:
        """`T.Buffer[(4, 4), "int8"]` is an older spelling of the call."""
        if last_name(owner) != "Buffer":
            return super().item(owner, key)
        parts = list(key) if isinstance(key, tuple) else [key]
        has_shape = isinstance(parts[0], tuple | list) or (
            len(parts) == 2 and not isinstance(key[1], int | Value)
        )
        return self.call_named(owner.name, parts if has_shape else [key], {})

    def set_item(self, held: Any, key: Any, value: Any) -> None:
        if not isinstance(held, Buffer):
            raise mistaken(held, "the buffer", is_object=True)
        self.py.require_certain()
        self.context.guarded(self.body.store, held, key, value)

    def call(self, node: ast.Call) -> Any:
        """The regions that a block lists are inferred again. Only the order of its reads counts."""
        if not _INERT.fullmatch(name := getattr(node.func, "attr", "")):
            return super().call(node)
        first = next((x for x in ast.walk(node) if isinstance(x, ast.Subscript)), None)
        if name == "reads" and first and (blocks := self.body.place.blocks):
            blocks[-1].first_read = self.evaluate(first.value)
        return None


def _entered(value: Any) -> Any:
    return value.enter() if isinstance(value, Opening) else value


def _condition(value: Any) -> Value:
    return value_of(value).astype("bool")


def _negated(test: Expr) -> Expr:
    function, sides = getattr(test, "function", ""), test.children
    if function in ("lt", "le") and not sides[0].dtype.is_float:
        return call("le" if function == "lt" else "lt", *sides[::-1])
    return call("not", test)
