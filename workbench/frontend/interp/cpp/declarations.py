"""Declares variables, parameters, aliases and enumerations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.source.syntax import Syntax, parse, unreadable_syntax
from workbench.frontend.interp.cpp.values import Braces, Parameter, Place, item, parts
from workbench.frontend.interp.values import Unknown, check_length, not_understood

_WRAPPERS = ("pointer_declarator", "reference_declarator", "array_declarator", "parenthesized_declarator")


def declare(cpp: Interpreter, node: Syntax) -> None:
    type_ = node["type"].text
    if node["type"].kind in ("struct_specifier", "class_specifier", "enum_specifier"):
        raise unreadable_syntax(node["type"])
    specifiers = node.text.partition(type_)[0].split()
    if cpp.budget.repeats and "static" in specifiers and not {"const", "constexpr"} & set(specifiers):
        raise not_understood(
            "The workbench does not keep a static variable's value between calls. "
            "Declare it outside the function or loop."
        )
    for declarator in node.all("declarator"):
        initial = declarator.fields.get("value") or node.fields.get("value")
        is_wrapped = declarator.kind in ("init_declarator", "function_declarator")
        target = declarator["declarator"] if is_wrapped else declarator
        if declarator.kind == "function_declarator" or (initial and initial.kind == "argument_list"):
            given = cpp.arguments(initial or _misparsed(declarator))
            is_copy = (type_ == "auto" or target.kind != "identifier") and len(given) == 1
            place = Place([given[0] if is_copy else cpp.dialect.constructed(type_, given)])
        else:
            place = cpp.place(initial) if initial else Place([_default(cpp, declarator, type_)])
        bind(cpp, target, type_, place, names=True)


def _misparsed(declarator: Syntax) -> Syntax:
    """`Propagator p(tv);` is also how a function is declared, and the parser prefers that reading."""
    [statement] = parse(f"auto x = f{declarator['parameters'].text};", declarator.line)
    if statement.is_broken:
        raise unreadable_syntax(declarator)
    return statement["declarator"]["value"]["arguments"]


def _default(cpp: Interpreter, declarator: Syntax, type_: str) -> Any:
    is_object = not cpp.dtype(type_) and cpp.dialect.is_type(cpp.spelled(type_)[0])
    if declarator.kind == "identifier" and is_object:
        return cpp.dialect.constructed(type_, [])
    is_row = declarator.kind == "array_declarator" and declarator["declarator"].kind != "array_declarator"
    if is_row and isinstance(length := cpp.evaluate(declarator["size"]), int):
        cpp.spend(check_length(length))
        return [_default(cpp, declarator["declarator"], type_) for _ in range(length)]
    if declarator.kind == "array_declarator" and is_object:
        raise not_understood(
            "An array of objects is supported only if it has one dimension of known length. "
            "Use a std::vector."
        )
    return cpp.dialect.unset(declarator, type_)


def bind(cpp: Interpreter, declarator: Syntax, type_: str, place: Place, *, names: bool = False) -> None:
    """Give the declared name a copy of the value, or the place itself if it is a reference."""
    is_reference = False
    while declarator.kind in _WRAPPERS:
        is_reference |= declarator.kind == "reference_declarator"
        if declarator.kind != "reference_declarator":
            type_ = f"std::vector<{type_}>" if declarator.kind == "array_declarator" else ""
        declarator = declarator.fields.get("declarator") or declarator.children[-1]
    bound = [(declarator, place)]
    if declarator.kind == "structured_binding_declarator":
        type_, held = "", parts(place.value, len(declarator.children))
        bound = [(name, item(held, at)) for at, name in enumerate(declarator.children)]
    for name, held_at in bound:
        if name.kind != "identifier":
            raise unreadable_syntax(name)
        cpp.scope[name.text] = _variable(cpp, name.text, type_, held_at, is_reference)
        if names:
            cpp.dialect.christen(cpp.held(name.text), name.text)


def _variable(cpp: Interpreter, name: str, type_: str, place: Place, is_reference: bool) -> Place:
    value = place.value
    if isinstance(value, Unknown) and (given := cpp.given(name)) is not None:
        value = given
    elif isinstance(value, Parameter) and value.name is None:
        why = f"{name} is a parameter of the test (pass it as wb.paste(text, {name}=…))"
        value = Parameter(why, name=name, wanted=name)
    elif is_reference and not isinstance(value, Braces):
        return place
    type_ = cpp.dialect.deduced(place) if type_ == "auto" else type_
    value = cpp.dialect.converted(value, type_)
    deduced = {bool: "bool", int: "int64_t", float: "double"}.get(type(value), "")
    return Place([value], 0, deduced if type_ == "auto" else type_)


def bind_parameters(cpp: Interpreter, parameters: Sequence[Syntax], arguments: Sequence[Any]) -> None:
    if len(arguments) > len(parameters):
        raise not_understood("This call has more arguments than the function has parameters.")
    for at, parameter in enumerate(parameters):
        if (declarator := named_by(parameter)) is None:
            continue
        if at >= len(arguments) and "default_value" not in parameter.fields:
            raise not_understood("This call has fewer arguments than the function has parameters.")
        given = arguments[at] if at < len(arguments) else cpp.evaluate(parameter["default_value"])
        bind(cpp, declarator, parameter["type"].text, given if isinstance(given, Place) else Place([given]))


def named_by(parameter: Syntax) -> Syntax | None:
    """The declarator of a parameter that has a name."""
    declarator = parameter.fields.get("declarator")
    return None if declarator is None or declarator.kind.startswith("abstract") else declarator


def alias(cpp: Interpreter, node: Syntax) -> None:
    """`using`, `typedef` or the alias of a namespace."""
    if node.kind == "type_definition":
        name, meaning = node["declarator"].text, node["type"].text
    else:
        name, meaning = node["name"].text, node.children[-1].text
    if node.kind != "namespace_alias_definition":
        meaning = "{}<{}>".format(*cpp.spelled(meaning)).removesuffix("<>")
    cpp.aliases[name] = meaning


def enumerate_(cpp: Interpreter, node: Syntax) -> None:
    enumeration, value = node["name"].text if "name" in node.fields else "", -1
    for each in node["body"].children:
        stated = each.fields.get("value")
        value = cpp.evaluate(stated) if stated else cpp.dialect.operate("+", value, 1)
        cpp.scope[each["name"].text] = cpp.scope[f"{enumeration}::{each['name'].text}"] = Place([value])
