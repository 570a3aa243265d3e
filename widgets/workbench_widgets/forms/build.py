"""The forms that say what a fusion computes: one for each op, and for inputs, scalars and outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import workbench
from workbench import Fusion
from workbench.inspector import StateView, operators
from workbench_widgets.forms.fields import Field, Form

_OPS = {name: op for name, op in operators().items() if hasattr(workbench, name) or hasattr(Fusion, name)}
_GROUPS = {  # by the family of the op
    "pointwise": "Pointwise, one operand",
    "reductions": "Reductions",
    "compute": "Indexing and stages",
    "ordered": "Scans, sorts and scatters",
    "random": "Random numbers",
    "attention": "Attention",
}
_PLACEHOLDERS = {
    "shape": "M, 1, 128",
    "is_new": "true, false",
    "axes": "0, 2",
    "order": "1, 0",
    "expanded": "0",
    "contiguity": "false, true",
    "strides": "12, 1",
    "strides_at": "5, 8",
    "widths": "1, 1",
    "starts": "0, 2",
    "stops": "None, 6",
    "name": "automatic",
    "names": "automatic",
    "bias": "none",
    "seed": "0",
    "offset": "automatic",
    "formula": "x[i0] + x[i0 + 1]",
}
# Where the docstring is about what only Python can pass.
_HELP = {
    "compute": "A stage, as in TVM and Halide. The formula gives the element at `i0`, `i1` and so on. "
    "Reduce as in `sum(a[i0, k] * b[k, i1] for k in range(64))`.",
    "update": "A stage that begins as `start`, and is changed step by step. To sum along each row, write "
    "`store([i0, r], x[i0, r - 1] + x[i0, r]) for r in range(1, 8)`. An `if` at the end skips steps.",
    "output": "Mark a tensor as the next output.",
    **dict.fromkeys(
        ("sum", "prod", "max", "min"),
        "Reduce a tensor over some of its axes. To reduce a formula, use `compute`.",
    ),
}


def _form(name: str) -> Form:
    function = getattr(workbench, name, None) or getattr(Fusion, name)
    form = Form.of(name, function, hidden=("operands", "fusion", "where", "nvfuser"))
    operands = [Field(letter, "operand") for letter in "xyz"[: _OPS[name][1]]] if name in _OPS else []
    # A reduction's `x` may be a formula in Python, but here it is always a tensor.
    others = [replace(field, kind="tensor") if field.name == "x" else field for field in form.fields]
    if name == "update":
        others = [
            Field("start", "tensors"),
            Field("formula", "formula"),
            *(x for x in others[2:] if x.name != "name"),
        ]
    if name == "input":  # left blank, its name is the next free one
        others = [replace(field, default=None) if field.name == "name" else field for field in others]
    return replace(form, fields=(*operands, *others))


FORMS = {name: _form(name) for name in ("input", "scalar", "output", *_OPS)}


def offer(form: Form) -> dict[str, Any]:
    """A form as the browser draws it."""
    controls = {field.name: field.control() for field in form.fields}
    for field in form.fields:
        is_all = (field.name, field.default) == ("axes", None)
        controls[field.name]["example"] = "all" if is_all else _PLACEHOLDERS.get(field.name, "")
    if form.name == "input":  # left blank, it would make a tensor with no axes
        controls["shape"]["value"] = "M, N"
    if form.name == "update":
        controls["formula"]["example"] = "store([r], x[r - 1] + x[r]) for r in range(1, 8)"
    help_ = _HELP.get(form.name) or " ".join(form.paragraphs).replace("a string is", "a name is")
    return {"name": form.name, "help": help_, "fields": list(controls.values())}


@cache
def catalogue() -> dict[str, Any]:
    """Every form, and the ops in groups for a menu."""
    groups: dict[str, list[str]] = {}
    for name, (family, arity) in _OPS.items():
        title = (
            f"Pointwise, {('one operand', 'two operands', 'three operands')[arity - 1]}"
            if arity
            else _GROUPS.get(family, "Shapes")
        )
        groups.setdefault(title, []).append(name)
    ops = [(title, sorted(group)) for title, group in groups.items()]
    return {"ops": ops, "forms": {name: offer(form) for name, form in FORMS.items()}}


def send(fusion: Fusion, form: Form, entries: Mapping[str, Any], old: Mapping[str, Any]) -> None:
    """Make a form's call. `old` has the arguments of the step that is being edited, if one is."""
    arguments = form.read(fusion, entries, old) | {"self": fusion, "fusion": fusion}
    arguments["operands"] = [arguments[field.name] for field in form.fields if field.kind == "operand"]
    if form.name == "input":
        arguments["name"] = arguments["name"] or StateView(fusion).free_name()
    if form.name == "update":
        arguments.pop("name", None)  # `names` has it too
    if form.name in ("compute", "update"):
        formula = arguments["formula"]
        arguments["formula"] = lambda *_: formula
    form.call(arguments)
