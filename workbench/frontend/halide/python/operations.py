"""Python's operations on Halide's values."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr
from workbench.frontend.cpp.values import Enumerator, OfFusion
from workbench.frontend.halide import arithmetic, defining, library, operands
from workbench.frontend.halide.generating import Interface
from workbench.frontend.halide.intrinsics import INTRINSICS, power
from workbench.frontend.halide.language import Datum, Element, Func, Image, Origin, RDom, Var, invalid
from workbench.frontend.halide.library import buffers, expressions, targets
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import is_symbolic
from workbench.frontend.halide.python import arrays
from workbench.frontend.interp.python.legacy.statements import Interpreter
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.values import Class, Function, Instance, Member, name_of
from workbench.frontend.interp.values import Unknown
from workbench.frontend.text.sentences import excerpt

HALIDE = re.compile(r"(?:hl|halide)\.(?:BoundaryConditions\.)?(.+)")
_ENUMERATOR = re.compile(r"(?!LoopLevel|Var\.|Buffer\.)([A-Z]\w+)\.(\w+)")
_OF_IMAGES = ("width", "height", "channels", "dim")
_SYMBOLS: dict[type[ast.AST], str] = {
    **{
        ast.Add: "+",
        ast.Sub: "-",
        ast.Mult: "*",
        ast.Div: "/",
        ast.FloorDiv: "//",
        ast.Mod: "%",
        ast.Pow: "**",
    },
    **{ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.USub: "-", ast.UAdd: "+", ast.Invert: "~"},
}


@dataclass(frozen=True, slots=True)
class Declaration:
    """A member of a generator's class."""

    kind: str
    arguments: list[Any]
    origin: Origin


