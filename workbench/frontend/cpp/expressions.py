"""Evaluates expressions."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from workbench.diagnostics import Error, Kind, plural
from workbench.frontend.cpp import arithmetic, assertions
from workbench.frontend.cpp.calls import call_function, call_method
from workbench.frontend.cpp.context import Context
from workbench.frontend.cpp.names import canonical, predefined
from workbench.frontend.cpp.syntax import Syntax, unreadable_syntax
from workbench.frontend.cpp.typed import constructed, converted, is_builtin
from workbench.frontend.cpp.values import (
    Array,
    Braces,
    Closure,
    Cursor,
    FreeScalar,
    Place,
    Record,
    Scope,
    copied,
    item,
    of_fusion,
)
from workbench.frontend.interp.values import Unknown, not_understood
from workbench.frontend.nvfuser.views import IN_PLACE
from workbench.frontend.recording import Recording
from workbench.ir.python_syntax import TensorRef

_CASTS = ("static_cast", "const_cast", "reinterpret_cast")
_COPIED = (int, float, list, dict, Record, TensorRef, type(None))  # a write through a pointer is lost
_HAS_EFFECT = re.compile(r"[\w>\])]\s*[(\[]|=|\+\+|--")
_LITERALS = {"true": True, "false": False, "null": None, "nullptr": None}


class Evaluator(Context):
    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self.scope: Scope = ChainMap()

    # A dialect other than nvFuser's overrides these, and any of the public methods below.

    def predefined(self, name: str) -> Any:
        return predefined(name)

    def operate(self, symbol: str, left: Any, right: Any) -> Any:
        return arithmetic.binary(symbol, left, right)

    def truth(self, value: Any) -> bool | Unknown:
        return arithmetic.truth(value)

    def converted(self, value: Any, type_: str) -> Any:
        return converted(self, value, type_)

    def constructed(self, type_: str, arguments: Sequence[Any]) -> Any:
        return constructed(self, type_, arguments)

    def call_function(self, name: str, arguments: Sequence[Any], template: str) -> Any:
        return call_function(self, name, arguments, template)

    def call_method(self, name: str, arguments: Sequence[Any], template: str) -> Any:
        return call_method(self, name, arguments, template)

    def call_value(self, callee: Any, node: Syntax, template: str) -> Any:
        """A call of what a variable or an expression holds."""
        if not isinstance(callee, Closure):
            raise unreadable_syntax(node)
        return self.invoke(callee, [self.place(child) for child in node["arguments"].children])

    def is_callable(self, value: Any) -> bool:
        return isinstance(value, Closure)

    def field(self, owner: Any, name: str) -> Place:
        return _field(owner, name)

    def item(self, owner: Any, key: Any) -> Place:
        return item(owner, key)

    def evaluate(self, node: Syntax) -> Any:
        self.spend()
        match node.kind:
            case "identifier" | "qualified_identifier" | "type_identifier":
                return self.lookup(node.text)
            case "call_expression":
                return self._call(node)
            case "number_literal":
                return arithmetic.number(node.text)
            case "true" | "false" | "null" | "nullptr":
                return _LITERALS[node.kind]
            case "string_literal" | "concatenated_string" | "raw_string_literal" | "char_literal":
                return node.text
            case "initializer_list":
                return self._braces(node)
            case "parenthesized_expression" | "comma_expression":
                return [self.evaluate(child) for child in node.children][-1]
            case "unary_expression":
                return arithmetic.unary(node["operator"].kind, self.evaluate(node["argument"]))
            case "binary_expression":
                return self.combined(node, node["operator"].kind, self.evaluate(node["left"]))
            case "conditional_expression":
                return self._conditional(node)
            case "pointer_expression" | "subscript_expression" | "field_expression":
                return self.place(node).value
            case "assignment_expression" | "update_expression":
                return self._assignment(node)
            case "cast_expression" | "compound_literal_expression":
                return self.converted(self.evaluate(node["value"]), node["type"].text)
            case "new_expression":
                given = self.arguments(node["arguments"]) if "arguments" in node.fields else []
                return self.call_function("IrBuilder::create", given, node["type"].text)
            case "lambda_expression":
                return self._lambda(node)
            case "sizeof_expression":
                return _size_of(node.children[0].text.strip("()"))
        raise unreadable_syntax(node)

    def arguments(self, listed: Syntax) -> list[Any]:
        return [self.evaluate(child) for child in listed.children]

    def lookup(self, name: str) -> Any:
        if place := self.scope.get(name):
            return place.value
        given = self.given(name)
        return self.predefined(canonical(name)[0]) if given is None else given

    def place(self, node: Syntax) -> Place:
        """Where the value of an expression is kept; a temporary, unless it can be assigned to."""
        match node.kind:
            case "identifier" | "type_identifier" if node.text in self.scope:
                return self.scope[node.text]
            case "parenthesized_expression" if len(node.children) == 1:
                return self.place(node.children[0])
            case "subscript_expression" if len(node["indices"].children) == 1:
                return self.item(self.evaluate(node["argument"]), self.evaluate(node["indices"].children[0]))
            case "field_expression":
                return self.field(self.evaluate(node["argument"]), node["field"].text)
            case "pointer_expression":
                target = self.place(node["argument"])
                if node["operator"].kind == "&" and isinstance(target.value, _COPIED):
                    raise not_understood(
                        f"The reader does not follow the pointer {node.excerpt}. Use a reference."
                    )
                is_cursor = isinstance(target.value, Cursor) and node["operator"].kind == "*"
                return item(target.value.items, target.value.index) if is_cursor else target
            case "call_expression":
                result = self._call_or_place(node)
                return result if isinstance(result, Place) else Place([result])
            case "subscript_expression":
                raise unreadable_syntax(node)
        return Place([self.evaluate(node)])

    def christen(self, value: Any, variable: str) -> None:
        """A tensor or a scalar input is named after the first variable that holds it."""
        if isinstance(value, TensorRef):
            self.recording.name(value.id, variable)
        elif isinstance(value, FreeScalar):
            value.name = value.name or variable

    def _braces(self, node: Syntax) -> Any:
        if node.children and all(child.kind == "initializer_pair" for child in node.children):
            return Record("", {p["designator"].text[1:]: self.evaluate(p["value"]) for p in node.children})
        return Braces(self.arguments(node))

    def combined(self, node: Syntax, symbol: str, left: Any) -> Any:
        """A binary expression whose left side has been evaluated."""
        if symbol not in ("&&", "||", "and", "or"):
            if symbol == "<<" and isinstance(left, Unknown):
                self.passed_over = "It only prints."
            return self.operate(symbol, left, self.evaluate(node["right"]))
        decisive, holds = symbol in ("||", "or"), self.truth(left)
        if not isinstance(holds, Unknown):
            return holds if holds is decisive else self.truth(self.evaluate(node["right"]))
        with self.maybe_run(holds):
            return decisive if self.truth(self.evaluate(node["right"])) is decisive else holds

    def _conditional(self, node: Syntax) -> Any:
        holds = self.truth(self.evaluate(node["condition"]))
        if not isinstance(holds, Unknown):
            taken, other = (node["consequence"], node["alternative"])[:: 1 if holds else -1]
            value = self.evaluate(taken)
            return float(value) if isinstance(value, int) and self._is_float(other) else value
        with self.maybe_run(holds):
            sides = [self.evaluate(node["consequence"]), self.evaluate(node["alternative"])]
        return holds.derived(of_fusion(sides))

    def _is_float(self, untaken: Syntax) -> bool:
        """The branch that is not taken still has a say in the type of `?:`."""
        if not _HAS_EFFECT.search(untaken.text):
            with suppress(Error):
                return isinstance(self.evaluate(untaken), float)
        return False

    def _assignment(self, node: Syntax) -> Any:
        symbol, is_update = node["operator"].kind, node.kind == "update_expression"
        target = node["argument" if is_update else "left"]
        value = 1 if is_update else self.evaluate(node["right"])
        if target.kind == "identifier" and target.text not in self.scope:
            self.scope.maps[-1][target.text] = Place([self.lookup(target.text) if symbol != "=" else None])
        place = self.place(target)
        before = place.value
        if symbol != "=":
            value = self.operate(symbol[:-1], before, value)
        elif target.kind == "call_expression" and target["function"].text == "std::tie":
            return self._unpack(target["arguments"].children, value)
        self.store(place, value, target)
        is_postfix = is_update and node["operator"].span.start > target.span.start
        return before if is_postfix else place.value

    def _unpack(self, targets: Sequence[Syntax], value: Any) -> None:
        for target, part in zip(targets, parts(value, len(targets)), strict=True):
            self.store(self.place(target), part, target)

    def store(self, place: Place, value: Any, target: Syntax) -> None:
        if self.unknown_condition:
            value = (
                Array()
                if isinstance(value, Array)
                else self.unknown_condition.derived(of_fusion([value, place.value]))
            )
        place.put(self.converted(value, place.type))
        if target.kind == "identifier":
            self.christen(place.value, target.text)

    def _lambda(self, node: Syntax) -> Closure:
        captures = node["captures"].text
        named = set(re.findall(r"[\[,]\s*(\w+)\s*(?=[,\]])", captures))
        if re.search(r"\w\s*=", captures):
            raise unreadable_syntax(node["captures"])
        if re.match(r"\[\s*=", captures):
            named = set(self.scope) - set(re.findall(r"&\s*(\w+)", captures))
        self.spend(len(named))
        copies = {
            n: Place([copied(self.scope[n].value)], 0, self.scope[n].type) for n in named if n in self.scope
        }
        declarator = node.fields.get("declarator")
        parameters = declarator["parameters"].children if declarator else []
        trailing = [
            c for c in (declarator.children if declarator else []) if c.kind == "trailing_return_type"
        ]
        returns = trailing[0].children[0].text if trailing else ""
        return Closure(parameters, node["body"], self.scope.new_child(copies), returns)

    def _call(self, node: Syntax) -> Any:
        result = self._call_or_place(node)
        return result.value if isinstance(result, Place) else result

    def _call_or_place(self, node: Syntax) -> Any:
        callee, listed = node["function"], node["arguments"]
        if callee.kind == "field_expression":
            name, template = canonical(callee["field"].text.removeprefix("template "))
            owner = self.evaluate(callee["argument"])
            if isinstance(owner, Array) and name in IN_PLACE:
                return self._view_in_place(callee["argument"], owner, name, self.arguments(listed))
            return self.call_method(name, [owner, *self.arguments(listed)], template)
        is_named = callee.kind.endswith(("identifier", "template_function", "primitive_type"))
        name, template = canonical(callee.text) if is_named else ("", "")
        if assertions.is_assertion(name):
            return assertions.record(self, name, listed.children, node.excerpt, self._attempt)
        target = (
            self.evaluate(callee) if not is_named else self.scope[name].value if name in self.scope else None
        )
        if self.is_callable(target) or not is_named:
            return self.call_value(target, node, template)
        if name == "std::swap" and len(listed.children) == 2:
            return self._swap(*listed.children)
        if name in _CASTS and len(listed.children) == 1:
            return self.converted(self.evaluate(listed.children[0]), template)
        if is_builtin(name):
            return self.constructed(callee.text, self.arguments(listed))
        return self.call_function(name, self.arguments(listed), template)

    def _view_in_place(self, target: Syntax, array: Array, name: str, arguments: Sequence[Any]) -> Any:
        """`t0.transpose_(0, 1)` is read as `t0 = t0.transpose(0, 1)`."""
        view = self.call_method(name.removesuffix("_"), [array, *arguments], "")
        if target.kind == "identifier":
            self.store(self.place(target), view, target)
            self.inputs.change_in_place(array, view)
        return view

    def _swap(self, first: Syntax, second: Syntax) -> None:
        a, b = self.place(first), self.place(second)
        values = a.value, b.value
        self.store(a, values[1], first)
        self.store(b, values[0], second)

    def _attempt(self, node: Syntax) -> Any:
        """The value of an assertion's argument. One that the reader cannot follow stops nothing."""
        try:
            return self.evaluate(node)
        except Error as error:
            if error.diagnostic.kind != Kind.NOT_UNDERSTOOD or error is self.unread:
                raise
            return Unknown(error.diagnostic.message, wanted=error.diagnostic.wanted)


def parts(value: Any, count: int) -> list[Any]:
    """What a structured binding takes apart."""
    if isinstance(value, Unknown | Array):
        return [item(value, 0).value] * count
    listed = list(value.fields.values()) if isinstance(value, Record) else value
    if not isinstance(listed, list) or len(listed) != count:
        raise not_understood(f"This value does not come apart into {plural(count, 'name')}.")
    return listed


def _field(owner: Any, name: str) -> Place:
    if isinstance(owner, Record) and name in owner.fields:
        return Place(owner.fields, name)
    if isinstance(owner, list) and len(owner) == 2 and name in ("first", "second"):
        return Place(owner, int(name == "second"))
    if isinstance(owner, Cursor):
        return _field(item(owner.items, owner.index).value, name)
    if isinstance(owner, Array | Unknown):
        return item(owner, 0)
    return Place([Unknown(f"the reader does not know the field {name}", of_fusion(owner))])


def _size_of(type_: str) -> Any:
    sizes = {"bool": 1, "half": 2, "__half": 2, "at::Half": 2, "float": 4, "int": 4, "int32_t": 4}
    return {**sizes, "double": 8, "int64_t": 8}.get(type_, Unknown(f"the size of {type_} is not known"))
