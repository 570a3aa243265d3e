"""What the translation of an ATen op is given, and the helpers that several of them share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from workbench.api import ops
from workbench.api.fusion import Fusion
from workbench.api.tensor import Tensor
from workbench.arith.dtypes import DType
from workbench.diagnostics import Kind, refusal
from workbench.pytorch.sizes import Sizes

# An op with several results gives a function for each, so that those which nothing uses are never built.
Results = Sequence[Callable[[], Tensor]]


@dataclass(frozen=True, slots=True)
class Call:
    """One call of an op. PyTorch has already worked out the shape and the type of its result."""

    fusion: Fusion
    node: torch.fx.Node
    sizes: Sizes

    @property
    def dtype(self) -> str:
        return dtype_name(self._example(0).dtype, "The result")

    @property
    def shape(self) -> list[Any]:
        return self.shape_of(0)

    def shape_of(self, result: int) -> list[Any]:
        return [self.sizes.of(size) for size in self._example(result).shape]

    @property
    def operand_dtype(self) -> str:
        """The type in which the first two operands meet, as in a comparison."""
        examples = [x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in self.node.args[:2]]
        numbers = {torch.SymInt: 1, torch.SymFloat: 1.0}
        return dtype_name(torch.result_type(*(numbers.get(type(x), x) for x in examples)), "An operand")

    def _example(self, result: int) -> torch.Tensor:
        value = self.node.meta["val"]
        return value if isinstance(value, torch.Tensor) else value[result]


def dtype_name(dtype: torch.dtype, subject: str) -> str:
    if (name := str(dtype).removeprefix("torch.")) not in list(DType):
        message = f"{subject} has the type {name}, but the workbench supports only {', '.join(DType)}."
        raise refusal(Kind.BAD_DTYPE, message)
    return name


def as_type(value: Any, dtype: str) -> Any:
    """A tensor in this type. A number is left to take the type of the tensor that it meets."""
    return ops.cast(value, dtype) if isinstance(value, Tensor) and value.dtype != dtype else value


def is_number(size: Any, number: int) -> bool:
    """Whether a size, which may be symbolic, is this very number."""
    return isinstance(size, int) and size == number


def over(size: Any, name: str) -> Any:
    """A reduce axis, or just 0 where there is only one term."""
    return 0 if is_number(size, 1) else ops.reduce_axis(size, name)


def stage(shape: Sequence[Any], formula: Callable[..., Any], fusion: Fusion) -> Tensor:
    """As `wb.compute`, but an axis of size 1 is a broadcast, as it is everywhere else in a traced fusion."""
    is_unit = [is_number(size, 1) for size in shape]

    def with_units(*indices: Any) -> Any:
        remaining = iter(indices)
        return formula(*(0 if unit else next(remaining) for unit in is_unit))

    sizes = [size for size, unit in zip(shape, is_unit, strict=True) if not unit]
    result = ops.compute(sizes, with_units, fusion=fusion)
    return ops.broadcast(result, is_unit) if any(is_unit) else result
