"""The part of `Tensor` that places a stage, as TVM and Halide do."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from workbench.fusion.handle import TensorHandle, ids_of
from workbench.schedule.placement import ComputeAt

if TYPE_CHECKING:
    from workbench.fusion.tensor import Tensor


class Placing(TensorHandle):
    def compute_at(self, consumer: Tensor | str, position: int) -> Self:
        """As in TVM and Halide: inside `position` loops of `consumer`, compute the region needed there."""
        [host] = ids_of(self._fusion, [consumer])
        return self._take(ComputeAt(self._id, host, self._position(position)))
