"""C++ calls: of Funcs and buffers, of the text's functions, of Halide's, and of those nobody knows."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from workbench.arith.expr import Expr
from workbench.frontend.cpp.library import standard
from workbench.frontend.cpp.overloads import FUNCTIONS, METHODS, Mismatch
from workbench.frontend.cpp.syntax import Syntax, unreadable_syntax
from workbench.frontend.cpp.values import Closure, OfFusion
from workbench.frontend.halide import library, operands
from workbench.frontend.halide.cpp.expressions import Expressions, is_mutable
from workbench.frontend.halide.cpp.types import NoExpr, template_parts, typed
from workbench.frontend.halide.intrinsics import INTRINSICS
from workbench.frontend.halide.language import Datum, Element, Func, Image, RDom
from workbench.frontend.halide.library import buffers, pipelines
from workbench.frontend.halide.operands import flat, is_symbolic, is_undeclared
from workbench.frontend.interp.values import Unknown, check_length, first_unknown, out_of_scope

_HOST_MATH = re.compile(
    r"(?:std::)?(a?(?:sin|cos|tan)h?|atan2|sqrt|exp|log2?|pow|fabs|floor|ceil|trunc|erf)f?"
)
_ONLY_LOOKS = re.compile(r"(?:std::)?(?:f?printf|puts|to_string)|\w*(?:save|print|check)\w*")


@dataclass(eq=False)
class Overloads:
    """The text's functions of one name, each with the parameters of its template."""

    choices: list[tuple[Closure, list[str]]] = field(default_factory=list)


