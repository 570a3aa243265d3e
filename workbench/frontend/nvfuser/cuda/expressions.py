"""Translates a kernel's expressions. `Scope` has its names, and the statements that are made so far."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate, fold_all
from workbench.arith.expr import FALSE, TRUE, ZERO, Const, Expr, all_of, as_int, call, cast, find
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.cpp.source.syntax import Syntax
from workbench.frontend.nvfuser.cuda.functions import CONSTANTS, scalar_function, select
from workbench.frontend.nvfuser.cuda.values import (
    INDEX,
    Arena,
    Pointer,
    Unknown,
    Value,
    element_type,
    not_modelled,
    promoted,
)
from workbench.ir.tensor import Memory
from workbench.ir_text.spellings import OPERATORS
from workbench.lower import thread_ir as tir
from workbench.lower.kernel_ir import Buffer, Cell, Launch
from workbench.ops.formulas import FORMULAS

_INTEGER = re.compile(r"(-?(?:0[xX][\da-fA-F]{1,16}|0|[1-9]\d{0,19}))([uUlL]*)")
_LITERAL_TYPES = (DType.INT32, DType.UINT32, DType.INT64, DType.UINT64)  # the first that holds it
_FLOAT = re.compile(r"(-?(?=\d*[.eE])(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)([fF]?)")


@dataclass(frozen=True, slots=True)
class Invocation:
    """A call, as `namespace::name<template>(arguments)` or `receiver.name(...)`."""

    node: Syntax
    name: str
    template: tuple[Syntax, ...]
    arguments: tuple[Syntax, ...]
    receiver: Syntax | None = None
    namespace: str = ""

    @staticmethod
    def of(node: Syntax) -> Invocation:
        callee, receiver, namespace = node["function"], None, ""
        if callee.kind == "field_expression":
            callee, receiver = callee["field"], callee["argument"]
        if callee.kind == "dependent_name":
            [callee] = callee.children
        while callee.kind == "qualified_identifier":
            callee, namespace = callee["name"], callee["scope"].text if "scope" in callee.fields else ""
        template = callee["arguments"].children if callee.kind.startswith("template_") else []
        name = callee["name"].text if callee.kind.startswith("template_") else callee.text
        return Invocation(node, name, tuple(template), tuple(node["arguments"].children), receiver, namespace)

    @property
    def unknown(self) -> Exception:
        return not_modelled(self.node, f"The helper `{self.name}`")


class Scope:
    def __init__(self, launch: Launch) -> None:
        def point(values: Iterable[Expr]) -> Value:
            return {axis: cast(x, DType.UINT32) for axis, x in zip("xyz", values, strict=True)}

        self.launch, self.body = launch, list[tir.Statement]()
        self.names = ChainMap[str, Value](dict(CONSTANTS))
        self.names.update(threadIdx=point(launch.thread_vars), blockDim=point(map(Const, launch.block)))
        self.names.update(blockIdx=point(launch.block_vars), gridDim=point(map(Const, launch.grid)))
        self._places = {cast(x, DType.UINT32): x for x in (*launch.thread_vars, *launch.block_vars)}
        self._numbers, self._offsets = count(), dict[str, Expr]()

    @contextmanager
    def block(self) -> Iterator[list[tir.Statement]]:
        """Gather statements aside. The names that they declare end with them."""
        outer, self.body, self.names = self.body, [], self.names.new_child()
        yield self.body
        self.body, self.names = outer, self.names.parents

    def unique(self, name: str) -> str:
        return f"{name}.{next(self._numbers)}"

    def local(self, line: int, name: str, dtype: DType, size: int = 1) -> Cell:
        buffer = Buffer(self.unique(name), dtype, size, Memory.LOCAL, label=name)
        self.body.append(tir.Declare(line, buffer))
        return Cell(buffer, ZERO)

    def assign(self, line: int, cells: list[Cell], values: list[Expr], condition: Expr = TRUE) -> None:
        cast_values = (cast(value, cell.dtype) for cell, value in zip(cells, values, strict=True))
        statement = tir.Assign(line, tuple(cells), tuple(cast_values))
        self.body.append(statement if condition == TRUE else tir.Branch(line, condition, (statement,)))

    def retyped(self, node: Syntax, place: Pointer | Arena, dtype: DType, name: str) -> Pointer:
        """The same memory as elements of `dtype`, under this name."""
        if isinstance(place, Pointer):
            if place.buffer.dtype == dtype:
                return place
            if place.buffer.memory is not Memory.SHARED:
                raise not_modelled(node)
            place = Arena(self._offsets[place.buffer.name] + place.cell.index * place.buffer.dtype.itemsize)
        buffer = Buffer(self.unique(name), dtype, tir.UNKNOWN_SIZE, Memory.SHARED, label=name)
        self._offsets[buffer.name] = place.offset
        self.body.append(tir.Declare(node.line, buffer, place.offset))
        return Pointer(buffer)

    def number(self, node: Syntax) -> Expr:
        if not isinstance(value := self.value(node), Expr):
            raise not_modelled(node)
        return value

    def condition(self, node: Syntax) -> Expr:
        return cast(self.number(node), DType.BOOL)

    def constant(self, node: Syntax) -> int:
        if (value := evaluate(cast(self.number(node), INDEX), {})) is None:
            raise not_modelled(node, f"A size such as `{node.excerpt}`, which is not a constant,")
        return value

    def cell(self, node: Syntax) -> Cell:
        if not isinstance(value := self.value(node), Cell):
            raise not_modelled(node, f"Assigning to `{node.excerpt}`")
        return value

    def pointer(self, node: Syntax) -> Pointer:
        value = self.value(node)
        if not isinstance(value := value.get("data", value) if isinstance(value, dict) else value, Pointer):
            raise not_modelled(node)
        return value

    def value(self, node: Syntax) -> Value:
        match node.kind:
            case "identifier" | "type_descriptor":
                if node.text not in self.names:
                    message = f"`{node.excerpt}` is not declared in this kernel. Paste the whole kernel."
                    raise refusal(Kind.UNDEFINED_NAME, message, line=node.line)
                return _known(self.names[node.text], node)
            case "number_literal":
                return _literal(node)
            case "true" | "false":
                return TRUE if node.kind == "true" else FALSE
            case "parenthesized_expression" | "condition_clause" if len(node.children) == 1:
                return self.value(node.children[0])
            case "field_expression":
                if isinstance(owner := self.value(node["argument"]), dict) and node["field"].text in owner:
                    return _known(owner[node["field"].text], node)
            case "subscript_expression" if len(node["indices"].children) == 1:
                return self._item(node)
            case "pointer_expression":
                return self._through_pointer(node)
            case "unary_expression":
                return _unary(node, self.number(node["argument"]))
            case "binary_expression":
                return self._binary(node)
            case "conditional_expression":
                return select(*(self.number(node[x]) for x in ("condition", "consequence", "alternative")))
            case "cast_expression":
                return self._cast(node, node["type"].text, node["value"])
            case "sizeof_expression" if dtype := element_type(node.children[0].text.strip("()")):
                return Const(dtype.itemsize)
            case "call_expression":
                return self._call(Invocation.of(node))
        raise not_modelled(node)

    def _item(self, node: Syntax) -> Expr:
        [index] = node["indices"].children
        if isinstance(array := self.value(node["argument"]), tuple):
            if not 0 <= (place := self.constant(index)) < len(array):
                raise not_modelled(node)
            return array[place]
        return self.pointer(node["argument"]).moved(self.number(index)).cell

    def _through_pointer(self, node: Syntax) -> Value:
        argument = node["argument"]
        if node["operator"].text == "*":
            # A pointer to an array gives the array.
            is_array = re.search(r"\(\*\)\[|Array<", argument.text)
            return self.pointer(argument) if is_array else self.pointer(argument).cell
        value = self.value(argument)
        return Pointer(value.buffer, value.index) if isinstance(value, Cell) else self.pointer(argument)

    def _binary(self, node: Syntax) -> Value:
        left, sign = node["left"], node["operator"].text.strip()
        if left.kind == "parenthesized_expression" and sign in "+-" and element_type(left.text[1:-1]):
            right = self.number(node["right"])  # `(nvfuser_index_t) -x` looks like a difference
            return cast(right if sign == "+" else -right, element_type(left.text[1:-1]) or INDEX)
        a, b = self.value(left), self.value(node["right"])
        if sign == "+" and isinstance(a, Expr) and isinstance(b, Pointer):
            a, b = b, a
        if isinstance(b, Expr) and sign in ("+", "-") and isinstance(a, Pointer | Arena):
            by = cast(b, INDEX) if sign == "+" else -cast(b, INDEX)
            return a.moved(by) if isinstance(a, Pointer) else Arena(a.offset + by)
        if not (isinstance(a, Expr) and isinstance(b, Expr)):
            raise not_modelled(node)
        return binary(node, sign, a, b)

    def _cast(self, node: Syntax, spelling: str, argument: Syntax) -> Value:
        value, dtype = self.value(argument), element_type(spelling)
        if isinstance(value, Expr) and dtype is INDEX and value in self._places:
            return self._places[value]  # `(nvfuser_index_t)threadIdx.x` needs neither cast
        if isinstance(value, Expr) and dtype:
            return cast(value, dtype)
        is_address = isinstance(value, Pointer) and (value.in_bytes or "void" in spelling)
        if is_address or isinstance(value, Arena):
            return value  # it gets its type from the variable that it is assigned to
        element = re.match(r"(?:Array<)?([\w ]+)", spelling)
        if isinstance(value, Pointer) and "*" in spelling and element and (dtype := element_type(element[1])):
            return self.retyped(node, value, dtype, value.buffer.label)
        raise not_modelled(node, "" if dtype else f"The type `{spelling}`")

    def _call(self, called: Invocation) -> Value:
        name, arguments = called.name, called.arguments
        if len(arguments) == 1:
            if name in ("static_cast", "reinterpret_cast", "const_cast") and called.template:
                return self._cast(called.node, called.template[0].text, arguments[0])
            if element_type(name.strip("()")):
                return self._cast(called.node, name.strip("()"), arguments[0])
            if name == "toSmem":
                place = self.pointer(arguments[0])
                return replace(place, offset=place.offset * place.buffer.dtype.itemsize, in_bytes=True)
        if called.namespace == "index_utils" and len(called.template) == 3:
            return self._masked(called)
        if called.receiver or not (function := scalar_function(name, len(arguments))):
            raise called.unknown
        return function([self.number(argument) for argument in arguments])

    def _masked(self, called: Invocation) -> Expr:
        """`maskedOffset` and its kin take only the axes that their template picks out of a `dim3`."""
        axes = [axis for axis, flag in zip("xyz", called.template, strict=True) if self.constant(flag)]
        points = [point for point in map(self.value, called.arguments) if isinstance(point, dict)]
        parts = [[part for point in points if isinstance(part := point.get(x), Expr)] for x in axes[::-1]]
        if not all(parts):
            raise called.unknown
        along = [(cast(part[0], INDEX), cast(part[-1], INDEX)) for part in parts]
        match called.name:
            case "maskedOffset":
                start: Expr = ZERO
                return reduce(lambda offset, axis: offset * axis[1] + axis[0], along, start)
            case "maskedSize":
                return fold_all("mul", (extent for _, extent in along))
            case "maskedIsZero":
                return all_of(call("eq", index, 0) for index, _ in along)
            case "maskedIsLast":
                return all_of(call("eq", index, extent - 1) for index, extent in along)
        raise called.unknown


def binary(node: Syntax, sign: str, a: Expr, b: Expr) -> Expr:
    if sign in ("&&", "||"):
        a, b = cast(a, DType.BOOL), cast(b, DType.BOOL)
        if any(x.buffer.memory is not Memory.LOCAL or x.buffer.label.startswith("T") for x in find(Cell, b)):
            return call("where", a, b, FALSE) if sign == "&&" else call("where", a, TRUE, b)
        return call("and" if sign == "&&" else "or", a, b)
    x, y = promoted(a, b)
    if sign == "|" and a.dtype.is_half and a.dtype == b.dtype:
        return cast(x + y, a.dtype)  # how `cat` joins its padded parts, of which all but one are zero
    if sign in ("<<", ">>") and not x.dtype.is_float:
        [x] = promoted(a)  # the count has no say in the type
        y = cast(b, x.dtype)
    if sign not in OPERATORS or (x.dtype.is_float and OPERATORS[sign].startswith("bitwise")):
        raise not_modelled(node)
    return FORMULAS[OPERATORS[sign]].body(x, y)


def _unary(node: Syntax, value: Expr) -> Expr:
    sign, [number] = node["operator"].text, promoted(value)
    if sign == "!":
        return call("not", cast(value, DType.BOOL))
    if sign == "~" and not number.dtype.is_float:
        return call("not", number)
    if sign == "-":
        return -number if (known := as_int(number)) is None else cast(Const(-known), number.dtype)
    if sign != "+":
        raise not_modelled(node)
    return number


def _known(value: Value, node: Syntax) -> Value:
    if isinstance(value, Unknown):
        raise refusal(value.kind, value.why, line=node.line)
    return value


def _literal(node: Syntax) -> Expr:
    if (found := _INTEGER.fullmatch(node.text)) and abs(int(found[1], 0)) < 2**64:
        value, suffix = int(found[1], 0), found[2].lower()
        signs = "u" if "u" in suffix else "iu" if "x" in found[1].lower() else "i"
        types = (x for x in _LITERAL_TYPES[2 * ("l" in suffix) :] if x.value[0] in signs)
        return cast(Const(value, DType.UINT64), next((x for x in types if abs(value) <= x.limits[1]), INDEX))
    if found := _FLOAT.fullmatch(node.text):
        return Const(float(found[1]), DType.FLOAT32 if found[2] else DType.FLOAT64)
    raise not_modelled(node)
