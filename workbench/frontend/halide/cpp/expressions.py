"""C++ expressions on Halide's values."""

from __future__ import annotations

import re
from contextlib import nullcontext
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr
from workbench.frontend.cpp.names import predefined
from workbench.frontend.cpp.syntax import Syntax
from workbench.frontend.cpp.values import Braces, Closure, Enumerator, OfFusion, Place
from workbench.frontend.halide import arithmetic, defining, library, operands
from workbench.frontend.halide.cpp.types import NoExpr, TypedFloat, Typing, typed
from workbench.frontend.halide.language import Datum, Element, Func, Image, RDom, Var, dimension_letter
from workbench.frontend.halide.library import buffers, expressions, targets
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import flat, is_symbolic
from workbench.frontend.interp.values import Unknown, first_unknown, not_understood

_ENUMERATOR = re.compile(r"(?:\w+::)*?([A-Z]\w*)::(?:\w+::)?([A-Za-z]\w*)")
_WORDS = {"and": "&&", "or": "||", "not": "!"}
_LIMITS = {"RAND_MAX": 2**31 - 1, "INT_MAX": 2**31 - 1, "INT_MIN": -(2**31), "FLT_MAX": 3.4028234663852886e38}
_OF_CONTAINERS = ("at", "front", "back")
_SUFFIXES = {"u": DType.UINT32, "l": DType.INT64, "ll": DType.INT64, "ul": DType.UINT64, "ull": DType.UINT64}


def is_mutable(value: Any) -> bool:
    """Whether a call that is given it could change a pipeline."""
    if isinstance(value, list | tuple):
        return any(map(is_mutable, value))
    is_data = isinstance(value, Closure | Element) or getattr(value, "is_buffer", False)
    return isinstance(value, OfFusion) and not is_data