class Calls(Expressions):
    def is_callable(self, value: Any) -> bool:
        return isinstance(value, Closure | Overloads | Func | Image | pipelines.Outputs | Unknown)

    def call_value(self, callee: Any, node: Syntax, template: str) -> Any:
        if isinstance(callee, Closure):
            return super().call_value(callee, node, template)
        if isinstance(callee, Overloads):
            if (name := node["function"].text) in self.externs:
                return self._unknown_function(name, self.arguments(node["arguments"]))
            return self._call_overloaded(callee, node, template)
        return self._indexed(callee, self.arguments(node["arguments"]), node["function"].excerpt)

    def _indexed(self, callee: Any, arguments: list[Any], name: str) -> Any:
        if isinstance(callee, pipelines.Outputs):
            return pipelines.run(self.m, callee, arguments)
        if not isinstance(callee, Func | Image):
            if is_mutable(arguments) or any(map(is_symbolic, arguments)):
                raise operands.unfit(callee, f"what {name} is")
            return Unknown(f"the reader does not know {name}")
        found = buffers.element(callee, arguments)
        self.data_touched += isinstance(found, Datum)
        return found

    def _call_overloaded(self, callee: Overloads, node: Syntax, template: str) -> Any:
        count = len(node["arguments"].children)
        fitting = [(closure, names) for closure, names in callee.choices if closure.takes(count)]
        if len(fitting) != 1:
            raise unreadable_syntax(node)
        [(closure, names)], outer = fitting, self.aliases
        template = self.spelled(f"f<{template}>")[1]
        given = dict(zip(names, template_parts(template) if template else (), strict=False))
        self.aliases = outer | dict.fromkeys(names, "auto") | given
        try:
            return super().call_value(closure, node, template)
        finally:
            self.aliases = outer

    def call_function(self, name: str, arguments: Sequence[Any], template: str) -> Any:
        name, template = self.spelled(f"{name}<{template}>")
        if isinstance(held := self.m.undeclared.get(name), Func | Image):
            return self._indexed(held, list(arguments), name)
        if self.is_type(name):
            return self.constructed(f"{name}<{template}>", arguments)
        if name.startswith(("Buffer::make_", "Image::make_")):
            dtype = self.dtype(template_parts(template)[0])
            return buffers.shaped_like(self.m, name.partition("::")[2], dtype, arguments)
        if (result := self._on_host(name, arguments, template)) is not NotImplemented:
            return result
        if library.has_function(short := name.removeprefix("std::")):
            return library.call_function(self.m, short, self._passed(arguments, template * (short == name)))
        return self._unknown_function(name, arguments)

    def _passed(self, arguments: Sequence[Any], template: str) -> list[Any]:
        """As Python would pass them: a template's type comes first, and `Expr()` is None."""
        dtype = self.dtype(template)
        return [*([dtype] if dtype else []), *map(_without_unset, arguments)]

    def _on_host(self, name: str, arguments: Sequence[Any], template: str) -> Any:
        of_math = _HOST_MATH.fullmatch(name)
        is_halide = any(is_symbolic(x) or is_undeclared(x) or isinstance(x, Func) for x in flat(arguments))
        if not is_halide and (of_math or name.removeprefix("std::") in (*INTRINSICS, "min", "max")):
            if unknown := first_unknown(arguments):
                return unknown.derived()
            with suppress(ArithmeticError, TypeError, ValueError):
                if of_math:
                    return float(getattr(math, of_math[1])(*arguments))
        if name == "std::to_string" and len(arguments) == 1 and isinstance(arguments[0], int):
            return str(arguments[0])
        if name.startswith("std::numeric_limits::") and (dtype := self.dtype(template)) and dtype.is_integer:
            return typed(dtype.limits[name.endswith("max")], dtype)
        return self._standard(FUNCTIONS, name, arguments, template)

    def _standard(self, table: Any, name: str, arguments: Sequence[Any], template: str) -> Any:
        for overload in table.get(name, ()):
            if overload.call.__module__ == standard.__name__:
                with suppress(Mismatch):
                    return overload(self, arguments, name=name, template=template)
        return NotImplemented

    def _unknown_function(self, name: str, arguments: Sequence[Any]) -> Any:
        if refused := library.not_modelled(name):
            raise refused
        if name in self.externs and any(map(is_symbolic, arguments)):
            raise out_of_scope(f"extern functions ({name})")
        is_coordinates = not is_mutable([x for x in arguments if not isinstance(x, RDom)]) and any(
            is_undeclared(x) or (is_symbolic(x) and not operands.is_host_number(x)) for x in arguments
        )
        if self.is_fragment and is_coordinates and name.isidentifier() and not _ONLY_LOOKS.fullmatch(name):
            if any(is_symbolic(x) and operands.expression(self.m, x).dtype.is_float for x in arguments):
                raise library.unknown_call(name)
            return Element(buffers.undeclared_image(self.m, name), tuple(arguments))
        if is_mutable(arguments) and not _ONLY_LOOKS.fullmatch(name):
            raise library.unknown_call(name)
        for action in arguments:
            if isinstance(action, Closure) and not action.parameters and "benchmark" in name:
                self.invoke(action, [])
            elif isinstance(action, list) and not _ONLY_LOOKS.fullmatch(name):
                action[:] = [Unknown(f"{name} may have changed it")] * len(action)
        self.passed_over = "It does not change the pipeline."
        return Unknown(f"the reader does not know {name}")

    def call_method(self, name: str, arguments: Sequence[Any], template: str) -> Any:
        owner, *rest = arguments
        if isinstance(owner, NoExpr) and name == "defined":
            return False
        if is_undeclared(owner) and self.is_fragment and library.has_method(Image, name):
            owner = buffers.undeclared_image(self.m, owner.name)
        if library.has_method(type(owner), name):
            return library.call_method(self.m, owner, name, self._passed(rest, template))
        if isinstance(owner, list) and (name == "resize" or (name == "emplace_back" and not rest)):
            self.m.change()
            length = check_length(operands.integer(rest[0], "a length") if rest else len(owner) + 1)
            owner[:] = [*owner, *[rest[1] if rest[1:] else None] * length][:length]
            return None
        if (result := self._standard(METHODS, name, arguments, template)) is not NotImplemented:
            return result
        if isinstance(owner, OfFusion | Expr | list | dict):
            raise library.unknown_call(name)
        if is_mutable(rest) or (is_undeclared(owner) and library.has_method(Func, name)):
            raise operands.unfit(owner, "whose method this is")
        self.passed_over = "It does not change the pipeline."
        return owner if name == "c_str" else Unknown(f"the reader does not know {name}")


def _without_unset(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_unset, value))
    return None if isinstance(value, NoExpr) else value
