"""One axis of one tensor, which nvFuser calls an IterDomain."""

from dataclasses import dataclass
from enum import StrEnum

from workbench.arith.expr import Expr
from workbench.diagnostics import Kind, as_text, refusal, shown
from workbench.ids import AxisId


class AxisKind(StrEnum):
    ITERATION = "iteration"
    REDUCTION = "reduction"
    BROADCAST = "broadcast"


class ParallelType(StrEnum):
    """How the iterations of a loop run. The values are spelled as in nvFuser."""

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


def parse_parallel_type(spelling: object) -> ParallelType:
    """Either nvFuser's spelling, such as `TIDx`, or CUDA's, such as `threadIdx.x`, in any case."""
    name = as_text(spelling).lower().replace("blockidx.", "bid").replace("threadidx.", "tid")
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
