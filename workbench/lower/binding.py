"""What a kernel is specialised to: the sizes and strides of a call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from workbench.analysis.sizes import size_symbols
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ZERO, Expr, Number
from workbench.arith.simplify import simplify
from workbench.ir.op import TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Tensor


@dataclass(frozen=True)
class Binding:
    """Strides count elements. An input that is not listed is dense, in the order that it declares."""

    values: tuple[tuple[str, int], ...] = ()
    input_strides: tuple[tuple[TensorId, tuple[int, ...]], ...] = ()
    tests_promises: bool = False  # as the policy "error" would, so that a broken one does no harm

    @staticmethod
    def of(state: State, sizes: Mapping[str, Number]) -> Binding:
        """With dense inputs, and those of `sizes` that the state's kernels depend on."""
        return Binding(tuple((name, int(sizes[name])) for name in size_symbols(state)))

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return dict(self.values)

    def evaluate(self, extent: Expr) -> int:
        value = evaluate(extent, self.sizes)
        assert value is not None, "the sizes of a binding are checked when it is made"
        return value

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(map(self.evaluate, tensor.shape))

    def stored_shape(self, tensor: Tensor) -> tuple[int, ...]:
        """With 1 for each broadcast, expanded or not."""
        return tuple(
            1 if axis.is_broadcast else self.evaluate(axis.extent) for axis in tensor.domain(tensor.visible)
        )

    def strides(self, tensor: Tensor) -> tuple[int, ...]:
        """In global memory. An axis with one element has stride 0."""
        for id_, strides in self.input_strides:
            if id_ == tensor.id:
                return strides
        order = [tensor.visible.index(axis) for axis in tensor.in_memory if axis in tensor.visible]
        return dense_strides(self.stored_shape(tensor), order)

    def footprint(self, tensor: Tensor) -> int:
        """The number of cells from its first element to its last."""
        shape = self.stored_shape(tensor)
        return (
            0
            if 0 in shape
            else 1 + sum((n - 1) * s for n, s in zip(shape, self.strides(tensor), strict=True))
        )


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step if shape[axis] > 1 else 0
        step *= shape[axis]
    return tuple(strides)


def offset(indices: Sequence[Expr], strides: Sequence[int]) -> Expr:
    return simplify(sum((index * stride for index, stride in zip(indices, strides, strict=True)), ZERO))
