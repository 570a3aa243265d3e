"""A generator class: its inputs, outputs and parameters, then its methods."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from workbench.arith.dtypes import DType
from workbench.frontend.halide import operands
from workbench.frontend.halide.generating import Interface
from workbench.frontend.halide.language import Func
from workbench.frontend.halide.library.expressions import given_name
from workbench.frontend.interp.cpp import program
from workbench.frontend.interp.cpp.functions import template_names
from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.source.outline import Passage, statements
from workbench.frontend.interp.cpp.type_names import template_parts
from workbench.frontend.interp.cpp.values import Vector
from workbench.frontend.interp.values import check_length, not_understood, out_of_scope

GENERATOR = re.compile(
    r"(?:template\s*<(?P<parameters>[^;{}]*)>\s*)?(?:class|struct)\s+(?P<name>\w+)[^;{]{0,300}\bGenerator\s*<"
)
MEMBERS = ("Input", "Output", "GeneratorParam", "ScheduleParam")
_METHODS = ("configure", "generate", "build", "schedule")


def follow(cpp: Interpreter, interface: Interface, generator: Passage, items: Sequence[Passage]) -> None:
    """A template takes the arguments with which it is first registered."""
    found = GENERATOR.match(generator.bare)
    name, parameters = (found["name"], found["parameters"] or "") if found else ("", "")
    registration = re.compile(rf"HALIDE_REGISTER_GENERATOR\w*\(\s*{name}\s*<(.{{1,80}}?)>\s*,")
    if given := next(filter(None, (registration.search(item.bare) for item in items)), None):
        cpp.aliases.update(zip(template_names(parameters), template_parts(given[1]), strict=False))
    outside = [item for item in items if item.header and item.header["name"].startswith(f"{name}::")]
    members = [*statements(generator.body), *outside]
    program.define(cpp, members, as_members=True)
    program.execute(cpp, members)
    cpp.scope.update({f"this->{key}": place for key, place in cpp.scope.maps[0].items()})
    for wanted in _METHODS:
        for method in members:
            if method.header and method.header["name"].rpartition("::")[2] == wanted:
                with cpp.scoped(cpp.scope):
                    jump = program.execute_function(cpp, method)
                if jump and isinstance(jump.value, Func):
                    interface.outputs.append(jump.value)
    interface.finish()


def member(cpp: Interpreter, interface: Interface, role: str, held: str, arguments: Sequence[Any]) -> Any:
    """`Input<Buffer<float, 2>> x{"x"}` has the role `Input`, and holds a `Buffer<float, 2>`."""
    name, rest = given_name(tuple(arguments)) or role.lower(), list(arguments[1:])
    if role.endswith("Param"):
        given = cpp.recording.given(name)
        return cpp.dialect.converted(rest[0] if given is None and rest else given, held)
    if held.endswith("]"):
        item, _, length = held[:-1].rpartition("[")
        count = cpp.lookup(length) if length else cpp.recording.given(f"{name}_size")
        if not isinstance(count, int):
            advice = f"Pass it as wb.paste(text, {name}_size=…)."
            message = f"The length of the array {name} is set when the generator is built. {advice}"
            raise not_understood(message, f"{name}_size")
        names = [f"{name}_{at}" for at in range(check_length(count))]
        return Vector(
            (member(cpp, interface, role, item, [each, *rest]) for each in names), f"{role}<{item}>"
        )
    kind, template = cpp.spelled(held)
    element, *rank = template_parts(template)
    types = [x for x in operands.flat(rest) if isinstance(x, DType)]
    if len(types) > 1 and role == "Input":
        raise out_of_scope("an input that holds tuples")
    dtype = cpp.dtype(kind) or cpp.dtype(element) or (types[0] if types else None)
    numbers = [cpp.lookup(rank[0])] if rank else [x for x in rest if isinstance(x, int | float)]
    if cpp.dtype(kind) and role == "Input":
        return interface.scalar(name, dtype or DType.INT32, numbers[0] if numbers else None)
    dimensions = 0 if cpp.dtype(kind) else numbers[0] if numbers and isinstance(numbers[0], int) else None
    return (interface.image if role == "Input" else interface.output)(name, dtype, dimensions)
