"""The kinds of field in a step's form: what each offers, and how its answer is read."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from workbench.arith.expr import Expr, Symbol, find
from workbench.arith.printer import format_expr, format_extent
from workbench.diagnostics import Kind, refusal
from workbench.draw.style import shortened
from workbench.ir.domain import AxisId
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor


@dataclass(frozen=True, slots=True)
class Selection:
    state: State
    tensor: Tensor
    axis: AxisId | None

    @property
    def loop(self) -> int | None:
        """The place of the selected axis, if it is a loop."""
        return self.tensor.loop.index(self.axis) if self.axis in self.tensor.loop else None

    def pair(self) -> list[int]:
        """The selected loop and the next, or the nearest two that exist."""
        count = len(self.tensor.loop)
        first = max(min(self.loop or 0, count - 2), 0)
        return list(range(first, min(first + 2, count)))

    def loops(self) -> list[tuple[int, str]]:
        axes = enumerate(self.tensor.domain(self.tensor.loop))
        return [(n, f"{n}: {axis.name} {shortened(format_extent(axis.extent), 14)}") for n, axis in axes]


@dataclass(frozen=True, slots=True)
class Field:
    """`name` is the parameter of the API. `offer` gives the kind of control, its value and its options."""

    name: str
    offer: Callable[[Selection], dict[str, Any]]
    read: Callable[[Any], Any] = lambda value: value
    is_rare: bool = False  # folded away until asked for
    names_tensor: bool = False  # a step holds its id, or None

    def written(self, at: Selection, value: Any) -> Any:
        """What a step holds for this parameter, as the control shows it."""
        offered = self.offer(at)
        if self.names_tensor:
            return "" if value is None else at.state[value].name
        match offered["kind"]:
            case "tensors":
                return [at.state[tensor].name for tensor in value or ()]
            case "text" | "position":
                return _as_text(value)
            case "many":
                return [_from_start(item, len(offered["options"])) for item in value or ()]
            case "one":
                return _from_start(value, len(offered["options"]))
        return value


def _from_start(value: Any, count: int) -> Any:
    return value + count if isinstance(value, int) and value < 0 else value


def _as_text(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join("=".join(map(str, x)) if isinstance(x, tuple) else _as_text(x) for x in value)
    return format_expr(value) if isinstance(value, Expr) else "" if value is None else str(value)


def _one_of(options: Iterable[tuple[Any, str]], value: Any) -> dict[str, Any]:
    return {"kind": "one", "options": list(options), "value": value}


def choice(name: str, options: Iterable[str], *, value: str | None = None, is_rare: bool = False) -> Field:
    listed = [(str(option), str(option)) for option in options]
    return Field(name, lambda _: _one_of(listed, value or listed[0][0]), is_rare=is_rare)


def flag(name: str, value: bool = False, *, is_rare: bool = False) -> Field:
    return Field(name, lambda _: {"kind": "flag", "value": value}, is_rare=is_rare)


def axis(name: str = "axis", *, after: int = 0, pair: bool = False) -> Field:
    """The selected loop, or the one `after` it. One of a `pair` starts where both exist."""

    def offer(at: Selection) -> dict[str, Any]:
        first = max(min(at.loop or 0, len(at.tensor.loop) - 1 - pair), 0)
        return _one_of(at.loops(), min(first + after, max(len(at.tensor.loop) - 1, 0)))

    return Field(name, offer)


def place(name: str) -> Field:
    """A place in the loop domain; at first, the one after the selected loop."""

    def offer(at: Selection) -> dict[str, Any]:
        count = len(at.tensor.loop)
        return _one_of(((n, f"place {n}") for n in range(count)), ((at.loop or 0) + 1) % max(count, 1))

    return Field(name, offer)


def position(*, whole: bool = False) -> Field:
    """Just inside the selected loop; or, with none or with `whole`, inside all."""

    def offer(at: Selection) -> dict[str, Any]:
        names = [axis.name for axis in at.tensor.domain(at.tensor.loop)]
        options = [(0, "0: outside all"), *((n, f"{n}: inside {name}") for n, name in enumerate(names, 1))]
        return _one_of(options, len(names) if whole or at.loop is None else at.loop + 1)

    return Field("position", offer)


def outer_position() -> Field:
    """Just outside the selected loop."""
    return Field("position", lambda at: position().offer(at) | {"value": at.loop or 0})


def position_in(host: str) -> Field:
    """Among the loops of whichever tensor the field `host` names; at first, inside the outermost."""
    return Field(
        "position",
        lambda at: {"kind": "position", "host": host, "loops": _loop_names(at.state), "value": "1"},
        read_integer,
    )


@per_state
def _loop_names(state: State) -> dict[str, list[str]]:
    return {tensor.name: [axis.name for axis in tensor.domain(tensor.loop)] for tensor in state}


def consumer() -> Field:
    """At first, the one that it is placed in, or else its first."""

    def offer(at: Selection) -> dict[str, Any]:
        host = [at.tensor.placement.consumer] if at.tensor.placement else []
        return {"kind": "tensor", "value": at.state[(*host, *at.tensor.consumers, at.tensor.id)[0]].name}

    return Field("consumer", offer, names_tensor=True)


def producer(name: str = "producer", *, blank: str = "") -> Field:
    """One of the tensors that it reads, computed ones first. `blank` labels the choice of none."""

    def offer(at: Selection) -> dict[str, Any]:
        read = sorted((at.state[id_] for id_ in at.tensor.producers), key=lambda tensor: tensor.is_input)
        options = [(tensor.name, tensor.name) for tensor in read]
        options = [("", blank or "none"), *options] if blank or not options else options
        return _one_of(options, options[0][0])

    def read(chosen: str) -> str | None:
        if not (chosen or blank):
            raise refusal(Kind.NO_PRODUCER, "It reads no tensor. Select one that does.")
        return chosen or None

    return Field(name, offer, read, names_tensor=True)


def readers() -> Field:
    """Choosing none means all."""

    def offer(at: Selection) -> dict[str, Any]:
        names = [at.state[id_].name for id_ in at.tensor.consumers]
        return {"kind": "tensors", "options": [(name, name) for name in names], "value": []}

    return Field("readers", offer, lambda names: names or None, is_rare=True)


def cuts() -> Field:
    return Field(
        "tensors",
        lambda at: {"kind": "tensors", "value": [at.tensor.name]},
        lambda names: _at_least_one(names, "tensor"),
    )


def tensors(name: str, *, optional: bool) -> Field:
    """For an optional one, choosing none means all."""
    return Field(
        name,
        lambda _: {"kind": "tensors", "value": []},
        lambda names: (names or None) if optional else _at_least_one(names, "tensor"),
        is_rare=optional,
    )


def several(name: str, options: Iterable[str]) -> Field:
    listed = [(str(option), str(option)) for option in options]
    return Field(
        name, lambda _: {"kind": "many", "options": listed, "value": []}, lambda chosen: chosen or None, True
    )


def axes(name: str = "axes") -> Field:
    """At first, the selected loop, or else the first reduction."""

    def offer(at: Selection) -> dict[str, Any]:
        reduced = [n for n, axis in enumerate(at.tensor.domain(at.tensor.loop)) if axis.is_reduction]
        first = (*reduced, 0)[0] if at.loop is None else at.loop
        return {"kind": "many", "options": at.loops(), "value": [first]}

    return Field(name, offer, lambda chosen: _at_least_one(chosen, "axis"))


def neighbours() -> Field:
    """Several loops, in the order of picking; at first, the selected one and the next."""

    def offer(at: Selection) -> dict[str, Any]:
        return {"kind": "many", "options": at.loops(), "value": at.pair()}

    return Field("axes", offer, lambda chosen: _at_least_one(chosen, "axis"))


def _at_least_one(chosen: list[Any], what: str) -> list[Any]:
    if not chosen:
        raise refusal(Kind.BAD_ARGUMENT, f"Choose at least one {what}.")
    return chosen


def text(
    name: str,
    value: Callable[[Selection], str],
    read: Callable[[str], Any] = str.strip,
    *,
    is_rare: bool = False,
) -> Field:
    return Field(name, lambda at: {"kind": "text", "value": value(at)}, read, is_rare)


def read_integer(written: str) -> int:
    if not re.fullmatch(r"\s*-?[0-9]{1,18}\s*", written):
        raise refusal(Kind.BAD_ARGUMENT, f"{written.strip()!r} is not a whole number. Write one such as 4.")
    return int(written)


def read_size(written: str) -> int | str:
    return written.strip() if written.strip().isidentifier() else read_integer(written)


def read_factors(written: str) -> list[int | str]:
    return [read_size(word) for word in written.replace(",", " ").split()]


def read_optional(written: str) -> int | None:
    return read_integer(written) if written.strip() else None


def read_integers(written: str) -> list[int]:
    return [read_integer(word) for word in written.replace(",", " ").split()]


def read_moves(written: str) -> dict[int, int]:
    pairs = [part.partition("=") for part in written.split(",")]
    return {read_integer(old): read_integer(new) for old, _, new in pairs}


def spell_sizes(at: Selection) -> str:
    names = dict.fromkeys(symbol.name for tensor in at.state for symbol in find(Symbol, *tensor.shape))
    return ", ".join(f"{name}={at.state.sizes.get(name, '')}" for name in names)


def read_number(written: str) -> Any:
    if re.fullmatch(r"\s*-?[0-9]{1,20}\s*", written):
        return int(written)
    try:
        return float(written)
    except ValueError:
        raise refusal(
            Kind.BAD_ARGUMENT, f"{written.strip()!r} is not a number. Write one such as 4."
        ) from None


def read_sizes(written: str) -> dict[str, int]:
    """A size that is left blank stays as it is."""
    pairs = [part.rpartition("=") for part in written.split(",") if part.strip()]
    sizes = {name.strip(): read_number(value) for name, _, value in pairs if value.strip()}
    if not sizes or "" in sizes:
        raise refusal(Kind.BAD_ARGUMENT, "Write the symbolic sizes and their values, as in M=1024, N=512.")
    return sizes
