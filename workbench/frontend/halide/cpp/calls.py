"""C++ calls: of Funcs and buffers, of Halide's functions and methods, and of those nobody knows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from workbench.arith.expr import Expr
from workbench.frontend.halide import library, operands
from workbench.frontend.halide.cpp import externs
from workbench.frontend.halide.cpp.skim import is_mutable
from workbench.frontend.halide.cpp.types import NoExpr
from workbench.frontend.halide.intrinsics import INTRINSICS
from workbench.frontend.halide.language import Datum, Element, Func, Image, RDom
from workbench.frontend.halide.library import buffers, pipelines
from workbench.frontend.halide.operands import flat, is_symbolic, is_undeclared
from workbench.frontend.interp.cpp import standard
from workbench.frontend.interp.cpp.types import template_parts
from workbench.frontend.interp.cpp.values import Function, OfFusion, Record
from workbench.frontend.interp.values import Unknown, first_unknown

if TYPE_CHECKING:
    from workbench.frontend.halide.cpp.dialect import Halide

_ONLY_LOOKS = re.compile(r"(?:std::)?(?:f?printf|puts|to_string)|\w*(?:save|print|check)\w*")


def indexed(d: Halide, callee: Any, arguments: Sequence[Any], name: str) -> Any:
    if isinstance(callee, pipelines.Outputs):
        return pipelines.run(d.m, callee, list(arguments))
    if not isinstance(callee, Func | Image):
        if is_mutable(arguments) or any(map(is_symbolic, arguments)):
            raise operands.unfit(callee, f"what {name} is")
        return Unknown(f"the reader does not know {name}")
    found = buffers.element(callee, list(arguments))
    d.data_touched += isinstance(found, Datum)
    return found


def function(d: Halide, name: str, arguments: Sequence[Any], template: str) -> Any:
    """On the host's own numbers, a function such as `sin` is the standard library's."""
    if name in ("add_input", "add_output"):
        return d.constructed(f"{name[4:].title()}<{template}>", arguments)
    if name == "context":
        return Unknown("it is the generator's context")
    if isinstance(held := d.m.undeclared.get(name), Func | Image):
        return indexed(d, held, arguments, name)
    if name.startswith(("Buffer::make_", "Image::make_")):
        dtype = d.cpp.dtype(template_parts(template)[0])
        return buffers.shaped_like(d.m, name.partition("::")[2], dtype, arguments)
    short = name.removeprefix("std::")
    is_halide = any(is_symbolic(x) or is_undeclared(x) or isinstance(x, Func) for x in flat(arguments))
    is_math = short in standard.MATH or short in INTRINSICS
    if is_math and not is_halide and (unknown := first_unknown(arguments)):
        return unknown.derived()
    if (result := standard.call(standard.FUNCTIONS, d.cpp, name, arguments, template)) is not NotImplemented:
        return result
    if short in standard.MATH and short not in INTRINSICS and short[:-1] in INTRINSICS:  # as `sinf` is
        return library.call_function(
            d.m, short[:-1], [library.call_function(d.m, "f32", [x]) for x in arguments]
        )
    if library.has_function(short):
        return library.call_function(d.m, short, _passed(d, arguments, template * (short == name)))
    return unknown_function(d, name, arguments)


def method(d: Halide, name: str, owner: Any, arguments: Sequence[Any], template: str) -> Any:
    """`NotImplemented` if it is not Halide's."""
    if isinstance(owner, NoExpr) and name == "defined":
        return False
    if (
        isinstance(owner, list)
        and name == "data"
        and not any(isinstance(x, int | float | Unknown) for x in owner)
    ):
        return owner  # a vector of Funcs, Exprs or types, which is then used as an array
    if is_undeclared(owner) and d.is_fragment and library.has_method(Image, name):
        owner = buffers.undeclared_image(d.m, owner.name)
    if not library.has_method(type(owner), name):
        return NotImplemented
    return library.call_method(d.m, owner, name, _passed(d, arguments, template))


def _passed(d: Halide, arguments: Sequence[Any], template: str) -> list[Any]:
    """As Python would pass them: a template's type comes first, and `Expr()` is None."""
    dtype = d.cpp.dtype(template)
    return [*([dtype] if dtype else []), *map(_without_unset, arguments)]


def _without_unset(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_unset, value))
    return None if isinstance(value, NoExpr) else value


def unknown_function(d: Halide, name: str, arguments: Sequence[Any]) -> Any:
    if refused := library.not_modelled(name):
        raise refused
    if name in d.externs and any(map(is_symbolic, arguments)):
        return externs.call(d, name, None, arguments)
    is_coordinates = not is_mutable([x for x in arguments if not isinstance(x, RDom)]) and any(
        is_undeclared(x) or (is_symbolic(x) and not operands.is_host_number(x)) for x in arguments
    )
    may_write = not _ONLY_LOOKS.fullmatch(name)
    if d.is_fragment and is_coordinates and name.isidentifier() and may_write:
        if any(is_symbolic(x) and operands.expression(d.m, x).dtype.is_float for x in arguments):
            raise library.unknown_call(name)
        return Element(buffers.undeclared_image(d.m, name), tuple(arguments))
    if is_mutable(arguments) and may_write:
        raise library.unknown_call(name)
    for given in arguments:
        if isinstance(given, Function) and "benchmark" in name and any(x.takes(0) for x in given.overloads):
            d.cpp.call(given, [])
        elif isinstance(given, list) and may_write:
            given[:] = [Unknown(f"{name} may have changed it")] * len(given)
    return _passed_over(d, name)


def unknown_method(d: Halide, name: str, arguments: Sequence[Any]) -> Any:
    owner, *rest = arguments
    if isinstance(owner, Expr | OfFusion | list | dict | Record):
        raise library.unknown_call(name)
    if is_mutable(rest) or (is_undeclared(owner) and library.has_method(Func, name)):
        raise operands.unfit(owner, "whose method this is")
    return _passed_over(d, name)


def _passed_over(d: Halide, name: str) -> Unknown:
    d.cpp.passed_over = "It does not change the pipeline."
    return Unknown(f"the reader does not know {name}")
