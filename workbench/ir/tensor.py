"""A tensor: its op, its IterDomains and its place in the loop nest.

nvFuser inlines a tensor: it shares its own outer loops with all of its consumers. TVM and Halide attach a
stage to one consumer's loops, and compute the region that is needed there. A tensor has one location, so
it cannot be both inlined and attached, nor either of those and the end of a segment.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr
from workbench.diagnostics import Kind, plural, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.load_store import CacheOp, CircularBufferOptions, LoadStoreOpType
from workbench.ir.mesh import DeviceMesh
from workbench.ir.op import Load, Op, Scan, Sort
from workbench.ir.strides import ArrayLayout
from workbench.ir.tensor_domain import TensorDomain
from workbench.ir.transforms import SymbolicSizes, Transform

_LOOP_AXES = "loop axis", "loop axes"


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


class Memory(StrEnum):
    LOCAL = "local"
    SHARED = "shared"
    GLOBAL = "global"
    TENSOR = "tensor"  # that of the tensor cores; it is drawn, but cannot be run


@dataclass(frozen=True, slots=True)
class Storage:
    """What the user said about a tensor's buffer. `State.memory` works out where the buffer really is."""

    memory: Memory | None = None  # by default registers, or for an attached stage what its loops call for
    stored_at: AttachPoint | None = None  # by default, the buffer is allocated where the stage is computed
    given_layout: ArrayLayout | None = None  # the strides of an input's example array; by default it is dense
    op_type: LoadStoreOpType = LoadStoreOpType.SET  # the instruction that fills it, if the tensor is a copy
    cache_op: CacheOp = CacheOp.ALL_LEVELS  # for `cp.async`
    circular_buffer: CircularBufferOptions | None = None
    mesh: DeviceMesh | None = None  # by default, that of its neighbours; see `analysis/sharding.py`


@dataclass(frozen=True, slots=True)
class OrderChoice:
    """The allocation order that inference chose for an output, and why.

    `order` lists the logical axes, outermost first. `path` leads to the output from the tensor that it
    follows, and is empty if it follows none. `losers` has each other input, with why it was passed over.
    """

    order: tuple[int, ...]
    reason: str
    path: tuple[TensorId, ...] = ()
    losers: tuple[tuple[TensorId, str], ...] = ()
    is_given: bool = False  # by the user, so that inference left it alone


@dataclass(frozen=True, slots=True)
class Provenance:
    """What earlier steps left on a tensor for later ones, and for explanations."""

    is_named: bool = False  # by the user; an automatic name gives way to a chosen one
    order_choice: OrderChoice | None = None  # why the allocation order was inferred; None if it is the user's
    agreements: tuple[tuple[Expr, Expr, str], ...] = ()  # sizes that its former ops tied, and where
    borders_attention: bool = False  # it is an operand or a result of attention, so it ends a kernel
    specialized_for: Expr | None = None  # the calls for which a Halide text gives it these loops


