"""Python calls: of Halide's functions and methods, of a generator's, and of NumPy's."""

from __future__ import annotations

import ast
import re
from typing import Any

from workbench.arith.dtypes import DType
from workbench.frontend.cpp.values import OfFusion
from workbench.frontend.halide import arithmetic, library, operands
from workbench.frontend.halide.language import Element, Image
from workbench.frontend.halide.library import buffers, pipelines
from workbench.frontend.halide.operands import is_symbolic
from workbench.frontend.halide.python import arrays
from workbench.frontend.halide.python.operations import HALIDE, Declaration, Operations
from workbench.frontend.interp.python.values import Member
from workbench.frontend.interp.values import Unknown, not_understood

_ONLY_LOOKS = re.compile(r"print\w*|pprint|str|repr|type|id|len|format|isinstance|hasattr|assert\w*|imwrite")
_BUILT_IN = ("min", "max", "abs", "sum", "pow", "round", "print")
_PYTHON_TYPES = {"bool": DType.BOOL, "int": DType.INT32, "float": DType.FLOAT32}
# The keywords of Halide's functions, in the order in which any one function takes them.
_KEYWORDS = re.findall(
    r"\w+",
    "filename filename_prefix arguments fn_name sizes dst region type width height channels required_type "
    "dimensions required_dimensions f var old x y z outer xo yo inner xi yi fused min extent value exterior "
    "bounds ranges factor task_size xfactor yfactor x_size y_size z_size idx memory_type tail device_api "
    "name target",
)


def _is_mutable(value: Any) -> bool:
    return (
        isinstance(value, OfFusion)
        and not isinstance(value, Element)
        and not getattr(value, "is_buffer", False)
    )


