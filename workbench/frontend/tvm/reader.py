"""Reads a whole text, finds the programs that its Python makes, and writes one of them into the history."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from workbench.diagnostics import Diagnostic, Error
from workbench.frontend.interp.python.calls import call_test
from workbench.frontend.interp.python.interpreter import Interpreter
from workbench.frontend.interp.python.nesting import Statement, titled
from workbench.frontend.interp.python.parsing import parse
from workbench.frontend.interp.python.statements import any_number_of_iterations, cut_short
from workbench.frontend.interp.python.values import Class, Function, Scope, last_name
from workbench.frontend.interp.values import Unknown, not_understood, out_of_scope, too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.recording import Recording
from workbench.frontend.text import signs
from workbench.frontend.text.markup import Region
from workbench.frontend.text.program import Program
from workbench.frontend.tvm.dialect import TvmDialect
from workbench.frontend.tvm.emit import emit
from workbench.frontend.tvm.schedule import TvmSchedule
from workbench.frontend.tvm.script.dialect import prim_func
from workbench.frontend.tvm.survey import Candidate, Module, Survey
from workbench.frontend.tvm.te.schedule import TITLE, Schedule, build
from workbench.frontend.tvm.tensors import Tensor, sinks
from workbench.frontend.tvm.tir.modules import tir_schedule
from workbench.frontend.tvm.values import mistaken

_MAKES_PROGRAM = re.compile(r"\b(?:create_schedule|create_prim_func|Schedule|schedule_\w+)\(|\.prim_func\b")
_MAKES_TENSOR = re.compile(r"\b(?:placeholder|compute)\(")
_BUILDS = re.compile(r"\b(?:te|tvm|topi|sch|s)[.\[](?!testing|nd\b)|\]\.(?:split|bind|fuse|compute_)")
_INDEXED = re.compile(r"\b(\w{1,80})\[")
_TRACE = re.compile(r"\.get_s?block\(")


class _Host(TvmDialect):
    """The Python round TVMScript, in which `te` programs and schedules are written."""

    def statement(self, statement: Statement) -> None:
        if isinstance(statement.node, ast.Assert):
            self.note("This assertion is about TVM's own objects or about data, so it is not evaluated.")
        elif isinstance(statement.node, ast.For) and self._works_on_data(statement):
            self.note("It only handles data and does not change the program.")
            any_number_of_iterations(self.py, statement, self.py.unknown_here())
        else:
            super().statement(statement)

    def iterations(self, loop: Statement, items: Iterable[Any]) -> Iterator[Any]:
        """One that makes a whole program and builds it is the last, as the others only make it again."""
        context = self.context
        builds, earlier = context.builds, {sch: len(sch.changes) for sch in context.schedules}
        made = len(context.tensors), len(context.modules), len(earlier)
        for item in items:
            yield item
            is_new = made != (len(context.tensors), len(context.modules), len(context.schedules))
            if is_new and context.builds > builds and all(len(x.changes) == n for x, n in earlier.items()):
                raise cut_short(self.py, loop)

    def _works_on_data(self, loop: Statement) -> bool:
        """As a reference in NumPy does. Such a loop is long, and its iterations need not be read."""
        parts, names = list(loop.body), set()
        for part in parts:  # which grows
            parts += [*part.body, *part.clauses]
            if _BUILDS.search(part.text):
                return False
            names |= set(_INDEXED.findall(part.text))
        self.py.spend(len(parts))
        return any((at := self.py.scope.holder(x)) and isinstance(at.names[x], Unknown) for x in names)

    def assigned(self, value: Any) -> None:
        if isinstance(value, Module):
            self.context.modules.append(value)

    def decorated(self, statement: Statement, made: Function | Class) -> Any:
        paths = [self.evaluate(x.func if isinstance(x, ast.Call) else x) for x in statement.decorators]
        if any("hybrid" in (getattr(path, "name", None) or "") for path in paths):
            made.was_called = True
            return self.context.failed(out_of_scope("hybrid script"))
        if isinstance(made, Function) and "template" in map(last_name, paths):
            parts = (x for decorator in statement.decorators for x in ast.walk(decorator))
            self.context.templates |= {x.value: made for x in parts if isinstance(x, ast.Constant)}
        if not any(last_name(path) in ("prim_func", "ir_module", "tir", "script") for path in paths):
            return made
        if isinstance(made, Function):
            return prim_func(self.context, statement, made)
        made.was_called, members = True, dict(made.members)
        for name, member in made.members.items():  # the oldest modules do not mark their functions
            if isinstance(member, Function) and not member.source.decorators:
                members[name] = prim_func(self.context, member.source, member)
        return Module({name: x.functions["main"] for name, x in members.items() if isinstance(x, Module)})

    def owner(self, node: ast.Attribute) -> Any:
        """A printed trace does not make its schedule."""
        name, scope = getattr(node.value, "id", None), self.py.scope
        if (
            name
            and node.attr in ("get_block", "get_sblock")
            and self.context.modules
            and not scope.holder(name)
        ):
            scope.names[name] = _schedule_of_module(self.context)
        return super().owner(node)

    def call(self, node: ast.Call) -> Any:
        """`from_source` gives the last function or module in a string, whose lines are those of the text."""
        if getattr(node.func, "attr", "") != "from_source" or len(node.args) != 1:
            return super().call(node)
        py, context, source = self.py, self.context, self.evaluate(node.args[0])
        holders = (x for x in context.statements.values() if isinstance(source, str) and source in x.text)
        if (holder := next(holders, None)) is None:
            return context.failed(
                mistaken(source if isinstance(source, Unknown) else None, "the script", is_object=True)
            )
        here, outer, py.scope = py.here, py.scope, Scope(py.scope)
        py.spend(len(source) // 8)
        py.follow(parse(Region(holder.line + holder.text.partition(source)[0].count("\n"), source)))
        made, py.scope = [x for x in py.scope.names.values() if isinstance(x, Module)], outer
        py.at(here)
        return made[-1] if made else context.failed(not_understood("This string holds no TVMScript."))


def _schedule_of_module(context: Survey) -> Any:
    context.assume(
        "The text does not create this schedule, so it is assumed to be a schedule of "
        "the first function before it."
    )
    return tir_schedule(context, context.modules[0])


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    """All the Python in a thread is one script, as helpers and schedules may stand in other fences."""
    if sum(len(region.lines) for region in regions) > LIMITS.python_lines:
        signed = ((region, sign) for region in regions if (sign := signs.TVM.search(region.text)))
        lines = (region.line + region.text.count("\n", 0, found.start()) for region, found in signed)
        yield Program("tvm", "a TVM program", next(lines), _refuse_length)
    elif statements := parse(*regions):
        context, found = _survey(statements, None)
        for at, each in enumerate(found):
            title = titled(each.title, statements, each.site)
            read = partial(_read, statements, context, found, at)
            yield Program("tvm", title, each.site[-1], read, each.is_excerpt)


def _refuse_length(recording: Recording) -> None:
    raise too_large(f"The text has over {LIMITS.python_lines:,} lines. Paste the TVM program alone.")


def _read(
    statements: Sequence[Statement], context: Survey, found: list[Candidate], at: int, recording: Recording
) -> None:
    chosen = found[at]
    if [name for name in context.py.undefined if recording.given_value(name) is not None]:
        context, found = _survey(statements, recording)
        chosen = next((x for x in (*found[at : at + 1], *found) if x.site == chosen.site), found[0])
    try:
        emit(sch := chosen.schedule(), recording)
    except RecursionError:
        raise too_large("A formula here nests too deeply. Split it into several stages.") from None
    lines = {*sch.site, *sch.scheduled_at, *(line for line, _ in sch.changes)}
    regions = {context.statements[line].region for line in lines if line in context.statements}
    tops = {*sch.site[:1], *sch.scheduled_at[:1], *(top for _, top in sch.changes)}
    for remark in context.remarks:  # those beside this program, or in the calls that made it
        is_near = remark.top.line in tops if remark.is_call else remark.top.region in regions
        is_at_stop = remark.is_skip and recording.stopped and remark.line == recording.stopped.line
        if (is_near or remark.line in lines) and not is_at_stop:
            report = recording.skip if remark.is_skip else recording.assume
            report(context.text_of(remark.line), remark.reason, remark.line)


def _survey(statements: Sequence[Statement], recording: Recording | None) -> tuple[Survey, list[Candidate]]:
    """Follow the statements, and then the functions that they define but never call."""
    context, overrun = Survey(), None
    context.py = py = Interpreter(_Host(context), recording)
    try:
        with py.reading(statements[0]):
            for statement in statements:
                context.passage += statement.region != py.stack[0].region
                py.follow_outermost(statement)
            _call_the_rest(context)
    except Error as error:
        overrun = context.cause(error)
        for sch in (sch for sch in context.schedules if sch.built is None):
            sch.stop(overrun)
    py.unknown_condition, py.work = None, 0  # functions that no schedule took are yet to be made into stages
    return context, _candidates(context, overrun)


def _call_the_rest(context: Survey) -> None:
    """Functions that make a whole program go first, and of those the ones that need no arguments."""
    py = context.py
    declared = [x for x in py.declared if isinstance(x, Function) and not x.scope.parent]
    declared.sort(key=lambda x: len(x.parameters.args) > len(x.defaults))
    functions = {x: name for x in declared if (name := getattr(x.source.node, "name", ""))}

    def awaits(function: Function, pattern: re.Pattern[str]) -> bool:
        return not function.was_called and any(part.mentions(pattern, py.spend) for part in function.body)

    for pattern in (_MAKES_PROGRAM, _TRACE, _MAKES_TENSOR):
        if pattern is _MAKES_TENSOR and (context.schedules or context.unscheduled):
            return
        calls = [rf"\b{name}\(" for function, name in functions.items() if awaits(function, pattern)]
        callers = re.compile("|".join([pattern.pattern, *calls]))
        for function in (x for x in functions if awaits(x, callers)):
            py.unknown_condition = None
            py.at(function.source)
            if pattern is not _TRACE:
                result = call_test(py, function, _fixtures(context, function))
                is_pair = isinstance(result, tuple | list) and len(result) == 2
                build(context, *(result if is_pair and isinstance(result[0], Schedule) else (None, result)))
            elif len(function.parameters.args) == 1 and context.modules:
                call_test(py, function, [_schedule_of_module(context)])


def _fixtures(context: Survey, function: Function) -> list[Any]:
    """What the text has made under the names of its parameters, as pytest passes, or its first target."""
    names = [parameter.arg for parameter in function.parameters.args]
    known = map(context.py.scope.names.get, names)
    if given := list(takewhile(lambda x: not isinstance(x, Function | Unknown | None), known)):
        return given
    for decorator in function.source.decorators if names[:1] == ["target"] else ():
        match decorator:
            case ast.Call(ast.Attribute(attr="parametrize_targets"), [first, *_]):
                context.assume("The test is parametrized, and only the first value of target is used.")
                return [context.py.evaluate(first)]
    return []


def _candidates(context: Survey, overrun: Diagnostic | None) -> list[Candidate]:
    """Of those that one call makes again and again, the first stands for all."""

    def of(sch: TvmSchedule) -> Candidate:
        return Candidate(sch.site, sch.title, lambda: sch, sch.is_excerpt)

    made = context.schedules
    replaced = [x.supersedes for x in made if x.supersedes and len(x.supersedes.changes) == x.starts_at]
    firsts = {(x.site, x.scheduled_at, x.starts_at): x for x in made[::-1] if x not in replaced}
    found = [of(sch) for sch in made if sch in firsts.values()]
    found += {function.site: function for function in context.unscheduled[::-1]}.values()
    if all(x.is_excerpt for x in found) and (context.tensors or context.failures or overrun):
        site = (context.tensors[0].line if context.tensors else context.site[0],)
        found.insert(
            0, Candidate(site, TITLE, partial(_unscheduled, context, site, overrun), not context.tensors)
        )
    found.sort(key=lambda x: x.site[-1])
    if overrun and not all(x.is_excerpt for x in found):
        site = (max(context.statements),)
        found.append(
            of(TvmSchedule(context=context, title="the rest of the text", site=site, stopped=overrun))
        )
    return found


def _unscheduled(context: Survey, site: tuple[int, ...], overrun: Diagnostic | None) -> TvmSchedule:
    """Tensors that no schedule takes: those of the first list of arguments, or else all."""
    sch = TvmSchedule(
        context=context, title=TITLE, site=site, arguments=next(iter(context.argument_lists), None)
    )
    listed = [x for x in sch.arguments or () if isinstance(x, Tensor) and x.formula is not None]
    sch.define(listed or sinks(context.tensors), () if listed else context.tensors)
    if not listed:
        sch.stopped = sch.stopped or context.first_failure or overrun
    if not sch.roots and not sch.stopped:
        sch.stopped = not_understood("The text computes no tensor.").diagnostic
    return sch
