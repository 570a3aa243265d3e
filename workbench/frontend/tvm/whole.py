"""Reads a whole text: its statements, then the functions that it defines but never calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from workbench.diagnostics import Error
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.values import Function, Jump
from workbench.frontend.interp.values import Unknown, not_understood
from workbench.frontend.tvm import building
from workbench.frontend.tvm.plan import Plan
from workbench.frontend.tvm.schedules import Schedule
from workbench.frontend.tvm.script.statements import Script
from workbench.frontend.tvm.tensors import Tensor, sinks

_MAKES_PROGRAM = re.compile(r"\b(?:create_schedule|create_prim_func|Schedule|schedule_\w+)\(|\.prim_func\b")
_MAKES_TENSOR = re.compile(r"\b(?:placeholder|compute)\(")
_BUILDS = re.compile(r"\b(?:te|tvm|topi|sch|s)[.\[](?!testing|nd\b)|\]\.(?:split|bind|fuse|compute_)")
_INDEXED = re.compile(r"\b(\w{1,80})\[")
_TRACE = re.compile(r"\.get_s?block\(")


@dataclass(frozen=True)
class Found:
    site: tuple[int, ...]
    title: str
    plan: Callable[[], Plan]
    is_excerpt: bool


class Reader(Script):
    def read(self, statements: Sequence[Statement]) -> None:
        try:
            with self.reading(statements[0]):
                self._follow_all(statements)
                self._call_the_rest()
        except Error as error:
            self.overrun = self.cause(error)
            for plan in (plan for plan in self.plans if not plan.built):
                plan.stop(Error(self.overrun))
        self.body = self.unknown_condition = None
        self._work = 0  # functions that no schedule has taken up are yet to be made into stages

    def _follow_all(self, statements: Sequence[Statement]) -> None:
        region = None
        for statement in statements:
            if statement.region != region:
                region, self.unknown_condition = statement.region, None
                self.passage += 1
            with suppress(Jump):
                self.follow([statement])

    def statement(self, statement: Statement) -> None:
        if self.body is None and isinstance(statement.node, ast.For) and self._works_on_data(statement):
            self.note("It works on data.")
            self.assign(statement.node.target, why := self.unknown_here())
            self.perhaps(why, statement.body)
        else:
            super().statement(statement)

    def _works_on_data(self, loop: Statement) -> bool:
        """As a reference in NumPy does. Such a loop is long, and need not be followed trip by trip."""
        parts, names = list(loop.body), set()
        for part in parts:  # which grows
            parts += [*part.body, *part.clauses]
            if _BUILDS.search(part.text):
                return False
            names |= set(_INDEXED.findall(part.text))
        self.spend(len(parts))
        scopes = [(name, self.scope.holder(name)) for name in names]
        return any(scope and isinstance(scope.names[name], Unknown) for name, scope in scopes)

    def _call_the_rest(self) -> None:
        """Functions that make a whole program go first, and of those the ones that need no arguments."""
        functions = [x for x in self.declared if isinstance(x, Function) and not x.scope.parent and _name(x)]
        functions.sort(key=lambda x: len(x.parameters.args) > len(x.defaults))
        for pattern in (_MAKES_PROGRAM, _TRACE, _MAKES_TENSOR):
            if pattern is _MAKES_TENSOR and (self.plans or self.prim_funcs):
                return
            names = [_name(x) for x in functions if not x.was_called and self._mentions(x, pattern)]
            callers = re.compile("|".join([pattern.pattern, *(rf"\b{name}\(" for name in names)]))
            for function in functions:
                if not function.was_called and self._mentions(function, callers):
                    self.unknown_condition = None
                    self.at(function.source)
                    self._call_unused(function, pattern)

    def _mentions(self, function: Function, pattern: re.Pattern[str]) -> bool:
        return any(part.mentions(pattern, self.spend) for part in function.body)

    def _call_unused(self, function: Function, pattern: re.Pattern[str]) -> None:
        names = [parameter.arg for parameter in function.parameters.args]
        if pattern is _TRACE:
            if len(names) == 1 and self.modules:
                self.call_unbidden(function, [self._schedule_of_module()])
            return
        # What the text has made under a parameter's name, as pytest passes its fixtures.
        given = list(
            takewhile(
                lambda x: not isinstance(x, Function | Unknown | None), map(self.scope.names.get, names)
            )
        )
        result = self.call_unbidden(function, given or self._first_target(function, names))
        if isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[0], Schedule):
            building.build(self, *result)
        else:
            building.build(self, None, result)

    def _first_target(self, function: Function, names: list[str]) -> list[Any]:
        for call in (x for x in function.source.decorators if isinstance(x, ast.Call) and x.args):
            if getattr(call.func, "attr", "") == "parametrize_targets" and names[:1] == ["target"]:
                self.told_of_case(["target"])
                return [self.evaluate(call.args[0])]
        return []

    def _schedule_of_module(self) -> Any:
        self.assume(
            "The text does not make this schedule, so it is taken to be of the first function before it."
        )
        return building.tir_schedule(self, self.modules[0])

    def owner(self, node: ast.Attribute) -> Any:
        """A printed trace does not make its schedule."""
        name = getattr(node.value, "id", None)
        if name and node.attr in ("get_block", "get_sblock") and self.modules and not self.scope.holder(name):
            self.scope.names[name] = self._schedule_of_module()
        return super().owner(node)

    def found(self) -> list[Found]:
        replaced = [
            p.supersedes for p in self.plans if p.supersedes and len(p.supersedes.moves) == p.starts_at
        ]
        plans = {(p.site, p.scheduled_at, p.starts_at): p for p in self.plans[::-1] if p not in replaced}
        found = [
            Found(p.site, p.title, partial(_same, p), p.is_excerpt) for p in self.plans if p in plans.values()
        ]
        functions = {x.site: x for x in self.prim_funcs[::-1] if not x.is_scheduled}
        found += [Found(x.site, x.title, x.plan, x.is_excerpt) for x in functions.values()]
        if all(x.is_excerpt for x in found) and (self.tensors or self.failures or self.overrun):
            line = self.tensors[0].line if self.tensors else self.stack[0].line
            found.insert(
                0, Found((line,), building.TITLE, partial(self._unscheduled, line), not self.tensors)
            )
        found.sort(key=lambda x: x.site[-1])
        if self.overrun and not all(x.is_excerpt for x in found):
            rest = Plan(self, "the rest of the text", (self.overrun.line or 1,), stopped=self.overrun)
            found.append(Found((max(self.statements),), rest.title, partial(_same, rest), False))
        return found

    def _unscheduled(self, line: int) -> Plan:
        """Tensors that no schedule takes: those of the first list of arguments, or else all."""
        plan = Plan(self, building.TITLE, (line,))
        plan.arguments = next(iter(self.argument_lists), None)
        listed = [x for x in plan.arguments or () if isinstance(x, Tensor) and x.formula is not None]
        plan.define(listed or sinks(self.tensors), () if listed else self.tensors)
        if not listed:
            plan.stopped = plan.stopped or self.first_failure or self.overrun
        if not plan.roots and not plan.stopped:
            plan.stopped = not_understood("The text computes no tensor.").diagnostic
        return plan


def _name(function: Function) -> str:
    return getattr(function.source.node, "name", "")


def _same(plan: Plan) -> Plan:
    return plan