class Reader(Operations):
    def apply(self, callee: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        if isinstance(callee, pipelines.Outputs):
            return pipelines.run(self.m, callee, [*arguments, *options.values()])
        if not isinstance(callee, Member) or type(callee.owner) in (list, tuple, dict, str):
            return super().apply(callee, arguments, options)
        owner, name = callee.owner, callee.name
        if owner is self.generator:
            return self._on_generator(name, _in_order(arguments, options))
        if isinstance(owner, Image) and owner.is_buffer and name in arrays.METHODS:
            return arrays.called(self.m, owner, name, arguments)
        runs = self.m.runs
        result = library.call_method(self.m, owner, name, _in_order(arguments, options))
        self.runs += self.m.runs > runs and len(self.loops) > 0 and not self.is_building
        return result

    def _on_generator(self, name: str, arguments: list[Any]) -> Any:
        if name in ("add_input", "add_output") and len(arguments) == 2:
            self.generator.attributes[arguments[0]] = made = self.declare(*arguments)
            return made
        if name == "add_requirement":
            return self.passed_over(name)
        return library.call_function(self.m, "get_target" if name == "target" else name, arguments)

    def declare(self, name: Any, member: Any) -> Any:
        """What a generator's instance has for a member of its class."""
        if not isinstance(member, Declaration) or not isinstance(name, str):
            raise operands.unfit(member, "an input or an output")
        self.m.origin = member.origin
        first, second = [*member.arguments, None, None][:2]
        if member.kind == "GeneratorParam":
            given = self.given(name)
            return first if given is None else bool(given) if isinstance(first, bool) else given
        dtype, rank = _declared_type(first), second if isinstance(second, int) else None
        made: Any
        if member.kind == "InputScalar":
            if dtype is None:
                self.m.assume(f"{name} has no type, so it is taken to be a {DType.FLOAT32}.")
            made = self.interface.scalar(name, dtype or DType.FLOAT32, None)
        elif member.kind == "InputBuffer":
            made = self.interface.image(name, dtype, rank)
        else:
            made = self.interface.output(name, dtype, 0 if member.kind == "OutputScalar" else rank)
        made.is_named = True
        return made

    def call_named(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        if found := HALIDE.fullmatch(path):
            return self._call_halide(found[1].replace(".", "::"), arguments, options)
        name = path.removeprefix("BoundaryConditions.")
        is_imported = self.scope.holder("*") and (library.has_function(name) or name == "Buffer")
        if is_imported and (name not in _BUILT_IN or any(map(is_symbolic, arguments))):
            return self._call_halide(name, arguments, options)
        if path in ("min", "max", "int", "float") and any(map(operands.is_host_number, arguments)):
            name = {"int": "i32", "float": "f32"}.get(path, path)
            return library.call_function(self.m, name, arguments)
        return super().call_named(path, arguments, options)

    def imports(self, node: ast.Import | ast.ImportFrom) -> None:
        super().imports(node)
        if isinstance(node, ast.ImportFrom) and node.module != "halide":
            self.scope.names.pop("*", None)

    def _call_halide(self, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        if name.startswith(("Input", "Output", "GeneratorParam")):
            return Declaration(name, _in_order(arguments, options), self.m.origin)
        if name in ("vars", "funcs") and arguments and isinstance(arguments[0], str):
            return [library.call_function(self.m, name[:-1].title(), [each]) for each in arguments[0].split()]
        if name == "Buffer" or name.startswith("Buffer::make"):
            return self._buffer(name, arguments, options)
        if not library.has_function(name) and not library.not_modelled(name):
            return self.foreign(f"hl.{name.replace('::', '.')}", arguments, options)
        given = _in_order(arguments, options)
        if name == "f64" and len(given) == 1 and isinstance(given[0], float):
            return arithmetic.constant(given[0], DType.FLOAT64)
        if name in ("min", "max"):  # unlike C++'s, these promote to a literal's int32
            given = [operands.expression(self.m, x) for x in given]
        return library.call_function(self.m, name, given)

    def _buffer(self, name: str, arguments: list[Any], options: dict[str, Any]) -> Image:
        given = _in_order(arguments, {key: x for key, x in options.items() if key != "reverse_axes"})
        dtype = given.pop(0) if given and isinstance(given[0], DType) else None
        if name != "Buffer":
            return buffers.shaped_like(self.m, name.partition("::")[2], dtype, given)
        if dtype and given:
            return buffers.new_buffer(self.m, dtype, given[0] if isinstance(given[0], list | tuple) else None)
        if not given or not isinstance(array := given[0], Image):
            return buffers.new_buffer(self.m, None, None)
        shape = arrays.shape_of(self.m, array)
        is_reversed = options.get("reverse_axes", True) is not False and False not in [
            x for x in given if isinstance(x, bool)
        ]
        sizes = (shape[::-1] if is_reversed else shape) if isinstance(shape, tuple) else None
        return buffers.new_buffer(self.m, array.dtype, sizes)

    def foreign(self, path: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        name = path.rpartition(".")[2]
        if path.startswith(("np.", "numpy.", "imageio.", "hl.imageio.", "….")) and (
            array := arrays.made(self.m, name, arguments, options)
        ):
            return array
        is_reached = any(map(_is_mutable, self.looked_through(arguments, options)))
        if is_reached and not _ONLY_LOOKS.fullmatch(name):
            raise library.unknown_call(path.removeprefix("…."))
        return super().foreign(path, arguments, options)


def _declared_type(given: Any) -> DType | None:
    """A generator's member may name one of Python's types, or leave the type to its build."""
    first, *others = operands.flat([given or None])
    if others:
        raise operands.tuples()
    if first is None or isinstance(first, DType):
        return first
    if isinstance(first, Unknown) and first.name in _PYTHON_TYPES:
        return _PYTHON_TYPES[first.name]
    raise operands.unfit(first, "a type")


def _in_order(arguments: list[Any], options: dict[str, Any]) -> list[Any]:
    if strange := [key for key in options if key not in _KEYWORDS]:
        raise not_understood(
            f"The reader does not know the keyword {strange[0]}. Give the arguments in order."
        )
    return [*arguments, *(options[key] for key in sorted(options, key=_KEYWORDS.index))]
