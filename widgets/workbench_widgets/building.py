"""The forms that say what a fusion computes. Those of ops are made from the signatures of the API."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import workbench
from workbench import Fusion, Tensor
from workbench.api.values import Scalar, expression
from workbench.arith.dtypes import DType
from workbench.arith.expr import Const, Expr, Symbol, find
from workbench.diagnostics import Kind, refusal
from workbench.ir.python_syntax import TensorRef, format_argument
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ops import OPERATORS
from workbench.ops.formulas import FORMULAS
from workbench.schedule.primitives.define import AddInput, AddOutput, AddScalar, Define
from workbench_widgets.expressions import read_value, read_values, spell_formula

_DECLARATIONS = ("input", "scalar", "output")
_REQUIRED = inspect.Parameter.empty
_EXAMPLES = {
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
}
_RARE = ("order", "expanded", "contiguity", "strides", "strides_at", "offset")
_GROUPS = {  # by the module that holds the op
    "pointwise": "Pointwise, of one",
    **dict.fromkeys(("reductions", "normalisations", "products"), "Reductions"),
    **dict.fromkeys(("indexing", "compute"), "Indexing and stages"),
}
_FORMULA_HELP = (
    "A stage, as in TVM and Halide. The formula gives the element at `i0`, `i1` and so on. "
    "Reduce as in `sum(a[i0, k] * b[k, i1] for k in range(64))`."
)
_REDUCTIONS = ("sum", "prod", "max", "min")  # in a formula they take more than a form can give


@dataclass(frozen=True, slots=True)
class Parameter:
    """`kind` is tensor, optional, tensors, operand, flag, dtype, list, value, formula, name or names."""

    name: str
    kind: str
    default: Any = _REQUIRED

    def offer(self) -> dict[str, Any]:
        default = None if self.default is _REQUIRED else self.default
        field = {"name": self.name, "kind": self.kind, "rare": False}
        if self.kind == "dtype":
            options = [(dtype.value, dtype.value) for dtype in DType]
            options = [("", "automatic"), *options] if self.default is None else options
            return field | {"kind": "one", "options": options, "value": default or options[0][0]}
        if self.kind in ("tensor", "operand", "flag", "tensors"):
            return field | {"value": [] if self.kind == "tensors" else default}
        value = "" if default in (None, ()) else str(default)
        example = "all" if (self.name, self.default) == ("axes", None) else _EXAMPLES.get(self.name, "")
        example = {
            "name": "automatic",
            "names": "automatic",
            "optional": "none",
            "formula": "x[i0] + x[i0 + 1]",
        }.get(self.kind, example)
        is_rare = self.name in _RARE and self.default is not _REQUIRED
        kind = "formula" if self.kind == "formula" else "text"
        return field | {"kind": kind, "value": value, "example": example, "rare": is_rare}

    def written(self, state: State, value: Any) -> Any:
        """An argument of a step, as its control shows it."""
        if self.kind == "tensors":
            return [state[item.id].name for item in value]
        if isinstance(value, TensorRef):
            return state[value.id].name
        if self.kind == "operand":
            return {"number": _spelled(state, value)}
        if self.kind == "formula":
            return spell_formula(state, value)
        if self.kind == "flag":
            return bool(value)
        if self.kind in ("name", "dtype") or value is None:
            return str(value or "")
        if self.kind == "names":
            return ", ".join(name or "" for name in value)
        return ", ".join(_spelled(state, item) for item in (value if isinstance(value, tuple) else (value,)))

    def read(self, fusion: Fusion, entered: Any, rank: int) -> Any:
        match self.kind:
            case "tensor" | "operand" if isinstance(entered, str):
                return fusion[entered]
            case "tensor" | "operand" if entered is None:
                raise refusal(Kind.BAD_ARGUMENT, f"Choose a tensor for {self.name}. Add an input first.")
            case "operand":
                return _known(fusion, read_value(fusion, entered["number"]))
            case "optional":
                return fusion[entered.strip()] if entered.strip() else None
            case "tensors":
                return [fusion[name] for name in entered]
            case "flag":
                return bool(entered)
            case "name" | "dtype":
                return entered.strip() or None
            case "names":
                return [name.strip() or None for name in entered.split(",")] if entered.strip() else []
            case _ if not entered.strip() and self.default is not _REQUIRED:
                return self.default
            case "list":
                return read_values(fusion, entered)
        return read_value(fusion, entered, rank=rank if self.kind == "formula" else 0)


def _spelled(state: State, value: Any) -> str:
    if isinstance(value, Symbol) and value.name.isidentifier():
        return value.name
    return repr(value) if isinstance(value, float) else format_argument(state, value)


def _known(fusion: Fusion, value: Any) -> Any:
    """A misspelt scalar would otherwise become a size that nothing ever gives a value to."""
    state = fusion._state
    known = {*state.inputs, *find(Symbol, *(size for tensor in state for size in tensor.shape))}
    for symbol in find(Symbol, value._expr) if isinstance(value, Scalar) else ():
        if symbol not in known:
            message = f"There is no size or scalar named {symbol.name}. Add it first, or write a number."
            if re.fullmatch("[ijk]|i[0-9]+", symbol.name):
                message += " A formula's indices are i0, i1 and so on, one for each size in its shape."
            raise refusal(Kind.NO_SUCH_SCALAR, message)
    return value


def _function(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(Fusion, name, None) or getattr(workbench, name)
    return function


@cache
def _parameters(name: str) -> tuple[Parameter, ...]:
    if name in FORMULAS:
        operands = [Parameter(letter, "operand") for letter in "xyz"[: FORMULAS[name].arity]]
        return (*operands, Parameter("name", "name", None))
    signature = inspect.signature(_function(name))
    given = [p for p in signature.parameters.values() if p.name not in ("self", "fusion")]
    if name in _REDUCTIONS:
        given = [given[0].replace(annotation="Tensor"), *(p for p in given[1:] if p.name != "where")]
    return tuple(Parameter(p.name, _kind(p), p.default) for p in given)


def _kind(parameter: inspect.Parameter) -> str:
    if parameter.name in ("dtype", "formula", "name", "names", "tensors"):
        return parameter.name
    if parameter.name in _EXAMPLES:
        return "list"
    kinds = {"Tensor": "tensor", "Value": "tensor", "Tensor | None": "optional", "bool": "flag"}
    return kinds.get(parameter.annotation, "value")


def form_of(name: str) -> dict[str, Any]:
    help_ = _FORMULA_HELP if name == "compute" else inspect.getdoc(_function(name)) or ""
    help_ = "Mark a tensor as the next output." if name == "output" else help_.replace("\n\n", " ")
    help_ = help_.replace("a string is", "a name is")
    help_ = "Over some of its axes. To reduce a formula, use `compute`." if name in _REDUCTIONS else help_
    fields = [parameter.offer() for parameter in _parameters(name)]
    if name == "input":  # left blank, it would make a tensor with no axes
        fields = [field | {"value": "M, N"} if field["name"] == "shape" else field for field in fields]
    return {"name": name, "help": help_, "fields": fields}


def is_building(name: str) -> bool:
    return name in _DECLARATIONS or name in OPERATORS


def _group(name: str) -> str:
    if name in FORMULAS:
        return f"Pointwise, of {('one', 'two', 'three')[FORMULAS[name].arity - 1]}"
    function = getattr(OPERATORS[name], "func", OPERATORS[name])  # it may be a partial
    return _GROUPS.get(function.__module__.rpartition(".")[2], "Shapes")


@cache
def catalogue() -> dict[str, Any]:
    """Every form, and the ops in groups for a menu."""
    groups: dict[str, list[str]] = {}
    for name in OPERATORS:
        if hasattr(workbench, name) or hasattr(Fusion, name):
            groups.setdefault(_group(name), []).append(name)
    names = [*_DECLARATIONS, *(name for group in groups.values() for name in group)]
    return {
        "ops": [(title, sorted(group)) for title, group in groups.items()],
        "forms": {name: form_of(name) for name in names},
    }


def arguments_of(step: Step) -> tuple[str, dict[str, Any]] | None:
    """The form that takes such a step, and the step's own arguments for its fields."""
    match step:
        case AddInput():
            return "input", {field.name: getattr(step, field.name) for field in fields(step)}
        case AddScalar(name, dtype):
            return "scalar", {"name": name, "dtype": dtype}
        case AddOutput(tensor):
            return "output", {"tensor": TensorRef(tensor)}
        case Define(operator, arguments, options, names) if operator in catalogue()["forms"]:
            given = dict(zip((p.name for p in _parameters(operator)), arguments, strict=False)) | dict(
                options
            )
            return operator, given | {"name": next(iter(names), None), "names": names}
    return None


