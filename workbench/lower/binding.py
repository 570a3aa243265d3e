"""The sizes and strides that a kernel is specialised to, and the arithmetic of addresses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.analysis.sizes import size_symbols
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ZERO, Const, Expr, Number, Var
from workbench.arith.simplify import simplify
from workbench.ids import TensorId
from workbench.ir.addressing import Addressing
from workbench.ir.state import State
from workbench.ir.tensor import Tensor


@dataclass(frozen=True)
class Binding:
    """The value of each symbolic size in one call, and the strides of its inputs, counted in elements.

    An input that is not listed is dense, in the order that it declares.
    """

    values: tuple[tuple[str, int], ...] = ()
    input_strides: tuple[tuple[TensorId, tuple[int, ...]], ...] = ()
    tests_promises: bool = False  # test promised indices at run time, as the policy "error" does

    @staticmethod
    def of(state: State, sizes: Mapping[str, Number]) -> Binding:
        """The binding for dense inputs. It keeps only the sizes that the state's kernels depend on."""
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
        """The shape with 1 for each broadcast, whether it is expanded or not."""
        axes = tensor.domain(tensor.visible)
        return tuple(1 if axis.is_broadcast else self.evaluate(axis.extent) for axis in axes)

    def strides(self, tensor: Tensor) -> tuple[int, ...]:
        """The tensor's strides in global memory. An axis with one element has stride 0."""
        for id_, strides in self.input_strides:
            if id_ == tensor.id:
                return strides
        order = [tensor.visible.index(axis) for axis in tensor.in_memory if axis in tensor.visible]
        return dense_strides(self.stored_shape(tensor), order)

    def addressing(self, tensor: Tensor, shape: Sequence[int] | None = None) -> Addressing:
        """The tensor's allocation domain at these sizes, or that of a region of it which has this shape."""
        extents = dict(zip(tensor.visible, map(Const, shape or ()), strict=False))
        return Addressing(tensor, lambda size: Const(self.evaluate(size)), extents)

    def packing(self, tensor: Tensor) -> Addressing | None:
        """The allocation domain of a tensor in global memory, if no dense array lies as that says.

        A caller's array then has `strides`, and is copied to or from a buffer that the kernel addresses.
        """
        if not tensor.domains.is_allocation_transformed or 0 in (shape := self.stored_shape(tensor)):
            return None
        element = [Var(f"axis{place}", size) for place, size in enumerate(shape)]
        addressing, dense = self.addressing(tensor), replace(self, input_strides=()).strides(tensor)
        return None if addressing.address(element) == offset(element, dense) else addressing

    def footprint(self, tensor: Tensor) -> int:
        """The number of cells from the tensor's first element to its last."""
        shape, strides = self.stored_shape(tensor), self.strides(tensor)
        last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        return 0 if 0 in shape else last + 1


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """The strides of an array with no gaps. `order` lists its axes in memory, outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step if shape[axis] > 1 else 0
        step *= shape[axis]
    return tuple(strides)


def offset(indices: Sequence[Expr], strides: Sequence[Expr | int]) -> Expr:
    return simplify(sum((index * stride for index, stride in zip(indices, strides, strict=True)), ZERO))


def unravel(number: int, shape: Sequence[int]) -> list[int]:
    """The coordinates of a row-major number. One that is out of range shows in the first coordinate."""
    coordinates = [number]
    for extent in reversed(shape[1:]):
        coordinates[:1] = divmod(coordinates[0], max(extent, 1))
    return coordinates if shape else []
