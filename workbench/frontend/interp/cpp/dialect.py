"""The hooks by which a library joins the C++ interpreter. The defaults are plain C++."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from workbench.arith.dtypes import DType
from workbench.diagnostics import Error
from workbench.frontend.interp.cpp import (
    algorithms,
    arithmetic,
    expressions,
    functions,
    standard,
    statements,
    types,
    values,
)
from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.source.syntax import Syntax, unreadable_syntax
from workbench.frontend.interp.cpp.type_names import split_template
from workbench.frontend.interp.cpp.values import Function, Jump, Place
from workbench.frontend.interp.values import Unknown, not_understood, undefined
from workbench.frontend.recording import Recording


class Dialect:
    def __init__(self, recording: Recording) -> None:
        self.cpp = Interpreter(recording, self)

    # Names and types

    def canonical(self, spelling: str) -> tuple[str, str]:
        """A name as the library lists it, and its template arguments."""
        return split_template(spelling)

    def predefined(self, name: str) -> Any:
        """The value of a name that the text does not define."""
        if name in ("std::views::reverse", "std::ranges::views::reverse"):
            return algorithms.REVERSE
        if name in standard.CONSTANTS:
            return standard.CONSTANTS[name]
        return (
            Unknown(f"the workbench does not recognize {name}") if "std::" in name else undefined(name, True)
        )

    def type_value(self, dtype: DType) -> Any:
        """What a variable of the text holds, if the user gives it this type."""
        return dtype

    def number(self, value: float, dtype: DType) -> Any:
        """A number whose C++ type is known."""
        return value

    def is_type(self, name: str) -> bool:
        return types.is_type(self.cpp, name)

    def converted(self, value: Any, type_: str) -> Any:
        """A copy of the value, as a variable of this type holds it."""
        return types.converted(self.cpp, value, type_)

    def constructed(self, type_: str, arguments: Sequence[Any]) -> Any:
        """`Type(arguments)`."""
        return types.constructed(self.cpp, type_, arguments)

    def unset(self, declarator: Syntax, type_: str) -> Any:
        """What a variable holds if nothing initializes it."""
        return Unknown(f"{declarator.text.strip('* ')} is never set")

    def christen(self, value: Any, variable: str) -> None:
        """A variable has been given this value, which may take its name."""

    # Expressions

    def evaluate(self, node: Syntax) -> Any:
        return expressions.evaluate(self.cpp, node)

    def place(self, node: Syntax) -> Place:
        return expressions.place(self.cpp, node)

    def truth(self, value: Any) -> bool | Unknown:
        return arithmetic.truth(value)

    def unary(self, symbol: str, value: Any) -> Any:
        return arithmetic.unary(symbol, self.truth(value) if symbol == "!" else value)

    def operate(self, symbol: str, left: Any, right: Any) -> Any:
        if (
            symbol == "|"
            and isinstance(left, list)
            and isinstance(right, algorithms.Adaptor | algorithms.Collector)
        ):
            return right.apply(self.cpp, left)
        return arithmetic.binary(symbol, left, right)

    def overloads_logic(self, value: Any) -> bool:
        """Whether `&&` and `||` on this value are the library's, which evaluate both sides."""
        return False

    def member(self, owner: Any, name: str) -> Place:
        return values.member(owner, name)

    def item(self, owner: Any, key: Any) -> Place:
        return values.item(owner, key)

    def pointed(self, symbol: str, place: Place) -> Place:
        """`*place` or `&place`. A pointer is the thing that it points to."""
        return place

    def deduced(self, place: Place) -> str:
        """The type that `auto` takes from a place, if a copy of its value needs one."""
        return "auto"

    def assign(self, node: Syntax) -> Any:
        return expressions.assign(self.cpp, node)

    def store(self, place: Place, value: Any, target: Syntax) -> None:
        expressions.store(self.cpp, place, value, target)

    def new(self, type_: str, arguments: Sequence[Any]) -> Any:
        return Unknown("it is a pointer")

    # Calls

    def is_callable(self, value: Any) -> bool:
        return isinstance(value, Function)

    def call_defined(self, function: Function, arguments: Sequence[Any], template: str) -> Any:
        """A call of a function that the text defines."""
        return functions.call(self.cpp, function, arguments, template)

    def call_value(self, callee: Any, node: Syntax, template: str) -> Any:
        """A call of what a variable or an expression holds."""
        if not isinstance(callee, Function):
            raise unreadable_syntax(node)
        return self.cpp.call(callee, list(map(self.cpp.place, node["arguments"].children)), template)

    def call_function(self, name: str, arguments: Sequence[Any], template: str) -> Any:
        result = standard.call(standard.FUNCTIONS, self.cpp, name, arguments, template)
        return self.call_unknown(name, arguments, is_method=False) if result is NotImplemented else result

    def call_method(self, name: str, arguments: Sequence[Any], template: str) -> Any:
        """The object is the first of the arguments."""
        result = standard.call(standard.METHODS, self.cpp, name, arguments, template)
        return self.call_unknown(name, arguments, is_method=True) if result is NotImplemented else result

    def call_unknown(self, name: str, arguments: Sequence[Any], *, is_method: bool) -> Any:
        raise not_understood(
            f"The workbench does not recognize {name}. Paste its definition too, "
            "or replace the call with its body."
        )

    # Statements

    def execute(self, node: Syntax) -> Jump | None:
        return statements.perform(self.cpp, node)

    def iterations(self, body: Syntax, iterations: Iterator[Unknown | None]) -> Iterator[Unknown | None]:
        """The iterations of a loop that are worth taking."""
        return iterations

    def perhaps(self, branches: Sequence[Syntax], why: Unknown) -> Jump | None:
        """Read branches of which any or none may run."""
        return statements.perhaps(self.cpp, branches, why)

    @property
    def is_compiled(self) -> bool:
        """Whether the text has handed the program to its compiler, which may have thrown."""
        return False

    @property
    def unread(self) -> Error | None:
        """The first statement that was skipped although it may have changed the program."""
        return None
