"""The transforms that make axes: split, merge, resize, swizzle, and an additional axis from nothing.

Each one knows the axes that it makes, how an index goes through it in either direction, and the predicates
that keep that index in range. To add a transform, write its class and add it to `Transform`. mypy then
points at each `match` that has no case for it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import ClassVar, Protocol, Self

from workbench.arith.evaluate import fold
from workbench.arith.expr import ONE, ZERO, Expr, all_of, as_int, call
from workbench.diagnostics import Kind, one_of
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind, IterDomain


class Tail(StrEnum):
    """What the last tile does when a split does not divide its axis."""

    GUARD = "guard"  # it skips what is beyond the edge
    SHIFT_INWARDS = "shift_inwards"  # it moves back to end at the edge, and computes some elements again
    ROUND_UP = "round_up"  # it runs whole, and a placed stage's region grows to hold it
    # The rest are Halide's ways to keep a last vector whole. Here each lane is guarded, to the same effect.
    PREDICATE = "predicate"  # its loads and its stores are masked
    PREDICATE_LOADS = "predicate_loads"  # only its loads are masked, so a placed stage's region grows
    PREDICATE_STORES = "predicate_stores"  # only its stores are masked
    ROUND_UP_AND_BLEND = "round_up_and_blend"  # it runs whole, and stores the old values beyond the edge
    SHIFT_INWARDS_AND_BLEND = "shift_inwards_and_blend"  # it moves back, and stores the overlap's old values

    @property
    def grows_region(self) -> bool:
        return self in (Tail.ROUND_UP, Tail.PREDICATE_LOADS, Tail.ROUND_UP_AND_BLEND)


def parse_tail(spelling: object) -> Tail:
    return Tail(one_of(spelling, list(Tail), "tail strategy", Kind.UNKNOWN_TAIL))


class Sizes(Protocol):
    """The sizes that index maths works with. They are symbolic in a schedule, and numbers in a kernel."""

    def extent(self, axis: AxisId) -> Expr: ...

    def value(self, size: Expr) -> Expr:
        """The value of a transform's own parameter, such as the width of a pad."""

    def last_tile(self, split: Split) -> Expr | None:
        """Where the last tile of a split starts, if it is shifted inwards."""


@dataclass(frozen=True, slots=True)
class SymbolicSizes:
    """The extents that the axes declare. No tile is shifted, so each element has exactly one index."""

    axes: Mapping[AxisId, IterDomain]

    def extent(self, axis: AxisId) -> Expr:
        return self.axes[axis].extent

    def value(self, size: Expr) -> Expr:
        return size

    def last_tile(self, split: Split) -> Expr | None:
        return None


class _Transform(ABC):
    """What every transform provides. Each sequence is in the order of `inputs` or of `outputs`."""

    __slots__ = ()
    only_regroups: ClassVar[bool] = True  # the outputs hold the inputs' elements, with none added or cut off
    stays_in_range: ClassVar[bool] = False  # every point of the outputs stands for an element of the inputs

    @property
    @abstractmethod
    def inputs(self) -> tuple[AxisId, ...]: ...

    @property
    @abstractmethod
    def outputs(self) -> tuple[AxisId, ...]: ...

    @property
    @abstractmethod
    def signature(self) -> tuple[object, ...]:
        """A value that is equal for transforms that do the same to their inputs."""

    @abstractmethod
    def replayed(self, inputs: Sequence[AxisId], outputs: Sequence[AxisId]) -> Self:
        """The same transform between other axes."""

    @abstractmethod
    def extents(self, inputs: Sequence[Expr]) -> tuple[Expr, ...]:
        """The extents of the outputs, from those of the inputs."""

    @abstractmethod
    def output_axes(self, inputs: Sequence[IterDomain]) -> tuple[IterDomain, ...]:
        """The axes that it makes, with their extents, kinds and parallel types."""

    @abstractmethod
    def forward(self, inputs: Sequence[Expr], sizes: Sizes) -> tuple[Expr, ...]:
        """The indices of the outputs, from those of the inputs. They are not simplified."""

    @abstractmethod
    def backward(self, outputs: Sequence[Expr], sizes: Sizes) -> tuple[Expr, ...]:
        """The indices of the inputs, from those of the outputs. They are not simplified."""

    @abstractmethod
    def predicates(self, inputs: Sequence[Expr], sizes: Sizes) -> Mapping[AxisId, Expr]:
        """For each input that `backward` can take out of its range, the test that its index is inside."""

    def overruns(self, sizes: Sizes) -> bool:
        """Whether rounding up may leave points of the outputs that stand for no element at all."""
        return False


