"""How a copy moves its elements, and how far ahead of its consumers it runs. The names are nvFuser's."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from workbench.ir.domain import ParallelType


class LoadStoreOpType(StrEnum):
    """The instruction that a copy uses."""

    SET = "Set"  # a load and a store, through registers
    CP_ASYNC = "CpAsync"  # each thread copies 4, 8 or 16 bytes to shared memory, and waits for them later
    BULK = "CpAsyncBulk"  # TMA, for one run of adjacent elements
    TENSOR_TILE = "CpAsyncBulkTensorTile"  # TMA, for a tile of up to five dimensions
    LD_MATRIX = "LdMatrix"
    ST_MATRIX = "StMatrix"
    LD_TMEM = "LdTMem"
    ST_TMEM = "StTMem"

    @property
    def is_tma(self) -> bool:
        return self in (LoadStoreOpType.BULK, LoadStoreOpType.TENSOR_TILE)

    @property
    def is_asynchronous(self) -> bool:
        return self.is_tma or self is LoadStoreOpType.CP_ASYNC

    @property
    def feeds_tensor_cores(self) -> bool:
        return not (self.is_asynchronous or self is LoadStoreOpType.SET)


class CacheOp(StrEnum):
    """The caches that keep what a `cp.async` reads."""

    ALL_LEVELS = "AllLevels"  # cp.async.ca
    GLOBAL = "Global"  # cp.async.cg, which bypasses L1

    @property
    def sizes(self) -> tuple[int, ...]:
        """The bytes that one instruction can copy."""
        return (16,) if self is CacheOp.GLOBAL else (4, 8, 16)


@dataclass(frozen=True, slots=True)
class CircularBufferOptions:
    """A buffer has `stages` slots, and is loaded `prefetch` iterations ahead of its consumers.

    The wait in each iteration leaves the newest `pending` groups of asynchronous copies in flight.
    """

    stages: int
    prefetch: int
    pending: int
    warp_specialized: ParallelType | None = None  # the thread index along which warps are added, to load
    registers: tuple[int, ...] | None = None  # for each thread of those warps, and for each of the others
    slice_position: int | None = None  # a slot holds the loops from this position on

    def __str__(self) -> str:
        warps = f", warp-specialized on {self.warp_specialized}" if self.warp_specialized else ""
        return f"{self.stages} stages, prefetch distance {self.prefetch}{warps}"


def safe_pending(prefetch: int) -> int:
    """The most groups that a wait may leave in flight: those of later iterations that have been issued."""
    return max(prefetch - 1, 0)
