"""Halide's C++ as a dialect of the interpreter."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr
from workbench.diagnostics import Error, Kind
from workbench.frontend.halide import arithmetic, defining, library, operands
from workbench.frontend.halide.cpp import externs, generators, skim, types
from workbench.frontend.halide.cpp.types import NoExpr, TypedFloat, typed
from workbench.frontend.halide.generating import Interface
from workbench.frontend.halide.intrinsics import INTRINSICS
from workbench.frontend.halide.language import Datum, Element, Func, Image, Origin, RDom, Var
from workbench.frontend.halide.library import buffers, expressions, pipelines, targets
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import flat, is_mutable, is_symbolic, is_undeclared
from workbench.frontend.interp.cpp import standard
from workbench.frontend.interp.cpp.dialect import Dialect
from workbench.frontend.interp.cpp.source.syntax import Syntax
from workbench.frontend.interp.cpp.statements import LOOPS
from workbench.frontend.interp.cpp.type_names import template_parts
from workbench.frontend.interp.cpp.values import Braces, Enumerator, Function, Jump, OfFusion, Place, Record
from workbench.frontend.interp.values import (
    Unknown,
    does_more_than_look,
    first_unknown,
    located,
    not_understood,
)

_ENUMERATOR = re.compile(r"(?:\w+::)*?([A-Z]\w*)::(?:\w+::)?([A-Za-z]\w*)")
_ON_THE_COMPILER = re.compile(r"\w+\.add_custom_lowering_pass\(|(?:class|struct) \w+ : [\w :]*\bIR\w+or\b")
_ONLY_LOOKS = re.compile(r"(?:std::)?(?:f?printf|puts|to_string)|\w*(?:save|print|check)\w*")
_OF_GENERATORS = {"target": "get_target", "auto_schedule": "using_autoscheduler"}
_OF_CONTAINERS = ("at", "front", "back")
_PLAIN_ITERATIONS = 3000  # in all, of the loops that cannot bear on a pipeline


class Halide(Dialect):
    def __init__(self, m: Model) -> None:
        super().__init__(m.recording)
        self.m, m.reader = m, self.cpp
        self.interface = Interface(m)  # of a generator
        self.is_fragment = False  # so that a name which is called, but not defined, is a Func or an input
        self.externs: set[str] = set()
        self.data_touched = self._plain_iterations = self._loops_cut = self._early_returns = 0

    # Names and types

    def canonical(self, spelling: str) -> tuple[str, str]:
        return types.canonical(spelling)

    def predefined(self, name: str) -> Any:
        if name in self.m.undeclared:
            return self.m.undeclared[name]
        if re.fullmatch(r"_\d?", name):
            return Var(name)
        if name in _OF_GENERATORS:
            return library.call(self.m, _OF_GENERATORS[name], [])
        if found := _ENUMERATOR.fullmatch(name):
            return Enumerator(found[1], found[2])
        known = super().predefined(name)
        if isinstance(known, float) and name != "FLT_MAX":
            return typed(known, DType.FLOAT64)
        return known.derived(name=known.name) if isinstance(known, Unknown) else known

    def number(self, value: float, dtype: DType) -> Any:
        if dtype.is_half:
            return arithmetic.constant(value, dtype)
        return value if dtype in (DType.INT32, DType.FLOAT32) else typed(value, dtype)

    def is_type(self, name: str) -> bool:
        return name in types.CLASSES or name in generators.MEMBERS or super().is_type(name)

    def converted(self, value: Any, type_: str) -> Any:
        name, template = self.cpp.spelled(type_)
        if name in generators.MEMBERS:
            return self.constructed(type_, value) if isinstance(value, Braces) else value
        if name in types.CLASSES:
            return types.converted(self.cpp, self.m, value, name, template)
        if name != "bool" and isinstance(value, Expr | Datum) and (dtype := self.cpp.dtype(name)):
            kept = DType.FLOAT32 if dtype.is_float else DType.INT32
            return arithmetic.cast(value, kept) if isinstance(value, Expr) else value.derived()
        return super().converted(value, type_)

    def constructed(self, type_: str, arguments: Sequence[Any]) -> Any:
        name, template = self.cpp.spelled(type_)
        if name in generators.MEMBERS:
            return generators.member(self.cpp, self.interface, name, template, arguments)
        if name in types.CLASSES:
            return types.constructed(self.cpp, self.m, name, template, arguments)
        return super().constructed(type_, arguments)

    def unset(self, declarator: Syntax, type_: str) -> Any:
        return super().unset(declarator, type_) if declarator.kind == "identifier" else self.new(type_, [])

    def new(self, type_: str, arguments: Sequence[Any]) -> Any:
        return Unknown(buffers.POINTER)

    def christen(self, value: Any, variable: str) -> None:
        for at, item in enumerate(value if isinstance(value, list) else ()):
            self.m.christen(item, f"{variable}_{at}")
        self.m.christen(value, variable)

    # Expressions

    def truth(self, value: Any) -> bool | Unknown:
        if isinstance(value, Const):
            return bool(value.value)
        return (
            Unknown("it depends on a size that is not known") if is_symbolic(value) else super().truth(value)
        )

    def overloads_logic(self, value: Any) -> bool:
        return is_symbolic(value)

    def unary(self, symbol: str, value: Any) -> Any:
        if is_symbolic(value) and not (symbol == "!" and operands.is_host_number(value)):
            return arithmetic.unary(symbol, operands.expression(self.m, value))
        if symbol == "-" and isinstance(value, int | float):
            return typed(-value, value.dtype) if hasattr(value, "dtype") else -value
        if symbol in "-~":
            return self.operate("-", 0, value) if symbol == "-" else self.operate("^", value, -1)
        return value if symbol == "+" else super().unary(symbol, value)

    def operate(self, symbol: str, left: Any, right: Any) -> Any:
        if library.makes_expression(symbol, left, right):
            return expressions.operate(self.m, symbol, left, right)
        result = super().operate(symbol, left, right)
        is_double = type(result) is float and any(isinstance(side, TypedFloat) for side in (left, right))
        return typed(result, DType.FLOAT64) if is_double else result

    def member(self, owner: Any, name: str) -> Place:
        if isinstance(owner, RDom) and name in tuple("xyzw"):
            return self.item(owner, "xyzw".index(name))
        if isinstance(owner, targets.Target):
            return Place([targets.field_of(name)])
        if isinstance(owner, list) and len(owner) == 2 and name in ("min", "extent"):
            return Place(owner, int(name == "extent"))
        return Place([owner.derived()]) if isinstance(owner, Unknown) else super().member(owner, name)

    def item(self, owner: Any, key: Any) -> Place:
        if isinstance(owner, RDom | Element):
            return Place([expressions.part(self.m, owner, key)])
        if isinstance(owner, Image) and key == 0:  # of a Realization
            return Place([owner])
        self.data_touched += isinstance(owner, Unknown) or (
            isinstance(owner, list) and len(owner) > _PLAIN_ITERATIONS
        )
        return Place([owner.derived()]) if isinstance(owner, Unknown) else super().item(owner, key)

    def assign(self, node: Syntax) -> Any:
        cpp, target, symbol = self.cpp, node["left"], node["operator"].kind[:-1]
        if self._is_element(target):
            return self._define(cpp.evaluate(target), symbol, node["right"])
        place = cpp.scope.get(target.text) if symbol and symbol in "+-*/" else None
        if place and isinstance(place.value, Expr) and not cpp.dtype(place.type):
            change = operands.expression(self.m, cpp.evaluate(node["right"]))
            value = arithmetic.binary(symbol, place.value, arithmetic.cast(change, place.value.dtype))
            self.store(place, value, target)
            return place.value
        return super().assign(node)

    def _is_element(self, target: Syntax) -> bool:
        if target.kind == "identifier":
            return isinstance(self.cpp.held(target.text), Element)
        if target.kind == "subscript_expression":  # as in `f(x)[1]`
            whole = target["argument"]
            is_plain = whole.kind == "call_expression" and whole["function"].kind != "field_expression"
            held = self.cpp.held(whole["function"].text.partition("[")[0] if is_plain else whole.text)
            return any(
                isinstance(x, Func if is_plain else Element) for x in (flat([held]) if is_plain else [held])
            )
        if target.kind != "call_expression" or (callee := target["function"]).text.startswith("std::"):
            return False
        if callee.kind == "identifier" and not any(
            callee.text in x for x in (self.cpp.scope, self.m.undeclared)
        ):
            if not self.is_fragment:
                raise not_understood(f"The text does not declare {callee.text}. Declare it as a Func.")
            self.m.undeclared[callee.text] = self.m.func(callee.text, is_named=True)
        return callee.kind != "field_expression" or callee["field"].text not in _OF_CONTAINERS

    def _define(self, left: Any, symbol: str, right: Syntax) -> Any:
        if isinstance(left, Element):
            defining.left_side(self.m, left)
            return defining.assign(self.m, left, self.cpp.evaluate(right), symbol)
        if not isinstance(left, Datum) and any(map(is_symbolic, flat([self.cpp.evaluate(right)]))):
            raise operands.unfit(left, "a Func", is_object=True)
        self.cpp.passed_over = buffers.ON_DATA
        return Unknown("it depends on the data")

    def store(self, place: Place, value: Any, target: Syntax) -> None:
        if self.cpp.spelled(place.type)[0] == "Output":
            value = self.interface.replace(place.value, library.call(self.m, "Func", [value]))
        elif not place.type and (isinstance(place.value, Expr | NoExpr) or isinstance(value, Element)):
            value = self.converted(value, "Expr")
        if is_mutable(value) or is_mutable(place.value):
            self.m.change()
        super().store(place, value, target)

    # Calls

    def is_callable(self, value: Any) -> bool:
        return isinstance(value, Function | Func | Image | pipelines.Outputs | Unknown)

    def call_value(self, callee: Any, node: Syntax, template: str) -> Any:
        if not isinstance(callee, Function):
            return self._indexed(callee, self.cpp.arguments(node["arguments"]), node["function"].excerpt)
        if (name := node["function"].text) in self.externs:
            return self.call_unknown(name, self.cpp.arguments(node["arguments"]), is_method=False)
        before = self._early_returns
        result = super().call_value(callee, node, template)
        is_unsure = self._early_returns > before and isinstance(result, int | float)
        return Unknown("the function may return early") if is_unsure else result

    def call_function(self, name: str, arguments: Sequence[Any], template: str) -> Any:
        """On the host's own numbers, a function such as `sin` is the standard library's."""
        if name in ("add_input", "add_output"):
            return self.constructed(f"{name[4:].title()}<{template}>", arguments)
        if name == "context":
            return Unknown("it is the generator's context")
        if isinstance(held := self.m.undeclared.get(name), Func | Image):
            return self._indexed(held, arguments, name)
        if name.startswith(("Buffer::make_", "Image::make_")):
            dtype = self.cpp.dtype(template_parts(template)[0])
            return buffers.shaped_like(self.m, name.partition("::")[2], dtype, arguments)
        short = name.removeprefix("std::")
        is_halide = any(is_symbolic(x) or is_undeclared(x) or isinstance(x, Func) for x in flat(arguments))
        is_math = short in standard.MATH or short in INTRINSICS
        if is_math and not is_halide and (unknown := first_unknown(arguments)):
            return unknown.derived()
        if (
            result := standard.call(standard.FUNCTIONS, self.cpp, name, arguments, template)
        ) is not NotImplemented:
            return result
        if short in standard.MATH and short not in INTRINSICS and short[:-1] in INTRINSICS:  # as `sinf` is
            floats = [library.call(self.m, "f32", [x]) for x in arguments]
            return library.call(self.m, short[:-1], floats)
        if library.has_function(short):
            return library.call(self.m, short, self._passed(arguments, template * (short == name)))
        return self.call_unknown(name, arguments, is_method=False)

    def call_method(self, name: str, arguments: Sequence[Any], template: str) -> Any:
        owner, *rest = arguments
        if isinstance(owner, NoExpr) and name == "defined":
            return False
        is_data = name == "data" and isinstance(owner, list)
        if is_data and not any(isinstance(x, int | float | Unknown) for x in owner):
            return owner  # a vector of Funcs, Exprs or types, which is then used as an array
        if is_undeclared(owner) and self.is_fragment and library.has_method(Image, name):
            owner = buffers.undeclared_image(self.m, owner.name)
        if not library.has_method(type(owner), name):
            return super().call_method(name, arguments, template)
        return library.call(self.m, name, self._passed(rest, template), owner)

    def call_unknown(self, name: str, arguments: Sequence[Any], *, is_method: bool) -> Any:
        if is_method:
            owner, *rest = arguments
            if isinstance(owner, Expr | OfFusion | list | dict | Record):
                raise library.unknown_call(name)
            if is_mutable(rest) or (is_undeclared(owner) and library.has_method(Func, name)):
                raise operands.unfit(owner, "the object that this method is called on", is_object=True)
        elif made := self._unknown_function(name, arguments):
            return made
        self.cpp.passed_over = "It does not change the pipeline."
        return Unknown(f"the workbench does not recognize {name}")

    def _unknown_function(self, name: str, arguments: Sequence[Any]) -> Any:
        if name in library.LACKED:
            raise library.unknown_call(name)
        if name in self.externs and any(map(is_symbolic, arguments)):
            return externs.call(self.cpp, self.m, name, arguments)
        is_coordinates = not is_mutable([x for x in arguments if not isinstance(x, RDom)]) and any(
            is_undeclared(x) or (is_symbolic(x) and not operands.is_host_number(x)) for x in arguments
        )
        may_write = not _ONLY_LOOKS.fullmatch(name)
        if self.is_fragment and is_coordinates and name.isidentifier() and may_write:
            if any(is_symbolic(x) and operands.expression(self.m, x).dtype.is_float for x in arguments):
                raise library.unknown_call(name)
            return Element(buffers.undeclared_image(self.m, name), tuple(arguments))
        if is_mutable(arguments) and (may_write or does_more_than_look(name)):
            raise library.unknown_call(name)
        for given in arguments:
            if isinstance(given, Function) and any(x.takes(0) for x in given.overloads):
                why = Unknown(f"the text does not say when {name} calls the function that it is given")
                with nullcontext() if "benchmark" in name else self.cpp.maybe_run(why):
                    self.cpp.call(given, [])
            elif isinstance(given, Function) and skim.may_schedule(given):
                raise library.unknown_call(name)
            elif isinstance(given, list) and may_write:
                given[:] = [Unknown(f"{name} may have changed it")] * len(given)
        return None

    def _indexed(self, callee: Any, arguments: Sequence[Any], name: str) -> Any:
        if isinstance(callee, pipelines.Outputs):
            return pipelines.run(self.m, callee, list(arguments))
        if not isinstance(callee, Func | Image):
            if is_mutable(arguments) or any(map(is_symbolic, arguments)):
                raise operands.unfit(callee, f"a call of {name}")
            return Unknown(f"the workbench does not recognize {name}")
        found = buffers.element(callee, list(arguments))
        self.data_touched += isinstance(found, Datum)
        return found

    def _passed(self, arguments: Sequence[Any], template: str) -> list[Any]:
        """As Python would pass them: a template's type comes first, and `Expr()` is None."""
        dtype = self.cpp.dtype(template)
        return [*([dtype] if dtype else []), *map(_without_unset, arguments)]

    # Statements. Most of them fill buffers and check results, and are only skimmed.

    def execute(self, node: Syntax) -> Jump | None:
        """A statement that is not understood is skipped, if it mentions nothing of Halide's.

        A broken one may have been meant to do anything, so it stops the paste until a pipeline has been run.
        """
        if _ON_THE_COMPILER.match(node.text):
            self.cpp.note("It inspects the internals of Halide's compiler, which is not run.")
            return None
        outer, changes, cut = self.m.origin, self.m.changes, self._loops_cut
        self.m.origin = here = Origin(node.line, node.excerpt)
        try:
            jump = super().execute(node)
            if node.kind in LOOPS and self._loops_cut > cut:
                reason = f"the loop on line {node.line} was not read to its last iteration"
                skim.forget(self.cpp, node, reason)
        except Error as error:
            is_broken = error.diagnostic.kind is Kind.SYNTAX_ERROR and not self.m.pipelines
            if is_broken or self.m.changes != changes or not self._can_pass_over(node):
                raise Error(located(error, self.m.origin.line)) from None
            self.m.origin, jump = here, None
            skim.forget(self.cpp, node, f"line {node.line} could not be read")
            self.m.skip("The workbench cannot read this statement, but it does not affect the pipeline.")
        self.m.origin = outer
        return jump

    def _can_pass_over(self, node: Syntax) -> bool:
        may_jump = self.cpp.budget.repeats and re.search(r"\b(?:return|break|continue)\b", node.text)
        return (bool(self.m.pipelines) or not (self.is_fragment or may_jump)) and skim.is_plain(
            self.cpp, self.m, node
        )

    def iterations(self, body: Syntax, iterations: Iterator[Unknown | None]) -> Iterator[Unknown | None]:
        """One iteration is enough for a loop over data, or for one that only runs a pipeline again."""
        m, is_plain = self.m, skim.is_plain(self.cpp, self.m, body)
        for iteration in iterations:
            changes, touched, runs = m.changes, self.data_touched, m.runs
            yield iteration
            self._plain_iterations += is_plain
            is_over_data = is_plain and (
                self.data_touched > touched or self._plain_iterations > _PLAIN_ITERATIONS
            )
            if m.changes == changes and (is_over_data or m.runs > runs):
                self._loops_cut += 1
                m.skip(
                    buffers.ON_DATA
                    if is_plain
                    else "This loop runs the pipeline repeatedly, and only its first run is read."
                )
                return

    def perhaps(self, branches: Sequence[Syntax], why: Unknown) -> Jump | None:
        """A check of the results that may return is taken to pass."""
        jump = super().perhaps(branches, why)
        if not jump or jump.kind != "return" or not isinstance(jump.value, int | Unknown | None):
            return jump
        self._early_returns += 1
        self.cpp.note("The code may return here. The workbench assumes that it continues.")
        return None


def _without_unset(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_unset, value))
    return None if isinstance(value, NoExpr) else value
