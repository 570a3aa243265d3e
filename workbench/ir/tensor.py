"""A tensor: its op, its IterDomains and its place in the loop nest."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr
from workbench.diagnostics import Kind, plural, refusal
from workbench.ir.domain import AxisId, IterDomain
from workbench.ir.op import Op, TensorId
from workbench.ir.strides import ArrayLayout
from workbench.ir.transforms import SymbolicSizes, Transform, indices_backward, indices_forward


class Memory(StrEnum):
    LOCAL = "local"
    SHARED = "shared"
    GLOBAL = "global"


@dataclass(frozen=True, slots=True)
class Placement:
    """Inside the first `position` loops of `consumer`. Position 0 is outside the loops of every stage."""

    consumer: TensorId
    position: int


@dataclass(frozen=True, eq=False)
class Tensor:
    """`transforms`, in order, lead from `root` through `logical` to `loop`. `axes` holds all on the way.

    The op's indices refer to `root`. Consumers see `logical`, less its reductions.
    """

    id: TensorId
    name: str
    dtype: DType
    op: Op | None  # None for an input
    axes: Mapping[AxisId, IterDomain]
    root: tuple[AxisId, ...]
    logical: tuple[AxisId, ...]
    loop: tuple[AxisId, ...]
    transforms: tuple[Transform, ...] = ()
    allocation: tuple[AxisId, ...] | None = None  # the logical axes in memory order, outermost first
    memory: Memory = Memory.LOCAL  # of an intermediate; inputs and outputs are always global
    inline_position: int = 0
    max_producer_position: int = 0
    compute_with_position: int = 0  # loops shared with the first consumer, with the buffer left outside
    placement: Placement | None = None  # where `compute_at` put it
    stored_at: Placement | None = None  # where `store_at` put its buffer; by default at its placement
    is_memory_chosen: bool = False  # else a placed stage goes where its loops call for
    is_order_chosen: bool = False  # else `allocation` came with an input, a cache or inference
    needed_order: tuple[AxisId, ...] | None = None  # the visible axes as a scheduler needs them in memory
    order_choice: OrderChoice | None = None  # why the allocation order was inferred; None if it is the user's
    agreements: tuple[tuple[Expr, Expr, str], ...] = ()  # sizes that its former ops tied, and where
    is_stage: bool = False  # as in TVM and Halide: a kernel of its own, until it is placed or inlined
    is_cut: bool = False  # by `segment`: its consumers are in later kernels
    consumers: tuple[TensorId, ...] = ()  # kept by `State`, in the order that they were added
    is_named: bool = False  # by the user; an automatic name gives way to a chosen one
    noncontiguous: tuple[int, ...] = ()  # the places of the axes that an input does not declare contiguous
    given_layout: ArrayLayout | None = None  # of an input's example array; by default it is dense

    @property
    def is_input(self) -> bool:
        return self.op is None

    @property
    def ends_kernel(self) -> bool:
        """Whether all of it is written to global memory before the kernels that read it start."""
        is_at_root = not (self.placement or self.inline_position or self.compute_with_position)
        return (self.is_cut or self.is_stage) and is_at_root

    @property
    def producers(self) -> tuple[TensorId, ...]:
        return self.op.producers if self.op else ()

    @property
    def siblings(self) -> tuple[TensorId, ...]:
        return tuple(other for other in self.op.outputs if other != self.id) if self.op else ()

    @cached_property
    def visible(self) -> tuple[AxisId, ...]:
        """The axes of the array: logical, without reductions."""
        return tuple(axis for axis in self.logical if not self.axes[axis].is_reduction)

    @property
    def in_memory(self) -> tuple[AxisId, ...]:
        """The logical axes as they are laid out, outermost first."""
        return self.allocation or self.logical

    @property
    def memory_order(self) -> tuple[int, ...]:
        """The same, by their places among the logical axes."""
        return tuple(map(self.logical.index, self.in_memory))

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(self.axes[axis].size for axis in self.visible)

    @property
    def expanded(self) -> tuple[int, ...]:
        """The places of the array's expanded axes."""
        return tuple(place for place, axis in enumerate(self.domain(self.visible)) if axis.expanded)

    @property
    def contiguity(self) -> tuple[bool | None, ...]:
        """As nvFuser lists it: in memory order, with None for a broadcast or a reduction."""
        axes = zip(self.memory_order, self.domain(self.in_memory), strict=True)
        return tuple(
            None if axis.is_broadcast or axis.is_reduction else place not in self.noncontiguous
            for place, axis in axes
        )

    def example_layout(self, shape: tuple[int, ...]) -> ArrayLayout:
        """How an input's example array of this shape lies in memory."""
        if self.given_layout is None:
            return ArrayLayout.dense(shape, self.memory_order, self.expanded)
        return self.given_layout.resized(shape)

    def contradiction(self, layout: ArrayLayout) -> str | None:
        """Why nvFuser would refuse an array of this layout for an input, if it would."""
        declared = f"of {self.name} is declared"
        given = f"in an array of shape {list(layout.shape)} and strides {list(layout.strides)}"
        for axis in self.expanded:
            if layout.shape[axis] > 1 and layout.strides[axis]:
                return f"Axis {axis} {declared} expanded, but its stride is not 0 {given}."
        for axis, stride in layout.contiguous_strides(self.memory_order, self.expanded).items():
            if axis not in self.noncontiguous and layout.strides[axis] != stride and 0 not in layout.shape:
                return f"Axis {axis} {declared} contiguous, but its stride is not {stride} {given}."
        return None

    @cached_property
    def definitions(self) -> Mapping[AxisId, Transform]:
        """The transform that makes each axis."""
        return {axis: transform for transform in self.transforms for axis in transform.outputs}

    def domain(self, axes: Iterable[AxisId]) -> tuple[IterDomain, ...]:
        return tuple(self.axes[axis] for axis in axes)

    def history(self, axes: Iterable[AxisId], since: Iterable[AxisId] = ()) -> tuple[Transform, ...]:
        """The transforms that lead to `axes`, in order, from the root or from the axes in `since`."""
        start = set(since)
        wanted, found = set(axes) - start, []
        for transform in reversed(self.transforms):
            if not wanted.isdisjoint(transform.outputs):
                found.append(transform)
                wanted.update(axis for axis in transform.inputs if axis not in start)
        return tuple(reversed(found))

    def root_indices(self, given: Mapping[AxisId, Expr]) -> dict[AxisId, Expr]:
        """`given`, and the symbolic index along each axis that those axes were made from."""
        return indices_backward(self.transforms, given, SymbolicSizes(self.axes))

    def loop_indices(self, given: Mapping[AxisId, Expr]) -> dict[AxisId, Expr]:
        """`given`, and the symbolic index along each axis that is made from those axes."""
        return indices_forward(self.transforms, given, SymbolicSizes(self.axes))

    def overrun_predicates(self, indices: Mapping[AxisId, Expr]) -> dict[AxisId, Expr]:
        """The predicate of each axis that `root_indices` reached through a transform that may overrun."""
        sizes, predicates = SymbolicSizes(self.axes), dict[AxisId, Expr]()
        for transform in self.transforms:
            if all(axis in indices for axis in transform.outputs) and transform.overruns(sizes):
                predicates |= transform.predicates([indices[axis] for axis in transform.inputs], sizes)
        return predicates

    def loop_index(self, axis: int) -> int:
        """Check the number of a loop axis, which may count from the end."""
        count = len(self.loop)
        if not -count <= axis < count:
            choice = f"Use {-count} to {count - 1}." if count else "It has no loop to schedule."
            message = (
                f"{self.name} has no axis {axis}: it has {plural(count, 'loop axis', 'loop axes')}. {choice}"
            )
            raise refusal(Kind.NO_SUCH_AXIS, message, tensors=[self.id])
        return axis % count

    def loop_boundary(self, position: int) -> int:
        """Check a position between loop axes: 0 is before the first, and -1 after the last."""
        count = len(self.loop)
        if not -count - 1 <= position <= count:
            message = (
                f"{self.name} has no position {position}: it has {plural(count, 'loop axis', 'loop axes')}. "
                f"Use 0 to {count}, or -1 for the innermost."
            )
            raise refusal(Kind.NO_SUCH_POSITION, message, tensors=[self.id])
        return position % (count + 1)


@dataclass(frozen=True, slots=True)
class OrderChoice:
    """`order` lists the logical axes, outermost first. `path` leads to the output from the tensor that it
    follows, and is empty if it follows none. `losers` has each other input, with why it was passed over.
    """

    order: tuple[int, ...]
    reason: str
    path: tuple[TensorId, ...] = ()
    losers: tuple[tuple[TensorId, str], ...] = ()
    is_given: bool = False  # by the user, so that inference left it alone