@dataclass(frozen=True, slots=True)
class Split(_Transform):
    """`source = outer * extent(inner) + inner`. It overruns unless `factor` divides the source.

    >>> from workbench.arith.expr import Const
    >>> [extent.value for extent in Split(0, 1, 2, Const(4)).extents([Const(10)])]
    [3, 4]
    """

    source: AxisId
    outer: AxisId
    inner: AxisId
    factor: Expr
    factor_is_inner: bool = True  # an outer split fixes the number of pieces instead
    tail: Tail = Tail.GUARD

    @property
    def inputs(self) -> tuple[AxisId, ...]:
        return (self.source,)

    @property
    def outputs(self) -> tuple[AxisId, ...]:
        return self.outer, self.inner

    @property
    def signature(self) -> tuple[object, ...]:
        shift = (self.tail,) if self.tail is Tail.SHIFT_INWARDS else ()
        return "split", self.factor, self.factor_is_inner, *shift

    def replayed(self, inputs: Sequence[AxisId], outputs: Sequence[AxisId]) -> Self:
        return replace(self, source=inputs[0], outer=outputs[0], inner=outputs[1])

    def extents(self, inputs: Sequence[Expr]) -> tuple[Expr, ...]:
        rest = fold("ceildiv", inputs[0], self.factor)
        return (rest, self.factor) if self.factor_is_inner else (self.factor, rest)

    def output_axes(self, inputs: Sequence[IterDomain]) -> tuple[IterDomain, ...]:
        [source] = inputs
        rest = source.expanded and fold("ceildiv", source.expanded, self.factor)
        expanded = (rest, None) if self.factor_is_inner else (None, rest)
        halves = zip(self.outputs, self.extents([source.extent]), expanded, strict=True)
        return tuple(
            IterDomain(id_, extent, source.kind, source.parallel, size) for id_, extent, size in halves
        )

    def forward(self, inputs: Sequence[Expr], sizes: Sizes) -> tuple[Expr, ...]:
        tile, within = _unflattened(inputs[0], sizes.extent(self.inner))
        return tile, within if sizes.last_tile(self) is None else inputs[0] - self._start_of(tile, sizes)

    def backward(self, outputs: Sequence[Expr], sizes: Sizes) -> tuple[Expr, ...]:
        return (self._start_of(outputs[0], sizes) + outputs[1],)

    def predicates(self, inputs: Sequence[Expr], sizes: Sizes) -> Mapping[AxisId, Expr]:
        return {self.source: inputs[0] < sizes.extent(self.source)}

    def overruns(self, sizes: Sizes) -> bool:
        size, outer, inner = (as_int(sizes.extent(axis)) for axis in (self.source, *self.outputs))
        return size is None or outer is None or inner is None or outer * inner > size

    def _start_of(self, tile: Expr, sizes: Sizes) -> Expr:
        start, last = tile * sizes.extent(self.inner), sizes.last_tile(self)
        return start if last is None else call("min", start, last)


