"""`Tensor`, the handle through which users read and schedule one tensor, and the handles of its parts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from workbench.analysis.names import find_axis, find_tensor
from workbench.api.slicing import is_element, slicing_steps
from workbench.api.translation import ExplainsForeignNames
from workbench.api.values import Owner, Scalar, Value, as_argument, define, expression, fusion_if_any, plain
from workbench.arith.dtypes import DType
from workbench.diagnostics import Error, Kind, refusal, shown
from workbench.ids import AxisId, TensorId
from workbench.ir import tensor as ir
from workbench.ir.domain import IterDomain, parse_parallel_type
from workbench.ir.limits import fits
from workbench.ir.load_store import CacheOp, LoadStoreOpType
from workbench.ir.mesh import MOST_DEVICES
from workbench.ir.op import Load, parse_policy, with_policy
from workbench.ir.python_syntax import TensorRef
from workbench.ir.step import Step
from workbench.ir.transforms import parse_tail
from workbench.ops.arguments import (
    extent,
    flag,
    integer,
    integers,
    member,
    parse_memory,
    parse_swizzle,
    sequence,
)
from workbench.ops.compute import element, shallow
from workbench.schedule.policies.allocation_order import BuildAllocationFromLoops
from workbench.schedule.policies.inline import ComputeWith, InlineAt, ReplayAndInline
from workbench.schedule.policies.loop_domains import CancelReshapes, PropagateResizeToInputs
from workbench.schedule.policies.propagate import Propagate
from workbench.schedule.policies.reverse_compute_at import ReverseComputeAt
from workbench.schedule.primitives import domains, loops
from workbench.schedule.primitives.compute_at import ComputeAt, ComputeRoot, StoreAt, StoreRoot
from workbench.schedule.primitives.define import OutOfBounds, Rename
from workbench.schedule.primitives.fuse_loops import FuseLoops
from workbench.schedule.primitives.inline_position import Uninline
from workbench.schedule.primitives.load_store import CircularBuffer, SetOpType, SingleBuffer
from workbench.schedule.primitives.mesh import SetDeviceMesh
from workbench.schedule.rewrites.cache import CacheAfter, CacheBefore, CacheFork, CacheRead, CacheWrite
from workbench.schedule.rewrites.compute_inline import ComputeInline, ReverseComputeInline
from workbench.schedule.rewrites.reindex import Reindex
from workbench.schedule.rewrites.rfactor import FactorStage, RFactor

if TYPE_CHECKING:
    from workbench.lower.regions.explain import RegionFacts


class Tensor(Value, ExplainsForeignNames):
    """A tensor of a fusion, which nvFuser calls a TensorView.

    `Fusion.input` and the operations return tensors. A tensor stays valid across steps and undos, unless the
    step that created it is undone. Its scheduling methods return it, so calls can be chained.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.exp(f.input("x", (8, 256)), name="y"))
    >>> y.split(1, 128).parallelize(2, "TIDx")
    y[iS2{8}, iS4{2}, ithreadIdx.x5{128}]
    """

    _fusion: Owner

    def __init__(self, fusion: Owner, tensor: TensorId, step: int | None = None) -> None:
        """`tensor` is the id that it has after `step`, which by default is the present one."""
        history = fusion._history
        self._fusion, self._tensor = fusion, tensor
        self._seen = history.current if step is None else history.nodes[step]

    # What it is

    @property
    def name(self) -> str:
        """The tensor's name, by which `f[name]` finds it."""
        return self._ir.name

    @property
    def dtype(self) -> str:
        """The name of the element type, such as "float32"."""
        return self._ir.dtype.value

    @property
    def shape(self) -> tuple[Any, ...]:
        """The size of each axis of the array, as an integer, or as a `Scalar` if it is symbolic."""
        return tuple(as_argument(self._fusion, size) for size in self._ir.shape)

    @property
    def inline_position(self) -> int:
        """The number of outer loops that this tensor shares with its consumers."""
        return self._ir.inline_position

    def axis(self, axis: int) -> Axis:
        """Return one loop as an `Axis`. Loop 0 is the outermost, and loop -1 is the innermost.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> y.split(1, 16).axis(-1).extent
        16
        """
        return self.loop_domain[self._ir.loop_index(self._axis(axis))]

    @property
    def loop_domain(self) -> list[Axis]:
        """The axes of the loops that compute this tensor, outermost first."""
        return [Axis(self, axis) for axis in self._ir.loop]

    @property
    def logical_domain(self) -> list[Axis]:
        """The axes that consumers see, and any reduction axes. Splits and merges do not change them.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> y.split(1, 16).loop_domain, y.logical_domain
        ([iS2{8}, iS4{4}, iS5{16}], [iS2{8}, iS3{64}])
        """
        return [Axis(self, axis) for axis in self._ir.logical]

    @property
    def root_domain(self) -> list[Axis]:
        """The axes that map to the producers' axes.

        They differ from the logical domain only for a reshape, a slice, a pad or a permutation.
        """
        return [Axis(self, axis) for axis in self._ir.root]

    @property
    def allocation_domain(self) -> list[Axis]:
        """The axes in memory order, outermost first. The default is the logical domain.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> y.set_allocation_order([1, 0]).allocation_domain
        [iS3{64}, iS2{8}]
        """
        return [Axis(self, axis) for axis in self._ir.allocation_domain]

    @property
    def definition(self) -> Definition | None:
        """The `Definition` of the operation that computes this tensor, or None for an input.

        >>> f = wb.Fusion()
        >>> x = f.input("x", (8, 256))
        >>> wb.sum(x, 1).definition
        Definition(name='sum', inputs=[x[iS0{8}, iS1{256}]], outputs=[t1[iS2{8}, rS3{256}]],
                   attributes={'axes': (1,)})
        """
        if (op := self._ir.op) is None:
            return None
        inputs, outputs = ([Tensor(self._fusion, id_) for id_ in ids] for ids in (op.producers, op.outputs))
        attributes = {name: as_argument(self._fusion, value) for name, value in op.attributes.items()}
        return Definition(op.name, inputs, outputs, attributes)

    def rename(self, name: str) -> Self:
        """Change the name that `f[name]`, pictures and generated code use for this tensor."""
        return self._take(Rename(self._id, name))

    def __repr__(self) -> str:
        try:
            tensor = self._ir
        except Error as error:
            return f"<{error}>"
        inlined = f" inlined at {tensor.inline_position}" if tensor.inline_position else ""
        return f"{tensor.name}[{', '.join(axis.spelled() for axis in tensor.domain(tensor.loop))}]{inlined}"

    # Its elements

    def __getitem__(self, indices: Any) -> Any:
        """Slice the tensor by NumPy's rules, or read one element in a formula.

        With an index for every axis, as in `x[i, j]`, the result is an element for use in `wb.compute`.

        >>> f = wb.Fusion()
        >>> x = f.input("x", (8, 128))
        >>> x[..., :64].shape, x[1:-1].shape, x[:, 0].shape, x[:, None].shape
        ((8, 64), (6, 128), (8,), (8, 1, 128))
        >>> wb.compute([8], lambda i: x[i, i]).shape
        (8,)
        """
        listed = indices if isinstance(indices, tuple) else (indices,)
        bounds = [(index.start, index.stop) for index in listed if isinstance(index, slice)]
        fusion = fusion_if_any(f"{self.name}[...]", self, listed, bounds)
        if is_element(self._ir, listed):
            return Scalar(fusion, self._element(listed), self, listed)
        return self._made_by(*slicing_steps(self._fusion._state, self._ir, listed))

    __iter__ = None  # or Python would iterate by indexing

    def load(self, indices: Any, out_of_bounds: str = "error", *, value: float = 0) -> Scalar:
        """Read an element in a formula, as `x[i, j]` does, with a policy for indices out of bounds.

        Args:
            indices: An index for each axis.
            out_of_bounds: "error", "clamp", "fill" or "promise". See `Tensor.out_of_bounds`.
            value: The result of an out-of-bounds read under "fill".

        >>> f = wb.Fusion()
        >>> x = f.input("x", [3])
        >>> _ = f.output(wb.compute([3], lambda i: x.load([i - 1], "fill", value=9)))
        >>> f.run([1, 2, 3], backend="reference")
        [array([9., 1., 2.], dtype=float32)]
        """
        listed = tuple(indices) if isinstance(indices, list | tuple) else (indices,)
        load = self._element(listed)
        fusion = fusion_if_any(f"{self.name}.load", self, listed)
        return Scalar(fusion, with_policy(load, out_of_bounds, _fill_value(value, load.dtype)), self, listed)

    def out_of_bounds(
        self, policy: str, of: Tensor | str | None = None, *, value: float = 0, load: int | None = None
    ) -> Self:
        """Choose what happens when this tensor's formula reads at a computed index that is out of bounds.

        Args:
            policy: "error" makes the run fail, "clamp" reads the nearest element, and "fill" gives `value`
                without reading. "promise" asserts that the index is in bounds, which `f.check()` tests.
            of: Change only the reads of this producer.
            value: The result of an out-of-bounds read under "fill".
            load: Change only one of those reads, by the number that `f.indirect_loads()` gives it.

        >>> f = wb.Fusion()
        >>> x = f.input("x", [3])
        >>> _ = f.output(wb.compute([3], lambda i: x[i + 1])).out_of_bounds("clamp")
        >>> f.run([1, 2, 3], backend="reference")
        [array([2., 3., 3.], dtype=float32)]
        """
        source = None if of is None else id_of(self._fusion, of)
        reads = self._ir.op.loads if self._ir.op else ()
        dtypes = {read.dtype for read in reads if read.is_computed and source in (None, read.tensor)}
        number = None if load is None else integer(load, "The number of a load")
        mode, fill = parse_policy(policy), _fill_value(value, *dtypes)
        return self._take(OutOfBounds(self._id, mode, source, fill, number))

    # Loop transforms

    def split(
        self, axis: int, factor: int | str | Scalar, inner: bool = True, *, tail: str = "guard"
    ) -> Self:
        """Split a loop into an outer and an inner loop.

        Args:
            axis: The number of the loop.
            factor: The extent of the inner loop. It may be symbolic.
            inner: If False, `factor` is the extent of the outer loop instead.
            tail: What the last tile does if `factor` does not divide the extent. "guard" skips the excess
                iterations with a predicate. "shift_inwards", "round_up" and Halide's other tail strategies
                are described in docs/concepts/placement.md.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> y.split(1, 16)
        y[iS2{8}, iS4{4}, iS5{16}]
        >>> y.split(0, 2, inner=False)
        y[iS6{2}, iS7{4}, iS4{4}, iS5{16}]
        """
        size = extent(plain(factor), f"The split factor for {self.name}", least=1)
        return self._take(
            loops.SplitAxis(self._id, self._axis(axis), size, flag(inner, "inner"), parse_tail(tail))
        )

    def merge(self, outer: int, inner: int | None = None) -> Self:
        """Merge the loops `outer` and `inner` into one. By default `inner` is the loop after `outer`.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> y.merge(0)
        y[iS4{512}]
        """
        second = None if inner is None else self._axis(inner)
        return self._take(loops.MergeAxes(self._id, self._axis(outer), second))

    def reorder(self, old_to_new: Mapping[int, int] | Sequence[int]) -> Self:
        """Change the order of the loops, with the same arguments as nvFuser's `reorder`.

        Args:
            old_to_new: A dict from old positions to new positions, or a list with the new position of each
                loop. Unlike in TVM and Halide, the list does not name the loops in their new order.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> y.reorder({0: 1})
        y[iS3{64}, iS2{8}]
        """
        if not isinstance(old_to_new, Mapping):
            old_to_new = dict(enumerate(integers(old_to_new, f"The new places of the axes of {self.name}")))
        moves = tuple((self._axis(old), self._axis(new)) for old, new in old_to_new.items())
        return self._take(loops.Reorder(self._id, moves))

    def tile(self, axes: Sequence[int], factors: Sequence[Any]) -> Self:
        """Split each loop in `axes` by its factor, and move the outer loops in front of the inner loops.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> y.tile([0, 1], [4, 16])
        y[iS6{2}, iS4{4}, iS7{4}, iS5{16}]
        """
        what = f"Each factor that tiles {self.name}"
        sizes = tuple(extent(size, what, least=1) for size in sequence(plain(factors), "The factors"))
        return self._take(loops.Tile(self._id, integers(axes, f"The axes of {self.name}"), sizes))

    def fuse(self, *axes: int) -> Self:
        """Merge any number of loops into one. List them outermost first.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> y.fuse(0, 1)
        y[iS4{512}]
        """
        return self._take(loops.Fuse(self._id, tuple(map(self._axis, axes))))

    def parallelize(self, axis: int, parallel: str) -> Self:
        """Choose how a loop runs.

        Args:
            axis: The number of the loop.
            parallel: "BIDx", "BIDy" or "BIDz" spreads it over blocks, and "TIDx", "TIDy" or "TIDz" over
                threads. The others are "Vectorize", "Unroll", "Unswitch", "Serial", "Bulk" for TMA, "Group"
                for grouped reductions, and "DIDx", "DIDy" or "DIDz" for devices.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> y.parallelize(0, "BIDx")
        y[iblockIdx.x2{8}, iS3{64}]
        """
        return self._take(loops.Parallelize(self._id, self._axis(axis), parse_parallel_type(parallel)))

    def bind(self, axis: int, index: str) -> Self:
        """Bind a loop to a block or thread index such as "threadIdx.x", as in TVM.

        This is the same step as `parallelize`, and it also accepts names such as "TIDx".

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> y.bind(1, "threadIdx.x")
        y[iS2{8}, ithreadIdx.x3{64}]
        """
        if not (parallel := parse_parallel_type(index)).is_launch:
            message = (
                f"bind needs a block or thread index, such as 'threadIdx.x'. For {parallel}, use parallelize."
            )
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[self._id])
        return self._take(loops.Parallelize(self._id, self._axis(axis), parallel))

    def propagate(
        self, position: int = -1, selected: Tensors | None = None, *, over_indexed: bool = False
    ) -> Self:
        """Replay this tensor's loop transforms on the other tensors, like nvFuser's `TransformPropagator`.

        To copy the parallel types too, call `Fusion.parallelize_like` afterwards.

        Args:
            position: How many of the outer loops to replay. -1 means all of them.
            selected: The tensors to change. The default is all of them.
            over_indexed: Whether to also transform the axis that a gather indexes, like the result's axis in
                the same place. nvFuser does this, and so does a pasted schedule.

        >>> f = wb.Fusion()
        >>> t = wb.neg(f.input("x", (8, 64)), name="t")
        >>> y = f.output(wb.exp(t, name="y"))
        >>> _ = y.split(1, 16).propagate()
        >>> t
        t[iS2{8}, iS8{4}, iS9{16}]
        """
        chosen, crosses = ids_if_given(self._fusion, selected), flag(over_indexed, "over_indexed")
        return self._take(Propagate(self._id, self._position(position), chosen, crosses))

    def swizzle(self, x: int, y: int, swizzle: str = "XOR", *, mode: str = "loop") -> Self:
        """Swizzle two loops, so that each row visits its columns in a different order.

        Args:
            x: The number of the row loop.
            y: The number of the column loop.
            swizzle: "XOR", "CyclicShift" or "ZShape".
            mode: "loop" swizzles the loops, and the layout of a shared or local buffer follows them. "data"
                swizzles only the allocation domain.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 8)), name="y"))
        >>> y.swizzle(0, 1)
        y[iS4{8}, iS5{8}]
        """
        how = member(domains.SwizzleMode, mode, "swizzle mode")
        step = domains.SwizzleAxes(self._id, self._axis(x), self._axis(y), parse_swizzle(swizzle), how)
        return self._take(step)

    # Domains by hand. An axis is given as its handle, its name, or the number of a loop.

    def split_id(self, source: Id, factor: int | str | Scalar, inner: bool = True) -> tuple[Axis, ...]:
        """Split any axis of this tensor, and return the outer and inner axes, like `IterDomain::split`.

        No domain changes until you pass the new axes to `set_loop_domain` or `set_allocation_domain`.

        Args:
            source: An `Axis`, the name of one, or the number of a loop. The related methods take the same.
            factor: The extent of the inner axis.
            inner: If False, `factor` is the extent of the outer axis instead.
        """
        size = extent(plain(factor), f"The split factor for {self.name}", least=1)
        return self._axes_made_by(domains.SplitId(self._id, self._id_of(source), size, flag(inner, "inner")))

    def merge_ids(self, outer_id: Id, inner_id: Id) -> Axis:
        """Merge any two axes, and return the new axis. Like `split_id`, this changes no domain."""
        return self._axes_made_by(domains.MergeIds(self._id, self._id_of(outer_id), self._id_of(inner_id)))[0]

    def resize_id(self, source: Id, left: int | Scalar, right: int | Scalar) -> Axis:
        """Return a new axis that is longer than `source` by `left` at the start and `right` at the end.

        A negative amount shortens it. Like `split_id`, this changes no domain.
        """
        widths = [extent(plain(x), f"Each width that resizes {self.name}", None) for x in (left, right)]
        return self._axes_made_by(domains.ResizeId(self._id, self._id_of(source), widths[0], widths[1]))[0]

    def swizzle_ids(self, x_id: Id, y_id: Id, swizzle: str = "XOR") -> tuple[Axis, ...]:
        """Swizzle any two axes, and return the two new axes. Like `split_id`, this changes no domain."""
        step = domains.SwizzleIds(self._id, self._id_of(x_id), self._id_of(y_id), parse_swizzle(swizzle))
        return self._axes_made_by(step)

    def clone_id(self, like: Axis | str) -> Axis:
        """Return a new axis of this tensor that has the same extent as the axis `like`.

        If you make it a loop, each of its iterations computes the same elements again.
        """
        return self._axes_made_by(domains.CloneId(self._id, axis_id(self._fusion, like)))[0]

    def map_ids(self, source: Axis | str, like: Axis | str) -> Self:
        """Map an axis that you made to an axis of another tensor, like nvFuser's `registerExactMapping`."""
        return self._take(domains.MapIds(self._id, self._id_of(source), axis_id(self._fusion, like)))

    def parallelize_id(self, source: Id, parallel: str) -> Self:
        """Set the parallel type of any axis. It takes effect once the axis is in the loop domain."""
        return self._take(domains.ParallelizeId(self._id, self._id_of(source), parse_parallel_type(parallel)))

    def set_loop_domain(self, ids: Sequence[Id]) -> Self:
        """Use these axes as the loops, outermost first. They must cover each element exactly once."""
        return self._take(domains.SetLoopDomain(self._id, self._ids(ids)))

    def set_allocation_domain(
        self, ids: Sequence[Id] | None = None, contiguity: Sequence[bool] | None = None
    ) -> Self:
        """Set the layout of this tensor in memory, like nvFuser's `setAllocationDomain`.

        Args:
            ids: The axes in memory order, outermost first. Each is an `Axis`, the name of one, or the number
                of a loop. The default is the loop domain.
            contiguity: nvFuser's contiguity flag for each of those axes.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> group, lane = y.split_id(1, 4)
        >>> y.set_allocation_domain([group, 0, lane]).allocation_domain
        [iS4{16}, iS2{8}, iS5{4}]
        """
        listed = None if contiguity is None else sequence(contiguity, "The contiguity")
        flags = None if listed is None else tuple(x is None or flag(x, "contiguity") for x in listed)
        axes = self._ir.loop if ids is None else self._ids(ids)
        return self._take(domains.SetAllocationDomain(self._id, axes, flags))

    def build_allocation_from_loops(self) -> Self:
        """Use the loop axes as the allocation domain, ordered like the logical axes that they come from."""
        return self._take(BuildAllocationFromLoops(self._id))

    def propagate_resize_to_inputs(self) -> Self:
        """Make all the producers of this slice or pad, direct or not, loop over its resized axes."""
        return self._take(PropagateResizeToInputs(self._id))

    def cancel_reshapes(self, skip_innermost: bool = False) -> Self:
        """Undo, in the loop domains, the reshapes that follow this tensor, as far as later operations allow.

        This is nvFuser's `cancelReshapeInLoopDomains`. `skip_innermost` leaves the innermost axis as it is.
        """
        return self._take(CancelReshapes(self._id, flag(skip_innermost, "skip_innermost")))

    def commit_leaf_to_logical(self) -> Self:
        """Make the loop domain the logical domain, so that the output array has the shape of the loops.

        The tensor must have no consumers.
        """
        return self._take(domains.CommitLeafToLogical(self._id))

    # Memory

    def set_memory(self, memory: str) -> Self:
        """Store this intermediate tensor in "local" memory (registers), "shared" or "global" memory."""
        return self._take(loops.SetMemory(self._id, parse_memory(memory)))

    def set_allocation_order(self, order: Sequence[int]) -> Self:
        """Store the logical axes in memory in this order, outermost first.

        `order` may leave out the reduction axes, and number only the axes of the array. An output is returned
        with the corresponding strides.
        """
        tensor, listed = self._ir, integers(order, f"The axes of {self.name}")
        if sorted(listed) == list(range(len(tensor.visible))):  # reductions take no room, so they stay put
            stored = (tensor.visible[place] for place in listed)
            axes = [next(stored) if axis in tensor.visible else axis for axis in tensor.logical]
            listed = tuple(map(tensor.logical.index, axes))
        return self._take(loops.SetAllocationOrder(self._id, listed))

    # Asynchronous copies

    @property
    def op_type(self) -> str:
        """The instruction that this copy uses. It is "Set" for a plain copy and for other operations."""
        return self._ir.op_type.value

    def set_op_type(self, op_type: str, *, cache_op: str | None = None) -> Self:
        """Choose the instruction for this tensor, which must be a copy.

        Args:
            op_type: "Set" is a plain copy and "CpAsync" is `cp.async`. "CpAsyncBulk" and
                "CpAsyncBulkTensorTile" use TMA.
            cache_op: For "CpAsync", either "AllLevels", or "Global" to bypass the L1 cache.
        """
        return self._take(SetOpType(self._id, *_instruction(op_type, cache_op)))

    def circular_buffer(
        self,
        stages: int,
        prefetch: int = -1,
        *,
        warp_specialized: str | None = None,
        registers: Sequence[int] | None = None,
        slice_position: int | None = None,
        pending: int | None = None,
        force: bool = False,
    ) -> Self:
        """Give this inlined copy a circular buffer, so that it loads ahead of its consumers.

        `f.timeline(t)` draws the result.

        Args:
            stages: The number of slots in the buffer, at least 2.
            prefetch: How many iterations ahead each load is issued. A negative value counts back from
                `stages`, so the default is `stages - 1`.
            warp_specialized: The thread dimension, such as "TIDy", along which extra warps do the loading, as
                in nvFuser's `WarpSpecialized`.
            registers: The two register counts for `WarpSpecialized`'s register sharing.
            slice_position: The stage slice position of `WarpSpecialized`.
            pending: How many groups of asynchronous copies each wait leaves in flight.
            force: Whether to accept a `prefetch` or `pending` that is too large, so that the checker can show
                the resulting race.
        """
        step = CircularBuffer(
            self._id,
            integer(stages, "The number of stages"),
            integer(prefetch, "The prefetch distance"),
            None if warp_specialized is None else parse_parallel_type(warp_specialized),
            None if registers is None else integers(registers, "The registers"),
            None if slice_position is None else self._position(slice_position),
            None if pending is None else integer(pending, "The number of pending groups"),
            flag(force, "force"),
        )
        return self._take(step)

    def single_buffer(self) -> Self:
        """Remove this tensor's circular buffer, so that each iteration loads the data that it reads."""
        return self._take(SingleBuffer(self._id))

    # Inlining, as in nvFuser

    def inline_at(self, position: int, best_effort: bool = False, policy: str = "classic") -> Self:
        """Share this tensor's outer loops with all its consumers, like nvFuser's `inlineAt`.

        The loops must already match the consumers' loops, so call `propagate` first. This never lowers the
        inline position; `uninline` does that.

        Args:
            position: How many loops to share. -1 means all of them.
            best_effort: Whether to share as many loops as possible, instead of raising, if that is too many.
            policy: See `Fusion.inline_most`.

        >>> f = wb.Fusion()
        >>> t = wb.neg(f.input("x", (8, 64)), name="t")
        >>> y = f.output(wb.exp(t, name="y"))
        >>> t.inline_at(1)
        t[iS2{8}, iS3{64}] inlined at 1
        """
        step = InlineAt(self._id, self._position(position), flag(best_effort, "best_effort"), policy)
        return self._take(step)

    def uninline(self, position: int = 0) -> Self:
        """Stop sharing the loops from `position` inwards, both with consumers and with producers.

        Those loops can then be transformed again.

        >>> f = wb.Fusion()
        >>> t = wb.neg(f.input("x", (8, 64)), name="t")
        >>> y = f.output(wb.exp(t, name="y"))
        >>> t.inline_at(-1).uninline(1)
        t[iS2{8}, iS3{64}] inlined at 1
        """
        return self._take(Uninline(self._id, self._position(position)))

    def compute_with(self, position: int, best_effort: bool = False) -> Self:
        """Share the outer loops with the first consumer only, like nvFuser's `computeWith`.

        The values stay in the buffer for the other consumers. The arguments are as for `inline_at`. For
        Halide's `compute_with`, see `fuse_loops`.
        """
        return self._take(ComputeWith(self._id, self._position(position), flag(best_effort, "best_effort")))

    def replay_and_inline(
        self, consumer: Tensor | str, position: int, mode: str = "standard", policy: str = "classic"
    ) -> Self:
        """Replay a consumer's transforms on this tensor and then inline it, like nvFuser's `computeAt`.

        The tensors between this one and the point where all its uses meet are changed too. For TVM's and
        Halide's `compute_at`, see `compute_at`.

        Args:
            consumer: A direct or indirect consumer of this tensor.
            position: How many of the consumer's outer loops to share. -1 means all of them.
            mode: "standard" raises if that position cannot be reached, "best_effort" inlines as close to it
                as possible, and "most_inlined" inlines as deeply as possible.
            policy: See `Fusion.inline_most`.

        >>> f = wb.Fusion()
        >>> t = wb.neg(f.input("x", (8, 64)), name="t")
        >>> y = f.output(wb.exp(t, name="y"))
        >>> t.replay_and_inline(y.split(1, 16), 2)
        t[iS2{8}, iS8{4}, iS9{16}] inlined at 2
        """
        target = id_of(self._fusion, consumer)
        return self._take(ReplayAndInline(self._id, target, self._position(position), mode, policy))

    # Attach points, as in TVM and Halide

    def compute_at(self, consumer: Tensor | str, position: int) -> Self:
        """Compute this tensor inside the loops of a consumer, like TVM's and Halide's `compute_at`.

        Each iteration computes the region that the consumer reads in it, so overlapping regions are
        recomputed. For nvFuser's `computeAt`, see `replay_and_inline`.

        Args:
            consumer: The tensor whose loops will contain this one.
            position: How many of its loops enclose this tensor. To compute at loop `k`, pass `k + 1`.
                Position 0 removes the placement.

        >>> f = wb.Fusion()
        >>> x = f.input("x", [10])
        >>> t = wb.compute([10], lambda i: x[i] * 2, name="t")
        >>> y = f.output(wb.compute([8], lambda i: t[i] + t[i + 2], name="y"))
        >>> _ = t.compute_at(y.split(0, 4), 1)
        >>> f.kernel()
        for i3 in range(2):
          t = local float32[6]
          for i1 in range(6):
            t[i1] = x[i3 * 4 + i1] * 2.0
          for i4 in range(4):
            y[i3 * 4 + i4] = t[i4] + t[i4 + 2]
        """
        return self._take(ComputeAt(self._id, id_of(self._fusion, consumer), self._position(position)))

    def reverse_compute_at(self, producer: Tensor | str, position: int) -> Self:
        """Move this tensor inside the first `position` loops of its `producer`, as in TensorIR.

        Each iteration computes the part of this tensor whose inputs are ready.
        """
        return self._take(ReverseComputeAt(self._id, id_of(self._fusion, producer), self._position(position)))

    def set_device_mesh(self, devices: Sequence[int], shape: Sequence[int] | None = None) -> Self:
        """Place this tensor on a mesh of devices.

        An axis that is parallelized as "DIDx" is sharded along the last dimension of the mesh, and one that
        is "DIDy" along the dimension before it.

        Args:
            devices: The device numbers, as a list or as nested lists.
            shape: The shape of the mesh, which a flat list of devices fills row by row.
        """
        devices, nesting = _flattened_devices(devices)
        given = nesting if shape is None else integers(shape, "The shape of a mesh")
        return self._take(SetDeviceMesh(self._id, devices, given))

    def fuse_loops(self, other: Tensor | str, position: int) -> Self:
        """Share the first `position` loops with the stage `other`, like Halide's `compute_with`.

        Neither stage may depend on the other. Position 0 separates them again.
        """
        return self._take(FuseLoops(self._id, id_of(self._fusion, other), self._position(position)))

    def compute_root(self) -> Self:
        """Compute this whole tensor in a kernel of its own, and remove its placement and inlining."""
        return self._take(ComputeRoot(self._id))

    def store_at(self, consumer: Tensor | str, position: int) -> Self:
        """Allocate the buffer further out than the tensor is computed, like Halide's `store_at`.

        The buffer is allocated inside the first `position` loops of `consumer`. Each iteration then computes
        only the elements that earlier iterations did not, which makes a sliding window.
        """
        return self._take(StoreAt(self._id, id_of(self._fusion, consumer), self._position(position)))

    def store_root(self) -> Self:
        """Allocate the buffer outside all loops, like Halide's `store_root`. See `store_at`."""
        return self._take(StoreRoot(self._id))

    def region(self, *inputs: Any) -> RegionFacts:
        """Return the region of this tensor that is needed at one time, and why, as `RegionFacts`.

        The sizes are those of `inputs`, or the example sizes if you pass none.
        """
        from workbench.lower.regions.explain import region_facts

        return region_facts(self._fusion._state, self._fusion._binding(inputs), self._id)

    # Steps that add or remove tensors

    def compute_inline(self) -> None:
        """Substitute this tensor's formula into its consumers and remove the tensor, as in TVM and Halide.

        If it is a reduction, the consumers inherit its reduction axes.

        >>> f = wb.Fusion()
        >>> x = f.input("x", [10])
        >>> t = wb.compute([10], lambda i: x[i] * 2, name="t")
        >>> y = f.output(wb.compute([8], lambda i: t[i] + t[i + 2], name="y"))
        >>> t.compute_inline()
        >>> y.definition.inputs
        [x[iS0{10}]]
        """
        self._take(ComputeInline(self._id))

    def reverse_compute_inline(self, producer: Tensor | str | None = None) -> Self:
        """Merge a producer into this tensor, but keep the producer's loops, as in TensorIR.

        This tensor must be the producer's only consumer, and must read it element by element. You can leave
        out `producer` if only one qualifies.
        """
        chosen = None if producer is None else id_of(self._fusion, producer)
        return self._take(ReverseComputeInline(self._id, chosen))

    def cache_read(self, memory: str, readers: Tensors | None = None, *, name: str | None = None) -> Tensor:
        """Add a stage that copies this tensor, and return the new stage, like TVM's `cache_read`.

        The new stage has untransformed loops. Place it with `compute_at`.

        Args:
            memory: "local", "shared" or "global".
            readers: The consumers that will read the copy. The default is all of them.
            name: The new stage's name.

        >>> f = wb.Fusion()
        >>> x = f.input("x", [10])
        >>> t = wb.compute([10], lambda i: x[i] * 2, name="t")
        >>> y = f.output(wb.compute([8], lambda i: t[i] + t[i + 2], name="y"))
        >>> t.cache_read("shared", name="tile")
        tile[iS3{10}]
        >>> y.definition.inputs
        [tile[iS3{10}]]
        """
        step = CacheRead(self._id, parse_memory(memory), ids_if_given(self._fusion, readers), (name,))
        return self._made_by(step)

    def reindex(self, reader: Tensor | str, *, name: str | None = None) -> Tensor:
        """Add and return a stage that holds the elements that `reader` loads, like TensorIR's `reindex`.

        The new stage has one axis for each loop variable that the load uses.
        """
        return self._made_by(Reindex(self._id, id_of(self._fusion, reader), (name,)))

    def cache_write(self, memory: str, *, keep_loops: bool = False, name: str | None = None) -> Tensor:
        """Move this tensor's formula to a new stage, and return that stage, like TVM's `cache_write`.

        This tensor becomes a copy of the new stage.

        Args:
            memory: Where the new stage is stored, which is "local", "shared" or "global".
            keep_loops: If False, this tensor's current loops become the new stage's axes, as in TVM's `te`.
                If True, the new stage has this tensor's shape and loops, as in TensorIR.
            name: The new stage's name.
        """
        step = CacheWrite(self._id, parse_memory(memory), (name,), flag(keep_loops, "keep_loops"))
        return self._made_by(step)

    def cache_before(self, *, op_type: str = "Set", name: str | None = None) -> Tensor:
        """Move this tensor's operation to a new tensor, and return it, like nvFuser's `cacheBefore`.

        This tensor becomes a copy of the new one. `op_type` is the copy's instruction, as in `set_op_type`.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> y.cache_before().definition.name, y.definition.name
        ('exp', 'set')
        """
        return self._made_by(CacheBefore(self._id, (name,), _instruction(op_type)[0]))

    def cache_after(
        self,
        readers: Tensors | None = None,
        *,
        op_type: str = "Set",
        cache_op: str | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Add a copy of this tensor for its consumers to read, and return it, like nvFuser's `cacheAfter`.

        Args:
            readers: The consumers that will read the copy. The default is all of them.
            op_type: The copy's instruction. See `set_op_type`.
            cache_op: See `set_op_type`.
            name: The copy's name.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> f["x"].cache_after(name="cached")
        cached[iS4{8}, iS5{64}]
        >>> y.definition.inputs
        [cached[iS4{8}, iS5{64}]]
        """
        chosen = ids_if_given(self._fusion, readers)
        return self._made_by(CacheAfter(self._id, (name,), chosen, *_instruction(op_type, cache_op)))

    def cache_fork(self, *, name: str | None = None) -> Tensor:
        """Replace this output with a copy of it, and return the copy, like nvFuser's `cacheFork`.

        This tensor becomes an intermediate, so its consumers need not read it from global memory.
        """
        return self._made_by(CacheFork(self._id, (name,)))

    def rfactor(
        self,
        axes: int | Sequence[int] | None = None,
        *,
        keep: int | Sequence[int] | None = None,
        factor_axis: int = 0,
        keep_loops: bool = True,
        name: str | None = None,
    ) -> Tensor:
        """Split a reduction into two, and return the new tensor that holds the partial results.

        Pass either `axes` or `keep`. Sibling tensors, such as the three results of `welford`, are factored
        together.

        Args:
            axes: The reduction loops that the new tensor reduces, as in nvFuser. This tensor reduces the
                rest.
            keep: The reduction loops that this tensor still reduces, as in TVM and Halide. They become axes
                of the new tensor.
            factor_axis: With `keep`, the position of those axes in the new tensor's shape.
            keep_loops: With `keep`, whether both tensors keep their loop transforms. In TVM's `te` they do
                not.
            name: The new tensor's name.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.sum(f.input("x", (8, 64)), 1, name="y"))
        >>> y.split(1, 16).rfactor(1, name="partial"), y
        (partial[iS6{8}, rS8{4}rf, iS9{16}rf], y[iS10{8}, rS11{16}])
        """
        at, keep_loops = integer(factor_axis, "factor_axis"), flag(keep_loops, "keep_loops")
        if (axes is None) == (keep is None) or (keep is None and (at or not keep_loops)):
            message = (
                "rfactor needs either the axes to reduce first, as in nvFuser, or keep= with the axes to "
                "reduce last, as in TVM and Halide. factor_axis and keep_loops apply only with keep=."
            )
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[self._id])
        if keep is not None:
            kept = integers(keep, f"The axes of {self.name}")
            return self._made_by(FactorStage(self._id, kept, at, (name,), keep_loops))
        place = self._fusion._state.op_outputs(self._ir.id).index(self._id)
        step = RFactor(self._id, integers(axes, f"The axes of {self.name}"), (*[None] * place, name))
        return self._made_by(step, place=place)

    # Following the tensor as the history moves

    @property
    def _ir(self) -> ir.Tensor:
        history = self._fusion._history
        here = history.current
        if self._seen not in (here, here.parent):
            if (found := history.find(self._identity())) is None:
                name = self._seen.state.tensors[self._tensor].name
                message = f"{name} is gone: the step that made it was undone. Redo it, or define it again."
                raise refusal(Kind.TENSOR_GONE, message)
            self._tensor = found
        self._seen = here
        return here.state[self._tensor]

    @property
    def _id(self) -> TensorId:
        return self._ir.id

    def _argument(self) -> TensorRef:
        return TensorRef(self._id)

    def _identity(self) -> tuple[int, TensorId]:
        origin = self._fusion._history.origin(self._seen, self._tensor)
        assert origin
        return origin

    def _is_same(self, other: Self) -> bool:
        return self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __reduce__(self) -> tuple[Any, ...]:
        """A fusion is pickled in its saved form, so a handle finds its place there by the step's number."""
        return Tensor, (self._fusion, self._tensor, self._seen.id)

    def _take(self, step: Step) -> Self:
        self._fusion.apply(step)
        return self

    def _made_by(self, *steps: Step, place: int = 0) -> Tensor:
        """Take steps, and return one of the tensors that the last makes."""
        made: Tensor = self._fusion._made_by(*steps)[place]
        return made

    def _axes_made_by(self, step: Step) -> tuple[Axis, ...]:
        first = self._fusion._state.next_axis
        return tuple(Axis(self, axis) for axis in self._take(step)._ir.axes if axis >= first)

    def _id_of(self, axis: Id) -> AxisId:
        if isinstance(axis, Axis | str):
            return axis_id(self._fusion, axis)
        return self._ir.loop[self._ir.loop_index(self._axis(axis))]

    def _ids(self, axes: Sequence[Id]) -> tuple[AxisId, ...]:
        return tuple(map(self._id_of, sequence(axes, f"The axes of {self.name}")))

    def _element(self, indices: Sequence[Any]) -> Load:
        return element(self._ir, [shallow(expression(index)) for index in indices])

    def _position(self, position: Any) -> int:
        return integer(position, f"A position in {self.name}")

    def _axis(self, axis: Any) -> int:
        return integer(axis, f"An axis of {self.name}")


@dataclass(frozen=True, slots=True)
class Definition:
    """The operation that computes a tensor, as it was when you read `Tensor.definition`.

    Attributes:
        name: The operation's name, such as "sum".
        inputs: The tensors that it reads, each listed once.
        outputs: The tensors that it produces.
        attributes: Its other arguments by name, such as the `axes` of a sum.
    """

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    attributes: dict[str, Any]


class Axis(ExplainsForeignNames):
    """One axis of a tensor, which nvFuser calls an IterDomain. It stays valid when loops are reordered.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.sum(f.input("x", (8, 256)), 1, name="y"))
    >>> k = y.axis(-1)
    >>> k.extent, k.kind
    (256, 'reduction')
    >>> y.reorder([1, 0])
    y[rS3{256}, iS2{8}]
    >>> k.parallelize("TIDx")
    rthreadIdx.x3{256}
    """

    def __init__(self, tensor: Tensor, axis: AxisId) -> None:
        self._tensor, self._id = tensor, axis
        self._name = tensor._ir.axes[axis].name
        self._made_at = self._step_that_made_it()

    @property
    def name(self) -> str:
        """The name that pictures show and `Fusion.why_mapped` accepts, such as "iS5"."""
        return self._ir.name

    @property
    def extent(self) -> Any:
        """The number of iterations, as an integer, or as a `Scalar` if it is symbolic."""
        return as_argument(self._tensor._fusion, self._ir.extent)

    @property
    def kind(self) -> str:
        """The iteration type, which is "iteration", "reduction" or "broadcast"."""
        return self._ir.kind.value

    @property
    def parallel_type(self) -> str:
        """How the loop runs, such as "Serial" or "TIDx"."""
        return self._ir.parallel.value

    def parallelize(self, parallel: str) -> Self:
        """Set the parallel type of this loop, and return the axis. See `Tensor.parallelize`."""
        tensor = self._tensor._ir
        if self._ir.id not in tensor.loop:
            message = f"{self.name} is not a loop of {self._tensor!r}. Only a loop can be parallelized."
            raise refusal(Kind.NO_SUCH_AXIS, message, tensors=[tensor.id], axes=[self._id])
        self._tensor.parallelize(tensor.loop.index(self._id), parallel)
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Axis) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        try:
            return self._ir.spelled()
        except Error as error:
            return f"<{error}>"

    @property
    def _ir(self) -> IterDomain:
        axis = self._tensor._ir.axes.get(self._id)
        if axis is None or self._step_that_made_it() != self._made_at:
            message = f"{self._tensor.name} no longer has the axis {self._name}. Read its axes again."
            raise refusal(Kind.NO_SUCH_AXIS, message)
        return axis

    def _identity(self) -> tuple[Owner, int, AxisId]:
        return self._tensor._fusion, self._made_at, self._id

    def _step_that_made_it(self) -> int:
        """Branches reuse each other's ids, so an id means this axis only on a branch through this step."""
        node = self._tensor._fusion._history.current
        while node.parent and self._id < node.parent.state.next_axis:
            node = node.parent
        return node.id


