"""Declares variables, and the parameters of the text's own functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.frontend.cpp.expressions import Evaluator, parts
from workbench.frontend.cpp.names import canonical
from workbench.frontend.cpp.overloads import FUNCTIONS
from workbench.frontend.cpp.syntax import Syntax, parse, unreadable_syntax
from workbench.frontend.cpp.typed import is_builtin, is_number
from workbench.frontend.cpp.values import Array, Braces, Parameter, Place, TheFusion
from workbench.frontend.interp.values import Unknown, check_length, not_understood

_WRAPPERS = ("pointer_declarator", "reference_declarator", "array_declarator", "parenthesized_declarator")


class Declarer(Evaluator):
    def declare(self, node: Syntax) -> None:
        type_ = node["type"].text
        if node["type"].kind in ("struct_specifier", "class_specifier", "enum_specifier"):
            raise unreadable_syntax(node["type"])
        specifiers = node.text.partition(type_)[0].split()
        if self.repeats and "static" in specifiers and not {"const", "constexpr"} & set(specifiers):
            raise not_understood(
                "The reader does not keep a static variable between calls. Declare it outside."
            )
        for declarator in node.all("declarator"):
            if declarator.kind == "function_declarator":
                self._declare_constructed(declarator["declarator"], type_, self._misparsed(declarator))
            elif (initial := declarator.fields.get("value") or node.fields.get("value")) is None:
                self.bind(declarator, type_, Place([self.default(declarator, type_)]), names=True)
            elif initial.kind == "argument_list":
                self._declare_constructed(declarator["declarator"], type_, self.arguments(initial))
            else:
                target = declarator["declarator"] if declarator.kind == "init_declarator" else declarator
                place = self.place(initial)
                if canonical(type_)[0] == "Fusion" and target.kind == "identifier":
                    place = Place([self.constructed(type_, [] if place.value == [] else [place.value])])
                self.bind(target, type_, place, names=True)

    def bind(self, declarator: Syntax, type_: str, place: Place, *, names: bool = False) -> None:
        """Give the declared name a copy of the value, or the place itself if it is a reference."""
        is_reference = False
        while declarator.kind in _WRAPPERS:
            is_reference |= declarator.kind == "reference_declarator"
            if declarator.kind != "reference_declarator":
                type_ = f"std::vector<{type_}>" if declarator.kind == "array_declarator" else ""
            declarator = declarator.fields.get("declarator") or declarator.children[-1]
        if declarator.kind == "structured_binding_declarator":
            held = parts(place.value, len(declarator.children))
            for at, name in enumerate(declarator.children):
                self._bind_name(name, "", Place(held, at), is_reference, names)
        else:
            self._bind_name(declarator, type_, place, is_reference, names)

    def bind_parameters(self, parameters: Sequence[Syntax], arguments: Sequence[Any] | None) -> None:
        """With no `arguments` at all, the function is the program itself, and its caller is not known."""
        if arguments is not None and len(arguments) > len(parameters):
            raise not_understood("This call has more arguments than the function has parameters.")
        for at, parameter in enumerate(parameters):
            declarator = parameter.fields.get("declarator")
            if declarator is None or declarator.kind.startswith("abstract"):
                continue
            if arguments is not None and at < len(arguments):
                given = arguments[at]
            elif "default_value" in parameter.fields:
                given = self.evaluate(parameter["default_value"])
            elif arguments is not None:
                raise not_understood("This call has fewer arguments than the function has parameters.")
            else:
                is_fusion = canonical(parameter["type"].text)[0] == "Fusion"
                given = TheFusion() if is_fusion else self.lookup(declarator.text.strip("&* "))
            self.bind(
                declarator, parameter["type"].text, given if isinstance(given, Place) else Place([given])
            )

    def _bind_name(self, node: Syntax, type_: str, place: Place, is_reference: bool, names: bool) -> None:
        if node.kind != "identifier":
            raise unreadable_syntax(node)
        name, value = node.text, place.value
        if isinstance(value, Unknown) and (given := self.given(name)) is not None:
            value, is_reference = given, False
        elif isinstance(value, Parameter) and value.name is None:
            value = Parameter(
                f"{name} is a parameter of the test (give it to paste: {name}=…)", name=name, wanted=name
            )
            is_reference = False
        if not is_reference or isinstance(value, Braces):
            value = self.converted(value, type_)
            place = Place([value], 0, _deduced(value) if type_ == "auto" else type_)
        self.scope[name] = place
        if names:
            self.christen(place.value, name)

    def _declare_constructed(self, declarator: Syntax, type_: str, arguments: list[Any]) -> None:
        is_copy = (type_ == "auto" or declarator.kind != "identifier") and len(arguments) == 1
        value = arguments[0] if is_copy else self.constructed(type_, arguments)
        self.bind(declarator, type_, Place([value]), names=True)

    def _misparsed(self, declarator: Syntax) -> list[Any]:
        """`Propagator p(tv);` is also how a function is declared, and the parser prefers that reading."""
        [statement] = parse(f"auto x = f{declarator['parameters'].text};", declarator.line)
        if statement.is_broken:
            raise unreadable_syntax(declarator)
        return self.arguments(statement["declarator"]["value"]["arguments"])

    def default(self, declarator: Syntax, type_: str) -> Any:
        name = canonical(type_)[0]
        is_plain = (
            is_number(name) or name.startswith(("std::", "at::")) or name.endswith(("Params", "Options"))
        )
        unset = Unknown(f"{declarator.text.strip('* ')} is never set", not is_plain)
        if name == "at::Tensor":
            return Array()
        if declarator.kind == "array_declarator" and isinstance(n := self.evaluate(declarator["size"]), int):
            return [unset] * check_length(n)
        if (
            declarator.kind == "identifier"
            and not is_number(name)
            and (is_builtin(name) or name in FUNCTIONS)
        ):
            return self.constructed(type_, [])
        return unset


def _deduced(value: Any) -> str:
    return {bool: "bool", int: "int64_t", float: "double"}.get(type(value), "")
