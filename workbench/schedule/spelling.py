"""The optional arguments of scheduling steps, as Python."""

from __future__ import annotations

from collections.abc import Iterable

from workbench.ir.ops import TensorId
from workbench.ir.state import State
from workbench.schedule.arguments import variable


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


def tensor_list(state: State, tensors: Iterable[TensorId] | None) -> str | None:
    return None if tensors is None else _Code(f"[{', '.join(variable(state, id_) for id_ in tensors)}]")


def options(**values_and_defaults: tuple[object, object]) -> list[str]:
    """`name=value` for each that differs from its default."""
    return [f"{name}={value!r}" for name, (value, default) in values_and_defaults.items() if value != default]


def assignment(after: State, call: str) -> str:
    """A call, with its results bound to their names where those are identifiers."""
    targets = [variable(after, tensor) for tensor in after.results]
    return f"{', '.join(targets)} = {call}" if all(map(str.isidentifier, targets)) else call
