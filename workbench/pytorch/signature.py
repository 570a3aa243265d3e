"""From the arguments of a PyTorch function to the inputs of its fusion."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from operator import is_
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from workbench.api.inputs import Signature
from workbench.backends.runtime.arrays import as_array, on_host
from workbench.diagnostics import Kind, refusal, shown
from workbench.ir.state import State


def unused_name(wanted: str, taken: Any) -> str:
    """`wanted`, or else the first of `wanted_1`, `wanted_2`… that is not among those taken."""
    return next(name for k in count() if (name := f"{wanted}_{k}" if k else wanted) not in taken)


@dataclass(frozen=True)
class TorchSignature(Signature):
    """The arguments that a function was traced with, and the tensors that it reads apart from those."""

    allows_overlap = False  # since PyTorch would read the new values

    structure: pytree.TreeSpec  # of the tuples, lists and dicts that hold the leaves
    leaves: Mapping[str, Any]  # by name: each is a tensor, or a value that the trace has fixed
    parameters: Mapping[str, Callable[[], torch.Tensor]] = field(default_factory=dict)
    has_fixed_layouts: bool = False  # whether each tensor must be dense, and in the order of its example

    @classmethod
    def of(cls, function: Callable[..., Any], examples: Sequence[Any]) -> TorchSignature:
        names = _argument_names(function, len(examples))
        found, structure = pytree.tree_flatten_with_path(tuple(examples))
        leaves: dict[str, Any] = {}
        for (first, *inner), leaf in found:
            name = "_".join([names[first.idx], *(str(key).strip("[].'") for key in inner)])
            if isinstance(leaf, np.ndarray):
                message = f"The example for {name} is a NumPy array. Convert it with torch.from_numpy."
                raise refusal(Kind.BAD_ARGUMENT, message)
            leaves[unused_name(name, leaves)] = leaf
        return cls(structure, leaves)

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: leaf for name, leaf in self.leaves.items() if isinstance(leaf, torch.Tensor)}

    def arguments(self, tensors: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        """The examples, with these tensors in place of theirs."""
        leaves = {**self.leaves, **dict(zip(self.tensors, tensors, strict=True))}
        return tuple(self.structure.unflatten(leaves.values()))

    def with_gradients(self, gradients: Sequence[torch.Tensor]) -> TorchSignature:
        """With one more argument for each of these."""
        leaves = dict(self.leaves)
        for gradient in gradients:
            leaves[unused_name("grad_out", leaves)] = gradient
        arguments = (*self.structure.unflatten(self.leaves.values()), *gradients)
        return replace(self, structure=pytree.tree_structure(arguments), leaves=leaves)

    def with_fixed_layouts(self) -> TorchSignature:
        """For a function that updates what may be a view. It was traced on dense copies of the examples."""
        for name, example in self.tensors.items():
            _require_layout(name, example, example)
        return replace(self, has_fixed_layouts=True)

    def inputs(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """The fusion's inputs, from the function's arguments or its tensors alone. Any others are kept."""
        leaves, structure = pytree.tree_flatten(tuple(arguments))
        if structure == self.structure:
            given = dict(zip(self.leaves, leaves, strict=True))
            fixed = {name: leaf for name, leaf in self.leaves.items() if name not in self.tensors}
            is_flat = not fixed and len(given) == len(arguments) and all(map(is_, leaves, arguments))
            if not is_flat and not any(hasattr(given[name], "__dlpack__") for name in fixed):
                for name, traced in fixed.items():
                    _require_same(name, given[name], traced)
                arguments = [given[name] for name in self.tensors]
        if self.has_fixed_layouts:
            for (name, example), array in zip(self.tensors.items(), arguments, strict=False):
                _require_layout(name, array, example)
        if len(arguments) != len(self.tensors) or not self.parameters:
            return arguments
        return [*arguments, *(read() for read in self.parameters.values())]

    def examples(self, state: State, drawn: list[Any]) -> list[Any]:
        """Parameters keep their values, since random ones could be senseless, such as a negative variance."""
        own = {name: read() for name, read in self.parameters.items()}
        tensors = [state[item] if isinstance(item, int) else None for item in state.inputs]
        return [
            on_host(as_array(own[x.name], x.name, x.dtype)).copy("K") if x and x.name in own else array
            for x, array in zip(tensors, drawn, strict=True)
        ]


def _require_same(name: str, given: Any, traced: Any) -> None:
    if given != traced:
        message = (
            f"{name} was {shown(traced)} when the function was traced, and that value is a constant in the "
            f"fusion, so it cannot be {shown(given)}. Trace the function again, or make {name} a tensor."
        )
        raise refusal(Kind.BAD_INPUT, message)


def _require_layout(name: str, given: Any, example: torch.Tensor) -> None:
    order = example.dim_order()
    if not isinstance(given, torch.Tensor | np.ndarray) or given.ndim != len(order):
        return
    if isinstance(given, np.ndarray):
        is_dense = given.transpose(order).flags.c_contiguous
    else:
        is_dense = given.permute(order).is_contiguous()
    if not is_dense:
        message = (
            "The function updates a tensor in place after `reshape`, `flatten` or `contiguous`, which return "
            f"a view or a copy depending on the strides. So {name} must be dense, with its axes in the "
            f"memory order {list(order)}. Pass such a tensor, or use `view` or `clone` in the function."
        )
        raise refusal(Kind.BAD_INPUT, message)


def _argument_names(function: Callable[..., Any], needed: int) -> list[str]:
    """A function that is written in C, or takes `*args`, does not name them all."""
    names: list[str] = []
    with suppress(ValueError):
        target = function.forward if isinstance(function, torch.nn.Module) else function
        parameters = inspect.signature(target).parameters.values()
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *["x"] * (needed - len(names))]