def filled(state: State, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {p.name: p.written(state, arguments[p.name]) for p in _parameters(name) if p.name in arguments}


def send(fusion: Fusion, name: str, entered: Mapping[str, Any], kept: Mapping[str, Any]) -> None:
    """Call the API. Where a field still shows what is in `kept`, that is used: text may not say it all."""
    shown, values = filled(fusion._state, name, kept), dict[str, Any]()
    for parameter in _parameters(name):
        key = parameter.name
        if key in shown and shown[key] == entered[key]:
            values[key] = _handle(fusion, kept[key])
        else:
            values[key] = parameter.read(fusion, entered[key], len(values.get("shape", ())))
    if name == "input":
        values["name"] = values["name"] or fusion._state.free_name()
    if name == "compute":
        formula = Scalar(fusion, expression(_known(fusion, values["formula"])))
        values |= {"formula": lambda *_: formula, "fusion": fusion}
    if name in FORMULAS:
        label = values.pop("name")
        _function(name)(*values.values(), name=label, nvfuser=kept.get("nvfuser", False))
    else:
        _function(name)(*[fusion][: hasattr(Fusion, name)], **values)


def _handle(fusion: Fusion, value: Any) -> Any:
    if isinstance(value, tuple):
        return [_handle(fusion, item) for item in value]
    if isinstance(value, TensorRef):
        return Tensor(fusion, value.id)
    return Scalar(fusion, value) if isinstance(value, Expr) and not isinstance(value, Const) else value
