"""A form is made from a signature alone."""

from __future__ import annotations

from collections.abc import Sequence

import workbench as wb
from workbench import Tensor
from workbench_widgets.forms.fields import Form


def test_a_new_function_gets_its_controls_and_its_arguments_from_its_annotations():
    calls = []

    def swizzle(like: Tensor | str, widths: Sequence[int], bits: int = 3, *, xor: bool = True) -> None:
        calls.append((like.name, widths, bits, xor))

    form, f = Form.of("swizzle", swizzle, hidden=()), wb.Fusion()
    f.input("x", (4,))
    controls = [(control["kind"], control["value"]) for control in (field.control() for field in form.fields)]
    assert controls == [("tensor", None), ("text", ""), ("text", "3"), ("flag", True)]
    form.call(form.read(f, {"like": "x", "widths": "8, 2 * 2", "bits": "", "xor": False}, {}))
    assert calls == [("x", [8, 4], 3, False)]


def test_an_enum_in_the_field_of_a_step_becomes_a_menu():
    [memory] = Form.of("set_memory", Tensor.set_memory, hidden=()).fields
    assert {word for word, _ in memory.control()["options"]} == {"local", "shared", "global", "tensor"}