@dataclass(frozen=True, slots=True)
class Merge(_Transform):
    """`merged = outer * extent(inner) + inner`."""

    stays_in_range = True
    outer: AxisId
    inner: AxisId
    merged: AxisId

    @property
    def inputs(self) -> tuple[AxisId, ...]:
        return self.outer, self.inner

    @property
    def outputs(self) -> tuple[AxisId, ...]:
        return (self.merged,)

    @property
    def signature(self) -> tuple[object, ...]:
        return ("merge",)

    def replayed(self, inputs: Sequence[AxisId], outputs: Sequence[AxisId]) -> Self:
        return replace(self, outer=inputs[0], inner=inputs[1], merged=outputs[0])

    def extents(self, inputs: Sequence[Expr]) -> tuple[Expr, ...]:
        return (fold("mul", inputs[0], inputs[1]),)

    def output_axes(self, inputs: Sequence[IterDomain]) -> tuple[IterDomain, ...]:
        outer, inner = inputs
        [extent] = self.extents([outer.extent, inner.extent])
        expanded = fold("mul", outer.size, inner.size) if outer.expanded or inner.expanded else None
        kind = inner.kind if outer.is_broadcast else outer.kind
        return (IterDomain(self.merged, extent, kind, outer.parallel, expanded),)

    def forward(self, inputs: Sequence[Expr], sizes: Sizes) -> tuple[Expr, ...]:
        return (inputs[0] * sizes.extent(self.inner) + inputs[1],)

    def backward(self, outputs: Sequence[Expr], sizes: Sizes) -> tuple[Expr, ...]:
        return _unflattened(outputs[0], sizes.extent(self.inner))

    def predicates(self, inputs: Sequence[Expr], sizes: Sizes) -> Mapping[AxisId, Expr]:
        return {}


@dataclass(frozen=True, slots=True)
class Resize(_Transform):
    """`resized = source + left`. A pad grows each side, and a slice grows them by negative amounts."""

    only_regroups = False
    source: AxisId
    resized: AxisId
    left: Expr
    right: Expr

    @property
    def inputs(self) -> tuple[AxisId, ...]:
        return (self.source,)

    @property
    def outputs(self) -> tuple[AxisId, ...]:
        return (self.resized,)

    @property
    def signature(self) -> tuple[object, ...]:
        return "resize", self.left, self.right

    def replayed(self, inputs: Sequence[AxisId], outputs: Sequence[AxisId]) -> Self:
        return replace(self, source=inputs[0], resized=outputs[0])

    def extents(self, inputs: Sequence[Expr]) -> tuple[Expr, ...]:
        return (fold("add", fold("add", inputs[0], self.left), self.right),)

    def output_axes(self, inputs: Sequence[IterDomain]) -> tuple[IterDomain, ...]:
        [extent] = self.extents([inputs[0].size])
        return (
            IterDomain(self.resized, extent, AxisKind.BROADCAST if extent == ONE else AxisKind.ITERATION),
        )

    def forward(self, inputs: Sequence[Expr], sizes: Sizes) -> tuple[Expr, ...]:
        return (fold("add", inputs[0], sizes.value(self.left)),)

    def backward(self, outputs: Sequence[Expr], sizes: Sizes) -> tuple[Expr, ...]:
        return (fold("sub", outputs[0], sizes.value(self.left)),)

    def predicates(self, inputs: Sequence[Expr], sizes: Sizes) -> Mapping[AxisId, Expr]:
        return {self.source: all_of([inputs[0] >= 0, inputs[0] < sizes.extent(self.source)])}


class SwizzleType(StrEnum):
    """The order in which row `x` has its `n` columns. The values are spelled as in nvFuser."""

    XOR = "XOR"  # place `y` has column `x ^ y`
    CYCLIC_SHIFT = "CyclicShift"  # place `y` has column `(x + y) % n`
    ZSHAPE = "ZShape"  # odd rows go backwards
    NONE = "NoSwizzle"

    def obstacle(self, rows: int | None, columns: int | None) -> str | None:
        """Why nvFuser refuses it on axes of these extents, which are None where they are symbolic."""
        if self in (SwizzleType.ZSHAPE, SwizzleType.NONE):
            return None
        if rows is None or columns is None:
            return f"{self} needs constant extents. Split both axes, and swizzle the inner axes"
        if rows != columns:
            return f"{self} needs equal extents, not {rows} and {columns}. Split the longer axis"
        if self is SwizzleType.XOR and (rows < 2 or rows.bit_count() > 1):
            return (
                f"XOR needs a power of two that is at least 2, not {rows}. Split both axes, or use "
                "CyclicShift"
            )
        return None


