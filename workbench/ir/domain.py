"""One axis of one tensor, which nvFuser calls an IterDomain."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import NewType

from workbench.arith.expr import Expr
from workbench.diagnostics import Kind, as_text, refusal, shown

AxisId = NewType("AxisId", int)


class AxisKind(StrEnum):
    ITERATION = "iteration"
    REDUCTION = "reduction"
    BROADCAST = "broadcast"


class ParallelType(StrEnum):
    """In nvFuser's spelling."""

    SERIAL = "Serial"
    BIDX = "BIDx"
    BIDY = "BIDy"
    BIDZ = "BIDz"
    TIDX = "TIDx"
    TIDY = "TIDy"
    TIDZ = "TIDz"
    VECTORIZE = "Vectorize"
    UNROLL = "Unroll"
    UNSWITCH = "Unswitch"

    @property
    def is_block(self) -> bool:
        return self.startswith("BID")

    @property
    def is_thread(self) -> bool:
        return self.startswith("TID")

    @property
    def is_launch(self) -> bool:
        """Whether the axis runs across blocks or threads rather than as a loop."""
        return self.is_block or self.is_thread


_CUDA_SPELLINGS = {"blockidx.": "bid", "threadidx.": "tid"}


def parse_parallel_type(spelling: object) -> ParallelType:
    name = as_text(spelling).lower()
    for cuda, ours in _CUDA_SPELLINGS.items():
        name = name.replace(cuda, ours)
    for parallel in ParallelType:
        if parallel.lower() == name:
            return parallel
    message = f"There is no parallel type {shown(spelling)}. Use one of {', '.join(ParallelType)}."
    raise refusal(Kind.UNKNOWN_PARALLEL_TYPE, message)


@dataclass(frozen=True, slots=True)
class IterDomain:
    """One axis of one tensor. A broadcast's extent need not be 1: splitting one gives two."""

    id: AxisId
    extent: Expr
    kind: AxisKind = AxisKind.ITERATION
    parallel: ParallelType = ParallelType.SERIAL
    expanded: Expr | None = None  # the size that an expanded broadcast shows, with nothing stored
    is_rfactor: bool = False  # on the way from root to logical, as nvFuser's `rf`
    twin: AxisId | None = None  # another tensor's axis that this one is declared exactly equal to

    @property
    def is_broadcast(self) -> bool:
        return self.kind is AxisKind.BROADCAST

    @property
    def is_reduction(self) -> bool:
        return self.kind is AxisKind.REDUCTION

    @property
    def size(self) -> Expr:
        """The length of this axis in an array."""
        return self.extent if self.expanded is None else self.expanded

    @property
    def name(self) -> str:
        return f"{self.kind[0]}{self.id}"
