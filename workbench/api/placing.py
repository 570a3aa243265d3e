"""The part of `Tensor` that places a stage, as TVM and Halide do."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, cast

from workbench.api.handle import TensorHandle, ids_of
from workbench.schedule.policies.reverse_compute_at import ReverseComputeAt
from workbench.schedule.primitives.compute_at import ComputeAt, ComputeRoot, StoreAt, StoreRoot

if TYPE_CHECKING:
    from workbench.api.running import Running
    from workbench.api.tensor import Tensor
    from workbench.lower.regions.explain import RegionFacts


class Placing(TensorHandle):
    def compute_at(self, consumer: Tensor | str, position: int) -> Self:
        """As in TVM and Halide: inside `position` loops of `consumer`, compute the region needed there."""
        [host] = ids_of(self._fusion, [consumer])
        return self._take(ComputeAt(self._id, host, self._position(position)))

    def reverse_compute_at(self, producer: Tensor | str, position: int) -> Self:
        """As in TensorIR: inside `position` loops of `producer`, compute the part that is ready there."""
        [host] = ids_of(self._fusion, [producer])
        return self._take(ReverseComputeAt(self._id, host, self._position(position)))

    def compute_root(self) -> Self:
        """Compute all of this tensor in a kernel of its own."""
        return self._take(ComputeRoot(self._id))

    def store_at(self, consumer: Tensor | str, position: int) -> Self:
        """Keep the buffer inside only `position` loops of `consumer`, and compute only what is new to it."""
        [host] = ids_of(self._fusion, [consumer])
        return self._take(StoreAt(self._id, host, self._position(position)))

    def store_root(self) -> Self:
        """Keep the buffer outside all loops, and compute only what is new to it."""
        return self._take(StoreRoot(self._id))

    def region(self, *inputs: Any) -> RegionFacts:
        """What is needed of this tensor at a time, why, and how often each element is computed."""
        from workbench.lower.regions.explain import region_facts

        fusion = cast("Running", self._fusion)
        return region_facts(fusion._state, fusion._binding(inputs), self._id)
