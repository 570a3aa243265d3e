"""The values of nvFuser's and ATen's C++. A `TensorView*` is a `TensorRef`, and a scalar `Val*` an `Expr`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from workbench.arith.dtypes import DType
from workbench.frontend.interp.cpp.values import Data, Enumerator, OfFusion
from workbench.frontend.nvfuser.views import REFUSED, View
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import IterDomain
from workbench.ir.python_syntax import TensorRef
from workbench.ir_text.spellings import DATA_TYPES


def data_type(dtype: DType) -> Enumerator:
    return Enumerator(
        "DataType", next((name for name in DATA_TYPES if DATA_TYPES[name] is dtype), dtype.value)
    )


@dataclass(frozen=True, slots=True)
class Array(Data):
    """An ATen value. Only its shape and its layout matter, where those are known."""

    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None  # None if it is contiguous
    offset: int = 0
    stands_for_shard: bool = False  # it went through `shardTensor`, but keeps the shape of the whole

    @property
    def view(self) -> View:
        if self.shape is None:
            raise ValueError("the shape of the array is not known")
        return View(self.shape, strides=self.strides, offset=self.offset)

    def viewed(self, change: Callable[[View], View]) -> Array:
        """The array after a change of view. It is unknown if this one is, or if ATen would refuse."""
        try:
            layout = change(self.view).layout
        except REFUSED:
            return Array()
        return Array(layout.shape, layout.strides, layout.offset)


@dataclass(frozen=True, slots=True)
class ScalarType(Array):
    """`at::kFloat`, by what follows the `k`. Like a `TensorOptions`, it is an array to all other calls."""

    name: str = ""


@dataclass(frozen=True, slots=True)
class TheFusion(OfFusion):
    """A `Fusion` or a pointer to one. `Fusions` knows which."""

    is_new: bool = field(default=False, compare=False)  # a temporary, which a variable takes without a copy
    moved: TheFusion | None = field(default=None, compare=False)  # what that then leaves empty


class Executor:
    """It keeps nothing: `Fusions` knows which fusion it has compiled."""


@dataclass(frozen=True, slots=True)
class AxisRef(OfFusion):
    """An `IterDomain*`."""

    tensor: TensorId = field(compare=False)  # a cache may take the axis over
    id: AxisId


@dataclass(slots=True, eq=False)
class AxisClone(OfFusion):
    """A copy of `model` that belongs to no tensor, until it becomes the `axis` of one. It maps to `twin`."""

    model: IterDomain
    twin: AxisId | None = None
    axis: AxisRef | None = None


@dataclass(slots=True, eq=False)
class FreeScalar(OfFusion):
    """A `Val*` with no value. It becomes an input when first used, by when a variable has named it."""

    dtype: DType
    name: str | None = None


def ids_of(handles: Iterable[TensorRef | AxisRef] | None) -> tuple[Any, ...]:
    return tuple(handle.id for handle in handles or ())
