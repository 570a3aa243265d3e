"""What Python's syntax means on Halide's values, on a generator, and on NumPy's arrays."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr
from workbench.frontend.halide import arithmetic, defining, library, operands
from workbench.frontend.halide.generating import Interface
from workbench.frontend.halide.intrinsics import INTRINSICS, power
from workbench.frontend.halide.language import Datum, Element, Func, Image, Origin, RDom, Var, invalid
from workbench.frontend.halide.library import buffers, expressions, pipelines, targets
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import is_symbolic
from workbench.frontend.halide.python import arrays
from workbench.frontend.interp.cpp.values import Enumerator, OfFusion
from workbench.frontend.interp.python.dialect import Dialect
from workbench.frontend.interp.python.interpreter import Interpreter
from workbench.frontend.interp.python.nesting import Statement
from workbench.frontend.interp.python.statements import any_number_of_iterations, cut_short
from workbench.frontend.interp.python.values import Class, Function, Instance, Member, name_of
from workbench.frontend.interp.values import Unknown, not_understood, out_of_scope
from workbench.frontend.text.sentences import excerpt

_HALIDE = re.compile(r"(?:hl|halide)\.(?:BoundaryConditions\.)?(.+)")
_ENUMERATOR = re.compile(r"(?!LoopLevel|Var\.|Buffer\.)([A-Z]\w+)\.(\w+)")
_OF_IMAGES = ("width", "height", "channels", "dim")
_OPERATORS = "Add Sub Mult Div FloorDiv Mod Pow LShift RShift BitAnd BitOr BitXor Lt LtE Gt GtE Eq NotEq"
_SPELLINGS = "+ - * / // % ** << >> & | ^ < <= > >= == !="
_SYMBOLS = dict(zip(_OPERATORS.split(), _SPELLINGS.split(), strict=True), USub="-", UAdd="+", Invert="~")
_ONLY_LOOKS = re.compile("imwrite")
_LONG_LOOP = 1000  # operations, after which the other iterations of a loop over data are not told apart
_BUILT_IN = ("min", "max", "abs", "sum", "pow", "round", "print")
_PYTHON_TYPES = {"bool": DType.BOOL, "int": DType.INT32, "float": DType.FLOAT32}
# The keywords of Halide's functions, in the order in which any one function takes them.
_KEYWORDS = re.findall(
    r"\w+",
    "filename filename_prefix arguments fn_name sizes dst region type width height channels required_type "
    "dimensions required_dimensions f var old x y z outer xo yo inner xi yi fused min extent value exterior "
    "bounds ranges factor task_size xfactor yfactor x_size y_size z_size idx memory_type tail device_api "
    "name target reverse_axes",
)
_OF_FUSE = ["inner", "outer", "fused"]  # the exception: `split` has the outer loop first


@dataclass(frozen=True, slots=True)
class Declaration:
    """A member of a generator's class."""

    kind: str
    arguments: list[Any]
    origin: Origin


