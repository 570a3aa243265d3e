"""The tensors and symbols that a step's fields refer to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any

from workbench.arith.expr import Expr, Symbol, find, rewrite
from workbench.ir.op import Load, TensorId
from workbench.ir.python_syntax import TensorRef
from workbench.ir.step import Step

_ONE_TENSOR = ("tensor", "consumer", "reference", "squeeze", "broadcast", "producer", "of")
_SEVERAL_TENSORS = ("tensors", "selected", "readers")


def fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value) if field.init}


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def symbols_of(step: Step) -> set[str]:
    held = list(leaves(tuple(fields_of(step).values())))
    symbols = find(Symbol, *(leaf for leaf in held if isinstance(leaf, Expr)))
    return {symbol.name for symbol in symbols} | {leaf for leaf in held if isinstance(leaf, str)}


def tensors_of(step: Step) -> list[TensorId]:
    """The tensors that the step names, one by one or in a list."""
    found: list[TensorId] = []

    def noted(tensor: TensorId) -> TensorId:
        found.append(tensor)
        return tensor

    renumbered(step, noted)
    return found


def renumbered(step: Any, new_id: Callable[[TensorId], TensorId]) -> Step:
    def moved(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(moved, value))
        if isinstance(value, Expr):
            return rewrite(value, lambda e: replace(e, tensor=new_id(e.tensor)) if isinstance(e, Load) else e)
        return TensorRef(new_id(value.id)) if isinstance(value, TensorRef) else value

    changes: dict[str, Any] = {}
    for name, value in fields_of(step).items():
        if name in _ONE_TENSOR and value is not None:
            changes[name] = new_id(value)
        elif name in _SEVERAL_TENSORS and value is not None:
            changes[name] = tuple(map(new_id, value))
        elif name == "positions":
            changes[name] = tuple((new_id(tensor), position) for tensor, position in value)
        elif name == "arguments":
            changes[name] = moved(value)
    changed: Step = replace(step, **changes)
    return changed
