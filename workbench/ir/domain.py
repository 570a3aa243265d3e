"""One axis of one tensor, which nvFuser calls an IterDomain."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from workbench.arith.expr import Expr
from workbench.arith.printer import format_extent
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
    GROUP = "Group"  # one call reduces all its iterations across threads and blocks
    BULK = "Bulk"  # one TMA instruction moves all its iterations
    MMA = "Mma"  # one tensor-core instruction computes them; it is drawn, but cannot be run
    DIDX = "DIDx"  # each device along the last dimension of the tensor's mesh has one iteration
    DIDY = "DIDy"
    DIDZ = "DIDz"

    @property
    def is_block(self) -> bool:
        return self.startswith("BID")

    @property
    def is_thread(self) -> bool:
        return self.startswith("TID")

    @property
    def is_device(self) -> bool:
        return self.startswith("DID")

    @property
    def is_launch(self) -> bool:
        """Whether the axis runs across blocks or threads rather than as a loop."""
        return self.is_block or self.is_thread

    @property
    def printed(self) -> str:
        """As it stands in the name of an axis, such as the `threadIdx.x` of `ithreadIdx.x7`."""
        if self.is_launch:
            return f"{'block' if self.is_block else 'thread'}Idx.{self[-1]}"
        if self.is_device:
            return f"deviceIdx.{self[-1]}"
        return {"Unroll": "UR", "Unswitch": "US", "Mma": "MMA"}.get(self, self[0])


def parse_parallel_type(spelling: object) -> ParallelType:
    """Either nvFuser's spelling, such as `TIDx`, or CUDA's, such as `threadIdx.x`, in any case."""
    name = as_text(spelling).lower().replace("blockidx.", "bid").replace("threadidx.", "tid")
    name = name.replace("deviceidx.", "did")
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
    number: int | None = None  # shown in place of the id; a pasted axis has the one that nvFuser printed
    marks: str | None = None  # those that nvFuser printed with it, such as "rf _p"; see `PrintedTensor`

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
    def shown_number(self) -> int:
        return self.id if self.number is None else self.number

    @property
    def name(self) -> str:
        """nvFuser's: the kind, the parallel type and the number, as in `iS4` or `rthreadIdx.x7`."""
        kind = "n" if self.marks and "n" in self.marks.split() else self.kind[0]
        return f"{kind}{self.parallel.printed}{self.shown_number}"

    @property
    def suffix(self) -> str:
        """What follows the extent: `rf`, and `_p` on threads that nvFuser padded to whole warps."""
        if self.marks is None:
            return "rf" * self.is_rfactor
        return "".join(m for m in self.marks.split() if m == "rf" or (m != "n" and self.parallel.is_launch))

    def spelled(self, size: Callable[[Expr], str] = format_extent) -> str:
        """The whole of it in nvFuser's spelling, with each size as `size` writes it.

        >>> from workbench.arith.expr import Const
        >>> IterDomain(5, Const(1), AxisKind.BROADCAST, expanded=Const(8)).spelled()
        'bS5{1 ex 8}'
        """
        expanded = "" if self.expanded is None else f" ex {size(self.expanded)}"
        return f"{self.name}{{{size(self.extent)}{expanded}}}{self.suffix}"
