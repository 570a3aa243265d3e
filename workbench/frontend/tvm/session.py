"""One reading of a text: the tensors and the plans that it makes, and what could not be read."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Symbol
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.frontend.interp.python.legacy.session import MOST_WORK
from workbench.frontend.interp.python.legacy.statements import Interpreter
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.standard import MISTAKES
from workbench.frontend.interp.python.statements import PROSE
from workbench.frontend.interp.python.values import Function, Scope
from workbench.frontend.interp.values import Blocked, Unknown, blocked, first_unknown, not_understood
from workbench.frontend.recording import Recording
from workbench.frontend.text.sentences import excerpt
from workbench.frontend.tvm.modules import Module
from workbench.frontend.tvm.plan import Plan
from workbench.frontend.tvm.script.following import Body
from workbench.frontend.tvm.tensors import Loop, Tensor
from workbench.frontend.tvm.values import Value


@dataclass(frozen=True, slots=True)
class Remark:
    """A statement that is skipped, or an assumption. `top` is the outermost statement that led to it."""

    line: int
    reason: str
    top: Statement
    is_call: bool
    is_skip: bool


@dataclass(eq=False)
class PrimFunc:
    """It is a program of its own unless a schedule takes it up."""

    site: tuple[int, ...]
    title: str
    plan: Callable[[], Plan]
    is_excerpt: bool
    is_scheduled: bool = False


class Session(Interpreter):
    """What cannot be read gives an unknown that remembers why, and stops only the programs that need it."""

    def __init__(self, sizes: Recording | None) -> None:
        super().__init__(sizes)
        self.tensors: list[Tensor] = []
        self.reduce_axes: list[Loop] = []
        self.indices: Sequence[Loop] = ()
        self.plans: list[Plan] = []
        self.prim_funcs: list[PrimFunc] = []
        self.modules: list[Module] = []
        self.templates: dict[Any, Function] = {}
        self.remarks: list[Remark] = []
        self.statements: dict[int, Statement] = {}
        self.failures: dict[str, Diagnostic] = {}
        self.open_sizes: dict[str, Value] = {}
        self.argument_lists: list[list[Tensor | Value]] = []  # that no schedule has taken
        self.first_failure: Diagnostic | None = None  # to make a tensor
        self.overrun: Diagnostic | None = None  # the limit at which reading ended
        self.passage = 0
        self.body: Body | None = None  # of the `prim_func` being followed
        self.own_scope: Scope | None = None  # of its parameters
        self.own_depth = 0  # of its statements in the stack
        self._symbols = 0

    @property
    def is_building(self) -> bool:
        return False

    @property
    def line(self) -> int:
        return self.stack[-1].line

    @property
    def site(self) -> tuple[int, ...]:
        return tuple(statement.line for statement in self.stack)

    def at(self, statement: Statement) -> None:
        self.stack[-1] = self.statements[statement.line] = statement

    def text_of(self, line: int) -> str:
        return excerpt(self.statements[line].text) if line in self.statements else ""

    def note(self, reason: str) -> None:
        if reason == PROSE:
            self.passage += len(self.stack) == 1 and not self.stack[0].indent
        else:
            self.remarks.append(Remark(self.line, reason, self.stack[0], len(self.stack) > 1, True))

    def assume(self, reason: str) -> None:
        self.remarks.append(Remark(self.line, reason, self.stack[0], len(self.stack) > 1, False))

    def told_of_case(self, names: list[str]) -> None:
        self.assume(f"The test is read for the first case of {', '.join(names)}.")

    def asserted(self, statement: Statement, node: Any) -> None:
        self.note("It tests TVM's own objects or data.")

    def symbol(self, name: str, dtype: DType = DType.INT32) -> Value:
        self._symbols += 1
        return Value(Symbol(f"{name}#{self._symbols}", DType.INT64 if dtype is DType.INT32 else dtype), dtype)

    def size(self, given: Any) -> Any:
        if not isinstance(given, Unknown) or not (given.name or "").isidentifier():
            return given
        if (name := str(given.name)) not in self.open_sizes:
            self.open_sizes[name] = self.symbol(name)
        return self.open_sizes[name]

    def parameter_names(self, function: Any, count: int) -> Sequence[str]:
        if not isinstance(function, Function):
            return ()
        names = [parameter.arg for parameter in function.parameters.args]
        least = len([name for name in names if name not in function.defaults])
        if least > count or (len(names) < count and not function.parameters.vararg):
            raise refusal(
                Kind.SHAPE_MISMATCH,
                f"The shape has {count} axes, but the function takes {len(names)} indices.",
            )
        return names[:count]

    def cause(self, error: Error) -> Diagnostic:
        """The first thing that went wrong, at its own line."""
        known = self.failures.get(error.unknown.why) if isinstance(error, Blocked) else None
        return known or replace(error.diagnostic, line=error.diagnostic.line or self.line)

    def failed(self, error: Error) -> Unknown:
        if self.body or self._work > MOST_WORK:
            raise error
        diagnostic = self.cause(error)
        why = f"line {diagnostic.line} cannot be read ({len(self.failures)})"
        self.failures[why] = diagnostic
        if re.search(r"\b(?:te|tvm|topi)\.(?:compute|placeholder|scan|extern|nn)\b", self.stack[-1].text):
            self.first_failure = self.first_failure or diagnostic
        return Unknown(why)

    def guarded(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call one of the reader's functions with what the text gives it, which may be anything."""
        try:
            return function(*arguments, **options)
        except (*MISTAKES, StopIteration):
            problem = f"The reader cannot follow `{excerpt(self.stack[-1].text, 60)}`"
            if doubt := first_unknown([*arguments, *options.values()]):
                raise blocked(problem, doubt) from None
            raise not_understood(f"{problem}. Look at the number and the kinds of its arguments.") from None

    def tried(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return self.guarded(function, *arguments, **options)
        except Error as error:
            return self.failed(error)

    def module(
        self, site: tuple[int, ...], make: Callable[[], Plan], title: str, is_excerpt: bool = False
    ) -> Module:
        self.prim_funcs.append(function := PrimFunc(site, title, make, is_excerpt))

        def scheduled() -> Plan:
            function.is_scheduled = True
            self.plans.append(plan := make())
            plan.title, plan.scheduled_at = f"{title}, with a schedule", self.site
            return plan

        self.modules.append(Module({"main": scheduled}))
        return self.modules[-1]
