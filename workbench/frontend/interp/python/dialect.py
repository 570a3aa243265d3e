"""The hooks through which a library gives Python's syntax a meaning."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from workbench.frontend.interp.python import calls, expressions, standard, statements
from workbench.frontend.interp.python.interpreter import Interpreter
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.values import (
    Class,
    Function,
    Instance,
    Jump,
    Member,
    Opaque,
    spoil,
    spoiled,
)
from workbench.frontend.interp.values import Unknown
from workbench.frontend.text.sentences import excerpt

_LONGEST_PATH = 200  # characters of a dotted name that is still followed
_CHANGES_ARGUMENT = re.compile(r"(?:.*\.)?(?:shuffle|heap[a-z]+|insort\w*)|(?:list|dict|set)\.(?!from)\w+")


class Dialect:
    """Plain Python. A dialect overrides the hooks that meet its own values, and leaves the rest to these."""

    py: Interpreter  # which sets it

    # Syntax, before any of it is followed.

    def statement(self, statement: Statement) -> None:
        """For a dialect in which `for`, `with`, `if` or `assert` mean something else."""
        statements.follow(self.py, statement)

    def iterations(self, loop: Statement, items: Iterable[Any]) -> Iterable[Any]:
        """The loop iterations that are worth reading. To skip the rest, raise `statements.cut_short`."""
        return items

    def evaluate(self, node: ast.expr) -> Any:
        return expressions.evaluate(self.py, node)

    def call(self, node: ast.Call) -> Any:
        return expressions.call(self.py, node)

    def owner(self, node: ast.Attribute) -> Any:
        """The `a` of `a.b`."""
        return self.evaluate(node.value)

    # Names.

    def named(self, path: str) -> Any:
        """The value of a dotted name that the text does not define."""
        return standard.named(path)

    def assigned(self, value: Any) -> None:
        """Told of the whole right side of each assignment."""

    def assign(self, target: ast.expr, value: Any) -> None:
        statements.assign(self.py, target, value)

    def decorated(self, statement: Statement, made: Function | Class) -> Any:
        """What a `def` or a `class` gives its name, in view of `statement.decorators`."""
        return made

    # Attributes, subscripts and operators.

    def attribute(self, owner: Any, name: str) -> Any:
        match owner:
            case Unknown():
                is_path = owner.name is not None and len(owner.name) < _LONGEST_PATH
                return self.named(f"{owner.name}.{name}") if is_path else owner.derived(name=f"….{name}")
            case Instance() if name in owner.attributes:
                return owner.attributes[name]
            case Instance() | Class() if name in owner.members:
                return calls.member_of(self.py, owner, name)
            case list() | tuple() | dict() | str():
                return Member(owner, name)
        return self.py.unknown_here().derived(name=f"….{name}")

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(owner, Instance | Class):
            held = owner.attributes if isinstance(owner, Instance) else owner.members
            held[name] = why.derived() if (why := self.py.unknown_condition) else value

    def item(self, owner: Any, key: Any) -> Any:
        self.py.looked_through(key)
        if self.py.tries and not self.py.unknown_condition and standard.lacks(owner, key):
            raise Jump(ast.Raise)
        return self.py.attempt(lambda held, at: held[at], owner, key)

    def set_item(self, held: Any, key: Any, value: Any) -> None:
        self.py.looked_through(key, value if isinstance(key, slice) else None)
        if isinstance(held, Unknown):
            self.py.spoil_aliases(held)
        why = self.py.unknown_condition or (key if isinstance(key, Unknown) else None)
        if failure := why or self.py.attempt(standard.set_item, held, key, value):
            spoil(held, failure)

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        """Any operator but `is`, `not`, `and` and `or`."""
        is_arithmetic = isinstance(op, ast.operator | ast.unaryop)
        items = operands if is_arithmetic else self.py.looked_through(*operands)
        if odd := next((x for x in items if isinstance(x, Unknown | Opaque | Member)), None):
            return odd.derived() if isinstance(odd, Unknown) else self.py.unknown_here()
        if any(isinstance(x, Instance) and x.members for x in items):  # its class may define the operator
            return self.py.unknown_here()
        return self.py.attempt(partial(standard.operate, op), *operands)

    def is_same(self, left: Any, right: Any) -> bool:
        return left is right

    def truth_of(self, value: Any) -> bool | Unknown:
        if isinstance(value, Unknown):
            return value
        is_sized = isinstance(value, Instance) and value.members.keys() & {"__bool__", "__len__"}
        if is_sized or isinstance(value, Opaque | Member):
            return self.py.unknown_here()
        return spoiled(value) or bool(value)

    def is_instance(self, value: Any, kinds: Any) -> bool | Unknown:
        return calls.is_instance(self.py, value, kinds)

    # Calls, once their arguments are known.

    def apply(self, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        """`options["**"]` is there if some of the arguments are not known, even in number."""
        return calls.apply(self.py, callee, arguments, options)

    def call_named(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        """Call a dotted name that the text does not define."""
        return calls.call_builtin(self.py, path, arguments, options)

    def foreign(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        """Call one that Python does not have either."""
        if _CHANGES_ARGUMENT.fullmatch(path):
            for held in arguments[:1]:
                spoil(held, self.py.unknown_here())
        calls.hand_over(self.py, path, [arguments, options])
        return self.py.passed_over(path)

    def is_of_program(self, value: Any) -> bool:
        """Whether code that holds this value could change the program."""
        return False

    def new_instance(self, made: Class) -> Instance:
        return Instance(members=made.members)

    # What is said of the text.

    @property
    def is_building(self) -> bool:
        """Whether the program is under way, so that what is not understood could change it."""
        return self.py.recording is not None

    def at(self, statement: Statement) -> None:
        """Told of each statement that becomes the present one."""
        if self.py.recording:
            self.py.recording.line = statement.line

    def note(self, reason: str) -> None:
        """List the present statement as skipped."""
        if self.py.recording:
            self.py.recording.skip(excerpt(self.py.here.text), reason)

    def assume(self, reason: str) -> None:
        """Say what was taken for something that the present statement leaves open."""
        if self.py.recording:
            self.py.recording.assume(excerpt(self.py.here.text), reason)
