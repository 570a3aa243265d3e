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
                'Our kernels get their launch from the schedule. grid and block are for kernel="nvfuser".'
            )
            raise refusal(Kind.BAD_ARGUMENT, message)
    elif backend not in ("auto", "cpu"):
        raise refusal(Kind.UNKNOWN_BACKEND, "nvFuser's kernels run only on the CPU here. Leave backend out.")
    return kernel == "nvfuser"


class Fusion:
    """Tensors, their schedule, and every step that led to them.

    Each call that changes a fusion is one step. A refused step raises `wb.Error` and changes nothing.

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
        """Declare an input. A size of 1 is a broadcast axis, and a string is a symbolic size.

        `order` lists the axes as they lie in memory, outermost first. `expanded` lists axes of stride 0.
        `contiguity` is nvFuser's: a flag for each axis in that order, or one for all.
        The example array has `strides` and a storage `offset`, in elements, when its shape is `strides_at`.

        >>> f = wb.Fusion()
        >>> f.input("x", ("N", 1, 64), "float16")
        x[iS0{N}, bS1{1}, iS2{64}]
        """
        step = input_step(name, shape, dtype, order, expanded, contiguity)
        return self._made_by(with_strides(step, strides, strides_at, offset))[0]

    def scalar(self, name: str, dtype: Any = "float64") -> Scalar:
        """Declare a number that each call passes, in its place among the inputs.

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
        """A tensor with one value throughout.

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
        """`start`, `start + step`, and so on.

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
        """Random numbers from `low` up to `high`. They are the same in every run and under every schedule.

        The `seed` is 0 by default, and the `offset` the first that no other op with this seed has.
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
        """Random numbers from a normal distribution. The `seed` and the `offset` are as for `uniform`."""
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
        """Mark a tensor as the next output, and return it."""
        self.apply(AddOutput(id_of(self, tensor)))
        return self[tensor] if isinstance(tensor, str) else tensor

    def alias_output(self, output: Tensor | str, input: Tensor | str, hidden: bool = False) -> None:
        """Make `run` overwrite an input's array with a tensor, which becomes an output if it is none yet.

        `run` returns that same array for the output, or with `hidden` leaves it out.

        >>> f = wb.Fusion()
        >>> x, array = f.input("x", (2,)), np.float32([1, 2])
        >>> f.alias_output(x * 10, x, hidden=True)
        >>> f.run(array, backend="reference"), array
        ([], array([10., 20.], dtype=float32))
        """
        self.apply(AliasOutput(id_of(self, output), id_of(self, input), flag(hidden, "hidden")))

    def order_inputs(self, order: Sequence[int]) -> None:
        """Change the order in which a call passes the inputs: list their present places.

        >>> f = wb.Fusion()
        >>> _ = f.input("x", [4]), f.scalar("scale")
        >>> f.order_inputs([1, 0])
        >>> f.inputs
        [scale, x[iS0{4}]]
        """
        self.apply(OrderInputs(integers(order, "The places of the inputs")))

    def set_sizes(self, sizes: Mapping[str, float] | None = None, /, **more: float) -> None:
        """Give symbolic sizes and scalar inputs the values that `example_inputs` and `describe` use.

        >>> f = wb.Fusion()
        >>> _ = f.input("x", ("N", 4))
        >>> f.set_sizes(N=3)
        >>> f.example_inputs()[0].shape
        (3, 4)
        """
        self.apply(sizes_step(self._state, sizes, more))

    def require_sizes(self, *conditions: Scalar) -> None:
        """Refuse every call whose sizes do not satisfy these conditions, such as `x.shape[0] > 1`."""
        self.apply(RequireSizes(tuple(map(expression, conditions))))

    def __getitem__(self, name: str) -> Tensor:
        """The tensor of this name."""
        return Tensor(self, find_tensor(self._state, name))

    @property
    def tensors(self) -> list[Tensor]:
        """Every tensor, producers first."""
        return [Tensor(self, tensor.id) for tensor in self._state.order]

    @property
    def inputs(self) -> list[Tensor | Scalar]:
        """The tensors and scalars that a call passes, in its order."""
        return [Scalar(self, x) if isinstance(x, Symbol) else Tensor(self, x) for x in self._state.inputs]

    @property
    def outputs(self) -> list[Tensor]:
        """The tensors that a call returns, in its order."""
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
        """Copy the parallel types of the reference's loops, up to `position`, to the loops that match them.

        Inputs are left alone. `selected` limits the tensors, and `types` the types that are copied.
        `over_indexed` is as in `Tensor.propagate`.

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
        """Give the tensors the reference's loops, up to `position`, without touching those in between.

        `ids` takes other axes of the reference instead. With `update_only`, each goes on from its own loops.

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
        """Replay the transforms that make `ids` on the tensors' loops: "forward", "backward" or "either"."""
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
        """Inline every tensor, or the `selected` ones, as deep as it may go.

        The policy "classic" is nvFuser's; "consumer_aware" also gets past squeezed axes.
        `promotion` chooses the policy of loop promotion in the same step: "classic" or "minimal".
        Inlining stops at the `uninlinable` axes, written as "t1:0" for loop 0 of t1.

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
        """Inline every tensor at the position that matches this one of the reference.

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
        """`inline_all_at`, for some tensors only."""
        chosen, model, axes = ids_of(self, selected), id_of(self, reference), self._axis_ids(uninlinable)
        position, best_effort = _position(position), flag(best_effort, "best_effort")
        self.apply(InlineAllAt(model, position, best_effort, chosen, policy, axes))

    def uninline_all(self) -> None:
        """Take back all inlining. What `compute_at` placed stays where it is.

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
        """Where a broadcast puts back what a squeeze removed, compute it from the unsqueezed tensor."""
        self.apply(BypassSqueezes())

    def remove_broadcasts(self) -> None:
        """Take the broadcast axes out of the intermediates, to schedule without them."""
        self.apply(RemoveBroadcasts())

    def restore_broadcasts(self) -> None:
        """Give each intermediate a broadcast for each loop that it lacks, scheduled like its consumer's."""
        self.apply(RestoreBroadcasts())

    def set_promotion(self, policy: str) -> None:
        """Promote loops as nvFuser does ("classic"), or only where the values need it ("minimal")."""
        self.apply(SetPromotion(policy))

    def group_reductions(self, tensors: Sequence[Tensor | str]) -> None:
        """Run these reductions in one loop nest, with one grid synchronization for all of them."""
        self.apply(GroupReductions(ids_of(self, tensors)))

    def ungroup_reductions(self, tensor: Tensor | str) -> None:
        """Give each reduction in this tensor's group its own loops again."""
        self.apply(UngroupReductions(id_of(self, tensor)))

    def segment(self, *tensors: Tensor | str, alone: bool = False) -> None:
        """End a kernel at each tensor. What later kernels read of it goes through global memory.

        With `alone` only these tensors are stored, so whatever reads the kernel's others stays in it.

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
        """Store an output aside, and copy it into the input that it overwrites in a last kernel."""
        self.apply(SegmentInplaceUpdate(id_of(self, output)))

    def infer_allocation_order(self, rule: str = "nvfuser") -> None:
        """Lay each output out like the input that it follows. An order that was set is never changed.

        The rule "per_op" is nvFuser's first one, under which a bias can dictate a product's layout.

        >>> f = wb.Fusion()
        >>> y = f.output(-f.input("x", (8, 64), order=[1, 0]))
        >>> f.infer_allocation_order()
        >>> y.allocation_domain
        [iS3{64}, iS2{8}]
        """
        self.apply(InferAllocationOrder(as_text(rule)))

    def require_order(self, tensor: Tensor | str, order: Sequence[int]) -> None:
        """State the order, outermost first, that a tensor and its epilogue need. Inference honours it."""
        self.apply(RequireOrder(id_of(self, tensor), integers(order, "The order")))

    def clear_schedule(self) -> None:
        """Take back every loop transform, placement and cut. Tensors that the schedule added stay.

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
        """Replace the schedule with a good one for "cuda" or "cpu", by default this machine's.

        The steps go on a new branch, each with its reason, and one `undo` goes back. `inputs` are examples
        whose sizes and layouts to tune for. `knobs` overrides parameters, of every kernel or of each in turn.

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
        """The fusion as nvFuser prints it, with one text for each kernel. A paste keeps its own numbers.

        With `transforms`, each tensor's domains are listed too, and `wb.paste` reads the same schedule back.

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
        """The state as data that `json.dumps` accepts: each tensor's loops, and the sets they form.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> f.describe()["tensors"]["y"]["allocation"]
        [0, 1]
        """
        return describe(self._state)

    def diagnostics(self) -> list[Diagnostic]:
        """What shows without running: self-mappings, bad promotions, and updates that may race."""
        return graph_diagnostics(self._state)

    def why_mapped(self, a: Axis | str, b: Axis | str, mode: str = "exact") -> MappingExplanation:
        """The ops and rules that map two axes, or what keeps them apart.

        Give an axis's handle, or write it as "t1:0", for loop axis 0 of t1, or as nvFuser does: "iS5{i0}".
        The modes are exact, almost_exact, broadcast, permissive, loop and iel.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> bool(f.why_mapped("x:0", "y:0")), bool(f.why_mapped("x:0", "y:1"))
        (True, False)
        """
        return why_mapped(self._state, axis_id(self, a), axis_id(self, b), parse_mode(mode))

    def promotions(self, step: int | None = None) -> pd.DataFrame:
        """A row for each promoted loop: what it runs as, which step found that, and for which broadcast.

        With a `step` from 1 to 5, the result of that step instead, for all axes and not only loops.
        """
        from workbench.api.tables import promotion_table

        return promotion_table(self._state, step)

    def why(self, tensor: Tensor | str) -> InliningExplanation:
        """What stops the tensor's inlining, at which axis, and steps that were tried and get past it."""
        return why(self._state, self._state[id_of(self, tensor)])

    def what_if(self, tensor: Tensor | str, policy: str = "classic") -> pd.DataFrame:
        """A row for each inline position: whether it is legal, the buffer's size, and the repeated work.

        >>> f = wb.Fusion()
        >>> t = wb.neg(f.input("x", (8, 64)), name="t")
        >>> y = f.output(wb.exp(t, name="y"))
        >>> f.what_if(t).buffer.tolist()
        [512, 64, 1]
        """
        from workbench.api.tables import what_if_table

        return what_if_table(self._state, self._state[id_of(self, tensor)], policy)

    def inlined(self) -> list[Inlined]:
        """What `compute_inline` did away with, and how often each is evaluated at the example sizes."""
        return list(inlined_tensors(self._state, example_sizes(self._state)).values())

    def segments(self) -> pd.DataFrame:
        """A row for each kernel, numbered from 1: its tensors, and its traffic at the example sizes.

        `added_bytes` is what a single kernel would not move. For a log of nvFuser's, `scheduler` is the one
        that took the segment, and the `expr_eval` and `no_op` segments have rows too.
        """
        from workbench.api.tables import segment_table

        return segment_table(self._state)

    def allocation_orders(self) -> pd.DataFrame:
        """A row for each order that inference chose: what it follows, by which path, and why others lost."""
        from workbench.api.tables import allocation_order_table

        return allocation_order_table(self._state)

    def indirect_loads(self, *inputs: Any) -> list[IndirectLoad]:
        """Each index that comes from data: whether it is bounded, why, and the steps that change its policy.

        The answer holds at the sizes of `inputs`, or of `example_inputs()`, whatever their values.
        """
        sizes = self._call(inputs).binding.sizes if inputs else example_sizes(self._state)
        integers = tuple((name, size) for name, size in sizes.items() if isinstance(size, int))
        return list(indirect_loads(self._state, integers))

    # Running and timing. Each of these uses `example_inputs()` if it is given none.

    def example_inputs(self, seed: int = 0) -> list[Any]:
        """Random arrays of the sizes that the fusion names, or of small awkward ones."""
        from workbench.backends.runtime.examples import example_inputs

        drawn = example_inputs(self._state, abs(integer(seed, "The seed")))
        return self._signature.examples(self._state, drawn)

    def run(
        self, *inputs: Any, backend: str = "auto", kernel: str = "ours", grid: Dim3 = None, block: Dim3 = None
    ) -> list[Any]:
        """The outputs, in the inputs' library and on their device. A schedule that would be wrong is refused.

        `backend` is "cuda", "cpu", "simulator" or "reference"; "auto" is "cuda" where there is a GPU.
        `kernel="nvfuser"` runs the CUDA in the pasted text instead, on the CPU, and refuses one with a fault.
        `grid` and `block` give its launch, where the text does not.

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
        """Look for faults in the schedule, run it under the checker, and compare its values with NumPy's.

        `force` runs a schedule that was found faulty all the same, under the checker, to show what happens.
        A paste that stopped is checked as far as it was read, and is never ok.
        An error of nvFuser's in the pasted text is a problem too, and a log that ends in one is never ok.
        `kernel="nvfuser"` checks the CUDA in the pasted text instead, and each problem has its `.line` there.
        A check of our own kernels that takes over two seconds shows a bar, unless `progress` is false.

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
        """What the schedule lowers to for these inputs: `.loop_nest`, `.source`, `.ptx` and `.resources`.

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
        """Derive how a tensor is written, or how `consumer` reads it, with the sizes left as symbols.

        `read` chooses among several reads by one consumer. `inputs` give the real sizes and strides.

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
        """Map a tensor's elements to their addresses, and in shared memory to their banks."""
        from workbench.api.addresses import Addresses

        return Addresses(self._state, self._binding(inputs), self._state[id_of(self, tensor)])

    def bank_conflicts(self, *inputs: Any) -> pd.DataFrame:
        """For each access to shared memory, the most words that one request wants of one bank, as `ways`."""
        from workbench.api.addresses import bank_conflicts

        return bank_conflicts(self._state, self._binding(inputs), self._state.live)

    def timeline(self, tensor: Tensor | str, *inputs: Any) -> Timeline:
        """When each slot of a tensor's circular buffer is loaded, waited for and read."""
        from workbench.api.copies import Timeline

        return Timeline(self._state, self._binding(inputs), self._state[id_of(self, tensor)])

    def shards(self, *inputs: Any) -> Shards:
        """What each device holds of each tensor, and the collectives that move data between them."""
        from workbench.api.shards import Shards

        return Shards(self._state, self._binding(inputs))

    def tensor_map(self, tensor: Tensor | str, *inputs: Any) -> TensorMap:
        """The dimensions, box and tile of the TMA copy that writes a tensor, and the rules that it breaks."""
        from workbench.api.copies import TensorMap

        return TensorMap(self._state, self._binding(inputs), self._state[id_of(self, tensor)])

    def time(self, *inputs: Any, backend: str = "auto", registers: bool = False) -> pd.DataFrame:
        """One row of `wb.compare`."""
        return compare({f"step {self.step}": self}, *inputs, backend=backend, registers=registers)

    def tune(
        self,
        *inputs: Any,
        seconds: float = 10,
        backend: str = "auto",
        progress: bool | Callable[[Progress], object] = True,
    ) -> pd.DataFrame:
        """Search around the automatic schedule for about `seconds`, and move to the best, on a new branch.

        The result has a row for each trial, the chosen one first, and a last for the schedule that it
        started from. An interrupt keeps the trials so far. `progress` may be a function, to hear of each.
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
        """Have the real nvFuser compile this fusion, and return the fusion that its log gives.

        With no schedule it gets nvFuser's own, and a hand schedule is lowered as it is. An error, a crash or
        a hang of over `seconds` is a problem in the result's `check()`. `progress` is told of each stage.
        `card` is "A100", "H100" or "B200"; by default it is this machine's GPU, or else an H100.
        `python` is an interpreter that has nvFuser, or the version of one that the workbench installed.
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
        """Have the real Halide compile and run this fusion, as it is now or as it was after `step`.

        The answer has Halide's loop nest and buffers beside ours. A refusal, a crash, a wrong value or a hang
        of over `seconds` is one of its `problems`. With an `autoscheduler`, such as "Adams2019", Halide gets
        the algorithm alone, and the answer's `fusion` has the schedule that it chose as steps.
        `target` is one of Halide's target strings.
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
        """Have the real TVM compile and run this fusion. The arguments and the answer are as for Halide."""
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
        """The picture, with its axes coloured by their sets in one ID graph.

        `mode` is exact, almost_exact, broadcast, permissive, loop or iel. `view` is tensors, history or sets.
        `focus` keeps some tensors and their neighbours. `promotion_step` is 1 to 5, or 6 for the result.
        `detail` is full, loops or names, and `fold` puts tensors that are scheduled alike on one card. By
        default, a fusion of over eight tensors is folded, and shows only its loops if it would not fit a
        screen. A `bare` figure has no title, legend or warnings.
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
        """The picture as Graphviz source."""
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
        """The contents of a PNG file: the same drawing as `svg`, at twice the size."""
        return self._figure(mode, view, focus, promotion_step, detail, fold).png(bare)

    def explore(self, mode: str = "exact") -> Any:
        """A notebook widget in which to step through this fusion, schedule it and run it."""
        from workbench_widgets import Workbench

        return Workbench(self, mode)

    def _repr_svg_(self) -> str:
        return self.svg()

    def export(self, form: str = "python", tensors: Tensors | None = None) -> str:
        """Code that gives the present state: "python", "cpp", "nvfuser_direct", "halide" or "tvm".

        "cpp" is an nvFuser test. With `tensors`, the code has only those and what they are computed from.
        A step that the other system lacks is refused.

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
        """The text of an issue: the reproducer, the diagnosis and the IR. `report` is one that `check` gave.

        The reproducer is the pasted text while that still gives the present state, and otherwise `export()`.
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
        unrun = (
            f"{'' if problems else 'The ID graphs and lowering show no fault. '}The values were not checked."
        )
        return [*found, unrun] if report is None else [repr(report), *found]

    # How a pasted text was read

    @property
    def stopped(self) -> Diagnostic | None:
        """Where and why a paste stopped short of the end. All before that line is kept."""
        return source.stopped if (source := self._history.source) else None

    @property
    def skipped(self) -> list[Skipped]:
        """The statements of a pasted text that were knowingly passed over, or that `skip` left out."""
        return list(source.skipped) if (source := self._history.source) else []

    @property
    def assertions(self) -> list[Assertion]:
        """A pasted text's own assertions, and whether they hold after the steps that led here."""
        return self._history.assertions()

    @property
    def assumptions(self) -> list[Assumption]:
        """What the pasted text left open, and what was taken for it."""
        return list(source.assumptions) if (source := self._history.source) else []

    @property
    def failures(self) -> list[Failure]:
        """nvFuser's errors in the pasted text, or else its first sign of a failure. `check` explains them."""
        return list(source.failures) if (source := self._history.source) else []

    @property
    def programs(self) -> list[Choice]:
        """Every program in the pasted text, with the `pick` that reads it."""
        return list(source.programs) if (source := self._history.source) else []

    @property
    def log(self) -> LogTables | None:
        """For a pasted log of nvFuser's: its `stages`, the segmenter's `attempts`, and the `parameters`."""
        source = self._history.source
        return LogTables(self._history, source.log) if source and source.log else None

    # Finding a smaller case of a fault

    def shrink(self, elements: int = 1 << 20) -> Fusion:
        """A copy in which no tensor has more `elements`. Sizes keep their ratios, and what divides them.

        >>> f = wb.Fusion()
        >>> _ = f.output(-f.input("x", (4096, 8192)))
        >>> f.shrink(elements=512)["x"].shape
        (16, 32)
        """
        from workbench.reduce.shrink import shrunk_copy

        return _holding(shrunk_copy(self._history, integer(elements, "The number of elements")))

    def bisect(self, symptom: Symptom[Fusion] = None, *, lasting: bool = False) -> Culprit | None:
        """The first step, on the way to the present one, at which a check fails. None if there is none.

        `symptom` is a kind of diagnostic, by default that of the present problem, or a function that
        says whether a fusion is bad. With `lasting`, a fault that a later step mends does not count.
        "halide-error" and "tvm-error" ask the real compiler at each step, as `ask_halide` and `ask_tvm` do.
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
        """Drop ops, steps and sizes while the `symptom` remains, as for `bisect`. This fusion is unchanged.

        A kind of problem must keep blaming the same ops and the same parallel type.
        `form` is that of `export`: by default the pasted text's, where nvFuser can express the result.
        For "nvfuser-error", nvFuser is asked as by `ask_nvfuser`, and must fail at the same assertion.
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
            message = f"There is nothing to minimize: check() finds {finds}. Name a symptom that it has."
            raise refusal(Kind.NOTHING_TO_MINIMIZE, message)
        history, problem, is_complete = found
        small = _holding(history)
        try:
            code = small.export(form or _FORM_OF_DIALECT.get(source.dialect if source else "", "python"))
        except Error:
            code = small.export(form or "python")
        return Minimized(small, problem, code, is_complete)

    # The history

    def apply(self, step: Fix | dict[str, Any]) -> None:
        """Take a step: a fix that a diagnostic offers, or one in its saved form, as `export` may write it.

        A refused step changes nothing.
        """
        with noting_fixes(self._state):
            self._history.apply(as_step(step))
        self._changed()

    def undo(self) -> None:
        """Go back one step, or a whole `auto_schedule`. The next step starts a branch; the old is kept.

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
        """Bring back what `undo` took, or go forward one step along the branch last visited."""
        last = self._history.undone.pop() if self._history.undone else None
        ahead = last if last and last.replaces == self.step else self._history.next(self._history.current)
        if ahead is None:
            raise refusal(Kind.NOTHING_TO_REDO, "There is no step to redo.")
        self._move(ahead.id)

    def goto(self, step: int) -> None:
        """Move to the state after any step of any branch, by its number in `history()`.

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
            message = f"There is no step {shown(step)}. Use 0 to {len(nodes) - 1}; see history()."
            raise refusal(Kind.NO_SUCH_STEP, message)
        self._history.undone.clear()
        self._move(int(step))

    @property
    def step(self) -> int:
        """The number of the step that led to the present state; 0 for the empty fusion."""
        return self._history.current.id

    def history(self) -> pd.DataFrame:
        """A row for each step of every branch. `goto` takes the index."""
        from workbench.api.tables import history_table

        return history_table(self._history)

    def copy(self) -> Fusion:
        """Another fusion with the same history, to schedule differently.

        >>> f = wb.Fusion()
        >>> y = f.output(wb.exp(f.input("x", (8, 64)), name="y"))
        >>> f.copy()["y"].merge(0), y
        (y[iS4{512}], y[iS2{8}, iS3{64}])
        """
        other = _holding(self._history.copy())
        other._signature = self._signature
        return other

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole history to a `.fusion.json` file."""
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
        in_place.require_writable(self._state, arguments)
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
    """`is_complete` is false if time ran out while there was still something to try."""

    fusion: Fusion
    problem: Diagnostic
    reproducer: str
    is_complete: bool

    def __repr__(self) -> str:
        return self.reproducer


def check_cuda(
    text: str, *, grid: Dim3 = None, block: Dim3 = None, pick: int = 0, **arguments: Any
) -> Report:
    """Check one of nvFuser's kernels that comes without its fusion, for races and bad accesses.

    `arguments` gives a shape or an array for each tensor, and a number for each scalar, by the kernel's own
    names. `pick` counts the kernels in the text from 0. The text is parsed, never compiled.

    >>> code = "__global__ void k(Tensor<float, 1, 1> T0, Tensor<float, 1, 1> T1) {"
    >>> code += "T1[threadIdx.x] = T0[0]; }"
    >>> wb.check_cuda(code, block=32, T0=(1,), T1=(31,))
    out-of-bounds: Line 1: Thread 31 of block 0 wrote T1[31], but it has 31 cells.
    """
    from workbench.audit import check_alone

    return check_alone(text, arguments, grid, block, pick)


def paste(
    text: str, *, pick: int = 0, inlining: str = "classic", skip: int | Sequence[int] = (), **sizes: Any
) -> Fusion:
    """Read a reproducer, and return its fusion at the last step. The text is parsed, never executed.

    `pick` counts the programs in the text from 0. `inlining` is the policy for the text's inlining calls.
    `sizes` binds names that the text leaves undefined, each to a number or to a type such as "float16".
    See `stopped` for whether it was read to the end. `skip` lists lines whose statements are left out, to
    read on past a stop; `check` and exports then say that the fusion may differ from the text.

    >>> f = wb.paste("auto x = makeSymbolicTensor(2); fusion.addInput(x); fusion.addOutput(neg(x));")
    >>> f.outputs
    [t1[iS2{i0}, iS3{i1}]]
    """
    from workbench.frontend import read

    return _holding(read(text, pick=pick, inlining=inlining, sizes=sizes, skip=skip))


def load(path: str | os.PathLike[str]) -> Fusion:
    """Open a `.fusion.json` file, with its whole history."""
    return _holding(saving.load(path))


def loads(text: str | bytes, name: str) -> Fusion:
    """The fusion in the contents of a `.fusion.json` file. An error calls the file by `name`."""
    return _holding(saving.loads(text, name))


def compare(
    fusions: Mapping[str, Fusion | Answer], *inputs: Any, backend: str = "auto", registers: bool = False
) -> pd.DataFrame:
    """Time schedules in turns, on the same inputs, and check their values. The result has a row for each.

    One that is refused or fails has its reason in `problem`. `registers` fills that column with no GPU too,
    which takes a second or so for each. An answer of `ask_halide` or `ask_tvm` stands for that compiler's
    own code.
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
