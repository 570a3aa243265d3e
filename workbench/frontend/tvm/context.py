"""Where the reading of a text is: its present statement, its tensors, and what could not be read."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import is_extent
from workbench.arith.expr import Expr, Symbol
from workbench.diagnostics import Diagnostic, Error
from workbench.frontend.interp.binder import Library, Mismatch
from workbench.frontend.interp.python.interpreter import Interpreter
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.standard import MISTAKES
from workbench.frontend.interp.values import (
    Blocked,
    Unknown,
    blocked,
    check_size,
    first_unknown,
    located,
    not_understood,
    out_of_scope,
    too_large,
)
from workbench.frontend.limits import LIMITS
from workbench.frontend.text.sentences import excerpt
from workbench.frontend.tvm.tensors import Loop, Tensor, listed
from workbench.frontend.tvm.values import Value, index_of

_MAKES_TENSOR = re.compile(r"\b(?:te|tvm|topi)\.(?:compute|placeholder|scan|extern|nn)\b")


@dataclass(frozen=True, slots=True)
class Remark:
    """A statement that is skipped, or an assumption. `top` is the outermost statement that led to it."""

    line: int
    reason: str
    top: Statement
    is_call: bool
    is_skip: bool


@dataclass(eq=False)
class Context:
    """What cannot be read gives an unknown that remembers why, and stops only the programs that need it."""

    py: Interpreter = field(init=False)
    tensors: list[Tensor] = field(default_factory=list)
    reduce_axes: list[Loop] = field(default_factory=list)
    indices: Sequence[Loop] = ()  # of the `compute` whose function is being followed
    remarks: list[Remark] = field(default_factory=list)
    statements: dict[int, Statement] = field(default_factory=dict)
    failures: dict[str, Diagnostic] = field(default_factory=dict)
    open_sizes: dict[str, Value] = field(default_factory=dict)  # for the names that the text leaves undefined
    first_failure: Diagnostic | None = None  # to make a tensor
    passage: int = 0  # counts the fences and the lines of prose that have gone by
    is_in_script: bool = False
    symbols: count[int] = field(default_factory=count)

    @property
    def line(self) -> int:
        return self.py.here.line

    @property
    def site(self) -> tuple[int, ...]:
        """The lines of the present statement and of the calls that led to it, outermost first."""
        return tuple(statement.line for statement in self.py.stack)

    def text_of(self, line: int) -> str:
        return excerpt(self.statements[line].text) if line in self.statements else ""

    def assume(self, reason: str, is_skip: bool = False) -> None:
        self.remarks.append(Remark(self.line, reason, self.py.stack[0], len(self.py.stack) > 1, is_skip))

    def skip(self, reason: str) -> None:
        self.assume(reason, is_skip=True)

    def apply(self, callee: Any, *arguments: Any) -> Any:
        """Call a value of the text."""
        return self.py.dialect.apply(callee, list(arguments), {})

    def call_on_stage(self, schedule: Any, op: Any, method: str, *arguments: Any) -> Any:
        """`schedule[op].method(*arguments)`, as if the text had it."""
        return self.apply(self.py.dialect.attribute(self.py.dialect.item(schedule, op), method), *arguments)

    def symbol(self, name: str, dtype: DType = DType.INT32) -> Value:
        wide = DType.INT64 if dtype is DType.INT32 else dtype
        return Value(Symbol(f"{name}#{next(self.symbols) + 1}", wide), dtype)

    def size(self, given: Any) -> Any:
        """A name that the text leaves undefined becomes a symbolic size."""
        if (name := undefined_name(given)) and name not in self.open_sizes:
            self.open_sizes[name] = self.symbol(name)
        return self.open_sizes[name] if name else given

    def shape(self, given: Any, size: Callable[[Any], Any] | None = None) -> tuple[Expr, ...]:
        items = [given] if isinstance(given, Unknown) else map(size or self.size, listed(given))
        check_size(*(sizes := tuple(index_of(item, "the size") for item in items)))
        if len(sizes) > LIMITS.tvm_axes:
            raise too_large(f"A tensor here has over {LIMITS.tvm_axes} axes.")
        if not all(map(is_extent, sizes)):
            raise out_of_scope("sizes that depend on an index or on data")
        return sizes

    def cause(self, error: Error) -> Diagnostic:
        """The first thing that went wrong, at its own line."""
        known = self.failures.get(error.unknown.why) if isinstance(error, Blocked) else None
        return known or located(error, self.line)

    def failed(self, error: Error) -> Unknown:
        if self.is_in_script or self.py.work > LIMITS.python_work:
            raise error
        diagnostic = self.cause(error)
        why = f"line {diagnostic.line} cannot be read ({len(self.failures)})"
        self.failures[why] = diagnostic
        if _MAKES_TENSOR.search(self.py.here.text):
            self.first_failure = self.first_failure or diagnostic
        return Unknown(why)

    def guarded(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Call one of the reader's functions with what the text gives it, which may be anything."""
        try:
            return function(*arguments, **options)
        except (*MISTAKES, StopIteration, Mismatch):
            problem = f"The workbench cannot evaluate `{excerpt(self.py.here.text, 60)}`"
            if unknown := first_unknown([*arguments, *options.values()]):
                raise blocked(problem, unknown) from None
            raise not_understood(f"{problem}. Check the number and the types of its arguments.") from None

    def tried(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        try:
            return self.guarded(function, *arguments, **options)
        except Error as error:
            return self.failed(error)

    def bound(self, library: Library, name: str, context: Any = None) -> Callable[..., Any]:
        """An entry of a library, as a function of the text's arguments."""
        return lambda *arguments, **options: library.call(context or self, name, arguments, options)


def undefined_name(value: Any) -> str | None:
    """The plain name that gave this value, if the text does not define it."""
    return value.name if isinstance(value, Unknown) and (value.name or "").isidentifier() else None
