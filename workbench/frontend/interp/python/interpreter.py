"""The state of one reading of a Python text: where it is, what its names hold, and how much it has done."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Number
from workbench.diagnostics import Error
from workbench.frontend.interp.python import standard
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.values import (
    Bound,
    Class,
    Function,
    Instance,
    Jump,
    Member,
    Overlong,
    Scope,
    contents,
    name_of,
    spoil,
    spoiled,
)
from workbench.frontend.interp.values import Reachability, Unknown, does_more_than_look, located, too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.recording import Recording
from workbench.frontend.text.sentences import excerpt

if TYPE_CHECKING:
    from workbench.frontend.interp.python.dialect import Dialect

_ONLY_LOOKS = re.compile(
    r"p?print\w*|str|repr|type|id|hash|len|format|isinstance|hasattr|debug|info|warn\w*|assert\w*"
)


class Interpreter(Reachability):
    """What cannot be worked out is `Unknown`, and harmless until a step needs it.

    >>> from workbench.frontend.interp.python.dialect import Dialect
    >>> from workbench.frontend.interp.python.parsing import parse
    >>> from workbench.frontend.text.markup import Region
    >>> py, statements = Interpreter(Dialect()), parse(Region(1, "sizes = [2**k for k in range(3)] + [n]"))
    >>> with py.reading(statements[0]):
    ...     py.follow(statements)
    >>> *known, last = py.scope.names["sizes"]
    >>> known, last.name
    ([1, 2, 4], 'n')
    """

    def __init__(self, dialect: Dialect, recording: Recording | None = None) -> None:
        self.use(dialect)
        self.recording = recording
        self.scope = Scope()
        self.stack: list[Statement] = []  # the present statement of each call
        self.loops: list[Statement] = []
        self.tries = 0  # how many `try` blocks with an `except` the present statement is in
        self.declared: list[Function | Class] = []
        self.undefined: set[str] = set()
        self.work = 0
        self.overrun: tuple[Statement, Error] | None = None  # where an earlier reading went over a limit
        self._aliases: list[Any] = []  # the containers that some unknown may be
        self._region = 0  # of the last outermost statement

    def use(self, dialect: Dialect) -> None:
        """Read on in this dialect, as in the body of a TVMScript function."""
        self.dialect, dialect.py = dialect, self
        self.evaluate = dialect.evaluate

    @property
    def here(self) -> Statement:
        return self.stack[-1]

    def at(self, statement: Statement) -> None:
        self.stack[-1] = statement
        self.dialect.at(statement)

    @contextmanager
    def reading(self, first: Statement) -> Iterator[None]:
        """All that follows statements goes inside this."""
        self.stack.append(first)
        try:
            yield
        except RecursionError as error:
            raise Error(located(error)) from None
        except Overlong:
            raise too_large(
                "A list here has too many items, counting those of its nested lists. Use a smaller one."
            ) from None

    def follow(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            self.at(statement)
            if self.overrun and statement is self.overrun[0]:
                raise self.overrun[1]
            self.spend()
            self.dialect.statement(statement)

    def follow_outermost(self, statement: Statement) -> None:
        """A fence starts afresh, whatever the one before it may have left undone."""
        if statement.region != self._region:
            self._region, self.unknown_condition = statement.region, None
        with suppress(Jump):
            self.follow([statement])

    def perhaps(self, why: Unknown, statements: Iterable[Statement]) -> None:
        """Follow statements that may not run. If they would leave the block, what comes next may not run."""
        try:
            with self.maybe_run(why):
                self.follow(statements)
        except Jump as jump:
            self.one_of(why, jump.value)
            if jump.kind is ast.Return and jump.value is None and not self.dialect.is_building:
                self.dialect.note("The code may return here. The workbench assumes that it continues.")
            elif jump.kind is not ast.Raise:
                self.unknown_condition = self.unknown_condition or why

    def spend(self, work: int = 1) -> None:
        self.work += work
        if self.work > LIMITS.python_work:
            raise too_large(
                f"The text takes over {LIMITS.python_work:,} operations to read. Shorten its loops."
            )

    def given(self, name: str) -> Number | DType | None:
        """What the user gave for a name that the text leaves open."""
        self.undefined.add(name)
        return self.recording.given_value(name) if self.recording else None

    def undefined_value(self, name: str, unknown: Unknown | None = None) -> Any:
        """What a name holds that has no value in the text: the user's, or else `unknown` or the dialect's."""
        given = self.given(name)
        return unknown or self.dialect.named(name) if given is None else given

    def store(self, name: str, value: Any) -> None:
        scope = self.scope.outer.get(name, self.scope)
        if not self.unknown_condition or name not in scope.names:
            scope.names[name] = value  # a name that may not be bound at all has this value if it is used
        elif scope.names[name] is not value:
            either = self.one_of(self.unknown_condition, scope.names[name], value)
            scope.names[name] = value if isinstance(value, Unknown) else either

    def one_of(self, why: Unknown, *values: Any) -> Unknown:
        """An unknown that may be any of these, so that a change to it may be a change to one of them."""
        self._aliases += [value for value in values if isinstance(value, list | dict)]
        return why.derived()

    def spoil_aliases(self, changed: Unknown) -> None:
        while self._aliases:
            spoil(self._aliases.pop(), changed)

    def truth(self, node: ast.expr) -> bool | Unknown:
        return self.dialect.truth_of(self.evaluate(node))

    def listed(self, value: Any) -> Any:
        """The items that iterating over it gives, as a list, or an unknown."""
        return self.attempt(standard.items_of, value)

    def unknown_here(self) -> Unknown:
        return Unknown(
            f"the workbench cannot evaluate `{excerpt(self.here.text, 60)}` on line {self.here.line}"
        )

    def only_looks(self, name: str, names: re.Pattern[str]) -> bool:
        """Whether a call that the text does not define is named as one that only looks, and used as one."""
        node = self.here.node
        call = node.value if isinstance(node, ast.Expr) else None
        is_dropped = isinstance(call, ast.Call) and name_of(call.func) == name
        is_listed = _ONLY_LOOKS.fullmatch(name) or names.fullmatch(name)
        return bool(is_listed) and not does_more_than_look(name, is_result_used=not is_dropped)

    def passed_over(self, path: str) -> Unknown:
        """The result of a call that is skipped."""
        self.dialect.note(
            "The workbench does not recognize this call, and assumes that it does not change the fusion."
        )
        return Unknown(f"the workbench does not recognize {path.removeprefix('….')}", origin=path)

    def attempt(self, operation: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """An operation on plain values, whose mistakes give an unknown."""
        if lost := next(filter(None, map(spoiled, arguments)), None):
            return lost
        try:
            result = standard.bounded(operation(*arguments, **options))
        except standard.MISTAKES:
            unknowns = (x for x in contents([arguments, options]) if isinstance(x, Unknown))
            return next((x.derived() for x in unknowns), None) or self.unknown_here()
        self.spend(len(result) // 8 if isinstance(result, list | tuple | dict) else 0)
        return result

    def within_reach(self, *values: Any, through_functions: bool = False) -> list[Any]:
        """What a call can get at through these arguments: their items, and the attributes of objects."""
        found: dict[int, Any] = {}
        pending = self.looked_through(values)
        for value in pending:  # which grows
            if id(value) in found:
                continue
            found[id(value)] = value
            if type(value) is Instance or isinstance(value, Member):
                pending += self.looked_through(value.owner if isinstance(value, Member) else value.attributes)
            elif through_functions and isinstance(value, Function | Bound):
                pending += self.looked_through(value.captured)
        return list(found.values())

    def looked_through(self, *values: Any) -> list[Any]:
        """All that is in these values. The work of comparing or hashing them is counted."""
        items = list(contents(values))
        ranges = sum(len(x[: LIMITS.container_items]) for x in items if isinstance(x, range))
        self.spend(len(items) // 2 + ranges // 16)
        return items
