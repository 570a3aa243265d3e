"""A form is a function of the public API, with a field for each parameter.

The parameter's type decides which control the field has, and how what is entered there is read.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench import Error, Fusion, Tensor
from workbench.diagnostics import Kind, refusal
from workbench.inspector import choices, format_value, parse_value

REQUIRED = inspect.Parameter.empty
# The kind of field for each annotation. The first pattern that matches decides, and the default is "value".
_KINDS = {
    r"bool$": "flag",
    r"Tensor( \| str)?$|Value$": "tensor",
    r"Tensor( \| str)? \| None$": "optional tensor",
    r"Tensors|Sequence\[Tensor": "tensors",
    r"Mapping": "pairs",
    r"Callable": "formula",
    r"Sequence\[str\]$": "words",
    r".*Sequence|Axes|Over": "list",
    r"str( \| None)?$": "word",
}
_TEXT_KINDS = ("optional tensor", "pairs", "words", "list", "word", "value")
_MAY_BE_EMPTY = ("shape",)  # a tensor may have no axes
_KEY = re.compile(r"(?:^|[\s,;])\s*(-?[\w.]+)\s*=")
# These are folded away, where they have a default.
_RARE: tuple[str, ...] = (
    "order",
    "expanded",
    "contiguity",
    "strides",
    "strides_at",
    "offset",
    "tail",
    "alone",
)
_RARE += ("selected", "readers", "types", "load", "factor_axis", "update_only")
_RARE += ("cache_op", "registers", "slice_position", "pending", "force")


@dataclass(frozen=True, slots=True)
class Field:
    """One parameter. Besides those of `_KINDS`, its `kind` may be "one", "many", "operand" or "position"."""

    name: str
    kind: str
    default: Any = REQUIRED
    choices: Sequence[str] = ()

    @classmethod
    def of(cls, method: str, parameter: inspect.Parameter) -> Field:
        name, annotation = parameter.name, str(parameter.annotation)
        if parameter.kind is parameter.VAR_POSITIONAL:
            annotation = f"Sequence[{annotation}]"
        if words := choices(method, name):
            return cls(name, "many" if "[" in annotation else "one", parameter.default, words)
        kind = next((kind for pattern, kind in _KINDS.items() if re.match(pattern, annotation)), "value")
        return cls(name, kind, parameter.default)

    def control(self) -> dict[str, Any]:
        """What the browser needs to draw it, with its default entered."""
        default = None if self.default is REQUIRED else self.default
        control = {
            "name": self.name,
            "kind": "text" if self.kind in _TEXT_KINDS else self.kind,
            "value": self.entry(list(default) if isinstance(default, tuple) else default),
            "rare": self.name in _RARE and self.default is not REQUIRED,
        }
        if self.choices:
            blank = [("", "automatic")] if self.kind == "one" and self.default is None else []
            control["options"] = [*blank, *((word, word) for word in self.choices)]
            control["value"] = self.choices[0] if self.default is REQUIRED else control["value"]
        return control

    def entry(self, value: Any) -> Any:
        """An argument, as the control holds it."""
        match self.kind:
            case "flag":
                return bool(value)
            case "tensors" | "many":
                return [item if isinstance(item, int) else format_value(item) for item in value or ()]
            case "tensor" | "operand" if value is None:
                return None
            case "operand" if not isinstance(value, Tensor):
                return {"number": format_value(value)}
            case "one" if isinstance(value, int):
                return value
            case "words":
                return ", ".join(word or "" for word in value or ())
        return "" if value is None else format_value(value)

    def read(self, fusion: Fusion, entry: Any, rank: int = 0) -> Any:
        """The argument that an entry stands for. A formula has `rank` indices."""
        entry = entry.strip() if isinstance(entry, str) and self.kind in _TEXT_KINDS else entry
        if entry in ("", [], None) and self.default is not REQUIRED:
            return self.default
        typed = entry["number"] if isinstance(entry, dict) else entry
        is_typed = isinstance(entry, dict) or self.kind in (*_TEXT_KINDS, "formula", "position")
        if is_typed and isinstance(typed, str) and not typed.strip() and self.name not in _MAY_BE_EMPTY:
            raise refusal(Kind.BAD_ARGUMENT, f"Fill in the field {self.name}.")
        try:
            return self._argument(fusion, entry, rank)
        except Error as error:
            if not is_typed:
                raise
            message = f"In the field {self.name}: {error.diagnostic.message}"
            raise Error(replace(error.diagnostic, message=message)) from None

    def _argument(self, fusion: Fusion, entry: Any, rank: int) -> Any:
        match self.kind:
            case "tensor" | "operand" if entry is None:
                raise refusal(Kind.BAD_ARGUMENT, f"Choose a tensor for {self.name}. Add an input first.")
            case "tensor" if entry == "":
                raise refusal(
                    Kind.NO_PRODUCER, "The selected tensor has no producer. Select a tensor that has one."
                )
            case "tensors" | "many" if not entry:
                what = "tensor" if self.kind == "tensors" else "axis"
                raise refusal(Kind.BAD_ARGUMENT, f"Choose at least one {what} for {self.name}.")
            case "operand" if isinstance(entry, dict):
                return parse_value(fusion, entry["number"], is_operand=True)
            case "tensor" | "optional tensor" | "operand":
                return fusion[entry]
            case "tensors":
                return [fusion[name] for name in entry]
            case "words":
                return [word.strip() or None for word in entry.split(",")]
            case "pairs":
                return read_pairs(fusion, entry)
            case "list":  # commas may be left out between plain numbers and names
                text = ",".join(entry.split()) if re.fullmatch(r"[\w\s]*", entry) else entry
                value = parse_value(fusion, text or "[]")
                return value if isinstance(value, list) else [value]
            case "value" | "position" | "formula":
                return parse_value(fusion, entry, rank=rank if self.kind == "formula" else None)
        return entry


def split_pairs(text: str) -> dict[str, str]:
    """Each key with the text of its value. Commas between the pairs may be left out.

    >>> split_pairs("B=4 H = 2 * 4, N=")
    {'B': '4', 'H': '2 * 4', 'N': ''}
    """
    before, *parts = _KEY.split(text.strip())
    pairs = {key: value.strip(" ,;") for key, value in zip(parts[::2], parts[1::2], strict=True)}
    if before.strip(" ,;") or len(parts) > 2 * len(pairs):
        message = (
            f"Cannot read {text.strip()!r:.80}. Write each name once, with its value, as in M=1024, N=512."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    return pairs


def read_pairs(fusion: Fusion, text: str) -> dict[Any, Any]:
    """Text such as `M=1024, N=512` or `0=1`. A key whose value is left blank is left out."""
    found = {key: parse_value(fusion, value) for key, value in split_pairs(text).items() if value}
    if not found:
        raise refusal(Kind.BAD_ARGUMENT, "Write each name or position with its value, as in M=1024, N=512.")
    return {int(key) if re.fullmatch("-?[0-9]{1,18}", key) else key: value for key, value in found.items()}


@dataclass(frozen=True, slots=True)
class Form:
    name: str
    function: Callable[..., object]
    fields: tuple[Field, ...]

    @classmethod
    def of(cls, name: str, function: Callable[..., object], hidden: Collection[str]) -> Form:
        """A form with a field for each parameter but the `hidden` ones."""
        parameters = inspect.signature(function).parameters.values()
        shown = (p for p in parameters if p.name not in ("self", *hidden) and p.kind is not p.VAR_KEYWORD)
        return cls(name, function, tuple(Field.of(function.__name__, parameter) for parameter in shown))

    @property
    def paragraphs(self) -> list[str]:
        """Those of the function's docstring, without its examples."""
        return (inspect.getdoc(self.function) or "").partition(">>>")[0].strip().split("\n\n")

    def entries(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {
            field.name: field.entry(arguments[field.name]) for field in self.fields if field.name in arguments
        }

    def read(self, fusion: Fusion, entries: Mapping[str, Any], old: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments. Where a field still shows an `old` one, that is kept: text may not say it all."""
        shown, arguments = self.entries(old), dict(old)
        for field in self.fields:
            if field.name not in shown or shown[field.name] != entries[field.name]:
                rank = _rank(arguments) if field.kind == "formula" else 0
                arguments[field.name] = field.read(fusion, entries[field.name], rank)
        return arguments

    def call(self, arguments: Mapping[str, Any]) -> None:
        """Call the function with those of the arguments that it takes."""
        bound = inspect.signature(self.function).bind_partial()
        bound.arguments.update(
            {name: arguments[name] for name in bound.signature.parameters if name in arguments}
        )
        self.function(*bound.args, **bound.kwargs)


def _rank(arguments: Mapping[str, Any]) -> int:
    """How many indices a formula has: one for each size of a `compute`, or each axis that is updated."""
    return len(arguments["start"][0].shape if "start" in arguments else arguments["shape"])