class Operations(Interpreter):
    def __init__(self, m: Model) -> None:
        self.m, m.reader = m, self
        super().__init__(m.recording)
        self.generators: list[Class] = []
        self.interface = Interface(m)
        self.generator = Instance()

    @property
    def is_building(self) -> bool:
        return bool(self.m.funcs) and not any(map(self.m.is_last, self.m.pipelines.values()))

    def at(self, statement: Statement) -> None:
        super().at(statement)
        self.m.origin = Origin(statement.line, excerpt(statement.text))

    def asserted(self, statement: Statement, node: ast.Assert) -> None:
        super().asserted(statement, node)
        self.runs += bool(self.m.pipelines) and isinstance(self.truth(node.test), Unknown)

    def decorated(self, statement: Statement, made: Function | Class) -> Any:
        if isinstance(made, Class) and any(isinstance(x, Declaration) for x in made.members.values()):
            self.generators.append(made)
        if isinstance(made, Class) and any(
            "Enum" in (getattr(base, "name", "") or "") for base in made.bases
        ):
            made.members = {key: Enumerator(made.source.text, key) for key in made.members}
        return made

    def named(self, path: str) -> Any:
        if path in self.m.undeclared:
            return self.m.undeclared[path]
        name = found[1] if (found := HALIDE.fullmatch(path)) else ""
        if re.fullmatch(r"_\d?", name):
            return Var(name)
        if enumerator := _ENUMERATOR.fullmatch(name or path if "Strategy" in path else name):
            return Enumerator(enumerator[1], enumerator[2])
        return super().named(path)

    def truth_of(self, value: Any) -> bool | Unknown:
        if isinstance(value, Const):
            return bool(value.value)
        if is_symbolic(value) and not operands.is_host_number(value):
            raise invalid("An Expr is neither true nor false in Python. Use &, | or hl.select.")
        return self.unknown_here() if is_symbolic(value) else super().truth_of(value)

    def attribute(self, owner: Any, name: str) -> Any:
        if operands.is_undeclared(owner) and (owner.name in self.m.undeclared or name in _OF_IMAGES):
            owner = buffers.undeclared_image(self.m, owner.name)
        if isinstance(owner, RDom) and name in ("x", "y", "z", "w"):
            return expressions.rvar(self.m, owner, "xyzw".index(name))
        if isinstance(owner, Image) and name in ("shape", "dtype", "ndim"):
            known = {"shape": arrays.shape_of(self.m, owner), "dtype": owner.dtype, "ndim": owner.rank}[name]
            return self.unknown_here() if known is None else known
        if isinstance(owner, Image) and owner.is_buffer and name == "T":
            return arrays.called(self.m, owner, "transpose", [])
        if isinstance(owner, targets.Target) and not library.has_method(targets.Target, name):
            return targets.field_of(name)
        if isinstance(owner, OfFusion | Expr | DType | targets.Target):
            return Member(owner, name)
        is_own = owner is self.generator and name not in owner.attributes | owner.members
        return Member(owner, name) if is_own else super().attribute(owner, name)

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if owner is self.generator and any(owner.attributes.get(name) is x for x in self.interface.outputs):
            value = self.interface.replace(
                owner.attributes[name], library.call_function(self.m, "Func", [value])
            )
        super().set_attribute(owner, name, value)

    def assign(self, target: ast.expr, value: Any) -> None:
        super().assign(target, value)
        if name := name_of(target):
            self.m.christen(value, name)

    def assignment(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> None:
        """`f[x] += …` needs no earlier definition, so it is not a read and then a write."""
        match node:
            case ast.AugAssign(ast.Subscript(owner, key), ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
                if isinstance(func := self.evaluate(owner), Func):
                    left = self.item(func, self.evaluate(key))
                    defining.assign(self.m, left, self.evaluate(node.value), _SYMBOLS[type(node.op)])
                    return
        super().assignment(node)

    def item(self, owner: Any, key: Any) -> Any:
        if operands.is_undeclared(owner) and any(map(is_symbolic, operands.flat([key]))):
            owner = buffers.undeclared_image(self.m, owner.name)
        if isinstance(owner, RDom):
            return expressions.rvar(self.m, owner, operands.integer(key, "a dimension"))
        if isinstance(owner, Element):
            if key != 0:
                raise operands.tuples()
            return owner
        if not isinstance(owner, Func | Image):
            return super().item(owner, key)
        found = buffers.element(owner, key if isinstance(key, tuple) else (key,))
        self.runs += isinstance(found, Datum) and len(self.loops) > 0 and not self.is_building
        return found

    def set_item(self, held: Any, key: Any, value: Any) -> None:
        if isinstance(held, Func):
            defining.assign(self.m, Element(held, key if isinstance(key, tuple) else (key,)), value)
        elif isinstance(held, Image) and held.is_buffer:
            self.runs += 1
            self.note(buffers.ON_DATA)
        elif isinstance(held, Element) or (isinstance(held, Image | Unknown) and is_symbolic(value)):
            raise operands.tuples() if isinstance(held, Element) else operands.unfit(held, "a Func")
        else:
            super().set_item(held, key, value)

    def operate(self, op: ast.AST, *given: Any) -> Any:
        symbol = _SYMBOLS.get(type(op), "")
        if len(given) == 1 and is_symbolic(given[0]):
            return arithmetic.unary(symbol, operands.expression(self.m, given[0]))
        if any(isinstance(x, Image) for x in given):
            array = next(x for x in given if isinstance(x, Image))
            is_kept = array.dtype and array.dtype.is_float and symbol in ("+", "-", "*", "/")
            return array if is_kept else Unknown("it depends on the data")
        if len(given) == 1 or not symbol or not library.makes_expression(symbol.replace("//", "/"), *given):
            return super().operate(op, *given)
        if symbol == "**":
            return power(*(operands.expression(self.m, x) for x in given))
        result = expressions.operate(self.m, symbol.replace("//", "/"), *given)
        return INTRINSICS["floor"](result) if symbol == "//" and result.dtype.is_float else result
