"""Calls of the text's own C functions from a formula, as `HalideExtern_2` declares them.

One is followed if its result is plain arithmetic on its arguments, which means the same in C and in Halide.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr
from workbench.frontend.halide import operands
from workbench.frontend.halide.arithmetic import cast
from workbench.frontend.halide.cpp.skim import written
from workbench.frontend.halide.language import invalid
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.cpp import standard
from workbench.frontend.interp.cpp.declarations import named_by
from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.values import Closure, Function, Place
from workbench.frontend.interp.values import out_of_scope

_ARITHMETIC = re.compile(r"return\b(?!.*(?:\+\+|--))([\w\s()+*,-]+);")
_SAME_IN_C = (DType.INT32, DType.FLOAT32)  # C would promote a narrower type


def call(cpp: Interpreter, m: Model, name: str, arguments: Sequence[Any]) -> Expr:
    callee = cpp.held(name)
    function = callee.overloads[0] if isinstance(callee, Function) and callee.overloads else None
    if function is None or not _is_arithmetic(cpp, function):
        raise out_of_scope(
            f"the extern function {name}, which is not defined in the text as plain "
            "arithmetic on its arguments"
        )
    values = [operands.expression(m, argument) for argument in arguments]
    if [value.dtype for value in values] != [cpp.dtype(each["type"].text) for each in function.parameters]:
        raise invalid(f"The arguments of {name} do not have the types that it declares. Cast them.")
    *effects, last = function.body.children
    if effects:
        m.skip(f"Only the result of {name} is computed. Its other statements are not run.")
    with cpp.scoped(function.scope):
        cpp.scope.update((key, Place([value])) for key, value in zip(_names(function), values, strict=True))
        result = operands.expression(m, cpp.evaluate(last.children[0]))
    return cast(result, cpp.dtype(function.returns or "") or result.dtype)


def _names(function: Closure) -> list[str]:
    return [declarator.text if (declarator := named_by(each)) else "" for each in function.parameters]


def _is_arithmetic(cpp: Interpreter, function: Closure) -> bool:
    """Statements before the `return` may count calls or print, but not return or change an argument."""
    types = [function.returns or "", *(each["type"].text for each in function.parameters)]
    *effects, last = [statement.text for statement in function.body.children] or [""]
    names, found = set(_names(function)), _ARITHMETIC.fullmatch(last)
    if not found or not all(cpp.dtype(type_) in _SAME_IN_C for type_ in types):
        return False
    on_floats = {name for name in standard.MATH if name.endswith("f") and name[:-1] in standard.MATH}
    is_closed = all(word.isdecimal() or word in names | on_floats for word in re.findall(r"\w+", found[1]))
    return is_closed and not any(re.search(r"\b(?:return|goto)\b", x) or names & written(x) for x in effects)
