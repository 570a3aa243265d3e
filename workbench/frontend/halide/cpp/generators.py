"""A generator class: its inputs, outputs and parameters, then its methods."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from workbench.arith.dtypes import DType
from workbench.frontend.cpp.syntax import Syntax
from workbench.frontend.cpp.values import Braces, Place
from workbench.frontend.halide import library, operands
from workbench.frontend.halide.cpp.classes import ClassReader
from workbench.frontend.halide.cpp.types import template_parts
from workbench.frontend.halide.generating import Interface
from workbench.frontend.halide.library.expressions import given_name
from workbench.frontend.halide.model import Model
from workbench.frontend.interp.values import Unknown, check_length, not_understood

_MEMBERS = ("Input", "Output", "GeneratorParam", "ScheduleParam")


class GeneratorReader(ClassReader):
    def __init__(self, m: Model) -> None:
        super().__init__(m)
        self.interface = Interface(m)
        self._output_arrays: list[list[Any]] = []

    def is_type(self, name: str) -> bool:
        return name in _MEMBERS or super().is_type(name)

    def converted(self, value: Any, type_: str) -> Any:
        if self.spelled(type_)[0] not in _MEMBERS:
            return super().converted(value, type_)
        return self.constructed(type_, value) if isinstance(value, Braces) else value

    def constructed(self, type_: str, arguments: Sequence[Any]) -> Any:
        role, held = self.spelled(type_)
        if role not in _MEMBERS:
            return super().constructed(type_, arguments)
        name = given_name(tuple(arguments)) or role.lower()
        rest = list(arguments[1:])
        if role.endswith("Param"):
            given = self.recording.given(name)
            return self.converted(rest[0] if given is None and rest else given, held)
        if held.endswith("]"):
            item, _, length = held[:-1].rpartition("[")
            count = self.length([length]) if length else self.recording.given(f"{name}_size")
            if not isinstance(count, int):
                advice = f"Paste with {name}_size=… to give it."
                raise not_understood(f"The build sets the length of {name}. {advice}", f"{name}_size")
            names = [f"{name}_{at}" for at in range(check_length(count))]
            made = [self.constructed(f"{role}<{item}>", [each, *rest]) for each in names]
            self._output_arrays += [made] * (role == "Output")
            return made
        kind, template = self.spelled(held)
        element, *rank = template_parts(template)
        types = [x for x in operands.flat(rest) if isinstance(x, DType)]
        if len(types) > 1:
            raise operands.tuples()
        dtype = self.dtype(kind) or self.dtype(element) or (types[0] if types else None)
        numbers = [x for x in rest if isinstance(x, int | float)]
        if self.dtype(kind) and role == "Input":
            return self.interface.scalar(name, dtype or DType.INT32, numbers[0] if numbers else None)
        if rank:
            numbers = [int(rank[0][:2]) if rank[0].isdecimal() else self.lookup(rank[0])]
        dimensions = (
            0 if self.dtype(kind) else numbers[0] if numbers and isinstance(numbers[0], int) else None
        )
        return (self.interface.image if role == "Input" else self.interface.output)(name, dtype, dimensions)

    def store(self, place: Place, value: Any, target: Syntax) -> None:
        if self.spelled(place.type)[0] == "Output" or any(
            place.holder is each for each in self._output_arrays
        ):
            value = self.interface.replace(place.value, library.call_function(self.m, "Func", [value]))
        super().store(place, value, target)

    def call_function(self, name: str, arguments: Sequence[Any], template: str) -> Any:
        if re.fullmatch(r"add_(?:in|out)put", name):
            return self.constructed(f"{name[4:].title()}<{template}>", arguments)
        if name == "context":
            return Unknown("it is the generator's context")
        return super().call_function(name, arguments, template)