Id = Axis | str | int  # an axis by its handle, its name or its place among the loops
Tensors = Iterable[Tensor | str]  # wherever a method takes a tensor, its name will do


def define_one(operator: str, *arguments: Any, name: str | None, **options: Any) -> Tensor:
    """Add an op that has one result, and return that."""
    tensor: Tensor = define(operator, *arguments, names=[name], **options)[0]
    return tensor


def id_of(fusion: Owner, tensor: Tensor | str) -> TensorId:
    """The id of one of this fusion's tensors, given by its handle or its name."""
    if isinstance(tensor, str):
        return find_tensor(fusion._state, tensor)
    if not isinstance(tensor, Tensor):
        raise refusal(Kind.BAD_ARGUMENT, f"A tensor or its name is needed, not {shown(tensor)}.")
    if tensor._fusion is not fusion:
        raise refusal(Kind.OTHER_FUSION, f"{tensor.name} belongs to another fusion. Use f[{tensor.name!r}].")
    return tensor._id


def ids_of(fusion: Owner, tensors: Tensors) -> tuple[TensorId, ...]:
    if isinstance(tensors, Tensor):
        raise refusal(Kind.BAD_ARGUMENT, f"A list of tensors is needed. Use [{tensors.name}].")
    return tuple(id_of(fusion, tensor) for tensor in sequence(tensors, "The tensors"))


