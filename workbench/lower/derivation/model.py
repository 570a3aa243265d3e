"""What a derivation consists of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench.arith.expr import ZERO, Expr
from workbench.arith.worst_case import WorstCase
from workbench.ids import AxisId
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Transform


@dataclass(frozen=True, slots=True)
class LoopVariable:
    """`axis` is the tensor's own loop axis, and `runs_as` the axis that it is promoted to."""

    index: Expr
    name: str
    extent: Expr
    parallel: ParallelType
    axis: AxisId
    runs_as: AxisId


@dataclass(frozen=True, slots=True)
class AxisIndex:
    """The index along one axis of the path. It follows from those along `sources`.

    `via` is the transform that was crossed, or else words for how the axis was reached.
    """

    axis: IterDomain
    extent: Expr
    via: Transform | str
    sources: tuple[AxisId, ...]
    raw: Expr
    value: Expr


@dataclass(frozen=True, slots=True)
class Predicate:
    """A test, and why it is needed or is not. `holes` counts the points that an indivisible split adds."""

    condition: Expr
    axis: IterDomain | None
    transform: Transform | None
    reason: str
    holes: Expr | None = None


@dataclass(frozen=True, slots=True)
class Tile:
    """The `loops` from an Unswitch or Unroll loop inwards, and the worst case of each predicate over them."""

    loops: tuple[LoopVariable, ...]
    cases: tuple[tuple[Predicate, WorstCase | None], ...]


@dataclass(eq=False)
class Derivation:
    """How `tensor` is written, or how `consumer` reads it.

    If `fixed_because` says why, the expressions hold only at the sizes of the call. Otherwise they hold at
    all positive sizes, and `sizes` has the call's value for each symbol. `repeats` are the axes along which
    the same element is computed again.
    """

    tensor: Tensor
    consumer: Tensor | None
    loops: list[LoopVariable] = field(default_factory=list)
    axes: list[AxisIndex] = field(default_factory=list)
    element: tuple[Expr, ...] = ()
    address: Expr = ZERO
    predicates: list[Predicate] = field(default_factory=list)
    dropped: list[Predicate] = field(default_factory=list)
    repeats: list[AxisIndex] = field(default_factory=list)
    tile: Tile | None = None
    notes: list[str] = field(default_factory=list)
    sizes: Mapping[str, int] = field(default_factory=dict)
    fixed_because: str | None = None
