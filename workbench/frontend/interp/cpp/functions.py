"""The text's own functions, lambdas and classes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from workbench.frontend.interp.cpp.declarations import bind_parameters
from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.source.outline import split_list
from workbench.frontend.interp.cpp.source.syntax import Syntax, parse, unreadable_syntax
from workbench.frontend.interp.cpp.values import (
    Class,
    Closure,
    Function,
    Place,
    Record,
    Scope,
    contents,
    copied,
    member,
    of_fusion,
)
from workbench.frontend.interp.values import Unknown, not_understood, too_large
from workbench.frontend.limits import LIMITS

_CHANGED = re.compile(r"(?:\+\+|--)(\w++)|\b(\w++)(?: ?[-+*/|&]?=(?!=)|\+\+|--|\.(?:push|emplace|insert))")
_INERT_MEMBERS = ("access_specifier", "friend_declaration", "static_assert_declaration")


def template_names(parameters: str) -> list[str]:
    """`typename T, int N = 4` gives T and N."""
    named = (re.findall(r"\w+", part.partition("=")[0]) for part in split_list(parameters, "<>()"))
    return [words[-1] for words in named if words]


def closure(scope: Scope, definition: Syntax) -> Closure:
    """Of a function's definition, or of a template of one."""
    template, definition = untemplated(definition)
    declarator = _function_declarator(definition)
    is_copied = declarator is definition["declarator"] and "type" in definition.fields
    returns = definition["type"].text if is_copied else None
    listed = [x for child in definition.children for x in child.children if x.kind == "field_initializer"]
    return Closure(declarator["parameters"].children, definition["body"], scope, returns, template, listed)


def untemplated(definition: Syntax) -> tuple[list[str], Syntax]:
    if definition.kind != "template_declaration":
        return [], definition
    return template_names(definition["parameters"].text[1:-1]), definition.children[-1]


def _function_declarator(definition: Syntax) -> Syntax:
    declarator = definition["declarator"]
    while declarator.kind != "function_declarator" and declarator.children:
        declarator = declarator.children[-1]
    return declarator


def lambda_(cpp: Interpreter, node: Syntax) -> Function:
    captures = node["captures"].text
    named = set(re.findall(r"[\[,]\s*(\w+)\s*(?=[,\]])", captures)) - {"this"}
    if re.match(r"\[\s*=", captures):  # the members of an object are reached through `this`, and not copied
        shared = {*re.findall(r"&\s*(\w+)", captures), "this"}
        named = {n for n in cpp.scope if n not in shared and cpp.scope.get(f"this->{n}") is not cpp.scope[n]}
    cpp.spend(len(named))
    copies = {n: Place([copied(cpp.held(n))], 0, cpp.scope[n].type) for n in named & cpp.scope.keys()}
    for each in (x for x in node["captures"].children if x.kind == "lambda_capture_initializer"):
        place = cpp.place(each["right"])
        copies[each["left"].text] = place if each.text.startswith("&") else Place([copied(place.value)])
    declarator = node.fields.get("declarator")
    parameters = declarator["parameters"].children if declarator else []
    trailing = [c for c in (declarator.children if declarator else []) if c.kind == "trailing_return_type"]
    returns = trailing[0].children[0].text if trailing else ""
    scope = cpp.scope.new_child({name: place for name, place in copies.items() if "->" not in name})
    return Function([Closure(parameters, node["body"], scope, returns)])


def hand_over(value: Any, why: Unknown) -> None:
    """Code that the reader does not follow may call the lambdas in this value, which may assign variables."""
    for overload in (x for each in contents(value) if isinstance(each, Function) for x in each.overloads):
        for name in {*map("".join, _CHANGED.findall(overload.body.text))} & overload.scope.keys():
            overload.scope[name].put(why.derived(of_fusion(overload.scope[name].value)))


def call(cpp: Interpreter, function: Function, arguments: Sequence[Any], template: str) -> Any:
    """Overloads are told apart only by the number of their parameters."""
    fitting = [each for each in function.overloads if each.takes(len(arguments))] or function.overloads
    if len(fitting) != 1:
        problem = "cannot tell which definition of this function is meant"
        raise not_understood(
            f"The workbench {problem if fitting else 'cannot parse this function'}. Paste exactly one "
            "complete definition of it."
        )
    [called] = fitting
    with _entered(cpp, called.scope, called.template, template):
        bind_parameters(cpp, called.parameters, arguments)
        for initializer in called.initializers:
            _initialize(cpp, initializer)
        jump = cpp.execute(called.body)
        if jump and jump.condition:
            return jump.condition.derived(True)
        value = jump.value if jump else None
        return cpp.dialect.converted(value, called.returns) if jump and called.returns is not None else value


