"""Where a tensor is computed.

nvFuser inlines a tensor: it shares its own outer loops with all of its consumers. TVM and Halide attach a
stage to one consumer's loops, and compute the region that is needed there. A tensor has one location, so
it cannot be both inlined and attached, nor either of those and the end of a segment.
"""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.op import TensorId


@dataclass(frozen=True, slots=True)
class AttachPoint:
    """The point inside the first `position` loops of `consumer`. Position 0 is outside all loops."""

    consumer: TensorId
    position: int


@dataclass(frozen=True, slots=True)
class Root:
    """The tensor has a loop nest of its own."""

    is_cut: bool = False  # `segment` ended a kernel here, so the consumers are in later kernels


@dataclass(frozen=True, slots=True)
class Inlined:
    """The tensor shares its first `position` loops with every consumer, and is allocated inside them."""

    position: int
    compute_with: int = 0  # the loops shared with the first consumer alone, which leave the buffer outside

    def __post_init__(self) -> None:
        assert self.position > 0 or self.compute_with > 0, "a tensor that shares no loop is at the root"


@dataclass(frozen=True, slots=True)
class ComputedAt:
    """At each visit to `point`, the stage computes just the region that is read there."""

    point: AttachPoint

    def __post_init__(self) -> None:
        assert self.point.position > 0, "a stage outside all loops is at the root"


Location = Root | Inlined | ComputedAt