class HalideDialect(Dialect):
    def __init__(self, m: Model) -> None:
        self.m, m.reader = m, Interpreter(self, m.recording)
        self.generators: list[Class] = []
        self.interface = Interface(m)
        self.generator = Instance()
        self._data_touched = 0

    @property
    def is_building(self) -> bool:
        return bool(self.m.funcs) and not any(map(self.m.is_last, self.m.pipelines.values()))

    def at(self, statement: Statement) -> None:
        super().at(statement)
        self.m.origin = Origin(statement.line, excerpt(statement.text))

    def statement(self, statement: Statement) -> None:
        """`f[x] += …` needs no earlier definition, so it is not a read and then a write."""
        match node := statement.node:
            case ast.AugAssign(ast.Subscript(owner, key), ast.Add() | ast.Sub() | ast.Mult() | ast.Div()):
                if isinstance(func := self.evaluate(owner), Func | Element):
                    left, symbol = self.item(func, self.evaluate(key)), _SYMBOLS[type(node.op).__name__]
                    is_defined = isinstance(left.source, Func) and left.source.definitions
                    if isinstance(value := self.evaluate(node.value), int) and is_defined:
                        # Unlike in C++, an int takes the Func's type.
                        _, value = arithmetic.matched(operands.expression(self.m, left), value)
                    defining.assign(self.m, left, value, symbol)
                    return
        super().statement(statement)
        if isinstance(node, ast.Assert):
            self._data_touched += bool(self.m.pipelines) and isinstance(self.py.truth(node.test), Unknown)
        elif isinstance(node, ast.ImportFrom) and node.module != "halide":
            self.py.scope.names.pop("*", None)

    def iterations(self, loop: Statement, items: Iterable[Any]) -> Iterator[Any]:
        """Cut short a long loop over data, and a loop that only runs a pipeline again."""
        m, py, start, earlier = self.m, self.py, self.py.work, set(self.m.funcs)
        for item in items:
            changes, runs, touched = m.changes, m.runs, self._data_touched
            yield item
            has_own_pipeline = m.runs > runs and any(earlier.isdisjoint(outputs) for outputs in m.pipelines)
            if has_own_pipeline or (m.runs > runs and m.changes == changes):
                raise cut_short(py, loop)
            is_long = py.unknown_condition or py.work > start + _LONG_LOOP
            if is_long and m.changes == changes and self._data_touched > touched:
                why = Unknown(f"the loop over data on line {loop.line} is too long to read")
                any_number_of_iterations(py, loop, why)
                raise cut_short(py, loop)

    def is_of_program(self, value: Any) -> bool:
        return operands.is_mutable(value)

    def decorated(self, statement: Statement, made: Function | Class) -> Any:
        if isinstance(made, Class) and any(isinstance(x, Declaration) for x in made.members.values()):
            self.generators.append(made)
        if isinstance(made, Class) and any("Enum" in (getattr(x, "name", "") or "") for x in made.bases):
            made.members = {key: Enumerator(made.source.text, key) for key in made.members}
        return made

    def named(self, path: str) -> Any:
        if path in self.m.undeclared:
            return self.m.undeclared[path]
        name = found[1] if (found := _HALIDE.fullmatch(path)) else ""
        if re.fullmatch(r"_\d?", name):
            return Var(name)
        if enumerator := _ENUMERATOR.fullmatch(name or path if "Strategy" in path else name):
            return Enumerator(enumerator[1], enumerator[2])
        return super().named(path)

    def truth_of(self, value: Any) -> bool | Unknown:
        if isinstance(value, Const):
            return bool(value.value)
        if is_symbolic(value) and not operands.is_host_number(value):
            raise invalid("An Expr cannot be used as a Python bool. Use &, | or hl.select.")
        return self.py.unknown_here() if is_symbolic(value) else super().truth_of(value)

    def attribute(self, owner: Any, name: str) -> Any:
        if operands.is_undeclared(owner) and (owner.name in self.m.undeclared or name in _OF_IMAGES):
            owner = buffers.undeclared_image(self.m, owner.name)
        if isinstance(owner, RDom) and name in ("x", "y", "z", "w"):
            return expressions.part(self.m, owner, "xyzw".index(name))
        if isinstance(owner, Image) and name in ("shape", "dtype", "ndim"):
            known = {"shape": arrays.shape_of(self.m, owner), "dtype": owner.dtype, "ndim": owner.rank}[name]
            return self.py.unknown_here() if known is None else known
        if isinstance(owner, Image) and owner.is_array and name == "T":
            return arrays.called(self.m, owner, "transpose", [])
        if isinstance(owner, targets.Target) and not library.has_method(targets.Target, name):
            return targets.field_of(name)
        if isinstance(owner, OfFusion | Expr | DType | targets.Target):
            return Member(owner, name)
        is_own = owner is self.generator and name not in owner.attributes | owner.members
        return Member(owner, name) if is_own else super().attribute(owner, name)

    def set_attribute(self, owner: Any, name: str, value: Any) -> None:
        if owner is self.generator and any(owner.attributes.get(name) is x for x in self.interface.outputs):
            func = library.call(self.m, "Func", [value])
            value = self.interface.replace(owner.attributes[name], func)
        super().set_attribute(owner, name, value)

    def assign(self, target: ast.expr, value: Any) -> None:
        super().assign(target, value)
        if name := name_of(target):
            self.m.christen(value, name)

    def item(self, owner: Any, key: Any) -> Any:
        if operands.is_undeclared(owner) and any(map(is_symbolic, operands.flat([key]))):
            owner = buffers.undeclared_image(self.m, owner.name)
        if isinstance(owner, RDom | Element):
            return expressions.part(self.m, owner, key)
        if not isinstance(owner, Func | Image):
            return super().item(owner, key)
        found = buffers.element(owner, key if isinstance(key, tuple) else (key,))
        self._data_touched += isinstance(found, Datum)
        return found

    def set_item(self, held: Any, key: Any, value: Any) -> None:
        if isinstance(held, Func | Element):
            defining.assign(self.m, self.item(held, key), value)
        elif isinstance(held, Image) and held.is_buffer:
            self._data_touched += 1
            self.note(buffers.ON_DATA)
        elif isinstance(held, Image | Unknown) and is_symbolic(value):
            raise operands.unfit(held, "a Func", is_object=True)
        else:
            super().set_item(held, key, value)

    def operate(self, op: ast.AST, *given: Any) -> Any:
        symbol = _SYMBOLS.get(type(op).__name__, "")
        if len(given) == 1 and is_symbolic(given[0]):
            return arithmetic.unary(symbol, operands.expression(self.m, given[0]))
        if any(isinstance(x, Image) for x in given):
            array = next(x for x in given if isinstance(x, Image))
            is_alike = all(isinstance(x, int | float) or arrays.are_alike(x, array) for x in given)
            is_kept = is_alike and array.dtype and array.dtype.is_float and symbol in ("+", "-", "*", "/")
            return array if is_kept else Unknown("it depends on the data")
        if len(given) == 1 or not symbol or not library.makes_expression(symbol.replace("//", "/"), *given):
            return super().operate(op, *given)
        if symbol == "**":
            return power(*(operands.expression(self.m, x) for x in given))
        result = expressions.operate(self.m, symbol.replace("//", "/"), *given)
        return INTRINSICS["floor"](result) if symbol == "//" and result.dtype.is_float else result

    def apply(self, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        if isinstance(callee, pipelines.Outputs):
            return pipelines.run(self.m, callee, [*arguments, *options.values()])
        if not isinstance(callee, Member) or type(callee.owner) in (list, tuple, dict, str):
            return super().apply(callee, arguments, options)
        owner, name = callee.owner, callee.name
        if owner is self.generator:
            return self._on_generator(name, _in_order(arguments, options))
        if isinstance(owner, Image) and owner.is_array and name in arrays.METHODS:
            return arrays.called(self.m, owner, name, arguments)
        return library.call(self.m, name, _in_order(arguments, options), owner)

    def _on_generator(self, name: str, arguments: list[Any]) -> Any:
        if name in ("add_input", "add_output") and len(arguments) == 2:
            self.generator.attributes[arguments[0]] = made = self.declare(*arguments)
            return made
        if name == "add_requirement":
            return self.py.passed_over(name)
        return library.call(self.m, "get_target" if name == "target" else name, arguments)

    def declare(self, name: Any, member: Any) -> Any:
        """What a generator's instance has for a member of its class."""
        if not isinstance(member, Declaration) or not isinstance(name, str):
            raise operands.unfit(member, "an input or an output", is_object=True)
        self.m.origin = member.origin
        first, second = [*member.arguments, None, None][:2]
        if member.kind == "GeneratorParam":
            given = self.py.given(name)
            return first if given is None else bool(given) if isinstance(first, bool) else given
        if member.kind.startswith("Input") and isinstance(first, list | tuple) and first[1:]:
            raise out_of_scope("an input that holds tuples")
        dtype, rank = _declared_type(first), second if isinstance(second, int) else None
        made: Any
        if member.kind == "InputScalar":
            if dtype is None:
                self.m.assume(f"{name} has no type, so it is assumed to be a {DType.FLOAT32}.")
            made = self.interface.scalar(name, dtype or DType.FLOAT32, None)
        elif member.kind == "InputBuffer":
            made = self.interface.image(name, dtype, rank)
        else:
            made = self.interface.output(name, dtype, 0 if member.kind == "OutputScalar" else rank)
        made.is_named = True
        return made

    def call_named(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        if found := _HALIDE.fullmatch(path):
            return self._call_halide(found[1].replace(".", "::"), arguments, options)
        name = path.removeprefix("BoundaryConditions.")
        is_imported = self.py.scope.holder("*") and (library.has_function(name) or name == "Buffer")
        if is_imported and (name not in _BUILT_IN or any(map(is_symbolic, arguments))):
            return self._call_halide(name, arguments, options)
        if path in ("min", "max", "int", "float") and any(map(operands.is_host_number, arguments)):
            name = {"int": "i32", "float": "f32"}.get(path, path)
            return library.call(self.m, name, arguments)
        return super().call_named(path, arguments, options)

    def _call_halide(self, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        if name.startswith(("Input", "Output", "GeneratorParam")):
            return Declaration(name, _in_order(arguments, options), self.m.origin)
        if name in ("vars", "funcs") and arguments and isinstance(arguments[0], str):
            return [library.call(self.m, name[:-1].title(), [each]) for each in arguments[0].split()]
        if name == "Buffer" or name.startswith("Buffer::make"):
            return arrays.buffer(self.m, name, _in_order(arguments, options))
        if not library.has_function(name) and name not in library.LACKED:
            return self.foreign(f"hl.{name.replace('::', '.')}", arguments, options)
        given = _in_order(arguments, options)
        if name == "f64" and len(given) == 1 and isinstance(given[0], float):
            return arithmetic.constant(given[0], DType.FLOAT64)
        if name in ("min", "max"):  # unlike C++'s, these promote to a literal's int32
            given = [operands.expression(self.m, x) for x in given]
        return library.call(self.m, name, given)

    def foreign(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        name = path.rpartition(".")[2]
        is_of_arrays = path.startswith(("np.", "numpy.", "imageio.", "hl.imageio.", "…."))
        if is_of_arrays and (array := arrays.made(self.m, name, arguments, options)):
            return array
        if operands.is_mutable(self.py.within_reach(arguments, options)) and not self.py.only_looks(
            name, _ONLY_LOOKS
        ):
            raise library.unknown_call(path.removeprefix("…."))
        return super().foreign(path, arguments, options)


def _declared_type(given: Any) -> DType | None:
    """A generator's member may name one of Python's types, or leave the type to its build."""
    first = next(operands.flat([given or None]), None)
    if first is None or isinstance(first, DType):
        return first
    if isinstance(first, Unknown) and first.name in _PYTHON_TYPES:
        return _PYTHON_TYPES[first.name]
    raise operands.unfit(first, "a type")


def _in_order(arguments: list[Any], options: dict[str, Any]) -> list[Any]:
    if strange := [key for key in options if key not in _KEYWORDS]:
        raise not_understood(
            f"The workbench does not recognize the keyword {strange[0]}. Give the arguments in order."
        )
    order = _OF_FUSE if "fused" in options and options.keys() <= {*_OF_FUSE} else _KEYWORDS
    return [*arguments, *(options[key] for key in sorted(options, key=order.index))]