class Expressions(Typing):
    def __init__(self, m: Model) -> None:
        super().__init__(m)
        self.is_fragment = False  # so that a name which is called, but not defined, is a Func or an input
        self.data_touched = 0
        self.externs: set[str] = set()

    def evaluate(self, node: Syntax) -> Any:
        match node.kind:
            case "string_literal":
                return node.text.strip('"')
            case "number_literal":
                return _number(super().evaluate(node), node.text.lower())
            case "unary_expression":
                return self._unary(node["operator"].kind, self.evaluate(node["argument"]))
            case "assignment_expression":
                return self._assign(node)
            case "sizeof_expression" if dtype := self.dtype(node.children[0].text.strip("()")):
                return dtype.itemsize
            case "new_expression":
                return Unknown(buffers.POINTER)
        return super().evaluate(node)

    def lookup(self, name: str) -> Any:
        if (place := self.scope.get(name)) and isinstance(items := place.value, list):
            kind = self.spelled(place.type)[1]
            if kind in ("Expr", "Func", "Var"):  # as push_back and resize make them
                self.spend(len(items) // 8)
                items[:] = [
                    x if isinstance(x, Expr | Func) else self.converted(Braces() if x is None else x, kind)
                    for x in items
                ]
        return super().lookup(name)

    def type_value(self, dtype: DType) -> Any:
        return dtype

    def predefined(self, name: str) -> Any:
        name = self.spelled(name)[0]
        if name in self.m.undeclared:
            return self.m.undeclared[name]
        if re.fullmatch(r"_\d?", name):
            return Var(name)
        if name in _LIMITS:
            return _LIMITS[name]
        if name in ("target", "auto_schedule"):
            return library.call_function(
                self.m, "get_target" if name == "target" else "using_autoscheduler", []
            )
        if found := _ENUMERATOR.fullmatch(name):
            return Enumerator(found[1], found[2])
        known = predefined(name)
        if isinstance(known, float):
            return typed(known, DType.FLOAT64)
        return known.derived(name=known.name) if isinstance(known, Unknown) else Unknown(f"{name} is not set")

    def truth(self, value: Any) -> bool | Unknown:
        if isinstance(value, Const):
            return bool(value.value)
        return (
            Unknown("it depends on a size that is not known") if is_symbolic(value) else super().truth(value)
        )

    def _unary(self, symbol: str, value: Any) -> Any:
        symbol = _WORDS.get(symbol, symbol)
        if is_symbolic(value) and not (symbol == "!" and operands.is_host_number(value)):
            return arithmetic.unary(symbol, operands.expression(self.m, value))
        if symbol == "!":
            return holds if isinstance(holds := self.truth(value), Unknown) else not holds
        if symbol == "-" and isinstance(value, int | float):
            return typed(-value, value.dtype) if hasattr(value, "dtype") else -value
        return (
            self.operate("-", 0, value)
            if symbol == "-"
            else self.operate("^", value, -1)
            if symbol == "~"
            else value
        )

    def combined(self, node: Syntax, symbol: str, left: Any) -> Any:
        symbol = _WORDS.get(symbol, symbol)
        if symbol not in ("&&", "||"):
            return super().combined(node, symbol, left)
        if is_symbolic(left):
            return self.operate(symbol, left, self.evaluate(node["right"]))
        holds, decisive = self.truth(left), symbol == "||"
        if holds is decisive and not self.mentions_expression(node["right"]):
            return holds
        with self.maybe_run(holds) if isinstance(holds, Unknown) else nullcontext():
            right = self.evaluate(node["right"])
        if is_symbolic(right) and not isinstance(holds, Unknown):
            return self.operate(symbol, holds, right)
        other = self.truth(right)
        return decisive if decisive in (holds, other) else first_unknown([holds, other]) or other

    def mentions_expression(self, node: Syntax) -> bool:
        words = (word for word in re.findall(r"\b\w+\b(?!\s*\.\w+\()", node.text) if word in self.scope)
        return any(is_symbolic(self.scope[word].value) for word in words)

    def operate(self, symbol: str, left: Any, right: Any) -> Any:
        sides = [left, right]
        if type(left) is str and type(right) is str and symbol == "+":
            return (left + right)[:200]
        if library.makes_expression(symbol, left, right):
            return expressions.operate(self.m, symbol, left, right)
        if unknown := first_unknown(sides):
            return unknown.derived()
        result = super().operate(symbol, left, right)
        is_double = any(isinstance(side, TypedFloat) for side in sides) and type(result) is float
        return typed(result, DType.FLOAT64) if is_double else result

    def _assign(self, node: Syntax) -> Any:
        target, symbol = node["left"], node["operator"].kind[:-1]
        if self._is_element(target):
            return self._define(self.evaluate(target), symbol, node)
        place = self.place(target) if symbol and symbol in "+-*/" and target.kind == "identifier" else None
        if place and isinstance(place.value, Expr) and not self.dtype(place.type):
            change = arithmetic.cast(
                operands.expression(self.m, self.evaluate(node["right"])), place.value.dtype
            )
            self.store(place, arithmetic.binary(symbol, place.value, change), target)
            return place.value
        return super().evaluate(node)

    def _is_element(self, target: Syntax) -> bool:
        if target.kind == "identifier":
            return target.text in self.scope and isinstance(self.scope[target.text].value, Element)
        if target.kind != "call_expression" or target["function"].text.startswith("std::"):
            return False
        callee = target["function"]
        if (
            callee.kind == "identifier"
            and callee.text not in self.scope
            and callee.text not in self.m.undeclared
        ):
            if not self.is_fragment:
                raise not_understood(f"The text does not declare {callee.text}. Declare it as a Func.")
            self.m.undeclared[callee.text] = self.m.func(callee.text, is_named=True)
        return callee.kind != "field_expression" or callee["field"].text not in _OF_CONTAINERS

    def _define(self, left: Any, symbol: str, node: Syntax) -> Any:
        if isinstance(left, Element):
            defining.left_side(self.m, left)
            return defining.assign(self.m, left, self.evaluate(node["right"]), symbol)
        if not isinstance(left, Datum) and any(map(is_symbolic, flat([self.evaluate(node["right"])]))):
            raise operands.unfit(left, "a Func")
        self.passed_over = buffers.ON_DATA
        return Unknown("it depends on the data")

    def store(self, place: Place, value: Any, target: Syntax) -> None:
        if not place.type and (isinstance(place.value, Expr | NoExpr) or isinstance(value, Element)):
            value = self.converted(value, "Expr")
        if is_mutable(value) or is_mutable(place.value):
            self.m.change()
        super().store(place, value, target)

    def christen(self, value: Any, variable: str) -> None:
        if isinstance(value, list):
            for at, item in enumerate(value):
                self.m.christen(item, f"{variable}_{at}")
        self.m.christen(value, variable)

    def field(self, owner: Any, name: str) -> Place:
        if isinstance(owner, RDom) and name in "xyzw":
            return Place(
                [expressions.rvar(self.m, owner, [dimension_letter(d) for d in range(4)].index(name))]
            )
        if isinstance(owner, targets.Target):
            return Place([targets.field_of(name)])
        if isinstance(owner, list) and len(owner) == 2 and name in ("min", "extent"):
            return Place(owner, int(name == "extent"))
        return Place([owner.derived()]) if isinstance(owner, Unknown) else super().field(owner, name)

    def item(self, owner: Any, key: Any) -> Place:
        if isinstance(owner, RDom):
            return Place([expressions.rvar(self.m, owner, operands.integer(key, "a dimension"))])
        if isinstance(owner, Element | Image) and key == 0:
            return Place([owner])
        if isinstance(owner, Element):
            raise operands.tuples()
        if isinstance(owner, Unknown):
            self.data_touched += 1
            return Place([owner.derived()])
        return super().item(owner, key)


def _number(value: Any, spelling: str) -> Any:
    if isinstance(value, float):
        return value if spelling.endswith("f") else typed(value, DType.FLOAT64)
    dtype = _SUFFIXES.get(spelling[len(spelling.rstrip("ul")) :])
    if not dtype and spelling.startswith("0") and not arithmetic.fits(value, DType.INT32):
        dtype = DType.UINT32  # as C++ types a hexadecimal literal such as 0x80000000
    return typed(value, dtype) if dtype and arithmetic.fits(value, dtype) else value
