"""Finds the programs that a text's Python makes, and reads one of them."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from workbench.ir.diagnostics import Error, refusal
from workbench.ir.scalars import Symbol
from workbench.repro.cpp.syntax import excerpt
from workbench.repro.cpp.values import Unknown, unread
from workbench.repro.markup import Region
from workbench.repro.program import Program
from workbench.repro.python.parsing import Statement, parse
from workbench.repro.python.session import too_large
from workbench.repro.python.statements import Jump
from workbench.repro.python.values import Function
from workbench.repro.recording import Recording
from workbench.repro.tvm import building
from workbench.repro.tvm.emitting import Emitter
from workbench.repro.tvm.plan import Plan
from workbench.repro.tvm.schedules import Schedule, Scheduling
from workbench.repro.tvm.script.statements import Script
from workbench.repro.tvm.tensors import Tensor, sinks

MOST_LINES = 10_000
_IS_TVM = re.compile(
    r"\b(?:te|tvm)\.(?:placeholder|compute)\(|@(?:\w++\.){0,3}prim_func\b|@tvm\.script\.tir\b|tir\.Schedule\("
    r"|\bfrom tvm\.te import"
)
_MAKES_PROGRAM = re.compile(r"\b(?:create_schedule|create_prim_func|Schedule|schedule_\w+)\(|\.prim_func\b")
_MAKES_TENSOR = re.compile(r"\b(?:placeholder|compute)\(")
_BUILDS = re.compile(r"\b(?:te|tvm|topi|sch|s)[.\[](?!testing|nd\b)|\]\.(?:split|bind|fuse|compute_)")
_INDEXED = re.compile(r"\b(\w{1,80})\[")
_CALL = re.compile(r"(?:(\w++)[\w, ]*+= *)?(\w++)(?:\[[\w.]++\])?\.[\w.]++\(")
_TRACE = re.compile(r"\.get_s?block\(")


@dataclass(frozen=True)
class _Found:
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
        self.body = self.doubt = None
        self._work = 0  # functions that no schedule has taken up are yet to be made into stages

    def _follow_all(self, statements: Sequence[Statement]) -> None:
        region = None
        for statement in statements:
            if statement.region != region:
                region, self.doubt = statement.region, None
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

    def damaged(self, statement: Statement) -> None:
        """A call of TVM's that was cut short stops the program that needs it."""
        super().damaged(statement)
        text = statement.text[:2000]
        if text.count("(") == text.count(")") or not (found := _CALL.match(text)):
            return
        message = f"This is not complete Python: `{excerpt(text)}`. Look for a missing bracket."
        error, scope = refusal("syntax-error", message, line=statement.line), self.scope.holder(found[2])
        if scope and isinstance(owner := scope.names[found[2]], Scheduling) and not owner.plan.built:
            owner.plan.stop(error)
        elif found[1] and found[2] in ("te", "tvm", "topi"):
            self.store(found[1], self.failed(error))

    def _call_the_rest(self) -> None:
        """Those that make a whole program go first, as they may call the others."""
        for pattern in (_MAKES_PROGRAM, _TRACE, _MAKES_TENSOR):
            functions = [x for x in self.declared if isinstance(x, Function)]
            for function in sorted(functions, key=lambda x: len(x.parameters.args) > len(x.defaults)):
                if not function.was_called and self._is_wanted(function, pattern, functions):
                    self.doubt = None
                    self.at(function.source)
                    self._call_unused(function, pattern)

    def _is_wanted(self, function: Function, pattern: re.Pattern[str], others: list[Function]) -> bool:
        if not isinstance(function.source.node, ast.FunctionDef) or function.scope.parent:
            return False
        if pattern is _MAKES_TENSOR and (self.plans or self.prim_funcs):
            return False
        callees = [
            x.source.node.name
            for x in others
            if pattern is _MAKES_PROGRAM
            and isinstance(x.source.node, ast.FunctionDef)
            and x is not function
            and not x.was_called
            and self._mentions(x, pattern)
        ]
        calls = re.compile("|".join(rf"\b{name}\(" for name in callees)) if callees else None
        return self._mentions(function, pattern) or (
            calls is not None and function.source.mentions(calls, lambda: None)
        )

    def _mentions(self, function: Function, pattern: re.Pattern[str]) -> bool:
        key = function, pattern
        if key not in self.mentions:
            self.mentions[key] = any(part.mentions(pattern, self.spend) for part in function.source.body)
        return self.mentions[key]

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
        result = self.call_unbidden(function, given)
        if isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[0], Schedule):
            building.build(self, *result)
        else:
            building.build(self, None, result)

    def _schedule_of_module(self) -> Any:
        self.assume(
            "The text does not make this schedule, so it is taken to be of the first function before it."
        )
        return building.tir_schedule(self, self.modules[0])

    def owner(self, node: ast.Attribute) -> Any:
        """A printed trace does not make its schedule."""
        if isinstance(node.value, ast.Name) and not self.scope.holder(node.value.id):
            if node.attr in ("get_block", "get_sblock") and self.modules:
                self.scope.names[node.value.id] = self._schedule_of_module()
        return super().owner(node)

    def found(self) -> list[_Found]:
        replaced = [
            p.supersedes for p in self.plans if p.supersedes and len(p.supersedes.moves) == p.starts_at
        ]
        plans = {(p.site, p.scheduled_at, p.starts_at): p for p in self.plans[::-1] if p not in replaced}
        found = [
            _Found(p.site, p.title, partial(_same, p), p.is_excerpt)
            for p in self.plans
            if p in plans.values()
        ]
        functions = {x.site: x for x in self.prim_funcs[::-1] if not x.is_scheduled}
        found += [_Found(x.site, x.title, x.plan, x.is_lowered) for x in functions.values()]
        if all(x.is_excerpt for x in found) and (self.tensors or self.failures or self.overrun):
            line = self.tensors[0].line if self.tensors else self.stack[0].line
            found.insert(
                0, _Found((line,), building.TITLE, partial(self._unscheduled, line), not self.tensors)
            )
        return sorted(found, key=lambda x: x.site[-1])

    def _unscheduled(self, line: int) -> Plan:
        """Tensors that no schedule takes: those of the first list of arguments, or else all."""
        plan = Plan(self, building.TITLE, (line,))
        plan.arguments = next(iter(self.argument_lists), None)
        listed = [x for x in plan.arguments or () if isinstance(x, Tensor) and x.formula is not None]
        plan.define(listed or sinks(self.tensors), () if listed else self.tensors)
        if not listed:
            plan.stopped = plan.stopped or self.first_failure or self.overrun
        if not plan.roots and not plan.stopped:
            plan.stopped = unread("The text computes no tensor.").diagnostic
        return plan