@dataclass(frozen=True, slots=True)
class Swizzle(_Transform):
    """`x = out_x`, and `y` is the column that `kind` puts at place `out_y` of that row. It is a bijection.

    >>> from workbench.arith.expr import Const
    >>> from workbench.arith.simplify import simplify
    >>> row = [Swizzle(0, 1, 2, 3).backward([Const(1), Const(y)], SymbolicSizes({}))[1] for y in range(4)]
    >>> [simplify(column).value for column in row]
    [1, 0, 3, 2]
    """

    stays_in_range = True
    x: AxisId
    y: AxisId
    out_x: AxisId
    out_y: AxisId
    kind: SwizzleType = SwizzleType.XOR

    @property
    def inputs(self) -> tuple[AxisId, ...]:
        return self.x, self.y

    @property
    def outputs(self) -> tuple[AxisId, ...]:
        return self.out_x, self.out_y

    @property
    def signature(self) -> tuple[object, ...]:
        return "swizzle", self.kind

    def replayed(self, inputs: Sequence[AxisId], outputs: Sequence[AxisId]) -> Self:
        return replace(self, x=inputs[0], y=inputs[1], out_x=outputs[0], out_y=outputs[1])

    def extents(self, inputs: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(inputs)

    def output_axes(self, inputs: Sequence[IterDomain]) -> tuple[IterDomain, ...]:
        pairs = zip(self.outputs, inputs, strict=True)
        return tuple(IterDomain(id_, axis.extent, axis.kind, axis.parallel) for id_, axis in pairs)

    def forward(self, inputs: Sequence[Expr], sizes: Sizes) -> tuple[Expr, ...]:
        if self.kind is not SwizzleType.CYCLIC_SHIFT:
            return self.backward(inputs, sizes)  # each of the others is its own inverse
        (x, y), columns = inputs, sizes.extent(self.y)
        return x, (y + columns - x) % columns

    def backward(self, outputs: Sequence[Expr], sizes: Sizes) -> tuple[Expr, ...]:
        x, y = outputs
        match self.kind:
            case SwizzleType.XOR:
                return x, call("xor", x, y)
            case SwizzleType.CYCLIC_SHIFT:
                return x, (x + y) % sizes.extent(self.y)
            case SwizzleType.ZSHAPE:
                return x, call("where", call("eq", x % 2, 0), y, sizes.extent(self.y) - 1 - y)
        return x, y

    def predicates(self, inputs: Sequence[Expr], sizes: Sizes) -> Mapping[AxisId, Expr]:
        return {}


@dataclass(frozen=True, slots=True)
class Additional(_Transform):
    """An axis that the tensor lacks, so that each of its iterations computes the same elements again.

    nvFuser's resize scheduler gives every tensor the loops of one reference, and so gives a bias the
    reference's rows. It calls those `additionalIDs`.
    """

    stays_in_range = True
    axis: AxisId
    extent: Expr

    @property
    def inputs(self) -> tuple[AxisId, ...]:
        return ()

    @property
    def outputs(self) -> tuple[AxisId, ...]:
        return (self.axis,)

    @property
    def signature(self) -> tuple[object, ...]:
        return "additional", self.extent

    def replayed(self, inputs: Sequence[AxisId], outputs: Sequence[AxisId]) -> Self:
        return replace(self, axis=outputs[0])

    def extents(self, inputs: Sequence[Expr]) -> tuple[Expr, ...]:
        return (self.extent,)

    def output_axes(self, inputs: Sequence[IterDomain]) -> tuple[IterDomain, ...]:
        kind = AxisKind.BROADCAST if self.extent == ONE else AxisKind.ITERATION
        return (IterDomain(self.axis, self.extent, kind),)

    def forward(self, inputs: Sequence[Expr], sizes: Sizes) -> tuple[Expr, ...]:
        return (ZERO,)

    def backward(self, outputs: Sequence[Expr], sizes: Sizes) -> tuple[Expr, ...]:
        return ()

    def predicates(self, inputs: Sequence[Expr], sizes: Sizes) -> Mapping[AxisId, Expr]:
        return {}


Transform = Split | Merge | Resize | Swizzle | Additional


def _unflattened(index: Expr, width: Expr) -> tuple[Expr, Expr]:
    return index // width, index % width