@dataclass(frozen=True, eq=False)
class Tensor:
    """What a tensor computes, over which axes, where in the loop nest, and into which buffer.

    The parts are read through the properties below, as in `tensor.loop` and `tensor.inline_position`.
    """

    id: TensorId
    name: str
    dtype: DType
    op: Op | None  # None for an input
    domains: TensorDomain
    location: Location = field(default_factory=Root)
    storage: Storage = Storage()
    provenance: Provenance = Provenance()
    is_stage: bool = False  # as in TVM and Halide, it is a kernel of its own whenever it is at the root
    consumers: tuple[TensorId, ...] = ()  # in the order that they were added; only `State` sets this

    def with_domains(self, **changes: Any) -> Tensor:
        return replace(self, domains=replace(self.domains, **changes))

    def with_storage(self, **changes: Any) -> Tensor:
        return replace(self, storage=replace(self.storage, **changes))

    def with_provenance(self, **changes: Any) -> Tensor:
        return replace(self, provenance=replace(self.provenance, **changes))

    def with_inlining(self, position: int, compute_with: int) -> Tensor:
        """Inlined at these positions. If both are 0, a tensor that was not inlined stays where it is."""
        if position or compute_with:
            return replace(self, location=Inlined(position, compute_with))
        return replace(self, location=Root()) if self.is_inlined else self

    def with_placement(self, point: AttachPoint | None) -> Tensor:
        """Attached to this point. Given None, a tensor that was not attached stays where it is."""
        if point:
            return replace(self, location=ComputedAt(point))
        return replace(self, location=Root()) if self.placement else self

    def redefined(self, op: Op, domains: TensorDomain) -> Tensor:
        """Computed by another op over other axes, under the same name and in the same place."""
        tensor = replace(self, op=op, dtype=op.dtypes[op.outputs.index(self.id)], domains=domains)
        if tensor.order_choice is None:
            return tensor
        # An inferred order numbers the logical axes, which may have changed.
        return tensor.with_provenance(order_choice=replace(tensor.order_choice, order=tensor.memory_order))

    @property
    def axes(self) -> Mapping[AxisId, IterDomain]:
        return self.domains.axes

    @property
    def root(self) -> tuple[AxisId, ...]:
        return self.domains.root

    @property
    def logical(self) -> tuple[AxisId, ...]:
        return self.domains.logical

    @property
    def visible(self) -> tuple[AxisId, ...]:
        return self.domains.visible

    @property
    def loop(self) -> tuple[AxisId, ...]:
        return self.domains.loop

    @property
    def allocation(self) -> tuple[AxisId, ...] | None:
        return self.domains.allocation

    @property
    def needed_order(self) -> tuple[AxisId, ...] | None:
        return self.domains.needed_order

    @property
    def transforms(self) -> tuple[Transform, ...]:
        return self.domains.transforms

    @property
    def definitions(self) -> Mapping[AxisId, Transform]:
        return self.domains.definitions

    @property
    def is_inlined(self) -> bool:
        return isinstance(self.location, Inlined)

    @property
    def inline_position(self) -> int:
        return self.location.position if isinstance(self.location, Inlined) else 0

    @property
    def compute_with_position(self) -> int:
        return self.location.compute_with if isinstance(self.location, Inlined) else 0

    @property
    def shared_position(self) -> int:
        """How many of its loops it shares with at least one consumer."""
        return max(self.inline_position, self.compute_with_position)

    @property
    def placement(self) -> AttachPoint | None:
        """Where `compute_at` attached it."""
        return self.location.point if isinstance(self.location, ComputedAt) else None

    @property
    def is_cut(self) -> bool:
        return isinstance(self.location, Root) and self.location.is_cut

    @property
    def is_scheduled(self) -> bool:
        """Whether its loops are transformed, parallel, or shared with a consumer."""
        is_parallel = any(axis.parallel is not ParallelType.SERIAL for axis in self.domain(self.loop))
        is_transformed = self.loop != self.domains.looped(self.logical)
        return is_parallel or is_transformed or bool(self.inline_position or self.placement)

    @property
    def ends_kernel(self) -> bool:
        """Whether all of it is written to global memory before the kernels that read it start."""
        return isinstance(self.location, Root) and (self.location.is_cut or self.is_stage)

    @property
    def memory(self) -> Memory:
        """The memory that was asked for. `State.memory` gives the one that it gets."""
        return self.storage.memory or Memory.LOCAL

    @property
    def is_memory_chosen(self) -> bool:
        return self.storage.memory is not None

    @property
    def stored_at(self) -> AttachPoint | None:
        return self.storage.stored_at

    @property
    def given_layout(self) -> ArrayLayout | None:
        return self.storage.given_layout

    @property
    def op_type(self) -> LoadStoreOpType:
        return self.storage.op_type

    @property
    def cache_op(self) -> CacheOp:
        return self.storage.cache_op

    @property
    def circular_buffer(self) -> CircularBufferOptions | None:
        return self.storage.circular_buffer

    @property
    def mesh(self) -> DeviceMesh | None:
        return self.storage.mesh

    @property
    def is_named(self) -> bool:
        return self.provenance.is_named

    @property
    def order_choice(self) -> OrderChoice | None:
        return self.provenance.order_choice

    @property
    def is_input(self) -> bool:
        return self.op is None

    @property
    def producers(self) -> tuple[TensorId, ...]:
        return self.op.producers if self.op else ()

    @property
    def siblings(self) -> tuple[TensorId, ...]:
        return tuple(other for other in self.op.outputs if other != self.id) if self.op else ()

    @property
    def constrained(self) -> tuple[AxisId, ...]:
        """The axes along which the op needs all the elements at once, to update, scan or sort them."""
        if self.op and isinstance(self.op.ordered, Scan | Sort):
            return (self.logical[self.op.ordered.axis],)
        return self.domains.unlooped

    @property
    def in_memory(self) -> tuple[AxisId, ...]:
        return self.domains.in_memory

    @property
    def allocation_domain(self) -> tuple[AxisId, ...]:
        """By default, it is the logical domain."""
        return self.allocation or self.logical

    @property
    def memory_order(self) -> tuple[int, ...]:
        """The places of the logical axes, outermost in memory first."""
        return tuple(map(self.logical.index, self.in_memory))

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(self.axes[axis].size for axis in self.visible)

    @property
    def expanded(self) -> tuple[int, ...]:
        """The places of the array's expanded axes."""
        return tuple(place for place, axis in enumerate(self.domain(self.visible)) if axis.expanded)

    @property
    def noncontiguous(self) -> tuple[int, ...]:
        """The places of the logical axes that an input does not declare contiguous."""
        gaps = self.domains.noncontiguous
        gaps = gaps.union(*(transform.inputs for transform in self.history(gaps)))
        return tuple(place for place, axis in enumerate(self.logical) if axis in gaps)

    @property
    def contiguity(self) -> tuple[bool | None, ...]:
        """As nvFuser lists it: for each allocation axis, with None for a broadcast or a reduction."""
        return tuple(
            None if axis.is_broadcast or axis.is_reduction else axis.id not in self.domains.noncontiguous
            for axis in self.domain(self.allocation_domain)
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

    def loads_of(self, producer: TensorId) -> list[Load]:
        """The op's reads of one producer, in the order written."""
        return [load for load in self.op.loads if load.tensor == producer] if self.op else []

    def domain(self, axes: Iterable[AxisId]) -> tuple[IterDomain, ...]:
        return tuple(self.axes[axis] for axis in axes)

    def history(self, axes: Iterable[AxisId], since: Iterable[AxisId] = ()) -> tuple[Transform, ...]:
        return self.domains.history(axes, since)

    def root_indices(self, given: Mapping[AxisId, Expr]) -> dict[AxisId, Expr]:
        """`given`, and the symbolic index along each axis that those axes were made from."""
        indices, sizes = dict(given), SymbolicSizes(self.axes)
        for transform in reversed(self.transforms):
            if all(axis in indices for axis in transform.outputs):
                found = transform.backward([indices[axis] for axis in transform.outputs], sizes)
                indices.update(zip(transform.inputs, found, strict=True))
        return indices

    def loop_indices(self, given: Mapping[AxisId, Expr]) -> dict[AxisId, Expr]:
        """`given`, and the symbolic index along each axis that is made from those axes."""
        indices, sizes = dict(given), SymbolicSizes(self.axes)
        for transform in self.transforms:
            if all(axis in indices for axis in transform.inputs):
                found = transform.forward([indices[axis] for axis in transform.inputs], sizes)
                indices.update(zip(transform.outputs, found, strict=True))
        return indices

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
            choice = f"Use an axis from {-count} to {count - 1}." if count else "It has no loop to schedule."
            message = f"{self.name} has no axis {axis}: it has {plural(count, *_LOOP_AXES)}. {choice}"
            raise refusal(Kind.NO_SUCH_AXIS, message, tensors=[self.id])
        return axis % count

    def loop_boundary(self, position: int) -> int:
        """Check a position between loop axes: 0 is before the first, and -1 after the last."""
        count = len(self.loop)
        if not -count - 1 <= position <= count:
            message = (
                f"{self.name} has no position {position}: it has {plural(count, *_LOOP_AXES)}. "
                f"Use 0 to {count}, or -1 for the innermost."
            )
            raise refusal(Kind.NO_SUCH_POSITION, message, tensors=[self.id])
        return position % (count + 1)
