"""`Fusion`, and the ways to get one from a text or a file.

What needs pandas, Graphviz, a parser or a compiler is imported on first use, so that importing is quick.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import TYPE_CHECKING, Any

from workbench.analysis.describe import describe
from workbench.analysis.id_model.explain import MappingExplanation, why_mapped
from workbench.analysis.id_model.graphs import parse_mode
from workbench.analysis.names import find_tensor
from workbench.analysis.recomputation import Inlined, inlined_tensors
from workbench.analysis.sizes import example_sizes
from workbench.api import saving
from workbench.api.failures import add_failures, reports_error
from workbench.api.inputs import Signature, input_step, sizes_step, with_strides
from workbench.api.log import LogTables
from workbench.api.stopping import mark_if_stopped, require_outputs, skip_note, stop_problem, warn_if_stopped
from workbench.api.tensor import (
    Axis,
    Tensor,
    Tensors,
    axis_id,
    axis_ids,
    define_one,
    id_of,
    ids_if_given,
    ids_of,
)
from workbench.api.translation import ExplainsForeignNames
from workbench.api.values import Operand, Scalar, Size, expression
from workbench.arith.dtypes import parse_dtype
from workbench.arith.expr import Symbol
from workbench.backends.runtime import in_place
from workbench.backends.runtime.arrays import Array, GpuArray, signature
from workbench.backends.runtime.results import is_on_gpu, returned_like
from workbench.diagnostics import Diagnostic, Error, Fix, Kind, as_text, one_of, plural, refusal, shown
from workbench.ids import AxisId
from workbench.ir.domain import parse_parallel_type
from workbench.ir.failure import Failure
from workbench.ir.history import Assertion, Assumption, Choice, History, Skipped
from workbench.ir.state import State
from workbench.ir.step import Step, take_step
from workbench.ops.arguments import checked_name, flag, integer, integers, sequence
from workbench.schedule.advice import InliningExplanation, graph_diagnostics, why
from workbench.schedule.code import noting_fixes
from workbench.schedule.encoding import as_step
from workbench.schedule.indirect_loads import IndirectLoad, indirect_loads
from workbench.schedule.policies.allocation_order import InferAllocationOrder, RequireOrder
from workbench.schedule.policies.broadcasts import BypassSqueezes, RemoveBroadcasts, RestoreBroadcasts
from workbench.schedule.policies.inline import InlineAllAt, InlineMost
from workbench.schedule.policies.loop_domains import Direction, ScheduleLoopDomainsBy
from workbench.schedule.policies.propagate import ParallelizeLike, ScheduleLoopDomainsLike
from workbench.schedule.primitives.define import AddOutput, AddScalar, OrderInputs, RequireSizes
from workbench.schedule.primitives.group_reductions import GroupReductions, UngroupReductions
from workbench.schedule.primitives.in_place import AliasOutput, SegmentInplaceUpdate
from workbench.schedule.primitives.inline_position import SetPromotion, UninlineAll
from workbench.schedule.primitives.loops import ClearSchedule
from workbench.schedule.primitives.segment import Cut, Segment

if TYPE_CHECKING:
    import pandas as pd

    from workbench.api.addresses import Addresses
    from workbench.api.copies import TensorMap, Timeline
    from workbench.api.indices import Indices
    from workbench.api.shards import Shards
    from workbench.autoschedule.report import AutoSchedule, Knobs
    from workbench.backends.check import Report
    from workbench.backends.listing import Listing
    from workbench.backends.runtime.call import Call
    from workbench.compilers.nvfuser.ask import Interpreter
    from workbench.compilers.staged.answer import Answer
    from workbench.compilers.staged.replay import Settings
    from workbench.draw.figure import Figure
    from workbench.lower.binding import Binding
    from workbench.measure.tune import Progress
    from workbench.reduce.bisect import Culprit, Symptom

Focus = Tensor | str | Sequence[Tensor | str]

_FORM_OF_DIALECT = {"cpp": "cpp", "dump": "cpp", "log": "nvfuser_direct", "fd": "nvfuser_direct"}
_MOST_LISTED = 10
_MOST_FUNCTIONS = 32

_MOST_LIMITS = 3  # of inlining, in a report; explaining one tries out all its fixes


Dim3 = int | Sequence[int] | None


def _is_nvfusers(kernel: str, backend: str, grid: Dim3, block: Dim3) -> bool:
    if one_of(kernel, ("ours", "nvfuser"), "kernel", Kind.BAD_ARGUMENT) == "ours":
        if grid is not None or block is not None:
            message = (
                'grid and block apply only with kernel="nvfuser". Leave them out: the workbench computes '
                "its own launch dimensions from the schedule."
            )
            raise refusal(Kind.BAD_ARGUMENT, message)
    elif backend not in ("auto", "cpu"):
        raise refusal(Kind.UNKNOWN_BACKEND, 'kernel="nvfuser" always runs on the CPU. Remove `backend`.')
    return kernel == "nvfuser"


class Fusion(ExplainsForeignNames):
    """A tensor program, its schedule, and the history of the steps that built them.

    Each call that changes a fusion is one step, which `undo` can take back. A call that is refused raises
    `wb.Error` and changes nothing. In a notebook, a fusion is displayed as a picture.

    >>> f = wb.Fusion()
    >>> y = f.output(f.input("x", (4,)) * 2)
    >>> y.split(0, 2)
    t1[iS2{2}, iS3{2}]
    >>> f.run(np.float32([1, 2, 3, 4]))
    [array([2., 4., 6., 8.], dtype=float32)]
    >>> f.undo()
    >>> y
    t1[iS1{4}]
    """

    def __init__(self) -> None:
        self._history = History()
        self._listeners: list[Callable[[], None]] = []  # each is called when the present state changes
        self._functions: dict[Hashable, Callable[[Any], list[Array]]] = {}  # of the last runs on the CPU
        self._has_run = False
        self._asked: tuple[str | None, Interpreter] | None = None  # the card and the nvFuser that gave it
        self._signature = Signature()

    # Inputs, outputs and tensors

    def input(
        self,
        name: str,
        shape: Sequence[Size],
        dtype: Any = "float32",
        order: Sequence[int] | None = None,
        *,
        expanded: Sequence[int] = (),
        contiguity: bool | Sequence[bool | None] | None = None,
        strides: Sequence[int] | None = None,
        strides_at: Sequence[int] | None = None,
        offset: int = 0,
    ) -> Tensor:
        """Declare the next input tensor, and return it.

        Args:
            name: The tensor's name, which pictures and messages use.
            shape: The size of each axis. A size of 1 makes a broadcast axis, and a string is a symbolic size.
            dtype: The element type, such as "float16" or `np.int32`.
            order: The axes in the order in which they lie in memory, outermost first.
            expanded: The axes whose stride is 0.
            contiguity: nvFuser's contiguity flags, either one for each axis in memory order or one for all.
            strides: The strides of the example array, in elements.
            strides_at: The shape at which the array has those strides. It is needed if a size is symbolic.
            offset: The storage offset of the example array, in elements.

        >>> f = wb.Fusion()
        >>> f.input("x", ("N", 1, 64), "float16")
        x[iS0{N}, bS1{1}, iS2{64}]
        """
        step = input_step(name, shape, dtype, order, expanded, contiguity)
        return self._made_by(with_strides(step, strides, strides_at, offset))[0]

    def scalar(self, name: str, dtype: Any = "float64") -> Scalar:
        """Declare the next input as a scalar, and return it. Each run passes a number for it.

        >>> f = wb.Fusion()
        >>> _ = f.output(f.input("x", (2,)) * f.scalar("scale", "float32"))
        >>> f.run([1, 2], 10, backend="reference")
        [array([10., 20.], dtype=float32)]
        """
        self.apply(AddScalar(checked_name(name), parse_dtype(dtype)))
        return Scalar(self, Symbol(name, parse_dtype(dtype)))

    def full(
        self, shape: Sequence[Size], value: Operand, dtype: Any = "float32", *, name: str | None = None
    ) -> Tensor:
        """Return a new tensor in which every element is `value`.

        >>> wb.Fusion().full((2, 3), 1.5).shape
        (2, 3)
        """
        return define_one("full", shape, value, parse_dtype(dtype).value, name=name, fusion=self)

    def iota(
        self,
        length: Size,
        start: Operand = 0,
        step: Operand = 1,
        dtype: Any = "int64",
        *,
        name: str | None = None,
    ) -> Tensor:
        """Return a new 1-D tensor of `length` elements that holds `start`, `start + step`, and so on.

        >>> f = wb.Fusion()
        >>> _ = f.output(f.iota(4, start=1, step=2))
        >>> f.run(backend="reference")
        [array([1, 3, 5, 7])]
        """
        return define_one("iota", length, start, step, parse_dtype(dtype).value, name=name, fusion=self)

    def uniform(
        self,
        shape: Sequence[Size],
        low: Operand = 0.0,
        high: Operand = 1.0,
        dtype: Any = "float32",
        *,
        seed: Operand | None = None,
        offset: Operand | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Return a new tensor of uniform random numbers from `low` up to `high`.

        The numbers are the same in every run and under every schedule. The default `seed` is 0. The default
        `offset` is the first one that no other operation with this seed uses.
        """
        return define_one(
            "uniform",
            shape,
            low,
            high,
            parse_dtype(dtype).value,
            name=name,
            fusion=self,
            seed=seed,
            offset=offset,
        )

    def normal(
        self,
        shape: Sequence[Size],
        mean: Operand = 0.0,
        std: Operand = 1.0,
        dtype: Any = "float32",
        *,
        seed: Operand | None = None,
        offset: Operand | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Return a new tensor of normal random numbers. `seed` and `offset` are as for `uniform`."""
        return define_one(
            "normal",
            shape,
            mean,
            std,
            parse_dtype(dtype).value,
            name=name,
            fusion=self,
            seed=seed,
            offset=offset,
        )

    def output(self, tensor: Tensor) -> Tensor:
        """Mark a tensor as the next output of the fusion, and return the tensor."""
        self.apply(AddOutput(id_of(self, tensor)))
        return self[tensor] if isinstance(tensor, str) else tensor

    def alias_output(self, output: Tensor | str, input: Tensor | str, hidden: bool = False) -> None:
        """Update an input in place, so that `run` overwrites the input's array with `output`.

        Args:
            output: The tensor with the new values. It becomes an output if it is not one already.
            input: The input to overwrite.
            hidden: Whether to leave it out of the results of `run`, which otherwise returns the input's
                array.

        >>> f = wb.Fusion()
        >>> x, array = f.input("x", (2,)), np.float32([1, 2])
        >>> f.alias_output(x * 10, x, hidden=True)
        >>> f.run(array, backend="reference"), array
        ([], array([10., 20.], dtype=float32))
        """
        self.apply(AliasOutput(id_of(self, output), id_of(self, input), flag(hidden, "hidden")))

    def order_inputs(self, order: Sequence[int]) -> None:
        """Change the order of the inputs. `order` lists their current positions in the new order.

        >>> f = wb.Fusion()
        >>> _ = f.input("x", [4]), f.scalar("scale")
        >>> f.order_inputs([1, 0])
        >>> f.inputs
        [scale, x[iS0{4}]]
        """
        self.apply(OrderInputs(integers(order, "The places of the inputs")))

    def set_sizes(self, sizes: Mapping[str, float] | None = None, /, **more: float) -> None:
        """Choose example values for symbolic sizes and scalar inputs, by keyword or in a dict.

        `example_inputs` and `describe` use these values. You can still run the fusion at other sizes.

        >>> f = wb.Fusion()
        >>> _ = f.input("x", ("N", 4))
        >>> f.set_sizes(N=3)
        >>> f.example_inputs()[0].shape
        (3, 4)
        """
        self.apply(sizes_step(self._state, sizes, more))

    def require_sizes(self, *conditions: Scalar) -> None:
        """Require conditions on the sizes, such as `x.shape[0] > 1`. A run that breaks one is refused."""
        self.apply(RequireSizes(tuple(map(expression, conditions))))

    def __getitem__(self, name: str) -> Tensor:
        """Return the tensor that has this name, as in `f["t1"]`."""
        return Tensor(self, find_tensor(self._state, name))

    @property
    def tensors(self) -> list[Tensor]:
        """A list of all the tensors, in which producers come before their consumers."""
        return [Tensor(self, tensor.id) for tensor in self._state.order]

    @property
    def inputs(self) -> list[Tensor | Scalar]:
        """The input tensors and scalars, in the order in which `run` takes them."""
        return [Scalar(self, x) if isinstance(x, Symbol) else Tensor(self, x) for x in self._state.inputs]

    @property
    def outputs(self) -> list[Tensor]:
        """The output tensors, in the order in which `run` returns them."""
        return [Tensor(self, tensor) for tensor in self._state.outputs]

    # Steps that span several tensors

    def parallelize_like(
        self,
        reference: Tensor | str,
        position: int = -1,
        selected: Tensors | None = None,
        types: Iterable[str] | None = None,
        *,
        over_indexed: bool = False,
    ) -> None:
        """Copy a tensor's parallel types to the other tensors, like nvFuser's `parallelizeAllLike`.

        Each type goes to the loops that map to the reference's loop. Inputs are not changed.

        Args:
            reference: The tensor to copy from.
            position: How many of its outer loops to copy from. -1 means all of them.
            selected: The tensors to change. The default is all of them.
            types: The parallel types to copy, such as `["BIDx", "TIDx"]`. The default is all of them.
            over_indexed: See `Tensor.propagate`.

        >>> f = wb.Fusion()
        >>> t = wb.neg(f.input("x", (8, 64)), name="t")
        >>> y = f.output(wb.exp(t, name="y"))
        >>> f.parallelize_like(y.parallelize(1, "TIDx"))
        >>> t
        t[iS2{8}, ithreadIdx.x3{64}]
        """
        kinds = None if types is None else tuple(map(parse_parallel_type, sequence(types, "The types")))
        model, chosen = id_of(self, reference), ids_if_given(self, selected)
        self.apply(
            ParallelizeLike(model, _position(position), chosen, kinds, flag(over_indexed, "over_indexed"))
        )

    def schedule_loop_domains_like(
        self,
        tensors: Tensors,
        reference: Tensor | str,
        position: int = -1,
        *,
        ids: Sequence[Axis | str] | None = None,
        update_only: bool = False,
    ) -> None:
        """Give some tensors the loop domain of a reference, like nvFuser's `scheduleLoopDomainsLike`.

        Unlike `Tensor.propagate`, this does not change the tensors that lie between them and the reference.

        Args:
            tensors: The tensors to change.
            reference: The tensor whose loops they get.
            position: How many of its outer loops to use. -1 means all of them.
            ids: Axes of the reference to use in place of its loops.
            update_only: Whether each tensor must be transformed starting from its current loop domain.

        >>> f = wb.Fusion()
        >>> t = wb.neg(f.input("x", (8, 64)), name="t")
        >>> y = f.output(wb.exp(t, name="y"))
        >>> f.schedule_loop_domains_like([t], y.split(1, 16))
        >>> t
        t[iS2{8}, iS8{4}, iS9{16}]
        """
        chosen, model = ids_of(self, tensors), id_of(self, reference)
        axes, is_update = None if ids is None else axis_ids(self, ids), flag(update_only, "update_only")
        self.apply(ScheduleLoopDomainsLike(chosen, model, _position(position), axes, is_update))

    def schedule_loop_domains_by(
        self, tensors: Tensors, ids: Sequence[Axis | str], direction: str = "either"
    ) -> None:
        """Replay transforms on the loop domains of some tensors, like nvFuser's `scheduleLoopDomainsBy`.

        Args:
            tensors: The tensors to change.
            ids: The axes that the transforms produce.
            direction: "forward" applies the transforms, "backward" undoes them, and "either" allows both.
        """
        way = Direction(one_of(direction, list(Direction), "direction", Kind.BAD_ARGUMENT))
        self.apply(ScheduleLoopDomainsBy(ids_of(self, tensors), axis_ids(self, ids), way))

    def inline_most(
        self,
        policy: str = "classic",
        selected: Tensors | None = None,
        *,
        promotion: str | None = None,
        uninlinable: Iterable[Axis | str] = (),
    ) -> None:
        """Inline each tensor into its consumers as deeply as possible, like nvFuser's `inlineMost`.

        If a tensor ends up less deep than you expect, `f.why(tensor)` gives the reason.

        Args:
            policy: "classic" follows nvFuser's rules. "consumer_aware" also inlines past squeezed axes.
            selected: The tensors to inline. The default is all of them.
            promotion: A loop promotion policy to set in the same step. See `set_promotion`.
            uninlinable: Axes at which inlining must stop. Write "t1:0" for loop 0 of t1.

        >>> f = wb.Fusion()
        >>> t = wb.neg(f.input("x", (8, 64)), name="t")
        >>> y = f.output(wb.exp(t, name="y"))
        >>> f.inline_most()
        >>> t
        t[iS2{8}, iS3{64}] inlined at 2
        """
        self.apply(InlineMost(policy, ids_if_given(self, selected), promotion, self._axis_ids(uninlinable)))

    def inline_all_at(
        self,
        reference: Tensor | str,
        position: int,
        best_effort: bool = False,
        policy: str = "classic",
        *,
        uninlinable: Iterable[Axis | str] = (),
    ) -> None:
        """Inline every tensor at the position that maps to a reference's, like nvFuser's `inlineAllAt`.

        Args:
            reference: The tensor in which `position` is counted.
            position: How many of its outer loops to share. -1 means all of them.
            best_effort: Whether to inline a tensor less deeply, instead of raising, if it cannot go that
                deep.
            policy: See `inline_most`.
            uninlinable: See `inline_most`.

        >>> f = wb.Fusion()
        >>> t = wb.neg(f.input("x", (8, 64)), name="t")
        >>> y = f.output(wb.exp(t, name="y"))
        >>> f.inline_all_at(y, 1)
        >>> t
        t[iS2{8}, iS3{64}] inlined at 1
        """
        model, axes = id_of(self, reference), self._axis_ids(uninlinable)
        position, best_effort = _position(position), flag(best_effort, "best_effort")
        self.apply(InlineAllAt(model, position, best_effort, None, policy, axes))

    def inline_selected_at(
        self,
        selected: Tensors,
        reference: Tensor | str,
        position: int,
        best_effort: bool = False,
        policy: str = "classic",
        *,
        uninlinable: Iterable[Axis | str] = (),
    ) -> None:
        """Do what `inline_all_at` does, but only to the `selected` tensors, like `inlineSelectedAt`."""
        chosen, model, axes = ids_of(self, selected), id_of(self, reference), self._axis_ids(uninlinable)
        position, best_effort = _position(position), flag(best_effort, "best_effort")
        self.apply(InlineAllAt(model, position, best_effort, chosen, policy, axes))

    def uninline_all(self) -> None:
        """Reset every inline position to 0. Stages that `compute_at` placed stay where they are.

        >>> f = wb.Fusion()
        >>> t = wb.neg(f.input("x", (8, 64)), name="t")
        >>> y = f.output(wb.exp(t, name="y"))
        >>> f.inline_most()
        >>> f.uninline_all()
        >>> t.inline_position
        0
        """
        self.apply(UninlineAll())

    def bypass_squeezes(self) -> None:
        """Rewrite each squeeze that a broadcast later undoes, so that the axis is kept throughout.

        The operations between the two must be pointwise. A squeezed axis stops inlining, so this can let the
        producer inline more deeply.
        """
        self.apply(BypassSqueezes())

    def remove_broadcasts(self) -> None:
        """Remove the broadcast axes from the intermediate tensors, so that you can schedule without them.

        Call this before transforming any loops, and call `restore_broadcasts` before inlining.
        """
        self.apply(RemoveBroadcasts())

    def restore_broadcasts(self) -> None:
        """Add a broadcast axis to each intermediate tensor for each consumer loop that it lacks.

        The consumer's transforms are replayed on the new axes.
        """
        self.apply(RestoreBroadcasts())

    def set_promotion(self, policy: str) -> None:
        """Choose how an inlined broadcast axis is promoted to the axis whose loop it shares.

        Args:
            policy: "classic" promotes as nvFuser does. "minimal" promotes only where the values require it,
                which can make buffers smaller.
        """
        self.apply(SetPromotion(policy))

    def group_reductions(self, tensors: Sequence[Tensor | str]) -> None:
        """Run these reductions in one loop nest with one grid sync, like nvFuser's `groupReductions`."""
        self.apply(GroupReductions(ids_of(self, tensors)))

    def ungroup_reductions(self, tensor: Tensor | str) -> None:
        """Dissolve the group that contains this tensor, so that each reduction has its own loops again."""
        self.apply(UngroupReductions(id_of(self, tensor)))

    def segment(self, *tensors: Tensor | str, alone: bool = False) -> None:
        """End a kernel at each of these tensors. Later kernels read its results from global memory.

        Args:
            tensors: The tensors at which to cut the fusion.
            alone: Whether these tensors are the only ones that the kernel stores. If so, the consumers of its
                other tensors stay in the same kernel.

        >>> f = wb.Fusion()
        >>> t = wb.neg(f.input("x", (8, 64)), name="t")
        >>> y = f.output(wb.exp(t, name="y"))
        >>> f.segment(t)
        >>> f.segments().tensors.tolist()
        [('t',), ('y',)]
        """
        ids = ids_of(self, tensors)
        self.apply(Cut(ids) if flag(alone, "alone") and ids else Segment(ids))

    def segment_inplace_update(self, output: Tensor | str) -> None:
        """Remove the race from an in-place update by moving the update to a final kernel.

        The output is written to a temporary buffer, and the final kernel copies it into the input.
        """
        self.apply(SegmentInplaceUpdate(id_of(self, output)))

    def infer_allocation_order(self, rule: str = "nvfuser") -> None:
        """Choose the memory order of each output from the orders of the inputs.

        An order that you have set is never changed. `allocation_orders` explains each choice.

        Args:
            rule: "nvfuser" is nvFuser's current rule. "per_op" is its original rule, under which a bias can
                decide the layout of a matrix product.

        >>> f = wb.Fusion()
        >>> y = f.output(-f.input("x", (8, 64), order=[1, 0]))
        >>> f.infer_allocation_order()
        >>> y.allocation_domain
        [iS3{64}, iS2{8}]
        """
        self.apply(InferAllocationOrder(as_text(rule)))

    def require_order(self, tensor: Tensor | str, order: Sequence[int]) -> None:
        """Require a memory order, outermost axis first, for a tensor and its epilogue.

        `infer_allocation_order` then respects that order.
        """
        self.apply(RequireOrder(id_of(self, tensor), integers(order, "The order")))

    def clear_schedule(self) -> None:
        """Remove all loop transforms, inlining, placement and kernel cuts.

        Tensors that the schedule added, such as caches, are kept.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> _ = y.split(1, 16).parallelize(0, "BIDx")
        >>> f.clear_schedule()
        >>> y
        y[iS2{8}, iS3{64}]
        """
        self.apply(ClearSchedule())

    def auto_schedule(
        self, target: str | None = None, *, inputs: Sequence[Any] | None = None, knobs: Knobs | None = None
    ) -> AutoSchedule:
        """Replace the schedule with an automatic one, and return an `AutoSchedule` that describes it.

        This uses the workbench's own heuristics. To see nvFuser's, use `ask_nvfuser`. The new steps go on a
        new branch of the history, each with its reason, and one `undo` restores the old schedule.

        Args:
            target: "cuda" or "cpu". The default is "cuda" if this machine has a GPU.
            inputs: Example arguments, whose sizes and layouts guide the heuristics.
            knobs: Values that override the heuristics' parameters. Pass one dict for all kernels, or a list
                with a dict for each. The result's `knobs` shows the names.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> _ = f.auto_schedule("cuda")
        >>> "TIDx" in [axis.parallel_type for axis in y.loop_domain]
        True
        """
        from workbench.autoschedule.driver import auto_schedule

        require_outputs(self._history, "schedule")
        report = auto_schedule(self._history, target, inputs, knobs)
        self._changed()
        return report

    # Analyses

    def ir(self, transforms: bool = False) -> str:
        """Return the fusion as text in the format that nvFuser prints, with a section for each kernel.

        A pasted fusion keeps the tensor and axis numbers of its text.

        Args:
            transforms: Whether to list each tensor's domains and transforms too. `wb.paste` can then read the
                same schedule back.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (256,)))).split(0, 128).parallelize(1, "TIDx")
        >>> print(f.ir())
        Inputs:
          T0_g_float[iS0{256}]
        Outputs:
          T1_g_float[iS2{2}, ithreadIdx.x3{128}]
        <BLANKLINE>
        %kernel_math {
        T1_g_float[iS2{2}, ithreadIdx.x3{128}]
           = expf(T0_g_float[iS0{256}]);
        } // %kernel_math
        <BLANKLINE>
        """
        from workbench.ir_text.kernels import ir_text

        text = ir_text(self._state, flag(transforms, "transforms"))
        return mark_if_stopped(self._history, text, "//")

    def describe(self) -> dict[str, Any]:
        """Return each tensor's domains and the disjoint sets of the ID graphs, as JSON-compatible data.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> f.describe()["tensors"]["y"]["allocation"]
        [0, 1]
        """
        return describe(self._state)

    def diagnostics(self) -> list[Diagnostic]:
        """Return the problems that can be found without lowering or running the fusion.

        These are self-mappings, invalid or needless loop promotions, and in-place updates that may race. For
        a full check, use `check`.
        """
        return graph_diagnostics(self._state)

    def why_mapped(self, a: Axis | str, b: Axis | str, mode: str = "exact") -> MappingExplanation:
        """Explain why two axes are mapped in an ID graph, or why they are not.

        The result is a `MappingExplanation`, which is true if they are mapped.

        Args:
            a: An `Axis`, or a string such as "t1:0" for loop 0 of t1, or nvFuser's name, such as "iS5{i0}".
            b: The other axis, in any of the same forms.
            mode: The graph to look in. It is "exact", "almost_exact", "broadcast", "permissive", "loop" or
                "iel".

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> bool(f.why_mapped("x:0", "y:0")), bool(f.why_mapped("x:0", "y:1"))
        (True, False)
        """
        return why_mapped(self._state, axis_id(self, a), axis_id(self, b), parse_mode(mode))

    def promotions(self, step: int | None = None) -> pd.DataFrame:
        """Return a table of the promoted loops.

        Each row gives the axis that the loop is promoted to, the step of the analysis that decided it, and
        the broadcast that caused it.

        Args:
            step: One of the five steps of the analysis, from 1 to 5. The table then shows the result of that
                step, for all axes and not only for loops.
        """
        from workbench.api.tables import promotion_table

        return promotion_table(self._state, step)

    def why(self, tensor: Tensor | str) -> InliningExplanation:
        """Explain why a tensor cannot be inlined more deeply, as an `InliningExplanation`.

        It names the axis, the consumer and the rule that stop the inlining. Each of its `fixes` has been
        tried on a copy of the fusion, and inlines the tensor further.

        >>> f = wb.Fusion()
        >>> total = wb.sum(f.input("x", (8, 64)), 1, name="total")
        >>> y = f.output(wb.exp(total, name="y"))
        >>> f.inline_most()
        >>> why = f.why(total)
        >>> why.position, why.axis, why.rule
        (1, 1, 'reduction')
        """
        return why(self._state, self._state[id_of(self, tensor)])

    def what_if(self, tensor: Tensor | str, policy: str = "classic") -> pd.DataFrame:
        """Return a table that compares every inline position of a tensor, without changing the fusion.

        Each row says whether the position is legal, how many elements the buffer would have, and how many
        times each element would be computed. `policy` is as for `inline_most`.

        >>> f = wb.Fusion()
        >>> t = wb.neg(f.input("x", (8, 64)), name="t")
        >>> y = f.output(wb.exp(t, name="y"))
        >>> f.what_if(t).buffer.tolist()
        [512, 64, 1]
        """
        from workbench.api.tables import what_if_table

        return what_if_table(self._state, self._state[id_of(self, tensor)], policy)

    def inlined(self) -> list[Inlined]:
        """List the tensors that `compute_inline` removed, with how often each one's formula is evaluated.

        The counts are for the example sizes.
        """
        return list(inlined_tensors(self._state, example_sizes(self._state)).values())

    def segments(self) -> pd.DataFrame:
        """Return a table of the kernels, numbered from 1, with their tensors and their memory traffic.

        The traffic is for the example sizes. `added_bytes` is the part of it that a single kernel would
        avoid. For a pasted nvFuser log, `scheduler` names the scheduler that accepted the segment, and the
        `expr_eval` and `no_op` segments have rows too.
        """
        from workbench.api.tables import segment_table

        return segment_table(self._state)

    def allocation_orders(self) -> pd.DataFrame:
        """Return a table that explains each memory order that `infer_allocation_order` chose.

        A row names the tensor that the order was taken from, the path by which it arrived, and why the other
        candidates were rejected.
        """
        from workbench.api.tables import allocation_order_table

        return allocation_order_table(self._state)

    def indirect_loads(self, *inputs: Any) -> list[IndirectLoad]:
        """Return an `IndirectLoad` for each index that is computed from tensor data.

        Each says whether the index is provably in bounds and why, and offers steps that change its
        out-of-bounds policy. The answer holds for any data at the sizes of `inputs`, or at the example sizes
        if you pass none.
        """
        sizes = self._call(inputs).binding.sizes if inputs else example_sizes(self._state)
        integers = tuple((name, size) for name, size in sizes.items() if isinstance(size, int))
        return list(indirect_loads(self._state, integers))

    # Running and timing. Each of these uses `example_inputs()` if it is given none.

    def example_inputs(self, seed: int = 0) -> list[Any]:
        """Return a list of random arguments for `run`. The same `seed` gives the same values.

        A symbolic size takes the value from `set_sizes`. Otherwise it takes a small value that is unlikely to
        be divisible by a split factor.
        """
        from workbench.backends.runtime.examples import example_inputs

        drawn = example_inputs(self._state, abs(integer(seed, "The seed")))
        return self._signature.examples(self._state, drawn)

    def run(
        self, *inputs: Any, backend: str = "auto", kernel: str = "ours", grid: Dim3 = None, block: Dim3 = None
    ) -> list[Any]:
        """Run the fusion, and return a list of its outputs.

        The outputs are in the same array library and on the same device as the inputs. A schedule that would
        compute incorrect values raises `wb.Error`.

        Args:
            inputs: An array or a number for each input. The default is `example_inputs()`.
            backend: "cuda" runs on a GPU, "cpu" compiles the same kernel for the CPU, and "simulator" uses
                numba's CUDA simulator. "reference" ignores the schedule and evaluates with NumPy. "auto"
                chooses "cuda" if there is a GPU, and otherwise "cpu".
            kernel: "ours" runs the kernel that the workbench generates. "nvfuser" runs the CUDA in the pasted
                text instead, on the CPU, and raises if that kernel has a problem.
            grid: The number of blocks for nvFuser's kernel, if the pasted text does not give it.
            block: The number of threads in a block of nvFuser's kernel, likewise.

        >>> f = wb.Fusion()
        >>> _ = f.output(wb.sum(f.input("x", (2, "N")), 1))
        >>> f.run([[1, 2, 3], [4, 5, 6]], backend="reference")
        [array([ 6., 15.], dtype=float32)]
        """
        warn_if_stopped(self._history)
        if _is_nvfusers(kernel, backend, grid, block):
            from workbench.audit import run_pasted

            return self._results(
                inputs, lambda: run_pasted(self._history, self._arguments(inputs), grid, block)
            )
        key = (self._history.state, backend, signature(inputs)) if type(backend) is str else None
        if function := self._functions.get(key):  # arguments like these have passed every check
            return function(inputs)
        from workbench.backends.runners import CpuRunner, make_runner, resolve_backend

        # On the host, a read out of bounds could end the process.
        call, is_on_host = self._call(inputs), resolve_backend(backend) != "cuda"
        with noting_fixes(self._state):
            runner = make_runner(call.testing_promises() if is_on_host else call, backend)
        is_whole = key and key[-1] and self._arguments(inputs) is inputs and not self._state.aliases
        if key and is_whole and isinstance(runner, CpuRunner) and runner.reads_in_place(inputs):
            self._functions = dict(list(self._functions.items())[-_MOST_FUNCTIONS:]) | {key: runner.function}
        if backend != "reference":
            if not self._has_run and not self._has_schedule():
                message = "This fusion has no schedule, so it runs serially. f.auto_schedule() gives it one."
                logging.getLogger("workbench").warning(message)
            self._has_run = True
        return self._results(inputs, runner.run_on_gpu if is_on_gpu(inputs) else runner.run)

    def check(
        self,
        *inputs: Any,
        backend: str = "auto",
        force: bool = False,
        kernel: str = "ours",
        grid: Dim3 = None,
        block: Dim3 = None,
        progress: bool = True,
    ) -> Report:
        """Check that the schedule is correct, and return a `Report`.

        This looks for problems in the schedule, runs the kernel under a checker that detects races and
        invalid accesses, and compares the outputs with NumPy's.

        If a paste stopped early, only the part that was read is checked, and the report is never ok. An
        nvFuser error in the pasted text is listed as a problem, and a log that ends in one is never ok.

        Args:
            inputs: An array or a number for each input. The default is `example_inputs()`.
            backend: Where to compute the values that are compared. See `run`. With "reference", they are the
                values that the kernel computed under the checker.
            force: Whether to run the checker even on a schedule that is already known to be incorrect, in
                order to see what goes wrong.
            kernel: "nvfuser" checks the CUDA in the pasted text instead of the workbench's kernel. The `line`
                of each problem then refers to that text.
            grid: See `run`.
            block: See `run`.
            progress: Whether to show a progress bar for a stage of the check that takes over two seconds.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> _ = y.parallelize(0, "TIDx").parallelize(1, "TIDx")
        >>> [problem.kind.value for problem in f.check().problems]
        ['repeated-parallel-type']
        """
        from workbench.backends.check import Report, check
        from workbench.backends.runtime.progress import progress_bar

        is_cut_off = self.stopped and not self._state.outputs and reports_error(self._history)
        if _is_nvfusers(kernel, backend, grid, block):
            from workbench.audit import check_pasted

            report = check_pasted(self._history, self._arguments(inputs), grid, block)
        else:
            with progress_bar(is_shown=progress) as show:
                report = Report() if is_cut_off else check(self._call(inputs), backend, force, show)
        report.outputs = in_place.visible(self._state, report.outputs)
        add_failures(report, self._history)
        if stop := stop_problem(self._history):
            report.problems.append(stop)
        report.caveat = f"{report.caveat} {skip_note(self._history)}".strip()
        return report

    def kernel(self, *inputs: Any) -> Listing:
        """Lower the schedule for the sizes and strides of `inputs`, and return the code as a `Listing`.

        It prints as the loop nest. It also has the numba.cuda `source`, the `ptx` and the `resources`.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> f.kernel()
        for i2 in range(8):
          for i3 in range(64):
            y[i2 * 64 + i3] = exp(x[i2 * 64 + i3])
        """
        from workbench.backends.listing import Listing
        from workbench.backends.runtime.call import lower_binding

        warn_if_stopped(self._history)
        return Listing(lower_binding(self._state, self._binding(inputs))[1], self._history.source)

    def indices(
        self,
        tensor: Tensor | str,
        consumer: Tensor | str | None = None,
        *,
        read: int = 0,
        inputs: Sequence[Any] = (),
    ) -> Indices:
        """Derive the index and the predicates of one access to a tensor, and return them as `Indices`.

        Symbolic sizes stay symbolic in the formulas.

        Args:
            tensor: The tensor that is accessed.
            consumer: The tensor that reads it. If you leave this out, the write of `tensor` is derived.
            read: Which read to derive, counted from 0, if the consumer reads the tensor several times.
            inputs: Arguments that give the actual sizes and strides. The default is the example inputs.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.neg(f.input("x", ("N",)), name="y")).split(0, 4)
        >>> f.indices(y)
        y is written, in global memory:
        for i2 in range(ceilDiv(N, 4)):
          for i3 in range(4):
            if i2 * 4 + i3 < N:
              y[i2 * 4 + i3]
        i2 * 4 + i3 < N: the split may be indivisible (split iS1 by 4 -> iS2, iS3)
        """
        from workbench.api.indices import Indices

        state, call = self._state, self._call(given) if (given := sequence(inputs, "The inputs")) else None
        reader, read = None if consumer is None else state[id_of(self, consumer)], integer(read, "The read")
        binding, starts = (call.binding, call.starts) if call else (self._binding(()), None)
        return Indices(state, binding, state[id_of(self, tensor)], reader, read, starts)

    def addresses(self, tensor: Tensor | str, *inputs: Any) -> Addresses:
        """Return the address of each element of a tensor, and its bank in shared memory, as `Addresses`."""
        from workbench.api.addresses import Addresses

        return Addresses(self._state, self._binding(inputs), self._state[id_of(self, tensor)])

    def bank_conflicts(self, *inputs: Any) -> pd.DataFrame:
        """Return a table of the bank conflicts of each access to shared memory.

        The `ways` column is the largest number of words that one request needs from a single bank, so 1 means
        that there is no conflict.
        """
        from workbench.api.addresses import bank_conflicts

        return bank_conflicts(self._state, self._binding(inputs), self._state.live)

    def timeline(self, tensor: Tensor | str, *inputs: Any) -> Timeline:
        """Return a `Timeline` of when each slot of a circular buffer is loaded, waited for and read."""
        from workbench.api.copies import Timeline

        return Timeline(self._state, self._binding(inputs), self._state[id_of(self, tensor)])

    def shards(self, *inputs: Any) -> Shards:
        """Return each device's shard of each tensor, and the collectives between devices, as `Shards`."""
        from workbench.api.shards import Shards

        return Shards(self._state, self._binding(inputs))

    def tensor_map(self, tensor: Tensor | str, *inputs: Any) -> TensorMap:
        """Return the `TensorMap` of the TMA copy that writes a tensor, with any rules that it breaks."""
        from workbench.api.copies import TensorMap

        return TensorMap(self._state, self._binding(inputs), self._state[id_of(self, tensor)])

    def time(self, *inputs: Any, backend: str = "auto", registers: bool = False) -> pd.DataFrame:
        """Time the current schedule, and return a table of one row. See `wb.compare` for the arguments."""
        return compare({f"step {self.step}": self}, *inputs, backend=backend, registers=registers)

    def tune(
        self,
        *inputs: Any,
        seconds: float = 10,
        backend: str = "auto",
        progress: bool | Callable[[Progress], object] = True,
    ) -> pd.DataFrame:
        """Time variations of the automatic schedule, and switch to the fastest, on a new branch.

        The result is a table with a row for each trial. The chosen trial comes first, and the schedule that
        the fusion had before comes last. If you interrupt the search, the trials so far are kept.

        Args:
            inputs: The arguments to tune for. The default is `example_inputs()`.
            seconds: Roughly how long to search.
            backend: See `wb.compare`.
            progress: Whether to show a progress bar, or a function to call with a `Progress` for each trial.
        """
        from workbench.measure.tune import tune

        warn_if_stopped(self._history)
        require_outputs(self._history, "run")
        table = tune(self._history, inputs or self.example_inputs(), seconds, backend, progress)
        self._changed()
        if stop := stop_problem(self._history):
            return table.assign(correct=False, problem=table.problem.replace("", stop.message))
        return table

    def ask_nvfuser(
        self,
        *inputs: Any,
        card: str | None = None,
        python: Interpreter = None,
        seconds: float = 120,
        progress: Callable[[str], object] | None = None,
    ) -> Fusion:
        """Compile this fusion with the real nvFuser, and return a new fusion that is read from its log.

        No GPU is needed. If this fusion has no schedule, nvFuser schedules it. Otherwise nvFuser lowers your
        schedule as it is. An error, a crash or a timeout is reported by the result's `check()`.

        Args:
            inputs: Arguments that give the sizes and strides. The default is the example inputs.
            card: The GPU to compile for, "A100", "H100" or "B200". The default is this machine's GPU, or an
                H100 if it has none.
            python: A Python interpreter that has nvFuser, or the version number of an nvFuser that `workbench
                nvfuser install` installed.
            seconds: How long to wait for nvFuser.
            progress: A function to call with a message as each stage starts.
        """
        from workbench.compilers.nvfuser import ask

        answer = _holding(ask(self._history, inputs, card, python, seconds, progress))
        answer._asked = card, python
        return answer

    def ask_halide(
        self,
        *inputs: Any,
        step: int | None = None,
        autoscheduler: str | None = None,
        target: str | None = None,
        seconds: float = 120,
    ) -> Answer:
        """Compile and run this fusion with the real Halide, and return an `Answer`.

        The answer shows Halide's loop nest and buffers next to the workbench's. Its `problems` report a
        compile error, a crash, an incorrect value or a timeout.

        Args:
            inputs: The arguments to run with. The default is `example_inputs()`.
            step: The number of a step in `history()`, to ask about the fusion as it was after that step.
            autoscheduler: A Halide autoscheduler, such as "Adams2019". Halide then gets only the algorithm,
                and the answer's `fusion` holds the schedule that it chose.
            target: A Halide target string.
            seconds: How long to wait for Halide.
        """
        from workbench.compilers.staged.ask import settings_for

        answer = self._ask(inputs, step, settings_for("halide", seconds, autoscheduler, target))
        if autoscheduler and answer.lowered:
            answer.fusion = paste(answer.code)
            stop = stop_problem(answer.fusion._history)
            answer.notes += [f"Its schedule was not read to the end. {stop.message}"] if stop else []
        return answer

    def ask_tvm(
        self, *inputs: Any, step: int | None = None, seconds: float = 120, target: str | None = None
    ) -> Answer:
        """Compile and run this fusion with the real TVM, and return an `Answer`.

        `target` is a TVM target. The other arguments are as for `ask_halide`.
        """
        from workbench.compilers.staged.ask import settings_for

        return self._ask(inputs, step, settings_for("tvm", seconds, target=target))

    # Pictures and exports

    def svg(
        self,
        mode: str = "exact",
        *,
        view: str = "tensors",
        focus: Focus = (),
        promotion_step: int | None = None,
        detail: str = "auto",
        fold: bool | None = None,
        bare: bool = False,
    ) -> str:
        """Draw the fusion, and return the picture as SVG text.

        Axes have the same colour if they are in the same disjoint set of an ID graph.

        Args:
            mode: The ID graph. It is "exact", "almost_exact", "broadcast", "permissive", "loop" or "iel".
            view: "tensors" draws the tensors and their loops, "history" draws the transforms that made the
                loops, and "sets" draws the disjoint sets.
            focus: Draw only these tensors and their neighbours.
            promotion_step: Show one step of loop promotion, from 1 to 5, or 6 for the final result.
            detail: How much of each tensor to show, which is "full", "loops" or "names". With "auto", a large
                fusion that would not fit on a screen shows only its loops.
            fold: Whether to draw tensors that have the same schedule as one box. By default this is done if
                there are more than eight tensors.
            bare: Whether to leave out the title, the legend and the warnings.
        """
        return self._figure(mode, view, focus, promotion_step, detail, fold).svg(bare)

    def dot(
        self,
        mode: str = "exact",
        *,
        view: str = "tensors",
        focus: Focus = (),
        promotion_step: int | None = None,
        detail: str = "auto",
        fold: bool | None = None,
        bare: bool = False,
    ) -> str:
        """Return the picture as Graphviz source. The arguments are as for `svg`."""
        return self._figure(mode, view, focus, promotion_step, detail, fold).dot(bare)

    def png(
        self,
        mode: str = "exact",
        *,
        view: str = "tensors",
        focus: Focus = (),
        promotion_step: int | None = None,
        detail: str = "auto",
        fold: bool | None = None,
        bare: bool = False,
    ) -> bytes:
        """Return the picture as the bytes of a PNG file, at twice the size. See `svg` for the arguments."""
        return self._figure(mode, view, focus, promotion_step, detail, fold).png(bare)

    def explore(self, mode: str = "exact") -> Any:
        """Return a notebook widget in which you can step through this fusion, schedule it and run it.

        `mode` is the ID graph that colours the axes at first. See `svg` for the choices.
        """
        from workbench_widgets import Workbench

        return Workbench(self, mode)

    def _repr_svg_(self) -> str:
        return self.svg()

    def export(self, form: str = "python", tensors: Tensors | None = None) -> str:
        """Return code that rebuilds the fusion and its current schedule.

        If the schedule has a step that the target cannot express, this raises `wb.Error` and names the step.

        Args:
            form: "python" for workbench code, "cpp" for an nvFuser C++ test, "nvfuser_direct" for an nvFuser
                Python script, "halide" or "tvm".
            tensors: Export only these tensors and the tensors that they are computed from.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> print(f.export())
        import workbench as wb
        <BLANKLINE>
        f = wb.Fusion()
        x = f.input('x', [8, 64])
        y = wb.exp(x, name='y')
        f.output(y)
        """
        from workbench.export import export

        code = export(self._history, form, ids_if_given(self, tensors))
        warn_if_stopped(self._history)
        return mark_if_stopped(self._history, code, "//" if form == "cpp" else "#")

    def markdown(self, report: object = None) -> str:
        """Return Markdown for a bug report, with the reproducer, the diagnosis and the IR.

        The reproducer is the pasted text if the fusion has not changed since the paste, and otherwise the
        result of `export()`.

        Args:
            report: A result of `check` to include. Without it, the text says that the values were not
                checked.
        """
        from workbench.export import export, markdown

        history, found = self._history, self._diagnosis(report)
        source = history.source if history.is_as_pasted and not skip_note(history) else None
        if source and len(source.text) <= markdown.LONGEST_PASTE:
            return markdown.report(source.text, "text", found, self.ir())
        return markdown.report(mark_if_stopped(history, export(history), "#"), "python", found, self.ir())

    def _diagnosis(self, report: object) -> list[str]:
        from workbench.backends.runtime.call import lower_binding

        problems = [stop] if (stop := stop_problem(self._history)) and report is None else []
        try:
            problems += self.diagnostics()
            if report is None and self._state.outputs:
                problems += lower_binding(self._state, self._binding(()))[1].problems
        except Error as error:
            problems.append(error.diagnostic)
        found = list(dict.fromkeys(f"{problem.kind}: {problem.message}" for problem in problems))
        if report is None:
            found[:0] = (f"Line {each.line} reports: {each.message}" for each in self.failures)
        if any(tensor.inline_position for tensor in self._state):
            limits = (why(self._state, t) for t in self._state.live if t.op and not t.inline_position)
            found += islice((limit.message for limit in limits if limit.axis is not None), _MOST_LIMITS)
        no_problem = "" if problems else "The ID graphs and lowering show no problem. "
        unrun = f"{no_problem}The values were not checked."
        return [*found, unrun] if report is None else [repr(report), *found]

    # How a pasted text was read

    @property
    def stopped(self) -> Diagnostic | None:
        """A `Diagnostic` that says where and why a paste stopped, or None if the whole text was read.

        The fusion holds all the steps before that line.
        """
        return source.stopped if (source := self._history.source) else None

    @property
    def skipped(self) -> list[Skipped]:
        """The pasted statements that were left out, because they do not matter or because of `skip`."""
        return list(source.skipped) if (source := self._history.source) else []

    @property
    def assertions(self) -> list[Assertion]:
        """The pasted text's own assertions, and whether each holds at the current step."""
        return self._history.assertions()

    @property
    def assumptions(self) -> list[Assumption]:
        """The assumptions that were made where the pasted text leaves something unspecified."""
        return list(source.assumptions) if (source := self._history.source) else []

    @property
    def failures(self) -> list[Failure]:
        """The nvFuser errors in the pasted text, which `check` explains.

        If there are none, this holds the first other sign of a failure in the text, if any.
        """
        return list(source.failures) if (source := self._history.source) else []

    @property
    def programs(self) -> list[Choice]:
        """All the programs in the pasted text, each with the `pick` that makes `wb.paste` read it."""
        return list(source.programs) if (source := self._history.source) else []

    @property
    def log(self) -> LogTables | None:
        """The `LogTables` of a pasted nvFuser log, or None if the fusion did not come from a log."""
        source = self._history.source
        return LogTables(self._history, source.log) if source and source.log else None

    # Finding a smaller case of a fault

    def shrink(self, elements: int = 1 << 20) -> Fusion:
        """Return a copy with smaller sizes, in which no tensor has more than `elements` elements.

        The sizes keep their ratios and their divisibility.

        >>> f = wb.Fusion()
        >>> _ = f.output(-f.input("x", (4096, 8192)))
        >>> f.shrink(elements=512)["x"].shape
        (16, 32)
        """
        from workbench.reduce.shrink import shrunk_copy

        return _holding(shrunk_copy(self._history, integer(elements, "The number of elements")))

    def bisect(self, symptom: Symptom[Fusion] = None, *, lasting: bool = False) -> Culprit | None:
        """Find the first step at which a problem appears, and return it as a `Culprit`.

        Only the steps that lead to the current one are searched. If none fails, the result is None.

        Args:
            symptom: A diagnostic kind such as "missing-sync", or a function that takes a fusion and returns
                True if it is bad. The default is the kind of the current problem. "halide-error" and
                "tvm-error" run the real compiler at each step, as `ask_halide` and `ask_tvm` do.
            lasting: Whether to ignore a problem that a later step fixes.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> _ = y.parallelize(0, "TIDx").parallelize(1, "TIDx").reorder({0: 1})
        >>> f.bisect().code
        "y.parallelize(1, 'TIDx')"
        """
        from workbench.reduce.bisect import bisect

        sought = _on_histories(symptom, self._history)
        warn_if_stopped(self._history)
        return bisect(self._history, sought, lasting)

    def minimize(
        self,
        symptom: Symptom[Fusion] = None,
        *,
        form: str | None = None,
        seconds: float = 60,
        card: str | None = None,
        python: Interpreter = None,
    ) -> Minimized:
        """Find a smaller fusion that has the same problem, and return it as `Minimized`.

        The search removes operations and schedule steps and reduces sizes. This fusion is not changed.

        Args:
            symptom: The problem to preserve, as for `bisect`. A diagnostic must keep involving the same
                operations and the same parallel type. With "nvfuser-error", the real nvFuser compiles each
                candidate and must fail at the same assertion.
            form: The language of the reproducer, as for `export`. The default is that of the pasted text, if
                nvFuser can express the result.
            seconds: How long to search.
            card: See `ask_nvfuser`.
            python: See `ask_nvfuser`.
        """
        from workbench.export import export
        from workbench.reduce.minimize import minimize

        was_asked = bool(card or python or (self._asked and self.failures))
        if symptom == Kind.NVFUSER_ERROR or (symptom is None and was_asked):
            return self._minimize_for_nvfuser(form, seconds, card, python)
        sought, source = _on_histories(symptom, self._history, is_strict=True), self._history.source
        if form is not None:
            export(self._history, form)  # so that a form that cannot express it is refused before the search
        if (found := minimize(self._history, sought, seconds)) is None:
            if symptom is None and self.failures:
                return self._minimize_for_nvfuser(form, seconds, card, python)
            if not callable(symptom):
                require_outputs(self._history, "run")
            warn_if_stopped(self._history)
            finds = "no such problem" if symptom else "no problem"
            message = f"There is nothing to minimize: check() finds {finds}."
            advice = "Pass the kind of a problem that it has, or a function that recognizes a bad fusion."
            raise refusal(Kind.NOTHING_TO_MINIMIZE, f"{message} {advice}")
        history, problem, is_complete = found
        small = _holding(history)
        try:
            code = small.export(form or _FORM_OF_DIALECT.get(source.dialect if source else "", "python"))
        except Error:
            code = small.export(form or "python")
        return Minimized(small, problem, code, is_complete)

    # The history

    def apply(self, step: Fix | dict[str, Any]) -> None:
        """Apply a fix that a diagnostic offers, as in `f.apply(f.why("t1").fixes[0])`.

        `step` may also be a step in its saved form, a dict, which `export` sometimes writes.
        """
        with noting_fixes(self._state):
            self._history.apply(as_step(step))
        self._changed()

    def undo(self) -> None:
        """Go back one step. A whole `auto_schedule` counts as one step.

        The undone step stays in the history, and your next step starts a new branch.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> y.split(1, 16)
        y[iS2{8}, iS4{4}, iS5{16}]
        >>> f.undo()
        >>> y
        y[iS2{8}, iS3{64}]
        >>> f.redo()
        >>> y
        y[iS2{8}, iS4{4}, iS5{16}]
        """
        here = self._history.current
        if here.parent is None:
            raise refusal(Kind.NOTHING_TO_UNDO, "There is no step to undo.")
        self._history.undone.append(here)
        self._move(here.parent.id if here.replaces is None else here.replaces)

    def redo(self) -> None:
        """Restore what `undo` took back, or go forward one step on the branch that was last visited."""
        last = self._history.undone.pop() if self._history.undone else None
        ahead = last if last and last.replaces == self.step else self._history.next(self._history.current)
        if ahead is None:
            raise refusal(Kind.NOTHING_TO_REDO, "There is no step to redo.")
        self._move(ahead.id)

    def goto(self, step: int) -> None:
        """Move to the state after any step on any branch. `step` is its number in `history()`.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> _ = y.split(1, 16)
        >>> f.goto(3)
        >>> _ = y.merge(0)
        >>> f.history()[["after", "code"]].tail(2)
              after            code
        step
        4         3  y.split(1, 16)
        5         3      y.merge(0)
        """
        nodes = self._history.nodes
        if not isinstance(step, Integral) or not 0 <= int(step) < len(nodes):
            message = f"There is no step {shown(step)}. Use 0 to {len(nodes) - 1}; f.history() lists them."
            raise refusal(Kind.NO_SUCH_STEP, message)
        self._history.undone.clear()
        self._move(int(step))

    @property
    def step(self) -> int:
        """The number of the current step in `history()`. It is 0 for an empty fusion."""
        return self._history.current.id

    def history(self) -> pd.DataFrame:
        """Return a table of all steps on all branches, indexed by the step numbers that `goto` takes.

        `after` is the step that a step follows, and `line` is its line in the pasted text. `code` abbreviates
        long formulas, so use `export` for exact code.
        """
        from workbench.api.tables import history_table

        return history_table(self._history)

    def copy(self) -> Fusion:
        """Return an independent fusion with the same history, which you can schedule differently.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> f.copy()["y"].merge(0), y
        (y[iS4{512}], y[iS2{8}, iS3{64}])
        """
        other = _holding(self._history.copy())
        other._signature = self._signature
        return other

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fusion and its whole history to a `.fusion.json` file, which `wb.load` opens."""
        saving.save(self._history, path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle and `copy` take the saved form, since a history is nested as deeply as it is long."""
        return loads, (saving.dumps(self._history), "The pickled fusion")

    def __repr__(self) -> str:
        assumptions, programs = self.assumptions, self.programs
        lines = [f"Fusion of {plural(len(self.tensors), 'tensor')}, at step {self.step}"]
        lines += [f"  {tensor!r}" for tensor in self.tensors]
        lines += [f"Assumed for {a.text} (line {a.line}): {a.reason}" for a in assumptions[:_MOST_LISTED]]
        if len(assumptions) > _MOST_LISTED:
            lines.append("… and more in .assumptions")
        if len(programs) > 1:
            lines.append(f"The text has {plural(len(programs), 'program')}:")
            for choice in programs[:_MOST_LISTED]:
                mark = " (this one)" * choice.is_picked
                lines.append(f"  pick={choice.pick}: {choice.title} on line {choice.line}{mark}")
        if reports_error(self._history):
            lines.append(
                f"nvFuser failed, on line {self.failures[0].line} of the text. f.check() explains it."
            )
        return "\n".join([*lines, *(source.warnings if (source := self._history.source) else [])])

    # What the methods above share

    @property
    def _state(self) -> State:
        return self._history.state

    def _move(self, step: int) -> None:
        self._history.goto(self._history.nodes[step])
        self._changed()

    def _changed(self) -> None:
        for listener in list(self._listeners):
            listener()

    def _made_by(self, *steps: Step) -> list[Tensor]:
        """Take steps that one `undo` takes back, and return the tensors that the last one makes."""
        before = self.step
        for step in steps[:-1]:
            self._history.apply(step)
        with noting_fixes(self._state):
            taken = take_step(steps[-1], self._state)
        self._history.append(taken, replaces=before if steps[1:] else None)
        self._changed()
        return [Tensor(self, tensor) for tensor in self._history.current.results]

    def _minimize_for_nvfuser(
        self, form: str | None, seconds: float, card: str | None, python: Interpreter
    ) -> Minimized:
        from workbench.compilers.nvfuser.minimize import minimize

        if form is not None:
            one_of(form, ["python", "cpp", "nvfuser_direct"], "form", Kind.UNKNOWN_FORM)
        own_card, own_python = self._asked or (None, None)
        asked = card or own_card, python or own_python
        history, problem, script, is_complete = minimize(self._history, *asked, seconds)
        small = _holding(history)
        small._asked = asked
        return Minimized(small, problem, small.export(form) if form else script, is_complete)

    def _ask(self, inputs: Sequence[Any], step: int | None, settings: Settings) -> Answer:
        from workbench.compilers.staged.ask import ask

        asked = self.copy()
        if step is not None:
            asked.goto(step)
        answer = ask(asked._history, asked._arguments(inputs), settings)
        answer.problems += filter(None, [stop_problem(asked._history)])
        return answer

    def _axis_ids(self, axes: Iterable[Axis | str]) -> tuple[AxisId, ...]:
        return tuple(axis_id(self, axis) for axis in sequence(axes, "The axes"))

    def _binding(self, inputs: Sequence[Any]) -> Binding:
        """The sizes and strides of a call. Those of the example inputs are found without allocating any."""
        from workbench.backends.runtime.call import example_binding

        require_outputs(self._history, "run")
        return self._call(inputs).binding if inputs else example_binding(self._state)

    def _call(self, inputs: Sequence[Any]) -> Call:
        from workbench.backends.runtime.call import make_call

        return make_call(self._state, self._arguments(inputs))

    def _arguments(self, inputs: Sequence[Any]) -> Sequence[Any]:
        require_outputs(self._history, "run")
        return self._signature.inputs(inputs) if inputs else self.example_inputs()

    def _results(self, inputs: Sequence[Any], run: Callable[[], Sequence[Array | GpuArray]]) -> list[Any]:
        """Run, overwrite the arguments that the fusion updates, and give the outputs in their library."""
        if not (inputs and self._state.aliases):
            return in_place.visible(self._state, returned_like(inputs, run()))
        arguments = self._arguments(inputs)
        self._call(inputs)  # which refuses arguments of the wrong number, type or shape
        in_place.require_writable(self._state, arguments, self._signature.allows_overlap)
        return in_place.written_back(self._state, arguments, run())

    def _has_schedule(self) -> bool:
        return bool(self._history.current.reason) or any(x.is_scheduled for x in self._state.live)

    def _figure(
        self, mode: str, view: str, focus: Focus, promotion_step: int | None, detail: str, fold: bool | None
    ) -> Figure:
        from workbench.draw.figure import figure_of
        from workbench.draw.look import Look
        from workbench.draw.scene.build import Scenes

        tensors = focus if isinstance(focus, Sequence) and not isinstance(focus, str) else [focus]
        look = Look(parse_mode(mode), view, ids_of(self, tensors), promotion_step, detail, fold)
        return figure_of(Scenes(self._history.current, self._history.source, look))


@dataclass(frozen=True, slots=True)
class Minimized:
    """The result of `Fusion.minimize`.

    Attributes:
        fusion: The smaller fusion.
        problem: The diagnostic that it still has.
        reproducer: Code that builds the smaller fusion.
        is_complete: False if time ran out while there were still reductions to try.
    """

    fusion: Fusion
    problem: Diagnostic
    reproducer: str
    is_complete: bool

    def __repr__(self) -> str:
        return self.reproducer


def check_cuda(
    text: str, *, grid: Dim3 = None, block: Dim3 = None, pick: int = 0, **arguments: Any
) -> Report:
    """Check a CUDA kernel that nvFuser generated for races and invalid accesses, without its fusion.

    The kernel is parsed and interpreted on the CPU. It is never compiled. The result is a `Report`.

    Args:
        text: The CUDA source.
        grid: The number of blocks, as an integer or as (x, y, z).
        block: The number of threads in a block, in the same form.
        pick: Which kernel of the text to check, counted from 0.
        arguments: A shape or an array for each tensor, and a number for each scalar, under the kernel's own
            parameter names.

    >>> code = "__global__ void k(Tensor<float, 1, 1> T0, Tensor<float, 1, 1> T1) {"
    >>> code += "T1[threadIdx.x] = T0[0]; }"
    >>> wb.check_cuda(code, block=32, T0=(1,), T1=(31,))
    out-of-bounds: Line 1: Thread 31 of block 0 wrote T1[31], but it has 31 elements.
    """
    from workbench.audit import check_alone

    return check_alone(text, arguments, grid, block, pick)


def paste(
    text: str, *, pick: int = 0, inlining: str = "classic", skip: int | Sequence[int] = (), **sizes: Any
) -> Fusion:
    """Read an nvFuser, TVM or Halide reproducer, and return its fusion at the last step.

    The text is parsed, never executed. If a line cannot be read, the fusion holds the steps before that line,
    and `f.stopped` gives the reason.

    Args:
        text: A C++ test, a Python script, an IR dump, a log, or an issue thread that contains them.
        pick: Which program of the text to read, counted from 0. `f.programs` lists them.
        inlining: The policy for the text's inlining calls, "classic" or "consumer_aware".
        skip: The numbers of lines to leave out, in order to read past a line that stops the paste. `check`
            and `export` then say that the fusion may differ from the text.
        sizes: Values for names that the text leaves undefined, such as `N=128` or `dtype="float16"`.

    >>> f = wb.paste("auto x = makeSymbolicTensor(2); fusion.addInput(x); fusion.addOutput(neg(x));")
    >>> f.outputs
    [t1[iS2{i0}, iS3{i1}]]
    """
    from workbench.frontend import read

    return _holding(read(text, pick=pick, inlining=inlining, sizes=sizes, skip=skip))


def load(path: str | os.PathLike[str]) -> Fusion:
    """Open a `.fusion.json` file that `Fusion.save` wrote, and return the fusion with its whole history."""
    return _holding(saving.load(path))


def loads(text: str | bytes, name: str) -> Fusion:
    """The fusion in the contents of a `.fusion.json` file. An error calls the file by `name`."""
    return _holding(saving.loads(text, name))


def compare(
    fusions: Mapping[str, Fusion | Answer], *inputs: Any, backend: str = "auto", registers: bool = False
) -> pd.DataFrame:
    """Time several schedules on the same inputs, check their values, and return a row for each.

    The schedules take turns, so that a busy machine slows them all alike. If a schedule is refused or fails,
    the `problem` column gives the reason.

    Args:
        fusions: The fusions by name, as in `{"tiled": f, "plain": g}`. Pass the result of `ask_halide` or
            `ask_tvm` to time the code that the real compiler generates.
        inputs: The arguments of each call. The default is the first fusion's example inputs.
        backend: "cuda", "cpu" or "reference". "auto" chooses "cuda" if there is a GPU, and otherwise "cpu".
        registers: Whether to report register counts even without a GPU. That takes about a second for each
            schedule.
    """
    from workbench.compilers.staged.answer import Answer
    from workbench.measure.timings import Candidate, as_table, time_candidates, timed_backend

    entries = list(fusions.values()) if isinstance(fusions, Mapping) else []
    given = [_holding(each._history) if isinstance(each, Answer) else each for each in entries]
    if not given or not all(isinstance(fusion, Fusion) for fusion in given):
        message = 'compare needs fusions by name, as in wb.compare({"tiled": f, "plain": g}).'
        raise refusal(Kind.BAD_ARGUMENT, message)
    backend = timed_backend(backend)
    arguments = list(inputs) or next((fusion.example_inputs() for fusion in given if fusion.outputs), [])
    candidates, refusals = [], []
    for name, entry, fusion in zip(fusions, entries, given, strict=True):
        warn_if_stopped(fusion._history)
        try:
            call, stop = fusion._call(arguments), stop_problem(fusion._history)
            in_compiler = entry._runner if isinstance(entry, Answer) else None
            candidates.append(
                Candidate(str(name), call, problem=stop.message if stop else "", in_compiler=in_compiler)
            )
        except Error as error:
            candidates.append(Candidate(str(name), problem=error.diagnostic.message))
            refusals.append(error)
    if len(refusals) == len(candidates):  # then it is the inputs that are at fault
        raise refusals[0]
    return as_table(time_candidates(candidates, backend, registers))


def _holding(history: History) -> Fusion:
    fusion = Fusion()
    fusion._history = history
    return fusion


def _on_histories(symptom: Symptom[Fusion], present: History, is_strict: bool = False) -> Symptom[History]:
    """A user's function takes a fusion, but `bisect` and `minimize` work on histories."""
    from workbench.reduce.bisect import OF_COMPILERS, checked_kind

    if callable(symptom):
        return lambda history: symptom(_holding(history))
    if (kind := checked_kind(symptom)) and kind in OF_COMPILERS:
        from workbench.compilers.staged import ask

        return ask.symptom(present, OF_COMPILERS[kind], is_strict)
    return kind


def _position(position: Any) -> int:
    return integer(position, "A position")