@contextmanager
def _entered(cpp: Interpreter, scope: Scope, names: Sequence[str], template: str) -> Iterator[None]:
    """Inside a function or a class. A template parameter that is not given is deduced."""
    if cpp.call_depth >= LIMITS.call_depth:
        raise too_large(
            f"Function calls are nested more than {LIMITS.call_depth} deep here. Use a loop instead."
        )
    outer, given = cpp.aliases, zip(names, split_list(template, "<>()"), strict=False)
    cpp.aliases, cpp.call_depth = outer | dict.fromkeys(names, "auto") | dict(given), cpp.call_depth + 1
    try:
        with cpp.scoped(scope), cpp.budget.repeating():
            yield
    finally:
        cpp.aliases, cpp.call_depth = outer, cpp.call_depth - 1


def _initialize(cpp: Interpreter, initializer: Syntax) -> None:
    name, given = initializer.children[0].text, cpp.arguments(initializer.children[-1])
    if (place := cpp.scope.get(f"this->{name}")) is None:
        raise not_understood(
            f"The workbench does not recognize the member initializer `{initializer.excerpt}`. Assign the "
            "member in the constructor's body instead."
        )
    is_made = cpp.dialect.is_type(cpp.spelled(place.type)[0]) or len(given) != 1
    place.put(cpp.dialect.constructed(place.type, given) if is_made else copied(given[0]))
    cpp.dialect.christen(place.value, name)


def define_class(cpp: Interpreter, node: Syntax) -> None:
    """One with a base may inherit anything, so it is left unknown."""
    template, node = untemplated(node)
    if {"name", "body"} <= node.fields.keys() and all(x.kind != "base_class_clause" for x in node.children):
        cpp.scope[node["name"].text] = Place([Class(node, cpp.scope, template)])


def instance(cpp: Interpreter, made: Class, arguments: Sequence[Any], template: str) -> Record:
    """A copy, or an object that its constructor makes. With none, the arguments are its first fields."""
    if len(arguments) == 1 and isinstance(arguments[0], Record) and arguments[0].definition is made:
        return replace(arguments[0], fields=copied(arguments[0].fields))
    record = Record(name := made.syntax["name"].text, {}, made)
    with _entered(cpp, made.scope, made.template, template):
        _declare_members(cpp, record, made)
        if name in made.methods:
            call(cpp, members(cpp, record, made)[f"{name}::{name}"].value, arguments, "")
        elif len(arguments) > len(record.fields):
            raise not_understood(
                f"{name} is given more initializers than it has members. Check the arguments."
            )
        for key, value in () if name in made.methods else zip(record.fields, arguments, strict=False):
            record.fields[key] = cpp.dialect.converted(value, made.field_types[key])
    return record


def _declare_members(cpp: Interpreter, record: Record, made: Class) -> None:
    made.methods = {}
    for each in made.syntax["body"].children:
        definition = untemplated(each)[1]
        if definition.kind == "function_definition" and not definition.is_broken:
            if "body" in definition.fields and definition["declarator"].kind != "operator_cast":
                name = _function_declarator(definition)["declarator"].text
                if name.startswith("~") and definition["body"].children:
                    raise unreadable_syntax(definition["declarator"])
                made.methods.setdefault(name, []).append(closure(made.scope, each))
        elif definition.kind == "declaration" or re.match(r"(?!const\b)[^=({]*&", each.text):
            raise unreadable_syntax(each)  # a constructor that is defined elsewhere, or a reference
        elif each.kind not in _INERT_MEMBERS and not _is_prototype(definition):
            cpp.in_turn(parse(each.text, each.line))
    for name, place in cpp.scope.maps[0].items():
        record.fields[name], made.field_types[name] = place.value, place.type


def _is_prototype(declaration: Syntax) -> bool:
    return (
        "declarator" in declaration.fields and _function_declarator(declaration).kind == "function_declarator"
    )


def members(cpp: Interpreter, record: Record, made: Class) -> Scope:
    """The scope of an object's methods."""
    cpp.spend(len(record.fields) + len(made.methods))
    scope = made.scope.new_child({"this": Place([record])})
    for name in record.fields:
        scope[name] = scope[f"this->{name}"] = member(record, name)
    for name, overloads in made.methods.items():
        key = f"{name}::{name}" if name == record.kind else name
        scope[key] = Place([Function([replace(each, scope=scope) for each in overloads])])
    return scope
