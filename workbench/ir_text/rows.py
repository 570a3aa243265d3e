"""The kinds of row in `op_table`, and the templates in which a row spells a call.

A template is the call as nvFuser writes it, with a hole for each argument. A hole has the name of a parameter
of the workbench's op, or of a field of its step:

    {axis}         the argument, with numbers written as plain numbers
    {shape!v}      the argument, with numbers written as nvFuser's `Val`s
    {inner:, %}    the text after the colon, with the argument for `%`, or nothing if it has its default value

In `new|old(...)` the first name is the one written, and all are read. One template serves both directions:

>>> row = Row("gather", python="fd.ops.gather|torch_gather({x}, {index}, dim={axis})")
>>> fill(row.template("python"), lambda name, _: {"x": "T0", "index": "T1", "axis": "2"}[name])
'fd.ops.gather(T0, T1, dim=2)'
>>> signature = row.signature("python")
>>> signature.names, [(x.name, x.keyword) for x in signature.parameters]
(('fd.ops.gather', 'fd.ops.torch_gather'), [('x', None), ('index', None), ('axis', 'dim')])
"""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NewType

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr
from workbench.ids import TensorId
from workbench.ir.python_syntax import TensorRef
from workbench.ir.step import STEP_TYPES, Step, parameters
from workbench.ir.tensor import Tensor
from workbench.ops import OPERATORS
from workbench.schedule.primitives.define import Define

Language = Literal["cpp", "python", "printed"]
Size = NewType("Size", Expr)  # a scalar that is an extent, a position or a width
REQUIRED = inspect.Parameter.empty

_HOLE = re.compile(r"\{(\w+)(!v)?(?::([^}]*))?\}")
_OTHER_NAMES = re.compile(r"(?:\|[\w:]+)+(?=\(|$)")
_ONE_CALL = re.compile(r"(\{\w+\}(?:->|\.))?((?:\w+\.)*)([\w:|]+)\(([^()]*)\)")
_ARGUMENT = re.compile(r"\s*(?:(\w+) ?= ?)?(?:std::\w+<[\w*]+>)?\{(\w+)\}\s*")

# The ops check their own arguments, so most are annotated `Any`. A reader converts by these types.
_TYPES_BY_NAME: Mapping[str, Any] = {
    **dict.fromkeys(("axes", "order"), list[int]),
    **dict.fromkeys(("shape", "widths", "starts", "stops"), list[Size]),
    **{"is_new": list[bool], "tensors": list[TensorRef], "dtype": DType, "length": Size},
}


def holes(template: str) -> set[str]:
    return {name for name, *_ in _HOLE.findall(template)}


def fill(template: str, spell: Callable[[str, bool], str], defaults: Collection[str] = ()) -> str:
    """`spell` is given each hole's name, and whether it wants a `Val`. `defaults` may be left out."""

    def text(hole: re.Match[str]) -> str:
        name, as_val, around = hole.groups()
        return "" if around and name in defaults else (around or "%").replace("%", spell(name, bool(as_val)))

    return _HOLE.sub(text, template).replace("(, ", "(")


class Parameter(NamedTuple):
    """`name` is the workbench's, and `keyword` is nvFuser's, where the call has one."""

    name: str
    keyword: str | None
    type: Any
    default: Any


class Signature(NamedTuple):
    """A template as a reader needs it. The object of a method is its first parameter."""

    names: tuple[str, ...]
    is_method: bool
    parameters: tuple[Parameter, ...]


@dataclass(frozen=True)
class Row:
    """An op of `OPERATORS`, or a kind of step, with its template in each language that has it.

    A pointwise op takes its operands in order, so its templates are only names.
    """

    name: str
    cpp: str | None = None
    python: str | None = None
    printed: str | None = None
    keywords: Mapping[str, str] = field(default_factory=dict)  # Python's, for holes that are written bare
    sign: str | None = None  # the operator that a dump prints
    has_float_form: bool = False  # on floats a dump adds an f to its name, as CUDA does

    def template(self, language: Language) -> str | None:
        spelling = getattr(self, language)
        return spelling and _OTHER_NAMES.sub("", spelling)

    def signature(self, language: Language) -> Signature | None:
        """None unless the template is one call, with nothing but holes for its arguments."""
        spelling = fill(getattr(self, language) or "", lambda name, _: f"{{{name}}}")
        if not (call := _ONE_CALL.fullmatch(spelling)):
            return None
        receiver, path, names, listed = call.groups()
        texts = [receiver.rstrip("->.")] if receiver else []
        texts += listed.split(",") if listed else []
        arguments = [found.groups() for text in texts if (found := _ARGUMENT.fullmatch(text))]
        own, keywords = self._parameters(), self.keywords if language == "python" else {}
        required = {name for name, (_, default) in own.items() if default is REQUIRED}
        if len(arguments) < len(texts) or not required <= {name for _, name in arguments} <= own.keys():
            return None
        taken = (Parameter(name, keyword or keywords.get(name), *own[name]) for keyword, name in arguments)
        return Signature(tuple(path + name for name in names.split("|")), bool(receiver), tuple(taken))

    def step(self, given: Mapping[str, Any]) -> Step:
        """The step for a call, given the values of its holes. A flag, and what follows one, goes by name."""
        given = {name: frozen(value) for name, value in given.items()}
        if self.name in STEP_TYPES:
            kind = STEP_TYPES[self.name]
            # nvFuser takes an empty list for all, as None is taken here.
            absent = {x.name: None for x in parameters(kind) if x.is_optional and given.get(x.name) == ()}
            return kind(**{name: _ids(value) for name, value in given.items()} | absent)
        arguments, options, is_named = [], [], False
        for name, (type_, default) in self._parameters().items():
            value = given.get(name, default)
            value = value.value if isinstance(value, DType) else value
            is_named |= type_ is bool or value is None
            if not is_named:
                arguments.append(value)
            elif value != default:
                options.append((name, value))
        return Define(self.name, tuple(arguments), tuple(options))

    def _parameters(self) -> dict[str, tuple[Any, Any]]:
        """The type and the default of each parameter of the op, or of each field of the step."""
        if self.name in STEP_TYPES:
            fields = parameters(STEP_TYPES[self.name])
            types = {x.name: _as_passed(x.type | None if x.is_optional else x.type) for x in fields}
            return {x.name: (types[x.name], REQUIRED if x.is_required else x.default) for x in fields}
        signature = inspect.signature(OPERATORS[self.name], eval_str=True)
        return {
            name: (_TYPES_BY_NAME.get(name) or _as_passed(x.annotation), x.default)
            for name, x in list(signature.parameters.items())[1:]
        }


@dataclass(frozen=True)
class Unsupported:
    """A feature of nvFuser's that stops a reader, with a pattern for its whole names in each language."""

    feature: str
    cpp: str | None = None
    python: str | None = None
    printed: str | None = None


def _as_passed(type_: Any) -> Any:
    """The type in which a program passes what an op or a step holds in `type_`."""
    match typing.get_args(type_):
        case (item, rest) if rest is ...:
            return list[_as_passed(item)]  # type: ignore[misc]
        case (item, rest) if rest is type(None):
            return _as_passed(item) | None
    return {Tensor: TensorRef, TensorId: TensorRef, Any: Expr}.get(type_, type_)


def frozen(value: Any) -> Any:
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def _ids(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_ids, value))
    return value.id if isinstance(value, TensorRef) else value
