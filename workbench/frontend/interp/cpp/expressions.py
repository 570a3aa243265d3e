"""Evaluates expressions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

from workbench.diagnostics import Error
from workbench.frontend.interp.cpp import arithmetic, assertions, functions
from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.source.syntax import Syntax, unreadable_syntax
from workbench.frontend.interp.cpp.values import Braces, Cursor, Data, Place, Record, item, of_fusion, parts
from workbench.frontend.interp.values import Unknown, first_unknown, not_understood
from workbench.ir.python_syntax import TensorRef

_CASTS = ("static_cast", "const_cast", "reinterpret_cast")
_COPIED = (int, float, list, dict, Record, TensorRef, type(None))  # a write through a pointer is lost
_HAS_EFFECT = re.compile(r"[\w>\])]\s*[(\[]|=|\+\+|--")
_LITERALS = {"true": True, "false": False, "null": None, "nullptr": None}
_WORDS = {"and": "&&", "or": "||", "not": "!"}


def evaluate(cpp: Interpreter, node: Syntax) -> Any:
    match node.kind:
        case "identifier" | "qualified_identifier" | "type_identifier" | "this":
            return cpp.lookup(node.text)
        case "call_expression" | "pointer_expression" | "subscript_expression" | "field_expression":
            return place(cpp, node).value
        case "number_literal":
            return cpp.dialect.number(*arithmetic.literal(node.text))
        case "true" | "false" | "null" | "nullptr":
            return _LITERALS[node.kind]
        case "string_literal" | "concatenated_string" | "raw_string_literal" | "char_literal":
            return node.text.strip('"')
        case "initializer_list":
            return _braces(cpp, node)
        case "parenthesized_expression" | "comma_expression":
            return cpp.arguments(node)[-1]
        case "unary_expression":
            return cpp.dialect.unary(_symbol(node), cpp.evaluate(node["argument"]))
        case "binary_expression":
            return _binary(cpp, _symbol(node), cpp.evaluate(node["left"]), node["right"])
        case "conditional_expression":
            return _conditional(cpp, node)
        case "assignment_expression":
            return cpp.dialect.assign(node)
        case "update_expression":
            return assign(cpp, node)
        case "cast_expression" | "compound_literal_expression":
            return cpp.dialect.converted(cpp.evaluate(node["value"]), node["type"].text)
        case "new_expression":
            given = cpp.arguments(node["arguments"]) if "arguments" in node.fields else []
            return cpp.dialect.new(node["type"].text, given)
        case "lambda_expression":
            return functions.lambda_(cpp, node)
        case "sizeof_expression":
            dtype = cpp.dtype(type_ := node.children[0].text.strip("()"))
            return dtype.itemsize if dtype else Unknown(f"the size of {type_} is not known")
    raise unreadable_syntax(node)


def place(cpp: Interpreter, node: Syntax) -> Place:
    match node.kind:
        case "identifier" | "type_identifier" | "this" if node.text in cpp.scope:
            return cpp.scope[node.text]
        case "parenthesized_expression" if len(node.children) == 1:
            return place(cpp, node.children[0])
        case "subscript_expression" if len(indices := node["indices"].children) == 1:
            return cpp.dialect.item(cpp.evaluate(node["argument"]), cpp.evaluate(indices[0]))
        case "subscript_expression":
            raise unreadable_syntax(node)
        case "field_expression" if node["argument"].kind == "this":
            return cpp.scope.get(f"this->{node['field'].text}") or Place([cpp.lookup(node["field"].text)])
        case "field_expression":
            return cpp.dialect.member(cpp.evaluate(node["argument"]), node["field"].text)
        case "pointer_expression":
            target = place(cpp, node["argument"])
            if node["operator"].kind == "&" and isinstance(target.value, _COPIED):
                raise not_understood(
                    f"The workbench cannot track the pointer {node.excerpt}. Use a reference instead."
                )
            if isinstance(target.value, Cursor) and node["operator"].kind == "*":
                return item(target.value.items, target.value.index)
            return cpp.dialect.pointed(node["operator"].kind, target)
        case "call_expression":
            result = _call(cpp, node)
            return result if isinstance(result, Place) else Place([result])
    return Place([cpp.evaluate(node)])


def _symbol(node: Syntax) -> str:
    return _WORDS.get(node["operator"].kind, node["operator"].kind)


def _braces(cpp: Interpreter, node: Syntax) -> Any:
    if node.children and all(child.kind == "initializer_pair" for child in node.children):
        return Record("", {p["designator"].text[1:]: cpp.evaluate(p["value"]) for p in node.children})
    return Braces(cpp.arguments(node))


def _binary(cpp: Interpreter, symbol: str, left: Any, right: Syntax) -> Any:
    dialect = cpp.dialect
    if symbol == "<<" and isinstance(left, Unknown):
        cpp.passed_over = "It only prints."
    if symbol not in ("&&", "||") or dialect.overloads_logic(left):
        return dialect.operate(symbol, left, cpp.evaluate(right))
    holds, decisive = dialect.truth(left), symbol == "||"
    mentioned = map(cpp.held, re.findall(r"\b\w+\b(?!\s*\.\w+\()", right.text))
    if holds is decisive and not any(map(dialect.overloads_logic, mentioned)):
        return holds
    with cpp.maybe_run(holds) if isinstance(holds, Unknown) else nullcontext():
        value = cpp.evaluate(right)
    if dialect.overloads_logic(value) and not isinstance(holds, Unknown):
        return dialect.operate(symbol, holds, value)
    other = dialect.truth(value)
    return decisive if decisive in (holds, other) else first_unknown([holds, other]) or other


def _conditional(cpp: Interpreter, node: Syntax) -> Any:
    holds = cpp.dialect.truth(cpp.evaluate(node["condition"]))
    if not isinstance(holds, Unknown):
        taken, other = (node["consequence"], node["alternative"])[:: 1 if holds else -1]
        value = cpp.evaluate(taken)
        return float(value) if isinstance(value, int) and _is_float(cpp, other) else value
    with cpp.maybe_run(holds):
        sides = [cpp.evaluate(node["consequence"]), cpp.evaluate(node["alternative"])]
    return holds.derived(of_fusion(sides))


def _is_float(cpp: Interpreter, untaken: Syntax) -> bool:
    """The branch that is not taken still has a say in the type of `?:`."""
    if not _HAS_EFFECT.search(untaken.text):
        with suppress(Error):
            return isinstance(cpp.evaluate(untaken), float)
    return False


def assign(cpp: Interpreter, node: Syntax) -> Any:
    """An assignment, an increment or a decrement."""
    symbol, is_update = node["operator"].kind, node.kind == "update_expression"
    target = node["argument" if is_update else "left"]
    value = 1 if is_update else cpp.evaluate(node["right"])
    if target.kind == "call_expression" and target["function"].text == "std::tie":
        targets = target["arguments"].children
        return _store_each(cpp, targets, parts(value, len(targets)))
    if target.kind == "identifier" and target.text not in cpp.scope:
        cpp.scope.maps[-1][target.text] = Place([cpp.lookup(target.text) if symbol != "=" else None])
    held = place(cpp, target)
    before = held.value
    cpp.dialect.store(
        held, value if symbol == "=" else cpp.dialect.operate(symbol[:-1], before, value), target
    )
    is_postfix = is_update and node["operator"].span.start > target.span.start
    return before if is_postfix else held.value


def _store_each(cpp: Interpreter, targets: Sequence[Syntax], values: Sequence[Any]) -> None:
    for target, value in zip(targets, values, strict=True):
        cpp.dialect.store(place(cpp, target), value, target)


def store(cpp: Interpreter, held: Place, value: Any, target: Syntax) -> None:
    if why := cpp.unknown_condition:
        value = type(value)() if isinstance(value, Data) else why.derived(of_fusion([value, held.value]))
    held.put(cpp.dialect.converted(value, held.type))
    if target.kind == "identifier":
        cpp.dialect.christen(held.value, target.text)


def _call(cpp: Interpreter, node: Syntax) -> Any:
    """The result, or the place that holds it."""
    dialect, callee, listed = cpp.dialect, node["function"], node["arguments"]
    if callee.kind == "field_expression":
        name, template = cpp.spelled(callee["field"].text.removeprefix("template "))
        if callee["argument"].kind != "this":
            return _call_method(cpp, cpp.evaluate(callee["argument"]), name, node, template)
    elif callee.kind.endswith(("identifier", "template_function", "primitive_type")):
        name, template = cpp.spelled(callee.text)
    else:
        return dialect.call_value(cpp.evaluate(callee), node, "")
    if assertions.is_assertion(name):
        return assertions.record(cpp, name, node)
    if dialect.is_callable(target := cpp.held(name)):
        return dialect.call_value(target, node, template)
    if name == "std::swap" and len(listed.children) == 2:
        places = [place(cpp, child) for child in listed.children]
        for held, value, child in zip(places, [x.value for x in places[::-1]], listed.children, strict=True):
            dialect.store(held, value, child)
        return None
    if name in _CASTS and len(listed.children) == 1:
        return dialect.converted(cpp.evaluate(listed.children[0]), template)
    if dialect.is_type(name):
        return dialect.constructed(f"{name}<{template}>", cpp.arguments(listed))
    return dialect.call_function(name, cpp.arguments(listed), template)


def _call_method(cpp: Interpreter, owner: Any, name: str, node: Syntax, template: str) -> Any:
    if isinstance(owner, Record) and owner.definition:
        found = functions.members(cpp, owner, owner.definition).maps[0].get(name)
        if found and cpp.dialect.is_callable(found.value):
            return cpp.dialect.call_value(found.value, node, template)
    result = cpp.dialect.call_method(name, [owner, *cpp.arguments(node["arguments"])], template)
    target = node["function"]["argument"]
    if isinstance(owner, Data) and name.endswith("_") and target.kind == "identifier":
        cpp.dialect.store(place(cpp, target), result, target)  # `x.t_()` changes x
    return result