def _same(plan: Plan) -> Plan:
    return plan


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    """All the Python in a thread is read as one script, as helpers and schedules may stand in other fences."""
    signs = [(region, found) for region in regions if (found := _IS_TVM.search(region.text))]
    if not signs:
        return
    first = signs[0][0].line + signs[0][0].text.count("\n", 0, signs[0][1].start())
    if sum(len(region.lines) for region in regions) > MOST_LINES:
        yield Program("tvm", "a TVM program", first, _refuse_length)
        return
    statements = [statement for region in regions for statement in parse(region)]
    if not statements:
        return
    (survey := Reader(None)).read(statements)
    for at, each in enumerate(survey.found()):
        yield Program(
            "tvm", each.title, each.site[-1], partial(_read, statements, survey, at), each.is_excerpt
        )


def _refuse_length(recording: Recording) -> None:
    raise too_large(f"The text has over {MOST_LINES:,} lines. Paste the TVM program alone.")


def _read(statements: Sequence[Statement], reader: Reader, at: int, recording: Recording) -> None:
    site = reader.found()[at].site
    if [name for name in reader.undefined if recording.given(name) is not None]:
        (reader := Reader(recording)).read(statements)
    found = reader.found()
    same = [each for each in found if each.site == site]
    chosen = found[at] if at < len(found) and found[at].site == site else (same or found)[0]
    try:
        plan = chosen.plan()
        undefined = {x.expr for x in reader.open_sizes.values() if isinstance(x.expr, Symbol)}
        Emitter(plan, recording, reader.text_of, undefined).emit()
    except RecursionError:
        raise too_large("A formula here nests too deeply. Split it into several stages.") from None
    _report(reader, plan, recording)


def _report(reader: Reader, plan: Plan, recording: Recording) -> None:
    """What was skipped or assumed beside this program, or in the calls that made it."""
    lines = {*plan.site, *plan.scheduled_at, *(move.line for move in plan.moves)}
    regions = {reader.statements[line].region for line in lines if line in reader.statements}
    tops = {*plan.site[:1], *plan.scheduled_at[:1], *plan.tops}
    for remark in reader.remarks:
        is_near = remark.top.line in tops if remark.is_call else remark.top.region in regions
        is_after_stop = (
            recording.stopped is not None and remark.is_skip and remark.line == recording.stopped.line
        )
        if (is_near or remark.line in lines) and not is_after_stop:
            report = recording.skip if remark.is_skip else recording.assume
            report(reader.text_of(remark.line), remark.reason, remark.line)