def ids_if_given(fusion: Owner, tensors: Tensors | None) -> tuple[TensorId, ...] | None:
    return None if tensors is None else ids_of(fusion, tensors)


def axis_id(fusion: Owner, axis: Axis | str) -> AxisId:
    """Wherever a method takes an axis of any tensor, its handle or its name will do."""
    if not isinstance(axis, Axis):
        return find_axis(fusion._state, axis)
    id_of(fusion, axis._tensor)  # which refuses a tensor of another fusion
    return axis._ir.id


def axis_ids(fusion: Owner, axes: Sequence[Axis | str]) -> tuple[AxisId, ...]:
    return tuple(axis_id(fusion, axis) for axis in sequence(axes, "The axes"))


def _instruction(op_type: Any, cache_op: Any = None) -> tuple[LoadStoreOpType, CacheOp | None]:
    cache = None if cache_op is None else member(CacheOp, cache_op, "cache operator")
    return member(LoadStoreOpType, op_type, "op type"), cache


def _fill_value(value: Any, *dtypes: DType) -> float:
    if not isinstance(number := plain(value), int | float):
        message = f"The fill value must be a number, not {shown(value)}."
        raise refusal(Kind.BAD_ARGUMENT, f"{message} To fill with a computed value, use wb.where.")
    if dtypes and not any(fits(number, dtype) for dtype in dtypes):
        message = f"The fill value {shown(number)} does not fit in {dtypes[0]}, the type of the tensor."
        raise refusal(Kind.BAD_DTYPE, message)
    return number


def _flattened_devices(devices: Any) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    """The devices row by row, and their shape if they are nested."""
    if isinstance(devices, range):
        devices = devices[: MOST_DEVICES + 1]
    try:
        array = np.asarray(devices)
    except ValueError:
        message = f"The rows of the mesh {shown(devices)} differ in length. Make them all equally long."
        raise refusal(Kind.BAD_MESH, message) from None
    if not array.ndim:
        message = f"A mesh is a list of devices, such as [0, 1] or range(4), not {shown(devices)}."
        raise refusal(Kind.BAD_MESH, message)
    return integers(array.ravel().tolist(), "The devices of a mesh"), array.shape if array.ndim > 1 else None
